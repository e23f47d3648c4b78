"""Carroll's buffer-stock life cycle, with everything divided by permanent income.

    v_t(m) = max u(c) + beta S_t E[(G_t psi)^(1 - s) v_{t+1}(m')],  m' = R (m - c) / (G_t psi) + theta

Shocks stop at retirement. `parameters()` gives an example calibration.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

import econjax as ej


def income_risk(
    unemployment: float = 0.05, benefit: float = 0.3, log_sd: float = 0.1, n: int = 7
) -> dict[str, Any]:
    """Lognormal shocks with mean one. The transitory one also brings unemployment."""
    permanent = ej.lognormal(n, log_sd=log_sd)
    employed = ej.lognormal(n, log_sd=log_sd, mean=(1 - unemployment * benefit) / (1 - unemployment))
    return {
        "permanent_nodes": permanent.nodes,
        "permanent_probabilities": permanent.probabilities,
        "transitory_nodes": np.append(benefit, employed.nodes),
        "transitory_probabilities": np.append(
            unemployment, (1 - unemployment) * np.asarray(employed.probabilities)
        ),
    }


def parameters(ages: range = range(65), retirement_age: int = 40) -> dict[str, Any]:
    years, working = np.arange(len(ages) - 1), retirement_age - ages[0] - 1
    growth = np.where(years < working, 1.04 - 0.045 * years / working, np.where(years == working, 0.7, 1))
    return income_risk() | {
        "risk_aversion": 2.0,
        "discount_factor": 0.96,
        "gross_return": 1.03,
        "retirement_age": retirement_age,
        "income_growth": ej.by_age(growth, ages[0]),
        "survival": ej.by_age(1 - 0.001 * 110 ** (years / len(years)), ages[0]),
    }


def growth(age: Array, permanent: Array, income_growth: Array, retirement_age: Array) -> Array:
    return income_growth * jnp.where(age + 1 < retirement_age, permanent, 1)


def income(age: Array, transitory: Array, retirement_age: Array) -> Array:
    return jnp.where(age + 1 < retirement_age, transitory, 1)


def discount(discount_factor: Array, growth: Array, risk_aversion: Array) -> Array:
    return discount_factor * growth ** (1 - risk_aversion)


INCOME_SHOCKS = {
    "permanent": ej.Shock("permanent_nodes", "permanent_probabilities"),
    "transitory": ej.Shock("transitory_nodes", "transitory_probabilities"),
}


def consume(grid: ej.Grid) -> ej.Stage:
    """Split cash between consumption and savings."""
    return ej.Stage(
        name="consume",
        states={"cash": grid},
        choices={"consumption": ej.Interval(0, "cash")},
        reward=lambda consumption, risk_aversion: ej.crra(consumption, risk_aversion),
        next={"savings": lambda cash, consumption: cash - consumption},
    )


def earn(grid: ej.Grid) -> ej.Stage:
    """Carry savings into the next age, and receive its income."""
    return ej.Stage(
        name="earn",
        states={"savings": grid},
        shocks=INCOME_SHOCKS,
        next={"cash": lambda savings, gross_return, growth, income: gross_return * savings / growth + income},
        discount=discount,
    )


def build(ages: range = range(65), n_points: int = 200, top: float = 100.0) -> ej.Model:
    grid = ej.log_grid(0, top, n_points, pivot=0.2)
    return ej.Model(consume(grid), earn(grid), functions=[growth, income], ages=ages, survival="survival")
