"""`Interval` choices against closed forms, by EGM and by search."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from econjax.models import buffer_stock
from scipy.optimize import brentq, minimize_scalar

import econjax as ej

METHODS = pytest.mark.parametrize("method", [None, ej.Exhaustive(16)], ids=["egm", "search"])


def eater(ages, method=None, grid=None, model=None, **changes):
    stage = {
        "states": {"cash": grid or ej.log_grid(0, 20, 60)},
        "choices": {"consumption": ej.Interval(0, "cash")},
        "reward": lambda consumption, crra: ej.crra(consumption, crra),
        "next": {"cash": lambda savings, income: savings + income},
        "discount": "beta",
        "method": method,
    }
    functions = {"savings": lambda cash, consumption: cash - consumption}
    return ej.Model(ej.Stage(**stage | changes), functions=functions, ages=ages, **model or {})


LOG = {"crra": 1.0, "beta": 1.0, "income": 0.0}


@pytest.fixture(
    scope="module",
    params=[None, pytest.param(ej.Exhaustive(16), marks=pytest.mark.long)],
    ids=["egm", "search"],
)
def two_ages(request):
    return eater(range(2), request.param)


def test_survival_by_age():
    model = eater(range(3), model={"survival": "survival"})
    solution, cash, path = ej.solve(model, LOG | {"survival": ej.by_age([0.9, 0.5], 0)}), 6.0, []
    for age in range(3):
        path.append(solution.evaluate("consumption", age=age, cash=cash))
        cash -= path[-1]
    np.testing.assert_allclose(path, [2.553191, 2.297872, 1.148936], atol=1e-6)


def test_the_kink_of_the_borrowing_constraint(two_ages):
    solution = ej.solve(two_ages, LOG | {"income": 1.0})
    cash = np.array([0.01, 0.5, 1 - 1e-6, 1, 1 + 1e-6, 1.01, 7])
    np.testing.assert_allclose(
        solution.evaluate("consumption", age=0, cash=cash), np.minimum(cash, (cash + 1) / 2), rtol=1e-9
    )
    assert jax.grad(lambda m: solution.evaluate("value", age=0, cash=m))(0.5) == pytest.approx(2)


def test_risk_aversion_at_and_beside_one(two_ages):
    for crra in (1, 1 - 1e-9, 1 + 1e-9):
        solution = ej.solve(two_ages, LOG | {"crra": crra, "beta": 0.9})
        assert solution.evaluate("consumption", age=0, cash=3.3) == pytest.approx(3.3 / 1.9, rel=1e-8)


@pytest.mark.slow
def test_derivatives_of_saving_in_both_modes_and_orders(two_ages):
    def saving(beta):
        return ej.solve(two_ages, LOG | {"beta": beta}).evaluate("savings", age=0, cash=10.0)

    def every_order(beta):
        (level, slope), (_, bend) = jax.jvp(jax.value_and_grad(saving), (beta,), (1.0,))
        return level, slope, bend

    np.testing.assert_allclose(jax.jit(every_order)(0.9), [4.736842, 2.770083, -20 / 1.9**3], rtol=1e-6)


@pytest.mark.long
def test_the_gradient_of_a_batch_of_models_that_close_over_their_parameter():
    def share(beta):
        model = eater(
            range(2),
            grid=ej.log_grid(0, 20, 64),
            discount=beta,
            reward=lambda consumption: beta**3 * jnp.log(consumption),
        )
        return ej.solve(model, {"income": 0.0}).history[0]["stage0"].pick.peaks[0].share[0, 30]

    betas = jnp.array([0.5, 0.9])
    np.testing.assert_allclose(jax.vmap(share)(betas), 1 / (1 + betas))
    np.testing.assert_allclose(jax.grad(lambda b: jax.vmap(share)(b).sum())(betas), -1 / (1 + betas) ** 2)


@pytest.fixture(scope="module")
def long_life():
    choices = {"consumption": ej.Interval("floor", "cash")}
    return eater(range(66), grid=lambda lowest: ej.linear_grid(lowest, 10, 30), choices=choices)


def eaten(cake, crra):
    weights = 0.96 ** (np.arange(66) / crra)
    return cake[:, None] * weights / weights.sum()


@pytest.mark.parametrize("lowest", [0, 1e-6, 0.1])
@pytest.mark.parametrize("crra", [0.5, 1.0, 2.0, 5.0])
def test_cake_eating_over_a_long_life(long_life, lowest, crra):
    """Whatever the lowest node, the cake ends up below it."""
    cake = lowest / 2 + np.array([1e-9, 1e-3, 0.4, 10, 25])
    solution = ej.solve(long_life, LOG | {"crra": crra, "beta": 0.96, "lowest": lowest, "floor": 0})
    path = eaten(cake, crra)
    np.testing.assert_allclose(solution.evaluate("consumption", age=0, cash=cake), path[:, 0], rtol=1e-7)
    value = np.asarray(ej.crra(path, crra)) @ 0.96 ** np.arange(66)
    np.testing.assert_allclose(solution.evaluate("value", age=0, cash=cake), value, rtol=1e-7)


@pytest.mark.parametrize("crra", [1.0, 2.0, 5.0])
def test_a_floor_on_consumption_at_the_lowest_node(long_life, crra):
    """That node has no choice. Nobody else meets the floor, and its cake is too small to matter to them."""
    solution = ej.solve(long_life, LOG | {"crra": crra, "beta": 0.96, "lowest": 1e-4, "floor": 1e-4})
    cake = np.array([0.2, 0.4, 1, 3, 10])
    found = solution.evaluate("consumption", age=0, cash=cake)
    np.testing.assert_allclose(found, eaten(cake, crra)[:, 0], rtol=1e-3)


@pytest.mark.long
def test_types_with_their_own_risk_aversion():
    states = {"kind": ej.Discrete([0, 1]), "cash": lambda lowest: ej.linear_grid(lowest, 10, 30)}
    model = eater(
        range(66), states=states, reward=lambda consumption, crra, kind: ej.crra(consumption, crra[kind])
    )
    cake = np.array([0.05, 0.4, 10])
    for lowest, crra in itertools.product((0, 0.01), ([1.5, 5.0], [5.0, 0.5])):
        solution = ej.solve(model, LOG | {"crra": np.array(crra), "beta": 0.96, "lowest": lowest})
        for kind in (0, 1):
            found = solution.evaluate("consumption", age=0, kind=kind, cash=cake)
            np.testing.assert_allclose(found, eaten(cake, crra[kind])[:, 0], rtol=1e-7)


@pytest.mark.long
def test_a_bequest_that_is_more_curved_than_utility_leaves_every_cake_a_value():
    bequest = {"bequest": lambda cash: ej.crra(cash, 4.0)}
    solution = ej.solve(eater(range(20), grid=ej.linear_grid(0, 10, 50), model=bequest), LOG)
    assert np.isfinite(solution.evaluate("value", age=0, cash=np.array([1e-3, 0.05, 0.15]))).all()
    consumption = np.array([0.003, 0.05, 0.2])
    cash = 20 * consumption + consumption**0.25
    np.testing.assert_allclose(solution.evaluate("consumption", age=0, cash=cash), consumption, rtol=0.02)


@pytest.mark.slow
def test_a_utility_with_no_power_law_is_inverted_numerically():
    model = eater(range(2), ej.EGM(), reward=lambda consumption: -jnp.exp(-0.7 * consumption))
    solution, cash = ej.solve(model, {"beta": 0.8, "income": 1.0}), np.array([0.5, 2.0, 9.0])
    expected = np.minimum(cash, (cash + 1 - np.log(0.8) / 0.7) / 2)
    np.testing.assert_allclose(solution.evaluate("consumption", age=0, cash=cash), expected, rtol=1e-4)


@pytest.mark.slow
def test_egm_checks_its_concavity():
    convex = {"reward": lambda consumption: consumption**2}
    with pytest.raises(ej.ModelError, match="concave in `consumption`"):
        ej.solve(eater(range(2), ej.EGM(), **convex), {"beta": 1.5, "income": 0.0})
    solution = ej.solve(eater(range(2), **convex), {"beta": 1.5, "income": 0.0})
    assert solution.evaluate("value", age=0, cash=2.0) == pytest.approx(6, rel=1e-4)


@pytest.mark.slow
def test_egm_finds_the_top_of_a_jump():
    def build(grid, savings):
        stage = ej.Stage(
            states={"assets": grid},
            choices={"savings": savings},
            reward=lambda consumption: jnp.log(consumption),
            feasible=lambda consumption: consumption > 0,
            next={"assets": "savings"},
        )
        functions = {
            "cash": lambda assets, bonus: assets + 0.8 + jnp.where(assets < 2.001, bonus, 0),
            "consumption": lambda cash, savings: cash - savings,
        }
        return ej.Model(stage, functions=functions, ages=range(5))

    grid, assets = ej.linear_grid(0, 8, 801), np.linspace(0, 7, 29)
    models = [build(grid, savings) for savings in (ej.Interval(0, "cash"), grid)]
    for bonus in 0.4, -0.4:  # an asset test, and a reward for saving
        egm, search = (ej.solve(m, {"bonus": bonus}).evaluate("value", age=0, assets=assets) for m in models)
        np.testing.assert_allclose(egm, search, atol=2e-3)


@pytest.mark.long
@pytest.mark.parametrize("kind", ["floor", "work"])
def test_egm_with_a_future_that_is_not_concave_matches_a_fine_search(kind):
    def build(savings, n):
        floor = kind == "floor"
        stage = ej.Stage(
            states={"cash": ej.linear_grid(0.05, 12.05, n)},
            choices={"work": ej.Discrete([0] if floor else [0, 1]), "savings": savings},
            reward=lambda consumption, work: jnp.log(consumption) - 0.6 * work,
            feasible=lambda consumption: consumption > 0,
            next={"cash": lambda savings, work: jnp.maximum(savings + 2 * work + 0.05, 1.0 if floor else 0)},
            discount=0.97,
        )
        return ej.Model(stage, functions={"consumption": lambda cash, savings: cash - savings}, ages=range(4))

    cash = np.linspace(0.3, 11, 60)
    egm, fine = (
        ej.solve(build(ej.Interval(0, "cash"), 600)),
        ej.solve(build(ej.linear_grid(0, 12, 2401), 2401)),
    )
    found, wanted = (s.evaluate("consumption", age=0, cash=cash) for s in (egm, fine))
    assert np.diff(wanted).min() < -0.3  # there are jumps to find
    np.testing.assert_allclose(found, wanted, atol=0.006)
    np.testing.assert_allclose(*(s.evaluate("value", age=0, cash=cash) for s in (egm, fine)), atol=1e-4)


@pytest.mark.long
def test_a_floor_on_cash_that_a_coarse_grid_hides_leaves_everyone_a_choice():
    """The better end of the floor's cell is more than some can save."""
    law = {"cash": lambda savings, income, floor: jnp.maximum(savings + income, floor)}
    model, cash = eater(range(6), grid=ej.linear_grid(0.05, 20, 11), next=law), np.linspace(0.05, 8, 800)
    for income, floor in itertools.product((-2.5, -1.1, -0.3), (0.05, 0.5)):
        solution = ej.solve(model, {"crra": 3.0, "beta": 0.97, "income": income, "floor": floor})
        assert np.isfinite(solution.evaluate("value", age=np.arange(6)[:, None], cash=cash)).all()


@pytest.mark.long
def test_egm_takes_a_debt_as_its_state():
    """With beta (1 + r) = 1, consumption is the annuity of what income is left after the debt."""
    stage = ej.Stage(
        states={"debt": ej.linear_grid(-3, 3, 40)},
        choices={"borrowed": ej.Interval(lambda debt: 1.25 * debt - 2, lambda age: 3.0 * (age < 2))},
        reward=lambda consumption: jnp.log(consumption),
        next={"debt": "borrowed"},
        discount=0.8,
        method=ej.EGM(),
    )
    functions = {"consumption": lambda debt, borrowed: 2 + borrowed - 1.25 * debt}
    solution, debt = ej.solve(ej.Model(stage, functions=functions, ages=range(3))), np.array([-2, 0.1, 1])
    found = solution.evaluate("consumption", age=0, debt=debt)
    np.testing.assert_allclose(found, 2 - 1.25 * debt / (1 + 0.8 + 0.64), rtol=1e-4)


@pytest.mark.long
def test_a_habit_whose_pole_runs_across_both_grids():
    """Consumption above the habit is like any other, at prices that count the habits which it leaves."""
    stage = ej.Stage(
        states={"habit": ej.linear_grid(0, 4, 30), "cash": ej.log_grid(0, 10, 45, pivot=1.0)},
        choices={"consumption": ej.Interval(lambda habit, pull: pull * habit, "cash")},
        reward=lambda consumption, habit, pull, crra: ej.crra(consumption - pull * habit, crra),
        next={"habit": "consumption", "cash": lambda cash, consumption: cash - consumption},
    )
    model, cash = ej.Model(stage, ages=range(30)), np.array([2.5, 6.0, 9.0])
    for pull, crra in itertools.product((0.3, 0.45, 0.6, 0.8), (1.0, 1.5, 2.5, 4.0)):
        solution, prices = (
            ej.solve(model, {"pull": pull, "crra": crra}),
            np.cumsum(pull ** np.arange(30))[::-1],
        )
        if crra > 1:  # log utility can be positive
            assert solution.history[0]["stage0"].tables["value"].values.max() < 0
        spare = (cash - 0.5 * pull * prices[0]) * prices[0] ** (-1 / crra) / (prices ** (1 - 1 / crra)).sum()
        found = solution.evaluate("consumption", age=0, habit=0.5, cash=cash)
        np.testing.assert_allclose(found - 0.5 * pull, spare, rtol=1e-4)


def static(reward, choices, **stage):
    states = {"x": ej.linear_grid(0, 1, 3)}
    return ej.solve(ej.Model(ej.Stage(states=states, choices=choices, reward=reward, **stage), ages=[0]))


def test_search_finds_the_global_maximum_and_corners():
    def wavy(y, x):
        return jnp.sin(9 * y) + (2 * x - 1) * 0.2 * y

    tilts = np.array([0, 0.49, 0.51, 1.0])
    found = static(wavy, {"y": ej.Interval(0.2, 2.9)}).evaluate("y", age=0, x=tilts)
    for x, y in zip(tilts, found, strict=True):
        trials = np.linspace(0.2, 2.9, 400_001)
        assert y == pytest.approx(trials[np.argmax(wavy(trials, x))], abs=1e-5)
    assert found[0] == 0.2


def test_two_choices_with_a_shared_constraint():
    solution = static(
        lambda a, b: 0.3 * jnp.log(a) + 0.7 * jnp.log(b),
        {"a": ej.Interval(0, 3), "b": ej.Interval(0, 3)},
        feasible=lambda a, b, x: a + 2 * b <= 1 + x,
    )
    assert solution.evaluate("a", age=0, x=0.4) == pytest.approx(0.3 * 1.4, rel=1e-6)
    assert solution.evaluate("b", age=0, x=0.4) == pytest.approx(0.35 * 1.4, rel=1e-6)


@METHODS
@pytest.mark.long
def test_a_constraint_written_as_feasible_gives_the_same_slopes_as_a_bound(method):
    params = {"crra": 2.0, "beta": 0.9, "income": 1.0}
    loose = eater(
        range(4), method, choices={"consumption": ej.Interval(0, 25)}, feasible=lambda savings: savings >= 0
    )
    cash = np.array([0.4, 1.3, 2.0, 6.0])
    found, wanted = (
        ej.solve(m, params).evaluate("consumption", age=0, cash=cash) for m in (loose, eater(range(4)))
    )
    np.testing.assert_allclose(found, wanted, rtol=1e-6)


@pytest.mark.long
def test_people_gather_at_a_kink_in_the_interest_rate():
    model = eater(
        range(3),
        grid=ej.linear_grid(0.5, 3, 400),
        choices={"consumption": ej.Interval(0, lambda cash: cash + 0.3)},
        next={"cash": lambda savings: 1 + savings * jnp.where(savings < 0, 1.5, 1.0)},
        reward=lambda consumption, age: jnp.log(consumption),
        feasible=lambda savings, age: (age < 2) | (savings >= 0),
        discount=0.9,
    )
    solution = ej.solve(model)

    def value(cash, age):
        if age == 2:
            return np.log(cash)
        best = minimize_scalar(
            lambda a: -np.log(cash - a) - 0.9 * value(1 + a * (1.5 if a < 0 else 1), age + 1),
            bounds=(-0.3, cash - 1e-6),
            options={"xatol": 1e-9},
        )
        return -best.fun

    assert solution.evaluate("savings", age=1, cash=[0.8, 1.1]).tolist() == pytest.approx([0, 0], abs=1e-9)
    assert jax.grad(lambda m: solution.evaluate("value", age=1, cash=m))(0.9) == pytest.approx(1 / 0.9)
    np.testing.assert_allclose(
        solution.evaluate("value", age=0, cash=[0.6, 0.95, 1.6]),
        [value(m, 0) for m in (0.6, 0.95, 1.6)],
        atol=1e-6,
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "bequest",
    [lambda cash, warmth: warmth * jnp.log(cash), lambda savings, warmth: warmth * jnp.log(savings)],
    ids=["next state", "savings"],
)
def test_a_bequest_is_discounted_and_not_interpolated(bequest):
    model = eater(range(2), model={"bequest": bequest, "survival": 0.6})
    solution = ej.solve(model, LOG | {"beta": 0.9, "warmth": 2.0})
    last = 1 + 0.9 * 2
    first = 1 + 0.9 * (0.6 * last + 0.4 * 2)
    np.testing.assert_allclose(
        solution.evaluate("consumption", age=[0, 1], cash=5.0), [5 / first, 5 / last], rtol=1e-8
    )


def test_taste_shocks_are_stable_as_their_scale_vanishes():
    stage = ej.Stage(
        choices={"a": ej.Discrete([0, 1, 2], taste_scale="scale")},
        reward=lambda a: 500.0 - (a - 0.8) ** 2,
        feasible=lambda a: a < 2,
    )
    model, values = ej.Model(stage, ages=[0]), np.array([-0.64, -0.04])
    for scale in (2.0, 1e-2, 1e-200, 0.0):
        solution = ej.solve(model, {"scale": scale})
        odds = np.exp((values - values.max()) / max(scale, 1e-200))
        np.testing.assert_allclose(solution.probabilities("a", age=0), [*odds / odds.sum(), 0], rtol=1e-9)
        assert solution.evaluate("value", age=0) == pytest.approx(
            499.96 + scale * np.log(odds.sum()), abs=1e-10
        )
    assert solution.evaluate("value", age=0, a=0) == pytest.approx(499.36)


def test_epstein_zin():
    def recursive(consumption, expected_powered, beta, rho, gamma, age):
        later = (age < 4) * jnp.where(age < 4, expected_powered, 1) ** (rho / (1 - gamma))
        return ((1 - beta) * consumption**rho + beta * later) ** (1 / rho)

    returns = ej.Shock([0.8, 1.4], [0.5, 0.5])
    stage = ej.Stage(
        states={"cash": lambda lowest: ej.log_grid(lowest, 20, 40)},
        choices={"consumption": ej.Interval(0, "cash")},
        shocks={"gross": returns},
        next={"cash": lambda cash, consumption, gross: (cash - consumption) * gross},
        objective=recursive,
        value=recursive,
        method=ej.Exhaustive(8),
    )
    model = ej.Model(stage, functions={"powered": lambda value, gamma: value ** (1 - gamma)}, ages=range(5))
    beta, cash = 0.9, np.array([0.1, 3.0, 30.0])
    for lowest, gamma, rho in itertools.product((0, 0.1), (0.2, 0.5, 5.0, 25.0), (-1.0, 0.5)):
        certain = np.mean(np.array([0.8, 1.4]) ** (1 - gamma)) ** (1 / (1 - gamma))
        slope = (1 - beta) ** (1 / rho)  # the value is `slope * cash`
        for _ in range(4):
            share = 1 / (1 + (beta * (certain * slope) ** rho / (1 - beta)) ** (1 / (1 - rho)))
            slope = ((1 - beta) * share**rho + beta * (certain * slope * (1 - share)) ** rho) ** (1 / rho)
        solution = ej.solve(model, {"beta": beta, "rho": rho, "gamma": gamma, "lowest": lowest})
        np.testing.assert_allclose(solution.evaluate("consumption", age=0, cash=cash), cash * share, 1e-6)
        np.testing.assert_allclose(solution.evaluate("value", age=0, cash=cash), cash * slope, 1e-6)


def test_a_quadratic_value_stays_quadratic_past_both_ends_of_its_grid():
    stage = ej.Stage(
        states={"gap": ej.linear_grid(-2, 2, 21)},
        choices={"push": ej.Interval(-5, 5)},
        shocks={"noise": ej.Shock([-1, 1], [0.5, 0.5])},
        reward=lambda gap, push: -(gap**2) - 3 * push**2,
        next={"gap": lambda gap, push, noise: gap + push + noise},
        discount=0.9,
        method=ej.Exhaustive(2),
    )
    cost, solved = 0.0, ej.solve(ej.Model(stage, ages=range(6))).to_xarray()
    for _ in range(6):  # Riccati's equation
        gain = 0.9 * cost / (3 + 0.9 * cost)
        cost = 1 + 3 * gain
    np.testing.assert_allclose(solved["push"].sel(age=0), -gain * solved["gap"], atol=1e-4)


def test_a_choice_made_after_a_shock_needs_no_table():
    draw = ej.Stage(
        states={"assets": ej.linear_grid(0, 2, 3)}, shocks={"wage": ej.Shock([0.5, 2.0], [0.3, 0.7])}
    )
    work = ej.Stage(
        choices={"hours": ej.Interval(0, 1)},
        reward=lambda hours, wage, assets, effort: jnp.log(assets + wage * hours) - effort * hours**2,
    )
    model = ej.Model(draw, work, ages=[0])

    def value(effort):
        return ej.solve(model, {"effort": effort}).evaluate("value", age=0, assets=0.7)

    hours = np.array([brentq(lambda h, w=w: w / (0.7 + w * h) - 2 * h, 0, 1) for w in (0.5, 2.0)])
    expected = np.log(0.7 + np.array([0.5, 2]) * hours) - hours**2
    np.testing.assert_allclose(
        jax.value_and_grad(value)(1.0), [expected @ [0.3, 0.7], -(hours**2) @ [0.3, 0.7]]
    )
    assert ej.solve(model, {"effort": 1.0}).evaluate("hours", age=0, assets=0.7, wage=2.0) == pytest.approx(
        hours[1]
    )


@pytest.fixture(scope="module")
def buffer():
    return buffer_stock.build(range(8), 30, 20), buffer_stock.parameters(range(8), 5)


@pytest.mark.long
def test_gradients_with_risk_match_finite_differences(buffer):
    model, params = buffer
    free = {"discount_factor": 0.96, "risk_aversion": 2.0, "gross_return": 1.03}

    def policy(free):
        return ej.solve(model, params | free).evaluate("consumption", age=0, cash=2.0)

    for name, slope in jax.grad(policy)(free).items():
        up, down = (policy(free | {name: free[name] + step}) for step in (1e-5, -1e-5))
        assert slope == pytest.approx(float(up - down) / 2e-5, rel=1e-5)


@pytest.mark.long
def test_euler_errors_agree_with_the_euler_equation(buffer):
    model, params = buffer
    solution = ej.solve(model, params)
    errors = ej.euler_errors(solution).to_xarray()["consumption"]
    cash = errors["cash"].to_numpy()
    now = np.asarray(solution.evaluate("consumption", age=1, cash=cash))
    growth = params["income_growth"].values[1] * np.asarray(params["permanent_nodes"])[:, None]
    later = solution.evaluate(
        "consumption", age=2, cash=1.03 * (cash - now)[:, None, None] / growth + params["transitory_nodes"]
    )
    marginal = np.einsum(
        "mij,i,j",
        (growth * later) ** -2.0,
        params["permanent_probabilities"],
        params["transitory_probabilities"],
    )
    implied = np.minimum(cash, (0.96 * 1.03 * params["survival"].values[1] * marginal) ** -0.5)
    classic = np.abs(implied / now - 1)
    assert 0.4 < errors.sel(age=1).max() / classic.max() < 1.2
    assert (errors.sel(age=1)[now == cash] == 0).all() and (errors.sel(age=7) == 0).all()


def test_check_grids_sees_a_grid_that_is_too_coarse():
    def build(n):
        grid = ej.linear_grid(0, 1, n)
        return ej.Model(ej.Stage(states={"x": grid}, reward=lambda x: x**2, next={"x": 0.25}), ages=range(2))

    report = ej.check_grids(build(3), {}, lambda solution: solution.evaluate("value", age=0, x=0.0))
    assert report.loc[("x", "finer")].tolist() == pytest.approx([0.0625, 0.5])
    assert report.loc[("x", "wider"), "absolute"] == 0


@pytest.mark.long
def test_egm_refuses_a_reward_that_jumps():
    stage = ej.Stage(
        states={"cash": ej.log_grid(0, 8, 40)},
        choices={"consumption": ej.Interval(0, "cash")},
        reward=lambda consumption, size: jnp.log(consumption) + size * (consumption > 1.5),
        next={"cash": lambda cash, consumption: cash - consumption},
        method=ej.EGM(),
    )
    stepped = ej.Model(stage, ages=range(2))
    assert ej.solve(stepped, {"size": 0.0}).evaluate("consumption", age=0, cash=2.8) == pytest.approx(1.4)
    for size in (0.02, -0.02):
        with pytest.raises(ej.ModelError, match="strictly concave"):
            ej.solve(stepped, {"size": size})
