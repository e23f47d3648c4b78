"""Overlapping generations with income risk, mortality, population growth and a pay-as-you-go pension.

    c + a' = (1 + r_t) a + T_t + y,  a' >= 0,  y = (1 - tau_t) w_t h_j e in work and b_t in retirement

What is saved at one date is the capital of the next. The savings of the dead are shared out as the
transfer T, and the payroll tax tau pays for the pension b. The firm is that of `aiyagari`.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from econjax.models.aiyagari import capital_per_worker, consumption, output, wage
from jax import Array

import econjax as ej


def parameters(n_ages: int = 60, retirement_age: int = 45) -> dict[str, Any]:
    income, years = ej.rouwenhorst(3, rho=0.95, innovation_sd=0.15), np.linspace(0, 60, n_ages)
    return {
        "beta": 0.985,
        "crra": 2.0,
        "alpha": 0.33,
        "delta": 0.07,
        "tfp": 1.0,
        "population_growth": 0.01,
        "payroll_tax": 0.12,
        "retirement_age": retirement_age,
        "survival": ej.by_age(np.append(1 - 0.0005 * np.exp(0.085 * years[:-1]), 0), 0),
        "age_efficiency": ej.by_age(np.exp(0.04 * years - 0.0007 * years**2), 0),
        "income_nodes": jnp.exp(income.nodes),
        "income_transition": income.transition,
        "newborn_income_distribution": income.stationary().probabilities,
    }


def retired(age: Array, retirement_age: Array) -> Array:
    return age >= retirement_age


def work(efficiency: Array, age_efficiency: Array, retired: Array) -> Array:
    return jnp.where(retired, 0, age_efficiency * efficiency)


def income(work: Array, retired: Array, wage: Array, payroll_tax: Array, pension: Array) -> Array:
    return (1 - payroll_tax) * wage * work + retired * pension


def cash(assets: Array, income: Array, r: Array, transfer: Array) -> Array:
    return (1 + r) * assets + transfer + income


def household(n_ages: int = 60, n_points: int = 100, top: float = 150.0, pivot: float = 0.5) -> ej.Model:
    stage = ej.Stage(
        states={
            "efficiency": ej.Markov("income_nodes", "income_transition"),
            "assets": ej.log_grid(0, top, n_points, pivot=pivot),
        },
        choices={"savings": ej.Interval(0, "cash")},
        reward=lambda consumption, crra: ej.crra(consumption, crra),
        next={"assets": "savings"},
        discount="beta",
    )
    functions = [retired, work, income, cash, consumption]
    return ej.Model(stage, functions=functions, ages=range(n_ages), survival="survival")


def newborns(income_nodes: Array, newborn_income_distribution: Array) -> dict[str, Any]:
    return {"assets": 0.0, "efficiency": ej.Shock(income_nodes, newborn_income_distribution)}


def capital(previous_saving: Array, population_growth: Array) -> Array:
    return previous_saving / (1 + population_growth)


def asset_market(capital: Array, capital_per_worker: Array, labour: Array) -> Array:
    return capital - capital_per_worker * labour


def estates(transfer: Array, r: Array, previous_bequests: Array, population_growth: Array) -> Array:
    return transfer - (1 + r) * previous_bequests / (1 + population_growth)


def pension_budget(pension: Array, retirees: Array, payroll_tax: Array, wage: Array, labour: Array) -> Array:
    return payroll_tax * wage * labour - pension * retirees


def goods_market(output: Array, spending: Array, saving: Array, capital: Array, delta: Array) -> Array:
    return output - spending - (saving - (1 - delta) * capital)


def build(n_ages: int = 60, n_points: int = 100, top: float = 150.0, pivot: float = 0.5) -> ej.Economy:
    aggregates: dict[str, Any] = {"saving": "savings", "spending": "consumption", "labour": "work"}
    aggregates |= {"retirees": "retired", "bequests": lambda savings, survival: (1 - survival) * savings}
    model = household(n_ages, n_points, top, pivot)
    return ej.Economy(
        ej.Households(model, aggregates, initial=newborns, growth="population_growth"),
        functions=[capital, capital_per_worker, wage, output],
        unknowns={"r": (lambda delta: -delta, 0.04, 5.0), "transfer": 0.05, "pension": 0.5},
        conditions=[asset_market, estates, pension_budget],
        checks=[goods_market],
    )
