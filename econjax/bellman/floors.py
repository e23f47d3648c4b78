"""The least money with which a person can be sure to go on: a natural borrowing limit.

With risk, consumption bends so sharply above that floor that the nodes beside it cannot show where it lies,
and a guess would slip further at every age. So it is worked out from the floors of the following stages.
"""

import functools
from collections.abc import Callable, Sequence
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from econjax.bellman.loops import search_here
from econjax.bellman.person import Person, n_options, positions_of
from econjax.bellman.points import Points
from econjax.bellman.smoothing import main_axis
from econjax.kernels.indices import unravel
from econjax.model.inputs import Context
from econjax.model.node import Draw, Move, Node
from econjax.model.plan import Plan
from econjax.model.scope import Place
from econjax.numerics.smooth import SmoothTable, direction
from econjax.numerics.tables import Floor, Table, doom, doomed, rounding

_Moved = Callable[[Array], Person]
"""One person, as a function of how much more money they start with."""


def floor_axis(plan: Plan, stage: str) -> int | None:
    """The axis of a stage's floor: its money. With one grid and no risk, the slopes alone show the pole."""
    if "floors" not in plan.memo:
        risky = any(node.draws or any(move.mixed for move in node.moves) for node in plan.nodes())
        grids = max(sum(s.continuous for s in layout.states.values()) for layout in plan.layouts.values())
        plan.memo["floors"] = plan.sloped and (risky or grids > 1)
    return main_axis(plan, plan.layouts[stage]) if plan.memo["floors"] else None


def floors(node: Node, context: Context, points: Points, table: Table) -> Floor | None:
    """The `floor` of a stage's `table` of values."""
    axis = floor_axis(context.plan, node.name)
    if axis is None:
        return None
    name, dead = list(node.layout.states)[axis], jnp.moveaxis(doomed(table.values), axis, -1)
    grid, rows = points.values[name], points.along([k for k in range(dead.ndim) if k != axis])
    debt = direction(jnp.moveaxis(cast(Array, table.slopes[axis]), axis, -1), ~dead) < 0
    poorest = jnp.where(debt, grid[-1], grid[0])
    heights = jnp.where(debt, poorest - grid, grid - poorest)

    def floor(place: Place, dead: Array) -> Floor:
        # The poorest node is no place to look from, because slopes there may be infinite.
        near = jnp.where(dead | (heights == 0), grid[-1] - grid[0], heights).min()

        def person(more: Array) -> Person:
            money = poorest + jnp.where(debt, -1, 1) * (near + more)
            index = {key: position for key, position in place.index.items() if key != name}
            return Person(node, context, Place(place.values | {name: money}, index), jnp.ones((), bool))

        spare, choice = _when_careful(person, jnp.zeros_like(near))
        cliff = _is_cliff(person, choice, *lax.stop_gradient((spare, near)))
        # Where utility is finite at no consumption, a node may lie on the floor itself.
        lowest, hair = jnp.where(jnp.where(debt, dead[-1], dead[0]), near, 0), near * rounding(near.dtype)
        height, agrees = near - spare, near - spare < lowest + hair
        pole = jnp.where(agrees & ~cliff & (height > 0), jnp.clip(lowest - hair, 0, height), 0)
        slack = 4 * jnp.finfo(near.dtype).eps * (near + jnp.abs(poorest))
        return Floor(pole, jnp.where(agrees & cliff, height - slack, -jnp.inf))

    return jax.tree.map(lambda x: jnp.expand_dims(x, axis), rows.map(floor, dead))


def _is_cliff(person: _Moved, choice: Array, spare: Array, scale: Array) -> Array:
    """Whether marginal utility is finite at the floor: where the stage's own `Interval` closes, or later.

    A least consumption makes one. To treat it as a pole would scare off those who may land just above it.
    """
    here = person(spare)
    node, intervals = here.node, here.node.layout.intervals
    if not node.layout.additive or node.reward_looks_ahead:
        return jnp.zeros((), bool)
    positions = positions_of(node, *divmod(jnp.maximum(choice, 0), n_options(node)))

    def chosen(more: Array, share: Array) -> Person:
        return person(more).choosing(positions).within_bounds((share,) * len(intervals))

    middling = functools.partial(chosen, share=jnp.full_like(scale, 0.5))
    ends = [_leads_to_cliffs(middling, here.context, move, scale) for move in node.moves if move.target]
    later = jnp.array(ends or [False]).all()
    if not intervals:
        return later

    def room_and_slope(step: Array, share: Array) -> tuple[Array, Array]:
        chooser = functools.partial(chosen, scale * step - spare)
        slope = jax.jvp(lambda at: chooser(at).real("reward"), (share,), (jnp.ones_like(share),))[1]
        return chooser(share).width(intervals[0]), slope

    # Both the floor and each end of the `Interval` are approached in two steps.
    steps = jnp.finfo(scale.dtype).eps ** np.array([0.25, 0.5], scale.dtype)
    room, slope = jax.vmap(room_and_slope)(jnp.tile(steps, 2), jnp.append(steps, 1 - steps))
    near, nearer = jnp.abs(slope / room).reshape(2, 2).T
    closes = (room[1] < room[0] / 2) & (near > 0).all()
    return (closes | later) & ((nearer <= 1.5 * near) & (nearer < jnp.inf)).all()


def _leads_to_cliffs(chooser: _Moved, context: Context, move: Move, scale: Array) -> Array | bool:
    """Whether the stage after `move` ends in cliffs. One without a table is tried at the likeliest draws."""
    if (child := move.child) is None:
        table = context.tables[move.key]["value"]
        return isinstance(table, SmoothTable) and table.ends_in_cliffs

    def arrived(more: Array) -> Person:
        leaving = chooser(more)
        for draw in leaving.node.draws:
            leaving = leaving.drawing(draw, jnp.argmax(leaving.odds(draw)).astype(jnp.int32))
        return Person(child, context, leaving.handed_to(child), leaving.live)

    zero = jnp.zeros_like(scale)
    spare, choice = _when_careful(arrived, zero) if child.layout.intervals else (zero, jnp.int32(0))
    return _is_cliff(arrived, choice, lax.stop_gradient(spare), scale)


def _when_careful(person: _Moved, zero: Array) -> tuple[Array, Array]:
    """The most money that a person could do without, at the ends of each `Interval`, and by which choice."""
    here = person(zero)
    node, plan = here.node, here.context.plan
    spaces, k = node.layout.finite | node.layout.tastes, len(node.layout.intervals)
    inset = float(jnp.finfo(zero.dtype).eps) ** 0.75

    def spare(positions: tuple[Array, ...], corner: Array) -> Array:
        def chosen(more: Array) -> Person:
            shares = (jnp.where(end, 1 - inset, inset + zero) for end in unravel(corner, (2,) * k))
            return person(more).choosing(dict(zip(spaces, positions, strict=True))).within_bounds((*shares,))

        allowed = chosen(zero).feasible()
        found = _when_unlucky(lambda more: chosen(more).given(live=allowed), zero, node.draws)
        if k:
            found = jnp.minimum(found, _until_zero(lambda x: chosen(x).width(node.layout.intervals[0]), zero))
        return jnp.where(allowed, found, doom(zero.dtype))

    def best(_: tuple[Array, ...], positions: tuple[Array, ...]) -> Array:
        return jax.vmap(spare, (None, 0))(positions, jnp.arange(2**k, dtype=jnp.int32)).max()

    return search_here(best, (), tuple(space.size for space in spaces.values()), node, plan)


def _when_unlucky(person: _Moved, zero: Array, draws: Sequence[Draw]) -> Array:
    """The same once the choice is made, if the worst of `draws` comes about."""
    least = plenty = zero - doom(zero.dtype)
    if not draws:
        for move in person(zero).node.moves:
            least = jnp.minimum(least, _on_the_way(person, zero, move))
        return least

    def spare(outcome: Array, possible: Array) -> Array:
        found = _when_unlucky(lambda more: person(more).drawing(draws[0], outcome, possible), zero, draws[1:])
        return jnp.where(possible, found, plenty)

    odds = person(zero).odds(draws[0])
    return jax.vmap(spare)(jnp.arange(len(odds), dtype=jnp.int32), odds > 0).min()


def _on_the_way(person: _Moved, zero: Array, move: Move) -> Array:
    """The same for one move, once the draws are made."""
    here, plenty = person(zero), zero - doom(zero.dtype)
    taken = here.takes(move) & (here.survival() > 0 if move.crosses else True)
    if move.target is None:
        return jnp.where(taken & move.closed, -plenty, plenty)
    if child := move.child:

        def arrived(more: Array) -> Person:
            leaving = person(more).given(live=taken)
            return Person(child, here.context, leaving.handed_to(child), leaving.live)

        return jnp.where(taken, _when_careful(arrived, zero)[0], plenty)
    if floor_axis(here.context.plan, move.target.name) is None:
        return plenty

    def margin(more: Array) -> Array:
        landing = person(more).given(live=taken).landing(move)
        return here.context.tables[move.key]["value"].above_floor(list(landing.values()))

    return jnp.where(taken, _until_zero(margin, zero), plenty)


def _until_zero(margin: Callable[[Array], Array], zero: Array) -> Array:
    """The loss of money that uses up a `margin`, by one step of Newton's method: exact if it is linear."""
    level, slope = jax.jvp(margin, (zero,), (zero + 1,))
    helps, short = (slope > 0) & ~doomed(level), doom(zero.dtype)
    spare = jnp.where(helps, level, 0) / jnp.where(helps, slope, 1)
    return jnp.where(helps, spare, jnp.where(level < 0, short, -short))
