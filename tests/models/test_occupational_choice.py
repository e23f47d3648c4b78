"""Keane and Wolpin's model against a recursion over every career."""

import collections
import functools
import itertools

import jax
import numpy as np
import pytest
from econjax.models import occupational_choice

import econjax as ej

AGES, MAX_SCHOOLING = range(16, 21), 13
PARAMS = occupational_choice.parameters() | {"school_value": 17.0, "return_cost": 4.0}
DRAWS = np.array(list(itertools.product([-1, 1], repeat=4))) * PARAMS["shock_sd"]  # two Gauss-Hermite nodes
START = {"enrolled": 1, "schooling": 10, "blue_years": 0, "white_years": 0}


def successors(enrolled, school, blue, white):
    return [
        (0, school, blue + 1, white),
        (0, school, blue, white + 1),
        (1, school + 1, blue, white),
        (0, school, blue, white),
    ]


@functools.cache
def options(age, state):
    """The value of each activity, for each draw."""
    enrolled, school, blue, white = state
    if age not in AGES or school > MAX_SCHOOLING:
        return np.full(DRAWS.shape, -np.inf if school > MAX_SCHOOLING else 0)
    wages = np.exp(np.dot(PARAMS["skill_prices"], [1, school, blue, blue**2, white, white**2]) + DRAWS[:, :2])
    study = (
        PARAMS["school_value"] - PARAMS["tuition"] * (school >= 12) - PARAMS["return_cost"] * (1 - enrolled)
    )
    ahead = np.array([options(age + 1, after).max(1).mean() for after in successors(*state)])
    return (
        np.hstack([wages, DRAWS[:, 2:] + [study, PARAMS["home_value"]]]) + PARAMS["discount_factor"] * ahead
    )


def test_values_and_the_share_in_each_activity():
    solution = ej.solve(occupational_choice.build(AGES, MAX_SCHOOLING, n_nodes=2), PARAMS)
    masses, shares = {tuple(START.values()): 1.0}, np.zeros((len(AGES), 4))
    for k, age in enumerate(AGES):
        values = solution.evaluate(
            "value", age=age, **dict(zip(START, np.transpose(list(masses)), strict=True))
        )
        np.testing.assert_allclose(values, [options(age, s).max(1).mean() for s in masses], rtol=1e-12)
        following = collections.Counter()
        for state, mass in masses.items():
            for activity in options(age, state).argmax(1):
                shares[k, activity] += mass / len(DRAWS)
                following[successors(*state)[activity]] += mass / len(DRAWS)
        masses = following
    assert (shares.sum(0) > 0.1).all()
    found = ej.distribution(solution, START).mean(lambda activity: activity == occupational_choice.SCHOOL)
    np.testing.assert_allclose(found, shares[:, occupational_choice.SCHOOL], atol=1e-12)


@pytest.mark.slow
def test_the_slope_in_the_value_of_home_counts_the_discounted_years_there():
    model = occupational_choice.build(AGES[-2:], n_nodes=2)
    state, discount = tuple(START.values()), PARAMS["discount_factor"]
    first = options(AGES[-2], state).argmax(1)
    second = [np.mean(options(AGES[-1], successors(*state)[k]).argmax(1) == 3) for k in first]

    def value(home):
        return ej.solve(model, PARAMS | {"home_value": home}).evaluate("value", age=AGES[-2], **START)

    expected = np.mean(first == 3) + discount * np.mean(second)
    assert np.mean(second) > 0
    assert jax.grad(value)(PARAMS["home_value"]) == pytest.approx(expected, rel=1e-12)
