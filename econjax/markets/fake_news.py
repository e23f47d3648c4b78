"""Households' sequence-space Jacobians, by the fake-news algorithm (Auclert et al., 2021).

In a stationary state only the distance to a change matters. So one backward pass gives the response of
date 0's aggregates and survivors to news about every later date, and one pass of the transposed forward
step gives what a survivor adds to every later aggregate. Both passes are derivatives of `Date`'s own steps.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from econjax.markets.cohorts import Ahead, BySegment, Date, Decisions, decisions_of, handed_back
from econjax.markets.stationary import Settled
from econjax.markets.wiring import Group, Values

Matrix = Float[Array, "t s"]


def fake_news(
    group: Group,
    settled: Settled,
    values: Values,
    inputs: Sequence[str],
    outputs: Sequence[str],
    horizon: int,
    negligible: float,
) -> dict[str, dict[str, Matrix]]:
    """The derivative of each output at date t with respect to each input at date s.

    News from further off is left out once its effect has faded to a `negligible` share of the largest.
    """
    plan, solution = group.plan, settled.solutions[0]
    decisions = decisions_of(*settled.solutions)
    # Nobody hears of, or lives to see, a date that is further off than the longest life.
    reach = min(horizon, plan.n_ages) if plan.ages else horizon

    def date(x: Array) -> Date:
        return Date(group, solution.parameters, values | dict(zip(inputs, x, strict=True)), settled.curvature)

    def results(now: Date, ahead: Ahead, decided: Decisions, survivors: BySegment) -> tuple[Array, BySegment]:
        outcome = now.live(ahead, decided, survivors)
        return jnp.stack([outcome.aggregates[name] for name in outputs]), outcome.survivors

    def backward(x: Array, ahead: Ahead) -> tuple[Ahead, tuple[Array, Array]]:
        decided = date(x).decide(ahead, decisions)
        aggregates, survivors = results(date(x), ahead, decided, settled.survivors)
        return handed_back(group, decided), (aggregates, ravel_pytree(survivors)[0])

    level = jnp.stack([values[name] for name in inputs])
    react = jax.linearize(backward, level, settled.ahead)[1]
    pull_back = jax.vjp(partial(results, date(level), settled.ahead, decisions), settled.survivors)[1]
    by_input, by_output = (jnp.eye(len(names), dtype=level.dtype) for names in (inputs, outputs))
    first = jnp.zeros(reach, level.dtype).at[0].set(1)

    @jax.jit  # so that asking for its shapes does not trace it twice
    def news(ahead: Ahead, now: Array) -> tuple[Ahead, tuple[Array, tuple[Array, ...]]]:
        ahead, (aggregates, survivors) = jax.vmap(react)(now * by_input, ahead)
        return ahead, (aggregates, jnp.unstack(survivors))

    def fading(state: tuple[Ahead, Array, Array], now: Array) -> tuple[tuple[Ahead, Array, Array], Any]:
        ahead, recent, largest = state
        nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(news, ahead, now))
        ahead, effects = lax.cond((recent < negligible * largest).all(), lambda *_: nothing, news, ahead, now)
        sizes = jnp.stack([jnp.abs(survivors).max() for survivors in effects[1]])
        return (ahead, jnp.maximum(sizes, 0.8 * recent), jnp.maximum(sizes, largest)), effects

    def earlier(worth: BySegment, now: Array) -> tuple[BySegment, tuple[Array, ...]]:
        (worth,) = jax.vmap(pull_back)((now * by_output, worth))
        return worth, jnp.unstack(jax.vmap(lambda one: ravel_pytree(one)[0])(worth))

    def zeros(like: Any, n: int) -> Any:
        return jax.tree.map(lambda x: jnp.zeros((n, *x.shape), x.dtype), like)

    calm, unmoved = zeros(settled.ahead, len(inputs)), jnp.zeros_like(level)
    step, start = (fading, (calm, unmoved, unmoved)) if negligible and not plan.ages else (news, calm)
    at_once, moved = lax.scan(step, start, first)[1]
    worth = lax.scan(earlier, zeros(settled.survivors, len(outputs)), first[:-1])[1]

    def matrix(o: int, i: int) -> Matrix:
        later = jnp.matmul(worth[o], moved[i].T, precision="highest")
        return _along_diagonals(jnp.pad(jnp.vstack([at_once[:, i, o], later]), (0, horizon - reach)))

    return {y: {x: matrix(o, i) for i, x in enumerate(inputs)} for o, y in enumerate(outputs)}


def _along_diagonals(fake: Matrix) -> Matrix:
    """Each entry plus all those on its diagonal above it."""

    def add(above: Array, row: Array) -> tuple[Array, Array]:
        return (row + jnp.pad(above[:-1], (1, 0)),) * 2

    return lax.scan(add, jnp.zeros_like(fake[0]), fake)[1]
