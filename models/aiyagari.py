"""Aiyagari (1994): households insure themselves against income risk by holding the economy's capital.

    c + a' = (1 + r_t) a + w_t e,  a' >= borrowing_limit
    r_t = alpha Z_t (K_{t-1} / L)^(alpha - 1) - delta,  w_t = (1 - alpha) Z_t (K_{t-1} / L)^alpha

K_t is the mean of a' chosen at t, and L the mean of e. The unknown is the interest rate.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array

import econjax as ej


def parameters(crra: Any = 3.0, rho: Any = 0.6, sigma: Any = 0.4) -> dict[str, Any]:
    """A cell of the paper's Table II: log efficiency has autocorrelation `rho` and deviation `sigma`."""
    income = ej.tauchen(7, rho=rho, innovation_sd=sigma * (1 - rho**2) ** 0.5)
    levels = jnp.exp(income.nodes)
    return {
        "beta": 0.96,
        "crra": crra,
        "alpha": 0.36,
        "delta": 0.08,
        "tfp": 1.0,
        "borrowing_limit": 0.0,
        "income_nodes": levels / (levels @ income.stationary().probabilities),
        "income_transition": income.transition,
    }


def cash(assets: Array, efficiency: Array, r: Array, wage: Array) -> Array:
    return (1 + r) * assets + wage * efficiency


def consumption(cash: Array, savings: Array) -> Array:
    return cash - savings


def household(n_points: int = 50, top: float = 300.0, pivot: float = 0.5) -> ej.Model:
    stage = ej.Stage(
        states={
            "efficiency": ej.Markov("income_nodes", "income_transition"),
            "assets": lambda borrowing_limit: ej.log_grid(borrowing_limit, top, n_points, pivot=pivot),
        },
        choices={"savings": ej.Interval("borrowing_limit", "cash")},
        reward=lambda consumption, crra: ej.crra(consumption, crra),
        next={"assets": "savings"},
        discount="beta",
    )
    return ej.Model(stage, functions=[cash, consumption])


def labour(income_nodes: Array, income_transition: Array) -> Array:
    return income_nodes @ ej.Markov(income_nodes, income_transition).stationary().probabilities


def capital_per_worker(r: Array, tfp: Array, alpha: Array, delta: Array) -> Array:
    return (alpha * tfp / (r + delta)) ** (1 / (1 - alpha))


def wage(capital_per_worker: Array, tfp: Array, alpha: Array) -> Array:
    return (1 - alpha) * tfp * capital_per_worker**alpha


def output(capital_per_worker: Array, labour: Array, tfp: Array, alpha: Array) -> Array:
    return tfp * capital_per_worker**alpha * labour


def asset_market(previous_capital: Array, capital_per_worker: Array, labour: Array) -> Array:
    return previous_capital - capital_per_worker * labour


def goods_market(
    output: Array, spending: Array, capital: Array, previous_capital: Array, delta: Array
) -> Array:
    return output - spending - (capital - (1 - delta) * previous_capital)


def build(n_points: int = 50, refine: int = 6, top: float = 300.0, pivot: float = 0.5) -> ej.Economy:
    aggregates = {"capital": "savings", "spending": "consumption"}
    return ej.Economy(
        ej.Households(household(n_points, top, pivot), aggregates, refine=refine),
        functions=[labour, capital_per_worker, wage, output],
        unknowns={"r": (lambda delta: -delta, lambda beta: 0.6 * (1 / beta - 1), lambda beta: 1 / beta - 1)},
        conditions=[asset_market],
        checks=[goods_market],
    )
