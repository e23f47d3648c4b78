"""The life-cycle benchmark as a threaded numba loop, with the expectation taken once per age."""

from typing import Any

import numba
import numpy as np
from quantecon.markov import tauchen

from benchmarks import problems
from benchmarks.accuracy import Reference, nudged
from benchmarks.worker import Run


@numba.njit(parallel=True, fastmath={"reassoc", "contract", "arcp", "afn"}, error_model="numpy")
def _maximise(cash: Any, grid: Any, later: Any, power: float, value: Any, choice: Any) -> None:
    for state in numba.prange(cash.size):
        asset, income = divmod(np.int64(state), len(cash))
        best, where = -np.inf, 0
        for k in range(np.searchsorted(grid, cash[income, asset])):
            # As in `ej.crra`, since it is faster than a power.
            trial = np.exp(power * np.log(cash[income, asset] - grid[k])) / power + later[income, k]
            if trial > best:
                best, where = trial, k
        value[income, asset], choice[income, asset] = best, where


def life_cycle(**sizes: int) -> Run:
    ref = Reference("benchmark_life_cycle")
    p = ref.p | sizes
    chain = tauchen(p["n_income"], p["income_persistence"], p["income_shock_std"], n_std=p["tauchen_width"])
    grid = np.linspace(p["asset_min"], p["asset_max"], p["n_assets"])
    cash = (1 + p["interest_rate"]) * grid + p["wage"] * np.exp(chain.state_values)[:, None]

    def call(nudge: float) -> Any:
        value, choice = np.zeros((p["n_periods"] + 1, *cash.shape)), np.empty(cash.shape, int)
        for age in reversed(range(p["n_periods"])):
            later = nudged(p, nudge)["discount_factor"] * chain.P @ value[age + 1]
            _maximise(cash, grid, later, 1 - p["risk_aversion"], value[age], choice)
        return value

    return Run(call, lambda value: problems.grid_error(ref, p, value))
