"""Negative-binomial regression (NB2) of counts, such as doctor visits, by maximum likelihood.

The count has mean exp(x·coefficients) and variance mean + dispersion·mean².

    python -m econjax.models.negative_binomial visits.csv mdvis lncoins idp physlm disea hlthg
"""

import argparse
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

import econjax as ej


def log_likelihood(params: dict[str, Array], data: dict[str, Array]) -> Array:
    mean = jnp.exp(data["regressors"] @ params["coefficients"])
    return ej.negative_binomial_log_density(data["counts"], mean, params["dispersion"])


def estimate(counts: Any, regressors: Any, intercept: bool = True, **options: Any) -> ej.LikelihoodFit:
    """Regress `counts` on an intercept, which comes first, and the columns of `regressors`."""
    counts = np.asarray(counts, float)
    design = np.column_stack([np.ones((len(counts), int(intercept))), np.asarray(regressors, float)])
    coefficients = np.zeros(design.shape[1])
    coefficients[0] = intercept * np.log(np.nanmean(counts))
    return ej.maximum_likelihood(
        log_likelihood,
        {"coefficients": coefficients, "dispersion": 1.0},
        {"counts": counts, "regressors": design},
        free={"coefficients": (None, None), "dispersion": (0, None)},
        **options,
    )


def main() -> None:
    import pandas as pd

    parser = argparse.ArgumentParser(description="Negative-binomial regression on the columns of a CSV file.")
    parser.add_argument("file")
    parser.add_argument("count")
    parser.add_argument("regressors", nargs="*")
    arguments = parser.parse_args()
    table = pd.read_csv(arguments.file, usecols=[arguments.count, *arguments.regressors])
    fit = estimate(table[arguments.count], table[arguments.regressors])
    print(fit.message)
    print(fit.summary().set_axis(["intercept", *arguments.regressors, "dispersion"]).to_string())


if __name__ == "__main__":
    main()
