"""The same model on other grids."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from econjax.errors import traced
from econjax.model.model import Model
from econjax.model.rules import as_rule
from econjax.model.spaces import combined
from econjax.numerics.grids import Grid, linear_grid, log_grid


def finer(grid: Grid, factor: int) -> Grid:
    """`grid` with each cell cut into `factor`."""
    return _placed(grid, np.arange((len(grid) - 1) * factor + 1) / factor)


def wider(grid: Grid) -> Grid:
    """`grid` carried on upwards by a quarter as many cells again, unless its ends belong to the model."""
    return grid if grid.bounded else _placed(grid, np.arange(len(grid) + max(len(grid) // 4, 1)) * 1.0)


def _placed(grid: Grid, positions: np.ndarray) -> Grid:
    """The grid whose points lie at equally spaced `positions` along this one, which may pass its end."""
    xp = jnp if traced(grid) else np
    points, reach = xp.asarray(grid.points), positions[-1] / (len(grid) - 1)
    first, span = points[0], points[-1] - points[0]
    if grid.spacing == "even":
        return linear_grid(first, points[-1] + span * (reach - 1), len(positions), bounded=grid.bounded)
    if grid.pivot is not None:
        pivot = xp.asarray(grid.pivot)
        last = points[-1] if reach == 1 else first + pivot * xp.expm1(reach * xp.log1p(span / pivot))
        return log_grid(first, last, len(positions), pivot=pivot, bounded=grid.bounded)
    cells = np.minimum(positions.astype(int), len(grid) - 2)
    return Grid(points[cells] + (positions - cells) * xp.diff(points)[cells], bounded=grid.bounded)


def regridded(model: Model, change: Callable[[Grid], Grid], state: str | None = None) -> Model:
    """`model` with `change` made to every state's grid, or to one state's and the choices that share it."""
    originals = [
        given for stage in model.stages for name, given in stage.states.items() if state in (None, name)
    ]

    def on_grid(space: Any) -> Any:
        return change(space) if isinstance(space, Grid) else space

    @functools.cache
    def changed(k: int) -> Any:
        given = originals[k]
        if not callable(given):
            return on_grid(given)
        return combined(on_grid, [as_rule(given, "a grid")], "a grid")

    def swapped(spaces: Any, names: Any) -> dict[str, Any]:
        known = {id(given): k for k, given in enumerate(originals)}
        return {n: changed(known[id(s)]) if id(s) in known and names(n) else s for n, s in spaces.items()}

    stages = [
        dataclasses.replace(
            stage,
            states=swapped(stage.states, lambda name: state in (None, name)),
            choices=swapped(stage.choices, lambda _: state is not None),
        )
        for stage in model.stages
    ]
    return Model(
        *stages,
        functions=dict(model.functions),
        ages=model.ages,
        survival=model.survival,
        bequest=model.bequest,
        interpolation=model.interpolation,
    )
