"""Models whose choices end in corners, or that leave them little room, and their gradients."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from econjax.models import medical_expenses

import econjax as ej


def first_values(model, params):
    """From the table, since `evaluate` would compile the stage again."""
    return ej.solve(model, params).history[0]["stage0"].tables["value"].values[0]


def assert_gradient_agrees_with_differences(function, *cases):
    both = jax.jit(jax.value_and_grad(function))
    for params in cases:
        for name, found in both(params)[1].items():
            up, down = (both(params | {name: params[name] + step})[0] for step in (1e-6, -1e-6))
            np.testing.assert_allclose(found, (up - down) / 2e-6, rtol=1e-5, atol=1e-8, err_msg=name)


def test_no_effort_where_it_no_longer_pays_leaves_the_gradient_finite():
    stage = ej.Stage(
        states={"skill": ej.linear_grid(0.5, 3, 8)},
        choices={"effort": ej.Interval(0, 1)},
        reward=lambda skill, effort, age: jnp.where(age < 2, skill, 1) * (1 - effort),
        next={
            "skill": lambda skill, effort, a, b: skill + 0.1 * (effort * skill) ** a + b * jnp.sqrt(effort)
        },
        method=ej.Exhaustive(4),
    )
    model = ej.Model(stage, ages=range(3))
    assert_gradient_agrees_with_differences(
        lambda params: first_values(model, params)[2], {"a": 0.6, "b": 0.1}
    )


@pytest.mark.long
def test_so_does_no_cash_with_epstein_zin_preferences():
    def recursive(consumption, expected_powered, rho, gamma, age):
        later = jnp.where(age == 2, 1, expected_powered) ** (rho / (1 - gamma))
        return (0.1 * consumption**rho + 0.9 * later) ** (1 / rho)

    stage = ej.Stage(
        states={"cash": ej.linear_grid(0, 5, 16)},
        choices={"consumption": ej.Interval(0, "cash")},
        next={"cash": lambda cash, consumption: cash - consumption + 1},
        objective=recursive,
        value=recursive,
        method=ej.Exhaustive(4),
    )
    model = ej.Model(stage, functions={"powered": lambda value, gamma: value ** (1 - gamma)}, ages=range(3))
    assert_gradient_agrees_with_differences(
        lambda params: first_values(model, params)[9],
        {"rho": -1.5, "gamma": 4.0},
        {"rho": 0.4, "gamma": 4.0},
    )


@pytest.mark.long
def test_two_choices_with_a_kink_have_a_gradient():
    stage = ej.Stage(
        states={"cash": ej.linear_grid(1, 3, 4)},
        choices={"food": ej.Interval(0, "cash"), "drink": ej.Interval(0, lambda cash, food: cash - food)},
        reward=lambda food, drink, taste: jnp.log(food) + taste * jnp.log(jnp.minimum(drink, 9)),
        next={"cash": "cash"},
        method=ej.Exhaustive(4),
    )
    model = ej.Model(stage, ages=range(2))
    slope = jax.grad(lambda taste: first_values(model, {"taste": taste})[-1])
    np.testing.assert_allclose(jax.jit(slope)(2.0), 2 * np.log(2), rtol=1e-6)


def test_a_search_sees_that_a_state_is_exactly_zero():
    stage = ej.Stage(
        states={"house": ej.linear_grid(0, 3, 4)},
        choices={"consumption": ej.Interval(0, lambda house: 1 + house)},
        reward=lambda consumption, house: jnp.log(consumption) - jnp.where(house > 0, 2, 4) * consumption,
        method=ej.Exhaustive(4),
    )
    found = ej.solve(ej.Model(stage, ages=[0])).evaluate("consumption", age=0, house=[0.0, 1.0])
    np.testing.assert_allclose(found, [0.25, 0.5], rtol=1e-9)


def test_a_firm_without_capital_knows_what_capital_is_worth():
    """With constant returns its value is Tobin's q times its capital (Hayashi, 1982)."""
    stage = ej.Stage(
        states={"capital": ej.linear_grid(0, 50, 11)},
        choices={"rate": ej.Interval(-0.5, 0.5)},
        reward=lambda capital, rate: capital * (0.15 - rate - rate * rate),
        next={"capital": lambda capital, rate: capital * (0.9 + rate)},
        discount=0.95,
        method=ej.Exhaustive(4),
    )
    q = 0.0
    for _ in range(20):
        rate = (0.95 * q - 1) / 2
        q = 0.15 - rate - rate * rate + 0.95 * q * (0.9 + rate)
    capital = np.array([0.1, 2.0, 20.0])
    found = ej.solve(ej.Model(stage, ages=range(20))).evaluate("value", age=0, capital=capital)
    np.testing.assert_allclose(found, q * capital, rtol=1e-5)


@pytest.mark.long
def test_a_natural_borrowing_limit_that_crosses_the_grid_age_by_age():
    """Debts must only be paid in the end, so the limit is anywhere in its cell, at times next to a node."""
    stage = ej.Stage(
        states={"assets": ej.linear_grid(-30, 30, 60)},
        choices={"savings": ej.Interval(lambda age: jnp.where(age == 59, 0.0, -30.0), "cash")},
        reward=lambda consumption, crra: ej.crra(consumption, crra),
        next={"assets": "savings"},
        discount=0.95,
    )
    functions = {
        "cash": lambda assets: 1.03 * assets + 1,
        "consumption": lambda cash, savings: cash - savings,
    }
    model, wealth = ej.Model(stage, functions=functions, ages=range(60)), np.geomspace(0.1, 50, 40)
    assets = (wealth - (1.03 ** -np.arange(60)).sum()) / 1.03
    for crra in 0.6, 1.0, 2.0:
        growth = (0.95 * 1.03) ** (1 / crra) / 1.03
        found = ej.solve(model, {"crra": crra}).evaluate("consumption", age=0, assets=assets)
        np.testing.assert_allclose(found, wealth / (growth ** np.arange(60)).sum(), rtol=1e-6)


@pytest.mark.long
def test_a_steep_cost_that_leaves_money_for_few_choices_leaves_everyone_a_value():
    """Any move of the stock costs more than it could bring, and only those under 0.02 can be paid for."""
    stock = ej.linear_grid(0.3, 10, 12)
    adjust = ej.Stage(
        states={"stock": stock},
        choices={"kept": ej.Interval(0, 10)},
        next={"cash": lambda stock, kept: 1 - 2500 * (kept - stock) ** 2},
        method=ej.Exhaustive(8),
    )
    eat = ej.Stage(
        states={"cash": ej.linear_grid(0, 2, 9)},
        choices={"share": ej.Interval(0, 1)},
        reward=lambda cash, share: jnp.log(cash * share),
    )
    solution = ej.solve(ej.Model(adjust, eat, ages=[0]))
    np.testing.assert_allclose(solution.evaluate("kept", age=0, stock=stock.points), stock.points, rtol=1e-7)


@pytest.mark.long
def test_a_wiggle_in_the_future_that_passes_for_a_jump_does_not_make_people_spend_everything():
    ages = range(70, 82)
    changes = {"risk_aversion": 9.112, "discount_factor": 0.984, "gross_return": 0.971, "floor": 6.142}
    changes |= {"bequest_weight": 1465.266, "bequest_shift": 336.944, "pension": 6.247}
    solution = ej.solve(medical_expenses.build(ages, 40, 3), medical_expenses.parameters(ages, 3) | changes)
    assert (np.diff(solution.history[0]["consume"].tables["value"].values) > 0).all()


@pytest.mark.long
def test_float32_refuses_utility_that_it_cannot_hold():
    stage = ej.Stage(
        states={"cash": lambda unit, least: ej.linear_grid(least * unit, 10 * unit, 40)},
        choices={"consumption": ej.Interval(0, "cash")},
        reward=lambda consumption, crra: ej.crra(consumption, crra),
        next={"cash": lambda cash, consumption, unit, least: cash - consumption + least * unit},
    )
    model = ej.Model(stage, ages=range(2))
    solution = ej.solve(model, {"unit": 1e4, "least": 0.0, "crra": 4.0}, dtype=jnp.float32)
    assert solution.evaluate("consumption", age=0, cash=8e4) == pytest.approx(4e4, rel=1e-4)
    for unit, least, crra in (1e4, 0.0, 9.0), (1e4, 1.0, 12.0), (0.01, 0.0, 10.0):
        with pytest.raises(ej.ModelError, match="float32 can hold"):
            ej.solve(model, {"unit": unit, "least": least, "crra": crra}, dtype=jnp.float32)
