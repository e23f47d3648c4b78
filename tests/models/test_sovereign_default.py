"""Arellano's model against joint iteration on values and bond prices."""

import numpy as np
from econjax.models import sovereign_default

import econjax as ej


def iterate(params, debt):
    output, chain = np.asarray(params["output_levels"]), np.asarray(params["output_transition"])
    beta, reentry, zero = params["discount_factor"], params["reentry"], np.argmin(np.abs(debt))
    repaying, defaulting = np.zeros((len(output), len(debt))), np.zeros(len(output))
    for _ in range(700):
        value, default = np.maximum(repaying, defaulting[:, None]), defaulting[:, None] > repaying
        price = (1 - chain @ default) / (1 + params["interest_rate"])
        consumption = output[:, None, None] - debt[:, None] + (price * debt)[:, None, :]
        options = np.where(consumption > 0, -1 / consumption, -np.inf) + beta * (chain @ value)[:, None, :]
        repaying = options.max(-1)
        ahead = chain @ (reentry * value[:, zero] + (1 - reentry) * defaulting)
        defaulting = -1 / np.minimum(output, params["output_cap"]) + beta * ahead
    chosen = options.argmax(-1)
    return value, default, debt[chosen], np.take_along_axis(price, chosen, 1)


def test_values_defaults_borrowing_and_prices():
    params, debt = sovereign_default.parameters(n_output=11), np.linspace(-0.1, 0.4, 26)
    value, default, new_debt, price = iterate(params, debt)
    assert ((price[~default] > 0.1) & (price[~default] < 0.98)).any(), "some debt should be risky"
    solution = ej.solve(sovereign_default.build(n_debt=26), params)
    at = {"output": params["output_levels"][:, None], "debt": debt}
    np.testing.assert_allclose(solution.evaluate("value", **at), value, rtol=1e-8)
    np.testing.assert_array_equal(solution.evaluate("default", **at), default)
    np.testing.assert_allclose(solution.evaluate("new_debt", **at)[~default], new_debt[~default], atol=1e-12)
    np.testing.assert_allclose(solution.evaluate("price", **at)[~default], price[~default], atol=1e-10)
