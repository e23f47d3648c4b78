"""`check_grids`: whether a result has stopped depending on the grids."""

import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from jax.flatten_util import ravel_pytree

from econjax.bellman.solution import Solution
from econjax.bellman.solving import solve
from econjax.errors import ModelError
from econjax.model.model import Model
from econjax.model.regridding import finer, regridded, wider

if TYPE_CHECKING:
    import pandas


def check_grids(
    model: Model, params: Mapping[str, Any] | None, statistic: Callable[[Solution], Any], **options: Any
) -> "pandas.DataFrame":
    """How much a statistic moves when each state's grid is made finer, and when it is made wider.

    A finer grid has two cells for each one. A wider one goes on upwards for a quarter as many cells
    again, unless it is `bounded`. A choice that shares the state's grid changes with it.

    Args:
        model: the model.
        params: its parameters.
        statistic: takes a solution, and returns a number, an array or a dictionary of them.
        options: passed on to `solve`.

    Returns:
        A row for each state and change, with the largest move of any entry of the statistic: as it is
        ("absolute"), and over the largest entry ("relative").
    """
    import pandas as pd

    def measure(solution: Solution) -> np.ndarray:
        return np.asarray(ravel_pytree(statistic(solution))[0], float)

    solution = solve(model, params, **options)
    base, rows = measure(solution), {}
    grids = {
        n: s for layout in solution.plan.layouts.values() for n, s in layout.states.items() if s.continuous
    }
    for state, space in grids.items():
        changes: dict[str, Any] = {"finer": functools.partial(finer, factor=2)} | (
            {} if space.like.bounded else {"wider": wider}
        )
        for label, change in changes.items():
            moved = measure(solve(regridded(model, change, state), params, **options))
            if moved.shape != base.shape:
                raise ModelError(
                    "The statistic's shape depends on the grid. Use `evaluate` at fixed states, or a moment."
                )
            gap = np.where(
                (moved == base) | (np.isnan(moved) & np.isnan(base)), 0, np.abs(moved - base)
            ).max()
            rows[state, label] = gap, gap / (np.abs(base[np.isfinite(base)]).max(initial=0) or 1)
    index = pd.MultiIndex.from_tuples(rows, names=["state", "grid"])
    return pd.DataFrame(list(rows.values()), index, ["absolute", "relative"])
