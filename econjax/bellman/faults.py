"""Checks on a solved stage, made on the device. `diagnosis` puts them into words."""

import functools
from collections.abc import Iterator
from typing import cast

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int

from econjax.bellman.loops import room_for, searches_within, total
from econjax.bellman.person import Person, Pick
from econjax.bellman.points import Points
from econjax.bellman.smoothing import main_axis, spending_choices
from econjax.kernels.backends import Backend
from econjax.kernels.indices import unravel
from econjax.model.graph import upstream
from econjax.model.inputs import Context
from econjax.model.node import Move, Node
from econjax.model.scope import Place
from econjax.model.spaces import matches
from econjax.numerics.grids import Grid
from econjax.numerics.peaks import penalty
from econjax.numerics.tables import Table

NONE, BAD_LANDING, ASSUMPTION, OUT_OF_RANGE, NOT_A_NUMBER = range(5)


def fault_kinds(
    node: Node,
    context: Context,
    points: Points,
    table: Table,
    pick: Pick,
    doubt: Array,
    backend: Backend | None,
) -> Int[Array, "..."]:
    """The kind of fault at each point."""
    context, points, table, pick = lax.stop_gradient((context, points, table, pick))
    kinds, value = jnp.where(doubt, ASSUMPTION, NONE), table.values
    if any(watched(node)):
        nested = searches_within(node, context.plan)
        room = 1 if nested else room_for(points.size)

        def lands_badly(place: Place, pick: Pick) -> Array:
            found = bad_landings(Person(node, context, place, room=room), pick)
            return functools.reduce(jnp.logical_or, (bad for _, _, bad, _ in found)).astype(value.dtype)

        bad = points.tabulate(lands_badly, backend, pick) if nested else points.map(lands_badly, pick)
        kinds = jnp.where(~doubt & (bad > 0) & (value > -jnp.inf), BAD_LANDING, kinds)
    if value.dtype == jnp.float32:
        kinds = jnp.where(_near_range_end(node, context, table), OUT_OF_RANGE, kinds)
    return jnp.where(value < jnp.inf, kinds, NOT_A_NUMBER).astype(jnp.int8)


def _near_range_end(node: Node, context: Context, table: Table) -> Bool[Array, "..."]:
    """Where numbers are so small or large that a neighbour's may have become 0, or pass for infeasible."""
    size, main = jnp.abs(table.values), main_axis(context.plan, node.layout)
    least = 1e3 * jnp.finfo(size.dtype).tiny
    near = (size > 0) & (size < least)
    if main is not None and table.slopes and spending_choices(node):
        slope = jnp.abs(cast(Array, table.slopes[main]))
        near |= ((slope > 0) & (slope < least)) | ((size > penalty(size.dtype) / 100) & (size < jnp.inf))
        near |= (size == 0) & ((size == 0) | (size == jnp.inf)).all() & (slope == 0).all()
    return near


def first_fault(kinds: Int[Array, "..."]) -> Int[Array, "2"]:
    """The gravest kind of fault, and the flat position of its first case."""
    worst, positions = kinds.max(), jnp.arange(kinds.size, dtype=jnp.int32)
    # Not `argmax`, which a CPU does not vectorise.
    first = jnp.where(kinds.ravel() == worst, positions, kinds.size - 1).min()
    return jnp.stack([worst.astype(jnp.int32), first])


def watched(node: Node) -> Iterator[tuple[Node, Move, str]]:
    """The following states that a choice can take below their range, or that can miss their values."""
    for member in node.family():
        for move in member.moves:
            for name, space in move.target.states.items() if move.target else ():
                if name not in move.indexed and (_steered(member, move, name) or not space.continuous):
                    yield member, move, name


def _steered(node: Node, move: Move, name: str) -> bool:
    return bool(upstream(node.graph, [move.sources[name]]) & {*node.layout.choices})


def bad_landings(person: Person, pick: Pick) -> Iterator[tuple[str, bool, Bool[Array, ""], Array]]:
    """For each test: the state, whether it is for falling below, whether it fails, and the landing."""
    node = person.node
    chooser = person.picking(pick, pick.likeliest)
    for member, move, name in watched(node):
        if member is node:
            yield from _tests(person, chooser, move, name)
    for move in node.moves:
        if (child := move.child) and any(watched(child)):

            def below(outcome: Person, move: Move = move, child: Node = child) -> Array:
                place = outcome.handed_to(child)
                found = bad_landings(Person(child, person.context, place), outcome.pick_in(child, place))
                bad = functools.reduce(jnp.logical_or, (bad for _, _, bad, _ in found))
                return (bad & outcome.takes(move)).astype(person.context.plan.dtype)

            yield next(watched(child))[2], True, chooser.expectation(below) > 0, jnp.asarray(jnp.nan)


def _tests(
    person: Person, chooser: Person, move: Move, name: str
) -> Iterator[tuple[str, bool, Array, Array]]:
    assert move.target is not None
    node, context, dtype = person.node, person.context, person.context.plan.dtype
    space = context.space(move.target.states[name], move.crosses)
    points, source = space.points, move.sources[name]
    lowest, highest = points.min(), points.max()

    def counts(outcome: Person) -> Array:
        return jnp.asarray(outcome.takes(move) & (outcome.survival() > 0 if move.crosses else True))

    def landing(chooser: Person) -> Array:
        def where(outcome: Person) -> Array:
            return jnp.where(counts(outcome), outcome.real(source), lowest.astype(dtype))

        random = {source, node.selector, ":survival"} & node.random
        return chooser.expectation(where) if random else where(chooser)

    if not isinstance(space, Grid):

        def misses(outcome: Person) -> Array:
            value = outcome.real(source)
            between = (
                ~(value < lowest)
                & ~(value > highest)
                & ~matches(value, points[outcome.landing(move)[name].index])
            )
            return (between & counts(outcome)).astype(dtype)

        yield name, False, chooser.expectation(misses) > 0, landing(chooser)
    if _steered(node, move, name):
        # "Far" leaves room for rounding and for depreciation at the lowest point.
        far = (
            jnp.maximum(jnp.maximum(points[1] - lowest, (highest - lowest) / 50), jnp.abs(lowest) / 2)
            if isinstance(space, Grid)
            else 0.5
        )
        spaces = node.layout.finite | node.layout.tastes

        def stays_on(corner: Array, _: int) -> Array:
            ends = unravel(corner, (2,) * len(node.layout.choices))
            positions = {n: ends[k] * (space.size - 1) for k, (n, space) in enumerate(spaces.items())}
            shares = tuple(end.astype(dtype) for end in ends[len(spaces) :])
            return (landing(person.choosing(positions).within_bounds(shares)) >= lowest).astype(dtype)

        landed, room = landing(chooser), person.room // node.outcomes
        fell = landed < lowest - far
        yield name, True, fell & (total(stays_on, 2 ** len(node.layout.choices), room, dtype) > 0), landed
