"""One age in the lives of many people. Simulating and reading a panel both take this walk."""

import abc
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int

from econjax.bellman.loops import room_for
from econjax.bellman.person import NO_CHOICE, NOT_A_NUMBER, Person, Pick, n_options, settle
from econjax.bellman.replay import Replay
from econjax.kernels.axes import read
from econjax.model.inputs import Context
from econjax.model.layout import Layout
from econjax.model.node import Move, Node
from econjax.model.plan import Plan
from econjax.model.scope import Place
from econjax.numerics.peaks import as_peak
from econjax.population.chance import Luck, at_fixed_odds
from econjax.population.strays import Stray, at_last_point, off_the_grid

ABSENT = -1

States = dict[str, Array]
"""The value of each state on a grid, and the position of each finite state."""


class Cohort(NamedTuple):
    """Where people are as an age begins."""

    stage: Int[Array, "... people"]
    """The position of each person's stage among the model's, or `ABSENT`."""
    states: dict[str, States]
    """By stage. Someone who is elsewhere holds harmless values."""

    def joined(self, plan: Plan, stage: str, who: Array, states: States) -> "Cohort":
        """The cohort after some people have moved to a stage."""
        merged = {name: jnp.where(who, x, self.states[stage][name]) for name, x in states.items()}
        return Cohort(jnp.where(who, stage_number(plan, stage), self.stage), self.states | {stage: merged})


def stage_number(plan: Plan, stage: str) -> Array:
    return jnp.asarray(list(plan.layouts).index(stage), jnp.int8 if len(plan.layouts) < 128 else jnp.int16)


def vacant(layout: Layout, context: Context, n: int) -> States:
    """States for people who are not in a stage."""
    return {
        name: jnp.full(n, lax.stop_gradient(context.space(space).points[space.size // 2]))
        if space.continuous
        else jnp.zeros(n, jnp.int32)
        for name, space in layout.states.items()
    }


class Decision(eqx.Module):
    """What people chose in one stage. With taste shocks, the first two end in an axis over the options."""

    index: Int[Array, "... people"]
    shares: tuple[Array, ...]
    option: Int[Array, "... people"] | None

    @property
    def pick(self) -> Pick:
        return Pick(self.index.astype(jnp.int32), tuple(map(as_peak, self.shares)))


class Walk(abc.ABC):
    """Takes people through every stage of one age. A subclass says what they choose."""

    def __init__(self, replay: Replay, segment: int, position: Array, luck: Luck):
        self.replay, self.plan, self.segment, self.position, self.luck = (
            replay,
            replay.plan,
            segment,
            position,
            luck,
        )
        self.n = len(luck.person)
        self.strays: dict[Stray, Bool[Array, " people"]] = {}
        self.arrivals: dict[tuple[bool, str], list[tuple[Array, States]]] = {}

    @abc.abstractmethod
    def decision(self, node: Node, context: Context, place: Place, here: Array) -> Decision:
        """What the people in a stage choose."""

    def room(self, node: Node) -> int:
        return room_for(self.n * n_options(node))

    def through(self, cohort: Cohort) -> Cohort:
        """The cohort as the next age begins."""
        for name, node in self.plan.segments[self.segment].nodes.items():
            context = self.replay.context(self.segment, self.position, node)
            states, here = vacant(node.layout, context, self.n), jnp.zeros(self.n, bool)
            if name in cohort.states:
                states, here = cohort.states[name], cohort.stage == stage_number(self.plan, name)
            for who, arrived in self.arrivals.get((False, name), ()):
                states, here = {s: jnp.where(who, x, states[s]) for s, x in arrived.items()}, here | who
            index = {s: x for s, x in states.items() if not node.layout.states[s].continuous}
            values = {s: read(context.space(node.layout.states[s]).points, i) for s, i in index.items()}
            self._visit(node, context, Place(states | values, index), here)
        following = Cohort(jnp.full_like(cohort.stage, ABSENT), cohort.states)
        for name in cohort.states:
            for who, arrived in self.arrivals.get((True, name), ()):
                following = following.joined(self.plan, name, who, arrived)
        return following

    def _visit(self, node: Node, context: Context, place: Place, here: Array) -> None:
        decision = self.decision(node, context, place, here)
        moved, strays = jax.vmap(functools.partial(self._leave, node, context))(
            place, here, decision, self.luck.person
        )
        for stray, who in strays.items():
            self.strays[stray] = self.strays.get(stray, False) | who
        for move in (move for move in node.moves if move.key in moved):
            assert move.target is not None
            who, arrived = moved[move.key]
            if move.child:
                self._visit(move.child, context, arrived, who)
            else:
                self.arrivals.setdefault((move.crosses, move.target.name), []).append((who, arrived))

    def chooser(self, node: Node, context: Context, place: Place, here: Array, decision: Decision) -> Person:
        """One person who has chosen. Only someone who is here and has a feasible choice is `live`."""
        return Person(node, context, place, here, self.room(node)).picking(decision.pick, decision.option)

    def drawn(self, person: Person, number: Array) -> tuple[Person, Array]:
        """One person after the stage's draws, and whether any probability was NaN."""
        luck, undefined = self.luck._replace(person=number), jnp.zeros((), bool)
        for draw in person.node.draws:
            odds, name = person.odds(draw), draw.names[0]
            outcome = luck.outcome(f"{person.node.name}.{name}", odds)
            undefined |= jnp.isnan(odds).any()
            person = person.drawing(draw, at_fixed_odds(outcome, odds, f"`{name}`"))
        return person, undefined

    def _leave(
        self, node: Node, context: Context, place: Place, here: Array, decision: Decision, number: Array
    ) -> tuple[dict[str, Any], dict[Stray, Array]]:
        """By move, whether one person takes it and where it leads; and how that person strays."""
        chooser, luck = self.chooser(node, context, place, here, decision), self.luck._replace(person=number)
        person, undefined = self.drawn(chooser, number)
        assert person.live is not None
        strays = {stray: hit & person.live for stray, hit in at_last_point(chooser).items()}
        moved: dict[str, Any] = {}
        stuck = here & ~person.live
        for move in node.moves:
            goes = person.live & person.takes(move)
            if move.crosses and (move.target or move.closed):
                survival = person.given(live=goes).survival()
                undefined |= goes & jnp.isnan(survival)
                goes &= at_fixed_odds(luck.happens("survival", survival), survival, "survival")
            if move.closed:
                stuck |= goes
            elif move.child:
                moved[move.key] = goes, person.handed_to(move.child)
            elif move.target:
                mover = person.given(live=goes)
                moved[move.key] = goes, _landing(mover, move, luck)
                for stray, hit in off_the_grid(mover, move).items():
                    strays[stray] = strays.get(stray, False) | (hit & goes)
        undefined = (undefined & person.live) | (here & (decision.index == NOT_A_NUMBER).any())
        return moved, strays | {
            Stray(node.name, "stuck", ""): stuck & ~undefined,
            Stray(node.name, "undefined", ""): undefined,
        }

    def tasted(self, node: Node, context: Context, place: Place, here: Array, pick: Pick) -> Decision:
        """`pick` as a `Decision`, with the option that each person's taste shocks favour."""

        def taste(place: Place, here: Array, pick: Pick, number: Array) -> tuple[Array, Array]:
            odds = settle(node, context, place, pick, here, self.room(node), ("value",), True)[
                1
            ].probabilities
            assert odds is not None
            index = jnp.where(
                odds.sum() > 0, pick.index, jnp.where(jnp.isnan(odds).any(), NOT_A_NUMBER, NO_CHOICE)
            )
            return index, self.luck._replace(person=number).outcome(f"{node.name}:tastes", odds)

        index, option = pick.index, None
        if node.layout.tastes:
            index, option = jax.vmap(taste)(place, here, pick, self.luck.person)
        small = jnp.int8 if node.alternatives < 128 else jnp.int32
        return Decision(index.astype(small), tuple(peak.share for peak in pick.peaks), option)


def _landing(person: Person, move: Move, luck: Luck) -> States:
    assert move.target is not None
    spaces: Mapping[str, Any] = move.target.states
    states: dict[str, Any] = {
        name: at.value if spaces[name].continuous else jnp.asarray(at.index, jnp.int32)
        for name, at in person.landing(move).items()
    }
    for name, chain in move.mixed.items():
        odds = person.context.space(chain).transition
        states[name] = at_fixed_odds(luck.outcome(name, odds, states[name]), odds, f"`{name}`")
    return states
