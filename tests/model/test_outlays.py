"""Which models may need a reserve, as read from their functions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from econjax.models import buffer_stock, portfolio_choice

import econjax as ej
from econjax.model.outlays import has_outlays
from econjax.model.plan import prepare

KEY = jax.random.key(0)
PARAMS = {"rate": 1.03, "cost": 0.2, "nodes": np.array([0.5, 1.5]), "pension": ej.by_age([1.0, 1.0, 1.0], 0)}


def outlays(params=(), least=0, **changes):
    parts = {
        "states": {"cash": ej.linear_grid(0, 9, 10)},
        "shocks": {"income": ej.Shock("nodes", [0.5, 0.5])},
        "choices": {"c": ej.Interval(least, "cash")},
        "reward": lambda c, cost: c ** (1 - cost) / (1 - cost) - cost,
        "next": {"cash": lambda cash, c, rate, income, pension: rate * (cash - c) + income + pension},
    }
    model = ej.Model(ej.Stage(**parts | changes), ages=range(3))
    return has_outlays(prepare(model, PARAMS | dict(params))[0])


@pytest.mark.parametrize(
    "changes",
    [
        {"next": {"cash": lambda cash, c, income, cost: cash - c + (income - cost)}},
        {"next": {"cash": lambda cash, c, income: cash - (c + income)}},
        {"next": {"cash": lambda cash, c, income: jax.jit(lambda x, y: x + -0.1 * y)(cash - c, income)}},
        {"next": {"cash": lambda cash, c, income: cash - c + jnp.where(income > 1, income, -1)}},
        {"shocks": {"income": lambda cost: ej.normal(3, mean=1, sd=cost)}},
        {"next": {"cash": lambda cash, c: cash - c + jax.random.normal(KEY)}},
        {"params": {"nodes": np.array([-0.5, 1.5])}},
        {"params": {"pension": ej.by_age([1.0, -2.0, 1.0], 0)}},
        {"least": "cost"},
        {"feasible": lambda c: c >= 0.1},
        {"reward": lambda c, cost: ej.crra(c - cost, 2)},
    ],
)
def test_an_outlay_is_found_however_it_is_written(changes):
    assert outlays(**changes)


def test_plain_saving_has_none():
    assert not outlays()
    assert not outlays(feasible=lambda cash, c: cash - c >= 0)
    for module in buffer_stock, portfolio_choice:
        assert not has_outlays(prepare(module.build(), module.parameters())[0])
