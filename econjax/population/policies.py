"""The choices of many people between the nodes of a solved stage.

A continuous choice is interpolated in the cells where that is safe, and everyone else is solved again.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from econjax.bellman.choosing import choose
from econjax.bellman.loops import room_for
from econjax.bellman.person import Person, Pick, follow, n_options
from econjax.bellman.points import Points
from econjax.bellman.replay import Replay, over_options
from econjax.bellman.smoothing import axes_of
from econjax.bellman.solution import Solution
from econjax.kernels.axes import read
from econjax.kernels.backends import Backend, on_cpu
from econjax.kernels.compiling import stored
from econjax.kernels.multilinear import multilinear
from econjax.model.inputs import Context
from econjax.model.node import Node
from econjax.model.scope import Place
from econjax.numerics.peaks import HELD, SMOOTH, Peak, as_peak
from econjax.numerics.selecting import either
from econjax.numerics.tables import locate, shifted

_UNSURE = -3


class Policy(eqx.Module):
    """One stage's choices at one age. With taste shocks, arrays end in an axis over the options."""

    index: Int[Array, "*states"]
    """Each node's `Pick.index`. With an `Interval`, that of the cell that starts there, or `_UNSURE`."""
    distances: tuple[tuple[Float[Array, "*states"], Float[Array, "*states"]], ...]
    """For each `Interval`, the distances from its lower bound to the choice and to the upper bound."""


def searches(node: Node) -> bool:
    """Whether a stage has a choice that takes a search."""
    return bool(node.layout.finite or node.layout.intervals)


def policies(solution: Solution, tolerance: float) -> tuple[dict[str, Policy], ...]:
    """For each segment, the policy of each stage that searches, with a first axis over the ages."""
    replay = Replay(solution)

    def at_age(k: int, position: Array) -> dict[str, Policy]:
        context, solved = replay.inputs.at(position), replay.solved(k, position)
        nodes = replay.plan.segments[k].nodes
        return {
            name: _policy(n, context, solved[name].pick, tolerance)
            for name, n in nodes.items()
            if searches(n)
        }

    return tuple(
        jax.vmap(functools.partial(at_age, k))(jnp.array(segment.positions))
        for k, segment in enumerate(replay.plan.segments)
    )


def _policy(node: Node, context: Context, pick: Pick, tolerance: float) -> Policy:
    if not pick.peaks:
        return Policy(pick.index, ())

    def widths(place: Place, pick: Pick) -> list[Array]:
        def under(option: Array | None) -> list[Array]:
            person = Person(node, context, place, jnp.ones((), bool)).picking(pick, option)
            return [person.width(name) for name in node.layout.intervals]

        return [x.reshape(pick.index.shape) for x in over_options(node, pick, under)]

    grids = {k: axis.points for k, axis in enumerate(axes_of(node.layout, context)) if axis is not None}
    index, distances = pick.index, []
    sure = _in_all_corners(index, grids, lambda corner: corner == index)
    for peak, width in zip(
        pick.peaks, Points.product(context, node.layout.states).map(widths, pick), strict=True
    ):
        width = jnp.where(index >= 0, width, 0)
        distance, safe = _distance(peak, width, index, grids, tolerance)
        sure &= safe | (index < 0)
        distances.append((distance, width))
    return Policy(jnp.where(sure & (tolerance > 0), index, _UNSURE), tuple(distances))


def _distance(
    peak: Peak, width: Array, index: Array, grids: dict[int, Array], tolerance: float
) -> tuple[Array, Array]:
    """A choice's distance from its lower bound, and the cells in which interpolating that is accurate.

    A node on a bound takes the value that the interior choices beside it extrapolate to. Interpolating
    and then clipping to the bounds puts the kink where the constraint starts to bind.
    """
    plain = jnp.where(index >= 0, peak.share, 0) * width
    smooth = (peak.kind == SMOOTH) & (index >= 0)
    low, high = ((peak.kind == HELD) & (peak.share == end) & (index >= 0) for end in (0, 1))
    distance = plain
    for (axis, points), way in itertools.product(grids.items(), (1, -1)):
        line, inside = _line(plain, points, axis, way, 2 * way)
        for by in (way, 2 * way):
            inside = inside & shifted(smooth, -by, axis) & (shifted(index, -by, axis) == index)
        distance = jnp.where(
            inside & ((low & (line < distance)) | (high & (line > distance))), line, distance
        )

    fixed, error = lax.stop_gradient(distance), jnp.zeros_like(distance)
    for axis, points in grids.items():
        # Where the choice is smooth, a chord over two cells misses by four times as much as one over one.
        line, inside = _line(fixed, points, axis, -1, 1)
        error += jnp.where(inside & smooth, jnp.abs(line - fixed) / 4, 0 if len(points) > 2 else jnp.inf)
    accurate = (smooth | low | high) & (error <= tolerance * (plain + width / 20))
    # Two nodes on opposite bounds say nothing about what lies between.
    everywhere = functools.partial(_in_all_corners, grids=grids, holds=lambda corner: corner)
    return distance, everywhere(low) | everywhere(high) | (
        everywhere(accurate) & (everywhere(~low) | everywhere(~high))
    )


def _line(x: Array, points: Array, axis: int, first: int, second: int) -> tuple[Array, Array]:
    """At each node, the line through two of its neighbours, and whether both exist."""
    points, position = (v.reshape(-1, *[1] * (x.ndim - axis - 1)) for v in (points, jnp.arange(len(points))))
    inside = (position + min(first, second) >= 0) & (position + max(first, second) < len(points))
    start, span = shifted(points, -first, 0), shifted(points, -second, 0) - shifted(points, -first, 0)
    share = (points - start) / jnp.where(inside, span, 1)
    return (1 - share) * shifted(x, -first, axis) + share * shifted(x, -second, axis), inside


def _in_all_corners(x: Array, grids: dict[int, Array], holds: Callable[[Array], Array]) -> Array:
    """Whether a condition holds in every corner of the cell that starts at each node."""
    corners = [x]
    for axis in grids:
        corners += [shifted(corner, -1, axis) for corner in corners]
    return functools.reduce(jnp.logical_and, map(holds, corners))


def _look_up(node: Node, context: Context, policy: Policy, place: Place) -> tuple[Pick, Bool[Array, ""]]:
    """One person's choice from the table, and whether it can be trusted."""
    axes = dict(zip(node.layout.states, axes_of(node.layout, context), strict=True))
    located = {
        name: axis.locate(place.values[name]) if policy.distances else locate(axis, place.values[name])
        for name, axis in axes.items()
        if axis is not None
    }
    located = stored(located)

    def entry(table: Array, cells: Sequence[Array]) -> Array:
        found = place.index | dict(zip(located, cells, strict=True))
        return read(table, *(found[name] for name in axes))

    def every(conditions: Any) -> Array:
        return functools.reduce(jnp.logical_and, conditions, jnp.ones((), bool))

    if not policy.distances:
        index = entry(policy.index, [cell + (share == 1) for cell, share in located.values()])
        return Pick(index), every((share == 0) | (share == 1) for _, share in located.values())
    index, peaks = entry(policy.index, [cell for cell, _ in located.values()]), []
    for tables in policy.distances:
        distance, width = (multilinear(functools.partial(entry, t), [*located.values()]) for t in tables)
        share = distance / jnp.where(width > 0, width, 1)
        peaks.append(as_peak(jnp.where(share <= 0, 0, jnp.where(share >= 1, 1, share))))
    pick = Pick(index, tuple(peaks))
    sure = (
        every(jnp.abs(share - 0.5) < 0.5 + 1e-6 for _, share in located.values()) & (index != _UNSURE).all()
    )
    if node.layout.conditions:
        feasible = over_options(
            node, pick, lambda k: Person(node, context, place).picking(pick, k).feasible()
        )
        sure &= (feasible | (index < 0)).all()
    return pick, sure


def decide(
    node: Node,
    context: Callable[[], Context],
    policy: Policy | None,
    place: Place,
    here: Bool[Array, " people"],
    backend: Backend | None,
) -> Pick:
    """The choices, with their derivatives, of the people who are `here`.

    A stage without a table has no `policy`. `context` is a function, so that the interpolants of the
    following stages are built only if someone is solved again.
    """
    n, now = len(here), context()
    if policy is None:
        pick = exact = choose(node, now, Points.listed(place, n), backend)[0]
        unsure = here
    else:
        pick, sure = jax.vmap(functools.partial(_look_up, node, now, policy), axis_size=n)(place)
        unsure = here & ~sure
        exact = _solve_again(node, context, place, unsure, lax.stop_gradient(pick), backend)
    if not exact.peaks:
        return exact
    room = room_for(n * n_options(node))
    followed = jax.vmap(functools.partial(follow, node, now, room=room))(place, exact, unsure)
    return either(unsure, followed, pick)


def _solve_again(
    node: Node,
    context: Callable[[], Context],
    place: Place,
    unsure: Array,
    pick: Pick,
    backend: Backend | None,
) -> Pick:
    """`pick`, with the `unsure` people gathered into batches and solved exactly."""
    n = len(unsure)
    size = min(n, (128 if pick.peaks else 2048) if on_cpu() else 2**15 if pick.peaks else 2**18)

    def solve_all(pick: Pick) -> Pick:
        ranks, (now, fixed) = jnp.cumsum(unsure, dtype=jnp.int32), lax.stop_gradient((context(), place))

        def batch(k: Array, pick: Pick) -> Pick:
            who = jnp.searchsorted(
                ranks, jnp.minimum(k * size + 1 + jnp.arange(size, dtype=jnp.int32), ranks[-1])
            )
            some = Points.listed(jax.tree.map(lambda x: x[who], fixed), size)
            return jax.tree.map(lambda x, new: x.at[who].set(new), pick, choose(node, now, some, backend)[0])

        return lax.fori_loop(0, (ranks[-1] + size - 1) // size, batch, pick)

    return lax.cond(unsure.any(), solve_all, lambda pick: pick, pick)
