"""Random numbers that belong to a person, however people are cut into chunks or spread over devices."""

import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, UInt32

from econjax.bellman.names import refusing
from econjax.errors import ModelError
from econjax.kernels.axes import read

_COMPARED = 8
"""Up to this many outcomes, comparing with each beats a binary search."""


def as_key(key: Any) -> Any:
    """Check the user's `key`."""
    if isinstance(key, int | np.integer):
        return jax.random.key(key)
    typed = jnp.issubdtype(getattr(key, "dtype", float), jax.dtypes.prng_key) and not key.shape
    if not typed and (getattr(key, "dtype", None) != np.uint32 or key.shape != (2,)):
        raise ModelError(f"`key` takes one random key, such as `jax.random.key(0)`, or a seed, not {key!r}.")
    return key


def seeds(key: Any, periods: int) -> UInt32[Array, "periods 2"]:
    """Sixty-four random bits for each period."""
    return jax.vmap(lambda t: jax.random.bits(jax.random.fold_in(key, t), (2,), np.uint32))(
        jnp.arange(periods, dtype=np.uint32)
    )


def _scramble(x: Array) -> Array:
    """A bijection in which each input bit flips each output bit half of the time."""
    x = (x ^ (x >> 16)) * np.uint32(0x7FEB352D)
    x = (x ^ (x >> 15)) * np.uint32(0x846CA68B)
    return x ^ (x >> 16)


class Luck(NamedTuple):
    """The random numbers of one person in one period.

    Each is a keyed hash of the person's number, which vectorises where JAX's generator does not on a CPU.
    Streams go by name, so two models share the draws that they have in common.
    """

    seed: UInt32[Array, "2"]
    person: Int[Array, "..."]

    def uniform(self, stream: str, dtype: Any) -> Float[Array, "..."]:
        """A number strictly between 0 and 1."""
        first, second = _scramble(self.seed + np.uint32(zlib.crc32(stream.encode())))
        bits = _scramble(_scramble(self.person.astype(np.uint32) ^ first) + second)
        kept = min(jnp.finfo(dtype).nmant, 31)
        return ((bits >> (32 - kept)).astype(np.int32).astype(dtype) + 0.5) * 0.5**kept

    def outcome(self, stream: str, odds: Float[Array, "... n"], *row: Array) -> Int[Array, "..."]:
        """A draw from the probabilities `odds[row]`. One with no probability never comes up."""
        below = jnp.cumsum(lax.stop_gradient(odds), -1)
        below /= below[..., -1:]
        u = self.uniform(stream, odds.dtype)
        return _count(lambda k: read(below, *row, k) <= u, odds.shape[-1] - 1, u.shape)


def _count(holds: Callable[[Any], Array], n: int, shape: tuple[int, ...]) -> Array:
    """The first k in 0 .. n at which a condition fails. It fails at n, and from its first failure on."""
    count = jnp.zeros(shape, np.int32)
    if n < _COMPARED:
        return sum((holds(k).astype(np.int32) for k in range(n)), count)
    while n:
        half = (n + 1) // 2
        count += jnp.where(holds(count + half - 1), np.int32(half), 0)
        n -= half
    return count


def at_fixed_odds(result: Any, odds: Any, what: str) -> Any:
    """`result`, unless the probabilities behind it are being differentiated."""
    return refusing(
        result,
        odds,
        f"The probabilities of {what} move with the parameters, so simulated people jump from one outcome to "
        "another and a derivative would miss the change. Use `distribution`, or a method without derivatives.",
    )
