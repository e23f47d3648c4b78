import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import econjax as ej
from benchmarks import risk_job

TABLE = pd.DataFrame({"price": [1.0, 4.0, 6.0, 2.5, 9.0], "label": list("abcde")})
FUNCTIONS = {"payoff": lambda price, strike: jnp.maximum(price - strike, 0)}
OPTIONS = {"params": {"strike": np.array([2.0, 3.0])}, "weights": {"payoff": [10, 1], "price": -1}}


@pytest.mark.parametrize("chunk", [None, 30])
def test_risk_job_matches_numpy(chunk):
    job = risk_job.build(101 / 2e6, instruments=80, portfolios=7)
    np.testing.assert_allclose(risk_job.with_econjax(job, chunk=chunk), risk_job.with_numpy(job), atol=1e-12)


def test_sums_over_scenarios_and_their_derivatives():
    def mean(strike):
        options = OPTIONS | {"params": {"strike": strike}}
        return ej.aggregate(FUNCTIONS, TABLE, probabilities=np.full(5, 0.2), chunk=2, **options)

    strike = jnp.array([2.0, 3.0])
    assert mean(strike) == pytest.approx((135 + 10 - 22.5) / 5)
    np.testing.assert_allclose(jax.jit(jax.grad(mean))(strike), [-8, -0.6])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"params": {"strik": 1.0}}, "Did you mean `strik`"),
        ({"weights": {"payof": 1}}, "Did you mean `payoff`"),
        ({"weights": {"payoff": [1, 2, 3]}}, r"`payoff` is \(2,\) with weights \(3,\)"),
        ({"probabilities": [1.0]}, "one entry for each scenario"),
        ({"scenarios": {"price": [1.0, np.nan]}}, "`price` is not finite in scenario 1"),
        ({"functions": {"payoff": lambda other: other, "other": lambda payoff: payoff}}, "cycle"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(ej.ModelError, match=message):
        ej.aggregate(**{"functions": FUNCTIONS, "scenarios": TABLE} | OPTIONS | changes)
