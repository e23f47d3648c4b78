"""`solve`: from a model and its parameters to a checked solution."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array

from econjax.bellman import finite, infinite
from econjax.bellman.batches import in_turn
from econjax.bellman.diagnosis import UnsuitedMethod, raise_fault
from econjax.bellman.settings import Settings, compiled_solve
from econjax.bellman.size import refuse_if_too_large, rough_work
from econjax.bellman.smoothing import Tables
from econjax.bellman.solution import Solution
from econjax.bellman.sweep import blank_tables
from econjax.errors import ModelError, traced
from econjax.kernels.backends import XLA, Backend, Pallas
from econjax.kernels.compiling import compiled, tracing
from econjax.model.inputs import Inputs
from econjax.model.model import Model
from econjax.model.parameters import Parameters
from econjax.model.plan import Plan, prepare
from econjax.numerics.devices import as_devices
from econjax.numerics.fixed_point import Convergence

LONG_WORK = {"cpu": 2e9, "gpu": 1e12}
"""Past this many evaluations, a solve runs age by age from the host, so that it can be watched."""


def solve(
    model: Model,
    params: Mapping[str, Any] | None = None,
    *,
    backend: Backend | None = None,
    dtype: DTypeLike | None = None,
    devices: Any = None,
    start: Solution | None = None,
    tolerance: float | None = None,
    max_steps: int = 5000,
) -> Solution:
    """Solve every stage at every age.

    A concrete call raises a `ModelError` if the answer cannot be trusted. Under `jit` or `vmap` the
    solution has a non-zero `status` instead, and everything read from it is NaN.

    Args:
        model: the model.
        params: numbers, arrays, and values by age. New numbers never recompile.
        backend: `XLA()` or `Pallas()`. The default is Pallas on a GPU that supports it.
        dtype: `jnp.float32`, to give up precision for speed on a GPU.
        devices: a list of devices, such as `jax.devices()`, or a `Mesh`, to share out the states.
        start: for the infinite horizon, an earlier solution of the same model to start from.
        tolerance: for the infinite horizon, the bound on the relative error of values. The default is
            1e-9, or 1e-8 with an `Interval`, and 1e-4 in float32.
        max_steps: for the infinite horizon, how many steps to try before giving up.
    """
    if not isinstance(backend, XLA | Pallas | None):
        raise ModelError(f"`backend` takes `ej.XLA()` or `ej.Pallas()`, not {backend!r}.")
    plan, parameters = prepare(model, params, dtype)
    spread = as_devices(devices)
    if ("fits", spread) not in plan.memo:
        refuse_if_too_large(plan, spread.count if spread else 1)
        plan.memo["fits", spread] = True
        plan.memo["work"] = rough_work(plan) * (1 if plan.ages else 30)
    tables = None if start is None else _starting_tables(plan, start)
    settings = Settings(plan, backend, tolerance or _default_tolerance(plan), max_steps, spread)
    is_traced = tracing(parameters, tables)
    if is_traced and plan.ages and plan.smooth:  # a batch of searches on grids shares work
        solution = _solve_in_turn(settings, parameters)
    elif is_traced or plan.memo["work"] < LONG_WORK.get(jax.default_backend(), 1e12):
        solution = solve_unchecked(settings, parameters, tables)
    elif plan.ages:
        solution = _assemble(settings, parameters, finite.backward_in_steps(settings, parameters), None)
    else:
        solution = _assemble(
            settings, parameters, *infinite.stationary_in_steps(settings, parameters, tables)
        )
    if not traced(solution.status) and solution.status.item():
        try:
            raise_fault(solution, settings.tolerance)
        except UnsuitedMethod:
            options: dict[str, Any] = {"start": start, "tolerance": tolerance, "max_steps": max_steps}
            return solve(model, params, backend=backend, dtype=dtype, devices=devices, **options)
    return solution


def _default_tolerance(plan: Plan) -> float:
    return 1e-4 if plan.dtype.itemsize < 8 else 1e-8 if plan.continuous else 1e-9


def _starting_tables(plan: Plan, start: Solution) -> Tables:
    if plan.ages or not isinstance(start, Solution) or start.plan.ages:
        raise ModelError("`start` takes an earlier solution of a model with an infinite horizon.")
    if start.plan is not plan:
        wanted, given = (
            jax.eval_shape(functools.partial(blank_tables, p, p.segments[0].entries))
            for p in (plan, start.plan)
        )
        if wanted != given:
            raise ModelError(
                "`start` solves a model with other stages, grid sizes or precision. Leave it out."
            )
    return {name: start.history[0][name].tables for name in plan.segments[0].entries}


@compiled_solve(0)
def solve_unchecked(settings: Settings, parameters: Parameters, start: Tables | None) -> Solution:
    """The compiled solve, which reports faults only in its status."""
    if settings.plan.ages:
        return _assemble(settings, parameters, finite.backward(settings, parameters), None)
    return _assemble(settings, parameters, *infinite.stationary(settings, parameters, start))


@compiled_solve(0)
def _solve_in_turn(settings: Settings, parameters: Parameters) -> Solution:
    history = in_turn(settings, functools.partial(finite.backward, settings), parameters)
    return _assemble(settings, parameters, history, None)


def _assemble(
    settings: Settings, parameters: Parameters, results: Any, convergence: Convergence | None
) -> Solution:
    history = results if convergence is None else (results,)
    faults = [stage.fault for solved in history for stage in solved.values()]
    return Solution(
        settings.plan,
        settings.backend,
        parameters,
        history,
        convergence,
        _status(settings.plan, parameters, faults, convergence),
    )


@compiled(0)
def _status(
    plan: Plan, parameters: Parameters, faults: list[Array], convergence: Convergence | None
) -> Array:
    failures = [~Inputs(plan, parameters).sound, *((fault[..., 0] > 0).any() for fault in faults)]
    failures += [jnp.isnan(x).any() for x in parameters.shared.values()]
    return (
        jnp.array([*failures, convergence is not None and convergence.outcome != 0]).any().astype(jnp.int32)
    )
