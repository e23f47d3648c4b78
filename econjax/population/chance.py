"""Random numbers that belong to a person, however people are cut into chunks or spread over devices."""

import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt32

from econjax.bellman.names import refusing
from econjax.errors import ModelError
from econjax.kernels.axes import read
from econjax.kernels.compiling import stored

_RANGE = 2**30
_COMPARED = 10
"""Up to this many outcomes, comparing with each beats a binary search."""
_from_seed = jax.jit(jax.random.key)


def as_key(key: Any) -> Any:
    """Check the user's `key`."""
    if isinstance(key, int | np.integer) and not isinstance(key, bool):
        return _from_seed(key)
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

    def _number(self, stream: str) -> Int[Array, "..."]:
        """A whole number, uniform below `_RANGE`."""
        first, second = _scramble(self.seed + np.uint32(zlib.crc32(stream.encode())))
        bits = _scramble(_scramble(self.person.astype(np.uint32) ^ first) + second)
        return (bits >> 2).astype(np.int32)

    def happens(self, stream: str, probability: Array) -> Bool[Array, "..."]:
        """Whether an event happens."""
        return stored(self._number(stream) < _threshold(probability))

    def outcome(self, stream: str, odds: Float[Array, "... n"], *row: Array) -> Int[Array, "..."]:
        """A draw from the probabilities `odds[row]`. One with no probability never comes up."""
        below = jnp.cumsum(lax.stop_gradient(odds), -1)
        below, number = stored(_threshold(below / below[..., -1:])), self._number(stream)
        return stored(_count(lambda k: read(below, *row, k) <= number, odds.shape[-1] - 1, number.shape))


def _threshold(probability: Array) -> Array:
    return (lax.stop_gradient(probability) * _RANGE + 0.5).astype(np.int32)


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
        "another and a derivative would miss the change. Use `distribution`, or a method without "
        "derivatives.",
    )
