"""Getting stuck or piling up is an error in both verbs, and brushing a grid's end is not."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import econjax as ej


def simulate(solution, initial, **options):
    return ej.simulate(solution, 500, key=0, initial=initial, **options)


verbs = pytest.mark.parametrize("verb", [ej.distribution, simulate])


@pytest.fixture(scope="module")
def hungry():
    stage = ej.Stage(
        states={"cash": ej.Grid([1.0, 2.0, 3.0])},
        choices={"consumption": ej.Grid([1.5, 2.5], bounded=True)},
        feasible=lambda cash, consumption: consumption <= cash,
        reward=lambda consumption: jnp.log(consumption),
    )
    return ej.solve(ej.Model(stage, ages=[0]))


@verbs
def test_case_2_reaching_a_state_with_no_choice(hungry, verb):
    assert verb(hungry, {"cash": 2.0}).mean("consumption") == pytest.approx(1.5)
    with pytest.raises(ej.ModelError, match="no choice is feasible"):
        verb(hungry, {"cash": 1.0})
    with pytest.raises(ej.ModelError, match="outside its grid"):
        verb(hungry, {"cash": 4.0})

    @jax.jit
    def traced(cash):
        people = verb(hungry, {"cash": cash})
        return people.status, people.mean("cash")

    status, mean = traced(1.0)
    assert status != 0 and np.isnan(mean).all()


@pytest.fixture(scope="module", params=["consumption", "savings"])
def thrifty(request):
    grid = ej.linear_grid(0, 5, 51)
    functions = {"cash": lambda assets, income: 1.02 * assets + income}
    if request.param == "consumption":
        choice, functions["savings"] = ej.Interval(0, "cash"), lambda cash, consumption: cash - consumption
    else:
        choice, functions["consumption"] = grid, lambda cash, savings: cash - savings
    stage = ej.Stage(
        states={"assets": grid, "income": ej.Markov([0.5, 1.5], [[0.5, 0.5], [0.5, 0.5]])},
        choices={request.param: choice},
        feasible=[lambda consumption: consumption > 0] if choice is grid else [],
        reward=lambda consumption: jnp.log(consumption),
        next={"assets": "savings"},
        discount=0.99,
    )
    return ej.solve(ej.Model(stage, functions=functions))


@pytest.mark.slow
def test_case_15_piling_up_at_the_top(thrifty):
    with pytest.raises(ej.ModelError, match=r"top of.* `assets`"):
        ej.distribution(thrifty)
    with pytest.raises(ej.ModelError, match=r"top of.* `assets`"):
        simulate(thrifty, {"assets": 0.0, "income": 0.5}, periods=100)
    mass = ej.distribution(thrifty, max_off_grid=1.0).mass()
    assert mass.min() >= 0 and mass.sum() == pytest.approx(1)


@verbs
def test_case_21_brushing_an_end_is_no_alarm(verb):
    stage = ej.Stage(
        states={
            "debt": ej.linear_grid(-0.3, 1, 5),
            "durable": ej.linear_grid(0, 1, 5),
            "income": ej.log_grid(0.1, 10, 30),
            "count": ej.Discrete(np.arange(5)),
        },
        shocks={"shock": ej.Shock([0.9, 1.1], [0.5, 0.5])},
        next={
            "debt": lambda debt: (debt + 0.1 - 0.1) * (1 + 1e-15),
            "durable": lambda durable: 0.9 * durable,
            "income": lambda income, shock: income * shock,
            "count": lambda count: count + 1,
        },
    )
    people = verb(
        ej.solve(ej.Model(stage, ages=range(4))), {"debt": -0.3, "durable": 0, "income": 1, "count": 0}
    )
    np.testing.assert_allclose(people.mean("count"), np.arange(4), atol=1e-12)
