"""The model of medical expenses against a dense search, which needs no concavity."""

import numpy as np
import pytest
from econjax.models import medical_expenses

import econjax as ej

AGES = range(94, 98)
PARAMS = medical_expenses.parameters(AGES, n_persistent=2) | {"floor": 8.0}
SAVINGS = np.linspace(0, 250, 25001)


def utilities(cash):
    """The utility of what is left of each level of cash after each of `SAVINGS`."""
    power = 1 - PARAMS["risk_aversion"]
    return np.maximum(cash[:, None] - SAVINGS, 1e-9) ** power / power


def savings_values():
    """The discounted value of `SAVINGS` at the first age, by health and persistent expenses."""
    p, power = PARAMS, 1 - PARAMS["risk_aversion"]
    assets, cash = p["gross_return"] * SAVINGS, np.geomspace(p["floor"], 300, 500)
    bequest = p["bequest_weight"] * (assets + p["bequest_shift"]) ** power / power
    ahead = np.broadcast_to(p["discount_factor"] * bequest, (2, 2, len(SAVINGS)))
    now = utilities(cash)
    for k in reversed(range(len(AGES) - 1)):
        living = np.zeros(ahead.shape)
        for sick, z in np.ndindex(2, 2):
            equivalent = (power * (now + ahead[sick, z]).max(1)) ** (1 / power)  # nearly linear in cash
            for draw in (-p["transitory_sd"], p["transitory_sd"]):
                bill = np.exp(p["log_expenses"].values[k + 1, sick] + float(p["persistent_nodes"][z]) + draw)
                topped_up = np.maximum(assets + p["pension"] - bill, p["floor"])
                living[sick, z] += np.interp(topped_up, cash, equivalent) ** power / power / 2
        sickness, death = p["sickness"].values[k], p["mortality"].values[k][:, None, None]
        mean = np.einsum("ih,jz,hza->ija", np.c_[1 - sickness, sickness], p["persistent_transition"], living)
        ahead = p["discount_factor"] * ((1 - death) * mean + death * bequest)
    return ahead


@pytest.mark.long
def test_values_and_consumption():
    solution = ej.solve(medical_expenses.build(AGES, n_points=1000, n_transitory=2, top=300), PARAMS)
    ahead, cash = savings_values(), np.array([8.0, 12, 20, 35, 60, 100, 200])
    for sick, z in np.ndindex(2, 2):
        at = {"age": AGES[0], "sick": sick, "persistent": PARAMS["persistent_nodes"][z], "cash": cash}
        options = utilities(cash) + ahead[sick, z]
        value, consumption = options.max(1), cash - SAVINGS[options.argmax(1)]
        np.testing.assert_allclose(solution.evaluate("consume.value", **at), value, rtol=2e-4)
        np.testing.assert_allclose(solution.evaluate("consumption", **at), consumption, rtol=3e-3)
