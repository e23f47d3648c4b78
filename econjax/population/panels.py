"""Simulated people, and reading any variable of theirs."""

import functools
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt32

from econjax.bellman.names import refusing
from econjax.bellman.person import Person, settle
from econjax.bellman.points import Points
from econjax.bellman.replay import Replay
from econjax.bellman.solution import Solution
from econjax.display.tables import Summarised, Summary
from econjax.kernels.compiling import compiled
from econjax.model.graph import upstream
from econjax.model.inputs import Context
from econjax.model.node import Node
from econjax.model.scope import Place
from econjax.numerics.devices import Devices, keep_split, split_over, to_host
from econjax.population import profiles
from econjax.population.chance import Luck
from econjax.population.lives import ABSENT, Cohort, Decision, Walk
from econjax.population.queries import Query, Variable, as_query, measurable, unmeasurable, witnesses
from econjax.population.statistics import Histories, Request, Sample, summarise, weighted

if TYPE_CHECKING:
    import pandas

Column = tuple[Array, Bool[Array, "... people"]]
"""A variable, and who has it."""


class Record(NamedTuple):
    """All that is kept of a run of ages. Every other variable, draws included, is worked out from it."""

    cohort: Cohort
    decisions: dict[str, Decision]
    newborn: Bool[Array, "periods people"] | None
    """In the infinite horizon, who has just taken the place of someone who died."""


class Panel(Summarised, Histories):
    """Simulated people. `panel[name]` gives a variable by age and person; see `Population` for statistics.

    In the infinite horizon, periods take the place of ages, counted from 0.
    """

    solution: Solution
    records: tuple[Record, ...]
    numbers: Int[Array, "1 people"]
    seeds: UInt32[Array, "periods 2"]
    status: Int[Array, ""]
    """Zero if the panel can be trusted. Only a traced call returns anything else."""
    n: int = eqx.field(static=True)
    devices: Devices | None = eqx.field(static=True)

    @property
    def ages(self) -> tuple[int, ...]:
        return self.solution.plan.ages or tuple(range(self.seeds.shape[-2]))

    @property
    def alive(self) -> Bool[Array, "ages people"]:
        """Who has started and has not yet died."""
        return jnp.concatenate([record.cohort.stage for record in self.records], -2)[..., : self.n] != ABSENT

    def __getitem__(self, name: Variable) -> Float[Array, "ages people"]:
        """A variable or a function of variables, which may come from different stages.

        It is NaN for the dead, and for those who do not pass through a stage that has it.
        """
        return _columns(self, (as_query(name),))[0]

    def to_dataframe(self, names: Iterable[str] | None = None) -> "pandas.DataFrame":
        """A row for each age and person, the dead included. The default columns are states and choices."""
        import pandas as pd

        plan = self.solution.plan
        every = (name for layout in plan.layouts.values() for name in (*layout.states, *layout.choices))
        names = list(dict.fromkeys(every if names is None else [names] if isinstance(names, str) else names))
        columns, rows = _columns(self, tuple(map(Query, names))), len(self.ages)
        levels: Any = [pd.Index(self.ages), pd.RangeIndex(self.n)]
        codes: Any = [
            np.arange(rows, dtype=np.min_scalar_type(-rows - 2)).repeat(self.n),
            np.tile(np.arange(self.n, dtype=np.int32), rows),
        ]
        index = pd.MultiIndex(
            levels, codes, names=["age" if plan.ages else "period", "person"], verify_integrity=False
        )
        return pd.DataFrame(
            {n: to_host(x).ravel() for n, x in zip(names, columns, strict=True)}, index, copy=False
        )

    def _summary(self) -> Summary:
        return profiles.summary(self, f"Panel of {self.n:,} people")

    def _sample(self, queries: tuple[Query, ...]) -> Sample:
        found: dict[Query, Column] = {}
        for lead in sorted({query.lead for query in queries}):
            group = tuple(query for query in queries if query.lead == lead)
            found |= {q: self._later(x, lead) for q, x in zip(group, self._read([group]), strict=True)}
        return _as_sample([found[query] for query in queries])

    def _statistic(self, request: Request, extra: tuple[Array, ...]) -> Array:
        if request.grouping.ages != "age" or self.devices or any(query.lead for query in request.queries):
            return super()._statistic(request, extra)

        # Each age is summarised as soon as it is read, so no array is as large as the panel.
        def at_age(period: Array, columns: list[Column]) -> Array:
            sample = weighted(request, _as_sample(jax.tree.map(lambda x: x[None], columns)))
            return summarise(self.solution, request, sample, extra, period).squeeze(request.grouping.age_axis)

        by_age = _replayed([request.queries], self.records, self.numbers, self.solution, self.seeds, at_age)
        return jnp.moveaxis(by_age, 0, request.grouping.age_axis)

    def _later(self, column: Column, lead: int) -> Column:
        if not lead:
            return column
        values, who = column
        if (newborn := self.records[0].newborn) is not None:
            births = jnp.cumsum(newborn, 0, dtype=jnp.int32)
            who &= births == jnp.roll(births, lead, 0)
        return jnp.roll(values, -lead, 0), jnp.pad(who[lead:], [(0, lead), (0, 0)])

    def _read(self, groups: list[tuple[Query, ...]]) -> list[Column]:
        """Each query by age and person. A group is measured in one stage, if one has all of it."""
        read = functools.partial(_replayed, groups)
        return split_over(self.devices, read, (self.records, self.numbers), (self.solution, self.seeds), 1)

    def _trusted(self, result: Array) -> Array:
        return keep_split(self.devices, jnp.where(self.status == 0, result, jnp.nan), None)


@compiled(1)
def _columns(panel: Panel, queries: tuple[Query, ...]) -> list[Array]:
    columns = panel._read([(query,) for query in queries])
    masked = [jnp.where(who & (panel.status == 0), x, jnp.nan)[:, : panel.n] for x, who in columns]
    return keep_split(panel.devices, masked, 1)


def _as_sample(columns: list[Column]) -> Sample:
    present = functools.reduce(jnp.logical_and, (who for _, who in columns))
    return Sample([jnp.where(present, x, 0) for x, _ in columns], present.astype(columns[0][0].dtype), False)


def _replayed(
    groups: list[tuple[Query, ...]],
    records: tuple[Record, ...],
    numbers: Array,
    solution: Solution,
    seeds: Array,
    then: Callable[[Array, list[Column]], Any] = lambda _, columns: columns,
) -> Any:
    plan, replay = solution.plan, Replay(solution)

    def at_age(k: int, age: tuple[Array, Record]) -> Any:
        period, record = age
        reader = _Reader(
            replay, k, period * bool(plan.ages), Luck(seeds[period], numbers[0]), record.decisions
        )
        reader.through(record.cohort)
        return then(period, [column for group in groups for column in reader.columns(group)])

    blocks = [
        lax.map(functools.partial(at_age, k), (segment.positions[0] + jnp.arange(len(r.cohort.stage)), r))
        for k, (segment, r) in enumerate(zip(plan.segments, records, strict=True))
    ]
    return jax.tree.map(lambda *xs: jnp.concatenate(xs), *blocks)


class _Reader(Walk):
    """Repeats recorded decisions. The compiler drops whatever the columns do not need."""

    def __init__(
        self, replay: Replay, segment: int, position: Array, luck: Luck, decisions: dict[str, Decision]
    ):
        super().__init__(replay, segment, position, luck)
        self.decisions = decisions
        self.visits: dict[Node, tuple[Context, Place, Array, Decision]] = {}

    def decision(self, node: Node, context: Context, place: Place, here: Array) -> Decision:
        if node.key in self.decisions:
            decision = self.decisions[node.key]
        else:
            decision = Decision(jnp.zeros(self.n, jnp.int8), (), None)
        self.visits[node] = context, place, here, decision
        return decision

    def columns(self, queries: tuple[Query, ...]) -> list[Column]:
        """Queries for everyone, measured together if one stage has all of their variables."""
        if measurable(self.plan, queries):
            values, who = self._together(queries)
            return [(x.astype(self.plan.dtype), who) for x in values]
        if len(queries) > 1:
            return [self.columns((query,))[0] for query in queries]
        return [self._across_stages(queries[0])]

    def _together(self, queries: tuple[Query, ...]) -> tuple[list[Array], Array]:
        values, who = [jnp.zeros(self.n, bool)] * len(queries), jnp.zeros(self.n, bool)
        for node in witnesses(self.plan, self.plan.segments[self.segment], queries):
            context, place, here, decision = self.visits[node]
            points = Points.listed(place, self.n)
            prepared = {
                n: x for query in queries for n, x in query.prepared(node, context, points, None).items()
            }
            found = jax.vmap(functools.partial(self._measure, node, context, queries))(
                place,
                here,
                decision,
                self.luck.person,
                prepared,
            )
            known = (self.replay.known_at(self.position, node, *query.rule.arguments) for query in queries)
            first = here & ~who
            values = [
                jnp.where(first, x if isinstance(k, int) else x * k, old)
                for x, k, old in zip(found, known, values, strict=True)
            ]
            who |= here
        return values, who

    def _measure(
        self,
        node: Node,
        context: Context,
        queries: tuple[Query, ...],
        place: Place,
        here: Array,
        decision: Decision,
        number: Array,
        prepared: dict[str, Array],
    ) -> list[Array]:
        reads = upstream(node.graph, [n for query in queries for n in query.variables(self.plan)], {"value"})
        person = self.chooser(node, context, place, here, decision).given(prepared)
        if "value" in reads:
            person = person.given(
                settle(node, context, place, decision.pick, here, person.room, ("value",), True)[0]
            )
        # Expectations are taken before the draws are known.
        person = person.given({name: person[name] for name in sorted(reads & node.looking_ahead)})
        person = self.drawn(person, number)[0] if reads & node.random else person
        found = [query.read(person) for query in queries]
        return [
            _without_steps(
                x, [person.known.get(n) for n in upstream(node.graph, q.rule.arguments, person.index)], q
            )
            for q, x in zip(queries, found, strict=True)
        ]

    def _across_stages(self, query: Query) -> Column:
        parts = {name: (Query(name),) for name in query.variables(self.plan)}
        if query.stage or not all(measurable(self.plan, part) for part in parts.values()):
            raise unmeasurable(self.plan, [query])
        found = {name: self._together(part) for name, part in parts.items()}
        who = functools.reduce(jnp.logical_and, (who for _, who in found.values()))
        node, (context, *_) = next(iter(self.visits.items()))

        def apply(values: dict[str, Array], live: Array) -> Array:
            person = Person(node, context, Place(values, {}), live)
            return _without_steps(query.read(person), list(person.known.values()), query)

        result = jax.vmap(apply)({name: values[0] for name, (values, _) in found.items()}, who)
        known = self.replay.known_at(self.position, node, *query.rule.arguments)
        return result.astype(self.plan.dtype) * known, who


def _without_steps(value: Array, inputs: list[Any], query: Query) -> Array:
    """`value`, unless it is a condition or a count whose inputs are being differentiated."""
    if eqx.is_inexact_array(value):
        return value
    return refusing(
        value,
        [x for x in inputs if eqx.is_inexact_array(x)],
        f"A condition on {', '.join(f'`{a}`' for a in query.rule.arguments)} jumps as simulated people "
        "cross it, so a derivative would miss the change. Use a smooth function, `distribution`, or a "
        "method without derivatives.",
    )
