"""Seeded random models against a brute-force NumPy solver that shares no code with the library."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp

import econjax as ej

AGES, ASSETS, SHARES = range(20, 24), np.array([0.0, 0.7, 1.5, 3.0, 6.0]), np.array([0.2, 0.5, 0.9])
seeded = settings(max_examples=10, derandomize=True, deadline=None)


def draw(seed):
    rng = np.random.default_rng(seed)
    return {
        "beta": rng.uniform(0.5, 1.1),
        "crra": rng.uniform(0.3, 4),
        "scale": rng.uniform(0.05, 1),
        "pay": rng.uniform(0.2, 2, 2),
        "chain": rng.dirichlet([1, 1], 2),
        "alive": rng.uniform(0.5, 1, 2),
        "odds": rng.dirichlet([1, 1]),
        "gain": rng.uniform(0.8, 1.3, (4, 2)),
        "learn": rng.uniform(0, 1),
        "pension": rng.uniform(0.2, 1),
    }


def brute_force(p):
    """Workers (assets, health, skill) may retire for good, and must by 22. Retirees have no skill."""

    def line(table, x):
        i = np.clip(np.searchsorted(ASSETS, x) - 1, 0, len(ASSETS) - 2)
        return table[i] + (table[i + 1] - table[i]) * (x - ASSETS[i]) / (ASSETS[i + 1] - ASSETS[i])

    def utility(c):
        return c ** (1 - p["crra"]) / (1 - p["crra"])

    def ahead(t, h, x, later):
        lives = p["alive"][h] if t < 3 else 0
        return p["beta"] * (
            lives * sum(p["chain"][h, k] * line(later[:, k], x) for k in (0, 1)) + (1 - lives) * np.sqrt(x)
        )

    worker, retired = np.zeros((5, 5, 2, 2)), np.zeros((5, 5, 2))
    for t, (i, a), h in itertools.product(range(3, -1, -1), enumerate(ASSETS), (0, 1)):
        cash = a + p["pension"]
        retired[t, i, h] = max(
            utility(s * cash) + ahead(t, h, (1 - s) * cash, retired[t + 1]) for s in SHARES
        )
        for skill in (0, 1) if t < 2 else ():
            cash, options = a + p["pay"][skill] * (1 + h), []
            for stay in (0, 1) if t < 1 else (0,):
                learned = max(skill, p["learn"])
                later = worker[t + 1] @ [1 - learned, learned] if stay else retired[t + 1]
                futures = [
                    p["odds"] @ [ahead(t, h, (1 - s) * cash * g, later) for g in p["gain"][t]] for s in SHARES
                ]
                options.append(np.max(utility(SHARES * cash) - 0.3 * stay + futures))
            worker[t, i, h, skill] = p["scale"] * logsumexp(np.array(options) / p["scale"])
    return worker[:2], retired[:4]


@functools.cache
def life():
    states = {"assets": ej.Grid(ASSETS), "health": ej.Markov([0, 1], "chain")}
    shared = {"discount": "beta", "choices": {"share": ej.Grid(SHARES)}}
    retired = ej.Stage(
        name="retired",
        states=states,
        functions={"income": "pension"},
        reward=lambda share, cash, crra: ej.crra(share * cash, crra),
        next={"assets": lambda share, cash: (1 - share) * cash},
        then="retired",
        **shared,
    )
    worker = ej.Stage(
        name="worker",
        ages=range(20, 22),
        states=states | {"skill": ej.Discrete([0, 1])},
        functions={"income": lambda pay, skill, health: pay[skill] * (1 + health)},
        choices=shared["choices"] | {"stay": ej.Discrete([0, 1], taste_scale="scale")},
        shocks={"gross": ej.Shock("gain", "odds")},
        reward=lambda share, cash, stay, crra: ej.crra(share * cash, crra) - 0.3 * stay,
        next={
            "assets": lambda share, cash, gross: (1 - share) * cash * gross,
            "skill": ej.Lottery(
                lambda skill, learn: [1 - jnp.maximum(skill, learn), jnp.maximum(skill, learn)]
            ),
        },
        then={"stay": {0: "retired", 1: "worker"}},
        feasible=lambda stay, age: (stay == 0) | (age < 21),
        discount="beta",
    )
    return ej.Model(
        retired,
        worker,
        functions={"cash": lambda assets, income: assets + income},
        ages=AGES,
        survival=lambda alive, health: alive[health],
        bequest=lambda assets: jnp.sqrt(assets),
    )


def labelled(p):
    return p | {"gain": ej.by_age(p["gain"], 20)}


@pytest.mark.slow
@seeded
@given(st.integers(0, 2**31))
def test_stages_branches_lotteries_and_bequests(seed):
    p = draw(seed)
    found, (worker, retired) = ej.solve(life(), labelled(p)).to_xarray(), brute_force(p)
    np.testing.assert_allclose(found["value"], retired, rtol=1e-11)
    np.testing.assert_allclose(found["worker.value"].sel(age=[20, 21]), worker, rtol=1e-11)


@functools.cache
def gradient():
    def value(p):
        return ej.solve(life(), labelled(p)).evaluate("worker.value", age=20, assets=1.5, health=1, skill=0)

    return jax.jit(jax.grad(value))


@pytest.mark.slow
@seeded
@given(st.integers(0, 2**31))
def test_gradients_match_differences_of_the_brute_force(seed):
    p = draw(seed)
    slopes = gradient()(p)
    for name in ("beta", "crra", "scale", "learn", "pension", "pay", "gain"):
        up, down = (brute_force(p | {name: p[name] + step})[0][0, 2, 1, 0] for step in (1e-6, -1e-6))
        assert np.sum(slopes[name]) == pytest.approx((up - down) / 2e-6, rel=1e-5, abs=1e-7), name


@functools.cache
def saver(monotone, ages):
    grid = ej.linear_grid(0, 5, 40)
    stage = ej.Stage(
        states={"z": ej.Markov([0, 1], "chain"), "assets": grid},
        choices={"savings": grid},
        reward=lambda consumption, crra: ej.crra(consumption, crra),
        feasible=lambda consumption: consumption > 0,
        next={"assets": "savings"},
        discount=lambda beta: beta / 1.15,
        method=ej.Monotone(state="assets", choice="savings") if monotone else None,
    )
    return ej.Model(
        stage, functions={"consumption": lambda assets, savings, pay, z: assets + pay[z] - savings}, ages=ages
    )


BACKENDS = [ej.XLA()] + [ej.Pallas(interpret=jax.default_backend() != "gpu")] * (
    jax.__version_info__ >= (0, 11, 2)
)


@pytest.mark.parametrize("monotone", [False, True])
@pytest.mark.parametrize(("ages", "backend"), [(None, None), *((range(2), backend) for backend in BACKENDS)])
@settings(seeded, max_examples=3)
@given(seed=st.integers(0, 2**31))
def test_every_method_and_back_end(monotone, ages, backend, seed):
    p, grid = draw(seed), np.linspace(0, 5, 40)
    c = p["pay"][:, None, None] + grid[:, None] - grid
    reward = np.where(c > 0, np.abs(c) ** (1 - p["crra"]) / (1 - p["crra"]), -np.inf)
    value = np.zeros((2, 40))
    for _ in ages or range(1000):
        objective = reward + p["beta"] / 1.15 * (p["chain"] @ value)[:, None]
        value = objective.max(-1)
    found = ej.solve(saver(monotone, ages), p, backend=backend).to_xarray()
    found = found.sel(age=0) if ages else found
    np.testing.assert_allclose(found["value"], value, rtol=1e-8)
    np.testing.assert_array_equal(found["savings"], grid[objective.argmax(-1)])


@functools.cache
def several_grids():
    """Three continuous states, with a value that the smooth interpolant holds exactly."""
    stage = ej.Stage(
        states={"cash": ej.log_grid(0, 9, 7), "x": ej.Grid([0, 1, 2.5, 4]), "y": ej.linear_grid(-1, 1, 3)},
        choices={"consumption": ej.Interval(0, "cash")},
        reward=lambda consumption, x, y, crra: ej.crra(consumption, crra) + x**3 - x * y + y**2,
        next={
            "cash": lambda cash, consumption: cash - consumption,
            "x": lambda x: 0.5 * x + 0.3,
            "y": lambda y: -0.4 * y,
        },
    )
    return ej.Model(stage, ages=range(2))


@seeded
@given(st.integers(0, 2**31))
@pytest.mark.long
def test_smooth_values_in_three_dimensions(seed):
    rng, crra = np.random.default_rng(seed), draw(seed)["crra"]
    cash, x, y = rng.uniform(0.01, 9, 20), rng.uniform(0, 4, 20), rng.uniform(-1, 1, 20)
    rest = sum(x**3 - x * y + y**2 for x, y in ((x, y), (0.5 * x + 0.3, -0.4 * y)))
    found = ej.solve(several_grids(), {"crra": crra}).evaluate("value", age=0, cash=cash, x=x, y=y)
    np.testing.assert_allclose(found, 2 * (cash / 2) ** (1 - crra) / (1 - crra) + rest, rtol=1e-8)
