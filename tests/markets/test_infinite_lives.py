"""Aiyagari's economy."""

import jax
import numpy as np
import pytest
from econjax.models import aiyagari
from numpy.testing import assert_allclose

import econjax as ej
from econjax.markets import fake_news

ECONOMY, PARAMS, HORIZON = aiyagari.build(n_points=41, refine=8), aiyagari.parameters(), 150


@pytest.fixture(scope="module")
def steady():
    return ej.equilibrium(ECONOMY, PARAMS)


@pytest.fixture(scope="module")
def jacobian(steady):
    return ej.jacobian(steady, "tfp", horizon=HORIZON)


def path_after(steady, jacobian, deviations):
    tfp = np.append(1 + np.asarray(deviations), 1)
    return ej.transition(steady, {"tfp": tfp}, horizon=HORIZON, jacobian=jacobian, tolerance=1e-9)


def test_a_cell_of_table_two(steady):
    assert_allclose(100 * steady["r"], 2.92, atol=0.01)
    assert abs(steady.residuals["goods_market"]) < 1e-6
    assert_allclose(steady.distribution().mean("assets"), steady["capital"], rtol=1e-8)
    assert steady.solution().parameters.shared["r"] == steady["r"]
    assert len(steady.plot().axes) == 2


def test_case_17_patient_households_on_a_short_grid():
    with pytest.raises(ej.ModelError, match=r"Markets clear at `r` = .* above the top of `assets`"):
        ej.equilibrium(ECONOMY, PARAMS | {"tfp": 5.0})


@pytest.mark.long
def test_a_bad_parameter_is_reported_in_the_households_terms():
    with pytest.raises(ej.ModelError, match=r"No trial succeeded.*`efficiency`.*row"):
        ej.equilibrium(ECONOMY, PARAMS | {"income_transition": 0.9 * PARAMS["income_transition"]})


@pytest.mark.slow
@pytest.mark.parametrize("date", [0, 7])
def test_fake_news_against_brute_force(steady, jacobian, date):
    up, down = (path_after(steady, jacobian, sign * 1e-4 * np.eye(8)[date]) for sign in (1, -1))
    for name in ("r", "capital", "spending"):
        column = jacobian[name, "tfp"][:, date]
        assert_allclose((up[name] - down[name]) / 2e-4, column, atol=5e-4 * abs(column).max())


@pytest.mark.long
def test_a_longer_horizon_extends_the_households_matrices(steady, jacobian, monkeypatch):
    """With many more dates than table entries, they are found by another route."""
    monkeypatch.setattr(fake_news, "LARGEST_MATRIX", 1000)
    longer = ej.jacobian(steady, "tfp", horizon=4 * HORIZON)
    for pair in (("capital", "r"), ("spending", "wage")):
        assert_allclose(longer.households(*pair)[:HORIZON, :HORIZON], jacobian.households(*pair), atol=1e-10)


@pytest.mark.slow
def test_a_windfall_is_saved_or_spent(steady, jacobian):
    impact = jacobian.households("capital", "r")[0] + jacobian.households("spending", "r")[0]
    assert_allclose(impact, steady["capital"] * np.eye(HORIZON)[0], atol=1e-7)
    assert abs(jacobian.residuals["goods_market"]["tfp"]).max() < 1e-6
    assert jacobian.to_xarray()["households"].dims == ("aggregate", "input", "t", "s")


@pytest.mark.slow
def test_a_boom(steady, jacobian):
    path = path_after(steady, jacobian, 0.05 * 0.8 ** np.arange(60))
    assert abs(path.residuals["goods_market"]).max() < 1e-6
    assert_allclose(path.distribution(0).mass(), steady.distribution().mass(), atol=1e-9)
    assert_allclose(path.distribution(6).mean("assets"), path["capital"][5], rtol=1e-10)
    welfare = path.welfare()
    assert list(welfare.cohorts) == [-1] and welfare.value > welfare.baseline
    assert_allclose(path.distribution(0).mean("value"), welfare.value[0], rtol=1e-6)


@pytest.mark.optimised
@pytest.mark.long
def test_a_deep_slump_needs_no_jacobian_to_be_passed(steady, jacobian):
    tfp = 1 - 0.4 * (np.arange(12) < 10)
    alone = ej.transition(steady, {"tfp": tfp}, horizon=HORIZON, tolerance=1e-9)
    assert abs(alone.residuals["goods_market"]).max() < 1e-6
    assert_allclose(alone["capital"], path_after(steady, jacobian, tfp - 1)["capital"], rtol=1e-7)


@pytest.mark.long
def test_the_gradient_of_the_interest_rate(steady):
    def rate(beta):
        return ej.equilibrium(ECONOMY, PARAMS | {"beta": beta}, start=steady, tolerance=1e-10)["r"]

    assert_allclose(jax.grad(rate)(0.96), (rate(0.96 + 1e-5) - rate(0.96 - 1e-5)) / 2e-5, rtol=1e-4)


def test_a_grid_cannot_move(steady):
    with pytest.raises(ej.ModelError, match="grid of `assets` reads `borrowing_limit`"):
        ej.transition(steady, {"borrowing_limit": -1.0})


def test_case_17_choices_on_a_grid_jump_over_the_root():
    grid = ej.linear_grid(0, 6, 7, bounded=True)
    stage = ej.Stage(
        states={"assets": grid, "income": ej.Markov([0.5, 2.0], [[0.7, 0.3], [0.3, 0.7]])},
        choices={"savings": grid},
        reward=lambda consumption: ej.crra(consumption, 2.0),
        feasible=lambda consumption: consumption > 0,
        next={"assets": "savings"},
        discount=0.9,
    )
    model = ej.Model(
        stage,
        functions={"consumption": lambda assets, income, savings, r: (1 + r) * assets + income - savings},
    )
    economy = ej.Economy(
        ej.Households(model, {"bonds": "savings"}),
        unknowns={"r": (-0.5, 0.1)},
        conditions={"bond_market": lambda bonds: bonds - 1.2345},
    )
    with pytest.raises(
        ej.ModelError, match=r"jumps over zero: `bond_market` = -.*Make `savings` an `Interval`"
    ):
        ej.equilibrium(economy)
    with pytest.raises(ej.JumpError, match="`savings` is chosen from a grid"):
        ej.jacobian(ej.equilibrium(economy, tolerance=1.0))
