"""The least money with which a person can be sure to go on: a natural borrowing limit.

With risk, consumption bends so sharply above that floor that the nodes beside it cannot show where it lies,
and a guess would slip further at every age. So it is worked out from the floors of the following stages.
"""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from econjax.bellman.loops import search_here
from econjax.bellman.person import Person
from econjax.bellman.points import Points
from econjax.errors import traced
from econjax.kernels.indices import unravel
from econjax.model.inputs import Context
from econjax.model.node import Draw, Move, Node
from econjax.model.plan import Plan
from econjax.model.scope import Place
from econjax.model.spaces import Space
from econjax.numerics.tables import doom, doomed, rounding

_Moved = Callable[[Array], Person]
"""One person, as a function of how much more money they start with."""


def floor_axis(plan: Plan, stage: str) -> int | None:
    """The axis of a stage's floor: its only grid, in a model that has risk and may allow debt.

    Without risk the slopes show the pole exactly. Without debt, the code is not worth a fifth more compiling.
    """
    if "floors" not in plan.memo:
        grids = {
            name: [(k, space) for k, space in enumerate(layout.states.values()) if space.continuous]
            for name, layout in plan.layouts.items()
        }
        single = {name: found[0] for name, found in grids.items() if len(found) == 1}
        risky = any(node.draws or any(move.mixed for move in node.moves) for node in plan.nodes())
        debts = any(_may_be_negative(space) for _, space in single.values())
        wanted = plan.smooth and plan.continuous and risky and debts
        plan.memo["floors"] = {name: axis for name, (axis, _) in single.items() if wanted}
    return plan.memo["floors"].get(stage)


def _may_be_negative(space: Space) -> bool:
    points = space.like.points
    return space.rule.constant is None or traced(points) or np.asarray(points)[0] < 0


def floors(node: Node, context: Context, points: Points, values: Array) -> Float[Array, "*rows"] | None:
    """The `floor` of a stage's `Table` of these `values`."""
    axis = floor_axis(context.plan, node.name)
    if axis is None:
        return None
    name, dead = list(node.layout.states)[axis], jnp.moveaxis(doomed(values), axis, -1)
    grid, rows = points.values[name], points.along([k for k in range(values.ndim) if k != axis])

    def floor(place: Place, dead: Array) -> Array:
        debt = dead[-1] & ~dead[0]
        heights = jnp.where(debt, grid[-1] - grid, grid - grid[0])
        lowest = jnp.where(dead, grid[-1] - grid[0], heights).min()

        def person(more: Array) -> Person:
            money = jnp.where(debt, grid[-1] - (lowest + more), grid[0] + (lowest + more))
            index = {key: position for key, position in place.index.items() if key != name}
            return Person(node, context, Place(place.values | {name: money}, index), lowest > 0)

        # Where utility is finite at no consumption, a node may lie on the floor itself.
        spare, hair = _when_careful(person, jnp.zeros_like(lowest)), lowest * rounding(lowest.dtype)
        return jnp.where((spare > -hair) & (spare < lowest), lowest - jnp.maximum(spare, hair), 0)

    return jnp.expand_dims(rows.map(floor, dead), axis)


def _when_careful(person: _Moved, zero: Array) -> Array:
    """The money that a person could do without, by the best choice at the ends of each `Interval`."""
    node = person(zero).node
    spaces, k = node.layout.finite | node.layout.tastes, len(node.layout.intervals)
    inset = float(jnp.finfo(zero.dtype).eps) ** 0.75

    def spare(positions: tuple[Array, ...], corner: Array) -> Array:
        def chosen(more: Array) -> Person:
            shares = (jnp.where(end, 1 - inset, inset + zero) for end in unravel(corner, (2,) * k))
            return person(more).choosing(dict(zip(spaces, positions, strict=True))).within_bounds((*shares,))

        def width(name: str, more: Array) -> Array:
            return chosen(more).real(f":hi:{name}") - chosen(more).real(f":lo:{name}")

        allowed = chosen(zero).feasible()
        found = _when_unlucky(lambda more: chosen(more).given(live=allowed), zero, node.draws)
        for name in node.layout.intervals[:1]:
            found = jnp.minimum(found, _until_zero(functools.partial(width, name), zero))
        return jnp.where(allowed, found, doom(zero.dtype))

    def best(_: tuple[Array, ...], positions: tuple[Array, ...]) -> Array:
        return jax.vmap(spare, (None, 0))(positions, jnp.arange(2**k, dtype=jnp.int32)).max()

    return search_here(best, (), tuple(space.size for space in spaces.values()), zero.dtype)[0]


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

        return jnp.where(taken, _when_careful(arrived, zero), plenty)
    if floor_axis(here.context.plan, move.target.name) is None:
        return plenty

    def margin(more: Array) -> Array:
        landing = person(more).given(live=taken).landing(move)
        return here.context.tables[move.key]["value"].above_pole(list(landing.values()))

    return jnp.where(taken, _until_zero(margin, zero), plenty)


def _until_zero(margin: Callable[[Array], Array], zero: Array) -> Array:
    """The loss of money that uses up a `margin`, by one step of Newton's method: exact if it is linear."""
    level, slope = jax.jvp(margin, (zero,), (zero + 1,))
    helps, short = (slope > 0) & ~doomed(level), doom(zero.dtype)
    spare = jnp.where(helps, level, 0) / jnp.where(helps, slope, 1)
    return jnp.where(helps, spare, jnp.where(level < 0, short, -short))
