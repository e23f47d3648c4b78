"""Stationary distributions where people do not all end up alike."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import econjax as ej

N = 5
CHAIN = ej.Model(ej.Stage(states={"z": ej.Markov(np.arange(N), "odds")}, discount=0.5))


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.integers(0, 2**31))
def test_sparse_chains_against_a_high_power(seed):
    """Many of them cycle, or have several closed classes."""
    rng = np.random.default_rng(seed)
    odds = np.eye(N)[rng.integers(N, size=N)] + rng.integers(4, size=(N, N)) * (rng.random((N, N)) < 0.15)
    odds /= odds.sum(1, keepdims=True)
    limits = np.linalg.matrix_power((odds + np.eye(N)) / 2, 2**14)
    solution, start = ej.solve(CHAIN, {"odds": odds}), rng.multinomial(4, np.ones(N) / N) / 4
    found = ej.distribution(solution, {"z": ej.Shock(np.arange(N), start)}).mass()
    np.testing.assert_allclose(found, start @ limits, atol=1e-9)
    if np.allclose(limits, limits[0]):
        np.testing.assert_allclose(ej.distribution(solution).mass(), limits[0], atol=1e-9)
    else:
        with pytest.raises(ej.ModelError, match=r"depends on where people start.*`z`"):
            ej.distribution(solution)


@pytest.fixture(scope="module")
def herd():
    """It grows towards its kind's size, but dies out if it is smaller than `least`."""
    stage = ej.Stage(
        states={"kind": ej.Markov([0.7, 0.9], np.eye(2)), "size": ej.linear_grid(0, 1, 21)},
        next={"size": lambda size, kind, least: size + size * (kind - size) * jnp.sign(size - least)},
        discount=0.5,
    )
    return ej.Model(stage)


KINDS = {"kind": ej.Shock([0.7, 0.9], [0.25, 0.75])}


def test_an_absorbing_node_that_nobody_reaches_holds_no_mass(herd):
    people = ej.distribution(ej.solve(herd, {"least": 0.0}), KINDS)
    assert people.mean("size") == pytest.approx(0.25 * 0.7 + 0.75 * 0.9)


def test_a_poverty_trap_needs_a_start(herd):
    solution = ej.solve(herd, {"least": 0.22})
    with pytest.raises(ej.ModelError, match=r"depends on where people start.*among `size`"):
        ej.distribution(solution, KINDS)
    assert np.isnan(jax.jit(lambda solution: ej.distribution(solution, KINDS).mean("size"))(solution))
    people = ej.distribution(solution, {"kind": 0.9, "size": ej.Shock([0.1, 0.5], [0.4, 0.6])})
    assert people.mean("size") == pytest.approx(0.6 * 0.9)


def test_derivatives_with_types_in_a_chain_and_with_a_long_run_that_is_left_to_chance():
    def mean(odds):
        return ej.distribution(ej.solve(CHAIN, {"odds": odds}), {"z": ej.Shock([0, 2], [0.3, 0.7])}).mean("z")

    odds = np.array([[1, 1, 0, 0, 0], [1, 1, 0, 0, 0], [0, 0, 1, 1, 0], [0, 0, 1, 1, 0], [0, 0, 0, 0, 2]]) / 2
    rise = np.outer(np.eye(N)[2], np.eye(N)[3] - np.eye(N)[2])
    np.testing.assert_allclose(jax.jvp(mean, (odds,), (rise,)), [0.3 * 0.5 + 0.7 * 2.5, 0.7 * 0.5])
    odds[2] = [0.25, 0, 0.25, 0.25, 0.25]
    level, slope = jax.jvp(mean, (odds,), (rise,))
    assert level == pytest.approx(0.65 * 0.5 + 0.35 * 4) and np.isnan(slope)
