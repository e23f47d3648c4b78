"""The housing model against a recursion that follows each earnings record exactly."""

import functools
import itertools

import numpy as np
import pytest
from econjax.models import housing

import econjax as ej

AGES, RETIREMENT = range(63, 67), 65
P = housing.parameters(AGES, n_productivity=2) | {"selling_cost": 0.02, "wage": ej.by_age([1.0, 1.2], 63)}
LEVELS, CHAIN = np.asarray(P["productivity_nodes"]), np.asarray(P["productivity_transition"])
TENURES = list(itertools.product([0.0, 3.0, 5.0], [0.0, 0.4, 0.8]))
SAVINGS, CASH = np.linspace(0, 12, 2401), np.geomspace(0.01, 20, 300)
WANT = np.maximum(CASH[:, None] - SAVINGS, 1e-30) ** -0.8


def after_tax(income):
    return income - 0.2 * max(income - 0.3, 0) - 0.2 * max(income - 1, 0)


@functools.cache
def spending(age, z, record, house, loan):
    """-1 / value, which is nearly linear, on `CASH`."""
    assets = P["gross_return"] * SAVINGS
    ahead = -P["bequest_weight"] / (1 + assets + house * (1 - loan * (1 + P["mortgage_rate"])))
    if age < AGES[-1]:
        odds = CHAIN[z] if age + 1 < RETIREMENT else [1]
        living = sum(p * moving(age + 1, k, record, house, loan, assets).max(0) for k, p in enumerate(odds))
        ahead += P["survival"].values[age - AGES[0]] * (living - ahead)
    return -1 / (P["discount_factor"] * ahead - WANT / max(house, 1.5) ** 0.2).max(1)


def moving(age, z, record, house, loan, assets):
    """The value of each of `TENURES`."""
    if age < RETIREMENT:
        income = P["wage"].values[age - AGES[0]] * LEVELS[z]
        record = min(record + income / 2, 2)
    else:
        income = 0.25 + P["replacement"] * record
    funds = assets + after_tax(income) + house - house * loan * (1 + P["mortgage_rate"])
    values = []
    for home, new_loan in TENURES:
        cash = funds - home * (1 - new_loan) - (P["upkeep"] * home if home else P["rent"])
        cash -= P["selling_cost"] * house * (home != house)
        values.append(-1 / np.interp(cash, CASH, spending(age, z, record, home, new_loan), left=1e-30))
    return np.array(values)


@pytest.mark.long
def test_values_and_homes():
    solution = ej.solve(housing.build(AGES, RETIREMENT, n_assets=200, n_records=11), P)
    assets, homes = np.array([0.0, 0.5, 1.5, 4.0]), set()
    for z, (house, loan) in itertools.product(range(2), [(0.0, 0.0), (3.0, 0.8), (5.0, 0.4)]):
        at = {"productivity": LEVELS[z], "record": 0.0, "house": house, "loan": loan, "assets": assets}
        values = moving(AGES[0], z, 0.0, house, loan, assets)
        np.testing.assert_allclose(solution.evaluate("value", age=AGES[0], **at), values.max(0), rtol=2e-4)
        best = np.array(TENURES)[values.argmax(0), 0]
        np.testing.assert_array_equal(solution.evaluate("home", age=AGES[0], **at), best)
        homes.update(best)
    assert len(homes) > 1
