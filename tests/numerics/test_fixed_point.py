"""The iteration behind the infinite horizon, on a map whose derivative misleads Newton's method."""

import jax
import jax.numpy as jnp
import numpy as np

from econjax.numerics import fixed_point


def test_steps_that_would_swing_for_ever_settle():
    def swing(x):
        return 1 - 0.1 * jnp.tanh(20 * (x - 1))

    operator = fixed_point.Operator(
        step=lambda x, kept, hold: (swing(x), kept),
        frozen=lambda x, kept: 0.99 * x,
        scale=jnp.ones_like,
        is_value=jnp.ones(1, bool),
        is_limit=jnp.zeros(1, bool),
        monotone=False,
        smooth=True,
        dense=True,
    )
    end = jax.lax.while_loop(
        lambda state: state.report.outcome == fixed_point.RUNNING,
        lambda state: fixed_point.advance(operator, state, 1e-8, 200),
        fixed_point.begin(jnp.full(1, 1.3), (), 0),
    )
    assert end.report.outcome == fixed_point.CONVERGED
    np.testing.assert_allclose(end.x, 1, rtol=1e-8)
