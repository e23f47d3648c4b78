"""What a statistic is taken of: a variable's name, or a function wired by name."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

from jaxtyping import Array

from econjax.bellman.names import defines, unknown
from econjax.bellman.person import Person
from econjax.bellman.points import Points
from econjax.errors import ModelError, listed
from econjax.kernels.backends import Backend
from econjax.model.freshness import Fingerprint
from econjax.model.graph import upstream
from econjax.model.inputs import Context
from econjax.model.node import Node
from econjax.model.plan import Plan, Segment
from econjax.model.rules import as_rule


class Query:
    """A variable to measure. Queries that run the same code are equal, so they share compiled programs."""

    lead = 0
    """How many periods later it is measured. Only a panel can look ahead."""

    def __init__(self, variable: str | Callable[..., Any]):
        if not isinstance(variable, str) and not callable(variable):
            raise ModelError(
                f"A statistic takes a variable's name or a function of variables, not {variable!r}."
            )
        self.stage, _, name = variable.rpartition(".") if isinstance(variable, str) else ("", "", variable)
        self.rule = as_rule(name, "the statistic's function")
        self._fingerprint = Fingerprint([variable, *(getattr(variable, "__defaults__", None) or ())])
        self._key = (type(self), *self._fingerprint.marks[hasattr(variable, "__code__") :])

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Query) and self._key == other._key

    def variables(self, plan: Plan) -> list[str]:
        """The arguments that are variables of the model, not parameters or `age`."""
        given = {*plan.parameter_names, *self.rule.optional, *(["age"] if plan.ages else [])}
        return [name for name in self.rule.arguments if name not in given]

    def later(self, lead: int) -> "Query":
        """The same variable, `lead` periods on."""
        query = copy.copy(self)
        query.lead, query._key = lead, (*self._key, lead)
        return query

    def prepared(
        self, node: Node, context: Context, points: Points, backend: Backend | None
    ) -> dict[str, Array]:
        """More variables for `read` to use, worked out for all of a stage's points at once."""
        return {}

    def read(self, person: Person) -> Array:
        """The value for one person."""
        return person.scalar(person.apply(self.rule), self.rule)


class Position(Query):
    """The position of a discrete state or choice among its values."""

    def read(self, person: Person) -> Array:
        return person.position(self.rule.arguments[0])


Variable = str | Callable[..., Any] | Query


def as_query(variable: Variable) -> Query:
    return variable if isinstance(variable, Query) else Query(variable)


def _has(plan: Plan, node: Node, name: str) -> bool:
    return name in node.primitives or defines(plan, node, name)


def witnesses(plan: Plan, segment: Segment, queries: Sequence[Query]) -> list[Node]:
    """The stages in which to measure `queries`: for each person, the first that has all their variables."""
    names = {name for query in queries for name in query.variables(plan)}
    stages = {query.stage for query in queries} - {""}
    found, behind = [], set()
    for node in segment.family():
        able = stages <= {node.name} and all(_has(plan, node, name) for name in names)
        passed = node.key in behind
        if able and not passed:
            plan.require(node, upstream(node.graph, names))
            found.append(node)
        if able or passed:
            behind |= {
                m.child.key if m.child else m.target.name for m in node.moves if m.target and not m.crosses
            }
    return found


def measurable(plan: Plan, queries: Sequence[Query]) -> bool:
    """Whether one stage has all the variables of `queries`."""
    return any(witnesses(plan, segment, queries) for segment in plan.segments)


def unmeasurable(plan: Plan, queries: Sequence[Query]) -> ModelError:
    """The error for queries that no stage can measure."""
    names = [(query.stage, name) for query in queries for name in query.variables(plan)]
    for stage, name in names:
        if not any(stage in ("", node.name) and _has(plan, node, name) for node in plan.nodes()):
            return unknown(plan, f"{stage}.{name}" if stage else name)
    return ModelError(
        f"No single stage has all of {listed(dict.fromkeys(name for _, name in names))}, and a distribution "
        "does not follow people from one stage to another. Use `simulate`."
    )
