"""Durable goods with a cost of adjusting (Druedahl, 2021).

A household keeps its durable stock, or sells it at a loss and buys a new one. Either way it then
chooses consumption, so buying is a small search on top of the consumption stage, which EGM solves.
"""

from typing import Any

from econjax.models import buffer_stock
from jax import Array

import econjax as ej


def parameters() -> dict[str, Any]:
    permanent, transitory = ej.lognormal(5, log_sd=0.1), ej.lognormal(5, log_sd=0.1)
    return {
        "discount_factor": 0.965,
        "risk_aversion": 2.0,
        "nondurable_weight": 0.9,
        "durable_floor": 0.01,
        "gross_return": 1.03,
        "adjustment_cost": 0.1,
        "depreciation": 0.15,
        "permanent_nodes": permanent.nodes,
        "permanent_probabilities": permanent.probabilities,
        "transitory_nodes": transitory.nodes,
        "transitory_probabilities": transitory.probabilities,
    }


def utility(
    consumption: Array, durables: Array, nondurable_weight: Array, durable_floor: Array, risk_aversion: Array
) -> Array:
    bundle = consumption**nondurable_weight * (durables + durable_floor) ** (1 - nondurable_weight)
    return ej.crra(bundle, risk_aversion)


def cash_tomorrow(
    savings: Array, next_permanent_income: Array, transitory: Array, gross_return: Array
) -> Array:
    return gross_return * savings + next_permanent_income * transitory


def build(
    n_periods: int = 5, n_income: int = 15, n_durables: int = 50, n_cash: int = 80, top: float = 16.0
) -> ej.Model:
    income = {"permanent_income": ej.log_grid(0.3, 3.3, n_income)}
    owner = income | {"durables": ej.log_grid(0, top / 2, n_durables, pivot=0.3)}
    money = ej.log_grid(0, top, n_cash, pivot=1.0)
    decide = ej.Stage(
        name="decide",
        states=owner | {"cash": money},
        choices={"adjust": ej.Discrete([0, 1])},
        next={"wealth": lambda cash, durables, adjustment_cost: cash + (1 - adjustment_cost) * durables},
        then={"adjust": {0: "consume", 1: "buy"}},
    )
    buy = ej.Stage(
        name="buy",
        states=income | {"wealth": money},
        choices={"new_stock": ej.Interval(0, "wealth")},
        next={"durables": "new_stock", "cash": lambda wealth, new_stock: wealth - new_stock},
    )
    consume = ej.Stage(
        name="consume",
        states=owner | {"cash": money},
        choices={"consumption": ej.Interval(0, "cash")},
        reward=utility,
        next={"savings": lambda cash, consumption: cash - consumption},
    )
    earn = ej.Stage(
        name="earn",
        states=owner | {"savings": money},
        shocks=buffer_stock.INCOME_SHOCKS,
        next={
            "permanent_income": lambda permanent_income, permanent: permanent_income * permanent,
            "durables": lambda durables, depreciation: (1 - depreciation) * durables,
            "cash": cash_tomorrow,
        },
        discount="discount_factor",
    )
    return ej.Model(decide, buy, consume, earn, ages=range(n_periods))
