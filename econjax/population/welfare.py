"""The welfare difference between two solutions, in consumption equivalents."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import optimistix as optx
from jaxtyping import Array, Float

from econjax.bellman.solution import Solution
from econjax.bellman.solving import solve
from econjax.errors import ModelError, suggest, traced
from econjax.kernels.compiling import compiled
from econjax.model import spaces
from econjax.model.graph import upstream
from econjax.model.inputs import Inputs
from econjax.model.model import Model
from econjax.model.parameters import ByAge
from econjax.model.plan import Plan
from econjax.model.rules import Rule, as_rule
from econjax.model.stage import Stage
from econjax.population.initial import Initial, as_initial, check_nodes, first_stage, valid_nodes

_SCALE = "consumption_equivalent_scale"


def consumption_equivalent(
    baseline: Solution, reform: Solution, initial: Mapping[Any, Any], *, consumption: str = "consumption"
) -> Float[Array, ""]:
    """The share x by which consumption must rise, at every age and state of `baseline`, to match `reform`.

    It solves E V_baseline(x) = E V_reform for newborns, where V(x) is the value when every reward sees
    (1 + x) * consumption. That needs no particular utility: work costs, savings and bequests stay as they
    are. People choose knowing x, which changes nothing under homothetic utility and otherwise only terms in
    x**2.

    Args:
        baseline: a solved model.
        reform: the same model with other parameters, or another model with the same first states.
        initial: as for `distribution`. Numbers give the gain of one kind of person.
        consumption: the choice or function to scale.
    """
    if not isinstance(baseline, Solution) or not isinstance(reform, Solution):
        raise ModelError("`consumption_equivalent` takes two results of `ej.solve`.")
    memo = baseline.plan.memo
    if (_SCALE, consumption) not in memo:
        memo[_SCALE, consumption] = _scaled_model(baseline.plan, consumption)
    draws = as_initial(baseline.plan, initial)
    gain = _equivalent(memo[_SCALE, consumption], baseline, reform, draws, as_initial(reform.plan, initial))
    if not traced(gain) and jnp.isnan(gain):
        for solution in (baseline, reform):
            check_nodes(first_stage(solution.plan), Inputs(solution.plan, solution.parameters).at(0), draws)
        raise ModelError(
            f"No rise or fall in `{consumption}` was found that makes up the difference. Check that both "
            "solves succeeded, that newborns have a finite value, and that utility is not bounded below "
            "the reform's."
        )
    return gain


def _scaled_model(plan: Plan, name: str) -> Model:
    """The plan's model, with utility that sees a variable times the parameter `_SCALE`."""
    model, reads = plan.model, set[str]()

    def scaled(stage: Stage, part: str) -> Any:
        if (formula := getattr(stage, part)) is None:
            return None
        nodes = [node for node in plan.nodes() if node.name == stage.name]
        functions = nodes[0].functions
        graph = {key: rule.arguments for key, rule in functions.items()}
        # The gift is not paid for, so savings and all else that moves the states stay as they are.
        kept = {name}
        for node in nodes:
            laws = (source for move in node.moves for source in move.sources.values())
            kept |= upstream(node.graph, [":ahead", ":bequest", *laws])
        rule = as_rule(formula, f"the {part}")
        behind = upstream(graph, rule.arguments, kept)
        reads.update(behind)
        if name not in behind:
            return formula
        inner = {
            key: functions[key] for key in behind & graph.keys() - kept if name in upstream(graph, [key])
        }
        parts = [rule, *inner.values()]
        arguments = {a for part in parts for a in part.arguments} - inner.keys()
        required = {a for part in parts for a in part.arguments if a not in part.optional}

        def felt(**known: Any) -> Any:
            return spaces.evaluate(rule, inner, known | {name: known[name] * known[_SCALE]})

        return Rule(felt, (*sorted(arguments), _SCALE), rule.label, frozenset(arguments - required))

    stages = [
        dataclasses.replace(stage, **{part: scaled(stage, part) for part in ("reward", "objective", "value")})
        for stage in model.stages
    ]
    if name not in reads:
        raise ModelError(
            f"No reward reads `{name}`. Name the variable with `consumption=`. {suggest(name, reads)}"
        )
    result = Model(
        *stages,
        functions=dict(model.functions),
        ages=model.ages,
        survival=model.survival,  # type: ignore[arg-type]
        bequest=model.bequest,  # type: ignore[arg-type]
        interpolation=model.interpolation,
    )
    result.memo["searched"] = model.memo.get("searched", frozenset())
    return result


def _value_at_birth(solution: Solution, initial: Initial) -> Array:
    states: dict[str, Array] = {}
    plan, odds = solution.plan, jnp.ones((), solution.plan.dtype)
    for k, (names, draw) in enumerate(initial.items()):
        shape = (-1, *[1] * k)
        states |= {name: column.reshape(shape) for name, column in zip(names, draw.nodes.T, strict=True)}
        odds *= (draw.probabilities / draw.probabilities.sum()).reshape(shape)
    stage = first_stage(plan)
    value = solution.evaluate(f"{stage.name}.value", plan.ages[0] if plan.ages else None, **states)
    valid = valid_nodes(stage, Inputs(plan, solution.parameters).at(0), initial).values()
    sound = jnp.array([True, *(x.all() for x in valid)]).all()
    return jnp.where(sound, (odds * jnp.where(odds == 0, 0, value)).sum(), jnp.nan)


@compiled(0)
def _equivalent(model: Model, baseline: Solution, reform: Solution, before: Initial, after: Initial) -> Array:
    plan = baseline.plan

    def gap(log_scale: Array, args: Any) -> Array:
        parameters, initial, target = args
        by_age = {name: ByAge(x, plan.ages or ()) for name, x in parameters.by_age.items()}
        params = parameters.shared | by_age | {_SCALE: jnp.exp(log_scale)}
        return (
            _value_at_birth(solve(model, params, backend=baseline.backend, dtype=plan.dtype), initial)
            - target
        )

    tolerance = float(jnp.finfo(plan.dtype).eps) ** 0.4
    root: optx.Solution = optx.root_find(
        gap,
        optx.Newton(rtol=tolerance, atol=tolerance),
        jnp.zeros((), plan.dtype),
        (baseline.parameters, before, _value_at_birth(reform, after)),
        max_steps=40,
        throw=False,
    )
    return jnp.where(root.result == optx.RESULTS.successful, jnp.expm1(root.value), jnp.nan)
