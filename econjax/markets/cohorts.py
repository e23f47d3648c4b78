"""Every living cohort at one date: its decisions, its aggregates, and its move to the next date.

Two things link the dates. Backward, each age looks `ahead` to the tables of the next age at the next date.
Forward, each age leaves `survivors` to it. The infinite horizon has one age, which follows itself.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from econjax.bellman.finite import History
from econjax.bellman.refining import solve_finely
from econjax.bellman.replay import Replay
from econjax.bellman.smoothing import Tables, looking_ahead
from econjax.bellman.solution import Solution
from econjax.bellman.sweep import Solved, blank_tables, sweep, tables_of
from econjax.markets.wiring import Group, Values
from econjax.model.inputs import Inputs
from econjax.model.parameters import Parameters
from econjax.model.plan import Plan
from econjax.population.atoms import cohort_atoms
from econjax.population.distributions import born, passages_at
from econjax.population.forward import Masses, stray_shares, through_age
from econjax.population.initial import as_initial, first_stage
from econjax.population.queries import Query
from econjax.population.strays import Stray
from econjax.population.types import immortal

BySegment = tuple[Masses, ...]
"""Like a `History`, it has an entry for each segment, with a first axis over that segment's ages."""
Decisions = tuple[History, ...]
Ahead = tuple[tuple[Tables, ...], ...]
"""Like `Decisions`, it has an entry for each of a group's plans, and then one for each segment."""


class Outcome(NamedTuple):
    """What one date's decisions do to its people."""

    aggregates: Values
    survivors: BySegment
    within: BySegment
    strays: dict[Stray, Float[Array, " ages"]]
    mean_values: Float[Array, " ages"]
    newborn_value: Float[Array, ""]


class Cohort(Replay):
    """One age at one date, which looks ahead to the next date instead of to its own solution."""

    def __init__(self, date: "Date", segment: int, position: Array, later: Tables, solved: dict[str, Solved]):
        self.plan, self.inputs, self.curvature = date.plan, date.inputs[-1], date.curvature
        self.segment, self.position, self.tables, self.stages = segment, position, later, solved

    def solved(self, segment: int, position: Any) -> dict[str, Solved]:
        return self.stages

    def later(self, segment: int, position: Any) -> Tables:
        return self.tables

    def sample(self, queries: Sequence[Query], within: Masses) -> tuple[list[Array], Array]:
        """The values that `queries` take in this cohort, and the mass on each."""
        return cohort_atoms(self, self.segment, self.position, within, queries)

    def total(self, query: Query, within: Masses) -> Array:
        (values,), weights = self.sample([query], within)
        return _weighted(weights, values)


def _weighted(mass: Array, values: Array) -> Array:
    return (mass * jnp.where((mass != 0) | jnp.isfinite(values), values, 0)).sum()


def decisions_of(*solutions: Solution) -> Decisions:
    """The results on each of a group's plans, with an axis over ages in the infinite horizon too."""
    return tuple(s.history if s.plan.ages else jax.tree.map(lambda x: x[None], s.history) for s in solutions)


def handed_back(group: Group, decisions: Decisions) -> Ahead:
    """What each age at the date before looks ahead to."""
    return tuple(map(_one_age_later, group.plans, decisions))


def _one_age_later(plan: Plan, history: History) -> tuple[Tables, ...]:
    if not plan.ages:
        return ({name: history[0][name].tables for name in plan.segments[0].entries},)
    ahead = []
    for segment, own, following in zip(plan.segments, history, [*history[1:], None], strict=True):
        tables = {}
        for name in segment.entries:
            beyond = (
                jax.tree.map(lambda x: x[:1], following[name].tables)
                if following
                else jax.tree.map(lambda x: x[None], blank_tables(plan, (name,))[name])
            )
            inside = [jax.tree.map(lambda x: x[1:], own[name].tables)] if name in own else []
            tables[name] = jax.tree.map(lambda *x: jnp.concatenate(x), *inside, beyond)
        ahead.append(tables)
    return tuple(ahead)


class Date(eqx.Module):
    """What one group of households takes as given at one date."""

    group: Group = eqx.field(static=True)
    inputs: tuple[Inputs, ...]
    values: Values
    curvature: Array | None

    def __init__(self, group: Group, blank: Parameters, values: Values, curvature: Array | None):
        self.group, self.values, self.curvature = group, values, curvature
        self.inputs = tuple(Inputs(plan, group.parameters(blank, values)) for plan in group.plans)

    @property
    def plan(self) -> Plan:
        """The plan on which people live."""
        return self.group.plans[-1]

    def each_age(self, function: Callable[..., Any], *arrays: Sequence[Any]) -> tuple[Any, ...]:
        """`function(segment, position, *entries)` at every age."""

        def run(k: int, entries: tuple[Any, ...]) -> Any:
            positions = self.plan.segments[k].positions
            if len(positions) > 1:
                return lax.map(lambda row: function(k, *row), (jnp.array(positions), *entries))
            result = function(k, positions[0], *jax.tree.map(lambda x: x[0], entries))
            return jax.tree.map(lambda x: jnp.asarray(x)[None], result)

        return tuple(run(k, entries) for k, entries in enumerate(zip(*arrays, strict=True)))

    def each_cohort(
        self, function: Callable[..., Any], ahead: Ahead, decisions: Decisions, masses: BySegment
    ) -> Any:
        """`function(cohort, its masses)` at every age."""
        return self.each_age(
            lambda *row: function(Cohort(self, *row[:-1]), row[-1]), ahead[-1], decisions[-1], masses
        )

    def decide(self, ahead: Ahead, given: Decisions | None = None) -> Decisions:
        """Every age's decisions. With `given`, an earlier result for the same inputs, nothing is searched."""

        def age(k: int, position: Any, later: Tables, given: Any) -> list[dict[str, Solved]]:
            segment, context = self.group.plan.segments[k], self.inputs[0].at(position)
            levels = [sweep(segment, context, later, self.curvature, given=given[0] if given else None)]
            for inputs in self.inputs[1:]:
                levels.append({})
                for name, node in segment.nodes.items():
                    looking = looking_ahead(node, context, tables_of(levels[0]), later, self.curvature)
                    pick = given[1][name].pick if given else None
                    fine = solve_finely(node, looking, inputs.at(position), None, pick)
                    levels[1][name] = Solved(*fine, levels[0][name].fault)
            return levels

        known = list(zip(*given, strict=True)) if given else [None] * len(ahead[0])
        return tuple(zip(*self.each_age(age, ahead[0], known), strict=True))

    def live(self, ahead: Ahead, decisions: Decisions, survivors: BySegment) -> Outcome:
        """Take the last date's survivors, and the newborns, through this date's decisions."""
        first = first_stage(self.plan)
        start = decisions[-1][0][first.name].tables["value"].values[0]
        newborn = jnp.zeros_like(start)
        if not immortal(self.plan):
            draws = as_initial(self.plan, self.group.initial(self.values))
            newborn = born(first, self.inputs[-1].at(0), draws, start > -jnp.inf)[0]

        def age(cohort: Cohort, entering: Masses) -> tuple[Any, ...]:
            segment = self.plan.segments[cohort.segment]
            passages = passages_at(cohort, cohort.segment, cohort.position)
            within, leaving = through_age(segment, passages, entering)
            totals = {name: cohort.total(query, within) for name, query in self.group.aggregates.items()}
            value = sum(
                _weighted(m, cohort.stages[name].tables["value"].values) for name, m in entering.items()
            )
            size = sum(mass.sum() for mass in entering.values())
            return totals, leaving, within, stray_shares(passages, within, entering), size, value / size

        results = self.each_cohort(age, ahead, decisions, self._entering(survivors, newborn))
        totals, leaving, within, strays, sizes, means = zip(*results, strict=True)
        population = sum(size.sum() for size in sizes)
        by_age = {
            stray: jnp.concatenate(
                [s.get(stray, jnp.zeros_like(n)) for s, n in zip(strays, sizes, strict=True)]
            )
            for stray in sorted({stray for shares in strays for stray in shares})
        }
        aggregates = jax.tree.map(lambda *x: jnp.concatenate(x).sum() / population, *totals)
        return Outcome(aggregates, leaving, within, by_age, jnp.concatenate(means), _weighted(newborn, start))

    def _entering(self, survivors: BySegment, newborn: Array) -> BySegment:
        """The mass that enters each age. A life cycle counts it relative to this date's newborns."""
        first = first_stage(self.plan).name
        if immortal(self.plan):
            return ({first: jnp.zeros_like(newborn[None])} | survivors[0],)
        if not self.plan.ages:
            dead = 1 - sum(mass.sum() for mass in survivors[0].values())
            return (survivors[0] | {first: survivors[0].get(first, 0) + dead * newborn[None]},)
        survivors = jax.tree.map(lambda x: x / (1 + self.values[self.group.growth]), survivors)
        youngest = [{first: newborn[None]}, *jax.tree.map(lambda x: x[-1:], survivors[:-1])]

        def stacked(name: str, head: Masses, own: Masses, n: int) -> Array:
            empty = jnp.zeros((n, *self.plan.layouts[name].shape), self.plan.dtype)
            return jnp.concatenate([head.get(name, empty[:1]), own.get(name, empty)[:-1]])

        return tuple(
            {n: stacked(n, head, own, len(segment.positions)) for n in segment.nodes if n in head or n in own}
            for segment, head, own in zip(self.plan.segments, youngest, survivors, strict=True)
        )

    def survivors(self, ahead: Ahead, decisions: Decisions, within: BySegment) -> BySegment:
        """Those who go on to the next date, from the mass in every stage."""

        def age(cohort: Cohort, within: Masses) -> Masses:
            leaving: Masses = {}
            for name, stage in passages_at(cohort, cohort.segment, cohort.position).items():
                for flow in stage.flows:
                    if flow.move.crosses and (target := flow.move.target):
                        leaving[target.name] = leaving.get(target.name, 0) + flow.forward(within[name])
            return leaving

        return self.each_cohort(age, ahead, decisions, within)
