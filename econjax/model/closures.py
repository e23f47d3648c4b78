"""Traced numbers that a model holds itself, as when it is built inside `jax.grad`.

JAX's custom derivative rules do not see what a function closes over. So such numbers travel as hidden
parameters, and each rule is handed them in place of the originals.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import equinox as eqx
import jax
from jaxtyping import Array

from econjax.errors import traced
from econjax.model.jaxprs import rerun

_PREFIX = ":closed:"


def _name(number: Any) -> str:
    return f"{_PREFIX}{id(number)}"


def closed_over(objects: Iterable[Any]) -> dict[str, Array]:
    """The hidden parameters for the traced numbers among `objects`."""
    leaves = jax.tree.leaves([x for x in objects if isinstance(x, jax.core.Tracer | eqx.Module)])
    return {_name(x): x for x in leaves if traced(x) and eqx.is_inexact_array(x)}


def hidden(params: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `params` that are hidden."""
    return {name: x for name, x in params.items() if name.startswith(_PREFIX)}


def call(function: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
    """`function(**arguments)`, where hidden arguments replace the numbers that it closes over."""
    if not (replacements := hidden(arguments)):
        return function(**arguments)
    named = {name: x for name, x in arguments.items() if name not in replacements}

    def run(closed: Any) -> list[Any]:
        return jax.core.eval_jaxpr(closed.jaxpr, [replacements.get(_name(x), x) for x in closed.consts])

    return rerun(run, lambda: function(**named))
