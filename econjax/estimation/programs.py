"""A user's function as a value that equals any other with the same operations, so that fits share their code.

The function is traced at every fit, which is quick because the solver's own traces are cached. So a fit
never runs stale code, whatever the function closes over, and it compiles only if an operation has changed.
"""

import dataclasses
from collections.abc import Callable, Hashable
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax.extend import core
from jaxtyping import Array


@dataclasses.dataclass(frozen=True)
class _Code:
    jaxpr: Any = dataclasses.field(compare=False, repr=False)
    key: Hashable


class Program(eqx.Module):
    """A function that returns one array. The numbers that it closes over are the leaves of this pytree."""

    constants: list[Any]
    code: _Code = eqx.field(static=True)

    def __init__(self, function: Callable[..., Array], *example: Any) -> None:
        traced = jax.make_jaxpr(function)(*example)
        variables, self.constants = list(traced.jaxpr.constvars), list(traced.consts)

        def lifted(atom: Any, in_call: bool) -> Any:
            """Arrays, and the numbers handed to a compiled call such as `solve`, become arguments."""
            if not isinstance(atom, core.Literal) or not (in_call or np.ndim(atom.val)):
                return atom
            variables.append(core.Var(atom.aval))
            self.constants.append(atom.val)
            return variables[-1]

        equations = [
            e.replace(invars=[lifted(atom, e.primitive.name == "jit") for atom in e.invars])
            for e in traced.jaxpr.eqns
        ]
        inner = traced.jaxpr
        inputs, names = [*variables, *inner.invars], inner.debug_info.with_unknown_names()
        jaxpr = core.Jaxpr([], inputs, inner.outvars, equations, inner.effects, names)
        self.code = _Code(jaxpr, _operations(jaxpr))

    def __call__(self, *arguments: Any) -> Array:
        return jax.core.eval_jaxpr(self.code.jaxpr, [], *self.constants, *jax.tree.leaves(arguments))[0]


def _operations(jaxpr: Any) -> Hashable:
    defined = [*jaxpr.constvars, *jaxpr.invars, *(v for e in jaxpr.eqns for v in e.outvars)]
    places = {variable: place for place, variable in enumerate(defined)}

    def atoms(values: Any) -> Hashable:
        return tuple(
            (v.aval, np.asarray(v.val).tobytes() if isinstance(v, core.Literal) else places[v])
            for v in values
        )

    equations = tuple(
        (e.primitive, atoms(e.invars), tuple((n, _setting(v, e.primitive.name)) for n, v in e.params.items()))
        for e in jaxpr.eqns
    )
    return atoms(jaxpr.invars), equations, atoms(jaxpr.outvars)


def _setting(value: Any, primitive: str) -> Hashable:
    """What identifies an operation's setting. One that cannot be compared equals no other."""
    if isinstance(value, tuple | list):
        return tuple(_setting(item, primitive) for item in value)
    # A compiled call's body is cached by JAX, and so is known by its identity.
    if isinstance(value, core.ClosedJaxpr) and primitive != "jit" and not value.consts:
        return _operations(value.jaxpr)
    try:
        hash(value)
    except TypeError:
        return object()
    return value
