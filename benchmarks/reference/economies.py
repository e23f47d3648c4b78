"""Reference economies, on grids that are chosen here."""

import numpy as np
from econjax.models import aiyagari, olg

import econjax as ej
from benchmarks.reference.households import Values, by_age


def _wage(p: Values, r: float) -> float:
    ratio = aiyagari.capital_per_worker(r, p["tfp"], p["alpha"], p["delta"])  # type: ignore[arg-type]
    return float(aiyagari.wage(ratio, p["tfp"], p["alpha"]))


def incomplete_markets(p: Values, at: Values) -> Values:
    incomes = np.array(p["income_nodes"]) * _wage(p, 1 / p["beta"] - 1)
    top = max(incomes.max(), 3 * np.median(incomes)) * 5 / (1 - p["beta"])
    steady = ej.equilibrium(aiyagari.build(450, 1, top, 0.35 * np.median(incomes)), p)
    horizon, dates, (t, s) = at["horizon"], np.array(at["dates"]), np.transpose(at["jacobian_entries"])
    jacobian = ej.jacobian(steady, "tfp", horizon=horizon)
    shock = p["tfp"] * at["shock_persistence"] ** np.arange(horizon)
    tfp = np.append(p["tfp"] + at["nonlinear_shock"] * shock[:-1], p["tfp"])
    path = ej.transition(steady, {"tfp": tfp}, horizon=horizon, jacobian=jacobian, max_unsettled=np.inf)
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
    incomes = np.array(p["income_nodes"]) * _wage(p, 0.03) * np.mean(efficiency)
    top, pivot = n_ages * max(incomes.max(), 2 * np.median(incomes)), 0.35 * np.median(incomes)
    steady = ej.equilibrium(olg.build(n_ages, 72, top, pivot), params)
    horizon = max(max(at["dates"]) + n_ages // 2, 2 * n_ages, 60)
    reform = {"payroll_tax": p["new_payroll_tax"]}
    path = ej.transition(steady, reform, horizon=horizon, tolerance=1e-5, max_unsettled=0.05)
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
