"""Each stage's variables and rules, sorted by kind, whatever stage follows it."""

import dataclasses
import operator
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax

from econjax.errors import ModelError, listed, suggest
from econjax.model import spaces
from econjax.model.graph import in_order, upstream
from econjax.model.model import Model
from econjax.model.parameters import Parameters
from econjax.model.rules import Rule, as_rule
from econjax.model.spaces import Space
from econjax.model.stage import Stage, shock_names
from econjax.numerics.grids import Discrete, Interval
from econjax.numerics.processes import Lottery


@dataclass(eq=False)
class Layout:
    """A stage, ready to wire. Rules that the user does not name have a key that starts with a colon."""

    stage: Stage
    name: str
    states: dict[str, Space] = field(default_factory=dict)
    finite: dict[str, Space] = field(default_factory=dict)
    """Choices from a grid or a set, without taste shocks."""
    tastes: dict[str, Space] = field(default_factory=dict)
    intervals: list[str] = field(default_factory=list)
    shocks: dict[tuple[str, ...], Space | None] = field(default_factory=dict)
    """None stands for a shock that depends on the stage's variables, and so is built by a rule."""
    rules: dict[str, Rule] = field(default_factory=dict)

    @property
    def choices(self) -> list[str]:
        return list(self.stage.choices)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(space.size for space in self.states.values())

    @property
    def conditions(self) -> list[str]:
        return [key for key in self.rules if key.startswith(":feasible")]

    @property
    def additive(self) -> bool:
        """Whether the stage maximises, and hands back, `reward + continuation`."""
        return self.stage.objective is None and self.stage.value is None


def written_rules(model: Model) -> Iterator[Rule]:
    """Every rule that the user wrote, before it is known what kind of space each one builds."""
    yield from (model.survival, model.bequest, *dict(model.functions).values())
    for stage in model.stages:
        yield from (*_plain_rules(stage).values(), *stage.functions.values())
        if isinstance(stage.then, Mapping):
            yield as_rule(next(iter(stage.then)), "a branch")
        for role in ("state", "choice", "shock"):
            for name, given in getattr(stage, role + "s").items():
                label = _label(role, name, stage)
                if isinstance(given, Interval):
                    yield from (as_rule(given.lo, label), as_rule(given.hi, label))
                else:
                    yield spaces.space_rule(given, label)
                if isinstance(given, Discrete) and given.taste_scale is not None:
                    yield as_rule(given.taste_scale, label)


def _label(role: str, name: Any, stage: Stage) -> str:
    return f"the {role} {listed(shock_names(name))} of stage `{stage.name}`"


def _plain_rules(stage: Stage) -> dict[str, Rule]:
    def total(reward: Any, continuation: Any) -> Any:
        return reward + continuation

    where = f"of stage `{stage.name}`"
    default = Rule(total, ("reward", "continuation"), f"the value {where}")
    rules = {
        "reward": as_rule(stage.reward, f"the reward {where}"),
        ":discount": as_rule(stage.discount, f"the discount {where}"),
        ":objective": default
        if stage.objective is None
        else as_rule(stage.objective, f"the objective {where}"),
        "value": default if stage.value is None else as_rule(stage.value, f"the value {where}"),
    }
    for k, condition in enumerate(stage.feasible):  # type: ignore[arg-type]
        rules[f":feasible{k}"] = as_rule(condition, f"the `feasible` condition {where}")
    for name, law in stage.next.items():
        if isinstance(law, Lottery):
            rules[f":odds:next_{name}"] = as_rule(law.function, f"the lottery over `{name}` {where}")
        else:
            rules[f"next_{name}"] = as_rule(law, f"the law of motion for `{name}` {where}")
    return rules


class Layouts:
    """Builds the layout of every stage, and the spaces that they share."""

    def __init__(self, model: Model, parameters: Parameters, names: list[str], dtype: Any):
        self.model, self.names, self.dtype = model, names, dtype
        self.functions = dict(model.functions)
        self.variables = {name for stage in model.stages for name in (*stage.variables, *stage.functions)}
        self.graph = {n: rule.arguments for n, rule in self.functions.items() if n not in self.variables}
        in_order(self.graph, "the model")
        self.by_age = {"age", *parameters.by_age}
        self.abstract = {"age": jax.ShapeDtypeStruct((), jax.dtypes.canonicalize_dtype(int))}
        self.abstract |= {n: jax.ShapeDtypeStruct(x.shape, x.dtype) for n, x in parameters.shared.items()}
        self.abstract |= {n: jax.ShapeDtypeStruct(x.shape[1:], x.dtype) for n, x in parameters.by_age.items()}
        self.spaces: list[Space] = []
        self.stages = {str(stage.name): self._layout(stage) for stage in model.stages}

    def _layout(self, stage: Stage) -> Layout:
        layout = Layout(stage, str(stage.name), rules=_plain_rules(stage))
        for name, given in stage.states.items():
            label = _label("state", name, stage)
            if isinstance(given, Interval):
                spaces.check_form(given, "state", label)
            layout.states[name] = self._space(stage, spaces.space_rule(given, label), "state", label)
        for name, given in stage.choices.items():
            self._add_choice(layout, name, given)
        for key, given in stage.shocks.items():
            names, label = shock_names(key), _label("shock", key, stage)
            rule = spaces.space_rule(given, label)
            if self._reads(rule) & self.variables:
                layout.rules[f":odds:{names[0]}"], layout.shocks[names] = rule, None
            else:
                layout.shocks[names] = self._space(stage, rule, "shock", label, len(names))
        return layout

    def _add_choice(self, layout: Layout, name: str, given: Any) -> None:
        label = _label("choice", name, layout.stage)
        if callable(given):
            given = self._unwrapped(as_rule(given, label))
        if isinstance(given, Interval):
            layout.intervals.append(name)
            layout.rules[f":lo:{name}"] = as_rule(given.lo, f"the lower bound of {label}")
            layout.rules[f":hi:{name}"] = as_rule(given.hi, f"the upper bound of {label}")
            return
        rule, scale = given if isinstance(given, tuple) else (None, getattr(given, "taste_scale", None))
        space = self._space(layout.stage, rule or spaces.space_rule(given, label), "choice", label)
        if scale is None or (isinstance(scale, int | float) and scale == 0):
            layout.finite[name] = space
        else:
            layout.tastes[name] = space
            layout.rules[f":scale:{name}"] = as_rule(scale, f"the taste scale of {label}")

    def _unwrapped(self, rule: Rule) -> Interval | tuple[Rule, Any]:
        """A choice given as a function: an `Interval` of rules, or its space's rule and its taste scale."""
        built = self._built(rule, dict.fromkeys(self.variables, jax.ShapeDtypeStruct((), self.dtype)))

        def part(name: str) -> Any:
            formula = getattr(built, name, None)
            if formula is None or isinstance(formula, str) or callable(formula):
                return formula
            return spaces.combined(operator.attrgetter(name), [rule], rule.label)

        if isinstance(built, Interval):
            return Interval(part("lo"), part("hi"))
        if isinstance(built, Discrete):
            return spaces.combined(spaces.without_tastes, [rule], rule.label), part("taste_scale")
        return rule, None

    def _reads(self, rule: Rule) -> set[str]:
        return upstream(self.graph, rule.arguments)

    def _built(self, rule: Rule, variables: Mapping[str, Any]) -> Any:
        """What `rule` returns, with shapes in place of the arrays that depend on parameters."""
        known = self.abstract | dict(variables)
        for user in (rule, *(self.functions[name] for name in self._reads(rule) & self.graph.keys())):
            for name in set(user.arguments) - user.optional - known.keys() - self.graph.keys():
                raise missing(name, user, [*self.names, *self.functions])
        result = []

        def build(known: dict[str, Any]) -> None:
            leaves, form = jax.tree.flatten(spaces.evaluate(rule, self.functions, known))
            shapes = [
                jax.ShapeDtypeStruct(x.shape, x.dtype) if isinstance(x, jax.Array) else x for x in leaves
            ]
            result.append(jax.tree.unflatten(form, shapes))

        jax.eval_shape(build, known)
        return result[0]

    def _space(self, stage: Stage, rule: Rule, role: str, label: str, names: int = 1) -> Space:
        reads = self._reads(rule)
        if variables := sorted(reads & self.variables):
            raise ModelError(
                f"The space of {label} reads {listed(variables)}, but it may depend only on parameters and "
                "`age`. For a choice, use an `Interval` or `feasible`. For a state's risk, use a `Lottery`."
            )
        like = self._built(rule, {}) if rule.constant is None else rule.constant
        spaces.check_form(like, role, label, names)
        if rule.constant is not None and not any(
            isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(like)
        ):
            spaces.check_numbers(like, label)
        positions = None
        if reads & self.by_age:
            ages = self.model.ages or ()
            positions = tuple(k for k, age in enumerate(ages) if stage.ages is None or age in stage.ages)
        for space in self.spaces:
            if space.positions == positions and spaces.same(space.rule, rule):
                return space
        self.spaces.append(
            Space(str(len(self.spaces)), label, dataclasses.replace(rule, label=label), like, positions)
        )
        return self.spaces[-1]


def missing(name: str, user: Rule, known: list[str]) -> ModelError:
    """The error for an argument that nothing supplies."""
    return ModelError(
        f"`{name}` is read by {user.label}, but it is not among the parameters, the model's `functions` or "
        f"that stage's variables. {suggest(name, known)}"
    )
