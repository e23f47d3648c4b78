"""One age of backward induction: every stage, from the last to the first."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Int

from econjax.bellman.choosing import choose
from econjax.bellman.faults import fault_kinds, first_fault
from econjax.bellman.floors import floor_axis, floors
from econjax.bellman.kinks import meets_edges
from econjax.bellman.loops import room_for, searches_within
from econjax.bellman.person import Pick, follow, n_options, no_pick, settle
from econjax.bellman.points import Points
from econjax.bellman.smoothing import Tables, looking_ahead, main_axis
from econjax.bellman.thinning import thinned
from econjax.kernels.backends import Backend
from econjax.kernels.compiling import stored
from econjax.model.inputs import Context
from econjax.model.node import Node
from econjax.model.plan import Plan, Segment
from econjax.model.scope import Place
from econjax.numerics.devices import Devices, keep_split, split_over
from econjax.numerics.selecting import either
from econjax.numerics.slopes import with_finite_slopes, with_steep_start
from econjax.numerics.tables import Floor, Table

_SEARCHED = "econjax_search"


def recomputed(step: Callable[..., Any]) -> Callable[..., Any]:
    """`step`, of which reverse mode keeps the inputs and the results of searches, and recomputes the rest."""
    policy = jax.checkpoint_policies.save_only_these_names(_SEARCHED)
    return jax.checkpoint(step, prevent_cse=False, policy=policy)


class Solved(eqx.Module):
    """One stage at one age."""

    tables: dict[str, Table]
    pick: Pick
    fault: Int[Array, "2"]


def sweep(
    segment: Segment,
    context: Context,
    later: Tables,
    curvature: Array | None,
    backend: Backend | None = None,
    *,
    given: Mapping[str, Solved] | None = None,
    held: Mapping[str, Pick] | None = None,
    devices: Devices | None = None,
) -> dict[str, Solved]:
    """Solve every stage of one age, from the tables of the next.

    With `given`, an earlier result for the same inputs, nothing is searched or checked again. That
    is all that derivatives need. For `held`, see `Problem`.
    """
    solved: dict[str, Solved] = {}
    for node in reversed(segment.nodes.values()):
        ahead = looking_ahead(node, context, tables_of(solved), later, curvature)
        points = Points.product(context, node.layout.states)
        if given is None:
            search, kept = functools.partial(_searched, node, backend), held[node.name] if held else None
            tables, pick, kinds = _spread(devices, search, points, kept, ahead)
            fault = first_fault(kinds)
        else:
            pick, fault = given[node.name].pick, given[node.name].fault
            tables, pick = _spread(devices, functools.partial(_evaluated, node), points, pick, ahead)
        tables = _completed(node, ahead, points, tables)
        tables["value"] = thinned(node, ahead, points, pick, tables["value"], curvature)
        solved[node.name] = Solved(tables, pick, fault)
    return solved


def _searched(
    node: Node, backend: Backend | None, context: Context, points: Points, held: Pick | None
) -> tuple[dict[str, Table], Pick, Array]:
    pick, doubt = choose(node, context, points, backend, held)
    pick = checkpoint_name(pick, _SEARCHED)
    if searches_within(node, context.plan):
        tables = {"value": Table(_on_back_end((context, points, pick), node=node, backend=backend))}
    else:
        tables, pick = _evaluated(node, context, points, pick)
    return tables, pick, fault_kinds(node, context, points, tables["value"], pick, doubt, backend)


@eqx.filter_custom_jvp
def _on_back_end(given: tuple[Context, Points, Pick], *, node: Node, backend: Backend | None) -> Array:
    """The values that `_evaluated` gives, which also supplies their derivative."""
    context, points, pick = given

    def value(place: Place, pick: Pick) -> Array:
        return settle(node, context, place, pick, None, 1, ("value",))[0]["value"]

    return points.tabulate(value, backend, pick)


@_on_back_end.def_jvp
def _on_back_end_jvp(primals: Any, tangents: Any, *, node: Node, backend: Backend | None) -> Any:
    return eqx.filter_jvp(lambda given: _evaluated(node, *given)[0]["value"].values, primals, tangents)


def _spread(
    devices: Devices | None, work: Callable[..., Any], points: Points, pick: Pick | None, context: Context
) -> Any:
    """`work(context, points, pick)`, with each device taking a piece of the longest axis."""
    if devices is None or not points.shape:
        return work(context, points, pick)
    axis = points.shape.index(max(points.shape))
    name = next(name for name, k in points.axes.items() if k == axis)

    def piece(positions: Array, pick: Pick | None, points: Points, context: Context) -> Any:
        return work(context, points.taking(name, positions.ravel()), pick)

    positions = jnp.arange(points.shape[axis], dtype=jnp.int32).reshape(*[1] * axis, -1)
    return keep_split(devices, split_over(devices, piece, (positions, pick), (points, context), axis), axis)


def tables_of(solved: Mapping[str, Solved]) -> dict[str, dict[str, Table]]:
    return {name: stage.tables for name, stage in solved.items()}


def sloped_states(plan: Plan, stage: str) -> list[str]:
    """The states along which a stage hands back slopes."""
    states = plan.layouts[stage].states
    return [name for name, space in states.items() if space.continuous and plan.sloped]


def blank_tables(plan: Plan, stages: tuple[str, ...], expected: float = 0) -> dict[str, dict[str, Table]]:
    """Tables with no value in them, as after the last age."""

    def table(stage: str, is_value: bool) -> Table:
        layout, sloped, axis = plan.layouts[stage], sloped_states(plan, stage), floor_axis(plan, stage)
        zeros = jnp.zeros(layout.shape, plan.dtype)
        return Table(
            zeros + (0 if is_value else expected),
            tuple(zeros if name in sloped else None for name in layout.states) if sloped else (),
            Floor.unknown(zeros.max(axis, keepdims=True)) if is_value and axis is not None else None,
        )

    return {s: {c: table(s, c == "value") for c in plan.channels[s]} for s in stages}


def unsolved(plan: Plan, segment: Segment) -> dict[str, Solved]:
    """What `sweep` returns, with no choice made and no value found."""

    def stage(node: Node, tables: dict[str, Table]) -> Solved:
        zeros = jnp.zeros((*node.layout.shape, *[n_options(node)] * bool(node.layout.tastes)), plan.dtype)
        pick = no_pick(node, zeros)
        pick = Pick(pick.index, pick.peaks, zeros if node.layout.tastes else None)
        return Solved(tables, pick, jnp.zeros(2, jnp.int32))

    tables = blank_tables(plan, tuple(segment.nodes))
    return {name: stage(node, tables[name]) for name, node in segment.nodes.items()}


def tabulate(node: Node, context: Context, points: Points, pick: Pick) -> tuple[dict[str, Table], Pick]:
    """The values and slopes that `pick` gives, and `pick` with its derivatives."""
    tables, pick = _evaluated(node, context, points, pick)
    return _completed(node, context, points, tables), pick


def _completed(node: Node, context: Context, points: Points, tables: dict[str, Table]) -> dict[str, Table]:
    """`tables` with slopes that a spline can take, and the value's floor."""
    nodes, main = [points.values[name] for name in node.layout.states], main_axis(context.plan, node.layout)

    def completed(channel: str, table: Table) -> Table:
        if main is None or not table.slopes:
            return table
        if channel != "value":
            return with_finite_slopes(with_steep_start(table, nodes[main], main), nodes)
        table = with_finite_slopes(table, nodes)
        return dataclasses.replace(table, floor=floors(node, context, points, table))

    return {channel: completed(channel, table) for channel, table in tables.items()}


def _evaluated(node: Node, context: Context, points: Points, pick: Pick) -> tuple[dict[str, Table], Pick]:
    channels, sloped = context.plan.channels[node.name], sloped_states(context.plan, node.name)
    room = room_for(points.size * n_options(node))
    # By the envelope theorem, slopes need no response of the choice, except on an edge.
    envelope = not meets_edges(node, context) and channels == ("value",)

    def at(direction: Any, place: Place, pick: Pick) -> tuple[dict[str, Array], dict[str, Array], Pick]:
        live, fixed = jnp.ones((), bool), {}
        if sloped and not node.layout.additive and len(channels) > 1:
            # With no cash, a negative power of the value is infinite, and would make every gradient NaN.
            fixed = settle(node, *lax.stop_gradient((context, place, pick)), None, room, channels, True)[0]
            live = ~jnp.isinf(jnp.stack(list(fixed.values()))).any()
        if envelope:
            pick = follow(node, context, place, pick, live, room)

        def values(*states: Array) -> tuple[dict[str, Array], Pick]:
            moved = Place(place.values | dict(zip(sloped, states, strict=True)), place.index)
            return settle(node, context, moved, pick, live, room, channels, envelope)

        states = [place.values[name] for name in sloped]
        levels, slopes, pick = jax.jvp(values, states, list(direction), has_aux=True)
        if fixed:
            levels, slopes = either(
                live, (levels, slopes), (fixed, jax.tree.map(lambda x: x * jnp.nan, fixed))
            )
        return levels, slopes, pick

    def along(direction: Any) -> tuple[dict[str, Array], dict[str, Array], Pick]:
        light = not context.plan.smooth and node.outcomes * n_options(node) == 1
        return points.map(functools.partial(at, direction), pick, light=light)

    if not sloped:
        levels, _, pick = along(())
        return {channel: Table(levels[channel]) for channel in channels}, pick
    # Directions run outside the points, because a CPU does not vectorise a loop with a short last axis.
    directions = np.eye(len(sloped), dtype=context.plan.dtype)
    if len(sloped) > 1:
        levels, slopes, pick = stored(jax.vmap(along, out_axes=(None, 0, None))(directions))
    else:  # an axis of length 1 would make XLA compile the same loops again
        levels, slope, pick = stored(along(directions[0]))
        slopes = {channel: x[None] for channel, x in slope.items()}
    tables = {}
    for channel in channels:
        by_state = dict(zip(sloped, slopes[channel], strict=True))
        tables[channel] = Table(levels[channel], tuple(map(by_state.get, node.layout.states)))
    return tables, pick
