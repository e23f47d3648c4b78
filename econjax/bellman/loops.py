"""Sums and maxima over a few outcomes, inside the code for one point.

`room` is how many outcomes each point may hold at once. Within it a loop becomes an array axis. Past
it the loop stays a loop, so memory does not grow with the outcomes and a kernel sees only scalars.
"""

import functools
import math
import operator
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array

from econjax.kernels.backends import on_cpu
from econjax.kernels.indices import repeat, unravel
from econjax.model.node import Node
from econjax.model.plan import Plan

_UNROLLED, _UNROLLED_IF_LIGHT = 3, 8
FEWEST_BATCHES = 4
"""Points that would make no more batches than this are taken all at once."""


def batch_size() -> int:
    """How many points to work on at once: what fits a CPU's cache, or keeps a GPU busy."""
    return 2**10 if on_cpu() else 2**22


def idles(points: int) -> bool:
    """Whether so many points leave a GPU waiting for its next launch, so that more would come free."""
    return not on_cpu() and points <= 2**20


def batches_for(points: int) -> int:
    """How many batches to cut points into. In reverse mode each passes over whole tables, so many grow."""
    return -(-points // min(max(points // 32, batch_size()), 8 * batch_size()))


def room_for(points: int) -> int:
    """The room at each of so many points. On a CPU, enough points vectorise better without any."""
    if not on_cpu():
        return 2**24 // min(max(points, 1), FEWEST_BATCHES * batch_size())
    return 2**14 // max(points, 1) if points < batch_size() // 2 else 1


def total(term: Callable[[Array, int], Array], n: int, room: int, dtype: jnp.dtype) -> Array:
    """The sum of `term(i, room left)` over i < n."""
    outcomes = jnp.arange(n, dtype=jnp.int32)
    if 1 < n <= room:
        return jax.vmap(lambda i: term(i, room // n))(outcomes).sum()
    if n <= _UNROLLED:
        return functools.reduce(operator.add, (term(jnp.int32(i), room) for i in range(n)))
    # Reverse mode would otherwise keep every outcome's intermediate values.
    one = jax.checkpoint(lambda i: term(i, room), prevent_cse=False)
    return repeat(n, lambda i, so_far: so_far + one(i), jnp.zeros((), dtype))


def searches_within(node: Node, plan: Plan) -> bool:
    """Whether a stage's expectation is mostly searches in stages without a table, which suit a back end.

    That takes the outcomes in turn, so it needs more states than those to be kept busy.
    """
    layouts, few = [member.layout for member in node.family()], math.prod(node.layout.shape) < node.outcomes
    if few or plan.smooth or plan.continuous or any(x.tastes for x in layouts):
        return False
    return plan.channels[node.name] == ("value",) and any(x.finite for x in layouts if x is not node.layout)


def search_here(
    objective: Callable[..., Array], shape: tuple[int, ...], choices: tuple[int, ...], node: Node, plan: Plan
) -> tuple[Array, Array]:
    """What `kernels.search` returns, for use inside another search's objective.

    A choice that only reads linear tables takes little code, so more such are unrolled. What the shocks do
    not move is then computed once for each of them.
    """
    light = not plan.smooth and not any(move.child for move in node.moves)

    def best_at(state: tuple[Array, ...]) -> tuple[Array, Array]:
        def consider(i: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
            value = objective(state, unravel(i, choices))
            better = (value > best[0]) | jnp.isnan(value)
            return jnp.where(better, value, best[0]), jnp.where(better, i, best[1])

        n, none = math.prod(choices), (jnp.full((), -jnp.inf, plan.dtype), jnp.int32(-1))
        if n <= (_UNROLLED_IF_LIGHT if light else _UNROLLED):
            return functools.reduce(lambda best, i: consider(jnp.int32(i), best), range(n), none)
        return repeat(n, consider, none)

    if not shape:
        return best_at(())
    found = jax.vmap(best_at)(unravel(jnp.arange(math.prod(shape), dtype=jnp.int32), shape))
    return found[0].reshape(shape), found[1].reshape(shape)
