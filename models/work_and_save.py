"""Work or not, and how much to consume, with persistent wages.

V_t(z, a) = max u(c) - work_cost d + beta E V_{t+1}(z', a'),  a' = R a + d exp(z) + (1 - d) benefit - c >= 0
"""

import jax.numpy as jnp
from jax import Array

import econjax as ej

PARAMS = {
    "rho": 0.95,
    "innovation_sd": 0.15,
    "crra": 2.0,
    "beta": 0.96,
    "gross_return": 1.03,
    "benefit": 0.3,
    "work_cost": 0.3,
}


def cash(assets: Array, log_wage: Array, work: Array, gross_return: Array, benefit: Array) -> Array:
    return gross_return * assets + work * jnp.exp(log_wage) + (1 - work) * benefit


def savings(cash: Array, consumption: Array) -> Array:
    return cash - consumption


def utility(consumption: Array, work: Array, crra: Array, work_cost: Array) -> Array:
    return ej.crra(consumption, crra) - work_cost * work


def build(
    n_assets: int = 500, n_consumption: int | None = 500, n_income: int = 7, n_ages: int = 20
) -> ej.Model:
    """With `n_consumption=None`, consumption is continuous and the model is solved by EGM."""
    consumption = ej.linear_grid(0.05, 20, n_consumption) if n_consumption else ej.Interval(0, "cash")
    stage = ej.Stage(
        name="live",
        states={
            "log_wage": lambda rho, innovation_sd: ej.rouwenhorst(
                n_income, rho=rho, innovation_sd=innovation_sd
            ),
            "assets": ej.linear_grid(0, 50, n_assets),
        },
        choices={"work": ej.Discrete([0, 1]), "consumption": consumption},
        reward=utility,
        feasible=[lambda savings: savings >= 0] if n_consumption else [],
        next={"assets": "savings"},
        discount="beta",
    )
    return ej.Model(stage, functions=[cash, savings], ages=range(n_ages))
