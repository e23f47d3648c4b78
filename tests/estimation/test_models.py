"""Estimation through solved models."""

import json
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from econjax.models import buffer_stock, wealth_calibration

import econjax as ej
from benchmarks.reference import results

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def cash_tomorrow(savings, r, growth, permanent, transitory):
    return (1 + r) * savings / (growth * permanent) + transitory


def utility(consumption, crra):
    return ej.crra(consumption, crra)


consume = ej.Stage(
    states={"cash": ej.log_grid(0, 60, 200)},
    choices={"consumption": ej.Interval(0, "cash")},
    reward=utility,
    next={"savings": lambda cash, consumption: cash - consumption},
)
earn = ej.Stage(
    states={"savings": ej.log_grid(0, 60, 200)},
    shocks={
        "permanent": lambda sd_permanent: ej.lognormal(7, mean=1, log_sd=sd_permanent),
        "transitory": lambda sd_transitory: ej.lognormal(7, mean=1, log_sd=sd_transitory),
    },
    next={"cash": cash_tomorrow},
    discount=lambda beta, growth, permanent, crra: beta * (growth * permanent) ** (1 - crra),
)
MODEL = ej.Model(consume, earn, ages=range(25, 91), survival="survival")
EXAMPLE = buffer_stock.parameters(range(25, 91), 65)
TRUTH = {"beta": 0.96, "crra": 2.5, "r": 0.03, "sd_permanent": 0.1, "sd_transitory": 0.2}
TRUTH |= {"growth": EXAMPLE["income_growth"], "survival": EXAMPLE["survival"]}


def moments(params):
    people = ej.distribution(ej.solve(MODEL, params), initial={"cash": 1.0})
    return {"savings": people.mean("savings")}


@pytest.mark.long
@pytest.mark.optimised
def test_the_life_cycle_example_recovers_its_parameters_from_case_20s_targets():
    savings = pd.Series(np.asarray(moments(TRUTH)["savings"]), index=range(25, 91))
    targets = savings.loc[30:60].drop([33, 47]).sample(frac=1, random_state=0)
    targets[52] = np.nan
    start, free = TRUTH | {"beta": 0.93, "crra": 3.5}, {"beta": (0.8, 1.0), "crra": (1.0, 10.0)}
    fit = ej.calibrate(moments, start, free=free, targets={"savings": targets})
    assert fit.converged and len(fit.moment_fit()) == 28
    np.testing.assert_allclose(fit.summary().estimate, [0.96, 2.5], rtol=1e-6)
    with pytest.raises(ej.ModelError, match="age 24, but the model's ages are 25 to 90"):
        ej.calibrate(moments, start, free=free, targets={"savings": {24: 1.0, 30: 1.0}})

    slopes = jax.jacfwd(lambda beta: moments(TRUTH | {"beta": beta}))(0.96)["savings"]
    up, down = (moments(TRUTH | {"beta": 0.96 + step})["savings"] for step in (1e-6, -1e-6))
    np.testing.assert_allclose(slopes, (up - down) / 2e-6, rtol=1e-3, atol=1e-6)


@pytest.mark.slow
def test_case_16_with_savings_on_a_grid():
    grid = ej.linear_grid(0, 10, 501, bounded=True)
    stage = ej.Stage(
        states={"cash": grid},
        choices={"savings": grid},
        reward=lambda cash, savings: ej.crra(cash - savings, 1.0),
        feasible=lambda cash, savings: savings < cash,
        next={"cash": "savings"},
        discount="beta",
    )
    model, problem = ej.Model(stage, ages=range(2)), {"free": {"beta": (0.1, 1.5)}, "targets": 4.736842}

    def saving(params):
        return ej.solve(model, params).evaluate("savings", age=0, cash=10.0)

    with pytest.raises(ej.JumpError):
        ej.calibrate(saving, {"beta": 0.5}, method=ej.LevenbergMarquardt(), **problem)
    fit = ej.calibrate(saving, {"beta": 0.5}, **problem)
    assert fit.converged and fit.fitted[0] == pytest.approx(4.74)
    assert fit.estimates["beta"] == pytest.approx(0.9, abs=0.01 / 2.77 + 0.002)


@pytest.mark.slow
def test_bus_engine_matches_rusts_estimates():
    path = Path(__file__).parents[1] / "reference" / "bus_engine.json"
    case = json.loads(path.read_text())
    found = results(case, path.parent)
    for name, expected in case["expected"].items():
        np.testing.assert_allclose(found[name], expected, **case["tolerance"][name])


@pytest.mark.long
def test_the_wealth_calibration_takes_a_users_files(tmp_path):
    wealth, table = tmp_path / "wealth.csv", tmp_path / "table.csv"
    survey = wealth_calibration.SURVEY.assign(error=0.03, year=2019)
    survey.rename(columns={"log_ratio": "mine"}).to_csv(wealth, index_label="age")
    pd.Series(0.0005 * np.exp(0.07 * np.arange(-20, 80)), name="qx").to_csv(table, index_label="age")
    files = ["--moments", str(wealth), "--life-table", str(table)]
    fit = wealth_calibration.main([*files, "--column", "mine", "--errors", "error", "--where", "year=2019"])
    assert fit.converged and not fit.at_bound
    np.testing.assert_allclose(fit.fitted, survey.log_ratio, atol=0.15)
    with pytest.raises(SystemExit, match="log_ratio"):
        wealth_calibration.main(files)
