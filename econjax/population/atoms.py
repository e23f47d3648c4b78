"""A distribution as a weighted sample: the values that variables take, and the mass on each."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from econjax.bellman.loops import room_for
from econjax.bellman.person import Person, Pick, settle
from econjax.bellman.points import Points
from econjax.bellman.replay import Replay
from econjax.bellman.solution import Solution
from econjax.bellman.sweep import Solved
from econjax.model.graph import upstream
from econjax.model.inputs import Context
from econjax.model.node import Node
from econjax.model.scope import Place
from econjax.population.forward import Masses, over_nodes
from econjax.population.outcomes import each_choice, each_draw, enter_child
from econjax.population.queries import Query, unmeasurable, witnesses
from econjax.population.statistics import Sample


def lineage(node: Node) -> list[Node]:
    """The stages from the last one with a table down to `node`."""
    return [*lineage(node.parent), node] if node.parent else [node]


def _stage_atoms(
    node: Node, context: Context, solved: Solved, queries: Sequence[Query]
) -> tuple[list[Array], Array]:
    """For each node of the table that leads to a stage, the values of `queries` and their probabilities.

    Both have the shape (nodes, outcomes). `solved` belongs to the stage with the table.
    """
    path, plan = lineage(node), context.plan
    points = Points.product(context, path[0].layout.states)
    reads = upstream(node.graph, [name for query in queries for name in query.variables(plan)], {"value"})

    def measure(person: Person, weight: Array) -> tuple[list[Array], Array]:
        person = person.given(live=weight != 0) if node.parent or reads & node.random else person
        return [query.read(person).astype(plan.dtype) for query in queries], weight

    def descend(person: Person, pick: Pick, weight: Array, rest: list[Node]) -> Any:
        def drawn(person: Person, weight: Array) -> Any:
            move = next(move for move in person.node.moves if move.child is rest[0])
            return descend(*enter_child(person, move), weight * person.takes(move), rest[1:])

        if rest:
            return each_choice(person, pick, weight, lambda chooser, w: each_draw(chooser, w, drawn))
        if "value" in reads:
            place = Place(dict(person.known), person.index)
            person = person.given(
                settle(node, context, place, pick, person.live, person.room, ("value",), True)[0]
            )
        if reads & node.random:
            return each_choice(person, pick, weight, lambda chooser, w: each_draw(chooser, w, measure))
        return (
            each_choice(person, pick, weight, measure)
            if reads & {*node.layout.choices}
            else measure(person, weight)
        )

    def at(place: Place, pick: Pick, alive: Array, prepared: dict[str, Array]) -> Any:
        return descend(
            Person(path[0], context, place, alive, room_for(points.size)).given(prepared),
            pick,
            alive.astype(plan.dtype),
            path[1:],
        )

    prepared = {
        name: x for query in queries for name, x in query.prepared(node, context, points, None).items()
    }
    found = over_nodes(path[0], context, solved, at, prepared)
    return jax.tree.map(lambda x: x.reshape(points.size, -1), found)


def cohort_atoms(
    replay: Replay, segment: int, position: Array, masses: Masses, queries: Sequence[Query]
) -> tuple[list[Array], Array]:
    """The values that `queries` take at one age, and the mass on each."""
    none = jnp.zeros(0, replay.plan.dtype)
    parts = [([none] * len(queries), none)]
    for node in witnesses(replay.plan, replay.plan.segments[segment], queries):
        root = lineage(node)[0]
        context, solved = replay.context(segment, position, root), replay.solved(segment, position)
        values, odds = _stage_atoms(node, context, solved[root.name], queries)
        known = [replay.known_at(position, node, *query.rule.arguments) for query in queries]
        columns = [(value * k).ravel() for value, k in zip(values, known, strict=True)]
        parts.append((columns, (odds * masses[root.name].reshape(-1, 1)).ravel()))
    return jax.tree.map(lambda *x: jnp.concatenate(x), *parts)


def atoms(solution: Solution, masses: tuple[Masses, ...], queries: tuple[Query, ...]) -> Sample:
    """The weighted sample of `queries` at every age."""
    plan, replay = solution.plan, Replay(solution)
    seen = [witnesses(plan, segment, queries) for segment in plan.segments]
    if not any(seen):
        raise unmeasurable(plan, queries)

    def at_age(k: int, age: tuple[Array, Masses]) -> tuple[list[Array], Array]:
        return cohort_atoms(replay, k, *age, queries)

    blocks = [
        lax.map(functools.partial(at_age, k), (jnp.array(s.positions), masses[k]))
        for k, s in enumerate(plan.segments)
    ]
    width = max(weights.shape[1] for _, weights in blocks)
    values, weights = jax.tree.map(
        lambda *xs: jnp.concatenate(
            [jnp.pad(x, [(0, 0), (0, width - x.shape[1])], "edge" if x.size else "constant") for x in xs]
        ),
        *blocks,
    )
    counts = jnp.concatenate([jnp.full(len(w), w.shape[1]) for _, w in blocks])
    node = next(node for nodes in seen for node in nodes)
    reads = upstream(node.graph, queries[0].variables(plan), [*node.layout.finite, *node.layout.tastes])
    grids = {name for name, space in lineage(node)[0].layout.states.items() if space.continuous}
    moving = {*node.layout.intervals, *(grids & node.layout.states.keys())}
    smeared = plan.continuous and bool(grids and reads & moving)
    return Sample(values, jnp.where(jnp.arange(width) < counts[:, None], weights, 0), smeared)
