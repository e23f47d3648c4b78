"""Rust's (1987) bus engines: keep or replace, with logit taste shocks, estimated through the fixed point.

    V(x) = log(exp(-cost_scale theta x + beta EV(x)) + exp(-RC + beta EV(0)))
    EV(x) = sum_k p_k V(min(x + k, N - 1))

x is the mileage since the last replacement, in bins, and k the bins driven in a month.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

import econjax as ej


def parameters() -> dict[str, Any]:
    return {
        "beta": 0.9999,
        "cost_scale": 0.001,
        "increment_probabilities": np.array([0.3919, 0.5953, 0.0128]),
        "replacement_cost": 10.0,
        "maintenance_cost": 2.5,
    }


def payoff(
    mileage: Array, replace: Array, replacement_cost: Array, maintenance_cost: Array, cost_scale: Array
) -> Array:
    return -jnp.where(replace, replacement_cost, cost_scale * maintenance_cost * mileage)


def driving(increment_probabilities: Array) -> ej.Shock:
    return ej.Shock(np.arange(len(increment_probabilities)), increment_probabilities)


def build(n_bins: int = 90) -> ej.Model:
    def next_mileage(mileage: Array, replace: Array, driven: Array) -> Array:
        return jnp.minimum((1 - replace) * mileage + driven, n_bins - 1)

    month = ej.Stage(
        name="month",
        states={"mileage": ej.Discrete(np.arange(n_bins))},
        choices={"replace": ej.Discrete([0, 1], taste_scale=1.0)},
        shocks={"driven": driving},
        reward=payoff,
        next={"mileage": next_mileage},
        discount="beta",
    )
    return ej.Model(month)


def estimate(model: ej.Model, params: dict[str, Any], counts: Any, **options: Any) -> ej.LikelihoodFit:
    """Estimate both costs from rows of (mileage bin, months kept, months replaced), starting at `params`."""
    counts = np.asarray(counts)

    def log_likelihood(params: dict[str, Any]) -> Array:
        return jnp.log(ej.solve(model, params).probabilities("replace", mileage=counts[:, 0]))

    free = ["replacement_cost", "maintenance_cost"]
    return ej.maximum_likelihood(log_likelihood, params, free=free, weights=counts[:, 1:], **options)
