"""How far a condition is from holding, read from the comparisons in its trace."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core
from jaxtyping import Array

_REARRANGING = {"broadcast_in_dim", "concatenate", "reshape", "slice", "squeeze", "stack", "transpose"}
_Violation = Callable[[Any, bool], Array]
"""How far a Boolean variable of a jaxpr is from being as wanted. It is zero where it is."""


def violation(condition: Callable[[], Array]) -> Array:
    """By how much a condition fails, with a derivative: b - a for `a >= b`.

    Parts that must all hold add up. Parts of which one is enough multiply, so that the result
    vanishes on the edge of each, with that part's slope.
    """
    traced = jax.make_jaxpr(condition)()
    return _violations(traced, [], None)(traced.jaxpr.outvars[0], True)


def _violations(traced: core.ClosedJaxpr, args: list[Any], outer: _Violation | None) -> _Violation:
    """The violations of the variables in `traced`. `outer` has those of its arguments, by position."""
    jaxpr = traced.jaxpr
    sources = {v: equation for equation in jaxpr.eqns for v in equation.outvars if type(v) is core.Var}
    # Run the function with every intermediate value as an output.
    every = jax.core.eval_jaxpr(jaxpr.replace(outvars=list(sources)), traced.consts, *args)
    values = dict(
        zip([*sources, *jaxpr.constvars, *jaxpr.invars], [*every, *traced.consts, *args], strict=True)
    )

    def value(v: Any) -> Any:
        return v.val if isinstance(v, core.Literal) else values[v]

    def of(v: Any, wanted: bool) -> Array:
        amount: Any = 1.0
        if not isinstance(v, core.Literal) and v.aval.dtype == bool:
            if v in sources:
                amount = from_source(v, wanted)
            elif outer and v in jaxpr.invars:
                amount = outer(jaxpr.invars.index(v), wanted)
        return jnp.where((value(v) == wanted) | jnp.isnan(amount), 0, amount)

    def from_source(v: Any, wanted: bool) -> Any:
        name, inputs, params = sources[v].primitive.name, sources[v].invars, sources[v].params
        if name in ("ge", "gt", "le", "lt"):
            return (1.0 if (name[0] == "l") == wanted else -1.0) * (value(inputs[0]) - value(inputs[1]))
        if name in ("not", "convert_element_type"):
            return of(inputs[0], wanted != (name == "not"))
        if name in ("and", "or"):
            a, b = (of(part, wanted) for part in inputs)
            return a + b if (name == "and") == wanted else _factor(a) * _factor(b)
        if name in ("reduce_and", "reduce_or"):
            parts, axes = of(inputs[0], wanted), params["axes"]
            return parts.sum(axes) if (name == "reduce_and") == wanted else _factor(parts).prod(axes)
        if name == "select_n" and jnp.result_type(value(inputs[0])) == jnp.bool_:
            test, no, yes = inputs
            kept = jnp.where(value(test), of(yes, wanted), of(no, wanted))
            switched = _factor(kept) * _factor(of(test, True) + of(test, False))
            return jnp.where(value(yes) == value(no), kept, switched)
        if name in _REARRANGING:
            return sources[v].primitive.bind(*(of(part, wanted).astype(float) for part in inputs), **params)
        if name == "jit":
            called = params["jaxpr"]
            inner = _violations(called, [value(x) for x in inputs], lambda k, truth: of(inputs[k], truth))
            return inner(called.jaxpr.outvars[sources[v].outvars.index(v)], wanted)
        return 1.0

    return of


def _factor(amount: Array) -> Array:
    """A violation that can be multiplied by. A strict comparison of equal numbers fails by zero."""
    return jnp.where(amount < jnp.inf, amount + (amount == 0), 1)
