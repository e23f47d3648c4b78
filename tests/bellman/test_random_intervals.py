"""Seeded random savers with an `Interval`, against a NumPy solver that tries every point of a fine grid."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp

import econjax as ej

AGES, TOP, STEP = 3, 8.0, 0.01
seeded = settings(max_examples=8, derandomize=True, deadline=None)
seeds = st.integers(0, 2**31)


class Form(NamedTuple):
    """How a model is written. The economics is in the parameters, so that draws share compiled code."""

    choice: str
    stages: int
    points: int
    cara: bool = False
    taste: bool = False
    search: bool = False


PLAIN = Form("consumption", 1, 101, taste=True)
FORMS = [PLAIN, pytest.param(Form("savings", 2, 397, cara=True, search=True), marks=pytest.mark.long)]


def draw(seed, smooth=False):
    """Debt at a higher rate, a floor under cash, subsistence and a bequest, each in half of the draws."""
    rng = np.random.default_rng(seed)

    def maybe(x):
        return x * rng.integers(2)

    return {
        "beta": rng.uniform(0.8, 1),
        "aversion": rng.choice(
            [1.0, rng.uniform(0.3, 1), rng.uniform(1, 4)], p=[0, 0.3, 0.7] if smooth else None
        ),
        "need": maybe(rng.uniform(0, 0.15)),
        "gross": rng.uniform(0.95, 1.1),
        "spread": maybe(rng.uniform(0, 0.3)) * (not smooth),
        "limit": maybe(-STEP * rng.integers(25)),
        "floor": maybe(rng.uniform(0.5, 1.2)) * (not smooth),
        "pay": rng.uniform(0.9, 1.5, 2),
        "chain": rng.dirichlet([2, 2], 2),
        "luck": np.array([rng.uniform(0.8, 1), rng.uniform(1, 1.3)]),
        "odds": rng.dirichlet([2, 2]),
        "wage": rng.uniform(0.2, 0.8),
        "effort": rng.uniform(0.05, 0.5),
        "scale": rng.uniform(0.1, 0.3),
        "alive": rng.uniform(0.7, 1),
        "warmth": maybe(rng.uniform(0.1, 1)),
    }


@functools.cache
def saver(form):
    def utility(consumption, aversion, need):
        return -jnp.exp(-aversion * consumption / 2) if form.cara else ej.crra(consumption - need, aversion)

    def cash_next(savings, gross, spread, pay, next_job, shock, floor):
        return jnp.maximum(savings * (gross + spread * (savings < 0)) + pay[next_job] * shock, floor)

    functions = {
        "means": lambda cash, wage, work: cash + wage * work,
        "lowest": lambda limit, age: jnp.where(age < AGES - 1, limit, 0),
    }
    if form.choice == "consumption":
        functions["savings"] = lambda means, consumption: means - consumption
        interval = ej.Interval("need", lambda means, lowest: means - lowest)
    else:
        functions["consumption"] = lambda means, savings: means - savings
        interval = ej.Interval("lowest", TOP)
    job = {"job": ej.Markov([0, 1], "chain")}
    choose = {
        "states": {"cash": ej.log_grid(0.3, TOP, form.points)} | job,
        "choices": {"work": ej.Discrete([0, 1], taste_scale="scale" if form.taste else None)}
        | {form.choice: interval},
        "feasible": [lambda consumption, need: consumption > need] * (form.choice == "savings"),
        "reward": lambda consumption, aversion, need, effort, work: (
            utility(consumption, aversion, need) - effort * work
        ),
        "method": ej.Exhaustive() if form.search else None,
    }
    earn = {"shocks": {"shock": ej.Shock("luck", "odds")}, "next": {"cash": cash_next}, "discount": "beta"}
    saved = {"savings": lambda limit: ej.linear_grid(limit, TOP, 2 * form.points - 1)} | job
    return ej.Model(
        *(
            [ej.Stage(**choose, **earn)]
            if form.stages == 1
            else [ej.Stage(**choose), ej.Stage(saved, **earn)]
        ),
        functions=functions,
        ages=range(AGES),
        survival="alive",
        bequest=lambda cash, warmth, aversion, need: warmth * utility(cash + 1, aversion, need),
    )


class BruteForce:
    """The worth of each level of saving, on a grid that holds the limit and the kink at zero."""

    def __init__(self, form, p):
        self.form, self.p = form, p
        self.savings = savings = STEP * np.arange(round(p["limit"] / STEP), round(TOP / STEP))
        means = STEP * np.arange(30, round(1.4 * TOP / STEP))
        repaid = savings * (p["gross"] + p["spread"] * (savings < 0))
        cash = np.maximum(repaid + np.outer(p["pay"], p["luck"])[..., None], p["floor"])
        rewards, bequest = self.utility(means[:, None] - savings), p["warmth"] * self.utility(cash + 1)
        self.futures = [np.where(savings < 0, -np.inf, p["beta"] * p["chain"] @ (p["odds"] @ bequest))]
        for _ in range(AGES - 1):
            best = [(rewards + future).max(1) for future in self.futures[0]]
            later = [
                self.best_of([np.interp(m + p["wage"] * w, means, b) - p["effort"] * w for w in (0, 1)])
                for m, b in zip(cash, best, strict=True)
            ]
            mixed = p["alive"] * np.array(later) + (1 - p["alive"]) * bequest
            self.futures.insert(0, p["beta"] * p["chain"] @ (p["odds"] @ mixed))

    def utility(self, consumption):
        g, above = self.p["aversion"], np.maximum(consumption - self.p["need"], 1e-9)
        power = np.log(above) if g == 1 else above ** (1 - g) / (1 - g)
        return np.where(above > 1e-9, -np.exp(-g * consumption / 2) if self.form.cara else power, -np.inf)

    def best_of(self, options):
        scale = self.p["scale"]
        return scale * logsumexp(np.array(options) / scale, 0) if self.form.taste else np.max(options, 0)

    def objective(self, age, job, cash, work, savings):
        future = np.interp(savings.round(9), self.savings, np.maximum(self.futures[age][job], -1e9))
        return self.utility(cash + self.p["wage"] * work - savings) - self.p["effort"] * work + future


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS, ids=["egm", "search in two stages"])
@seeded
@given(seed=seeds)
def test_values_and_choices_off_the_grid(form, seed):
    """Errors are in money. A cell of width h in which the slope jumps by its own size is off by h / 8.

    Away from kinks the oracle's error remains: for each age, STEP**2 / 8 times an absolute risk aversion
    of up to 8.
    """
    p, cash = draw(seed), np.random.default_rng(seed).uniform(0.6, 3, 64)
    solution, oracle = ej.solve(saver(form), p), BruteForce(form, p)
    tolerance = np.diff(ej.log_grid(0.3, TOP, form.points).points).max() / 8
    for age, job in np.ndindex(AGES, 2):
        read = functools.partial(solution.evaluate, age=age, job=job, cash=cash)
        options = [oracle.objective(age, job, cash, w, oracle.savings[:, None]).max(0) for w in (0, 1)]
        fixed = {"work": job} if form.taste else {}
        work = job if form.taste else np.asarray(read("work"))
        savings = np.asarray(read("savings", **fixed))
        spent = cash + p["wage"] * work - savings
        marginal = (oracle.utility(spent + 1e-6) - oracle.utility(spent)) / 1e-6
        errors = np.abs(read("value") - oracle.best_of(options)) / marginal
        assert errors.max() < tolerance and np.median(errors) < AGES * STEP**2
        # Beside a jump two choices are equally good, so a choice is judged by what it is worth.
        best = options[job] if form.taste else np.max(options, 0)
        regret = best - oracle.objective(age, job, cash, work, savings)
        errors = np.abs(regret) / marginal
        assert errors.max() < 2 * tolerance and np.median(errors) < AGES * STEP**2


@functools.cache
def differentiated():
    model = saver(PLAIN)

    def results(p):
        read = functools.partial(ej.solve(model, p).evaluate, age=0, job=1, cash=2.1)
        return jnp.stack([read("value"), read("consumption")])

    return jax.jit(lambda p, direction: jax.jvp(results, (p,), (direction,)))


@pytest.mark.long
@seeded
@given(seeds)
def test_derivatives_match_differences(seed):
    p = {name: np.asarray(x, float) for name, x in draw(seed, smooth=True).items()}
    with_slopes = differentiated()
    for name in sorted(p.keys() - {"chain", "odds"}):
        direction = {key: np.full_like(x, key == name) for key, x in p.items()}
        up, down = (with_slopes(p | {name: p[name] + step}, direction)[0] for step in (1e-6, -1e-6))
        found = with_slopes(p, direction)[1]
        np.testing.assert_allclose(
            found, (up - down) / 2e-6, rtol=1e-5, atol=1e-6, equal_nan=False, err_msg=name
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("broken", "message"),
    [
        ({"beta": np.inf, "warmth": 0.0}, "the discount .* is infinite"),
        ({"alive": 95.0}, "`survival` is 95"),
        ({"warmth": -np.inf, "aversion": 2.0}, "`bequest` is NaN or plus infinity"),
        ({"wage": np.inf}, "bound of the choice `consumption`.* not finite"),
        ({"scale": -0.1}, "taste scale of `work`"),
    ],
)
def test_a_broken_model_is_named(broken, message):
    with pytest.raises(ej.ModelError, match=message):
        ej.solve(saver(PLAIN), draw(0) | broken)


@functools.cache
def debtor(method):
    """No risk, and debt up to all future pay. Where the grid starts, consumption is zero up to rounding."""

    def limit(pay, gross, age):
        return -pay * (1 - gross ** (age - 4.0)) / (gross - 1)

    stage = ej.Stage(
        states={"assets": lambda pay, gross, age: ej.log_grid(limit(pay, gross, age), 12 * pay, 31)},
        choices={"savings": ej.Interval(lambda pay, gross, age: limit(pay, gross, age + 1), "cash")},
        reward=lambda consumption, aversion: consumption ** (1 - aversion) / (1 - aversion),
        next={"assets": "savings"},
        discount="beta",
        method=method,
    )
    functions = {
        "cash": lambda assets, gross, pay: gross * assets + pay,
        "consumption": lambda cash, savings: cash - savings,
    }
    model = ej.Model(stage, functions=functions, ages=range(4))

    def consumption(pay, p):
        return ej.solve(model, p | {"pay": pay}).evaluate("consumption", age=0, assets=-3 * p["unit"])

    return jax.jit(jax.value_and_grad(consumption))


@pytest.mark.long
@pytest.mark.parametrize("method", [None, ej.Exhaustive(8)])
@settings(seeded, max_examples=40)
@given(seeds, st.sampled_from([0.5, 2.0, 3.0, 3.7]), st.sampled_from([1.0, 1e4]))
@example(18799, 0.5, 1.0)
def test_the_natural_borrowing_limit(method, seed, aversion, unit):
    rng = np.random.default_rng(seed)
    pay, gross, beta = unit * rng.uniform(0.95, 1.4), rng.uniform(1.01, 1.08), rng.uniform(0.8, 1)
    prices = gross ** -np.arange(4.0)
    share = 1 / (prices @ (beta * gross) ** (np.arange(4) / aversion))
    found = debtor(method)(pay, {"gross": gross, "beta": beta, "aversion": aversion, "unit": unit})
    wealth = pay * prices.sum() - 3 * unit * gross
    np.testing.assert_allclose(found, [share * wealth, share * prices.sum()], rtol=1e-6)


@pytest.mark.slow
def test_a_choice_follows_its_constraint_however_that_is_written():
    ways = {
        "selected": lambda savings, age: jnp.where(age < 1, savings >= 0.5, True),
        "all_of": lambda savings: jnp.all(jnp.array([savings >= 0.5, savings < 9])),
        "any_of": lambda savings: (savings >= jnp.array([2.0, 0.5])).any(),
        "either": lambda savings, age: (savings >= 0.5) | (savings < -1) | (age > 0),
        "neither": lambda savings: jnp.logical_not(jnp.logical_or(savings < 0.5, savings > 9)),
    }

    def feasible(way, selected, all_of, any_of, either, neither):
        return jnp.all(jnp.array([selected, all_of, any_of, either, neither]) | (jnp.arange(5) != way))

    stage = ej.Stage(
        states={"cash": ej.linear_grid(1, 2, 2), "way": ej.Discrete(range(5))},
        choices={"consumption": ej.Interval(0, 2)},
        reward="consumption",
        feasible=feasible,
        method=ej.Exhaustive(4),
    )
    functions = ways | {"savings": lambda cash, consumption: cash - consumption}
    read = functools.partial(ej.solve(ej.Model(stage, functions=functions, ages=[0])).evaluate, age=0)
    found = jax.jvp(lambda cash: read("consumption", cash=cash, way=np.arange(5)), (1.4,), (1.0,))
    np.testing.assert_allclose(found, [[0.9] * 5, [1] * 5], rtol=1e-9)


@pytest.mark.long
def test_egm_refuses_a_gap_between_feasible_choices():
    stage = ej.Stage(
        states={"cash": ej.linear_grid(1, 4, 7)},
        choices={"consumption": ej.Interval(0, "cash")},
        reward=lambda consumption: jnp.log(consumption),
        feasible=lambda next_cash: (next_cash <= 1.1) | (next_cash >= 2.5),
        next={"cash": lambda cash, consumption: cash - consumption + 1},
        method=ej.EGM(),
    )
    with pytest.raises(ej.ModelError, match="leave no gap"):
        ej.solve(ej.Model(stage, ages=range(2)))


def two_ages(method, feasible):
    stage = ej.Stage(
        states={"assets": ej.log_grid(0, 12, 31)},
        choices={"consumption": ej.Interval(0, "cash")},
        reward=lambda consumption: ej.crra(consumption, 0.5),
        feasible=feasible,
        next={"assets": "savings"},
        method=method,
    )
    functions = {"cash": lambda assets: assets + 1, "savings": lambda cash, consumption: cash - consumption}
    return ej.solve(ej.Model(stage, functions=functions, ages=range(2)))


@pytest.mark.long
def test_a_climb_does_not_stop_where_the_slope_is_infinite():
    solution = two_ages(None, lambda consumption: consumption <= 1.3)
    np.testing.assert_allclose(solution.evaluate("consumption", age=1, assets=np.arange(2.0, 10)), 1.3)


@pytest.mark.slow
def test_a_constraint_that_binds_on_the_first_node():
    table = two_ages(ej.Exhaustive(), lambda savings: savings >= 0.5).history[0]["stage0"].tables["value"]
    np.testing.assert_allclose([table.values[1, 0], table.slopes[0][1, 0]], [2 * 0.5**0.5, 0.5**-0.5])


@pytest.mark.long
def test_a_condition_that_compares_no_numbers_gives_no_derivative():
    solution = two_ages(ej.Exhaustive(), lambda savings: jnp.isfinite(jnp.log(savings - 0.5)))
    found, slope = jax.jvp(lambda x: solution.evaluate("consumption", age=1, assets=x), (2.0,), (1.0,))
    assert found == pytest.approx(2.5) and np.isnan(slope)
