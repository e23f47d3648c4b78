"""Job search with separations (McCall, 1970).

    U = E max{W(w), u(benefit) + beta U},  W(w) = u(w) + beta ((1 - separation) W(w) + separation U)

The offer is seen before the choice, so one stage draws it and a stage without states decides.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

import econjax as ej


def parameters(n_offers: int = 60) -> dict[str, Any]:
    log_wages = np.linspace(-1, 1, n_offers)
    density = np.exp(-((log_wages / 0.3) ** 2) / 2)
    return {
        "discount_factor": 0.99,
        "risk_aversion": 2.0,
        "benefit": 0.4,
        "separation": 0.03,
        "wages": np.exp(log_wages),
        "offer_probabilities": density / density.sum(),
    }


def job_loss(separation: Array) -> ej.Shock:
    return ej.Shock([0, 1], jnp.array([1 - separation, separation]))


def build() -> ej.Model:
    search = ej.Stage(name="search", shocks={"offer": ej.Shock("wages", "offer_probabilities")})
    decide = ej.Stage(
        name="decide",
        choices={"accept": ej.Discrete([0, 1])},
        reward=lambda accept, benefit, risk_aversion: (1 - accept) * ej.crra(benefit, risk_aversion),
        next={"wage": "offer"},
        discount=lambda accept, discount_factor: jnp.where(accept, 1, discount_factor),  # work starts at once
        then={"accept": {0: "search", 1: "work"}},
    )
    work = ej.Stage(
        name="work",
        states={"wage": ej.Discrete("wages")},
        shocks={"laid_off": job_loss},
        reward=lambda wage, risk_aversion: ej.crra(wage, risk_aversion),
        discount="discount_factor",
        then={"laid_off": {0: "work", 1: "search"}},
    )
    return ej.Model(search, decide, work)
