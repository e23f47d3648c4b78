import jax.numpy as jnp
import pytest
from econjax.models import buffer_stock

import econjax as ej


@pytest.fixture(scope="session")
def saver():
    """A short buffer-stock life with many deaths, as (model, parameters, solution)."""
    model = buffer_stock.build(range(25, 31), 200, 20)
    params = buffer_stock.parameters(range(25, 31), 29) | {"survival": 0.9}
    return model, params, ej.solve(model, params)


@pytest.fixture(scope="session")
def patient():
    """Nothing is chosen: health follows a lottery, kind a chain, and the sick die sooner and earn less."""
    stage = ej.Stage(
        states={
            "sick": ej.Discrete([0, 1]),
            "kind": ej.Markov([1.0, 2.0, 4.0], [[0.7, 0.3, 0.0], [0.2, 0.5, 0.3], [0.0, 0.4, 0.6]]),
        },
        shocks={"bonus": lambda spread: ej.normal(12, sd=spread)},
        next={
            "sick": ej.Lottery(
                lambda sick, onset: jnp.where(sick, jnp.array([0.4, 0.6]), jnp.array([1 - onset, onset]))
            )
        },
    )
    model = ej.Model(
        stage,
        functions={"income": lambda kind, sick, bonus, age: kind * jnp.exp(bonus) - sick + age / 10},
        ages=range(5),
        survival=lambda sick, frailty: 0.95 - frailty * sick,
    )
    params = {"spread": 0.3, "onset": 0.2, "frailty": 0.25}
    return model, params, ej.solve(model, params)
