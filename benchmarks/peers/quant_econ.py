"""quantecon's `DiscreteDP` on feasible pairs of state and choice, with a sparse transition matrix."""

from typing import Any

import numpy as np
from quantecon.markov import DiscreteDP
from scipy import sparse

from benchmarks.accuracy import Reference, nudged
from benchmarks.worker import Run


def income_fluctuation(method: str) -> Run:
    """Only the solve is timed: rewards and transitions are built once, as only the discount changes."""
    ref = Reference("income_fluctuation_discrete")
    p = ref.p
    grid, income = np.linspace(p["asset_min"], p["asset_max"], p["n_assets"]), np.array(p["income_levels"])
    consumption = (p["gross_return"] * grid[:, None] + income).reshape(-1, 1) - grid
    states, choices = np.nonzero(consumption > 0)
    rewards = consumption[states, choices] ** (1 - p["risk_aversion"]) / (1 - p["risk_aversion"])
    moves = sparse.kron(sparse.eye(len(grid)), sparse.csr_matrix(p["income_transition"]), "csr")
    transition = moves[choices * len(income) + states % len(income)]
    problem = DiscreteDP(rewards, transition, p["discount_factor"], states, choices)

    def call(nudge: float) -> Any:
        problem.beta = nudged(p, nudge)["discount_factor"]
        return problem.solve(method, epsilon=1e-7)

    def error(found: Any) -> float:
        nodes = np.ix_(ref.at["asset_index"], ref.at["income_index"])
        value, savings = (a.reshape(len(grid), -1)[nodes] for a in (found.v, grid[found.sigma]))
        return ref.error(value=value, next_assets=savings)

    return Run(call, error)
