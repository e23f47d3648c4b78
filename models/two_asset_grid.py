"""A liquid and an illiquid asset, with consumption and deposits chosen on grids.

V_t(z, a, b) = max u(c + 0.01 b) + beta E V_{t+1}(z', a', b')
a' = R_a a + exp(z) - c - d - cost d^2 >= 0,  b' = R_b b + d >= 0
"""

import jax.numpy as jnp
from jax import Array

import econjax as ej

PARAMS = {
    "rho": 0.9,
    "innovation_sd": 0.1,
    "crra": 2.5,
    "beta": 0.96,
    "liquid_return": 1.01,
    "illiquid_return": 1.04,
    "deposit_cost": 0.05,
}


def next_liquid(
    liquid: Array,
    log_income: Array,
    consumption: Array,
    deposit: Array,
    liquid_return: Array,
    deposit_cost: Array,
) -> Array:
    return liquid_return * liquid + jnp.exp(log_income) - consumption - deposit - deposit_cost * deposit**2


def next_illiquid(illiquid: Array, deposit: Array, illiquid_return: Array) -> Array:
    return illiquid_return * illiquid + deposit


def build(
    n_liquid: int = 40,
    n_illiquid: int = 32,
    n_income: int = 5,
    n_consumption: int = 24,
    n_deposit: int = 20,
    n_ages: int = 10,
) -> ej.Model:
    stage = ej.Stage(
        name="allocate",
        states={
            "log_income": lambda rho, innovation_sd: ej.rouwenhorst(
                n_income, rho=rho, innovation_sd=innovation_sd
            ),
            "liquid": ej.linear_grid(0, 20, n_liquid),
            "illiquid": ej.linear_grid(0, 40, n_illiquid),
        },
        choices={
            "consumption": ej.linear_grid(0.05, 6, n_consumption),
            "deposit": ej.linear_grid(-2, 2, n_deposit),
        },
        reward=lambda consumption, illiquid, crra: ej.crra(consumption + 0.01 * illiquid, crra),
        feasible=lambda next_liquid, next_illiquid: (next_liquid >= 0) & (next_illiquid >= 0),
        next={"liquid": next_liquid, "illiquid": next_illiquid},
        discount="beta",
    )
    return ej.Model(stage, ages=range(n_ages))
