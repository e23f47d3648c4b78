import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import econjax as ej


def moments(chain):
    weights, x = np.asarray(chain.stationary().probabilities), np.asarray(chain.nodes)
    x = x - weights @ x
    variance = weights @ x**2
    return np.sqrt(variance), (weights * x) @ np.asarray(chain.transition) @ x / variance


def test_rouwenhorst_has_the_stationary_deviation():
    assert moments(ej.rouwenhorst(7, rho=0.9, innovation_sd=0.1))[0] == pytest.approx(0.229416, abs=1e-6)
    with pytest.raises(TypeError):
        ej.rouwenhorst(7, 0.9, 0.1)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(n=st.sampled_from([2, 5]), rho=st.floats(-0.9, 0.995), sd=st.floats(0.01, 2))
def test_rouwenhorst_matches_any_process(n, rho, sd):
    found = moments(ej.rouwenhorst(n, rho=rho, innovation_sd=sd, mean=3.0))
    np.testing.assert_allclose(found, [sd / np.sqrt(1 - rho**2), rho], atol=1e-9)


def test_tauchen_integrates_the_normal_over_each_cell():
    chain = ej.tauchen(5, rho=0.8, innovation_sd=0.3, mean=1.0, n_sd=2)
    np.testing.assert_allclose(chain.nodes, [0, 0.5, 1, 1.5, 2], atol=1e-14)
    cuts = [-np.inf, 0.25, 0.75, 1.25, 1.75, np.inf]
    for x, row in zip(chain.nodes, chain.transition, strict=True):
        np.testing.assert_allclose(row, np.diff(stats.norm(1 + 0.8 * (x - 1), 0.3).cdf(cuts)), atol=1e-14)


def test_gauss_hermite_moments():
    shock = ej.normal(4, mean=1.0, sd=2.0)
    assert shock.probabilities @ (shock.nodes - 1) ** 6 == pytest.approx(15 * 2.0**6)
    shock = ej.lognormal(9, mean=2.0, log_sd=0.2)
    assert shock.probabilities @ shock.nodes == pytest.approx(2, abs=1e-14)
    assert shock.probabilities @ shock.nodes**2 == pytest.approx(4 * np.exp(0.04))


def test_a_log_grid_keeps_its_ends_and_is_dense_near_the_first():
    points = np.asarray(ej.log_grid(0, 60, 50))
    assert (points[0], points[-1]) == (0, 60)
    assert (np.diff(points, 2) > 0).all()
    np.testing.assert_allclose(ej.log_grid(1, 8, 4), [1, 2, 4, 8])


@pytest.mark.parametrize("risk_aversion", [0.5, 1.0, 2.0, 7.5])
def test_crra(risk_aversion):
    c = np.array([0.01, 1.0, 30.0])
    expected = np.log(c) if risk_aversion == 1 else c ** (1 - risk_aversion) / (1 - risk_aversion)
    np.testing.assert_allclose(ej.crra(c, risk_aversion), expected, rtol=1e-13)
    assert ej.crra(0.0, risk_aversion) == (pytest.approx(0) if risk_aversion < 1 else -np.inf)
    assert jax.jit(lambda c: ej.crra(c, risk_aversion))(np.zeros(3))[0] == ej.crra(0.0, risk_aversion)
    assert np.isnan(ej.crra(-1.0, risk_aversion))


def test_a_chain_with_several_long_runs_has_no_stationary_distribution():
    transition = np.kron(np.eye(2), [[0.333333, 0.666666], [0.9, 0.1]])
    with pytest.raises(ej.ModelError, match="no single long-run distribution"):
        ej.Markov(range(4), transition).stationary()
    assert np.isnan(
        jax.jit(lambda odds: ej.Markov(range(4), odds).stationary().probabilities)(transition)
    ).all()
