"""Reference models with continuous choices, on grids that are chosen here."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from econjax.models import (
    buffer_stock,
    buffer_stock_infinite,
    durables,
    portfolio_choice,
    retirement,
    two_asset,
)

import econjax as ej

Values = dict[str, Any]


def by_age(p: Values, *names: str) -> Values:
    """`p` with the named lists read by age, from age 0."""
    return p | {name: ej.by_age(p[name], 0) for name in names}


def _table(at: Values, prefix: str = "") -> Values:
    return {"age": np.array(at[prefix + "age"])[:, None], "cash": np.array(at[prefix + "cash"], float)}


def _crossing(excess: Callable[[np.ndarray], Any], lo: np.ndarray, hi: np.ndarray) -> np.ndarray:
    """For each entry, the lowest point between `lo` and `hi` past which `excess` is positive."""
    for _ in range(7):
        trials = np.linspace(lo, hi, 16, axis=-1)
        first = np.maximum(np.argmax(np.asarray(excess(trials)) > 0, -1), 1)[..., None]
        lo, hi = (np.take_along_axis(trials, i, -1)[..., 0] for i in (first - 1, first))
    return (lo + hi) / 2


def buffer(p: Values, at: Values) -> Values:
    model = buffer_stock.build(range(p["n_periods"]), 1000, max(200, 5 * max(at["cash"])))
    params = by_age(p, "income_growth", "survival")
    initial = {"cash": ej.Shock(p["initial_cash_nodes"], p["initial_cash_probabilities"])}

    def profile(free: Values) -> tuple[jax.Array, tuple[jax.Array, ej.Solution]]:
        solution = ej.solve(model, params | free)
        means = ej.distribution(solution, initial).mean("savings")[np.array(at["profile_age"])]
        return means, (means, solution)

    free = {name: float(p[name]) for name in ("discount_factor", "risk_aversion")}
    slopes, (means, solution) = jax.jit(jax.jacfwd(profile, has_aux=True))(free)
    derivatives = {f"d_mean_assets_d_{name}": slope for name, slope in slopes.items()}
    return {"consumption": solution.evaluate("consumption", **_table(at)), "mean_assets": means} | derivatives


def buffer_infinite(p: Values, at: Values) -> Values:
    top = max(500, 10 * max(at["cash"]))
    solution = ej.solve(buffer_stock_infinite.build(1200, top), p)
    cash = np.array(at["cash"], float)
    consumption = solution.evaluate("consumption", cash=np.stack([cash, cash + at["windfall"]]))

    def surplus(cash: np.ndarray) -> Any:
        return cash - solution.evaluate(
            "next_cash", savings=cash - solution.evaluate("consumption", cash=cash)
        )

    return {
        "consumption": consumption[0],
        "mpc": (consumption[1] - consumption[0]) / at["windfall"],
        "target_cash": _crossing(surplus, np.array(0.01), np.array(top / 10)),
    }


def portfolio(p: Values, at: Values) -> Values:
    model = portfolio_choice.build(range(p["n_periods"]), 800, max(1000, 20 * max(at["cash"])))
    solution, table = ej.solve(model, by_age(p, "income_growth", "survival")), _table(at)
    consumption = solution.evaluate("consumption", **table)
    share = solution.evaluate("risky_share", age=table["age"], savings=table["cash"] - consumption)
    return {"consumption": consumption, "risky_share": share}


def retire(p: Values, at: Values) -> Values:
    sure, risky = p["deterministic"], p["stochastic"]
    # Nobody works once utility falls by less than the cost of work on losing every future wage.
    richest = 1.5 * sure["wage"] / sure["gross_return"] * sure["n_periods"] / sure["work_disutility"]
    top = max(richest, 1.5 * max(at["deterministic_cash"]))
    no_risk = {
        "risk_aversion": 1.0,
        "taste_shock_scale": 0.0,
        "income_nodes": [1.0],
        "income_probabilities": [1.0],
    }
    solution = ej.solve(retirement.build(sure["n_periods"], 6000, top), sure | no_risk)
    ages = np.arange(sure["n_periods"] - 1)
    found = {
        "deterministic_consumption": solution.evaluate(
            "consumption", worker=1, **_table(at, "deterministic_")
        ),
        "deterministic_retirement_threshold": _crossing(
            lambda cash: 0.5 - solution.evaluate("work", age=ages[:, None], worker=1, cash=cash),
            np.full(len(ages), top / 1e4),
            np.full(len(ages), top),
        ),
    }
    top = max(3 * max(at["stochastic_cash"]), 25 * max(risky["wage"]))
    solution = ej.solve(retirement.build(risky["n_periods"], 3000, top), by_age(risky, "wage"))
    table = _table(at, "stochastic_")
    return found | {
        "stochastic_consumption_work": solution.evaluate("consumption", worker=1, work=1, **table),
        "stochastic_consumption_retire": solution.evaluate("consumption", worker=1, work=0, **table),
        "stochastic_retirement_probability": solution.probabilities("work", worker=1, **table)[..., 0],
    }


def durable_goods(p: Values, at: Values) -> Values:
    age, income, stock, cash = (
        np.array(at[name]) for name in ("age", "permanent_income", "durables", "cash")
    )
    solution = ej.solve(durables.build(p["n_periods"], 15, 50, 80, max(16, 3 * (cash + stock).max())), p)
    state = {"age": age, "permanent_income": income}
    adjusts = solution.evaluate("adjust", durables=stock, cash=cash, **state)
    wealth = cash + (1 - p["adjustment_cost"]) * stock
    held = jnp.where(adjusts == 1, solution.evaluate("new_stock", wealth=wealth, **state), stock)
    left = jnp.where(adjusts == 1, wealth - held, cash)
    return {
        "value": solution.evaluate("value", durables=stock, cash=cash, **state),
        "consumption": solution.evaluate("consumption", durables=held, cash=left, **state),
        "durable_stock": held,
        "adjusts": adjusts.astype(int),
    }


def two_assets(p: Values, at: Values) -> Values:
    index, liquid, illiquid = np.array(at["states"], float).T
    income = np.array(p["income_nodes"])[index.astype(int)]
    solution = ej.solve(two_asset.build(40, 50), p, tolerance=1e-6)
    state = {"income": income, "liquid": liquid, "illiquid": illiquid}
    with ThreadPoolExecutor() as pool:  # both parts spend their time compiling, on one core each
        pending = pool.submit(ej.distribution, solution, refine=4)
        kept, cash = solution.evaluate("kept", **state), solution.evaluate("next_cash", **state)
        consumption = solution.evaluate("consumption", income=income, illiquid=kept, cash=cash)
    people = pending.result()
    return {f"mean_{name}": people.mean(name) for name in ("liquid", "illiquid", "consumption")} | {
        "consumption": consumption,
        "next_liquid": cash - consumption,
        "illiquid_deposit": kept - (1 + p["r_illiquid"]) * illiquid,
    }


SOLVERS = {
    "buffer_stock": buffer,
    "buffer_stock_infinite": buffer_infinite,
    "portfolio_choice": portfolio,
    "retirement": retire,
    "durables": durable_goods,
    "two_asset": two_assets,
}
