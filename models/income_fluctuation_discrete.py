"""The income fluctuation problem with an infinite horizon and savings on a grid.

V(a, y) = max over a' on the grid of u(R a + y - a') + beta E V(a', y')
"""

from typing import Any

import jax.numpy as jnp
from jax import Array

import econjax as ej


def parameters(n_income: int = 5) -> dict[str, Any]:
    income = ej.tauchen(n_income, rho=0.9, innovation_sd=0.15, n_sd=2)
    return {
        "risk_aversion": 2.0,
        "discount_factor": 0.96,
        "gross_return": 1.02,
        "income_levels": jnp.exp(income.nodes),
        "income_transition": income.transition,
    }


def consumption(assets: Array, income: Array, savings: Array, gross_return: Array) -> Array:
    return gross_return * assets + income - savings


def build(n_assets: int = 150, asset_min: float = 0.0, asset_max: float = 15.0) -> ej.Model:
    grid = ej.linear_grid(asset_min, asset_max, n_assets, bounded=True)
    save = ej.Stage(
        name="save",
        states={"assets": grid, "income": ej.Markov("income_levels", "income_transition")},
        choices={"savings": grid},
        reward=lambda consumption, risk_aversion: ej.crra(consumption, risk_aversion),
        feasible=lambda consumption: consumption > 0,
        next={"assets": "savings"},
        discount="discount_factor",
        method=ej.Monotone(state="assets", choice="savings"),
    )
    return ej.Model(save, functions=[consumption])
