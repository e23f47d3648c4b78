"""Reference economies, on grids that are chosen here."""

from typing import Any

import numpy as np
from econjax.models import aiyagari, olg

import econjax as ej
from benchmarks.reference.households import Values, by_age


def _wage(p: Values, r: float) -> float:
    ratio = aiyagari.capital_per_worker(r, p["tfp"], p["alpha"], p["delta"])  # type: ignore[arg-type]
    return float(aiyagari.wage(ratio, p["tfp"], p["alpha"]))


def incomplete_markets(p: Values, at: Values) -> Values:
    richest = max(p["income_nodes"]) * _wage(p, 1 / p["beta"] - 1)
    steady = ej.equilibrium(aiyagari.build(500, 80 * richest), p)
    horizon, dates, (t, s) = at["horizon"], np.array(at["dates"]), np.transpose(at["jacobian_entries"])
    jacobian = ej.jacobian(steady, "tfp", horizon=horizon)
    shock = p["tfp"] * at["shock_persistence"] ** np.arange(horizon)
    tfp = np.append(p["tfp"] + at["nonlinear_shock"] * shock[:-1], p["tfp"])
    options: dict[str, Any] = {"jacobian": jacobian, "tolerance": 1e-7 * steady["capital"].item()}
    path = ej.transition(steady, {"tfp": tfp}, horizon=horizon, max_unsettled=np.inf, **options)
    capital, linear = (
        float(steady["capital"]),
        at["linear_shock"] * np.asarray(jacobian["capital", "tfp"]) @ shock,
    )
    return {
        "interest_rate": steady["r"],
        "capital": capital,
        "wealth_gini": steady.distribution().gini("assets"),
        "jacobian_A_r": np.asarray(jacobian.households("capital", "r"))[t, s],
        "jacobian_A_w": np.asarray(jacobian.households("capital", "wage"))[t, s],
        "jacobian_C_r": np.asarray(jacobian.households("spending", "r"))[t, s],
        "capital_linear": linear[dates] / capital,
        "capital_nonlinear": np.asarray(path["capital"])[dates] / capital - 1,
    }


def generations(p: Values, at: Values) -> Values:
    n_ages, efficiency = p["n_ages"], p["age_efficiency"]
    params = by_age(
        p | {"age_efficiency": np.pad(efficiency, (0, n_ages - len(efficiency)))},
        "age_efficiency",
        "survival",
    )
    income = _wage(p, 0.03) * np.mean(efficiency)
    steady = ej.equilibrium(olg.build(n_ages, 100, 0.6 * n_ages * income * max(p["income_nodes"])), params)
    horizon = max(max(at["dates"]) + n_ages // 2, 2 * n_ages + 10)
    path = ej.transition(
        steady, {"payroll_tax": p["new_payroll_tax"]}, horizon=horizon, tolerance=1e-5 * income
    )
    return {
        "interest_rate": steady["r"],
        "capital_output_ratio": steady["capital"] / steady["output"],
        "pension": steady["pension"],
        "bequest_transfer": steady["transfer"],
        "mean_assets": np.asarray(steady.distribution().mean("assets"))[at["ages"]],
        "new_interest_rate": path.final["r"],
        "transition_interest_rate": np.asarray(path["r"])[at["dates"]],
    }


SOLVERS = {"aiyagari": incomplete_markets, "olg": generations}
