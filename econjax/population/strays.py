"""People who leave a grid, press against its end, or reach a state with no feasible choice."""

from collections.abc import Mapping
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from econjax.bellman.person import Person
from econjax.errors import ModelError
from econjax.model.node import Move
from econjax.model.plan import Plan
from econjax.numerics.grids import Grid

DEFAULT_LIMIT = 1e-4
_OFF_GRID = ("above", "below", "last")


class Stray(NamedTuple):
    """One way to go astray. `kind` is "above", "below", "last", "stuck", "undefined", "start" or "apart"."""

    stage: str
    kind: str
    name: str


def outside(points: Array, value: Array) -> tuple[Bool[Array, ""], Bool[Array, ""]]:
    """Whether `value` is below, and whether it is above, the range of `points` by more than rounding."""
    lowest, highest = points.min(), points.max()
    slack = float(jnp.finfo(jnp.result_type(value * 1.0)).eps) ** 0.6 * (highest - lowest + jnp.abs(highest))
    return value < lowest - slack, ~(value <= highest + slack)


def at_last_point(chooser: Person) -> dict[Stray, Bool[Array, ""]]:
    """Whether each choice from a grid that is not `bounded` is that grid's last point."""
    layout = chooser.node.layout
    grids = {
        n: s
        for n, s in layout.finite.items()
        if isinstance(s.like, Grid) and not s.like.bounded and s.size > 1
    }
    return {
        Stray(layout.name, "last", name): chooser.index[name] == space.size - 1
        for name, space in grids.items()
    }


def off_the_grid(person: Person, move: Move) -> dict[Stray, Bool[Array, ""]]:
    """Whether a move takes each following state out of its range."""
    assert move.target is not None
    found: dict[Stray, Array] = {}
    for name, at in person.landing(move).items():
        if move.indexed.get(name) not in person.index:
            points = person.context.space(move.target.states[name], move.crosses).points
            below, above = outside(points, at.value)
            found |= {
                Stray(move.target.name, "below", name): below,
                Stray(move.target.name, "above", name): above,
            }
    return found


def tolerated(stray: Stray, limit: float) -> float:
    return limit if stray.kind in _OFF_GRID else 1e-12


def sampled_shares(counts: Mapping[Stray, Array], living: Array, limit: float) -> dict[Stray, Array]:
    """The shares of a sample who go astray, or zero where sampling error could explain the excess."""
    expected = limit * living
    return {
        stray: jnp.where(
            (stray.kind in _OFF_GRID) & (count <= expected + 3 * jnp.sqrt(expected)),
            0,
            count / jnp.maximum(living, 1),
        )
        for stray, count in counts.items()
    }


def any_strays(shares: Mapping[Stray, Array], limit: float) -> Bool[Array, ""]:
    """Whether too large a share of the living goes astray at some age."""
    return jnp.array(
        [False, *(~(share <= tolerated(stray, limit)).all() for stray, share in shares.items())]
    ).any()


def raise_stray(plan: Plan, shares: Mapping[Stray, Array], limit: float) -> None:
    """Raise the error for the earliest age at which too many go astray. `shares` are by age."""
    cases = [
        (
            int(ages[0]),
            (stray.kind != "start", stray.kind == "apart", stray.kind in _OFF_GRID),
            -float(np.ravel(share)[ages[0]]),
            stray,
        )
        for stray, share in shares.items()
        if len(ages := np.flatnonzero(~(np.ravel(share) <= tolerated(stray, limit))))
    ]
    if not cases:
        return
    position, _, share, (stage, kind, name) = min(cases)
    who = f"{-100 * share:.3g}% of people" + (f" at age {plan.ages[position]}" if plan.ages else "")
    allow = f"The limit is {100 * limit:g}%, and `max_off_grid` sets it."
    raise ModelError(
        {
            "start": f"{who} start in stage `{stage}` with a `{name}` that is outside its grid, or not one "
            "of its values. Correct that column of `initial`, or extend the state.",
            "undefined": f"{who} reach a state of stage `{stage}`, between its nodes, at which the "
            "objective is NaN or the probabilities are invalid. Check that its functions hold everywhere "
            "on the grid's range.",
            "stuck": f"{who} reach a state of stage `{stage}` in which no choice is feasible, or all have a "
            "value of -inf. Start them elsewhere, or widen the choices.",
            "apart": "The long run depends on where people start, because some never reach the states in "
            f"which others end up. Give `initial` the states that decide it, among {name}. If a grid is so "
            "coarse that people never leave some of its nodes, refine it.",
            "above": f"{who} move above the top of `{name}` in stage `{stage}`, and would pile up there. "
            f"Extend its grid, or check that they are not too patient to stop saving. {allow}",
            "below": f"{who} move below the bottom of `{name}` in stage `{stage}`. Extend its grid, or add "
            f"the constraint that keeps them on it. {allow}",
            "last": f"{who} choose the last point of `{name}` in stage `{stage}`, so they are piling up at "
            f"the top of {_fed_states(plan, stage, name)}. Extend it, or pass `bounded=True` if the model "
            f"has that cap. {allow}",
        }[kind]
    )


def _fed_states(plan: Plan, stage: str, choice: str) -> str:
    nodes = [node for node in plan.nodes() if node.name == stage]
    fed = [
        n
        for node in nodes
        for move in node.moves
        for n, s in move.sources.items()
        if node.original(s) == choice
    ]
    return f"the grid of `{fed[0]}`" if fed else "its grid"
