"""Reference estimators: maximum likelihood and its standard errors."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from econjax.models import bus_engine, negative_binomial

import econjax as ej

Values = dict[str, Any]


def _inference(fit: ej.LikelihoodFit, *kinds: str) -> Values:
    if not fit.converged:
        raise SystemExit(fit.message)
    errors = {f"se_{kind}": np.sqrt(np.diag(fit.covariance_by[kind])) for kind in kinds}
    return errors | {"log_likelihood": fit.log_likelihood}


def buses(p: Values, at: Values) -> Values:
    model, params = bus_engine.build(p["n_bins"]), {name: p[name] for name in bus_engine.parameters()}
    fit = bus_engine.estimate(model, params, p["counts"])
    return _inference(fit, "hessian", "outer_product") | {
        "replace_probability": ej.solve(model, params).probabilities("replace", mileage=np.array(at["bins"]))[
            :, 1
        ],
        "estimates": fit.summary().estimate,
    }


def visits(p: Values, at: Values) -> Values:
    table = pd.read_csv(p["data_file"])
    fit = negative_binomial.estimate(
        table[p["count_column"]], table[p["regressors"]], p.get("intercept", True)
    )
    return fit.estimates | _inference(fit, "hessian", "sandwich")


SOLVERS: dict[str, Callable[[Values, Values], Values]] = {"bus_engine": buses, "negative_binomial": visits}
