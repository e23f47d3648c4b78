"""Saving in old age against medical expenses (De Nardi, French and Jones, 2010).

    V_t(h, z, x) = max u(c) + beta E[s_t(h) V_{t+1}(h', z', x') + (1 - s_t(h)) bequest(a')]
    a' = R (x - c),  x' = max(a' + pension - expenses_{t+1}(h', z', e'), floor)

Health h moves survival and expenses. Transfers top cash up to the floor, which takes away the reward
to saving a little, so values are not concave. `parameters()` gives an example calibration.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

import econjax as ej


def parameters(ages: range = range(70, 101), n_persistent: int = 5) -> dict[str, Any]:
    """Money is in thousands a year. Tables by age have an entry for good health and one for bad."""
    years = np.array(ages)[:, None] - 70
    persistent = ej.rouwenhorst(n_persistent, rho=0.92, innovation_sd=0.22)
    return {
        "risk_aversion": 3.8,
        "discount_factor": 0.97,
        "gross_return": 1.02,
        "pension": 15.0,
        "floor": 2.7,
        "bequest_weight": 2400.0,
        "bequest_shift": 270.0,
        "persistent_nodes": persistent.nodes,
        "persistent_transition": persistent.transition,
        "transitory_sd": 0.6,
        "log_expenses": ej.by_age([0.0, 0.5] + 0.07 * years, ages=ages),
        "mortality": ej.by_age([0.015, 0.04] * np.exp(0.085 * years), ages=ages),
        "sickness": ej.by_age([0.1, 0.75] + 0.005 * years, ages=ages),
    }


def expenses(sick: Array, persistent: Array, transitory: Array, log_expenses: Array) -> Array:
    return jnp.exp(log_expenses[sick] + persistent + transitory)


def resources(assets: Array, expenses: Array, pension: Array) -> Array:
    return assets + pension - expenses


def transfer(resources: Array, floor: Array) -> Array:
    return jnp.maximum(floor - resources, 0)


def bequest(assets: Array, bequest_weight: Array, bequest_shift: Array, risk_aversion: Array) -> Array:
    return bequest_weight * ej.crra(assets + bequest_shift, risk_aversion)


def build(
    ages: range = range(70, 101), n_points: int = 200, n_transitory: int = 5, top: float = 1000.0
) -> ej.Model:
    grid = ej.log_grid(0, top, n_points, pivot=10.0)
    health = {
        "sick": ej.Discrete([0, 1]),
        "persistent": ej.Markov("persistent_nodes", "persistent_transition"),
    }
    pay = ej.Stage(
        name="pay",
        states=health | {"assets": grid},
        shocks={"transitory": lambda transitory_sd: ej.normal(n_transitory, sd=transitory_sd)},
        next={"cash": lambda resources, transfer: resources + transfer},
    )
    consume = ej.Stage(
        name="consume",
        states=health | {"cash": grid},
        choices={"consumption": ej.Interval(0, "cash")},
        reward=lambda consumption, risk_aversion: ej.crra(consumption, risk_aversion),
        next={
            "assets": lambda cash, consumption, gross_return: gross_return * (cash - consumption),
            "sick": ej.Lottery(lambda sick, sickness: jnp.array([1 - sickness[sick], sickness[sick]])),
        },
        discount="discount_factor",
    )
    return ej.Model(
        pay,
        consume,
        functions=[expenses, resources, transfer],
        ages=ages,
        survival=lambda sick, mortality: 1 - mortality[sick],
        bequest=bequest,
    )
