"""The maximum of a scalar objective over a grid of choices, at every state."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from econjax.kernels.backends import XLA, Backend

Shape = tuple[int, ...]
Objective = Callable[[tuple[Array, ...], tuple[Array, ...]], Array]


def search(
    objective: Objective, shape: Shape, choices: Shape, *, backend: Backend | None = None
) -> tuple[Array, Array]:
    """The best value and the flat index of the best choice at every state."""

    def at(choice: Array) -> Array:
        index = tuple(i.astype(jnp.int32) for i in jnp.unravel_index(choice, choices))

        def one(*state: Array) -> Array:
            return objective(state, index)

        for axis in reversed(range(len(shape))):
            one = jax.vmap(one, [0 if k == axis else None for k in range(len(shape))])
        return one(*(jnp.arange(n, dtype=jnp.int32) for n in shape))

    def step(choice: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
        value = at(choice)
        better = (value > best[0]) | jnp.isnan(value)
        return jnp.where(better, value, best[0]), jnp.where(better, choice, best[1])

    like = at(jnp.int32(0))
    start = lax.full_like(like, -jnp.inf), lax.full_like(like, -1, jnp.int32)
    return lax.fori_loop(jnp.int32(0), jnp.int32(math.prod(choices)), step, start)


def monotone_search(
    objective: Objective,
    shape: Shape,
    choices: Shape,
    state_axis: int,
    choice_axis: int,
    *,
    backend: Backend | None = None,
) -> tuple[Array, Array, Array]:
    """`search`, and the states at which the best index on `choice_axis` falls along `state_axis`."""
    value, index = search(objective, shape, choices, backend=backend)
    best = jnp.unravel_index(jnp.maximum(index, 0), choices)[choice_axis]
    return value, index, (index >= 0) & (best < lax.cummax(best, state_axis))


def select_backend(
    objective: Objective, shape: Shape, choices: Shape, backend: Backend | None
) -> tuple[Backend, str]:
    """The back end that `search` uses, and why."""
    return XLA(), "there is no GPU"
