"""Households' sequence-space Jacobians, by the fake-news algorithm (Auclert et al., 2021).

In a stationary state only the distance to a change matters. So one backward pass gives the response of
date 0's aggregates and survivors to news about every later date, and one pass of the transposed forward
step gives what a survivor adds to every later aggregate. Both passes are derivatives of `Date`'s own steps.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import compress
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from econjax.markets.cohorts import Ahead, BySegment, Date, Decisions, decisions_of, handed_back
from econjax.markets.stationary import Settled
from econjax.markets.wiring import Group, Values
from econjax.model.jaxprs import reads_argument

Matrix = Float[Array, "t s"]
_Reaction = Callable[[Array, Ahead], tuple[Ahead, tuple[Array, Array]]]
"""From changes in a date's inputs and future, those in its own tables, aggregates and survivors."""
_News = tuple[Float[Array, "s inputs outputs"], list[list[Array]]]
"""What news of each date does at once to aggregates and, as factors for each input, to survivors."""
LARGEST_MATRIX = 350
"""A step's matrix with more rows than this falls out of a CPU's cache."""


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
    first = jnp.zeros(reach, level.dtype).at[0].set(1)
    leaves = jax.tree.leaves((level, settled.ahead))
    read = reads_argument(react, level, settled.ahead)  # the tables on refined grids seldom are
    if sum(x.size for x in compress(leaves, read)) < min(reach * len(inputs) / 2, LARGEST_MATRIX):
        at_once, moved = _news_by_matrix(react, level, settled.ahead, read[1:], reach)
    else:
        at_once, moved = _news_by_date(react, level, settled.ahead, first, 0 if plan.ages else negligible)

    def earlier(worth: BySegment, now: Array) -> tuple[BySegment, tuple[Array, ...]]:
        (worth,) = jax.vmap(pull_back)((now * jnp.eye(len(outputs), dtype=now.dtype), worth))
        return worth, jnp.unstack(jax.vmap(lambda one: ravel_pytree(one)[0])(worth))

    worth = lax.scan(earlier, _zeros(settled.survivors, len(outputs)), first[:-1])[1]

    def matrix(o: int, i: int) -> Matrix:
        later = reduce(lambda x, factor: jnp.matmul(x, factor.T, precision="highest"), moved[i], worth[o])
        return _along_diagonals(jnp.pad(jnp.vstack([at_once[:, i, o], later]), (0, horizon - reach)))

    return {y: {x: matrix(o, i) for i, x in enumerate(inputs)} for o, y in enumerate(outputs)}


def _zeros(like: Any, n: int) -> Any:
    return jax.tree.map(lambda x: jnp.zeros((n, *x.shape), x.dtype), like)


def _news_by_date(react: _Reaction, level: Array, ahead: Ahead, first: Array, negligible: float) -> _News:
    """One step back for each date by which the news comes earlier."""

    @jax.jit  # so that asking for its shapes does not trace it twice
    def step(ahead: Ahead, now: Array) -> tuple[Ahead, _News]:
        ahead, (aggregates, survivors) = jax.vmap(react)(now * jnp.eye(len(level), dtype=now.dtype), ahead)
        return ahead, (aggregates, [[moved] for moved in jnp.unstack(survivors)])

    def fading(state: tuple[Ahead, Array, Array], now: Array) -> tuple[tuple[Ahead, Array, Array], _News]:
        ahead, recent, largest = state
        nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(step, ahead, now))
        ahead, effects = lax.cond((recent < negligible * largest).all(), lambda *_: nothing, step, ahead, now)
        sizes = jnp.stack([jnp.abs(moved).max() for (moved,) in effects[1]])
        return (ahead, jnp.maximum(sizes, 0.8 * recent), jnp.maximum(sizes, largest)), effects

    calm, unmoved = _zeros(ahead, len(level)), jnp.zeros_like(level)
    if negligible:
        return lax.scan(fading, (calm, unmoved, unmoved), first)[1]
    return lax.scan(step, calm, first)[1]


def _news_by_matrix(react: _Reaction, level: Array, ahead: Ahead, read: list[bool], reach: int) -> _News:
    """The same from the step's whole matrix, which is less work if the tables are small."""
    calm, kept = jax.tree.map(jnp.zeros_like, ahead), jax.tree.unflatten(jax.tree.structure(ahead), read)
    flat, unflatten = ravel_pytree((level, eqx.filter(ahead, kept)))

    def column(unit: Array) -> tuple[Array, tuple[Array, Array]]:
        x, tables = unflatten(unit)
        tables, effects = react(x, eqx.combine(tables, calm))
        return ravel_pytree((jnp.zeros_like(level), eqx.filter(tables, kept)))[0], effects

    units = jnp.eye(len(flat), dtype=flat.dtype)
    back, (aggregates, survivors) = jax.vmap(column)(units)
    with jax.default_matmul_precision("highest"):
        heard = lax.scan(lambda x, _: (x @ back, x), units[: len(level)], length=reach)[1]
        return heard @ aggregates, [[survivors, by_date] for by_date in jnp.unstack(heard, axis=1)]


def _along_diagonals(fake: Matrix) -> Matrix:
    """Each entry plus all those on its diagonal above it."""

    def add(above: Array, row: Array) -> tuple[Array, Array]:
        return (row + jnp.pad(above[:-1], (1, 0)),) * 2

    return lax.scan(add, jnp.zeros_like(fake[0]), fake)[1]
