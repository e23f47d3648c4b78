"""Models on fixed grids, at the reference's sizes unless others are given, and interpolation."""

from typing import Any

import jax
import jax.numpy as jnp
from econjax.models import benchmark_life_cycle, income_fluctuation_discrete, two_asset_grid, work_and_save

import econjax as ej
from benchmarks import problems
from benchmarks.accuracy import Reference, Values, nudged
from benchmarks.worker import Run, buffers_of


def _run(ref: Reference, p: Values, model: ej.Model, discount: str, axes: tuple[str, ...]) -> Run:
    def call(nudge: float) -> ej.Solution:
        return ej.solve(model, nudged(p, nudge, discount))

    def error(solution: ej.Solution) -> float | None:
        return problems.grid_error(ref, p, solution.to_xarray()["value"].transpose("age", *axes))

    return Run(call, error, buffers=buffers_of(call))


def life_cycle(monotone: bool = False, **sizes: int) -> Run:
    ref = Reference("benchmark_life_cycle")
    p = ref.p | sizes
    model = benchmark_life_cycle.build(p["n_periods"], p["n_assets"], p["n_income"], monotone=monotone)
    return _run(ref, p, model, "discount_factor", ("log_income", "assets"))


def work(**sizes: int | None) -> Run:
    ref = Reference("work_and_save")
    p = ref.p | sizes
    return _run(ref, p, work_and_save.build(**_sizes(p)), "beta", ("log_wage", "assets"))


def two_assets(**sizes: int) -> Run:
    ref = Reference("two_asset_grid")
    p = ref.p | sizes
    return _run(ref, p, two_asset_grid.build(**_sizes(p)), "beta", ("log_income", "liquid", "illiquid"))


def _sizes(p: Values) -> Values:
    return {name: value for name, value in p.items() if name.startswith("n_")}


def income_fluctuation() -> Run:
    ref = Reference("income_fluctuation_discrete")
    model = income_fluctuation_discrete.build(ref.p["n_assets"], ref.p["asset_min"], ref.p["asset_max"])

    def error(solution: ej.Solution) -> float:
        nodes = solution.to_xarray().isel(assets=ref.at["asset_index"], income=ref.at["income_index"])
        return ref.error(value=nodes["value"], next_assets=nodes["savings"])

    return Run(lambda nudge: ej.solve(model, nudged(ref.p, nudge)), error)


def simulation(people: int, **sizes: int) -> Run:
    solution = ej.solve(work_and_save.build(**sizes), work_and_save.PARAMS)

    def call(nudge: float) -> Any:
        key, initial = jax.random.key(round(1e6 * nudge)), {"assets": 1.0, "log_wage": 0.0}
        return ej.simulate(solution, people, key=key, initial=initial)["assets"]

    return Run(call)


def interpolation(dimensions: int, points: int, ordered: bool = False) -> Run:
    table, grids, where, error = problems.interpolation(dimensions, points, ordered)
    values, point = jnp.asarray(table), tuple(map(jnp.asarray, where))
    return Run(lambda nudge: ej.interpolate(values + nudge, grids, point), error)
