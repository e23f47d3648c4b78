"""Moving mass through one age: the transpose of each stage's linear expectation, clamped to the grid."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from econjax.bellman.person import Person, Pick
from econjax.bellman.points import Points
from econjax.bellman.smoothing import axes_of, main_axis
from econjax.bellman.sweep import Solved
from econjax.kernels.axes import Axis, read
from econjax.kernels.compiling import stored
from econjax.kernels.indices import strides
from econjax.model.inputs import Context
from econjax.model.node import Move, Node
from econjax.model.plan import Segment
from econjax.model.scope import Place
from econjax.numerics.selecting import either
from econjax.numerics.smooth import SmoothTable
from econjax.numerics.tables import Coordinate, LinearTable, locate, mixed, rounding, shifted
from econjax.population.outcomes import each_choice, each_draw, enter_child
from econjax.population.strays import Stray, at_last_point, off_the_grid

Masses = dict[str, Float[Array, "*states"]]
"""The mass of people on each stage's nodes."""


class Flow(eqx.Module):
    """Where the people on each node of a stage go by one move, as a sparse matrix."""

    move: Move = eqx.field(static=True)
    targets: Int[Array, "corners states outcomes"]
    weights: Float[Array, "corners states outcomes"]
    chains: dict[int, Float[Array, "today tomorrow"]]
    """The transition matrix of each axis that then moves."""

    def forward(self, mass: Array) -> Array:
        """The mass that arrives on the following stage's nodes."""
        assert self.move.target is not None
        shape = self.move.target.shape
        moved = (mass.reshape(-1, 1) * self.weights).ravel()
        arrived = (
            jnp.zeros(math.prod(shape), mass.dtype)
            .at[self.targets.ravel()]
            .add(moved, mode="promise_in_bounds")
        )
        arrived = arrived.reshape(shape)
        for axis, chain in self.chains.items():
            arrived = mixed(chain.T, arrived, axis)
        return arrived


class Passage(eqx.Module):
    """How one stage moves people at one age, and each node's probability of going astray."""

    flows: list[Flow]
    strays: dict[Stray, Float[Array, " states"]]


def _ends(axis: Axis | None, at: Coordinate) -> list[tuple[Any, Any]]:
    if axis is None or at.index is not None:
        return [(at.index, 1.0)]
    cell, share = locate(axis, at.value)
    cell, share = stored((cell, jnp.where(share >= 0, jnp.where(share > 1, 1, share), 0)))
    return [(cell, 1 - share), (cell + 1, share)]


def corners(
    axes: Sequence[Axis | None],
    shape: Sequence[int],
    point: Sequence[Coordinate],
    values: LinearTable | SmoothTable | None = None,
) -> list[tuple[Array, Array]]:
    """The flat nodes around a point, and the shares of its mass that keep the mean of every state.

    Where the `values` end at a floor that differs between rows, the mass keeps its height above it instead.
    """
    ends = [_ends(axis, at) for axis, at in zip(axes, point, strict=True)]
    if isinstance(values, SmoothTable) and any(len(ends[k]) > 1 for k in values.lesser):
        main, abreast = values.main, values.abreast(point)
        around = [
            (*row[:main], end, *row[main:])
            for row in itertools.product(*ends[:main], *ends[main + 1 :])
            for end in _ends(axes[main], Coordinate(abreast([i for i, _ in row]), None))
        ]
    else:
        around = list(itertools.product(*ends))
    return [
        (
            jnp.int32(sum(i * stride for (i, _), stride in zip(corner, strides(shape), strict=True))),
            jnp.asarray(math.prod(weight for _, weight in corner)),
        )
        for corner in around
    ]


def over_nodes(
    node: Node, context: Context, solved: Solved, function: Callable[..., Any], *arrays: Any
) -> Any:
    """`function(place, pick, alive, *entries)` for the people on each node of a stage.

    Someone with a little cash has a finite value, yet part of their mass falls on the node at zero,
    whose value is -inf. That node takes its neighbour's choices, which is the limit of the policy. Behind
    a floor inside the grid no choice could go on, so there people count as being on the neighbour.
    """
    points, table = Points.product(context, node.layout.states), solved.tables["value"]
    alive, axis = table.values > -jnp.inf, main_axis(context.plan, node.layout)
    if axis is None:
        return points.map(function, solved.pick, alive, *arrays)

    def mended(kept: Array, own: Any) -> Any:
        above, below = (jax.tree.map(lambda x, by=by: shifted(x, by, axis), own) for by in (-1, 1))
        return either(kept, own, either(shifted(alive, -1, axis), above, below))

    policy, name = stored(mended(alive, (solved.pick, alive))), list(node.layout.states)[axis]
    if table.floor is None:
        return points.map(function, *policy, *arrays)

    def moved(place: Place, position: Array, *entries: Any) -> Any:
        money = read(points.values[name], position)
        return function(Place(place.values | {name: money}, place.index | {name: position}), *entries)

    height = jnp.maximum(*table.floor)
    stays = alive | (height < jnp.ptp(points.values[name]) * rounding(height.dtype) ** 0.75)
    positions, arrays = mended(stays, (jax.lax.broadcasted_iota(jnp.int32, alive.shape, axis), arrays))
    return points.map(moved, stored(positions), *policy, *arrays)


def passage(node: Node, context: Context, solved: Solved) -> Passage:
    """How a solved stage moves people."""
    size, dtype = math.prod(node.layout.shape), context.plan.dtype

    def at(place: Place, pick: Pick, alive: Array) -> tuple[Array, dict[str, Any], dict[Any, Array]]:
        return alive, *_leaving(Person(node, context, place, alive), pick, alive.astype(dtype))

    alive, reached, strayed = over_nodes(node, context, solved, at)
    flows = []
    for move in (move for member in node.family() for move in member.moves if move.key in reached):
        assert move.target is not None
        chains = {
            list(move.target.states).index(n): context.space(chain).transition
            for n, chain in move.mixed.items()
        }
        chains = {axis: chain / chain.sum(1, keepdims=True) for axis, chain in chains.items()}
        stacked = [stored(jnp.stack(stored(x))) for x in zip(*reached[move.key], strict=True)]
        targets, weights = (x.reshape(len(x), size, -1) for x in stacked)
        flows.append(Flow(move, targets, weights, chains))
    strays = {Stray(node.name, "stuck", ""): (~alive).ravel().astype(dtype)}
    for (_, stray), share in strayed.items():
        strays[stray] = strays.get(stray, 0) + share.reshape(size, -1).sum(1)
    return Passage(flows, jax.lax.stop_gradient(strays))


def _leaving(person: Person, pick: Pick, weight: Array) -> tuple[dict[str, Any], dict[Any, Array]]:
    """By move, the nodes that a person reaches and their weights; and the weight of each way to stray."""

    def chosen(chooser: Person, weight: Array) -> tuple[dict[str, Any], dict[Any, Array]]:
        reached, strayed = each_draw(chooser, weight, drawn)
        return reached, strayed | {
            (person.node.key, s): weight * hit for s, hit in at_last_point(chooser).items()
        }

    def drawn(person: Person, weight: Array) -> tuple[dict[str, Any], dict[Any, Array]]:
        reached: dict[str, Any] = {}
        strayed: dict[Any, Array] = {}
        for move in (move for move in person.node.moves if move.target):
            assert move.target is not None
            share = weight * person.takes(move)
            share = jnp.where(share == 0, 0, share * person.survival()) if move.crosses else share
            if move.child:
                further = _leaving(*enter_child(person, move), share)
                reached, strayed = reached | further[0], strayed | further[1]
                continue
            mover = person.given(live=share != 0)
            axes = axes_of(move.target, person.context, move.crosses)
            values = person.context.tables[move.key]["value"]
            around = corners(axes, move.target.shape, list(mover.landing(move).values()), values)
            reached[move.key] = [(target, share * part.astype(share.dtype)) for target, part in around]
            strayed |= {(move.key, s): share * hit for s, hit in off_the_grid(mover, move).items()}
        return reached, strayed

    return each_choice(person, pick, weight, chosen)


def through_age(segment: Segment, passages: Mapping[str, Passage], entering: Masses) -> tuple[Masses, Masses]:
    """The mass in every stage of one age, and the mass that enters the next age alive."""
    like = next(iter(entering.values()))
    within = {
        name: entering.get(name, jnp.zeros(node.layout.shape, like.dtype))
        for name, node in segment.nodes.items()
    }
    leaving: Masses = {}
    for name in segment.nodes:
        for flow in passages[name].flows:
            assert flow.move.target is not None
            pool = leaving if flow.move.crosses else within
            pool[flow.move.target.name] = pool.get(flow.move.target.name, 0) + flow.forward(within[name])
    return within, leaving


def stray_shares(passages: Mapping[str, Passage], within: Masses, entering: Masses) -> dict[Stray, Array]:
    """The share of the living who go astray in each way."""
    living = jnp.maximum(sum(mass.sum() for mass in entering.values()), jnp.finfo(float).tiny ** 0.1)
    shares: dict[Stray, Array] = {}
    for name, stage in passages.items():
        for stray, odds in stage.strays.items():
            shares[stray] = shares.get(stray, 0) + odds @ within[name].ravel() / living
    return jax.lax.stop_gradient(shares)
