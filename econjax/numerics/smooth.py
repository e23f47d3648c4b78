"""Interpolation of values and slopes that is exact for power and log utility.

Along the main axis (cash or savings), slope**(-1 / curvature) plays the part of consumption, which
is nearly linear. Each cell takes y as that quantity, drawn straight between the two nodes and scaled
to 1 at the right one, and holds a cubic Hermite polynomial in z = box_cox(y, 1 - curvature). For a
power function the cubic is a straight line, even in a cell whose left value is minus infinity. For
any other function it is an ordinary fourth-order spline, so `curvature` is a hint, not an assumption.

The other axes blend these splines, and splines of the slopes along those axes, by cubic Hermite
weights (Adini's element). The result has a continuous slope along the main axis, and along a second.
"""

import itertools
import math
from collections.abc import Sequence

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from econjax.kernels.axes import Axis, read
from econjax.numerics.tables import Coordinate, Table, doom, doomed, rounding
from econjax.numerics.utility import box_cox

_FLATTEST = 1e-3
"""The least fall of y over a cell. Any fall gives a valid spline; a tiny one would lose digits."""

_Cubic = tuple[Array, Array, Array, Array]


class SmoothTable(eqx.Module):
    """A `Table` with slopes, ready to be read anywhere.

    Arrays are flat, with the main axis last. Cell i ends at node i, so cell 0 lies below the grid.
    """

    axes: tuple[Axis | None, ...]
    power: Float[Array, ""]
    starts: Float[Array, " main"]
    offsets: Float[Array, " cells"]
    rates: Float[Array, " cells"]
    value: _Cubic
    slopes: dict[int, _Cubic]
    main: int = eqx.field(static=True)
    strides: tuple[int, ...] = eqx.field(static=True)

    def __init__(self, table: Table, axes: Sequence[Axis | None], main: int, curvature: Array | None):
        grids = {k: axis.points for k, axis in enumerate(axes) if axis is not None}
        alive = ~doomed(table.values)
        values = jnp.where(alive, table.values, 0)
        slopes = {}
        for k, points in grids.items():
            given = table.slopes[k] if table.slopes else None
            slopes[k] = jnp.where(
                alive, _differences(values, alive, points, k) if given is None else given, 0
            )

        def last(x: Array) -> Array:
            return jnp.moveaxis(x, main, -1)

        cells = _Cells(grids[main], last(alive), last(slopes[main]), curvature)
        constant, *rest = cells.cubic(last(values), last(slopes[main]))
        self.value = (jnp.where(last(alive).ravel(), constant, doom(values.dtype)), *rest)  # type: ignore[assignment]
        self.slopes = {
            k: cells.cubic(last(slopes[k]), last(_differences(slopes[main], alive, points, k)))
            for k, points in grids.items()
            if k != main
        }
        self.axes, self.main, self.power, self.starts = tuple(axes), main, cells.power, cells.starts
        self.offsets, self.rates = cells.offsets.ravel(), cells.rates.ravel()
        order = [k for k in range(values.ndim) if k != main] + [main]
        self.strides = tuple(
            math.prod(values.shape[j] for j in order[order.index(k) + 1 :]) for k in range(values.ndim)
        )

    def __call__(self, point: Sequence[Coordinate]) -> Float[Array, ""]:
        x, axis = point[self.main].value, self.axes[self.main]
        assert axis is not None
        cell = axis.cell(x)
        near = rounding(x.dtype) * read(jnp.diff(axis.points), cell)
        cell += (x > read(axis.points, cell) + jnp.where(cell > 0, near, 0)).astype(cell.dtype)
        along = x - read(self.starts, cell)
        base = cell + sum(
            at.index * self.strides[k]
            for k, at in enumerate(point)
            if self.axes[k] is None and at.index is not None
        )
        total, lost = jnp.zeros_like(x), jnp.zeros((), bool)
        for corner in itertools.product(*(_corners(self.axes[k], point[k]) for k in self.slopes)):
            flat = base + sum(c.index * self.strides[k] for k, c in zip(self.slopes, corner, strict=True))
            y = read(self.offsets, flat) + read(self.rates, flat) * along
            z = box_cox(jnp.where(y <= 0, 1, y), self.power)
            value = _polynomial(self.value, flat, z)
            gone = (y <= 0) | doomed(value)
            value = jnp.where(gone, 0, value) * (1 + sum(c.bend for c in corner))
            for cubic, c in zip(self.slopes.values(), corner, strict=True):
                value += jnp.where(gone, 0, _polynomial(cubic, flat, z)) * c.reach
            weight = math.prod(c.weight for c in corner)
            total += weight * value
            lost |= gone & (weight > rounding(x.dtype))
        return jnp.where(lost, doom(x.dtype), total)


def _polynomial(cubic: _Cubic, flat: Array, z: Array) -> Array:
    c0, c1, c2, c3 = (read(c, flat) for c in cubic)
    inside = jnp.where(z > 1e-9, 0, z)  # past the last node only the straight part carries on
    return c0 + c1 * z + inside * inside * (c2 + c3 * inside)


class _Corner(eqx.Module):
    """One end of a cell on a lesser axis, with the factors of its value and slope in Hermite's basis."""

    index: Array
    weight: Array | float
    bend: Array | float
    reach: Array


def _corners(axis: Axis | None, at: Coordinate) -> list[_Corner]:
    assert axis is not None
    if at.index is not None:  # `reach` is zero here, but it carries the slope
        return [_Corner(at.index, 1.0, 0.0, at.value - read(axis.points, at.index))]
    cell, share = axis.locate(at.value)
    width = read(jnp.diff(axis.points), cell)
    t = jnp.where(share < 0, 0, jnp.where(share > 1, 1, share))
    beyond = (share - t) * width
    return [
        _Corner(cell, 1 - t, t * (1 - 2 * t), width * t * (1 - t) + beyond),
        _Corner(cell + 1, t, (1 - t) * (2 * t - 1), beyond - width * t * (1 - t)),
    ]


class _Cells:
    """The change of variable in each cell of the main axis, which is the last axis of every array."""

    def __init__(self, points: Array, alive: Array, slopes: Array, curvature: Array | None):
        curvature = _curvature_at_pole(points, alive, slopes) if curvature is None else curvature
        self.power = 1 - curvature
        # The cell below the grid is wide and hardly bent, so it extrapolates along a straight line.
        below = jnp.arange(len(points)) == 0
        self.starts = _shifted(points, 1)
        widths = jnp.where(below, points[-1] - points[0], points - self.starts)
        left = _shifted(slopes, 1)
        paired = alive & _shifted(alive, 1)
        usable = paired & (left * slopes > 0)
        ratio = jnp.exp(jnp.log(jnp.where(usable, slopes, 1) / jnp.where(usable, left, 1)) / curvature)
        ordinary = jnp.minimum(ratio, 1 - _FLATTEST)
        # Beside a node with no value, y falls to zero where the next cell's line says it does.
        rate_above = _shifted((1 / ordinary - 1) / widths, -1)
        pole = 1 - rate_above * widths
        lowest = jnp.where(alive & ~paired, jnp.where(pole < -0.05, pole, 0), ordinary)
        self.offsets, self.rates = jnp.where(below, 1, lowest), (1 - lowest) / widths
        self.curved = paired & ~below & (ordinary > 1e-6)
        y = jnp.where(self.curved, ordinary, 0.5)
        self.z = box_cox(y, self.power)
        self.stretch = y / (1 + self.power * self.z)  # y**curvature, the ratio of dx/dz at the two ends

    def cubic(self, values: Array, slopes: Array) -> _Cubic:
        """Coefficients in z of the polynomial that meets `values` and `slopes` at both ends of a cell."""
        right, left = slopes / self.rates, _shifted(slopes, 1) * self.stretch / self.rates
        gap = (_shifted(values, 1) - values) / self.z - right
        # A gap that is only rounding in the values would put noise into the slopes.
        noise = 4 * jnp.finfo(values.dtype).eps * jnp.abs(values / self.z)
        gap = jnp.where(noise > 1e-4 * jnp.abs(right), (left - right) / 2, gap)
        square = jnp.where(self.curved, (3 * gap - (left - right)) / self.z, 0)
        cube = jnp.where(self.curved, (left - right - 2 * gap) / self.z**2, 0)
        return values.ravel(), right.ravel(), square.ravel(), cube.ravel()


def _curvature_at_pole(points: Array, alive: Array, slopes: Array) -> Array:
    """The exponent with which slopes blow up at the first node, or 2 if they do not."""
    if len(points) < 3:
        return jnp.asarray(2, points.dtype)
    rows = ~alive[..., 0] & alive[..., 1] & (slopes[..., 1] * slopes[..., 2] > 0)
    falls = jnp.log(jnp.where(rows, slopes[..., 1], 1) / jnp.where(rows, slopes[..., 2], 1))
    exponent = (
        falls.sum() / jnp.maximum(rows.sum(), 1) / jnp.log((points[2] - points[0]) / (points[1] - points[0]))
    )
    return jnp.where(exponent > 0.1, jnp.minimum(exponent, 30), 2).astype(points.dtype)


def _shifted(x: Array, by: int) -> Array:
    """Each entry's neighbour below (`by` = 1) or above (-1) on the last axis; an end is its own."""
    return jnp.concatenate([x[..., :1], x[..., :-1]] if by > 0 else [x[..., 1:], x[..., -1:]], -1)


def _differences(values: Array, alive: Array, points: Array, axis: int) -> Array:
    """Slopes along `axis` from a parabola through each node and its neighbours, where they are alive."""
    values, alive = jnp.moveaxis(values, axis, -1), jnp.moveaxis(alive, axis, -1)
    total, weights = jnp.zeros_like(values), jnp.zeros_like(values)
    for by in (1, -1):
        step = points - _shifted(points, by)
        usable = alive & _shifted(alive, by) & (step != 0)
        step = jnp.where(step == 0, 1, step)
        weight = jnp.where(usable, 1 / jnp.abs(step), 0)
        total += weight * (values - _shifted(values, by)) / step
        weights += weight
    return jnp.moveaxis(total / jnp.where(weights > 0, weights, 1), -1, axis)


def with_finite_slopes(table: Table, axes: Sequence[Axis | None]) -> Table:
    """`table` with slopes of zero where it has no value, and differences where a slope does not exist."""
    alive = ~doomed(table.values)
    values = jnp.where(alive, table.values, 0)

    def mend(k: int, slope: Array | None) -> Array | None:
        if slope is None or (axis := axes[k]) is None:
            return None
        return jnp.where(alive & jnp.isfinite(slope), slope, _differences(values, alive, axis.points, k))

    return Table(table.values, tuple(mend(k, slope) for k, slope in enumerate(table.slopes)))
