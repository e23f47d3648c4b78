"""`buffer_stock` with a risky asset: consume, choose the risky share, and then earn.

    m' = (R + w (R_risky - R)) (m - c) / (G_t psi) + theta,  0 <= w <= 1

The return is drawn in one stage and income in the next, so the search over the share averages over
a few returns, not over every combination of returns and incomes.
"""

from typing import Any

from econjax.models import buffer_stock
from jax import Array

import econjax as ej


def parameters(ages: range = range(45), retirement_age: int = 30) -> dict[str, Any]:
    risky = ej.lognormal(5, mean=1.06, log_sd=0.18)
    return buffer_stock.parameters(ages, retirement_age) | {
        "risk_aversion": 5.0,
        "discount_factor": 0.95,
        "gross_return": 1.02,
        "risky_return_nodes": risky.nodes,
        "risky_return_probabilities": risky.probabilities,
    }


def payoff(savings: Array, risky_share: Array, risky_return: Array, gross_return: Array) -> Array:
    return (gross_return + risky_share * (risky_return - gross_return)) * savings


def build(ages: range = range(45), n_points: int = 200, top: float = 400.0) -> ej.Model:
    grid = ej.log_grid(0, top, n_points, pivot=0.2)
    invest = ej.Stage(
        name="invest",
        states={"savings": grid},
        choices={"risky_share": ej.Interval(0, 1)},
        shocks={"risky_return": ej.Shock("risky_return_nodes", "risky_return_probabilities")},
        next={"wealth": payoff},
        method=ej.Exhaustive(points=4),  # the objective is concave in the share
    )
    earn = ej.Stage(
        name="earn",
        states={"wealth": grid},
        shocks=buffer_stock.INCOME_SHOCKS,
        next={"cash": lambda wealth, growth, income: wealth / growth + income},
        discount=buffer_stock.discount,
    )
    functions = [buffer_stock.growth, buffer_stock.income]
    return ej.Model(
        buffer_stock.consume(grid), invest, earn, functions=functions, ages=ages, survival="survival"
    )
