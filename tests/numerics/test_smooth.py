"""The splines of smooth values, where the function that they follow blows up."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import econjax as ej
from econjax.numerics.smooth import SmoothTable
from econjax.numerics.tables import Coordinate, Table

pytestmark = pytest.mark.optimised

MONEY, STOCK = ej.linear_grid(0, 6, 19), ej.linear_grid(0, 4, 11)
PLACES = np.meshgrid(np.linspace(0.003, 3.997, 61), np.linspace(0.002, 5.3, 153), indexing="ij")
seeded = settings(max_examples=60, deadline=None, derandomize=True)
spline = jax.jit(SmoothTable, static_argnums=2)


def utility(stock, money, crra, weight, floor, habit):
    spare = money - habit * stock
    return jnp.where(spare < 0, -jnp.inf, ej.crra(spare, crra) * (stock + floor) ** (weight * (1 - crra)))


@jax.jit
def splined(*params, places=PLACES):
    nodes = jnp.meshgrid(STOCK.points, MONEY.points, indexing="ij")
    values, slopes = jnp.vectorize(jax.value_and_grad(utility, (0, 1)))(*nodes, *params)
    table = SmoothTable(Table(values, slopes), [STOCK, MONEY], 1, params[0])
    return jnp.vectorize(lambda *at: table([Coordinate(x, None) for x in at]))(*places)


@seeded
@given(st.floats(0.3, 0.9) | st.floats(1.1, 8), st.floats(0.05, 1), st.floats(-8, -1))
def test_a_pole_on_a_second_grid_makes_no_false_peak(crra, weight, log_floor):
    params = crra, weight, 10**log_floor, 0.0
    assert (splined(*params) <= utility(PLACES[0] + 0.4, PLACES[1] + 1 / 3, *params)).all()
    far = (PLACES[0] > 2.8) & (PLACES[1] > 1)
    np.testing.assert_allclose(splined(*params)[far], utility(*PLACES, *params)[far], rtol=0.01)


@seeded
@given(st.floats(1.1, 6), st.floats(0.1, 1))
def test_nor_does_a_pole_that_runs_across_both(crra, habit):
    params = crra, 0.0, 1.0, habit
    highest = utility(np.floor(PLACES[0] / 0.4) * 0.4, PLACES[1] + 2 / 3, *params)
    assert ((splined(*params) <= highest) | (splined(*params) < -1e200)).all()


@seeded
@given(st.floats(1.1, 12), st.floats(0.05, 1.5))
def test_far_past_a_second_grid_a_pole_of_the_money_still_points_down(crra, weight):
    places = np.meshgrid(np.geomspace(4, 400, 30), np.geomspace(1e-9, 5, 30))
    assert (splined(crra, weight, 0.01, 0.0, places=places) < 0).all()


@seeded
@given(st.floats(4, 10), st.floats(0.2, 1), st.floats(0.5, 3))
def test_a_pole_on_one_of_two_lesser_grids_makes_no_false_peak(crra, weight, power):
    assert (over_three_grids(crra, weight, power) < 0).all()


@jax.jit
def over_three_grids(crra, weight, power):
    def value(skill, stock, money):
        return utility(stock, money, crra, weight, 0.05, 0.0) * (skill + 0.2) ** (
            -power * jnp.exp(-9 * stock)
        )

    nodes = jnp.meshgrid(STOCK.points, STOCK.points, MONEY.points, indexing="ij")
    table = SmoothTable(
        Table(*jnp.vectorize(jax.value_and_grad(value, (0, 1, 2)))(*nodes)), [STOCK, STOCK, MONEY], 2, crra
    )
    places = np.meshgrid(np.linspace(0, 1, 40), np.linspace(0, 1, 40), 1.1)
    return jnp.vectorize(lambda *at: table([Coordinate(x, None) for x in at]))(*places)


def read_between(values, slopes, stock, money):
    table = SmoothTable(
        Table(values, slopes), [ej.linear_grid(0, 4, len(values)), MONEY], 1, jnp.asarray(3.0)
    )
    return jnp.vectorize(lambda *at: table([Coordinate(x, None) for x in at]))(stock, money)


def test_a_steep_row_leaves_the_pole_between_its_neighbours_pointing_down():
    x, steep = np.asarray(MONEY.points), np.array([[1e6], [1], [1]])
    with np.errstate(divide="ignore"):
        values, slopes = -steep / x**2, (np.zeros((3, len(x))), 2 * steep / x**3)
    assert (jax.jit(read_between)(values, slopes, np.linspace(2, 4, 21), 1e-3) < 0).all()


def test_a_kink_that_hides_how_gains_die_away_does_not_let_them_run_on():
    wealth = STOCK.points[:, None] + MONEY.points + 1
    along_stock = (2 * wealth**-3).at[-2, 2:5].set(2 * wealth[-1, 2:5] ** -3)
    assert jax.jit(read_between)(-(wealth**-2), (along_stock, 2 * wealth**-3), 40.0, 1.0) < 0


def test_derivatives_stay_finite_where_a_huge_slope_is_followed_by_level_ones():
    """So it is with a risk aversion below 1 and a bequest that outweighs consumption."""
    slopes = np.append([1e78, 48.0001, 48.0], 47 - np.arange(16))
    values = np.append(0, np.cumsum(slopes[1:]) / 3)

    def value(slopes, curvature):
        return SmoothTable(Table(values, (slopes,)), [MONEY], 0, curvature)(
            [Coordinate(jnp.asarray(2.1), None)]
        )

    for curvature in (0.766, 0.1):
        assert np.isfinite(jax.jit(jax.grad(value))(slopes, curvature)).all()


def test_a_high_power_of_the_value_is_exact_past_the_top():
    x = np.asarray(MONEY.points) + 1
    table = spline(Table(x**-12, (-12 * x**-13,)), [MONEY], 0, None)
    np.testing.assert_allclose(table([Coordinate(jnp.asarray(9.0), None)]), 1e-12, rtol=1e-6)


@jax.jit
def along_one_grid(values, slopes):
    table = SmoothTable(Table(values, (slopes,)), [MONEY], 0, jnp.asarray(2.0))
    return jax.vmap(lambda x: table([Coordinate(x, None)]))(PLACES[1][0])


@pytest.mark.parametrize("hair", [1e-2, 1e-4, 1e-7])
def test_nor_does_one_just_beside_a_node(hair):
    x = np.asarray(MONEY.points)
    for spare in (x - x[3] + hair, x[12] + hair - x):
        values = np.where(spare > 0, -1 / spare - 0.1 * spare**-3.0, -np.inf)
        slopes = (spare**-2.0 + 0.3 * spare**-4.0) * np.sign(spare[1] - spare[0])
        assert along_one_grid(values, slopes).max() <= values.max()


def test_slopes_hold_where_a_constant_has_rounded_the_values_away():
    """So it is with (c**(1 - g) - 1) / (1 - g) in dollars."""
    x, at = np.asarray(MONEY.points) + 1, PLACES[1][0]
    table = spline(Table(1 - 1e-19 / x, (1e-19 / x**2,)), [MONEY], 0, jnp.asarray(2.0))
    found = jax.jit(jax.vmap(jax.grad(lambda x: table([Coordinate(x, None)]))))(at)
    np.testing.assert_allclose(found, 1e-19 / (at + 1) ** 2, rtol=1e-6)


def test_and_so_do_those_along_a_second_grid():
    stock, money = STOCK.points[:, None] + 0.4, MONEY.points + 1
    gain = 1e-19 / (stock**2 * money)
    table = spline(Table(1 - gain, (2 * gain / stock, gain / money)), [STOCK, MONEY], 1, jnp.asarray(2.0))
    found = jax.grad(lambda x: table([Coordinate(x, jnp.int32(0)), Coordinate(jnp.asarray(1.0), None)]))(0.0)
    np.testing.assert_allclose(found, 2e-19 / (0.4**3 * 2), rtol=1e-6)


@pytest.mark.parametrize("spacing", ["even", "log", "any"])
def test_a_debt_has_its_pole_at_the_top(spacing):
    debt = {"even": MONEY, "log": ej.log_grid(0, 6, 19, pivot=1.0), "any": ej.Grid(MONEY.points**2 / 6)}[
        spacing
    ]

    @jax.jit
    def values(between, node):
        spare = jnp.maximum(debt.points[-1] - debt.points, 0)
        table = SmoothTable(Table(-(spare**-2), (-2 * spare**-3,)), [debt], 0, jnp.asarray(3.0))
        on_node = table([Coordinate(debt.points[node], node)])
        return jax.vmap(lambda x: table([Coordinate(x, None)]))(between), on_node

    at = np.append(np.linspace(-1, 5.99, 200), debt.points[:-1])
    between, on_node = values(at, jnp.int32(4))
    np.testing.assert_allclose(between, -((6 - at) ** -2), rtol=1e-9)
    np.testing.assert_allclose(on_node, -((6 - debt.points[4]) ** -2), rtol=1e-9)


def test_a_cost_that_rises_from_an_infeasible_node_is_no_pole():
    x, at = np.asarray(MONEY.points), PLACES[1][0]
    found = along_one_grid(np.where(x > 1.1, -x, -np.inf), -np.ones_like(x))
    np.testing.assert_allclose(found[at > 1.01], -at[at > 1.01], rtol=1e-3)


def test_values_keep_bending_past_the_end_of_a_second_grid():
    """Only total wealth matters here, so moving it from one state to the other must not look like a gain."""
    money, stock = ej.linear_grid(1, 30, 30), ej.linear_grid(0, 40, 11)
    wealth = stock.points[:, None] + money.points
    table = spline(Table(-1 / wealth, (wealth**-2,) * 2), [stock, money], 1, jnp.asarray(2.0))
    moved = jnp.linspace(0, 20, 9)
    found = jax.vmap(lambda x: table([Coordinate(40 + x, None), Coordinate(25 - x, None)]))(moved)
    np.testing.assert_allclose(found, -1 / 65, rtol=0.03)  # a straight line would be 20% too high
