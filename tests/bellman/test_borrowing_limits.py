"""Natural borrowing limits under risk, which the models only imply, against a dense NumPy solution."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import econjax as ej

INCOMES, AGES = np.array([0.5, 1.0, 1.5]), 30
PERSISTENT = np.array([[0.7, 0.3, 0], [0.15, 0.7, 0.15], [0, 0.3, 0.7]])
ABOVE = np.array([1.0, 2.0, 5.0])
FUNCTIONS = {
    "cash": lambda assets, income, rate: rate * assets + income,
    "consumption": lambda cash, savings: cash - savings,
}
PREFERENCES = {"reward": lambda consumption, crra: ej.crra(consumption, crra), "discount": 0.93}


def truth(ages, odds, rate, crra, incomes=INCOMES, least=-np.inf, levels=None, eaten=0.0, above=ABOVE):
    """The least cash at the first age with the middle income, and consumption at `above` more than that.

    Savings are at `least` that much and consumption at least `eaten`. Each later age's incomes are scaled by
    one of `levels`.
    """
    gaps = np.geomspace(1e-5, 150, 1500)
    limits, rules = np.full(3, eaten), [(eaten + gaps, eaten + gaps)] * 3
    for paid in np.outer(np.ones(ages - 1) if levels is None else levels[::-1], incomes):
        limits = np.where(odds > 0, (limits - paid) / rate, -np.inf).max(1).clip(least)
        saved = limits[:, None] + gaps
        later = [np.interp(rate * saved + y, *rule) for y, rule in zip(paid, rules, strict=True)]
        marginal = np.einsum("ij,jik->ik", odds, np.maximum(later, 1e-9) ** -crra)
        limits, spent = limits + eaten, np.maximum((0.93 * rate * marginal) ** (-1 / crra), eaten)
        rules = [(np.r_[lo, a + c], np.r_[eaten, c]) for lo, a, c in zip(limits, saved, spent, strict=True)]
    return limits[1], np.interp(limits[1] + above, *rules[1])


def savings():
    return {"savings": ej.Interval(lambda age: jnp.where(age == AGES - 1, 0.0, -20.0), "cash")}


@pytest.mark.long
def test_a_debt_that_must_be_paid_in_the_end(tmp_path):
    stage = ej.Stage(
        states={"income": ej.Markov(INCOMES, PERSISTENT), "debt": ej.linear_grid(-25, 20, 200)},
        choices=savings(),
        next={"debt": lambda savings: -savings},
        **PREFERENCES,
    )
    model = ej.Model(stage, functions=FUNCTIONS | {"assets": lambda debt: -debt}, ages=range(AGES))
    for rate, crra in (1.03, 2.0), (1.0, 5.0), (1.06, 1.0):
        limit, expected = truth(AGES, PERSISTENT, rate, crra)
        solution = ej.solve(model, {"rate": rate, "crra": crra})
        at = {"age": 0, "income": 1.0, "debt": (1 - limit - np.r_[-1e-4, 1e-4, ABOVE]) / rate}
        found = solution.evaluate("consumption", **at)
        assert np.isnan(found[0]) and 0 < found[1] < 1e-4
        np.testing.assert_allclose(found[2:], expected, rtol=1e-2)
    people = ej.distribution(solution, {"income": 1.0, "debt": at["debt"][3]})
    assert people.mean("consumption") @ rate ** -np.arange(AGES) == pytest.approx(
        (rate ** -np.arange(AGES)).sum() - rate * at["debt"][3], rel=1e-3
    )
    ej.save(solution, tmp_path / "solution.nc")
    np.testing.assert_array_equal(
        ej.load(tmp_path / "solution.nc", model).evaluate("consumption", **at), found
    )


@pytest.mark.long
def test_income_that_is_seen_before_the_choice_in_a_stage_without_states():
    odds = np.array([0.2, 0.6, 0.2])
    draw = ej.Stage(
        states={"assets": ej.linear_grid(-20, 25, 200)}, shocks={"income": ej.Shock(INCOMES, odds)}
    )
    spend = ej.Stage(choices=savings(), next={"assets": "savings"}, method=ej.Exhaustive(2), **PREFERENCES)
    solution = ej.solve(
        ej.Model(draw, spend, functions=FUNCTIONS, ages=range(AGES)), {"rate": 1.03, "crra": 5.0}
    )
    limit, expected = truth(AGES, np.tile(odds, (3, 1)), 1.03, 5.0)
    found = solution.evaluate("consumption", age=0, income=1.0, assets=(limit + ABOVE - 1) / 1.03)
    np.testing.assert_allclose(found, expected, rtol=1e-2)


def skilled_debtor(ages, lowest):
    stage = ej.Stage(
        states={"debt": ej.linear_grid(-25, 20, 200), "skill": ej.linear_grid(-0.5, 0.5, 11)},
        shocks={"income": ej.Shock(INCOMES, np.array([0.2, 0.6, 0.2]))},
        choices={"savings": ej.Interval(lowest, "cash")},
        next={
            "debt": lambda savings, income, skill, rate: -rate * savings - income * jnp.exp(skill),
            "skill": lambda skill, persistence: persistence * skill,
        },
        **PREFERENCES,
    )
    return ej.Model(stage, functions=FUNCTIONS | {"cash": lambda debt: -debt}, ages=ages)


def skilled_truth(ages, rate, crra, persistence):
    levels = np.exp(0.33 * persistence ** np.arange(ages - 1))
    return truth(ages, np.tile([0.2, 0.6, 0.2], (3, 1)), rate, crra, levels=levels)


@pytest.mark.slow
def test_a_limit_that_depends_on_a_second_grid():
    model = skilled_debtor(range(AGES), savings()["savings"].lo)
    for params in {"crra": 2.0, "persistence": 0.5}, {"crra": 5.0, "persistence": 0.9}:
        limit, expected = skilled_truth(AGES, 1.03, **params)
        solution = ej.solve(model, params | {"rate": 1.03})
        found = solution.evaluate("consumption", age=0, skill=0.33, debt=-limit - np.r_[-0.02, 0.02, ABOVE])
        assert np.isnan(found[0]) and 0 < found[1] < 0.02
        np.testing.assert_allclose(found[2:], expected, rtol=1e-2)
    people, ages = ej.distribution(solution, {"debt": -limit - 1, "skill": 0.33}), np.arange(AGES)
    earned = np.exp(0.33 * 0.9 ** ages[:-1]) @ 1.03 ** -ages[1:]
    assert people.mean("consumption") @ 1.03**-ages == pytest.approx(limit + 1 + earned, rel=1e-2)


@pytest.mark.long
def test_a_limit_on_a_second_grid_for_ever_and_the_response_to_interest():
    model, params = skilled_debtor(None, -20.0), {"crra": 2.0, "persistence": 0.9}
    limit, expected = skilled_truth(500, 1.04, **params)

    def consumption(rate):
        return ej.solve(model, params | {"rate": rate}).evaluate(
            "consumption", skill=0.33, debt=-limit - ABOVE
        )

    np.testing.assert_allclose(consumption(1.04), expected, rtol=1e-2)
    differences = (consumption(1.04 + 1e-6) - consumption(1.04 - 1e-6)) / 2e-6
    np.testing.assert_allclose(jax.jacfwd(consumption)(1.04), differences, rtol=1e-3)


def test_bounds_that_only_rounding_keeps_apart_leave_no_choice():
    stage = ej.Stage(
        states={"cash": ej.linear_grid(0.1 + 0.2, 1.3, 5)},
        choices={"consumption": ej.Interval(0.3, "cash")},
        reward=lambda consumption: -1 / (consumption - 0.3),
    )
    values = ej.solve(ej.Model(stage, ages=[0])).to_xarray()["value"]
    np.testing.assert_allclose(values[0], [-np.inf, -4, -2, -4 / 3, -1])


def saver(points, least, incomes, **next_cash):
    return ej.Stage(
        states={"cash": ej.linear_grid(0, 40, points)},
        shocks={"income": ej.Shock(incomes, np.array([0.1, 0.6, 0.3]))},
        choices={"consumption": ej.Interval(least, "cash")},
        next=next_cash,
        **PREFERENCES,
    )


@pytest.mark.long
def test_expenses_that_can_exceed_income_need_a_reserve_on_a_grid_from_zero():
    stage = saver(
        100,
        0,
        INCOMES,
        cash=lambda cash, consumption, income, gift: 1.03 * (cash - consumption) + income + gift,
    )
    model = ej.Model(stage, ages=range(AGES))
    for gift in 0.0, -0.7:
        limit, expected = truth(AGES, np.tile([0.1, 0.6, 0.3], (3, 1)), 1.03, 2.0, INCOMES + gift, 0)
        solution = ej.solve(model, {"crra": 2.0, "gift": gift})
        found = solution.evaluate("consumption", age=0, cash=limit + np.r_[-1e-4, ABOVE])
        assert np.isnan(found[0])
        np.testing.assert_allclose(found[1:], expected, rtol=1e-2)


@pytest.mark.long
def test_a_least_consumption_that_income_always_covers_scares_nobody():
    stage = saver(
        60, 0.3, INCOMES - 0.1, cash=lambda cash, consumption, income: 1.03 * (cash - consumption) + income
    )
    _, expected = truth(AGES, np.tile([0.1, 0.6, 0.3], (3, 1)), 1.03, 2.0, INCOMES - 0.1, 0)
    solution = ej.solve(ej.Model(stage, ages=range(AGES)), {"crra": 2.0})
    np.testing.assert_allclose(solution.evaluate("consumption", age=0, cash=ABOVE), expected, rtol=1e-2)


@pytest.mark.long
def test_nobody_risks_cash_below_the_grid_at_which_no_choice_is_left():
    """Exponential utility is finite there, so only the empty `Interval` forbids it."""
    incomes, odds = INCOMES - 0.7, np.array([0.1, 0.6, 0.3])
    stage = saver(
        400, 0, INCOMES, cash=lambda cash, consumption, income, rent: cash - consumption + income - rent
    )
    stage = replace(stage, reward=lambda consumption: -jnp.exp(-2 * consumption))
    model, cash = ej.Model(stage, ages=range(AGES)), np.array([0.3, 0.6, 1.0, 4.0])
    unconstrained = cash / 2 - np.log(0.93 * odds @ np.exp(-2 * incomes)) / 4
    at = {"age": np.r_[[AGES - 2] * 4, 0, 0], "cash": np.r_[cash, 0.2 * (AGES - 1) + np.array([-1e-4, 1e-4])]}
    found, slopes = jax.jvp(
        lambda rent: ej.solve(model, {"rent": rent}).evaluate("consumption", **at), (0.7,), (1.0,)
    )
    np.testing.assert_allclose(found[:4], np.minimum(cash - 0.2, unconstrained), atol=1e-3)  # 1% of a cell
    np.testing.assert_allclose(slopes[:4], np.where(cash - 0.2 < unconstrained, -1, -0.5), atol=1e-3)
    assert np.isnan(found[4]) and 0 <= found[5] <= 1e-4


@pytest.mark.slow
@pytest.mark.parametrize(
    "tabled", ["both", *(pytest.param(x, marks=pytest.mark.long) for x in ("earn", "spend"))]
)
def test_a_reserve_for_a_least_consumption_is_kept_and_no_more(tabled):
    incomes, odds, above = INCOMES - 0.4, np.array([0.1, 0.6, 0.3]), np.r_[0.1, 0.3, 0.6, ABOVE]
    limit, expected = truth(AGES, np.tile(odds, (3, 1)), 1.03, 2.0, incomes, eaten=0.3, above=above)
    spend = ej.Stage(
        choices={"consumption": ej.Interval(0.3, "cash")},
        next={"assets": lambda cash, consumption: cash - consumption},
        **PREFERENCES,
    )
    earn, grid = ej.Stage(shocks={"income": ej.Shock(incomes, odds)}), ej.linear_grid(0, 40, 200)
    if tabled == "earn":
        stages = replace(earn, states={"assets": grid}), replace(spend, method=ej.Exhaustive(2))
        model = ej.Model(*stages, functions={"cash": FUNCTIONS["cash"]}, ages=range(AGES))
        at = {"income": 0.6, "assets": (limit + above - 0.6) / 1.03}
    else:
        earn = replace(earn, next={"cash": FUNCTIONS["cash"]})
        earn = replace(earn, states={"assets": grid}) if tabled == "both" else earn
        model = ej.Model(replace(spend, states={"cash": grid}), earn, ages=range(AGES))
        at = {"cash": limit + above}
    found = ej.solve(model, {"crra": 2.0, "rate": 1.03}).evaluate("consumption", age=0, **at)
    np.testing.assert_allclose(found, expected, rtol=1e-2)


@pytest.mark.long
def test_an_infinite_horizon_builds_up_the_reserve_for_a_least_consumption():
    stage = saver(
        200,
        0.3,
        INCOMES,
        cash=lambda cash, consumption, income, rent: 1.03 * (cash - consumption) + income - rent,
    )
    model = ej.Model(stage)
    for rent in 0.3, 0.4:
        limit = (1.03 * 0.3 + rent - INCOMES[0]) / 0.03
        found = ej.solve(model, {"crra": 2.0, "rent": rent}).evaluate(
            "consumption", cash=limit + np.array([-1e-4, 1e-4])
        )
        np.testing.assert_allclose(found, [np.nan, 0.3], atol=1e-4)
    with pytest.raises(ej.ModelError, match="No state has a choice that can be kept up"):
        ej.solve(model, {"crra": 2.0, "rent": 3.0})


@pytest.mark.long
def test_a_stated_limit_that_is_looser_than_the_natural_one_and_the_response_to_interest():
    stage = ej.Stage(
        states={"income": ej.Markov(INCOMES, PERSISTENT), "assets": ej.linear_grid(-20, 25, 200)},
        choices={"savings": ej.Interval(-20.0, "cash")},
        next={"assets": "savings"},
        **PREFERENCES,
    )
    model, (limit, expected) = ej.Model(stage, functions=FUNCTIONS), truth(500, PERSISTENT, 1.04, 2.0)

    def consumption(rate):
        solution = ej.solve(model, {"rate": rate, "crra": 2.0})
        return solution.evaluate("consumption", income=1.0, assets=(limit + ABOVE - 1) / 1.04)

    np.testing.assert_allclose(consumption(1.04), expected, rtol=1e-2)
    differences = (consumption(1.04 + 1e-6) - consumption(1.04 - 1e-6)) / 2e-6
    np.testing.assert_allclose(jax.jacrev(consumption)(1.04), differences, rtol=1e-4)
