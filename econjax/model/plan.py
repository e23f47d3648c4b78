"""The static structure of a model, given the shapes of its parameters."""

import difflib
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.dtypes import canonicalize_dtype
from jax.typing import DTypeLike

from econjax.errors import ModelError, listed, suggest
from econjax.model.closures import closed_over
from econjax.model.freshness import Fingerprint
from econjax.model.graph import upstream
from econjax.model.layout import Layout, Layouts, missing, written_rules
from econjax.model.model import Model, branches
from econjax.model.node import Node, destination
from econjax.model.parameters import Parameters, gather
from econjax.model.stage import RESERVED
from econjax.model.timing import check_timing
from econjax.numerics.interpolation import Cubic, Linear
from econjax.numerics.processes import Markov


@dataclass(frozen=True, eq=False)
class Segment:
    """A run of ages at which the same stages exist and lead to the same places."""

    positions: range
    """Its place among the model's ages. The infinite horizon has the single position 0."""
    nodes: dict[str, Node]
    """The stages that have tables, in the order listed."""
    entries: tuple[str, ...]
    """The stages of the following age that people move to."""

    def family(self) -> Iterator[Node]:
        for node in self.nodes.values():
            yield from node.family()


class Plan:
    """A model wired and checked. It compares by identity, and keys all compiled code."""

    def __init__(self, model: Model, parameters: Parameters, names: list[str], dtype: DTypeLike):
        self.model, self.dtype, self.ages = model, jnp.dtype(dtype), model.ages
        self.parameter_names = {*parameters.shared, *parameters.by_age}
        self.names = names
        self._check_names(names)
        built = Layouts(model, parameters, names, dtype)
        self.layouts, self.spaces = built.stages, built.spaces
        if not isinstance(model.interpolation, Linear | Cubic | None):
            raise ModelError("`interpolation` takes `ej.Linear()` or `ej.Cubic()`.")
        self.continuous = any(layout.intervals for layout in self.layouts.values())
        self.smooth = (
            self.continuous if model.interpolation is None else isinstance(model.interpolation, Cubic)
        )
        self.sloped = self.smooth and self.continuous
        """Whether stages hand back slopes with their values."""
        self.segments = list(self._segments())
        for node in self.nodes():
            check_timing(node)
        self.channels = self._channels()
        self._check_wiring(names)
        self.needs = self._needs(parameters)
        self.searched: frozenset[str] = model.memo.get("searched", frozenset())
        """The stages at which EGM has been tried and has failed its check."""
        self.memo: dict[Any, Any] = {}

    @property
    def n_ages(self) -> int:
        return len(self.ages) if self.ages else 1

    def nodes(self) -> Iterator[Node]:
        for segment in self.segments:
            yield from segment.family()

    def _present(self, position: int) -> dict[str, Layout]:
        stages = self.model.stages_at(self.ages[position] if self.ages else None)
        return {str(stage.name): self.layouts[str(stage.name)] for stage in stages}

    def _segments(self) -> Iterator[Segment]:
        present = [self._present(k) for k in range(self.n_ages)]
        following: list[dict[str, Layout] | None] = [*present[1:], present[-1]]
        # The last age can share the code of the one before, with survival set to zero, unless a rule
        # takes powers of what lies ahead: derivatives at a zero that is not a constant would be NaN.
        plain = all(layout.additive for layout in present[-1].values())
        if self.ages and not (plain and len(present) > 1 and present[-2] == present[-1]):
            following[-1] = None
        tabulated = {name for name, layout in self.layouts.items() if layout.states} | {
            next(iter(present[0]))
        }
        runs = [
            list(run)
            for _, run in itertools.groupby(range(self.n_ages), lambda k: (present[k], following[k]))
        ]
        for run in runs:
            for name, layout in present[run[0]].items():
                for then in branches(layout.stage)[1].values():
                    target, crosses = destination(self.model, name, then, present[run[0]], following[run[0]])
                    tabulated |= {target.name} if target and crosses else set()
        for run in runs:
            now, later = present[run[0]], following[run[0]]
            nodes = {
                n: Node(self.model, layout, now, later, tabulated)
                for n, layout in now.items()
                if n in tabulated
            }
            moves = [move for node in nodes.values() for member in node.family() for move in member.moves]
            entries = dict.fromkeys(move.target.name for move in moves if move.target and move.crosses)
            yield Segment(range(run[0], run[-1] + 1), nodes, tuple(entries))

    def _channels(self) -> dict[str, tuple[str, ...]]:
        """For each stage, the variables that it tabulates for its predecessors."""
        channels = {name: {"value"} for name in self.layouts}
        for _ in self.layouts:  # what a stage tabulates may itself read an expectation
            for node in self.nodes():
                needed = upstream(node.graph, [*node.decisive, *channels[node.name]])
                for name in node.expectable:
                    targets = [move.target for move in node.moves if move.target]
                    able = all(
                        name in (*t.stage.variables, *t.stage.functions, *t.rules, "continuation")
                        for t in targets
                    )
                    for target in targets if able or f"expected_{name}" in needed else ():
                        channels[target.name].add(name)
        for node in self.nodes():
            for name in channels[node.name] - {*node.graph, *node.primitives}:
                raise ModelError(
                    f"`expected_{name}` is read, but the following stage `{node.name}` has no `{name}`."
                )
            for name in channels[node.name] & node.random:
                raise ModelError(
                    f"`expected_{name}` is read, but `{name}` depends on the draws of `{node.name}`."
                )
        return {name: tuple(sorted(names)) for name, names in channels.items()}

    def _check_names(self, names: list[str]) -> None:
        variables = {name for stage in self.model.stages for name in (*stage.variables, *stage.functions)}
        if clashes := sorted(set(names) & {*variables, *dict(self.model.functions), *RESERVED}):
            raise ModelError(
                f"{listed(clashes)} names both a parameter and a variable or function of the model. Rename "
                "one."
            )
        rules = self.model.memo["rules"]
        unread = [str(name) for name in names if name not in self.model.memo["read"]]
        for name in {name for rule in rules for name in rule.optional} - set(names):
            if near := difflib.get_close_matches(name, unread, n=1, cutoff=0.85):
                raise ModelError(f"Nothing reads the parameter `{near[0]}`. Did you mean `{name}`?")
        if not self.ages and any("age" in set(rule.arguments) - rule.optional for rule in rules):
            raise ModelError("A function reads `age`, but the model has no `ages`. Pass `ages=range(...)`.")

    def _check_wiring(self, names: list[str]) -> None:
        reached = {node.name for node in self.nodes()}
        if lost := [name for name in self.layouts if name not in reached]:
            raise ModelError(f"No stage leads to {listed(lost)}, which has no states. Name it in a `then`.")
        for name, layout in self.layouts.items():
            targets = [move.target for node in self.nodes() if node.name == name for move in node.moves]
            if all(target is None or target.states for target in targets):
                possible = self.layouts.values() if None in targets else filter(None, targets)
                states = {state for target in possible for state in target.states}
                for state in layout.stage.next.keys() - states:
                    raise ModelError(
                        f"`next` of stage `{name}` moves `{state}`, which is not a state of the following "
                        "stage. " + suggest(state, states)
                    )
        for node in self.nodes():
            self.require(node, upstream(node.graph, [*node.decisive, *self.channels[node.name]]), names)

    def require(self, node: Node, variables: set[str], names: list[str] | None = None) -> None:
        """Refuse to evaluate `variables` if one of them reads something that is not there."""
        known = {*node.primitives, *node.graph, *self.parameter_names, "age"}
        rules = [node.rules[name] for name in sorted(variables & node.rules.keys())]
        if ":bequest" in variables and node.bequest_reads:
            known |= node.next_states
            rules += [
                self.model.bequest,
                *(node.rules[n] for n in node.bequest_reads - node.next_states if n in node.rules),
            ]
        if node.selector and ":ahead" in variables and node.selector not in known:
            raise ModelError(
                f"Stage `{node.name}` branches on `{node.selector}`. "
                f"{suggest(node.selector, node.primitives)}"
            )
        for rule in rules:
            for name in set(rule.arguments) - rule.optional - known:
                visible = [n for n in known if n.isidentifier() and not n.startswith("next_")]
                raise missing(name, rule, sorted({*visible, *(names or [])}))

    def _needs(self, parameters: Parameters) -> dict[str, np.ndarray]:
        """The ages at which each parameter by age must be given."""
        needs = {name: np.zeros(self.n_ages, bool) for name in parameters.by_age}
        last = self.n_ages - 1
        for segment in self.segments:
            for node in segment.family():
                roots = [*node.decisive, *self.channels[node.name]]
                for name in upstream(node.graph, roots) & needs.keys():
                    needs[name][[k for k in segment.positions if k != last]] = True
                if last in segment.positions:
                    ends = all(move.crosses for move in node.moves)
                    bequeaths = self.model.bequest.constant is None or self.model.bequest.constant != 0
                    cut = {":survival"} if not ends else {":ahead"} if bequeaths else node.looking_ahead
                    for name in (upstream(node.graph, roots, cut) - cut) & needs.keys():
                        needs[name][last] = True
        functions = {name: rule.arguments for name, rule in self.model.functions}
        moving = {d.space for node in self.nodes() if all(m.crosses for m in node.moves) for d in node.draws}
        for space in self.spaces:
            for name in upstream(functions, space.rule.arguments) & needs.keys():
                spared = isinstance(space.like, Markov) or (
                    space in moving and self.model.bequest.constant == 0
                )
                needs[name][[k for k in space.positions or () if k != last or not spared]] = True
        return needs


def prepare(
    model: Model, params: Mapping[str, Any] | None, dtype: DTypeLike | None = None
) -> tuple[Plan, Parameters]:
    """The plan for `model`, built once for each set of parameter shapes, and its parameters as arrays."""
    if not isinstance(model, Model):
        raise ModelError(f"The first argument must be an `ej.Model`, not a {type(model).__name__}.")
    params = {} if params is None else params
    if not isinstance(params, Mapping):
        raise ModelError(
            f'The parameters must be a dictionary, such as {{"beta": 0.96}}, not a {type(params).__name__}.'
        )
    widest = canonicalize_dtype(np.float64)
    wanted = widest if dtype is None else jnp.dtype(dtype)
    if wanted not in (widest, np.float32):
        raise ModelError(f"`dtype` must be float32, or float64 with JAX's 64-bit mode on, not {wanted}.")
    memo = model.memo
    if "rules" not in memo:
        memo["rules"] = list(written_rules(model))
        memo["read"] = {name for rule in memo["rules"] for name in rule.arguments}
    fingerprint = Fingerprint(
        rule.function for rule in memo["rules"] if rule.alias is None and rule.constant is None
    )
    if "fingerprint" not in memo or memo["fingerprint"].marks != fingerprint.marks:
        memo["fingerprint"], memo["plans"] = fingerprint, {}
        memo["closed"] = closed_over([*fingerprint.seen.values(), *(rule.constant for rule in memo["rules"])])
    parameters = gather(params, memo["read"], model.ages, wanted)
    key = (frozenset(params), parameters.signature, tuple(parameters.by_age), wanted)
    if key not in memo["plans"]:
        memo["plans"][key] = Plan(model, parameters, list(params), wanted)
    plan: Plan = memo["plans"][key]
    for name, needed in plan.needs.items():
        if (gaps := needed & ~parameters.given[name]).any():
            ages = np.compress(gaps, model.ages or ())
            span = f"age {ages[0]}" if len(ages) == 1 else f"{len(ages)} ages from {ages[0]} to {ages[-1]}"
            raise ModelError(f"The parameter `{name}` is missing or NaN at {span}, where the model reads it.")
    if memo["closed"]:
        parameters = Parameters(parameters.shared | memo["closed"], parameters.by_age, parameters.given)
    return plan, parameters
