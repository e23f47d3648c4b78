"""Economies without households, whose answers are known in closed form."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import econjax as ej

PARAMS = {"alpha": 0.3, "beta": 0.95, "tfp": 1.0}
HORIZON = 60


def output(tfp, previous_capital, alpha):
    return tfp * previous_capital**alpha


def consumption(output, capital):
    return output - capital


def euler(consumption, next_consumption, next_output, capital, alpha, beta):
    return next_consumption / consumption - beta * alpha * next_output / capital


# Brock and Mirman (1972): capital = alpha * beta * output at every date.
GROWTH = ej.Economy(
    functions=[output, consumption],
    unknowns={"capital": (0.01, 0.5)},
    conditions=[euler],
    checks={"saving_rule": lambda capital, output, alpha, beta: capital - alpha * beta * output},
)


def stationary_capital(alpha=0.3, beta=0.95, tfp=1.0):
    return (alpha * beta * tfp) ** (1 / (1 - alpha))


def exact_path(tfp):
    def step(capital, tfp):
        return (0.3 * 0.95 * tfp * capital**0.3,) * 2

    return jax.lax.scan(step, jnp.array(stationary_capital()), tfp)[1]


def one_equation(condition, unknown, **params):
    return ej.equilibrium(ej.Economy(unknowns={"x": unknown}, conditions={"gap": condition}), params)


@pytest.fixture(scope="module")
def steady():
    return ej.equilibrium(GROWTH, PARAMS, tolerance=1e-13)


def test_equilibrium_is_labelled_and_carries_residuals(steady):
    assert_allclose(steady["capital"], stationary_capital(), rtol=1e-12)
    table = steady.to_xarray()
    assert list(table.market.values) == ["euler", "saving_rule"]
    assert abs(table.residual).max() < 1e-12
    assert "saving_rule" in repr(steady)
    with pytest.raises(ej.ModelError, match="Did you mean `capital`"):
        steady["captial"]


def test_new_numbers_and_warm_starts_do_not_compile_again(steady, compiles):
    ej.equilibrium(GROWTH, PARAMS, start=steady)
    compiles.clear()
    other = ej.equilibrium(GROWTH, PARAMS | {"tfp": 1, "beta": 0.9})
    assert ej.equilibrium(GROWTH, PARAMS | {"beta": 0.9}, start=other).steps.item() == 1
    assert not compiles


def test_first_and_second_derivatives():
    def capital(beta):
        return ej.equilibrium(GROWTH, PARAMS | {"beta": beta}, tolerance=1e-13)["capital"]

    for derivative in (jax.jacfwd, jax.grad, lambda f: jax.jit(jax.hessian(f))):
        assert_allclose(derivative(capital)(0.9), derivative(lambda b: stationary_capital(beta=b))(0.9), 1e-9)


def test_a_free_parameter_hits_a_target():
    found = ej.equilibrium(
        GROWTH, {"alpha": 0.3, "tfp": 1}, free={"beta": (0.5, 1)}, targets={"output": 0.55}
    )
    assert_allclose(stationary_capital(beta=found["beta"]) ** 0.3, 0.55, rtol=1e-6)
    assert "beta" in found.to_xarray()
    with pytest.raises(ej.ModelError, match=r"no step lowers the residuals: `output` = -.* at `beta` ="):
        ej.equilibrium(GROWTH, {"alpha": 0.3, "tfp": 1}, free={"beta": (0.5, 1)}, targets={"output": 0.7})


def test_a_failure_in_a_batch_is_nan_with_a_status():
    batch = jax.vmap(lambda tfp: ej.equilibrium(GROWTH, PARAMS | {"tfp": tfp}))(jnp.array([1.0, 10.0]))
    assert batch.status[0] == 0 and batch.status[1] != 0
    assert_allclose(batch["capital"], [stationary_capital(), np.nan], rtol=1e-6)
    assert batch.to_xarray()["capital"].dims == ("batch",)


@pytest.mark.parametrize(
    ("condition", "unknown", "root"),
    [
        (lambda x: jnp.arctan(50 * (x - 0.9)), (0, 1), 0.9),  # plain Newton steps diverge
        (lambda x: jnp.sqrt(0.3 - x) - 0.1, (0, 1), 0.29),  # the first trial fails
        (lambda x: jnp.maximum(x, 0.8) - 0.95, (0, 1), 0.95),  # flat where it starts
        (lambda x: (x - 0.6) ** 2 * (x - 0.05) + 1e-3 * (x - 0.05), (0, 1), 0.05),  # a false valley
        (lambda x: jnp.log(x) - jnp.log(3e6), 1.0, 3e6),  # far from the guess
        (lambda x: x**2 - 2e24, (0, 1e13), 2**0.5 * 1e12),  # large units
    ],
)
def test_hard_roots(condition, unknown, root):
    assert_allclose(one_equation(condition, unknown)["x"], root, rtol=1e-4)


def test_case_17_a_bracket_with_no_root():
    with pytest.raises(
        ej.ModelError, match=r"bracket of `x`.*`gap` = -2 at `x` = .*`gap` = -1 at `x` = 0.9999"
    ):
        one_equation(lambda x: x - 2, (0, 1))


def test_case_17_a_residual_that_jumps_over_zero():
    with pytest.raises(ej.ModelError, match=r"jumps over zero: `gap` = -0.2 at `x` = 0.*`gap` = 0.8 at"):
        one_equation(lambda x: x + jnp.where(x > 0.3, 0.5, -0.5), (0, 1))


def test_a_condition_that_the_others_imply_is_singular():
    conditions = {"a": lambda x, y: x + y - 1, "b": lambda z: z - 2, "c": lambda x, y: 2 - 2 * x - 2 * y}
    economy = ej.Economy(unknowns={"x": 0.5, "y": 0.5, "z": 2.0}, conditions=conditions)
    with pytest.raises(ej.ModelError, match=r"singular.* pin down `x`, `y`: `a`, `c` repeat one another"):
        ej.equilibrium(economy)


def test_paths_that_the_conditions_leave_open_are_singular():
    steady = one_equation(lambda previous_x, a: previous_x - a, 0.0, a=1.0)
    for verb in (lambda: ej.jacobian(steady, horizon=5), lambda: ej.transition(steady, {"a": 1}, horizon=5)):
        with pytest.raises(ej.ModelError, match=r"singular.*timing"):
            verb()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: ej.Economy(unknowns={"r": 0.0}, conditions={"assets": "r", "goods": "r"}),
            r"1 unknown \(`r`\) but 2 conditions \(`assets`, `goods`\)",
        ),
        (lambda: ej.equilibrium(GROWTH, PARAMS, free={"beta": (0, 1)}), "1 free parameter .* but 0 targets"),
        (lambda: ej.equilibrium(GROWTH, {"alpha": 0.3, "beta": 0.9, "tpf": 1}), "reads `tfp`.*`tpf`"),
        (lambda: ej.equilibrium(GROWTH, PARAMS | {"capital": 1}), "`capital` names both"),
        (lambda: ej.equilibrium(GROWTH, PARAMS | {"beta": np.nan}), "`beta` is NaN"),
        (lambda: ej.equilibrium(GROWTH, PARAMS, max_steps=2), "in 2 trials.*`euler` ="),
        (lambda: one_equation(lambda x: x, (1, 0)), "needs lo < hi"),
        (lambda: one_equation(lambda x: jnp.log(-x), 1.0), "`gap` is not finite"),
        (lambda: one_equation(lambda a: a, 1.0, a=0), "No condition depends on the unknown `x`"),
        (lambda: one_equation(lambda x: x * jnp.ones(2), 1.0), "not one number"),
        (lambda: one_equation(lambda x: x if x > 0 else 0, 1.0), "jnp.where"),
        (
            lambda: one_equation(lambda x, previous_gap: x + previous_gap, 1.0),
            "cycle.*Make one of them an unknown",
        ),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ej.ModelError, match=message):
        call()


@pytest.mark.parametrize("tfp", [1.5, [0.5, 0.7, 1.0], [1.0, 1.0, 1.0, 1.2]])
def test_transitions(steady, tfp):
    path = ej.transition(steady, {"tfp": tfp}, horizon=HORIZON, tolerance=1e-11)
    levels = np.pad(np.atleast_1d(tfp), (0, HORIZON - np.size(tfp)), "edge")
    assert_allclose(path["capital"], exact_path(levels), rtol=1e-9)
    assert_allclose(path.final["capital"], stationary_capital(tfp=levels[-1]), rtol=1e-9)
    assert path.to_xarray()["residual"].dims == ("date", "market")
    assert [axes.get_title() for axes in path.plot().axes] == ["tfp", "capital", "output", "consumption"]


def test_transitions_compose_with_jit_and_derivatives(steady):
    def capital(tfp):
        return ej.transition(steady, {"tfp": tfp}, horizon=HORIZON, tolerance=1e-12)["capital"][3]

    tfp = jnp.linspace(1.2, 1.1, 3)
    expected = jax.grad(lambda tfp: exact_path(jnp.append(tfp, tfp[-1]))[3])(tfp)
    assert_allclose(jax.jit(jax.grad(capital))(tfp), expected, rtol=1e-7)
    assert_allclose(jax.jacfwd(capital)(tfp), expected, rtol=1e-7)


def test_a_path_that_has_not_settled(steady):
    with pytest.raises(ej.ModelError, match=r"not settled by its horizon: at date 2.*Lengthen `horizon`"):
        ej.transition(steady, {"tfp": 1.5}, horizon=3)
    path = jax.jit(lambda tfp: ej.transition(steady, {"tfp": tfp}, horizon=3))(1.5)
    assert path.status != 0 and np.isnan(path["capital"]).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tpf": 1.0}, "Did you mean `tfp`"),
        ({"tfp": np.ones(HORIZON + 1)}, "at most 60 dates"),
        ({"tfp": 10.0}, "hold for ever.*bracket of `capital`"),
        ({"tfp": [1.0, np.inf, 1.0]}, "`tfp` is not finite at date 1"),
    ],
)
def test_bad_changes(steady, changes, message):
    with pytest.raises(ej.ModelError, match=message):
        ej.transition(steady, changes, horizon=HORIZON)


def test_responses_and_moments(steady):
    jacobian, rho, alpha = ej.jacobian(steady, ["tfp", "beta"], horizon=HORIZON), 0.6, 0.3
    assert_allclose(jacobian["capital", "tfp"], jax.jacfwd(exact_path)(jnp.ones(HORIZON)), atol=1e-12)
    assert jacobian.to_xarray()["capital"].dims == ("shock", "t", "s")
    assert len(jacobian.plot(("capital", "tfp")).axes) == 1
    impulse = {"tfp": 0.01 * rho ** np.arange(HORIZON)}
    assert abs(jacobian.response(impulse).residuals["saving_rule"]).max() < 1e-12
    # Log capital is an AR(2) with the roots alpha and rho.
    variance = 0.01**2 * (1 + alpha * rho) / ((1 - alpha * rho) * (1 - alpha**2) * (1 - rho**2))
    assert_allclose(jacobian.variance("capital", impulse), variance * steady["capital"] ** 2, rtol=1e-9)
    first = (alpha + rho) / (1 + alpha * rho)
    assert_allclose(jacobian.autocorrelation("capital", impulse, [0, 1, -1, 99]), [1, first, first, 0], 1e-9)
    noise = {"tfp": [1.0]}
    leads = jacobian.covariance("capital", "tfp", noise, [-1, 0, 1])
    assert_allclose(leads, steady["capital"] * np.array([0, 1, alpha]), atol=1e-12)
    both = jacobian.variance("capital", noise | {"beta": [0.1]})
    assert_allclose(both, jacobian.variance("capital", noise) + jacobian.variance("capital", {"beta": [0.1]}))
    with pytest.raises(ej.ModelError, match="not settled"):
        jacobian.variance("capital", {"tfp": 0.99 ** np.arange(HORIZON)})
