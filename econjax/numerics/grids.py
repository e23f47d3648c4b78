"""The sets that states and choices range over."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Shaped

from econjax.errors import ModelError, traced
from econjax.kernels.axes import Axis

Formula = Callable[..., Any] | str | float | ArrayLike
"""A function wired by argument name, the name of a variable or parameter, or a number."""


def numbers(values: Any, what: str) -> Any:
    """`values` as a NumPy array, or as a JAX array if they are being traced."""
    if traced(values):
        return jnp.asarray(values)
    try:
        array = np.asarray(list(values) if isinstance(values, range) else values)
    except ValueError as error:
        raise ModelError(f"{what} must be a rectangular array of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise ModelError(
            f"{what} must be numbers, not {values!r}. To use a parameter, wrap the call in a function "
            "of it, such as `lambda top: ej.linear_grid(0, top, 50)`."
        )
    return array


def count(n: Any, what: str, least: int = 1) -> int:
    """A number of points, which fixes the shape of arrays and so cannot be traced."""
    if traced(n):
        raise ModelError(f"The number of points of {what} cannot be a parameter. Write it in the model.")
    if not isinstance(n, int | float | np.number) or n != int(n) or n < least:
        raise ModelError(f"{what} needs a whole number of points, at least {least}, not {n!r}.")
    return int(n)


class Grid(Axis):
    """Ascending points of a continuous variable.

    `bounded=True` says that the ends belong to the model, so that people may choose the last point.
    """

    bounded: bool = eqx.field(static=True, default=False)

    def __init__(self, points: Any, *, bounded: bool = False, _spacing: Any = None, _pivot: Any = None):
        points = numbers(points, "The points of a grid") * 1.0
        if points.ndim != 1 or not points.size:
            raise ModelError(f"A grid needs a flat list of points, not an array of shape {points.shape}.")
        if not traced(points):
            if problem := disorder(points):
                raise ModelError(f"The grid {problem}")
            even = np.linspace(points[0], points[-1], len(points))
            if len(points) > 1 and np.allclose(points, even, rtol=0, atol=1e-14 * np.abs(points).max()):
                _spacing = _spacing or "even"
        self.points = jnp.asarray(points)
        self.spacing = _spacing or "any"
        self.pivot = None if _pivot is None else jnp.asarray(_pivot)
        self.bounded = bounded

    def __len__(self) -> int:
        return self.points.shape[-1]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.points, dtype)


def disorder(points: np.ndarray) -> str | None:
    """What keeps `points` from being a grid, as the end of a sentence."""
    if not np.isfinite(points).all():
        return f"has {points[~np.isfinite(points)][0]} among its points, which must be finite."
    if len(falls := np.flatnonzero(np.diff(points) <= 0)):
        i = falls[0]
        return (
            f"is not sorted: point {i + 1} ({points[i + 1]:g}) is not above point {i} ({points[i]:g}). "
            "Give strictly increasing points."
        )
    return None


def linear_grid(lo: ArrayLike, hi: ArrayLike, n: int, *, bounded: bool = False) -> Grid:
    """`n` equally spaced points from `lo` to `hi`, ends included."""
    xp = jnp if traced(lo, hi) else np
    points = xp.linspace(numbers(lo, "`lo`"), numbers(hi, "`hi`"), count(n, "`linear_grid`", 2))
    return Grid(points, bounded=bounded, _spacing="even")


def log_grid(
    lo: ArrayLike, hi: ArrayLike, n: int, *, pivot: ArrayLike | None = None, bounded: bool = False
) -> Grid:
    """`n` points from `lo` to `hi`, equally spaced in log(x - lo + pivot), and so dense near `lo`.

    `pivot` defaults to the larger of `lo` and (hi - lo) / 500. A smaller one packs them tighter.
    """
    xp = jnp if traced(lo, hi, pivot) else np
    first, last = numbers(lo, "`lo`"), numbers(hi, "`hi`")
    shift = xp.maximum(first, (last - first) / 500) if pivot is None else numbers(pivot, "`pivot`") * 1.0
    if xp is np and not (last > first and shift > 0):
        raise ModelError(f"`log_grid` needs hi > lo and pivot > 0, not lo={lo}, hi={hi}, pivot={pivot}.")
    shares = np.linspace(0, 1, count(n, "`log_grid`", 2))
    points = first + shift * xp.expm1(shares * xp.log1p((last - first) / shift))
    return Grid(xp.where(shares == 1, last, points), bounded=bounded, _spacing="log", _pivot=shift)


class Discrete(eqx.Module):
    """A finite set of numbers. Whole numbers stay integers, so they can index a table.

    The values may also be a parameter's name, or a function of parameters and `age`.

    A choice with `taste_scale` gets logit taste shocks: the stage's value is
    scale * log(sum(exp(value of each option / scale))), with no Euler constant.
    """

    values: Any
    taste_scale: Any = None
    counts_up: bool = eqx.field(static=True, default=False)

    def __init__(self, values: Any, *, taste_scale: Formula | None = None):
        self.taste_scale, self.values = taste_scale, values
        if isinstance(values, str) or callable(values):
            return
        values = numbers(values, "The values of a `Discrete`")
        if values.ndim != 1 or not values.size:
            raise ModelError(f"`Discrete` needs a flat list of values, such as [0, 1], not {values}.")
        concrete = not traced(values)
        if concrete and (len(np.unique(values)) < len(values) or np.isnan(values).any()):
            raise ModelError(f"The values of a `Discrete` must differ and not be NaN: {values.tolist()}.")
        self.values = jnp.asarray(values * 1)
        self.counts_up = concrete and bool((np.diff(values * 1) == 1).all())

    def __len__(self) -> int:
        return self.values.shape[-1]

    @property
    def points(self) -> Shaped[Array, " n"]:
        return self.values


class Interval(eqx.Module):
    """A continuous choice from `lo` to `hi`, which may depend on states and on choices listed earlier."""

    lo: Any
    hi: Any
