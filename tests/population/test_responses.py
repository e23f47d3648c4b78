"""Marginal propensities and consumption equivalents, against closed forms."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import brentq

import econjax as ej


@pytest.fixture(scope="module")
def model():
    """Two ages, and no borrowing: c = min(m, (m + income) / 2) for any concave utility."""
    stage = ej.Stage(
        states={"cash": ej.linear_grid(0, 8, 81)},
        choices={"consumption": ej.Interval(0, "cash")},
        reward=lambda utility, bonus: utility + bonus,
        next={"cash": lambda cash, consumption, income: cash - consumption + income},
    )
    return ej.Model(stage, functions={"utility": lambda consumption: jnp.log(consumption + 0.5)}, ages=[0, 1])


@pytest.fixture(scope="module")
def baseline(model):
    return ej.solve(model, {"income": 1.0, "bonus": 0.0})


@pytest.mark.slow
def test_marginal_propensities(baseline):
    panel = ej.simulate(baseline, key=0, initial={"cash": [0.0, 0.5, 0.95, 3.0]})
    np.testing.assert_allclose(panel[ej.mpc()], [[1, 1, 1, 0.5], [1] * 4], rtol=1e-3)
    exact = ej.distribution(baseline, {"cash": ej.Shock([0.5, 0.9, 3.0], [0.5, 0.25, 0.25])})
    np.testing.assert_allclose(
        exact.mean(ej.mpc(windfall=0.2)), [0.5 + 0.25 * 0.75 + 0.25 * 0.5, 1], rtol=1e-4
    )
    with pytest.raises(ej.ModelError, match="no state `wealth`"):
        exact.mean(ej.mpc(cash="wealth"))


@pytest.mark.long
def test_consumption_equivalent_without_homothetic_utility(model, baseline):
    reform = ej.solve(model, {"income": 2.0, "bonus": -0.05})

    def value(scale, income, bonus):
        return (
            0.3 * (np.log(0.5 * scale + 0.5) + np.log(income * scale + 0.5))
            + 1.4 * np.log(scale * (4 + income) / 2 + 0.5)
            + 2 * bonus
        )

    truth = brentq(lambda x: value(1 + x, 1, 0) - value(1, 2, -0.05), -0.5, 1)
    initial = {"cash": ej.Shock([0.5, 4.0], [0.3, 0.7])}
    assert ej.consumption_equivalent(baseline, reform, initial) == pytest.approx(truth, rel=1e-6)
    with pytest.raises(ej.ModelError, match="No reward reads `spending`"):
        ej.consumption_equivalent(baseline, reform, initial, consumption="spending")


@pytest.mark.parametrize("by_name", [False, pytest.param(True, marks=pytest.mark.long)])
def test_consumption_equivalent_scales_a_stages_own_utility_and_leaves_savings_alone(by_name):
    stage = ej.Stage(
        states={"cash": ej.linear_grid(0, 4, 5)},
        choices={"consumption": ej.Interval(0, "cash")},
        functions={"utility": lambda consumption: jnp.log(consumption)},
        reward=lambda utility, savings, bonus: utility + jnp.log(savings) + bonus,
        next={} if by_name else {"cash": "savings"},
        method=ej.Exhaustive(2),
    )
    keep = ej.Stage(states={"savings": ej.linear_grid(0, 4, 5)}, next={"cash": "savings"})
    functions = {"savings": lambda cash, consumption: cash - consumption}
    model = ej.Model(stage, *[keep] * by_name, functions=functions, ages=[0])
    before, after = (ej.solve(model, {"bonus": bonus}) for bonus in (0.0, 0.2))
    assert ej.consumption_equivalent(before, after, {"cash": 2.0}) == pytest.approx(np.expm1(0.2), rel=1e-6)
