"""Maximum likelihood against closed forms and statsmodels."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from econjax.models import negative_binomial

import econjax as ej

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

SAMPLE = np.random.default_rng(0).normal(2.0, 3.0, 200)


def reference(name):
    return json.loads((Path(__file__).parents[1] / "reference" / f"{name}.json").read_text())


def assert_matches(results, expected):
    for name, value in results.items():
        np.testing.assert_allclose(value, expected["expected"][name], **expected["tolerance"][name])


def errors(fit, kind):
    return np.sqrt(np.diag(fit.covariance_by[kind]))


def normal(params, sample):
    return jax.scipy.stats.norm.logpdf(sample, params["mean"], params["sd"])


def fit_normal(sample, **options):
    free = {"mean": None, "sd": (0, None)}
    return ej.maximum_likelihood(normal, {"mean": -30.0, "sd": 100.0}, sample, free=free, **options)


@pytest.mark.parametrize(("method", "rtol"), [(None, 1e-6), (ej.NelderMead(difference=1e-4), 1e-3)])
def test_normal_sample_from_a_start_where_the_likelihood_is_not_concave(method, rtol):
    fit = fit_normal(SAMPLE, method=method)
    assert fit.converged
    np.testing.assert_allclose(fit.summary().estimate, [SAMPLE.mean(), SAMPLE.std()], rtol=rtol)
    np.testing.assert_allclose(fit.summary().standard_error, SAMPLE.std() / np.sqrt([200, 400]), rtol=rtol)
    assert "200 observations" in str(fit)


def test_it_composes_with_jit_and_grad():
    slopes = jax.jit(jax.grad(lambda sample: fit_normal(sample).estimates["sd"]))(SAMPLE)
    np.testing.assert_allclose(slopes, (SAMPLE - SAMPLE.mean()) / (200 * SAMPLE.std()), atol=1e-8)


def test_a_saddle_is_not_reported_as_the_maximum():
    def mixture(params, sample):
        return jnp.logaddexp(-((sample - params["gap"]) ** 2) / 2, -((sample + params["gap"]) ** 2) / 2)

    with pytest.warns(RuntimeWarning, match="saddle"):
        fit = ej.maximum_likelihood(mixture, {"gap": 0.0}, SAMPLE, method=ej.LevenbergMarquardt())
    assert not fit.converged


def test_weighted_clustered_logit_matches_statsmodels_on_the_repeated_rows():
    sm = pytest.importorskip("statsmodels.api")
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"x": rng.normal(size=300), "town": rng.choice(list("abcdefghij"), 300)})
    table["y"] = table.x + rng.logistic(size=300) > 0.5
    table["n"] = rng.integers(0, 4, 300)

    def logit(params, data):
        return jax.nn.log_sigmoid((2 * data["y"] - 1) * (params["a"] + params["b"] * data["x"]))

    fit = ej.maximum_likelihood(logit, {"a": 0, "b": 0}, table, weights=table.n, clusters=table.town)
    rows = table.loc[table.index.repeat(table.n)]
    options = {"groups": pd.factorize(rows.town)[0], "use_correction": False}
    peer = sm.Logit(rows.y, sm.add_constant(rows.x)).fit(disp=0, cov_type="cluster", cov_kwds=options)
    np.testing.assert_allclose(fit.summary().estimate, peer.params, rtol=1e-6)
    np.testing.assert_allclose(fit.summary().standard_error, np.sqrt(10 / 9) * peer.bse, rtol=1e-6)
    assert fit.log_likelihood == pytest.approx(peer.llf)


def test_negative_binomial_on_the_rand_experiment():
    table = pytest.importorskip("statsmodels.datasets").randhie.load_pandas().data
    expected = reference("negative_binomial")
    fit = negative_binomial.estimate(table["mdvis"], table[expected["parameters"]["regressors"]])
    assert fit.converged
    results = {"se_hessian": errors(fit, "hessian"), "se_sandwich": errors(fit, "sandwich")}
    assert_matches(results | fit.estimates | {"log_likelihood": fit.log_likelihood}, expected)


@pytest.mark.slow
def test_counts_without_overdispersion_end_at_the_poisson():
    counts = np.random.default_rng(2).binomial(10, 0.3, 500)
    fit = negative_binomial.estimate(counts, np.empty((500, 0)))
    assert fit.converged
    assert fit.at_bound == ("dispersion",)
    assert fit.standard_errors["coefficients"][0] == pytest.approx(counts.sum() ** -0.5)


@pytest.mark.parametrize(
    ("sample", "options", "message"),
    [
        (np.array([1.0, np.nan]), {}, "observation 1 is nan"),
        (np.array(1.0), {}, "one term for each observation"),
        (SAMPLE, {"weights": np.ones(3)}, r"`weights` has shape \(3,\)"),
        (SAMPLE, {"weights": -np.ones(200)}, "frequencies"),
        (SAMPLE, {"clusters": np.ones(200)}, "at least two"),
    ],
)
def test_bad_input_is_named(sample, options, message):
    with pytest.raises(ej.ModelError, match=message):
        fit_normal(sample, **options)
