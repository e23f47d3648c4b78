"""sequence-jacobian's household blocks, and the Aiyagari economy around the simpler one."""

from typing import Any

import numpy as np
import sequence_jacobian as sj
from scipy.interpolate import RegularGridInterpolator
from sequence_jacobian.hetblocks import hh_sim, hh_twoasset

from benchmarks import problems
from benchmarks.accuracy import Reference, Values, nudged
from benchmarks.worker import Run


def _income(w: Any, e_grid: Any) -> Any:
    y = w * e_grid
    return y


@sj.simple
def _firm(K: Any, Z: Any, L: Any, alpha: Any, delta: Any) -> Any:
    r = alpha * Z * (K(-1) / L) ** (alpha - 1) - delta
    w = (1 - alpha) * Z * (K(-1) / L) ** alpha
    return r, w


@sj.simple
def _market(A: Any, K: Any) -> Any:
    excess = A - K
    return excess


_HOUSEHOLD = hh_sim.hh.add_hetinputs([_income])
_ECONOMY = sj.create_model([_HOUSEHOLD, _firm, _market])
_TOLERANCES = {"backward_tol": 1e-7, "forward_tol": 1e-9}


def _calibration(p: Values, points: int) -> Values:
    return p | {
        "eis": 1 / p["crra"],
        "Z": p["tfp"],
        "L": problems.labour(p),
        "e_grid": np.array(p["income_nodes"]),
        "Pi": np.array(p["income_transition"]),
        "a_grid": sj.grids.agrid(100, points, p["borrowing_limit"]),
    }


def _equilibrium(calibration: Values) -> Any:
    unknowns, options = {"K": problems.CAPITAL_BRACKET}, {"hh": _TOLERANCES}
    return _ECONOMY.solve_steady_state(
        calibration, unknowns, ["excess"], solver="brentq", options=options, ttol=1e-6
    )


def household(points: int) -> Run:
    ref = Reference("aiyagari")
    calibration = _calibration(ref.p, points) | problems.prices(ref)
    return Run(
        lambda nudge: _HOUSEHOLD.steady_state(nudged(calibration, nudge, "beta"), **_TOLERANCES)["A"],
        lambda assets: problems.supply_error(ref, assets),
    )


def equilibrium(points: int) -> Run:
    ref = Reference("aiyagari")
    calibration = _calibration(ref.p, points)
    return Run(
        lambda nudge: _equilibrium(nudged(calibration, nudge, "beta")),
        lambda state: ref.error(interest_rate=state["r"], capital=state["K"]),
    )


def jacobians(points: int) -> Run:
    ref = Reference("aiyagari")
    state = _equilibrium(_calibration(ref.p, points))
    horizon = ref.at["horizon"]

    def call(_: float) -> Any:
        partial = _HOUSEHOLD.jacobian(state, ["r", "w"], ["A", "C"], T=horizon)
        _ECONOMY.solve_jacobian(state, ["K"], ["excess"], ["Z"], T=horizon, Js={"hh": partial})
        return partial["A"]["r"], partial["A"]["w"], partial["C"]["r"]

    return Run(call, lambda found: problems.jacobian_error(ref, *found))


def transition(points: int, residual: float) -> Run:
    ref = Reference("aiyagari")
    state = _equilibrium(_calibration(ref.p, points))

    def call(nudge: float) -> Any:
        shock = {"Z": problems.productivity(ref, nudge) - state["Z"]}
        path = _ECONOMY.solve_impulse_nonlinear(state, ["K"], ["excess"], shock, verbose=False, tol=residual)
        return path["K"]

    return Run(call, lambda path: ref.error(capital_nonlinear=path[ref.at["dates"]] / state["K"]))


def two_asset(liquid: int, illiquid: int) -> Run:
    ref = Reference("two_asset")
    p, income = ref.p, np.array(ref.p["income_nodes"])
    grids = {"b_grid": sj.grids.agrid(40, liquid), "a_grid": sj.grids.agrid(80, illiquid)}
    calibration = p | grids | {"k_grid": sj.grids.agrid(10, liquid // 2)[::-1].copy(), "eis": 1 / p["crra"]}
    calibration |= {"z_grid": income, "e_grid": income, "Pi": np.array(p["income_transition"])}
    calibration |= {"rb": p["r_liquid"], "ra": p["r_illiquid"]}

    def error(state: Any) -> float:
        axes, states = (np.arange(len(income)), *grids.values()), np.array(ref.at["states"])
        c, b, a = (RegularGridInterpolator(axes, state.internals["hh"][name])(states) for name in "cba")
        means = {"mean_liquid": state["B"], "mean_illiquid": state["A"], "mean_consumption": state["C"]}
        deposit = a - (1 + p["r_illiquid"]) * states[:, 2]
        return ref.error(consumption=c, next_liquid=b, illiquid_deposit=deposit, **means)

    return Run(
        lambda nudge: hh_twoasset.hh.steady_state(
            nudged(calibration, nudge, "beta"), backward_tol=1e-5, forward_tol=1e-8
        ),
        error,
    )
