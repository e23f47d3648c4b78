"""Households with continuous choices, on grids of a given size."""

from typing import Any

import jax
import numpy as np
from econjax.models import buffer_stock, buffer_stock_infinite, portfolio_choice, retirement, two_asset

import econjax as ej
from benchmarks import problems
from benchmarks.accuracy import Reference, Values, nudged
from benchmarks.reference.households import by_age
from benchmarks.worker import Run


def _table(at: Values, prefix: str = "") -> Values:
    return {"age": np.array(at[prefix + "age"])[:, None], "cash": np.array(at[prefix + "cash"])}


def buffer_model(ref: Reference, points: int) -> tuple[ej.Model, Values, Values]:
    """The reference's buffer-stock model, its parameters and its newborns."""
    p = ref.p
    initial = {"cash": ej.Shock(p["initial_cash_nodes"], p["initial_cash_probabilities"])}
    model = buffer_stock.build(range(p["n_periods"]), points, 30)
    return model, by_age(p, "income_growth", "survival"), initial


def buffer(points: int) -> Run:
    ref = Reference("buffer_stock")
    model, params, _ = buffer_model(ref, points)
    return Run(
        lambda nudge: ej.solve(model, nudged(params, nudge)),
        lambda solution: ref.error(consumption=solution.evaluate("consumption", **_table(ref.at))),
    )


def buffer_infinite(points: int) -> Run:
    ref = Reference("buffer_stock_infinite")
    model = buffer_stock_infinite.build(points, 30)
    return Run(
        lambda nudge: ej.solve(model, nudged(ref.p, nudge), tolerance=problems.STATIONARY_TOLERANCE),
        lambda solution: problems.stationary_error(ref, lambda m: solution.evaluate("consumption", cash=m)),
    )


def portfolio(points: int) -> Run:
    ref = Reference("portfolio_choice")
    model, table = portfolio_choice.build(range(ref.p["n_periods"]), points, 100), _table(ref.at)
    params = by_age(ref.p, "income_growth", "survival")

    def error(solution: ej.Solution) -> float:
        consumption = solution.evaluate("consumption", **table)
        share = solution.evaluate("risky_share", age=table["age"], savings=table["cash"] - consumption)
        return ref.error(consumption=consumption, risky_share=share)

    return Run(lambda nudge: ej.solve(model, nudged(params, nudge)), error)


def retire(points: int) -> Run:
    ref = Reference("retirement")
    params, table = by_age(ref.p["stochastic"], "wage"), _table(ref.at, "stochastic_") | {"worker": 1}
    model = retirement.build(params["n_periods"], points, 80)
    return Run(
        lambda nudge: ej.solve(model, nudged(params, nudge)),
        lambda solution: ref.error(
            stochastic_consumption_work=solution.evaluate("consumption", work=1, **table),
            stochastic_consumption_retire=solution.evaluate("consumption", work=0, **table),
            stochastic_retirement_probability=solution.probabilities("work", **table)[..., 0],
        ),
    )


def two_assets(liquid: int, illiquid: int, refine: int) -> Run:
    ref = Reference("two_asset")
    model = two_asset.build(liquid, illiquid)

    def call(nudge: float) -> Any:
        solution = ej.solve(model, nudged(ref.p, nudge, "beta"), tolerance=1e-5)
        people = ej.distribution(solution, refine=refine)
        return solution, {f"mean_{name}": people.mean(name) for name in ("liquid", "illiquid", "consumption")}

    def error(result: Any) -> float:
        (solution, means), (index, b, a) = result, np.array(ref.at["states"]).T
        income = np.array(ref.p["income_nodes"])[index.astype(int)]
        kept, cash = (
            solution.evaluate(n, income=income, liquid=b, illiquid=a) for n in ("kept", "next_cash")
        )
        c = solution.evaluate("consumption", income=income, illiquid=kept, cash=cash)
        deposit = kept - (1 + ref.p["r_illiquid"]) * a
        return ref.error(consumption=c, next_liquid=cash - c, illiquid_deposit=deposit, **means)

    return Run(call, error)


def simulation(points: int, people: int) -> Run:
    ref = Reference("buffer_stock")
    model, params, initial = buffer_model(ref, points)
    solution = ej.solve(model, params)

    def call(nudge: float) -> Any:
        key = jax.random.key(round(1e6 * nudge))
        return ej.simulate(solution, people, key=key, initial=initial).mean("savings")

    return Run(call, lambda means: problems.profile_error(ref, means, people))
