"""For each model in `models/`: forward is the transpose of backward, and simulation agrees with it."""

import pkgutil
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from econjax.models import (
    aiyagari,
    benchmark_life_cycle,
    buffer_stock,
    buffer_stock_infinite,
    bus_engine,
    durables,
    housing,
    income_fluctuation_discrete,
    job_search,
    medical_expenses,
    occupational_choice,
    olg,
    portfolio_choice,
    retirement,
    sovereign_default,
    two_asset,
    two_asset_grid,
    work_and_save,
)

import econjax as ej
from econjax import models
from econjax.bellman.person import Person
from econjax.bellman.points import Points
from econjax.bellman.replay import Replay, over_options
from econjax.bellman.smoothing import axes_of
from econjax.numerics.tables import Coordinate, LinearTable, Table
from econjax.population.forward import passage
from econjax.population.outcomes import enter_child


class Case(NamedTuple):
    model: ej.Model
    params: dict
    initial: Any
    names: list
    periods: int | None = None


def spread(*values):
    return ej.Shock(values, np.full(len(values), 1 / len(values)))


# Policies on grids are saw-toothed, so splitting mass between nodes would bias the distribution.
ON_NODES = {
    "liquid_return": 1.0,
    "illiquid_return": 1.0,
    "innovation_sd": np.log(2) * 0.095**0.5,
}

CASES = {
    "aiyagari": lambda: Case(
        aiyagari.household(200), aiyagari.parameters() | {"r": 0.02, "wage": 1.2}, None, ["savings"], 30
    ),
    "benchmark_life_cycle": lambda: Case(
        benchmark_life_cycle.build(5, 60, 3),
        benchmark_life_cycle.PARAMS | {"income_persistence": 0.5, "income_shock_std": 0.2},
        {"assets": spread(0.1, 4.0), "log_income": 0.0},
        ["savings", "consumption"],
    ),
    "buffer_stock": lambda: Case(
        buffer_stock.build(range(8), 200, 20),
        buffer_stock.parameters(range(8), 5),
        {"cash": spread(0.5, 2.5)},
        ["savings"],
    ),
    "buffer_stock_infinite": lambda: Case(
        buffer_stock_infinite.build(200, 30),
        buffer_stock_infinite.parameters() | {"survival": 0.9},
        {"cash": 3.0},
        ["cash"],
        80,
    ),
    "bus_engine": lambda: Case(
        bus_engine.build(), bus_engine.parameters(), None, ["mileage", "replace"], 100
    ),
    "durables": lambda: Case(
        durables.build(3, 8, 24, 60, 8.0),
        durables.parameters(),
        {"permanent_income": 1.0, "durables": spread(0.0, 1.0), "cash": spread(1.0, 3.0)},
        ["consumption"],
    ),
    "housing": lambda: Case(
        housing.build(range(25, 29), 27, 400, 5),
        housing.parameters(range(25, 29)),
        {"productivity": 1.0, "record": 0.5, "house": 0.0, "loan": 0.0, "assets": spread(0.5, 2.0, 6.0)},
        ["assets"],
    ),
    "income_fluctuation_discrete": lambda: Case(
        income_fluctuation_discrete.build(40), income_fluctuation_discrete.parameters(), None, ["savings"], 30
    ),
    "job_search": lambda: Case(
        job_search.build(), job_search.parameters(9), None, ["accept", "work.wage"], 300
    ),
    "medical_expenses": lambda: Case(
        medical_expenses.build(range(70, 75)),
        medical_expenses.parameters(range(70, 75), 3),
        {"sick": 0, "persistent": 0.0, "assets": spread(20.0, 100.0)},
        ["sick", "consumption"],
    ),
    "occupational_choice": lambda: Case(
        occupational_choice.build(range(16, 21), 13, 2),
        occupational_choice.parameters(),
        {"enrolled": 1, "schooling": 10, "blue_years": 0, "white_years": 0},
        ["activity", "blue_years"],
    ),
    "olg": lambda: Case(
        olg.household(6, 150, 20),
        olg.parameters(6, 4) | {"r": 0.04, "wage": 1.0, "transfer": 0.05, "pension": 0.5},
        {"efficiency": 1.0, "assets": spread(0.0, 2.0)},
        ["savings"],
    ),
    "portfolio_choice": lambda: Case(
        portfolio_choice.build(range(6), 150, 60),
        portfolio_choice.parameters(range(6), 4),
        {"cash": spread(2.0, 12.0)},
        ["savings", "wealth"],
    ),
    "retirement": lambda: Case(
        retirement.build(6, 300, 100),
        retirement.parameters(6),
        {"worker": 1, "cash": spread(3.0, 10.0, 20.0)},
        ["work", "consumption"],
    ),
    "sovereign_default": lambda: Case(
        sovereign_default.build(31), sovereign_default.parameters(7), None, ["default", "new_debt"], 200
    ),
    "two_asset": lambda: Case(
        two_asset.build(20, 20, 15.0, 30.0), two_asset.parameters(), None, ["illiquid"], 10
    ),
    "two_asset_grid": lambda: Case(
        two_asset_grid.build(401, 81, 3, 120, 5, 4),
        two_asset_grid.PARAMS | ON_NODES,
        {"log_income": 0.0, "liquid": spread(1.0, 5.0), "illiquid": spread(0.0, 2.0)},
        ["consumption"],
    ),
    "work_and_save": lambda: Case(
        work_and_save.build(500, None, 3, 5),
        work_and_save.PARAMS,
        {"log_wage": 0.0, "assets": spread(1.0, 3.0, 8.0)},
        ["work", "savings"],
    ),
}


QUICK = {"benchmark_life_cycle", "bus_engine", "job_search"}


@pytest.fixture(
    scope="module", params=[pytest.param(n, marks=[pytest.mark.long] * (n not in QUICK)) for n in CASES]
)
def solved(request):
    case = CASES[request.param]()
    return case, ej.solve(case.model, case.params)


def test_every_dynamic_model_has_a_case():
    names = {module.name for module in pkgutil.iter_modules(models.__path__)}
    assert names - CASES.keys() <= {"negative_binomial", "wealth_calibration"}


@pytest.mark.slow
def test_simulation_agrees_with_the_distribution(solved):
    case, solution = solved
    exact = ej.distribution(solution, case.initial)
    panel = ej.simulate(solution, 2000, key=1, initial=case.initial, periods=case.periods)
    rows = slice(-1, None) if case.periods else slice(1, None)
    table = panel.to_dataframe(case.names)
    for name in case.names:
        values = table[name].to_numpy().reshape(-1, 2000)[rows]
        living = np.isfinite(values).sum(1)
        error = np.maximum(np.nanstd(values, 1) / np.sqrt(living), 1 / living)  # a rare event may not occur
        gap = np.abs(np.nanmean(values, 1) - np.atleast_1d(exact.mean(name))[rows])
        assert (gap <= 4 * error).all(), (name, gap, error)


def expected(person, pick, tables):
    """E f for one person, by the interpolation and the expectation that solving uses."""

    def after(person):
        total = 0.0
        for move in (move for move in person.node.moves if move.target):
            if move.child:
                value = expected(*enter_child(person, move), tables)
            else:
                table, axes = Table(tables[move.key]), axes_of(move.target, person.context, move.crosses)
                for name, chain in move.mixed.items():
                    table = table.expected(
                        list(move.target.states).index(name), person.context.space(chain).transition
                    )
                point = [
                    at
                    if axis is None
                    else Coordinate(jnp.clip(at.value, axis.points[0], axis.points[-1]), at.index)
                    for at, axis in zip(person.landing(move).values(), axes, strict=True)
                ]
                value = LinearTable(table, axes)(point) * (person.survival() if move.crosses else 1)
            total += jnp.where(person.takes(move), value, 0)
        return jnp.asarray(total)

    values = over_options(person.node, pick, lambda option: person.picking(pick, option).expectation(after))
    odds = jnp.ones(1) if pick.probabilities is None else pick.probabilities
    return jnp.where(odds > 0, odds * values, 0).sum()


def test_forward_is_the_transpose_of_backward(solved):
    rng = np.random.default_rng(0)

    def both_ways(replay, k, node):
        position = replay.plan.segments[k].positions[0]
        context, stage = replay.context(k, position, node), replay.solved(k, position)[node.name]
        mass = rng.random(node.layout.shape) * (stage.tables["value"].values > -jnp.inf)
        flows = passage(node, context, stage).flows
        tables = {flow.move.key: jnp.asarray(rng.random(flow.move.target.shape)) for flow in flows}
        backward = Points.product(context, node.layout.states).map(
            lambda place, pick: expected(
                Person(node, context, place, jnp.ones((), bool), 2**20), pick, tables
            ),
            stage.pick,
        )
        forward = sum((flow.forward(mass) * tables[flow.move.key]).sum() for flow in flows)
        return jnp.where(mass > 0, mass * backward, 0).sum(), forward

    @jax.jit
    def every_stage(solution):
        replay = Replay(solution)
        return [both_ways(replay, k, n) for k, s in enumerate(replay.plan.segments) for n in s.nodes.values()]

    backward, forward = np.array(every_stage(solved[1])).T
    assert backward[0] > 0
    np.testing.assert_allclose(forward, backward, rtol=1e-10)
