"""Faster code for the `**` in a user's preferences, where it would take most of a solve's time."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax

from econjax.model.jaxprs import rerun
from econjax.model.rules import Rule
from econjax.numerics.utility import raised


def with_fast_powers(rule: Rule) -> Rule:
    """`rule`, with each real power taken by `raised`. Its result changes only by rounding."""
    if rule.alias or not rule.arguments:
        return rule
    return dataclasses.replace(rule, function=functools.partial(rerun, _run, rule.function))


def _run(traced: Any, *arguments: Any) -> list[Any]:
    jaxpr = traced.jaxpr.replace(eqns=[_faster(equation) for equation in traced.jaxpr.eqns])
    return jax.core.eval_jaxpr(jaxpr, traced.consts, *arguments)


def _has_power(equation: Any) -> bool:
    if equation.primitive.name == "jit":
        return any(map(_has_power, equation.params["jaxpr"].jaxpr.eqns))
    return equation.primitive.name == "pow"


def _faster(equation: Any) -> Any:
    if not _has_power(equation):
        return equation
    inner = equation.params.get("jaxpr")
    call: Callable[..., Any] = jax.jit(functools.partial(_run, inner)) if inner else raised
    [replacement] = jax.make_jaxpr(call)(*(atom.aval for atom in equation.invars)).jaxpr.eqns
    return replacement.replace(invars=equation.invars, outvars=equation.outvars)
