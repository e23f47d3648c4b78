"""Overlapping generations, and newborns who replace the dead."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from econjax.models import olg
from numpy.testing import assert_allclose

import econjax as ej

AGES, HORIZON = 8, 60
ECONOMY = olg.build(AGES, n_points=40, top=10.0)
PARAMS = olg.parameters(AGES, retirement_age=6) | {"delta": 0.4, "beta": 0.9, "population_growth": 0.08}
PRICES = ("r", "wage", "transfer", "pension", "payroll_tax")


@pytest.fixture(scope="module")
def steady():
    return ej.equilibrium(ECONOMY, PARAMS, tolerance=1e-11)


@pytest.fixture(scope="module")
def jacobian(steady):
    return ej.jacobian(steady, ["payroll_tax", "population_growth"], horizon=HORIZON)


def after(steady, jacobian, **changes):
    """Every experiment moves the same parameters, so that they share compiled code."""
    levels = {name: PARAMS[name] for name in ("payroll_tax", "population_growth")} | changes
    return ej.transition(steady, levels, horizon=HORIZON, jacobian=jacobian, tolerance=1e-11)


@pytest.mark.slow
def test_the_goods_market_clears(steady):
    assert abs(steady.residuals["goods_market"]) < 1e-9
    assert_allclose(steady.distribution().mean("savings", by=None), steady["saving"], rtol=1e-12)
    sizes = np.cumprod([1, *PARAMS["survival"].values[:-1] / 1.08])
    assert_allclose(steady["retirees"], sizes[6:].sum() / sizes.sum(), rtol=1e-12)


@pytest.mark.long
def test_the_gradient_of_an_equilibrium():
    def outcome(crra):
        steady = ej.equilibrium(ECONOMY, PARAMS | {"crra": crra}, tolerance=1e-11)
        return steady["r"] + steady.distribution().std("assets", by=None)

    assert_allclose(jax.grad(outcome)(2.0), (outcome(2.0001) - outcome(1.9999)) / 2e-4, rtol=1e-5)


@pytest.mark.long
def test_nothing_moves_without_a_change(steady, jacobian):
    assert_allclose(after(steady, jacobian)["r"], steady["r"], atol=1e-10)


@pytest.mark.long
def test_a_cohort_lives_as_one_household_would_at_the_same_prices(steady, jacobian):
    path, birth = after(steady, jacobian, payroll_tax=[0.12, 0.12, 0.12, 0.05]), 1
    assert abs(path.residuals["goods_market"]).max() < 1e-9
    assert_allclose(path["r"][0], steady["r"], rtol=1e-8)
    prices = {name: ej.by_age(path[name][birth : birth + AGES], 0) for name in PRICES}
    solution = ej.solve(olg.household(AGES, n_points=40, top=10.0), PARAMS | prices)
    life = ej.distribution(
        solution, olg.newborns(PARAMS["income_nodes"], PARAMS["newborn_income_distribution"])
    )
    lived = [path.distribution(birth + age).mean("value")[age] for age in range(AGES)]
    assert_allclose(lived, life.mean("value"), rtol=1e-8)
    welfare = path.welfare().to_xarray(crra=2.0)
    assert_allclose(welfare.value.sel(cohort=birth), lived[0], rtol=1e-8)
    assert_allclose(welfare.value.sel(cohort=-3), path.distribution(0).mean("value")[3], rtol=1e-8)
    assert_allclose(welfare.baseline.sel(cohort=-3), steady.distribution().mean("value")[3], rtol=1e-8)
    assert welfare.consumption_equivalent.sel(cohort=-3) < 0 < welfare.consumption_equivalent[-1]
    assert len(path.welfare().plot(crra=2.0).axes) == 1


@pytest.mark.long
def test_fake_news_against_brute_force(steady, jacobian):
    for shock, date in (("payroll_tax", 3), ("payroll_tax", 11), ("population_growth", 2)):
        up, down = (
            after(steady, jacobian, **{shock: PARAMS[shock] + h * np.eye(13)[date]}) for h in (1e-5, -1e-5)
        )
        for name in ("r", "pension", "spending"):
            column = jacobian[name, shock][:, date]
            assert_allclose((up[name] - down[name]) / 2e-5, column, atol=1e-4 * abs(column).max())


@pytest.mark.long
def test_longer_lives(steady, jacobian):
    survival = ej.by_age([1.0] * (AGES - 1) + [0.0], 0)
    path = after(steady, jacobian, survival=survival)
    assert (
        path["retirees"][0] == pytest.approx(steady["retirees"]) and path["retirees"][-1] > steady["retirees"]
    )
    assert_allclose(path["transfer"][1:], 0, atol=1e-10)
    with pytest.raises(ej.ModelError, match="`survival` varies with age"):
        after(steady, jacobian, survival=0.99)


def diamond():
    """Two kinds of people who work, save in a separate stage, and retire. Each saves beta / (1 + beta)."""
    grid = ej.log_grid(0, 3, 12)
    young = ej.Stage(
        name="young",
        ages=[0],
        states={"cash": grid},
        choices={"consumption": ej.Interval(0, "resources")},
        reward=lambda consumption: jnp.log(consumption),
        next={"savings": lambda resources, consumption: resources - consumption},
    )
    invest = ej.Stage(
        name="invest",
        ages=[0],
        states={"savings": grid},
        next={"cash": lambda savings, gross_return: gross_return * savings},
        discount="beta",
    )
    old = ej.Stage(name="old", ages=[1], states={"cash": grid}, reward=lambda cash: jnp.log(cash))
    model = ej.Model(
        young, invest, old, functions={"resources": lambda cash, wage: cash + wage}, ages=range(2)
    )
    groups = {
        name: ej.Households(
            model,
            {f"{name}_saving": "invest.savings"},
            initial={"cash": 0.0},
            inputs={"beta": beta, "gross_return": "next_rental"},
        )
        for name, beta in (("patient", "patience"), ("hasty", 0.5))
    }
    return ej.Economy(
        groups,
        functions={
            "wage": lambda tfp, previous_capital: 0.7 * tfp * previous_capital**0.3,
            "rental": lambda tfp, previous_capital: 0.3 * tfp * previous_capital**-0.7,
        },
        unknowns={"capital": (0.01, 1.0)},
        conditions={
            "assets": lambda capital, patient_saving, hasty_saving: capital - patient_saving - hasty_saving
        },
    )


@pytest.mark.long
def test_two_groups_with_several_stages():
    steady = ej.equilibrium(diamond(), {"tfp": 1.0, "patience": 0.9})
    path, rate = ej.transition(steady, {"tfp": [1.2, 1.0]}, horizon=20), 0.7 * (0.9 / 1.9 + 0.5 / 1.5) / 2
    assert_allclose(path["capital"], rate * path["tfp"] * path["previous_capital"] ** 0.3, rtol=1e-5)
    with pytest.raises(ej.ModelError, match="`patient`, `hasty`"):
        path.welfare()


@pytest.mark.long
def test_newborns_who_replace_the_dead_and_calibration():
    stage = ej.Stage(
        states={"wealth": ej.linear_grid(0, 4, 9)},
        reward="wealth",
        next={"wealth": lambda wealth, pay: 0.5 * wealth + pay},
        discount=0.5,
    )
    people = ej.Households(
        ej.Model(stage, survival=0.8), {"total": "wealth"}, initial=lambda gift: {"wealth": gift}
    )
    economy = ej.Economy(
        people, unknowns={"pay": 1.0}, conditions={"budget": lambda pay, total: pay - 1 + 0.1 * total}
    )
    steady = ej.equilibrium(economy, {"gift": 0.3})
    path = ej.transition(steady, {"gift": [1.0, 0.3]}, horizon=30)
    before = {name: np.append(steady[name], path[name][:-1]) for name in ("total", "pay")}
    assert_allclose(path["total"], 0.8 * (0.5 * before["total"] + before["pay"]) + 0.2 * path["gift"], 1e-7)
    response = ej.jacobian(steady, "gift", horizon=30).response({"gift": 0.7})
    assert_allclose(response["total"], path["total"] - steady["total"], atol=1e-6)
    assert path.welfare().cohorts == range(-1, 30)

    def moments(params):
        return {"total": ej.equilibrium(economy, params)["total"]}

    fit = ej.calibrate(moments, {"gift": 0.3}, free={"gift": (0.0, 3.0)}, targets={"total": 1.5})
    assert_allclose(1.5, 0.8 * (0.5 * 1.5 + 1 - 0.1 * 1.5) + 0.2 * fit.params["gift"], rtol=1e-6)
