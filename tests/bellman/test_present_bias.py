"""People who maximise something other than the value that they hand back."""

import numpy as np
import pytest

import econjax as ej

CASH = np.linspace(0.3, 10, 200)
PARAMS = {"crra": 2.0, "beta": 0.96, "bias": 0.7}


@pytest.mark.slow
@pytest.mark.parametrize("naive", [False, pytest.param(True, marks=pytest.mark.long)])
def test_naive_and_sophisticated_people(naive):
    """A naive person expects to choose without bias; a sophisticated one knows better."""

    def stage(name, bias):
        return ej.Stage(
            name=name,
            states={"cash": ej.log_grid(0, 20, 40)},
            choices={"consumption": ej.Interval(0, "cash")},
            reward=lambda consumption: -1 / consumption,
            next={"cash": lambda cash, consumption: cash - consumption},
            discount=0.95,
            objective=lambda reward, continuation: reward + bias * continuation,
            method=ej.Exhaustive(8),
            then="plan",
        )

    solution = ej.solve(ej.Model(stage("plan", 1.0 if naive else 0.6), stage("act", 0.6), ages=range(4)))
    weight = 1.0  # the value is `-weight / cash`
    for _ in range(3):
        acted, planned = (1 / (1 + np.sqrt(bias * 0.95 * weight)) for bias in (0.6, 1.0 if naive else 0.6))
        weight = 1 / planned + 0.95 * weight / (1 - planned)
    assert solution.evaluate("act.consumption", age=0, cash=2.0) == pytest.approx(2 * acted, rel=1e-7)


def biased(ages, n_points):
    stage = ej.Stage(
        states={"cash": ej.log_grid(0, 30, n_points)},
        choices={"consumption": ej.Interval(0, "cash")},
        shocks={"income": ej.Shock("incomes", [0.05, 0.3, 0.35, 0.3])},
        reward=lambda consumption, crra: ej.crra(consumption, crra),
        next={"cash": lambda cash, consumption, income: 1.03 * (cash - consumption) + income},
        discount="beta",
        objective=lambda reward, continuation, bias: reward + bias * continuation,
        method=ej.Exhaustive(8),
    )
    return ej.Model(stage, ages=ages)


@pytest.mark.long
def test_rounding_does_not_grow_over_a_long_life_on_a_fine_grid():
    model = biased(range(60), 400)
    for bias, crra in (0.7, 2.0), (0.7, 1.0), (0.5, 0.7):
        solution = ej.solve(model, PARAMS | {"bias": bias, "crra": crra, "incomes": np.zeros(4)})
        weight = 1.0  # the marginal value is `weight * cash**-crra`
        for _ in range(59):
            ahead = 0.96 * 1.03 ** (1 - crra) * weight
            share = 1 / (1 + (bias * ahead) ** (1 / crra))
            weight = share ** (1 - crra) + ahead * (1 - share) ** (1 - crra)
        np.testing.assert_allclose(
            solution.evaluate("consumption", age=0, cash=CASH), share * CASH, rtol=1e-9
        )


@pytest.mark.long
def test_a_buffer_stock_meets_the_euler_equation_of_harris_and_laibson():
    """u'(c) = E R u'(c') (bias beta c'_x + beta (1 - c'_x)), where c'_x is the next propensity to consume."""
    incomes, odds = np.array([0, 0.7, 1, 1.4]), np.array([0.05, 0.3, 0.35, 0.3])
    solution = ej.solve(biased(None, 300), PARAMS | {"incomes": incomes}, max_steps=100)
    now = np.asarray(solution.evaluate("consumption", cash=CASH))
    cash = 1.03 * (CASH - now)[:, None] + incomes
    later, more = np.asarray(solution.evaluate("consumption", cash=np.stack([cash, cash + 1e-6])))
    patience = 0.96 * (1 - 0.3 * (more - later) / 1e-6)
    assert (np.diff(now) > 0).all()
    np.testing.assert_allclose(now, (1.03 * patience / later**2 @ odds) ** -0.5, rtol=5e-3)
