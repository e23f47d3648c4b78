"""Solving a batch of parameter sets in turn, where that is faster than all at once.

A batch takes both sides of every branch, and as many steps as its slowest member. On a CPU that costs more
than a loop, unless one member is too small to fill the vectors.
"""

import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.custom_batching import sequential_vmap

from econjax.bellman.settings import Settings
from econjax.kernels.backends import on_cpu
from econjax.model.plan import Plan

_FILLS_A_CPU = 64


def reads(plan: Plan) -> int:
    """How often one age reads the values that follow it, once its choices are made."""
    return sum(math.prod(node.layout.shape) * node.outcomes for node in plan.segments[0].nodes.values())


def in_turn(settings: Settings, function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`, which `vmap` turns into a loop if that suits. Its derivative is batched."""
    if not on_cpu() or reads(settings.plan) < _FILLS_A_CPU or settings.devices:
        return function(*arguments)
    # The loop must be handed the batched numbers that are no hidden parameters, such as a model's integers.
    closed, code = eqx.partition(eqx.filter_closure_convert(function, *arguments), eqx.is_array)
    return _looped((closed, arguments), call=lambda given: eqx.combine(given[0], code)(*given[1]))


@eqx.filter_custom_jvp
def _looped(given: Any, *, call: Callable[[Any], Any]) -> Any:
    return sequential_vmap(call)(given)


@_looped.def_jvp
def _looped_jvp(primals: Any, tangents: Any, *, call: Callable[[Any], Any]) -> Any:
    """JAX cannot take reverse mode through the loop, so this is the plain function's."""
    results, slopes = eqx.filter_jvp(call, primals, tangents)
    # The loop batches every result if any input is batched, and JAX needs this rule to agree with it.
    tie = jnp.array([False, *((x != x).any() for x in jax.tree.leaves(primals))]).any()
    return jax.tree.map(lambda x: jnp.where(tie, x, x), results), slopes
