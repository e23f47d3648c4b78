"""The interpolants that a stage reads, built from the tables of the stages that follow it."""

import dataclasses
from collections.abc import Mapping

import jax
import jax.numpy as jnp
from jaxtyping import Array

from econjax.bellman.person import Person
from econjax.bellman.points import Points
from econjax.model.graph import upstream
from econjax.model.inputs import Context, Inputs
from econjax.model.layout import Layout
from econjax.model.node import Node
from econjax.model.plan import Plan
from econjax.model.scope import Place
from econjax.numerics.smooth import SmoothTable
from econjax.numerics.tables import LinearTable, Table

Tables = Mapping[str, Mapping[str, Table]]
"""For each stage, a table of each variable that its predecessors read."""
_smooth_table = jax.jit(SmoothTable, static_argnums=(2, 4))


def axes_of(layout: Layout, context: Context, next_age: bool = False) -> list:
    """The grid of each of a stage's states, or None where it is finite."""
    return [context.space(space, next_age) if space.continuous else None for space in layout.states.values()]


def looking_ahead(
    node: Node, context: Context, now: Tables, later: Tables, curvature: Array | None
) -> Context:
    """`context` with an interpolant for every move of `node`, and its Markov expectations taken."""
    plan = context.plan
    tables: dict[str, dict[str, LinearTable | SmoothTable]] = {}
    for member in node.family():
        for move in member.moves:
            if move.target is None or move.child:
                continue
            axes, main = axes_of(move.target, context, move.crosses), main_axis(plan, move.target)
            interpolants = tables.setdefault(move.key, {})
            for channel in sorted({"value", *member.expectable} & {*plan.channels[move.target.name]}):
                table = (later if move.crosses else now)[move.target.name][channel]
                for name, chain in move.mixed.items():
                    table = table.expected(
                        list(move.target.states).index(name), context.space(chain).transition
                    )
                if main is None:
                    interpolants[channel] = LinearTable(table, axes)
                else:
                    interpolants[channel] = _smooth_table(
                        table, axes, main, curvature if channel == "value" else None, context.rough
                    )
    return dataclasses.replace(context, tables=tables)


def spending_choices(node: Node) -> list[str]:
    felt = upstream(node.graph, [":objective"], node.looking_ahead)
    return [name for name in node.layout.intervals if name in felt]


def main_axis(plan: Plan, layout: Layout) -> int | None:
    """The state along which a stage's value behaves like a utility function, if values are smooth.

    That is the money: the state that bounds or pays for consumption, or that saving goes into.
    """
    if "money" not in plan.memo:
        scores = {name: dict.fromkeys(stage.states, 0.0) for name, stage in plan.layouts.items()}
        for node in reversed(list(plan.nodes())):
            spending = spending_choices(node)
            for name in upstream(node.graph, spending) & node.layout.states.keys():
                scores[node.name][name] = max(scores[node.name][name], 2)
            for move in node.moves:
                for name, source in move.sources.items() if move.target else ():
                    assert move.target is not None
                    behind = upstream(node.graph, [source], node.layout.choices)
                    scores[move.target.name][name] += 2 * bool(behind & {*spending[:1]})
                    for state in behind & node.layout.states.keys():
                        scores[node.name][state] = max(
                            scores[node.name][state], scores[move.target.name][name] / 4
                        )
        plan.memo["money"] = scores
    score = plan.memo["money"][layout.name]
    grids = [
        (score[n], space.size, k) for k, (n, space) in enumerate(layout.states.items()) if space.continuous
    ]
    return max(grids)[2] if plan.smooth and grids else None


@jax.jit
def curvature_of(inputs: Inputs) -> Array | None:
    """The risk aversion g of the first reward with a continuous choice, as a hint for interpolation.

    For any u(a + b x) with constant relative risk aversion, u' u''' / u''**2 = 1 + 1 / g. A reward that is
    nearly quadratic gets -1, which leaves plain cubics, and any other gets 2.
    """
    plan = inputs.plan
    candidates = (
        (segment, node)
        for segment in plan.segments
        for node in segment.family()
        if node.layout.stage.value is None and spending_choices(node) and not node.reward_looks_ahead
    )
    segment, node = min(candidates, key=lambda found: bool(found[1].parent), default=(None, None))
    if segment is None or node is None or not plan.smooth:
        return None
    context, choice = inputs.at(segment.positions[0]), spending_choices(node)[0]

    def person(share: Array, corner: Array, live: Array | None = None) -> Person:
        shares = tuple(
            share if name == choice else jnp.full_like(share, 0.1) for name in node.layout.intervals
        )
        return Person(node, context, _in_corner(node, context, corner), live).within_bounds(shares)

    def has_room(share: Array, corner: Array) -> Array:
        chooser = person(share, corner)
        return jnp.isfinite(chooser.real("reward")) & (chooser.width(choice) > 0)

    shares, corners = jnp.array([0.5, 0.02, 0.98] * 3, plan.dtype), jnp.arange(9, dtype=jnp.int32) // 3
    defined = jax.vmap(has_room)(shares, corners)
    first_defined = jnp.argmax(defined)

    def derivatives(share: Array, order: int) -> tuple[Array, ...]:
        if not order:
            return (person(share, corners[first_defined], defined.any()).real("reward"),)
        lower, higher = jax.jvp(lambda x: derivatives(x, order - 1), (share,), (jnp.ones_like(share),))
        return (*lower, higher[-1])

    _, first, second, third = derivatives(shares[first_defined], 3)
    usable = (second < 0) & (first * third > 1.03 * second**2) & (first * third < 11 * second**2)
    otherwise = jnp.where((second < 0) & (jnp.abs(first * third) < second**2 / 2), 0, 1.5).astype(plan.dtype)
    first, second, third = (
        jnp.where(usable, x, default) for x, default in ((first, 1), (second, 1), (third, otherwise))
    )
    return 1 / (first / second * third / second - 1)


def _in_corner(node: Node, context: Context, corner: Array) -> Place:
    """Someone with middling choices and draws, in a corner of the states where people may be well off.

    That is the top of every grid (0), the top of the money alone (1), or the bottom, as with a debt (2).
    """
    layout = node.layout
    points = Points.product(context, layout.states | layout.finite | layout.tastes)
    index = [jnp.int32(n // 2) for n in points.shape]
    for k, n in enumerate(layout.shape):
        index[k] = jnp.where(corner <= (k == main_axis(context.plan, layout)), n - 1, 0).astype(jnp.int32)
    place = points.at(tuple(index))
    if node.parent is None:
        return place
    person = Person(node.parent, context, _in_corner(node.parent, context, corner))
    person = person.within_bounds(tuple(jnp.full(len(node.parent.layout.intervals), 0.5, context.plan.dtype)))
    for draw in node.parent.draws:
        person = person.drawing(draw, jnp.int32(len(person.odds(draw)) // 2))
    handed = person.handed_to(node)
    return Place(handed.values | place.values, handed.index | place.index)
