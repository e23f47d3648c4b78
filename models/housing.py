"""A life cycle with five states: productivity, an earnings record, a house, a mortgage and assets.

Each year a household rents or owns, picks its loan as a share of the house, and then consumes.
Earnings and the pension, which follows the record, are taxed by a progressive table. Retirees have
stages of their own, without productivity. `parameters()` gives an example calibration.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

import econjax as ej


def parameters(ages: range = range(25, 86), n_productivity: int = 3) -> dict[str, Any]:
    productivity, years = ej.rouwenhorst(n_productivity, rho=0.95, innovation_sd=0.1), np.array(ages) - 25
    return {
        "risk_aversion": 2.0,
        "discount_factor": 0.96,
        "housing_weight": 0.2,
        "bequest_weight": 10.0,
        "gross_return": 1.02,
        "mortgage_rate": 0.04,
        "upkeep": 0.015,
        "selling_cost": 0.06,
        "rent": 0.12,
        "replacement": 0.4,
        "wage": ej.by_age(0.8 * np.exp(0.03 * years - 0.0006 * years**2), ages=ages),
        "survival": ej.by_age(1 - 0.0005 * np.exp(0.085 * years), ages=ages),
        "productivity_nodes": jnp.exp(productivity.nodes),
        "productivity_transition": productivity.transition,
        "tax_incomes": [0.0, 0.3, 1.0, 2.0],
        "tax_bills": [0.0, 0.0, 0.14, 0.54],  # marginal rates of 0, 20% and 40%
    }


def equity(house: Array, loan: Array, mortgage_rate: Array) -> Array:
    return house * (1 - loan * (1 + mortgage_rate))


def outlay(
    house: Array, home: Array, new_loan: Array, selling_cost: Array, upkeep: Array, rent: Array
) -> Array:
    return home * (1 - new_loan + upkeep) + selling_cost * house * (home != house) + rent * (home == 0)


def cash_to_spend(
    assets: Array, equity: Array, outlay: Array, income: Array, tax_incomes: Array, tax_bills: Array
) -> Array:
    return assets + equity - outlay + income - ej.interpolate(tax_bills, tax_incomes, income)


def utility(consumption: Array, house: Array, housing_weight: Array, risk_aversion: Array) -> Array:
    shelter = jnp.maximum(house, 1.5)  # a rented home is as good as a house of this size
    return ej.crra(consumption ** (1 - housing_weight) * shelter**housing_weight, risk_aversion)


def bequest(assets: Array, equity: Array, bequest_weight: Array, risk_aversion: Array) -> Array:
    return bequest_weight * ej.crra(1 + assets + equity, risk_aversion)


def build(
    ages: range = range(25, 86), retirement_age: int = 65, n_assets: int = 60, n_records: int = 5
) -> ej.Model:
    houses, loans = ej.Discrete([0.0, 3.0, 5.0]), ej.Discrete([0.0, 0.4, 0.8])
    money, career = ej.log_grid(0, 25, n_assets, pivot=0.5), range(ages[0], retirement_age)
    retiree = {"record": ej.linear_grid(0, 2, n_records), "house": houses, "loan": loans}
    worker = {"productivity": ej.Markov("productivity_nodes", "productivity_transition")} | retiree

    def year(who: str, when: range, states: dict[str, Any], income: Any, **laws: Any) -> list[ej.Stage]:
        move = ej.Stage(
            name=f"{who}_move",
            ages=when,
            states=states | {"assets": money},
            choices={"home": houses, "new_loan": loans},
            feasible=lambda next_cash: next_cash > 0,
            next={"house": "home", "loan": "new_loan", "cash": cash_to_spend, **laws},
            functions={"income": income},
        )
        consume = ej.Stage(
            name=f"{who}_consume",
            ages=when,
            states=states | {"cash": money},
            choices={"consumption": ej.Interval(0, "cash")},
            reward=utility,
            next={"assets": lambda cash, consumption, gross_return: gross_return * (cash - consumption)},
            discount="discount_factor",
        )
        return [move, consume]

    def new_record(record: Array, income: Array) -> Array:
        return jnp.minimum(record + income / len(career), 2)

    retirement = range(retirement_age, ages[-1] + 1)
    return ej.Model(
        *year("worker", career, worker, lambda productivity, wage: wage * productivity, record=new_record),
        *year("retiree", retirement, retiree, lambda record, replacement: 0.25 + replacement * record),
        functions=[equity, outlay],
        ages=ages,
        survival="survival",
        bequest=bequest,
    )
