"""How XLA is asked to compile."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
from jax import lax
from jax.extend.core import get_opaque_trace_state

from econjax.errors import traced
from econjax.kernels.backends import on_cpu

Function = TypeVar("Function", bound=Callable[..., Any])


def _cpu_options(side_by_side: bool, scatters: bool, thorough: bool, draft: bool) -> dict[str, Any]:
    # XLA stops at 256 bits unless asked, and a CPU without wider vectors ignores the request.
    options: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
    if not thorough and not draft:
        options["xla_backend_optimization_level"] = 1
    if not side_by_side:
        options["xla_cpu_scheduler_type"] = "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"
    if jax.__version_info__ < (0, 11):
        options["xla_cpu_use_fusion_emitters"] = thorough  # there the older generator compiles sooner
        # One pass would undo `stored`. The other cannot take a barrier, but scatters need it for speed.
        if not scatters:
            options["xla_disable_hlo_passes"] = "cse_barrier_expander,small-while-loop-hoisting"
    return options


with jax.ensure_compile_time_eval():
    _PLAIN = get_opaque_trace_state()


def transformed() -> bool:
    """Whether this runs inside `jit`, `vmap` or a derivative."""
    return get_opaque_trace_state() != _PLAIN


def tracing(*inputs: Any) -> bool:
    """Whether `inputs` are traced, or this runs inside `jit`, where even a constant is."""
    return transformed() and traced(inputs, jax.device_put(0.0))


def compiled(
    *static: int,
    side_by_side: bool = False,
    scatters: bool = True,
    thorough: Callable[[Any], bool] = lambda _: False,
) -> Callable[[Function], Function]:
    """`jax.jit` with the `static` arguments, and with options that only an outermost `jit` may take.

    On a CPU, handing a loop's tiny operations to other threads costs more than they do. So operations are
    ordered to run in turn, unless the function has long parts that can run `side_by_side`. Most programs
    are hundreds of short loops, which gain nothing from the compiler's full effort. `thorough` tells from
    the first argument whether this one is a few long ones instead. Moving people `scatters`, and solving
    does not.
    """

    def decorate(function: Function) -> Function:
        plain = jax.jit(function, static_argnums=static)

        @functools.cache
        def for_a_cpu(effort: bool, draft: bool) -> Any:
            options = _cpu_options(side_by_side, scatters, effort, draft)
            return jax.jit(function, static_argnums=static, compiler_options=options)

        @functools.wraps(function)
        def call(*arguments: Any) -> Any:
            if transformed() or not on_cpu():
                return plain(*arguments)
            draft = jax.config.read("jax_disable_most_optimizations")
            return for_a_cpu(thorough(arguments[0]), draft)(*arguments)

        return cast(Function, call)

    return decorate


def stored(tree: Any) -> Any:
    """`tree`, computed once. On a CPU, XLA would otherwise repeat the work in each loop that reads it."""
    return jax.tree.map(lax.optimization_barrier, tree) if on_cpu() else tree
