"""Finding a value among those of a finite space."""

import jax
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import econjax as ej
from econjax.model.spaces import position_of

positions = jax.jit(jax.vmap(position_of, (None, 0)))


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(0, 2**31), st.sampled_from([5, 9, 61]), st.sampled_from([int, float]))
def test_the_nearest_node_is_found_among_unsorted_and_repeated_ones(seed, n, kind):
    rng = np.random.default_rng(seed)
    nodes = rng.normal(0, 4, n).round(1).astype(kind)
    values = np.append(nodes, rng.normal(0, 8, 50))
    found = positions(ej.Markov(nodes, np.eye(n)), values)
    np.testing.assert_array_equal(found, np.abs(values[:, None] - nodes).argmin(1))
