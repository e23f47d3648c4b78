"""The infinite horizon: a fixed point of one age, differentiated by the implicit function theorem."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array

from econjax.bellman.batches import in_turn, reads
from econjax.bellman.person import NO_CHOICE, Pick
from econjax.bellman.settings import Settings, compiled_solve
from econjax.bellman.smoothing import Tables, curvature_of
from econjax.bellman.sweep import Solved, blank_tables, sweep, unsolved
from econjax.display.progress import progress
from econjax.kernels.compiling import compiled
from econjax.model.inputs import Inputs
from econjax.model.parameters import Parameters
from econjax.model.plan import Plan
from econjax.numerics import fixed_point
from econjax.numerics.fixed_point import RUNNING, Convergence, Iterate, Operator
from econjax.numerics.linear import LARGEST_DENSE, Vector, differentiable_solve
from econjax.numerics.peaks import holding_notches
from econjax.numerics.tables import Table

_LARGEST_DENSE_WORK = 4096
_SLOPE_SLACK = 100
"""Slopes are differences of values, so they may be this many times less exact."""


def _monotone(plan: Plan) -> bool:
    return not plan.smooth and all(node.layout.additive and not node.expectable for node in plan.nodes())


def _entries(plan: Plan, solved: dict[str, Solved]) -> Vector:
    return ravel_pytree({name: solved[name].tables for name in plan.segments[0].entries})[0]


def _operator(settings: Settings, parameters: Parameters, rough: bool = False) -> tuple[Operator, Any]:
    """One age as a map on the flattened tables that people enter it by, and as a sweep with given choices."""
    plan, segment = settings.plan, settings.plan.segments[0]
    inputs = Inputs(plan, parameters)
    context, curvature = dataclasses.replace(inputs.at(0), rough=rough), curvature_of(inputs)
    blank = blank_tables(plan, segment.entries)
    unflatten = ravel_pytree(blank)[1]

    def step(x: Vector, last: dict[str, Solved], hold: Array) -> tuple[Vector, dict[str, Solved]]:
        picks = {n: Pick(jnp.where(hold, s.pick.index, NO_CHOICE), s.pick.peaks) for n, s in last.items()}
        held = picks if plan.smooth else None
        solved = sweep(
            segment, context, unflatten(x), curvature, settings.backend, held=held, devices=settings.devices
        )
        return _entries(plan, solved), solved

    def again(x: Vector, solved: dict[str, Solved]) -> dict[str, Solved]:
        return sweep(segment, context, unflatten(x), curvature, given=solved, devices=settings.devices)

    def scale(x: Vector) -> Vector:
        def size(entries: Array, slack: float) -> Array:
            # The median of a sample, which the huge values beside a pole do not move.
            sample = jnp.sort(jnp.abs(entries.ravel()[np.linspace(0, entries.size - 1, 15).astype(int)]))
            typical = jnp.where(sample[7] > 0, sample[7], sample[-1])
            return slack * (jnp.abs(entries) + jnp.where(typical > 0, typical, 1))

        def of(table: Table) -> Table:
            slopes, floor = jax.tree.map(lambda s: size(s, _SLOPE_SLACK), (table.slopes, table.floor))
            return Table(size(table.values, 1), slopes, floor)

        return ravel_pytree(jax.tree.map(of, unflatten(x), is_leaf=lambda t: isinstance(t, Table)))[0]

    def marked(part: str) -> Array:
        def mark(path: Any, x: Array) -> Array:
            return jnp.full(x.shape, (path[1].key, path[2].name) == ("value", part))

        return ravel_pytree(jax.tree.map_with_path(mark, blank))[0]

    is_value = marked("values")
    operator = Operator(
        step,
        lambda x, solved: _entries(plan, again(x, holding_notches(solved))),
        scale,
        is_value,
        marked("floor"),
        _monotone(plan),
        plan.smooth,
        reads(plan) * (64 if plan.smooth else 1) <= _LARGEST_DENSE_WORK and is_value.size <= LARGEST_DENSE,
    )
    return operator, again


@compiled(0)
def _begin(settings: Settings, start: Tables | None) -> Iterate:
    plan = settings.plan
    # Expectations start at 1, where the powers that recursive preferences take of them are finite.
    tables = blank_tables(plan, plan.segments[0].entries, 1) if start is None else start
    blank = jnp.array([(tables[name]["value"].values == 0).all() for name in tables]).all()
    plain_steps = 0 if _monotone(plan) else jnp.where(blank, 20, 0)
    return fixed_point.begin(ravel_pytree(tables)[0], unsolved(plan, plan.segments[0]), plain_steps)


@compiled_solve(0)
def _advance(settings: Settings, parameters: Parameters, state: Iterate) -> Iterate:
    return fixed_point.advance(
        _operator(settings, parameters, rough=True)[0], state, settings.tolerance, settings.max_steps
    )


def stationary_in_steps(
    settings: Settings, parameters: Parameters, start: Tables | None
) -> tuple[dict[str, Solved], Convergence]:
    """`stationary` as a loop on the host, which shows progress and stops on Ctrl-C."""
    state = _begin(settings, start)
    with progress(None, "solving") as bar:
        while state.report.outcome == RUNNING:
            state = _advance(settings, parameters, state)
            bar.set_postfix(residual=f"{state.report.residual:.1e}", refresh=False)
            bar.update()
    return state.by_products, state.report


def stationary(
    settings: Settings, parameters: Parameters, start: Tables | None
) -> tuple[dict[str, Solved], Convergence]:
    """Every stage at the fixed point, and how the iteration ended."""
    return _fixed_point(parameters, lax.stop_gradient(start), settings=settings)[1:]


@eqx.filter_custom_jvp
def _fixed_point(
    parameters: Parameters, start: Tables | None, *, settings: Settings
) -> tuple[Vector, dict[str, Solved], Convergence]:
    def iterate(
        parameters: Parameters, start: Tables | None
    ) -> tuple[Vector, dict[str, Solved], Convergence]:
        operator, _ = _operator(settings, parameters, rough=True)
        state = lax.while_loop(
            lambda state: state.report.outcome == RUNNING,
            lambda state: fixed_point.advance(operator, state, settings.tolerance, settings.max_steps),
            _begin(settings, start),
        )
        return state.x, state.by_products, state.report

    return in_turn(settings, iterate, parameters, start)


@_fixed_point.def_jvp
def _fixed_point_jvp(primals: Any, tangents: Any, *, settings: Settings) -> tuple[Any, Any]:
    parameters, start = primals
    x, solved, report = _fixed_point(parameters, start, settings=settings)
    operator, _ = _operator(settings, parameters)
    finite = jnp.isfinite(x)
    scale = lax.stop_gradient(operator.scale(jnp.where(finite, x, 0)))
    _, push = eqx.filter_jvp(
        lambda p: _entries(settings.plan, _operator(settings, p)[1](x, solved)), (parameters,), (tangents[0],)
    )
    apply = fixed_point.newton_matrix(operator, x, solved, finite, scale)
    dx = (
        jnp.zeros_like(x)
        if push is None
        else scale * differentiable_solve(apply, jnp.where(finite, push / scale, 0), dense=operator.dense)
    )
    _, moved = eqx.filter_jvp(
        lambda p, x: _operator(settings, p)[1](x, solved), (parameters, x), (tangents[0], dx)
    )
    return (x, solved, report), (dx, moved, jax.tree.map(lambda _: None, report))
