"""Stages whose choices come from grids and sets: infeasibility, NaN, memory and the search methods."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from econjax.models import benchmark_life_cycle, occupational_choice, two_asset_grid, work_and_save

import econjax as ej
from econjax.bellman import solving

kernels = pytest.mark.skipif(jax.__version_info__ < (0, 11, 2), reason="the kernels need JAX 0.11.2")
GRID = ej.linear_grid(0, 4, 9, bounded=True)


def test_the_first_example():
    def consumption(assets, log_income, savings, r, wage):
        return (1 + r) * assets + wage * jnp.exp(log_income) - savings

    def utility(consumption, crra):
        return ej.crra(consumption, crra)

    grid = ej.linear_grid(0.1, 4.0, 1500, bounded=True)
    income = ej.tauchen(15, rho=0.99, innovation_sd=0.02058, n_sd=1.5)
    stage = ej.Stage(
        states={"assets": grid, "log_income": income},
        choices={"savings": grid},
        reward=utility,
        feasible=lambda consumption: consumption > 0,
        next={"assets": "savings"},
        discount="beta",
    )
    model = ej.Model(stage, functions=[consumption], ages=range(10))
    solution = ej.solve(model, {"r": 0.07, "wage": 5.0, "crra": 2.0, "beta": 0.97})
    value = solution.evaluate("value", age=0, assets=0.1, log_income=income.nodes[0])
    assert value == pytest.approx(-2.11761502, abs=1e-8)
    assert solution.to_xarray()["savings"].sel(age=5).dims == ("assets", "log_income")


def sick_model(health, **options):
    stage = ej.Stage(
        states={"assets": GRID, "sick": health},
        choices={"consumption": ej.linear_grid(0.5, 5, 10)},
        reward=lambda consumption, sick, wage: jnp.log(consumption * (wage - 2 * sick)),
        feasible=[lambda sick: sick == 0, lambda next_assets: next_assets >= 0],
        next={"assets": lambda assets, consumption, wage: assets + wage - consumption},
        discount="beta",
    )
    return ej.Model(stage, ages=range(4), **options)


@pytest.mark.parametrize("derivative", [jax.jacfwd, jax.jacrev])
def test_an_unreachable_infeasible_state_changes_nothing(derivative):
    def value(model):
        def of(params):
            return ej.solve(model, params).evaluate("value", age=0, assets=GRID.points, sick=0)

        params = {"beta": 0.9, "wage": 1.1}
        return of(params), *derivative(of)(params).values()

    both, alone = value(sick_model(ej.Markov([0, 1], np.eye(2)))), value(sick_model(ej.Discrete([0])))
    assert np.isfinite(both).all()
    np.testing.assert_allclose(both, alone, rtol=1e-13)


@pytest.mark.parametrize("derivative", [jax.jacfwd, jax.jacrev])
@pytest.mark.parametrize(("lands", "survival"), [(0.3, 1.0), (0.35, 0.0)])
def test_a_weight_of_zero_on_minus_infinity_is_zero(derivative, lands, survival):
    stage = ej.Stage(
        states={"x": ej.linear_grid(0, 1, 11)},
        reward=lambda x, scale: jnp.log(scale * jnp.maximum(0.31 - x, 0)),
        next={"x": lambda: lands - 0.1 + 0.1},
        discount="scale",
    )
    model = ej.Model(stage, ages=range(2), survival="survival")

    def value(scale):
        return ej.solve(model, {"scale": scale, "survival": survival}).evaluate("value", age=0, x=0.0)

    assert value(1.0) == pytest.approx(np.log(0.31) + survival * np.log(0.01))
    assert derivative(value)(1.0) == pytest.approx(1 + survival * (1 + np.log(0.01)))


def test_no_feasible_choice_is_minus_infinity_and_nan():
    stage = ej.Stage(
        states={"cash": ej.Grid([1.0, 3.0])},
        choices={"consumption": ej.Grid([1.5, 2.0], bounded=True)},
        reward="consumption",
        feasible=lambda consumption, cash: consumption <= cash,
    )
    solution = ej.solve(ej.Model(stage, ages=[0]))
    assert solution.evaluate("value", age=0, cash=[1, 3]).tolist() == [-np.inf, 2]
    np.testing.assert_array_equal(solution.evaluate("consumption", age=0, cash=[1, 3]), [np.nan, 2])
    np.testing.assert_array_equal(solution.to_xarray()["consumption"], [[np.nan, 2]])
    with pytest.raises(ej.ModelError, match="no choice is feasible"):
        ej.distribution(solution, {"cash": 1.0})


@pytest.mark.parametrize("choice", [ej.linear_grid(0.1, 20, 30), ej.Interval(0.1, 20)])
def test_a_forgotten_borrowing_constraint_is_an_error(choice):
    stage = ej.Stage(
        states={"assets": ej.linear_grid(0, 10, 11)},
        choices={"consumption": choice},
        reward=lambda consumption: jnp.log(consumption),
        next={"assets": lambda assets, consumption: assets + 1 - consumption},
    )
    with pytest.raises(ej.ModelError, match=r"age 1, where assets = 0.*`assets` to -19, below its grid"):
        ej.solve(ej.Model(stage, ages=range(3)))


def test_brushing_the_end_of_a_grid_is_no_error():
    stage = ej.Stage(
        states={
            "assets": ej.linear_grid(0.3, 3.3, 11),
            "durable": ej.linear_grid(1, 3, 5),
            "income": ej.log_grid(0.5, 2, 4),
            "tenure": ej.Discrete(range(3)),
        },
        choices={
            "consumption": ej.linear_grid(0.1, 3, 30),
            "stock": ej.linear_grid(1, 3, 5),
            "work": ej.Discrete([0, 1]),
        },
        shocks={"growth": ej.Shock([0.5, 1.5], [0.5, 0.5])},
        reward=lambda consumption, stock, work: jnp.log(consumption) - stock + work,
        feasible=lambda next_assets: next_assets >= 0.3 - 1e-12,
        next={
            "assets": lambda assets, consumption: assets + 0.1 + 0.2 - consumption,
            "durable": lambda stock: 0.85 * stock,
            "income": lambda income, growth: income * growth,
            "tenure": lambda tenure, work: tenure + work,
        },
    )
    solution = ej.solve(ej.Model(stage, ages=range(3))).to_xarray()
    assert np.isfinite(solution["value"]).all()
    assert (solution["stock"] == 1).all() and (solution["work"] == 1).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"reward": lambda x, age, pick: jnp.where((x == 2) & (age == 1) & (pick == 1), jnp.nan, -pick)},
            r"at age 1, where x = 2: with pick = 1, the reward of stage `live` is NaN",
        ),
        ({"next": {"x": lambda x: jnp.sqrt(x - 1)}}, "the law of motion for `x` of stage `live` is NaN"),
        ({"next": {"kind": ej.Lottery(lambda x: [0.5, x / 8])}}, "lottery over `kind`.*sum of 0.5"),
        ({"next": {"kind": 0.5}}, "`kind` moves to 0.5, which is not one of its values"),
        ({"then": {"pick": {0: "live"}}}, "`pick` is 1, and `then` names no stage"),
    ],
)
def test_a_nan_is_traced_to_its_source(changes, message):
    states = {"x": GRID} | ({"kind": ej.Discrete([0, 1])} if "kind" in changes.get("next", {}) else {})
    stage = ej.Stage(name="live", states=states, choices={"pick": ej.Discrete([0, 1])}, **changes)
    with pytest.raises(ej.ModelError, match=message):
        ej.solve(ej.Model(stage, ages=range(3)))


def test_memory_follows_the_states_and_new_numbers_do_not_compile(compiles):
    model = benchmark_life_cycle.build(n_periods=2, n_assets=10_000, n_income=10)
    program = jax.jit(lambda params: ej.solve(model, params)).lower(benchmark_life_cycle.PARAMS).compile()
    memory = program.memory_analysis()
    assert memory.temp_size_in_bytes < 5 * memory.output_size_in_bytes
    small = benchmark_life_cycle.build(n_assets=20)
    ej.solve(small, benchmark_life_cycle.PARAMS)
    compiles.clear()
    for beta, risk_aversion in [(1, 3), (np.float32(0.5), jnp.asarray(2.5))]:
        compiles.clear()
        ej.solve(
            small, benchmark_life_cycle.PARAMS | {"discount_factor": beta, "risk_aversion": risk_aversion}
        )
        assert not compiles


def test_monotone_names_the_state_where_it_fails():
    stage = ej.Stage(
        states={"x": ej.linear_grid(0, 4, 200)},
        choices={"y": ej.linear_grid(0, 4, 200)},
        reward=lambda x, y: -((4 - x - y) ** 2),
        method=ej.Monotone(state="x", choice="y"),
    )
    with pytest.raises(ej.ModelError, match=r"where x = .*never falls as `x` rises"):
        ej.solve(ej.Model(stage, ages=[0]))


def test_ties_go_to_the_first_choice():
    stage = ej.Stage(
        choices={"a": ej.Discrete([3, 1, 2]), "b": GRID}, reward=lambda a, b: (a < 3) * (b > 1.2)
    )
    solution = ej.solve(ej.Model(stage, ages=[0]))
    assert (solution.evaluate("a", age=0), solution.evaluate("b", age=0)) == (1, 1.5)
    assert solution.probabilities("a", age=0).tolist() == [0, 1, 0]


def test_the_derivative_of_a_grid_choice_is_refused():
    model = benchmark_life_cycle.build(n_assets=20, n_income=1)

    def read(name):
        def of(beta):
            solution = ej.solve(model, benchmark_life_cycle.PARAMS | {"discount_factor": beta})
            return solution.evaluate(name, age=0, assets=1.0, log_income=0.0)

        return of

    assert jax.grad(read("value"))(0.9) == pytest.approx(
        float(read("value")(0.9001) - read("value")(0.8999)) / 2e-4, 1e-6
    )
    with pytest.raises(ej.JumpError, match="`savings` is chosen from a grid"):
        jax.grad(read("consumption"))(0.9)


def test_a_long_solve_runs_age_by_age_with_the_same_result(monkeypatch):
    model = work_and_save.build(20, 20, 2, 4)
    at_once = ej.solve(model, work_and_save.PARAMS).to_xarray()
    monkeypatch.setattr(solving, "LONG_WORK", {jax.default_backend(): 0})
    assert ej.solve(model, work_and_save.PARAMS).to_xarray().equals(at_once)


def test_float32_is_kept_throughout():
    model = two_asset_grid.build(8, 6, 2, 7, 5, 3)
    single = ej.solve(model, two_asset_grid.PARAMS, dtype=jnp.float32).to_xarray()["value"]
    assert single.dtype == np.float32
    np.testing.assert_allclose(single, ej.solve(model, two_asset_grid.PARAMS).to_xarray()["value"], rtol=1e-4)


def test_explain_names_method_and_back_end(capsys):
    ej.explain(work_and_save.build(n_consumption=None), work_and_save.PARAMS)
    ej.explain(benchmark_life_cycle.build(monotone=True), benchmark_life_cycle.PARAMS, backend=ej.XLA())
    printed = capsys.readouterr().out
    assert "EGM, `consumption` against `savings`" in printed
    assert "22,500 states" in printed and "Monotone" in printed and "back end: XLA" in printed


SMALL = {
    "exhaustive": (lambda: benchmark_life_cycle.build(2, 12, 2), benchmark_life_cycle.PARAMS),
    "monotone": (lambda: benchmark_life_cycle.build(2, 40, 2, monotone=True), benchmark_life_cycle.PARAMS),
    "work_and_save": (lambda: work_and_save.build(9, 5, 2, 2), work_and_save.PARAMS),
    "two_asset_grid": (lambda: two_asset_grid.build(5, 4, 2, 4, 3, 2), two_asset_grid.PARAMS),
    "without a table": (lambda: occupational_choice.build(range(2), 18, 2), occupational_choice.parameters()),
}


@kernels
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (k > 1)) for k, name in enumerate(SMALL)]
)
def test_kernel_agrees_with_xla_and_lowers_for_cuda(name):
    model, params = SMALL[name][0](), SMALL[name][1]
    kernel = ej.solve(model, params, backend=ej.Pallas(interpret=jax.default_backend() != "gpu")).to_xarray()
    for variable, twin in ej.solve(model, params, backend=ej.XLA()).to_xarray().items():
        np.testing.assert_allclose(kernel[variable], twin, rtol=1e-12)
    traced = jax.jit(lambda params: ej.solve(model, params, backend=ej.Pallas())).trace(params)
    assert "mosaic_gpu" in traced.lower(lowering_platforms=("cuda",)).as_text()
