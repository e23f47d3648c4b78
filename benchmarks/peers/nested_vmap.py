"""Grid models in plain JAX: nested `vmap` over states and choices, `max`, `argmax`, and `scan` over ages."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

import econjax as ej
from benchmarks import problems
from benchmarks.accuracy import Reference, Values, nudged
from benchmarks.worker import Run, buffers_of


def _product(function: Callable[..., Any], *grids: Any) -> Any:
    for axis in reversed(range(len(grids))):
        function = jax.vmap(function, [0 if k == axis else None for k in range(len(grids))])
    return function(*grids)


def _cell(grid: Any, x: Any) -> tuple[Any, Any]:
    position = (x - grid[0]) / (grid[1] - grid[0])
    index = jnp.clip(jnp.floor(position), 0, len(grid) - 2)
    return index.astype(jnp.int32), position - index


def _run(
    ref: Reference, p: Values, objective: Any, chain: ej.Markov, states: list[Any], choices: list[Any]
) -> Run:
    """`objective(p, later, income, *states, *choices)` reads the discounted expected values `later`."""
    discount = "beta" if "beta" in p else "discount_factor"

    @jax.jit
    def solve(numbers: Values) -> Any:
        def one_age(value: Any, _: None) -> Any:
            def best(later: Any, income: Any, *state: Any) -> Any:
                trials = _product(
                    lambda *choice: objective(numbers, later, income, *state, *choice), *choices
                )
                return trials.max(), trials.argmax()

            later = numbers[discount] * jnp.tensordot(chain.transition, value, 1)
            by_income = jax.vmap(lambda *given: _product(lambda *state: best(*given, *state), *states))
            found = by_income(later, jnp.exp(chain.nodes))
            return found[0], found

        last = jnp.zeros([len(chain.nodes), *map(len, states)])
        return jax.lax.scan(one_age, last, length=p.get("n_ages") or p["n_periods"], reverse=True)[1]

    def call(nudge: float) -> Any:
        return solve(nudged(p, nudge, discount))

    return Run(call, lambda found: problems.grid_error(ref, p, found[0]), buffers=buffers_of(call))


def life_cycle(**sizes: int) -> Run:
    ref = Reference("benchmark_life_cycle")
    p = ref.p | sizes
    grid = jnp.linspace(p["asset_min"], p["asset_max"], p["n_assets"])

    def objective(p: Values, later: Any, income: Any, assets: Any, k: Any) -> Any:
        consumption = (1 + p["interest_rate"]) * assets + p["wage"] * income - grid[k]
        return jnp.where(consumption > 0, ej.crra(consumption, p["risk_aversion"]) + later[k], -jnp.inf)

    chain = ej.tauchen(
        p["n_income"],
        rho=p["income_persistence"],
        innovation_sd=p["income_shock_std"],
        n_sd=p["tauchen_width"],
    )
    return _run(ref, p, objective, chain, [grid], [jnp.arange(len(grid))])


def work_and_save(**sizes: int) -> Run:
    ref = Reference("work_and_save")
    p = ref.p | sizes
    grid = jnp.linspace(0, 50, p["n_assets"])

    def objective(p: Values, later: Any, wage: Any, assets: Any, work: Any, consumption: Any) -> Any:
        savings = p["gross_return"] * assets + work * wage + (1 - work) * p["benefit"] - consumption
        i, weight = _cell(grid, savings)
        future = (1 - weight) * later[i] + weight * later[i + 1]
        reward = ej.crra(consumption, p["crra"]) - p["work_cost"] * work
        return jnp.where(savings >= 0, reward + future, -jnp.inf)

    chain = ej.rouwenhorst(p["n_income"], rho=p["rho"], innovation_sd=p["innovation_sd"])
    return _run(
        ref, p, objective, chain, [grid], [jnp.arange(2.0), jnp.linspace(0.05, 20, p["n_consumption"])]
    )


def two_asset_grid(**sizes: int) -> Run:
    ref = Reference("two_asset_grid")
    p = ref.p | sizes
    grids = [jnp.linspace(0, 20, p["n_liquid"]), jnp.linspace(0, 40, p["n_illiquid"])]

    def objective(p: Values, later: Any, income: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
        liquid = p["liquid_return"] * a + income - c - d - p["deposit_cost"] * d**2
        illiquid = p["illiquid_return"] * b + d
        (i, u), (j, v) = map(_cell, grids, (liquid, illiquid))
        low, high = ((1 - v) * later[k, j] + v * later[k, j + 1] for k in (i, i + 1))
        total = ej.crra(c + 0.01 * b, p["crra"]) + (1 - u) * low + u * high
        return jnp.where((liquid >= 0) & (illiquid >= 0), total, -jnp.inf)

    chain = ej.rouwenhorst(p["n_income"], rho=p["rho"], innovation_sd=p["innovation_sd"])
    choices = [jnp.linspace(0.05, 6, p["n_consumption"]), jnp.linspace(-2, 2, p["n_deposit"])]
    return _run(ref, p, objective, chain, grids, choices)
