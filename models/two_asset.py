"""The two-asset household of Auclert, Bardoczy, Rognlie and Straub (2021), at constant prices.

    c + b' + a' + Psi = z + (1 + r_b) b + (1 + r_a) a,  b' >= 0,  a' >= 0
    Psi = chi1 / chi2 |d / ((1 + r_a) a + chi0)|^chi2 ((1 + r_a) a + chi0),  d = a' - (1 + r_a) a

The household first chooses its illiquid holding a', and then splits the cash that is left.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array

import econjax as ej


def parameters() -> dict[str, Any]:
    income = ej.rouwenhorst(3, rho=0.85, innovation_sd=0.42)
    levels = jnp.exp(income.nodes)
    return {
        "beta": 0.9,
        "crra": 2.0,
        "r_liquid": 0.02,
        "r_illiquid": 0.05,
        "chi0": 0.25,
        "chi1": 2.0,
        "chi2": 2.0,
        "income_nodes": levels / (levels @ income.stationary().probabilities),
        "income_transition": income.transition,
    }


def deposit(illiquid: Array, kept: Array, r_illiquid: Array) -> Array:
    return kept - (1 + r_illiquid) * illiquid


def adjustment_cost(
    deposit: Array, illiquid: Array, r_illiquid: Array, chi0: Array, chi1: Array, chi2: Array
) -> Array:
    base = (1 + r_illiquid) * illiquid + chi0
    return chi1 / chi2 * base * jnp.exp(chi2 / 2 * jnp.log((deposit / base) ** 2 + 1e-30))


def resources(income: Array, liquid: Array, r_liquid: Array) -> Array:
    return income + (1 + r_liquid) * liquid


def build(
    n_liquid: int = 40, n_illiquid: int = 40, top_liquid: float = 40.0, top_illiquid: float = 80.0
) -> ej.Model:
    income = {"income": ej.Markov("income_nodes", "income_transition")}
    illiquid = ej.log_grid(0, top_illiquid, n_illiquid, pivot=0.5)
    invest = ej.Stage(
        name="invest",
        states=income | {"illiquid": illiquid, "liquid": ej.log_grid(0, top_liquid, n_liquid, pivot=0.25)},
        choices={
            "kept": ej.Interval(
                0, lambda resources, illiquid, r_illiquid: resources + (1 + r_illiquid) * illiquid
            )
        },
        next={
            "illiquid": "kept",
            "cash": lambda resources, deposit, adjustment_cost: resources - deposit - adjustment_cost,
        },
        method=ej.Exhaustive(points=16),
    )
    consume = ej.Stage(
        name="consume",
        states=income
        | {"illiquid": illiquid, "cash": ej.log_grid(0, 1.5 * top_liquid, 2 * n_liquid, pivot=0.5)},
        choices={"consumption": ej.Interval(0, "cash")},
        reward=lambda consumption, crra: ej.crra(consumption, crra),
        next={"liquid": lambda cash, consumption: cash - consumption},
        discount="beta",
    )
    return ej.Model(invest, consume, functions=[deposit, adjustment_cost, resources])
