"""Sovereign default (Arellano, 2008).

    V(y, b) = max{V_repay(y, b), V_default(y)}
    V_repay(y, b) = max u(y - b + q(y, b') b') + beta E V(y', b'),  q = (1 - E default(y', b')) / (1 + r)
    V_default(y) = u(min(y, cap)) + beta E[reentry V(y', 0) + (1 - reentry) V_default(y')]

Lenders price the government's own next choice, which `expected_default` reads.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

import econjax as ej


def parameters(n_output: int = 21) -> dict[str, Any]:
    output = ej.tauchen(n_output, rho=0.945, innovation_sd=0.025)
    return {
        "discount_factor": 0.953,
        "risk_aversion": 2.0,
        "interest_rate": 0.017,
        "reentry": 0.282,
        "output_cap": 0.969,
        "output_levels": jnp.exp(output.nodes),
        "output_transition": output.transition,
    }


def price(expected_default: Array, interest_rate: Array) -> Array:
    return (1 - expected_default) / (1 + interest_rate)


def consumption(output: Array, debt: Array, new_debt: Array, price: Array) -> Array:
    return output - debt + price * new_debt


def autarky_utility(output: Array, output_cap: Array, risk_aversion: Array) -> Array:
    return ej.crra(jnp.minimum(output, output_cap), risk_aversion)


def build(n_debt: int = 101, top: float = 0.4) -> ej.Model:
    """Debt runs from -top / 4, which is saving, to `top`. Zero is a point if 5 divides `n_debt` - 1."""
    output = {"output": ej.Markov("output_levels", "output_transition")}
    debt = ej.Grid(np.linspace(-top / 4, top, n_debt), bounded=True)
    decide = ej.Stage(
        name="decide",
        states=output | {"debt": debt},
        choices={"default": ej.Discrete([0, 1])},
        then={"default": {0: "borrow", 1: "autarky"}},
    )
    borrow = ej.Stage(
        name="borrow",
        states=output | {"debt": debt},
        choices={"new_debt": debt},
        reward=lambda consumption, risk_aversion: ej.crra(consumption, risk_aversion),
        feasible=lambda consumption: consumption > 0,
        next={"debt": "new_debt"},
        discount="discount_factor",
        then="decide",
    )
    autarky = ej.Stage(
        name="autarky",
        states=output,
        shocks={"forgiven": lambda reentry: ej.Shock([0, 1], jnp.array([1 - reentry, reentry]))},
        reward=autarky_utility,
        next={"debt": 0.0},
        discount="discount_factor",
        then={"forgiven": {0: "autarky", 1: "decide"}},
    )
    return ej.Model(decide, borrow, autarky, functions=[price, consumption])
