"""statsmodels' negative-binomial regression."""

from typing import Any

from statsmodels.discrete.discrete_model import NegativeBinomial
from statsmodels.tools import add_constant

from benchmarks import problems
from benchmarks.worker import Run


def negative_binomial(rows: int, method: str) -> Run:
    counts, regressors, error = problems.visits(rows)

    def call(nudge: float) -> Any:
        fit = NegativeBinomial(counts(nudge), add_constant(regressors)).fit(method=method, disp=False)
        return fit.params, fit.bse

    return Run(call, lambda found: error(*found))
