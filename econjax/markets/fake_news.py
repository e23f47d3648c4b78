"""Households' sequence-space Jacobians, by the fake-news algorithm (Auclert et al., 2021).

In a stationary state only the distance to a change matters. So one backward pass gives the response of
date 0's aggregates and survivors to news about every later date, and one pass of the transposed forward
step gives what a survivor adds to every later aggregate. Both passes are derivatives of `Date`'s own steps.
"""

from collections.abc import Sequence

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
) -> dict[str, dict[str, Matrix]]:
    """The derivative of each output at date t with respect to each input at date s."""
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
    pull_back = jax.vjp(lambda mass: results(date(level), settled.ahead, decisions, mass), settled.survivors)[
        1
    ]
    calm, nobody = jax.tree.map(jnp.zeros_like, (settled.ahead, settled.survivors))
    first = jnp.zeros(reach, level.dtype).at[0].set(1)

    def news(unit: Array) -> tuple[Array, Array]:
        return lax.scan(lambda ahead, now: react(now * unit, ahead), calm, first)[1]

    def expectations(unit: Array) -> Array:
        def earlier(worth: BySegment, now: Array) -> tuple[BySegment, Array]:
            (worth,) = pull_back((now * unit, worth))
            return worth, ravel_pytree(worth)[0]

        return lax.scan(earlier, nobody, first[:-1])[1]

    at_once, moved = lax.map(news, jnp.eye(len(inputs), dtype=level.dtype))
    worth = lax.map(expectations, jnp.eye(len(outputs), dtype=level.dtype))
    later = jnp.einsum("otn,isn->tois", worth, moved, precision="highest")
    fake = jnp.concatenate([at_once.transpose(2, 0, 1)[None], later])
    fake = jnp.pad(fake, [(0, horizon - reach), (0, 0), (0, 0), (0, horizon - reach)])

    def accumulate(above: Array, row: Array) -> tuple[Array, Array]:
        row = row + jnp.pad(above[..., :-1], [(0, 0), (0, 0), (1, 0)])
        return row, row

    matrices = lax.scan(accumulate, jnp.zeros_like(fake[0]), fake)[1]
    return {y: {x: matrices[:, o, i] for i, x in enumerate(inputs)} for o, y in enumerate(outputs)}
