"""Panels: who is in them, what they choose, how they differentiate, and when they are refused."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import econjax as ej
from econjax.display.provenance import recording
from econjax.population import simulation
from econjax.population.chance import Luck, seeds

NEWBORN = {"cash": ej.Shock([0.5, 2.5], [0.5, 0.5])}
HEALTHY = {"sick": 0, "kind": 2.0}


@pytest.fixture(scope="module")
def panel(saver):
    return ej.simulate(saver[2], 2000, key=0, initial=NEWBORN)


def test_draws_are_uniform_and_independent_across_people_periods_and_streams():
    people, odds = jnp.arange(200_000, dtype=jnp.int32), jnp.ones(16)
    first, second = (Luck(seed, people) for seed in seeds(jax.random.key(0), 2))
    draw = first.outcome("a", odds)
    for other in (
        jnp.roll(draw, 1),
        jnp.roll(draw, 1024),
        first.outcome("b", odds),
        second.outcome("a", odds),
    ):
        assert stats.chisquare(np.bincount(16 * draw + other, minlength=256)).pvalue > 1e-3


def test_panel_obeys_the_model_across_stages(saver, panel):
    cash, savings, growth, income = (np.asarray(panel[n]) for n in ("cash", "savings", "growth", "income"))
    alive = np.asarray(panel.alive)
    assert alive[0].all() and (alive[:-1] >= alive[1:]).all() and (np.isfinite(cash) == alive).all()
    np.testing.assert_allclose(
        cash[1:][alive[1:]], (1.03 * savings / growth + income)[:-1][alive[1:]], rtol=1e-12
    )
    np.testing.assert_allclose(panel[lambda consumption, savings: consumption + savings], cash, rtol=1e-12)
    np.testing.assert_array_equal(panel["earn.savings"], savings)


def test_choices_and_values_match_the_solution(saver, panel):
    solution, ages = saver[2], np.arange(25, 31)[:, None]
    cash = np.nan_to_num(panel["cash"], nan=1)
    alive, truth = np.asarray(panel.alive), solution.evaluate("consumption", ages, cash=cash)
    np.testing.assert_allclose(panel["consumption"][alive], truth[alive], rtol=4e-3)
    exact = ej.simulate(solution, 2000, key=0, initial=NEWBORN, tolerance=0)
    truth = solution.evaluate("consumption", ages, cash=np.nan_to_num(exact["cash"], nan=1))
    np.testing.assert_allclose(exact["consumption"][alive], truth[alive], rtol=1e-7)
    np.testing.assert_allclose(exact["value"][0], solution.evaluate("value", 25, cash=cash[0]), rtol=1e-9)


@pytest.mark.slow
def test_choices_beside_a_kink_and_a_jump_are_exact():
    # Consumption is min(m, (m + income) / 2), and work, which doubles income, stops as cash rises.
    choose = ej.Stage(
        states={"cash": ej.linear_grid(0, 12, 50)},
        choices={"work": ej.Discrete([0, 1]), "consumption": ej.Interval(0, "cash")},
        reward=lambda consumption, work: jnp.log(consumption) - 0.3 * work,
        next={"cash": lambda cash, consumption, work: cash - consumption + 1 + work},
    )
    cash = np.linspace(0.3, 9, 2000)
    people = ej.simulate(ej.solve(ej.Model(choose, ages=[0, 1])), key=0, initial={"cash": cash})
    work = 2 * np.log((cash + 2) / (cash + 1)) > 0.3
    np.testing.assert_array_equal(people["work"][0], work)
    np.testing.assert_allclose(people["consumption"][0], np.minimum(cash, (cash + 1 + work) / 2), rtol=1e-6)


def test_one_key_gives_the_same_people_whatever_the_chunk_or_their_number(patient):
    whole = ej.simulate(patient[2], 101, key=3, initial=HEALTHY)["income"]
    np.testing.assert_array_equal(
        ej.simulate(patient[2], 101, key=3, initial=HEALTHY, chunk=30)["income"], whole
    )
    np.testing.assert_array_equal(
        ej.simulate(patient[2], 26, key=3, initial=HEALTHY)["income"], whole[:, :26]
    )
    assert not np.array_equal(ej.simulate(patient[2], 101, key=4, initial=HEALTHY)["income"][0], whole[0])


def test_people_join_from_a_table(patient):
    table = pd.DataFrame({"age": [3, 0, 4], "sick": [1, 0, 0], "kind": [4.0, 1.0, 2.0], "name": list("abc")})
    with recording() as notes:
        frame = ej.simulate(patient[2], 6, key=0, initial=table).to_dataframe()
    assert notes == [((0, 1, 2, 3, 4), 6)] and list(frame) == ["sick", "kind"]
    first = frame.dropna().reset_index().groupby("person").first()
    np.testing.assert_array_equal(first, np.tile(table[["age", "sick", "kind"]], (2, 1)))


def test_newborns_replace_the_dead_and_types_persist():
    stage = ej.Stage(
        states={"type": ej.Discrete([0, 1]), "years": ej.Discrete(np.arange(40))},
        next={"years": lambda years: jnp.minimum(years + 1, 39)},
        discount=0.9,
    )
    solution = ej.solve(ej.Model(stage, survival=lambda type: 0.25 + 0.25 * type))
    initial = {"type": ej.Shock([0, 1], [0.5, 0.5]), "years": 0}
    exact, people = (
        ej.distribution(solution, initial),
        ej.simulate(solution, 4000, key=0, initial=initial, periods=30),
    )
    assert exact.mean("type") == pytest.approx(2 / (2 + 4 / 3))  # in proportion to the length of life
    np.testing.assert_allclose(exact.mean("years", by="type"), [1 / 3, 1], rtol=1e-8)
    assert people.alive.all() and abs(people.mean("type")[-1] - 0.6) < 4 * 0.5 / 4000**0.5
    np.testing.assert_array_equal(people.transition_rates("type", by=None), np.eye(2))


def test_permanent_types_keep_their_shares_when_nobody_dies():
    moves = ej.Lottery(lambda type: jnp.array([0.8 - 0.4 * type, 0.2 + 0.4 * type]))
    flag = ej.Discrete([0, 1])
    solution = ej.solve(
        ej.Model(ej.Stage(states={"type": flag, "rich": flag}, next={"rich": moves}, discount=0.9))
    )
    types = {"type": ej.Shock([0, 1], [0.7, 0.3])}
    np.testing.assert_allclose(
        ej.distribution(solution, types).mass(), [[0.56, 0.14], [0.12, 0.18]], rtol=1e-9
    )
    rich = ej.simulate(solution, 4000, key=0, initial=types, periods=3).mean("rich")
    np.testing.assert_allclose(rich, 0.32, atol=4 * 0.5 / 4000**0.5)


@pytest.mark.long
def test_stages_without_states_and_stages_that_exist_at_some_ages():
    # Workers see a wage and then set hours = wage; retirees have a state of their own.
    offer = ej.Stage(name="offer", ages=[0, 1], shocks={"wage": ej.Shock([0.2, 0.6], [0.5, 0.5])})
    work = ej.Stage(
        name="work",
        ages=[0, 1],
        choices={"hours": ej.Interval(0, 1)},
        reward=lambda hours, wage: wage * hours - hours**2 / 2,
        next={"pension": lambda wage, hours: wage * hours},
    )
    rest = ej.Stage(name="rest", ages=[2, 3], states={"pension": ej.linear_grid(0, 1, 5)})
    solution = ej.solve(ej.Model(offer, work, rest, ages=range(4)))
    exact = ej.distribution(solution)
    np.testing.assert_allclose(exact.mean("hours"), [0.4, 0.4, np.nan, np.nan], rtol=1e-7)
    np.testing.assert_allclose(exact.mean("pension"), [np.nan, np.nan, 0.2, 0.2], rtol=1e-7)
    table = {"age": [0, 0, 1, 3], "pension": [0, 0, 0, 0.7]}
    frame = ej.simulate(solution, key=0, initial=table).to_dataframe(["wage", "hours", "pension"])
    np.testing.assert_allclose(frame.hours, frame.wage, rtol=1e-7)
    np.testing.assert_allclose(frame.pension[3], [*frame.wage[1][:3] ** 2, 0.7], rtol=1e-7)


@pytest.mark.long
def test_derivatives_match_differences(saver):
    model, params, _ = saver

    @jax.jit
    def savings(beta, tolerance):
        solution = ej.solve(model, params | {"discount_factor": beta})
        return ej.simulate(solution, 300, key=0, initial=NEWBORN, chunk=150, tolerance=tolerance).mean(
            "savings", by=None
        )

    both = jax.jit(jax.value_and_grad(savings))
    for tolerance in (1e-3, 0.0):
        above, below = (both(0.96 + h, tolerance)[0] for h in (1e-5, -1e-5))
        assert both(0.96, tolerance)[1] == pytest.approx(float(above - below) / 2e-5, rel=1e-3)


def test_vmap_and_derivatives_through_the_size_of_a_shock(patient):
    def income(spread):
        solution = ej.solve(patient[0], patient[1] | {"spread": spread})
        return ej.simulate(
            solution, 100, key=0, initial=HEALTHY, chunk=50, statistics=lambda p: p.std("income")[2]
        )

    levels, slopes = jax.jit(jax.vmap(lambda x: jax.jvp(income, (x,), (1.0,))))(
        0.3 + jnp.array([-1e-6, 0, 1e-6])
    )
    assert slopes[1] == pytest.approx(float(levels[2] - levels[0]) / 2e-6, rel=1e-6)


@pytest.mark.parametrize(
    ("parameter", "variable", "message"),
    [
        ("onset", "income", "`next_sick`"),
        ("frailty", "income", "survival"),
        ("spread", lambda income: income > 2, "condition"),
    ],
)
def test_derivatives_that_would_miss_a_jump_are_refused(patient, parameter, variable, message):
    def mean(x):
        solution = ej.solve(patient[0], patient[1] | {parameter: x})
        return ej.simulate(solution, 10, key=0, initial=HEALTHY).mean(variable, by=None)

    with pytest.raises(ej.JumpError, match=message):
        jax.eval_shape(jax.grad(mean), 0.2)


@pytest.mark.parametrize("scale", [None, 0.1])
def test_derivatives_through_discrete_choices_are_refused(scale):
    stage = ej.Stage(
        choices={"buy": ej.Discrete([0, 1], taste_scale=scale)}, reward=lambda buy, gain: buy * gain
    )
    model = ej.Model(stage, ages=[0])
    with pytest.raises(ej.JumpError, match="`buy`"):
        jax.eval_shape(
            jax.grad(lambda x: ej.simulate(ej.solve(model, {"gain": x}), 10, key=0).mean("buy")[0]), 0.2
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"initial": {"sick": 0}}, "must give `kind`"),
        ({"initial": HEALTHY | {"knd": 1}}, "Did you mean `kind`"),
        ({"initial": {"sick": 0, "knd": [1, 2]}}, "Did you mean `kind`"),
        ({"initial": {"sick": ej.Shock([0, 1], [1.5, -0.5]), "kind": 1}}, "negative"),
        ({"initial": {"sick": 0, "kind": 3}}, "initial `kind` is 3, which is not one of its values"),
        ({"initial": {"sick": 0, "kind": [1.0, np.nan]}}, "start in stage `stage0` with a `kind`"),
        ({"initial": {"sick": [0, 1, 0], "kind": [1, 2]}}, "of one length"),
        ({"initial": HEALTHY | {"age": [0, 7]}}, "holds age 7"),
        ({"initial": HEALTHY | {"sick": [0] * 200}}, "200 rows"),
        ({"initial": [0, 1]}, "dictionary"),
        ({"n": 0}, "number of people"),
        ({"n": None}, "number of people"),
        ({"key": "a"}, "random key"),
        ({"periods": 3}, "Leave `periods` out"),
        ({"chunk": 0}, "`chunk`"),
        ({"devices": 2}, "list of different devices"),
    ],
)
def test_bad_input(patient, options, message):
    with pytest.raises(ej.ModelError, match=message):
        ej.simulate(patient[2], **{"n": 101, "key": 0, "initial": HEALTHY} | options)


def test_a_panel_too_large_for_memory_points_to_streaming(patient, monkeypatch):
    monkeypatch.setattr("econjax.population.simulation.device_memory", lambda: 2 * 10**9)
    with pytest.raises(ej.ModelError, match=r"too large.*statistics="):
        ej.simulate(patient[2], 10**8, key=0, initial=HEALTHY)


def test_ctrl_c_stops_between_chunks_and_spoils_nothing(patient, monkeypatch):
    def simulate():
        return ej.simulate(patient[2], 40, key=3, initial=HEALTHY, chunk=10)["income"]

    whole, chunks, live = simulate(), [], simulation.live

    def interrupted(*arguments):
        chunks.append(arguments)
        if len(chunks) == 2:
            raise KeyboardInterrupt
        return live(*arguments)

    monkeypatch.setattr(simulation, "live", interrupted)
    with pytest.raises(KeyboardInterrupt):
        simulate()
    assert len(chunks) == 2
    np.testing.assert_array_equal(simulate(), whole)
