"""The life-cycle benchmark of Fernandez-Villaverde and Zarruk Valencia.

    V_t(a, z) = max over a' on the grid of u((1 + r) a + w exp(z) - a') + beta E V_{t+1}(a', z')

Run it with `python -m econjax.models.benchmark_life_cycle`.
"""

import argparse
import time

import jax
import jax.numpy as jnp
from jax import Array

import econjax as ej

PARAMS = {
    "risk_aversion": 2.0,
    "discount_factor": 0.97,
    "interest_rate": 0.07,
    "wage": 5.0,
    "income_persistence": 0.99,
    "income_shock_std": 0.02058,
    "tauchen_width": 1.5,
}


def consumption(assets: Array, log_income: Array, savings: Array, interest_rate: Array, wage: Array) -> Array:
    return (1 + interest_rate) * assets + wage * jnp.exp(log_income) - savings


def build(
    n_periods: int = 10,
    n_assets: int = 1500,
    n_income: int = 15,
    asset_min: float = 0.1,
    asset_max: float = 4.0,
    monotone: bool = False,
) -> ej.Model:
    def income(income_persistence: Array, income_shock_std: Array, tauchen_width: Array) -> ej.Markov:
        return ej.tauchen(
            n_income, rho=income_persistence, innovation_sd=income_shock_std, n_sd=tauchen_width
        )

    grid = ej.linear_grid(asset_min, asset_max, n_assets, bounded=True)
    save = ej.Stage(
        name="save",
        states={"assets": grid, "log_income": income},
        choices={"savings": grid},
        reward=lambda consumption, risk_aversion: ej.crra(consumption, risk_aversion),
        feasible=lambda consumption: consumption > 0,
        next={"assets": "savings"},
        discount="discount_factor",
        method=ej.Monotone(state="assets", choice="savings") if monotone else ej.Exhaustive(),
    )
    return ej.Model(save, functions=[consumption], ages=range(n_periods))


def main() -> None:
    parser = argparse.ArgumentParser(description="Solve the life-cycle benchmark.")
    parser.add_argument("--assets", type=int, default=1500, help="the number of asset points")
    parser.add_argument("--monotone", action="store_true", help="use monotone search, not exhaustive")
    options = parser.parse_args()
    model = build(n_assets=options.assets, monotone=options.monotone)
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        solution = jax.block_until_ready(ej.solve(model, PARAMS))
        seconds.append(time.perf_counter() - start)
    ej.explain(model, PARAMS)
    poorest = solution.to_xarray()[["value", "savings"]].isel(assets=0, log_income=[0, 7, 14]).sel(age=0)
    print("\nAt age 0, with the least assets:")
    print(poorest.to_pandas()[["value", "savings"]].to_string(float_format="{:.8f}".format))
    print(f"\nTime: {seconds[0]:.3f} s for the first call, which compiles, and {seconds[1]:.3f} s after that")


if __name__ == "__main__":
    main()
