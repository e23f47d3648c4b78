"""An economy's names resolved into a graph, and that graph's evaluation."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from econjax.bellman.refining import finer_plan
from econjax.bellman.solution import Solution
from econjax.errors import ModelError, listed, suggest
from econjax.markets.economy import Economy, Households
from econjax.model.freshness import Fingerprint
from econjax.model.graph import in_order, upstream
from econjax.model.layout import written_rules
from econjax.model.parameters import Parameters, gather
from econjax.model.plan import Plan, prepare
from econjax.model.rules import Rule
from econjax.model.stage import RESERVED
from econjax.population.distributions import Distribution, distribution
from econjax.population.queries import Query, as_query, measurable, unmeasurable

Values = dict[str, Array]
_SHIFTS = {"previous_": -1, "next_": 1}


class Numbers(NamedTuple):
    """An economy's parameters as arrays, and each group's own, in which the economy's variables are blank."""

    shared: Values
    groups: dict[str, Parameters]


@dataclasses.dataclass(frozen=True, eq=False)
class Group:
    """One `Households`, wired in."""

    name: str
    households: Households
    plans: tuple[Plan, ...]
    """The plan on which the model is solved and then, if it differs, the finer one on which people live."""
    sources: dict[str, str]
    """For each parameter of the model, the name that gives it in the economy."""
    by_age: frozenset[str]

    @property
    def plan(self) -> Plan:
        return self.plans[0]

    @property
    def key(self) -> str:
        """The group's place in the graph."""
        return f":{self.name}"

    @property
    def growth(self) -> str:
        return f"{self.name}.growth"

    @functools.cached_property
    def aggregates(self) -> dict[str, Query]:
        return {name: as_query(variable) for name, variable in self.households.aggregates}

    def parameters(self, blank: Parameters, values: Values) -> Parameters:
        """The model's parameters, given the economy's variables at one date."""
        shared = {
            name: jnp.asarray(values[self.sources[name]], x.dtype) if name in self.sources else x
            for name, x in blank.shared.items()
        }
        for name in (name for name, x in shared.items() if x.shape != blank.shared[name].shape):
            raise ModelError(
                f"The economy gives households an array for `{name}`, but its variables are single numbers. "
                "Build the array in the model's own functions, or pass it as a parameter."
            )
        return Parameters(shared, blank.by_age, blank.given)

    def initial(self, values: Values) -> Any:
        return call(self.households.initial, values)

    def distribution(self, solution: Solution, values: Values) -> Distribution:
        refine, limit = self.households.refine, self.households.max_off_grid
        return distribution(solution, self.initial(values), refine=refine, max_off_grid=limit)


Aggregator = Callable[[Group, Values], Values]
"""Gives a group's aggregates, from the variables that it reads."""


def call(rule: Rule, values: Mapping[str, Any]) -> Any:
    """`rule` on those of `values` that it reads."""
    return rule({name: values[name] for name in rule.arguments if name in values})


def _unshifted(name: str, known: Collection[str]) -> tuple[str, int] | None:
    """The known name behind any `previous_` and `next_`, and the number of dates from now."""
    if name in known:
        return name, 0
    for prefix, dates in _SHIFTS.items():
        if name.startswith(prefix) and (inner := _unshifted(name.removeprefix(prefix), known)):
            return inner[0], inner[1] + dates
    return None


class Wiring:
    """An economy wired and checked. It compares by identity, and keys all compiled code."""

    def __init__(self, economy: Economy, groups: list[Group], parameters: Collection[str]):
        self.economy, self.groups = economy, {group.name: group for group in groups}
        self.unknowns, self.conditions = list(dict(economy.unknowns)), list(dict(economy.conditions))
        self.markets = [*self.conditions, *dict(economy.checks)]
        self.variables = [name for name in economy.variables if name not in self.markets]
        self.rules = dict((*economy.functions, *economy.conditions, *economy.checks))
        for group in groups:
            self.rules[group.growth] = group.households.growth
            self.rules |= {f"{group.name}.{name}": rule for name, rule in group.households.inputs}
        self.known = {*economy.variables, *self.rules, *parameters}
        self.shifts: dict[str, tuple[str, int]] = {}
        self.graph: dict[str, tuple[str, ...]] = {}
        for group in groups:
            read = [self._link(s) for name, s in group.sources.items() if name not in group.by_age]
            self.graph[group.key] = (*read, group.growth, *self._arguments(group.households.initial))
            self.graph |= dict.fromkeys(group.aggregates, (group.key,))
            for query in group.aggregates.values():
                if not measurable(group.plan, [query]):
                    raise unmeasurable(group.plan, [query])
        used = {*economy.variables, *(name for names in self.graph.values() for name in names)}
        self.graph |= {name: self._arguments(rule) for name, rule in self.rules.items() if name in used}
        try:
            self.order = in_order(self.graph, "the economy")
        except ModelError as error:
            cycle = str(error).partition(" Make ")[0]
            raise ModelError(
                f"{cycle} Make one of them an unknown, with its equation as a condition."
            ) from None
        ranges = {name for _, rules in economy.unknowns for rule in rules for name in self._arguments(rule)}
        behind = upstream(self.graph, [*ranges, *self.graph])
        self.parameters = sorted(behind & set(parameters))
        if moving := ranges & self.moved_by([]):
            raise ModelError(
                f"The range of an unknown reads {listed(moving)}, but it can only read parameters."
            )
        if idle := set(self.unknowns) - upstream(self.graph, self.conditions):
            raise ModelError(
                f"No condition depends on the unknown {listed(idle)}. Check its spelling, or drop it."
            )

    @property
    def jumps(self) -> list[str]:
        """The choices from grids and sets, which make aggregates jump."""
        layouts = (layout for group in self.groups.values() for layout in group.plan.layouts.values())
        return list(dict.fromkeys(name for layout in layouts for name in layout.finite))

    def _link(self, name: str) -> str:
        base, dates = _unshifted(name, self.known) or (name, 0)
        if base != name:
            self.shifts[name], self.graph[name] = (base, dates), (base,)
        return name

    def _arguments(self, rule: Rule) -> tuple[str, ...]:
        for name in rule.arguments:
            if name not in rule.optional and not _unshifted(name, self.known):
                raise ModelError(
                    f"In the economy, {rule.label} reads `{name}`, which is not an unknown, an aggregate, a "
                    f"function or a parameter. {suggest(name, (n for n in self.known if '.' not in n))}"
                )
        return tuple(self._link(name) for name in rule.arguments if _unshifted(name, self.known))

    def downstream(self, names: Iterable[str]) -> set[str]:
        """`names` and all that depends on them."""
        found = set(names)
        for name in self.order:
            if found.intersection(self.graph.get(name, ())):
                found.add(name)
        return found

    def moved_by(self, changed: Iterable[str]) -> set[str]:
        """All that can differ from date to date once some parameters change."""
        return self.downstream(
            [*changed, *self.unknowns, *self.shifts, *(g.key for g in self.groups.values())]
        )

    def size(self, name: str, values: Values) -> Array:
        """The size of the terms of a condition or a target in a stationary state, or 1 if that is larger."""
        terms = [values[name]]
        if name in self.conditions:
            reads = {n: values[n] for n in self.graph[name] if values[n].dtype.kind == "f"}
            slopes = jax.grad(lambda reads: 1.0 * call(self.rules[name], values | reads))(reads)
            terms = [slopes[n] * reads[n] for n in reads]
        total = sum(jnp.abs(jnp.nan_to_num(term, posinf=0, neginf=0)).sum() for term in terms)
        return jnp.maximum(total, 1)

    def evaluate(self, known: Values, households: Aggregator, dates: "Dates | None" = None) -> Values:
        """Every variable, from the parameters and unknowns."""
        values, groups = dict(known), {group.key: group for group in self.groups.values()}
        for name in self.order:
            reads = {n: values[n] for n in self.graph.get(name, ()) if n in values}
            if name in groups:
                values |= households(groups[name], reads)
            elif name in self.shifts:
                base, by = self.shifts[name]
                values[name] = dates.shifted(base, values[base], by) if dates else values[base]
            elif name in self.rules:
                function = functools.partial(call, self.rules[name])
                values[name] = jnp.asarray(dates.each(function, reads) if dates else function(reads))
                if name in self.markets and not dates and values[name].ndim:
                    raise ModelError(
                        f"`{name}` returns an array of shape {values[name].shape}, not one number."
                    )
        return values


class Dates(NamedTuple):
    """A run of dates between two stationary states. The variables in `moving` have an axis over it."""

    horizon: int
    moving: set[str]
    before: Values
    after: Values

    def split(self, values: Values) -> tuple[Values, Values]:
        """The paths among `values`, and the constants."""
        paths = {name: x for name, x in values.items() if name in self.moving}
        return paths, {name: x for name, x in values.items() if name not in paths}

    def each(self, function: Callable[[Values], Array], values: Values) -> Array:
        paths, constants = self.split(values)
        return jax.vmap(lambda now: function(constants | now))(paths) if paths else function(constants)

    def path(self, name: str, value: Array) -> Array:
        return value if name in self.moving else self.constant(value)

    def constant(self, value: Array) -> Array:
        return jnp.broadcast_to(value, (self.horizon, *value.shape))

    def shifted(self, name: str, value: Array, by: int) -> Array:
        path, n = self.path(name, value), min(abs(by), self.horizon)
        if by < 0:
            return jnp.concatenate([self.constant(self.before[name])[:n], path[: self.horizon - n]])
        return jnp.concatenate([path[n:], self.constant(self.after[name])[:n]])


def _group(
    name: str, households: Households, economy: Economy, params: Mapping[str, Any]
) -> tuple[Group, Parameters]:
    model, inputs = households.model, dict(households.inputs)
    own = {
        *RESERVED,
        *dict(model.functions),
        *(n for s in model.stages for n in (*s.variables, *s.functions)),
    }
    own |= {prefix + n for n in own for prefix in ("next_", "expected_")}
    reads = {n for rule in written_rules(model) for n in rule.arguments} - own
    for unread in inputs.keys() - reads:
        raise ModelError(
            f"`inputs` gives `{unread}`, which the model does not read. {suggest(unread, reads)}"
        )
    known = {*economy.variables, *params}
    sources = {n: n for n in sorted(reads) if _unshifted(n, known)}
    sources |= {n: str(rule.alias) if rule.alias in params else f"{name}.{n}" for n, rule in inputs.items()}
    others = dict.fromkeys(known - own - reads, 1.0)  # only so that errors can suggest them
    plan, parameters = prepare(model, others | {n: params.get(s, 1.0) for n, s in sources.items()})
    plans = (plan,) if households.refine == 1 else (plan, finer_plan(plan, parameters, households.refine))
    return Group(name, households, plans, sources, frozenset(parameters.by_age)), parameters


def wire(economy: Economy, params: Mapping[str, Any]) -> tuple[Wiring, Numbers]:
    """The wiring of `economy`, built once for each set of parameter shapes, and its parameters as arrays."""
    if clashes := sorted(params.keys() & set(economy.variables)):
        raise ModelError(
            f"{listed(clashes)} names both a parameter and a variable of the economy. "
            "Remove it from the parameters."
        )
    prepared = [_group(name, households, economy, params) for name, households in economy.households]
    groups, memo = [group for group, _ in prepared], economy.memo
    rules = [rule for _, rule in (*economy.functions, *economy.conditions, *economy.checks)]
    rules += [rule for _, parts in economy.unknowns for rule in parts]
    rules += [r for _, h in economy.households for r in (h.initial, h.growth, *dict(h.inputs).values())]
    fingerprint = Fingerprint([*(r.function for r in rules), *(h.aggregates for _, h in economy.households)])
    if "fingerprint" not in memo or memo["fingerprint"].marks != fingerprint.marks:
        memo["fingerprint"], memo["wirings"] = fingerprint, {}
    key = (frozenset(params), *(group.plan for group in groups))
    if key not in memo["wirings"]:
        memo["wirings"][key] = Wiring(economy, groups, params.keys())
    wiring: Wiring = memo["wirings"][key]
    for name in {group.sources[n] for group in groups for n in group.by_age} & {*wiring.parameters}:
        raise ModelError(
            f"`{name}` varies with age, so only households can read it. Take an aggregate of it, or pass its "
            "values as a plain array under another name."
        )
    shared = gather(params, wiring.parameters, None, jnp.result_type(float)).shared
    return wiring, Numbers(shared, {group.name: parameters for group, parameters in prepared})
