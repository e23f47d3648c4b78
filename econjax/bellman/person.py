"""The Bellman equation for one person: expectations, the objective, and the value of a decision."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from econjax.bellman.kinks import meets_edges
from econjax.bellman.loops import search_here, total
from econjax.errors import ModelError
from econjax.kernels.indices import unravel
from econjax.model.graph import upstream
from econjax.model.inputs import Context
from econjax.model.node import Draw, Move, Node
from econjax.model.scope import Place, Scope, guarded
from econjax.numerics.peaks import Height, Peak, as_peak, penalty, shares
from econjax.numerics.smooth import SmoothTable
from econjax.numerics.tables import Coordinate, doom, doomed
from econjax.numerics.utility import reciprocal

NO_CHOICE, NOT_A_NUMBER = -1, -2


class Pick(eqx.Module):
    """Where the maximum is. With taste shocks, every array ends in an axis over their options."""

    index: Int[Array, "..."]
    """The flat position among the choices from grids and sets, or `NO_CHOICE` or `NOT_A_NUMBER`."""
    peaks: tuple[Peak, ...] = ()
    """One for each `Interval`."""
    probabilities: Float[Array, "... options"] | None = None

    @property
    def likeliest(self) -> Int[Array, ""] | None:
        """One person's likeliest option, if there are taste shocks."""
        return None if self.probabilities is None else jnp.argmax(self.probabilities).astype(jnp.int32)


def no_pick(node: Node, zeros: Array) -> Pick:
    """A `Pick` of the shape of `zeros`, in which nothing is chosen."""
    return Pick(jnp.full(zeros.shape, NO_CHOICE, jnp.int32), (as_peak(zeros),) * len(node.layout.intervals))


class Person(Scope):
    """A `Scope` that can look ahead, to `continuation` and `expected_<name>`."""

    def __init__(
        self, node: Node, context: Context, place: Place, live: Bool[Array, ""] | None = None, room: int = 1
    ):
        super().__init__(node, context, place, live)
        self.room = room

    def compute(self, name: str) -> Any:
        if name not in self.node.looking_ahead:
            return super().compute(name)
        dtype = self.context.plan.dtype
        if all(move.target is None and not move.closed for move in self.node.moves) and (
            name != "continuation" or self.node.model.bequest.constant == 0
        ):
            return jnp.zeros((), dtype)
        mean = self.expectation(
            lambda person: person._ahead(name), upstream(self.node.graph, self.node.graph[name])
        )
        return jnp.where(doomed(mean), -jnp.inf, mean)

    def expectation(self, function: Callable[["Person"], Array], reads: set[str] | None = None) -> Array:
        """The mean of `function` over the draws. An outcome with no probability counts for nothing."""
        if self.live is None and self.node.draws:
            for name in sorted(((reads or set()) & self.node.rules.keys()) - self.node.random):
                self[name]  # computed once, not once for each outcome
        return self._mean(function, self.node.draws)

    def _mean(self, function: Callable[["Person"], Array], draws: Sequence[Draw]) -> Array:
        if not draws:
            return function(self)
        # Independent shocks share one axis or one loop, unless only some of them fit the room. A long
        # axis vectorises better than short ones, and one loop compiles one copy of the code.
        shocks = [draw.space.size for draw in draws if draw.independent and draw.space]
        joined = len(shocks) == len(draws) and not min(shocks) <= self.room < math.prod(shocks)
        together = len(draws) if joined else 1
        odds = [self.odds(draw) for draw in draws[:together]]

        def term(flat: Array, room: int) -> Array:
            person, weight = self.drawing_all(draws, odds, flat)
            person.room = room
            return _weigh(weight, person._mean(function, draws[together:]))

        return total(term, math.prod(map(len, odds)), self.room, self.context.plan.dtype)

    def _ahead(self, name: str) -> Array:
        """The following value of one outcome, or that of the variable behind `expected_<name>`."""
        is_value = name == "continuation"
        result = jnp.full((), jnp.nan, self.context.plan.dtype)  # stays if no branch is taken
        for move in self.node.moves:
            taken = self.takes(move)
            person = self.given(live=taken)
            if not move.crosses:
                following = person.following(move, "value" if is_value else name[9:])
            else:
                ends = move.target is None and not move.closed
                survival = jnp.zeros_like(result) if ends else person.survival()
                living = person.given(live=survival != 0)
                following = (
                    survival
                    if ends
                    else _weigh(survival, living.following(move, "value" if is_value else name[9:]))
                )
                if is_value and self.node.model.bequest.constant != 0:
                    following += _weigh(1 - survival, _finite(person.given(live=survival != 1).bequest()))
            result = following if taken is True else jnp.where(taken, following, result)
        if not is_value or self.node.rules[":discount"].constant == 1:
            return result
        return self.real(":discount") * result

    def bequest(self) -> Float[Array, ""]:
        """Plus infinity comes back as NaN. In `Scope`, that test would pass for a kink in the model."""
        bequest = super().bequest()
        return bequest + jnp.where(bequest == jnp.inf, jnp.nan, 0).astype(bequest.dtype)

    def following(self, move: Move, channel: str) -> Array:
        """A variable of the stage that `move` leads to, with the stand-in for minus infinity."""
        if move.closed:
            return jnp.full((), doom(self.context.plan.dtype), self.context.plan.dtype)
        if move.target and channel not in self.context.plan.channels[move.target.name]:
            raise ModelError(
                f"`expected_{channel}` is read, but stage `{move.target.name}` does not tabulate `{channel}`."
            )
        if move.child is None:
            point = [Coordinate(guarded(at.value, self.live), at.index) for at in self.landing(move).values()]
            return self.context.tables[move.key][channel](point, self.live is not None)
        place, layout = self.handed_to(move.child), move.child.layout
        plain = layout.additive and not layout.tastes and not self.context.plan.continuous
        if plain and channel == "value" and self.live is None:
            return _finite(Person(move.child, self.context, place, room=self.room).highest())
        pick = self.pick_in(move.child, place)
        return _finite(
            settle(move.child, self.context, place, pick, self.live, self.room, (channel,))[0][channel]
        )

    def highest(self) -> Float[Array, ""]:
        """The most that choices from grids and sets make of the objective. Reverse mode cannot take this."""
        spaces = self.node.layout.finite

        def objective(_: tuple[Array, ...], positions: tuple[Array, ...]) -> Array:
            return self.choosing(dict(zip(spaces, positions, strict=True))).objective()

        sizes = tuple(space.size for space in spaces.values())
        return search_here(objective, (), sizes, self.node, self.context.plan)[0]

    def pick_in(self, child: Node, place: Place) -> Pick:
        """The best choice in a following stage that has no table."""
        from econjax.bellman.choosing import choose_here  # searches are built from this class

        return choose_here(child, self.context, place, self.room)

    def picking(self, pick: Pick, option: Array | None = None) -> "Person":
        """A copy that has made the choices in `pick`, under one option of the taste shocks."""
        if option is not None:
            pick = jax.tree.map(lambda x: x[option], Pick(pick.index, pick.peaks))
        person = self.choosing(positions_of(self.node, pick.index, option)).given(live=pick.index >= 0)
        return person.within_bounds(tuple(peak.share for peak in pick.peaks))

    def objective(self) -> Float[Array, ""]:
        """What the stage maximises, or minus infinity where the choice is infeasible."""
        feasible = self.feasible()
        person = self.given(live=feasible)
        for name in sorted(self.node.looking_ahead & self.node.used) if not self.node.layout.additive else ():
            feasible &= person[name] != -jnp.inf
        return jnp.where(feasible, person.given(live=feasible).real(":objective"), -jnp.inf)

    def height(self) -> Float[Array, ""]:
        """The objective, with a slope that leads back to where it is finite and the conditions hold."""
        objective, money = self.objective(), self._money_handed_on()
        if money is not None:
            lost = -penalty(objective.dtype) * (0.75 - 0.2 * money * reciprocal(1 + jnp.abs(money)))
            objective = jnp.where(objective == -jnp.inf, lost, objective)
        if not self.node.layout.conditions:
            return objective
        holds = functools.reduce(jnp.logical_and, (self[key] for key in self.node.layout.conditions))
        return jnp.where(holds, objective, -penalty(objective.dtype) * (1 + self.violation()))

    def _money_handed_on(self) -> Float[Array, ""] | None:
        """In widths of its grid, if a search's `Interval` choices only steer and the money is certain.

        A steep cost of adjusting can leave money for so few of those choices that a scan misses them all.
        """
        node, move = self.node, self.node.moves[0]
        steers = node.layout.additive and "reward" not in node.downstream({*node.layout.intervals})
        table = self.context.tables.get(move.key, {}).get("value")
        if self.live is not None or not steers or len(node.moves) > 1 or not isinstance(table, SmoothTable):
            return None
        assert move.target is not None
        source, points = move.sources[list(move.target.states)[table.main]], table.axis(table.main).points
        return None if source in node.random else self.real(source) * (table.sign / (points[-1] - points[0]))


def _weigh(weight: Array, value: Array) -> Array:
    return jnp.where(weight == 0, 0, jnp.where(doomed(value), doom(value.dtype), weight * value))


def _finite(value: Array) -> Array:
    return jnp.where(jnp.isinf(value), doom(value.dtype), value)


def positions_of(node: Node, index: Array, option: Array | None) -> dict[str, Array]:
    """The position of each choice from a grid or a set, given a `Pick`'s index and a taste shock's option."""
    positions: dict[str, Array] = {}
    for spaces, flat in ((node.layout.finite, jnp.maximum(index, 0)), (node.layout.tastes, option)):
        if spaces and flat is not None:
            positions |= dict(zip(spaces, unravel(flat, tuple(s.size for s in spaces.values())), strict=True))
    return positions


def height_of(node: Node, room: int) -> Height:
    """`Person.height` as a function of the shares, and of (context, place, live)."""
    return lambda at, args: Person(node, args[0], args[1], args[2], room).within_bounds(at).height()


def n_options(node: Node) -> int:
    """The number of combinations of the choices that have taste shocks."""
    return math.prod(space.size for space in node.layout.tastes.values())


def follow(node: Node, context: Context, place: Place, pick: Pick, live: Array | None, room: int) -> Pick:
    """`pick`, with the derivatives of its continuous choices."""

    def one(pick: Pick, option: Array | None) -> tuple[Peak, ...]:
        chooser = Person(node, context, place).choosing(positions_of(node, pick.index, option))
        args = (
            context,
            Place(chooser.known, chooser.index),
            None if live is None else live & (pick.index >= 0),
        )
        found = shares(height_of(node, room), pick.peaks, args, edges=meets_edges(node, context))
        return tuple(Peak(share, p.gap, p.kind) for share, p in zip(found, pick.peaks, strict=True))

    return Pick(pick.index, _each_option(node, one, pick)) if pick.peaks else pick


def _each_option(node: Node, function: Callable[[Pick, Array | None], Any], pick: Pick) -> Any:
    if not node.layout.tastes:
        return function(pick, None)
    return jax.vmap(function)(Pick(pick.index, pick.peaks), jnp.arange(n_options(node), dtype=jnp.int32))


def settle(
    node: Node,
    context: Context,
    place: Place,
    pick: Pick,
    live: Array | None,
    room: int,
    channels: Sequence[str],
    followed: bool = False,
) -> tuple[dict[str, Array], Pick]:
    """The value of `pick`, and the mean of other variables under it, in plain differentiable JAX.

    Feasibility is not tested again, because rounding could then disagree with the search.
    """
    pick = pick if followed else follow(node, context, place, pick, live, room)

    def one(pick: Pick, option: Array | None) -> dict[str, Array]:
        person = Person(node, context, place, live, room).choosing(positions_of(node, pick.index, option))
        person = person.picking(pick)
        failed = jnp.where(pick.index == NOT_A_NUMBER, jnp.nan, -jnp.inf)
        names = {*channels, *([":objective"] if option is not None else [])}
        return {name: jnp.where(pick.index >= 0, person.real(name), failed) for name in sorted(names)}

    results = _each_option(node, one, pick)
    if not node.layout.tastes:
        return results, pick
    objectives = results.pop(":objective")
    chooser = Person(node, context, place, live)
    scales = [chooser.real(f":scale:{name}") for name in node.layout.tastes]
    best, probabilities = _log_sum(objectives.reshape([s.size for s in node.layout.tastes.values()]), scales)
    probabilities = probabilities.ravel()

    def mean(x: Array) -> Array:
        return (probabilities * jnp.where(probabilities > 0, _finite(x), 0)).sum()

    means = {name: mean(x) for name, x in results.items()}
    if "value" in means:
        means["value"] = best if node.layout.additive else means["value"] + _finite(best) - mean(objectives)
    means = {name: jnp.where(doomed(x) | (best == -jnp.inf), -jnp.inf, x) for name, x in means.items()}
    return means, Pick(pick.index, pick.peaks, probabilities)


def _log_sum(values: Array, scales: Sequence[Array]) -> tuple[Array, Array]:
    """The expected maximum under logit shocks, and each option's probability. Later axes nest inside."""
    probabilities = jnp.ones_like(values)
    for scale in reversed(scales):
        top = lax.stop_gradient(values.max(-1, keepdims=True))
        possible, sharp = values != -jnp.inf, scale == 0
        gaps = jnp.where(possible, values - jnp.where(jnp.isinf(top), 0, top), 0)
        unit = jnp.where(sharp, 1, jnp.where(scale < 0, jnp.nan, scale))
        first = jnp.arange(values.shape[-1]) == jnp.argmax(values, -1, keepdims=True)
        odds = jnp.where(possible, jnp.where(sharp, first, jnp.exp(gaps / unit)), 0)
        mass = jnp.where(possible.any(-1, keepdims=True), odds.sum(-1, keepdims=True), 1)
        gain = jnp.where(sharp, (odds * gaps).sum(-1, keepdims=True), unit * jnp.log(mass))
        probabilities *= jnp.expand_dims(odds / mass, range(values.ndim, probabilities.ndim))
        values = (top + gain)[..., 0]
    return values, probabilities
