import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from econjax.models import aiyagari, income_fluctuation_discrete

import econjax as ej
from econjax.bellman import solving

ANNUITY = ej.Model(ej.Stage(reward=1.0, discount="beta"))


def test_a_discount_near_one():
    assert ej.solve(ANNUITY, {"beta": 0.9999}).evaluate("value") == pytest.approx(10_000, rel=1e-9)
    assert ej.solve(ANNUITY, {"beta": 0.9}, dtype=jnp.float32).evaluate("value") == pytest.approx(
        10, rel=1e-4
    )
    with pytest.raises(ej.ModelError, match=r"did not converge.*rounding in float32"):
        ej.solve(ANNUITY, {"beta": 0.9999}, dtype=jnp.float32)


@pytest.mark.parametrize("beta", [1.0, 1.01])
def test_no_discounting_is_reported(beta):
    with pytest.raises(ej.ModelError, match=r"did not converge: the residual is .* must be below 1"):
        ej.solve(ANNUITY, {"beta": beta})


def test_discounting_in_only_some_states():
    chain = ej.Markov([0, 1], [[0.5, 0.5], [0.5, 0.5]])
    model = ej.Model(
        ej.Stage(states={"z": chain}, reward=1.0, discount=lambda z, high: jnp.where(z, high, 0.5))
    )
    np.testing.assert_allclose(ej.solve(model, {"high": 1.3}).evaluate("value", z=[0, 1]), [6, 14])
    with pytest.raises(ej.ModelError, match="did not converge"):
        ej.solve(model, {"high": 1.7})


def test_derivatives_of_every_order():
    def value(beta):
        return ej.solve(ANNUITY, {"beta": beta}).evaluate("value")

    assert jax.grad(value)(0.9) == pytest.approx(100)
    assert jax.hessian(value)(0.9) == pytest.approx(2000)


@pytest.mark.slow
def test_a_solve_can_start_from_another_and_can_run_out_of_steps(monkeypatch):
    model, params = income_fluctuation_discrete.build(60), income_fluctuation_discrete.parameters()
    cold = ej.solve(model, params | {"discount_factor": 0.9999, "gross_return": 0.99})
    warm = ej.solve(model, params | {"discount_factor": 0.9999, "gross_return": 0.99}, start=cold)
    assert warm.convergence.steps == 1 < cold.convergence.steps < 60
    with pytest.raises(ej.ModelError, match=r"the residual is .* after 2 steps"):
        ej.solve(model, params, max_steps=2)
    at_once = ej.solve(model, params).to_xarray()
    monkeypatch.setattr(solving, "LONG_WORK", {jax.default_backend(): 0})
    np.testing.assert_allclose(ej.solve(model, params).to_xarray()["value"], at_once["value"], rtol=1e-9)


@pytest.fixture(scope="module")
def cake():
    stage = ej.Stage(
        states={"cake": lambda lowest: ej.log_grid(lowest, 10, 150)},
        choices={"eaten": ej.Interval(0, "cake")},
        reward=lambda eaten, crra: ej.crra(eaten, crra),
        next={"cake": lambda cake, eaten: cake - eaten},
        discount="beta",
    )
    return ej.Model(stage)


@pytest.mark.parametrize("beta", [0.9, 0.99, 0.9999])
@pytest.mark.parametrize("crra", [0.5, 1.0, 2.0, 3.0, 5.0])
@pytest.mark.parametrize("lowest", [0, 0.1])
def test_cake_eating_for_ever(cake, beta, crra, lowest):
    """With high risk aversion, the early policies eat so fast that their values diverge."""
    solution = ej.solve(cake, {"beta": beta, "crra": crra, "lowest": lowest}, max_steps=200)
    eaten = solution.evaluate("eaten", cake=3.0)
    assert eaten == pytest.approx(3 * (1 - beta ** (1 / crra)), rel=1e-6)


@pytest.mark.optimised
@pytest.mark.long
def test_a_patient_eater_on_many_even_points(cake):
    even = ej.Model(dataclasses.replace(cake.stages[0], states={"cake": ej.linear_grid(0, 10, 600)}))
    eaten = ej.solve(even, {"beta": 0.9999, "crra": 3.0}, max_steps=200).history[0]["stage0"].pick.peaks[0]
    np.testing.assert_allclose(eaten.share[1:], 1 - 0.9999 ** (1 / 3), rtol=1e-5)


@pytest.mark.long
@pytest.mark.parametrize("lowest", [0, 0.1])
def test_the_derivative_of_a_stationary_policy(cake, lowest):
    def eaten(beta):
        return ej.solve(cake, {"beta": beta, "crra": 2.0, "lowest": lowest}).evaluate("eaten", cake=3.0)

    assert jax.grad(eaten)(0.9) == pytest.approx(-1.5 / np.sqrt(0.9), rel=1e-6)


@pytest.mark.parametrize("beta", [0.96, 0.9999])
def test_deterministic_growth_on_a_fine_grid(beta):
    """Brock and Mirman's model, whose policy is alpha * beta * output."""
    grid = ej.linear_grid(0.01, 0.5, 1200)
    stage = ej.Stage(
        states={"capital": grid},
        choices={"saved": grid},
        reward=lambda capital, saved: jnp.log(capital**0.36 - saved),
        feasible=lambda capital, saved: saved < capital**0.36,
        next={"capital": "saved"},
        discount="beta",
    )
    solved = ej.solve(ej.Model(stage), {"beta": beta}).to_xarray()
    k, value = solved["capital"].to_numpy(), solved["value"].to_numpy()
    consumption = k[:, None] ** 0.36 - k
    bellman = (np.log(np.maximum(consumption, 1e-300)) + beta * value).max(1)
    assert np.abs(bellman / value - 1).max() / (1 - beta) < 1e-9
    np.testing.assert_allclose(solved["saved"], 0.36 * beta * k**0.36, atol=k[1] - k[0])


@pytest.mark.slow
@pytest.mark.optimised
def test_a_long_chain_of_states_with_a_discount_near_one():
    stage = ej.Stage(
        states={"x": ej.Discrete(range(700))},
        reward="x",
        next={"x": lambda x: (x + 1) % 700},
        discount=0.9999,
    )
    expected = np.arange(700) @ 0.9999 ** np.arange(700) / (1 - 0.9999**700)
    assert ej.solve(ej.Model(stage)).evaluate("value", x=0) == pytest.approx(expected, rel=1e-9)


@pytest.mark.long
def test_aiyagari_s_household_converges_at_every_interest_rate():
    """At a few of them, the lowest slopes of one row fit a power by chance."""
    model, params = aiyagari.household(53), aiyagari.parameters(2.5)
    for r in np.linspace(0.02, 0.0412, 60):
        wage = aiyagari.wage(aiyagari.capital_per_worker(r, 1, 0.36, 0.08), 1, 0.36)
        assert ej.solve(model, params | {"r": r, "wage": wage}, max_steps=40).convergence.error < 1e-8


@pytest.fixture(scope="module")
def indivisible_labour():
    stage = ej.Stage(
        states={"skill": ej.rouwenhorst(5, rho=0.9, innovation_sd=0.2), "assets": ej.log_grid(0, 60, 53)},
        choices={"work": ej.Discrete([0, 1]), "savings": ej.Interval(0, "cash")},
        reward=lambda consumption, work, effort: jnp.log(consumption) - effort * work,
        next={"assets": "savings"},
        discount=0.96,
    )
    functions = {
        "cash": lambda assets, skill, work: 1.03 * assets + 0.1 + work * jnp.exp(skill),
        "consumption": lambda cash, savings: cash - savings,
    }
    return ej.Model(stage, functions=functions)


@pytest.mark.parametrize("effort", [0.8, 0.9, 1.0])
@pytest.mark.long
def test_a_choice_that_would_flip_for_ever_is_held(indivisible_labour, effort):
    """At these parameters some node's choice of work has no fixed point. The truth is a fine grid's."""
    solution = ej.solve(indivisible_labour, {"effort": effort}, max_steps=200)
    assert 1e-8 < solution.convergence.error < 1e-3
    chain, grid = indivisible_labour.stages[0].states["skill"], 60 * np.linspace(0, 1, 500) ** 2
    left = 1.03 * grid[:, None] + 0.1 - grid
    rest, work = (np.log(np.maximum(left + pay, 1e-300)) for pay in (0, np.exp(chain.nodes)[:, None, None]))
    reward, value = np.maximum(rest, np.asarray(work) - effort), np.zeros((5, 500))
    for _ in range(40):
        best = (reward + 0.96 * (chain.transition @ value)[:, None]).argmax(-1)
        gained = np.take_along_axis(reward, best[..., None], -1)[..., 0]
        for _ in range(30):
            value = gained + 0.96 * np.take_along_axis(np.asarray(chain.transition) @ value, best, -1)
    found = solution.evaluate("value", skill=chain.nodes[:, None], assets=grid[:300:10])
    np.testing.assert_allclose(found, value[:, :300:10], atol=0.03)


@pytest.mark.long
def test_people_who_stop_at_an_asset_test():
    """The choice on a jump has no derivative, which Newton's steps must do without."""
    grid = ej.log_grid(0, 12, 61)
    stage = ej.Stage(
        states={"assets": grid},
        choices={"consumption": ej.Interval(0, "cash")},
        reward=lambda consumption: jnp.log(consumption),
        next={"assets": lambda savings: savings - 0.3 * (savings > 1)},
        discount=0.9,
    )
    functions = {
        "cash": lambda assets: 1.02 * assets + 1,
        "savings": lambda cash, consumption: cash - consumption,
    }
    solution = ej.solve(ej.Model(stage, functions=functions), max_steps=100)
    savings = np.linspace(0, 12, 2401)
    reward, value = np.log(np.maximum(1.02 * savings[:, None] + 1 - savings, 1e-300)), np.zeros(2401)
    for _ in range(40):  # by then everyone has run down to no assets, where the value is zero
        value = (reward + 0.9 * np.interp(savings - 0.3 * (savings > 1), savings, value)).max(1)
    np.testing.assert_allclose(
        solution.evaluate("value", assets=savings[:1200:40]), value[:1200:40], atol=0.01
    )


def test_a_batch_of_models_that_close_over_their_parameter():
    def value(pay):
        stage = ej.Stage(states={"x": ej.Discrete(range(70))}, reward=lambda x: pay * x, discount=0.9)
        return ej.solve(ej.Model(stage)).evaluate("value", x=3)

    np.testing.assert_allclose(jax.vmap(value)(jnp.array([1.0, 2.0])), [30, 60])


def test_derivatives_in_numbers_that_the_model_holds_itself():
    def value(pay):
        chain = ej.Markov(jnp.array([pay, 3 * pay]), np.full((2, 2), 0.5))
        stage = ej.Stage(states={"z": chain}, reward=lambda z: pay * z, discount=pay / 4)
        return ej.solve(ej.Model(stage)).history[0]["stage0"].tables["value"].values.mean()

    def exact(pay):
        return 2 * pay**2 / (1 - pay / 4)

    for order in (jax.grad, jax.hessian):
        assert order(value)(2.0) == pytest.approx(order(exact)(2.0))


def test_a_choice_from_a_grid_has_no_derivative_in_such_a_number():
    def chosen(best):
        stage = ej.Stage(
            choices={"x": ej.linear_grid(0, 1, 5)}, reward=lambda x: -((x - best) ** 2), discount=0.5
        )
        return ej.solve(ej.Model(stage)).evaluate("x")

    with pytest.raises(ej.JumpError):
        jax.grad(chosen)(0.3)
