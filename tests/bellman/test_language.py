"""Parts of the model language that the example models do not reach, each against a closed form."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import econjax as ej


def test_a_law_of_motion_can_read_the_next_markov_state():
    chain = ej.Markov([1.0, 3.0], [[0.9, 0.1], [0.4, 0.6]])
    stage = ej.Stage(
        states={"x": ej.linear_grid(0, 10, 3), "z": chain},
        reward=lambda x, z: x * z,
        next={"x": lambda x, next_z: x + next_z},
    )
    solution = ej.solve(ej.Model(stage, ages=range(2)))
    assert solution.evaluate("value", age=0, x=2.0, z=3.0) == pytest.approx(6 + 0.4 * 3 * 1 + 0.6 * 5 * 3)


def test_chains_and_grids_can_change_with_age():
    stage = ej.Stage(
        states={
            "x": lambda age, floor: ej.linear_grid(floor * age, 5 + age, 2),
            "z": lambda age, stay: ej.Markov(jnp.array([0.0, 10.0]) + age, [[stay, 1 - stay], [0, 1]]),
        },
        reward=lambda x, z: x + z,
    )
    solution = ej.solve(ej.Model(stage, ages=range(3)), {"floor": -1.0, "stay": ej.by_age([0.5, 0.2], 0)})
    assert solution.evaluate("value", age=0, x=4.0, z=0.0) == pytest.approx(12 + (1 + 5) + (2 + 9))
    assert solution.to_xarray()["x"].sel(age=2).values.tolist() == [-2, 7]


def test_joint_shocks_and_shocks_that_depend_on_a_choice():
    stage = ej.Stage(
        states={"x": ej.linear_grid(-9, 9, 2)},
        choices={"effort": ej.Discrete([0.2, 0.7])},
        shocks={
            ("a", "b"): ej.Shock([[1.0, 2.0], [-1.0, -3.0]], [0.25, 0.75]),
            "success": lambda effort: ej.Shock([0, 1], [1 - effort, effort]),
        },
        reward=lambda x, effort: x - effort,
        next={"x": lambda a, b, success: a * b + 2 * success},
    )
    solution = ej.solve(ej.Model(stage, ages=range(2)))
    assert solution.evaluate("value", age=0, x=0.0) == pytest.approx(-0.7 + 2.75 + 1.4 - 0.2)


def test_a_table_parameter_is_shared_and_can_be_interpolated():
    def reward(x, kind, rates, knots, taxes):
        return rates[kind] * x - ej.interpolate(taxes, knots, x)

    stage = ej.Stage(states={"x": ej.linear_grid(0, 4, 3), "kind": ej.Discrete([0, 1])}, reward=reward)
    params = {"rates": [2.0, 3.0], "knots": [0.0, 1.0, 4.0], "taxes": [0.0, 0.0, 1.5]}
    assert ej.solve(ej.Model(stage, ages=[0]), params).evaluate("value", age=0, x=2.0, kind=1) == 5.5


def test_cubic_values_with_grid_choices():
    stage = ej.Stage(states={"x": ej.linear_grid(0, 2, 9)}, reward=lambda x: (x - 3) ** 2, next={"x": 0.9})
    values = {
        type(method): ej.solve(ej.Model(stage, ages=range(2), interpolation=method)).evaluate(
            "value", age=0, x=0.0
        )
        for method in (ej.Linear(), ej.Cubic())
    }
    assert values[ej.Linear] == pytest.approx(9 + 2.1**2 + 0.15 * 0.1)
    assert abs(values[ej.Cubic] - (9 + 2.1**2)) < 0.15 * 0.1 / 100


def test_a_model_can_be_an_argument_of_jit_and_vmap():
    model = ej.Model(ej.Stage(reward="pay", discount="beta"), ages=range(3))
    solve = jax.jit(jax.vmap(ej.solve, (None, {"pay": None, "beta": 0})))
    solutions = solve(model, {"pay": 2, "beta": jnp.array([0.5, 1.0])})
    values = jax.vmap(
        lambda solution: jax.vmap(lambda age: solution.evaluate("value", age=age))(jnp.arange(3))
    )
    np.testing.assert_allclose(values(solutions), [[3.5, 3, 2], [6, 4, 2]])


@pytest.mark.slow
def test_a_borrowing_limit_that_moves_with_age():
    """Without risk, and with the natural limit, consumption is flat at the mean of lifetime resources."""

    def limit(age):
        return -(3.0 - age)

    stage = ej.Stage(
        states={"assets": lambda age: ej.linear_grid(age - 4.0, 6, 12)},
        choices={"savings": lambda cash, limit: ej.Interval(limit, cash)},
        reward=lambda consumption: ej.crra(consumption, 3.0),
        next={"assets": "savings"},
    )
    functions = {
        "limit": limit,
        "cash": lambda assets: assets + 1,
        "consumption": lambda cash, savings: cash - savings,
    }
    solution = ej.solve(ej.Model(stage, functions=functions, ages=range(4)))
    assets = np.array([-3.9, 0.0, 2.0])
    np.testing.assert_allclose(
        solution.evaluate("consumption", age=0, assets=assets), (assets + 4) / 4, rtol=1e-8
    )


@pytest.mark.long
def test_two_continuous_choices_over_time():
    """With logs, consumption and leisure take fixed shares of full wealth."""
    stage = ej.Stage(
        states={"assets": ej.log_grid(0, 8, 40)},
        choices={
            "leisure": ej.Interval(0, 1),
            "consumption": ej.Interval(0, lambda assets, leisure: assets + 3 * (1 - leisure)),
        },
        reward=lambda consumption, leisure: jnp.log(consumption) + 0.5 * jnp.log(leisure),
        next={"assets": lambda assets, leisure, consumption: assets + 3 * (1 - leisure) - consumption},
        method=ej.Exhaustive(8),
    )
    solution = ej.solve(ej.Model(stage, ages=range(2)))
    assert solution.evaluate("consumption", age=0, assets=2.0) == pytest.approx(8 / 3, rel=1e-5)
    assert solution.evaluate("leisure", age=0, assets=2.0) == pytest.approx(4 / 9, rel=1e-5)


def test_evaluate_names_what_is_wrong():
    stage = ej.Stage(
        states={"x": ej.linear_grid(0, 1, 2), "z": ej.Discrete([2, 5])}, reward=lambda x, z: x * z
    )
    solution = ej.solve(ej.Model(stage, ages=range(20, 22)))
    for name, states, message in [
        ("valeu", {"age": 20, "x": 0, "z": 2}, "Did you mean `value`"),
        ("value", {"age": 0, "x": 0, "z": 2}, "no age 0"),
        ("value", {"x": 0, "z": 2}, "at which `age`"),
        ("value", {"age": 20, "x": 0}, "give `z` too"),
        ("value", {"age": 20, "x": 0, "z": 1}, "not among that state's values"),
        ("value", {"age": 20, "x": [0, 1], "z": [2, 2, 5]}, "do not broadcast"),
    ]:
        with pytest.raises(ej.ModelError, match=message):
            solution.evaluate(name, **states)
    many = np.linspace(0, 1, 40_000)
    np.testing.assert_allclose(solution.evaluate("value", age=21, x=many, z=5), 5 * many)
