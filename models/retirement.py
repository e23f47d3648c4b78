"""Consumption and retirement (Iskhakov, Jorgensen, Rust and Schjerning, 2017).

A worker chooses consumption and whether to work, which costs utility now and pays next period.
Retirement is for good. The option to retire makes values kinked and consumption jump; taste shocks
smooth both, and a `taste_shock_scale` of 0 turns them off.
"""

from typing import Any

import numpy as np
from jax import Array

import econjax as ej


def parameters(n_periods: int = 20) -> dict[str, Any]:
    income, years = ej.lognormal(7, log_sd=0.25), np.arange(n_periods - 1)
    return {
        "risk_aversion": 1.95,
        "discount_factor": 0.95,
        "gross_return": 1.04,
        "work_disutility": 0.35,
        "taste_shock_scale": 0.05,
        "wage": ej.by_age(4.26 * np.exp(0.03 * years - 0.0006 * years**2), 0),
        "income_nodes": income.nodes,
        "income_probabilities": income.probabilities,
    }


def utility(consumption: Array, work: Array, risk_aversion: Array, work_disutility: Array) -> Array:
    return ej.crra(consumption, risk_aversion) - ej.crra(1.0, risk_aversion) - work_disutility * work


def cash_tomorrow(savings: Array, worker: Array, income: Array, gross_return: Array, wage: Array) -> Array:
    return gross_return * savings + worker * wage * income


def build(n_periods: int = 20, n_points: int = 500, top: float = 150.0) -> ej.Model:
    grid, status = ej.log_grid(0, top, n_points, pivot=top / 5), ej.Discrete([0, 1])
    decide = ej.Stage(
        name="decide",
        states={"worker": status, "cash": grid},
        choices={
            "work": ej.Discrete([0, 1], taste_scale="taste_shock_scale"),
            "consumption": ej.Interval(0, "cash"),
        },
        feasible=lambda work, worker: work <= worker,
        reward=utility,
        next={"worker": "work", "savings": lambda cash, consumption: cash - consumption},
    )
    earn = ej.Stage(
        name="earn",
        states={"worker": status, "savings": grid},
        shocks={"income": ej.Shock("income_nodes", "income_probabilities")},
        next={"cash": cash_tomorrow},
        discount="discount_factor",
    )
    return ej.Model(decide, earn, ages=range(n_periods))
