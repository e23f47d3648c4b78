"""A risk job for `ej.aggregate`: revalue a book of instruments in every scenario, and total it by portfolio.

At full scale there are 20,000 instruments, 120 risk factors, 2,000,000 scenarios and 150 portfolios.
The factors are 20 points of a yield curve, 80 stock returns and 20 credit spreads.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

import econjax as ej


class Job(NamedTuple):
    scenarios: dict[str, np.ndarray]
    params: dict[str, np.ndarray]
    weights: dict[str, np.ndarray]


def build(scale: float = 1.0, instruments: int = 20_000, portfolios: int = 150, seed: int = 0) -> Job:
    """The job with a share `scale` of the scenarios."""
    rng, n, each = np.random.default_rng(seed), round(2_000_000 * scale), instruments // 4

    def factor(size: int, mean: float, sd: float) -> np.ndarray:
        x = rng.standard_normal((n, size))
        x *= sd
        x += mean
        return x

    scenarios = {
        "yields": factor(20, 0.03, 0.01),
        "returns": factor(80, 0, 0.2),
        "spreads": factor(20, 0.01, 0.003),
    }
    params: dict[str, Any] = {
        "tenor": rng.integers(20, size=each, dtype=np.int32),
        "rating": rng.integers(20, size=each, dtype=np.int32),
        "maturity": rng.uniform(0.5, 30, each),
        "sector": rng.integers(80, size=each, dtype=np.int32),
        "exposure": rng.uniform(0.5, 1.5, each),
        "strike": rng.uniform(0.8, 1.2, each),
        "conversion": rng.uniform(0.3, 0.9, each),
    }
    kinds = ("bonds", "stocks", "calls", "convertibles")
    return Job(scenarios, params, {kind: rng.standard_normal((each, portfolios)) for kind in kinds})


def bonds(yields: Any, spreads: Any, tenor: Any, rating: Any, maturity: Any) -> Any:
    return jnp.exp(-(yields[tenor] + spreads[rating]) * maturity)


def stocks(returns: Any, sector: Any, exposure: Any) -> Any:
    return jnp.exp(exposure * returns[sector])


def calls(stocks: Any, strike: Any) -> Any:
    return jnp.maximum(stocks - strike, 0)


def convertibles(bonds: Any, stocks: Any, conversion: Any) -> Any:
    return jnp.maximum(bonds, conversion * stocks)


def with_econjax(job: Job, **options: Any) -> Any:
    """Each portfolio's value in each scenario."""
    return ej.aggregate(
        [bonds, stocks, calls, convertibles], job.scenarios, job.params, weights=job.weights, **options
    )


def with_numpy(job: Job, chunk: int = 100) -> np.ndarray:
    """The same totals from a plain loop over chunks of scenarios."""
    p, totals = job.params, []
    for first in range(0, len(job.scenarios["yields"]), chunk):
        yields, returns, spreads = (
            job.scenarios[n][first : first + chunk] for n in ("yields", "returns", "spreads")
        )
        bond = np.exp(-(yields[:, p["tenor"]] + spreads[:, p["rating"]]) * p["maturity"])
        stock = np.exp(p["exposure"] * returns[:, p["sector"]])
        values = {
            "bonds": bond,
            "stocks": stock,
            "calls": np.maximum(stock - p["strike"], 0),
            "convertibles": np.maximum(bond, p["conversion"] * stock),
        }
        totals.append(sum(values[kind] @ job.weights[kind] for kind in values))
    return np.concatenate(totals)
