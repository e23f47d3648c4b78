"""Costs that do not grow with a model: building and compiling it, and the Python in a warm call."""

import functools
import importlib
from typing import Any

from econjax.models import buffer_stock

import econjax as ej
from benchmarks.accuracy import nudged
from benchmarks.worker import Run


def first_call(model: str, ages: int | None = None, **sizes: int) -> Run:
    """Build a model in `models/` and solve it, or find its equilibrium."""
    module = importlib.import_module(f"econjax.models.{model}")
    horizon: dict[str, Any] = {}
    if ages:
        names = module.build.__annotations__
        horizon = (
            {"ages": range(ages)}
            if "ages" in names
            else {"n_ages" if "n_ages" in names else "n_periods": ages}
        )
    if hasattr(module, "PARAMS"):
        params = module.PARAMS
    else:
        given = horizon | {"retirement_age": 2 * (ages or 0) // 3} if ages else {}
        params = module.parameters(
            **{n: v for n, v in given.items() if n in module.parameters.__annotations__}
        )
    built = functools.cache(lambda: module.build(**horizon, **sizes))
    return Run(lambda _: (ej.equilibrium if isinstance(built(), ej.Economy) else ej.solve)(built(), params))


def tiny() -> Run:
    """A whole warm solve of a model whose arithmetic is negligible."""
    model, params = buffer_stock.build(range(3), 8), buffer_stock.parameters(range(3), 2)
    return Run(lambda nudge: ej.solve(model, nudged(params, nudge)))
