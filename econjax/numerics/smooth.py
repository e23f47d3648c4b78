"""Interpolation of values and slopes that is exact for power and log utility.

Along the main axis (cash or savings), slope**(-1 / curvature) plays the part of consumption, which
is nearly linear. Each cell takes y as that quantity, drawn straight between the two nodes and scaled
to 1 at the right one, and holds a cubic Hermite polynomial in z = box_cox(y, 1 - curvature). For a
power function the cubic is a straight line, even in a cell whose left value is minus infinity. For
any other function it is an ordinary fourth-order spline, so `curvature` is a hint, not an assumption.

The other axes blend these splines, and splines of the slopes along those axes, by cubic Hermite
weights (Adini's element). The result has a continuous slope along the main axis, and along a second.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, cast

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from econjax.kernels.axes import Axis, read
from econjax.kernels.compiling import stored
from econjax.kernels.indices import repeat, strides
from econjax.numerics.tables import Coordinate, Table, doom, doomed, rounding, shifted
from econjax.numerics.utility import box_cox, logarithm, reciprocal

_FLATTEST = 1e-3
"""The least fall of y over a cell. Any fall gives a valid spline; a tiny one would lose digits."""


class SmoothTable(eqx.Module):
    """A `Table` with slopes, ready to be read anywhere.

    `columns` have one entry for each node, with the main axis running fastest, for the cell that ends at
    that node; the first cell lies below the grid. They hold the cell's start, y there, the slope of y,
    the cubic for the value, and a cubic for the slope along each lesser axis.
    """

    axes: tuple[Axis | None, ...]
    power: Float[Array, ""]
    columns: tuple[Float[Array, " cells"], ...]
    main: int = eqx.field(static=True)
    strides: tuple[int, ...] = eqx.field(static=True)

    def __init__(self, table: Table, axes: Sequence[Axis | None], main: int, curvature: Array | None):
        self.axes, self.main = tuple(axes), main
        order = [k for k in range(len(axes)) if k != main] + [main]
        steps = strides([table.values.shape[k] for k in order])
        self.strides = tuple(steps[order.index(k)] for k in range(len(axes)))
        table = stored(table)
        alive = ~doomed(table.values)
        values = jnp.where(alive, table.values, 0)

        def along(k: int, x: Array, given: Array | None = None) -> Array:
            if given is not None:
                return jnp.where(alive, given, 0)
            return stored(jnp.where(alive, _differences(x, alive, self.axis(k).points, k), 0))

        def last(x: Array) -> Array:
            return jnp.moveaxis(x, main, -1)

        slopes = {
            k: along(k, values, table.slopes[k] if table.slopes else None) for k in (main, *self.lesser)
        }
        cells = _MainCells(self.axis(main).points, last(alive), last(slopes[main]), curvature)
        constant, *rest = cells.cubic(last(values), last(slopes[main]))
        columns = [
            cells.starts,
            cells.offsets,
            cells.rates,
            jnp.where(last(alive), constant, doom(values.dtype)),
            *rest,
        ]
        for k in self.lesser:
            columns += cells.cubic(last(slopes[k]), last(along(k, slopes[main])))
        self.power = cells.power
        self.columns = stored(tuple(column.ravel() for column in jnp.broadcast_arrays(*columns)))

    def axis(self, k: int) -> Axis:
        return cast(Axis, self.axes[k])

    @property
    def lesser(self) -> list[int]:
        return [k for k, axis in enumerate(self.axes) if axis is not None and k != self.main]

    def __call__(self, point: Sequence[Coordinate], sloped: bool = True) -> Float[Array, ""]:
        """The value at a point. Unless `sloped`, it has no slope along a lesser axis that it is a node of."""
        x, base = point[self.main].value, point[self.main].index
        if base is None:
            base = self.axis(self.main).reached(x, rounding(x.dtype))
        cells, offsets = {}, {}
        for k, (axis, at) in enumerate(zip(self.axes, point, strict=True)):
            if k != self.main and at.index is None:
                cells[k] = _Cell.around(self.axis(k), at.value)
            elif k != self.main and at.index is not None:
                base = base + at.index * self.strides[k]
                if axis is not None and sloped:  # this is zero, but it carries the slope
                    offsets[k] = at.value - read(axis.points, at.index)

        def add_corner(corner: Array | int, so_far: _Blend) -> _Blend:
            ends = {k: cell.end(corner >> j & 1) for j, (k, cell) in enumerate(cells.items())}
            flat = stored(sum((end.node * self.strides[k] for k, end in ends.items()), base))

            def numbers(start: int, n: int) -> list[Array]:
                return [read(column, flat) for column in self.columns[start : start + n]]

            start, offset, rate, *cubic = numbers(0, 7)
            y = offset + rate * (x - start)
            gone = (y <= 0) | doomed(cubic[0])
            z = stored(box_cox(jnp.where(gone, 1, y), self.power))
            value = _polynomial(cubic, z) * (1 + sum(end.bend for end in ends.values()))
            slopes = {k: _polynomial(numbers(7 + 4 * self.lesser.index(k), 4), z) for k in offsets | ends}
            for k, reach in (offsets | {k: end.reach for k, end in ends.items()}).items():
                value += slopes[k] * reach
            weight, edges = math.prod(end.weight for end in ends.values()), {}
            for k, (outer, inner) in so_far.edges.items():
                slope = jnp.where(gone, 0, slopes[k]) * math.prod(ends[j].weight for j in ends if j != k)
                edges[k] = outer + ends[k].weight * slope, inner + (1 - ends[k].weight) * slope
            lost = gone & (weight > rounding(x.dtype))
            return _Blend(so_far.value + weight * jnp.where(gone, 0, value), so_far.lost | lost, edges)

        zero, corners = jnp.zeros_like(x), 2 ** len(cells)
        blend = _Blend(zero, jnp.zeros((), bool), dict.fromkeys(cells, (zero, zero)))
        if corners > 2:  # a loop, because compile time grows with every copy of a corner's code
            blend = repeat(corners, jax.checkpoint(add_corner, prevent_cse=False), blend)
        else:
            for corner in range(corners):
                blend = add_corner(corner, blend)
        blend = stored(blend) if cells else blend
        value = sum((cells[k].onward(*slopes) for k, slopes in blend.edges.items()), blend.value)
        return stored(jnp.where(blend.lost, doom(x.dtype), value))


class _Blend(NamedTuple):
    """A sum over the corners around a point."""

    value: Array
    lost: Array
    edges: dict[int, tuple[Array, Array]]
    """For a point past the end of a lesser axis, the slopes along it at the last node and the one before."""


def _polynomial(c: Sequence[Array], z: Array) -> Array:
    inside = jnp.where(z > 1e-9, 0, z)  # past the last node only the straight part carries on
    return c[0] + c[1] * z + inside * inside * (c[2] + c[3] * inside)


class _End(NamedTuple):
    """One end of a cell on a lesser axis, with the factors of its value and slope in Hermite's basis."""

    node: Array
    weight: Array
    bend: Array
    reach: Array


class _Cell(NamedTuple):
    """A point's cell on a lesser axis: its share `t` of the way along, and how far it is past the grid."""

    node: Array
    t: Array
    width: Array
    beyond: Array

    @classmethod
    def around(cls, axis: Axis, x: Array) -> "_Cell":
        node, share = axis.locate(x)
        width = read(jnp.diff(axis.points), node)
        t = jnp.where(share < 0, 0, jnp.where(share > 1, 1, share))
        return stored(cls(node, t, width, (share - t) * width))

    def end(self, upper: Array | int) -> _End:
        away = jnp.where(upper, 1 - self.t, self.t)
        reach = jnp.where(upper, -self.width, self.width) * away * (1 - away)
        return _End(self.node + upper, 1 - away, away * (1 - 2 * away), reach)

    def onward(self, outer: Array, inner: Array) -> Array:
        """The gain from going past the grid, with a slope that keeps changing as it did over the last cell.

        A straight line would make moving wealth out there look convex, and so give choices false peaks. For
        that reason too, a gain never steepens.
        """
        gain = outer * self.beyond
        bends = (outer * inner > 0) & ((jnp.abs(inner) > jnp.abs(outer)) | (gain < 0))
        ratio = jnp.where(bends, inner, 1) * reciprocal(jnp.where(bends, outer, 1))
        bend = (ratio - 1) * jnp.abs(self.beyond) * (0.5 / self.width)
        return gain * jnp.where(bend > 0, reciprocal(1 + jnp.abs(bend)), 1 - bend)


class _MainCells:
    """The change of variable in each cell of the main axis, which is the last axis of every array."""

    def __init__(self, points: Array, alive: Array, slopes: Array, curvature: Array | None):
        curvature = _curvature_at_pole(points, alive, slopes) if curvature is None else curvature
        self.power = 1 - curvature
        below = jnp.arange(len(points)) == 0
        self.starts = shifted(points, 1)
        widths = jnp.where(below, points[-1] - points[0], points - self.starts)
        left = shifted(slopes, 1)
        paired = alive & shifted(alive, 1)
        usable = paired & (left * slopes > 0)
        ratio = jnp.where(usable, slopes, 1) * reciprocal(jnp.where(usable, left, 1))
        fall = stored(jnp.exp(logarithm(ratio) * (1 / curvature)))
        ordinary = jnp.minimum(fall, 1 - _FLATTEST)
        # Beside a node with no value, y falls to zero where the next cell's line says it does.
        rate_above = shifted((reciprocal(ordinary) - 1) * (1 / widths), -1)
        pole = 1 - rate_above * widths
        lowest = jnp.where(alive & ~paired, jnp.where(pole < -0.05, pole, 0), ordinary)
        self.offsets, (rate, wanted) = jnp.where(below, 1, lowest), _rates_below(points, fall)
        self.rates = jnp.where(below, rate, (1 - lowest) * (1 / widths))
        # Below the grid, a square term makes up the curvature that a flattened line lacks.
        self.square = stored(jnp.where(below, jnp.minimum(curvature * (rate - wanted), 0) / (2 * rate), 0))
        self.curved = paired & ~below & (ordinary > 1e-6)
        y = jnp.where(self.curved, ordinary, 0.5)
        z = box_cox(y, self.power)
        stretch = y * reciprocal(1 + self.power * z)  # y**curvature, the ratio of dx/dz at the two ends
        self.per_z, self.per_rate, self.stretch = stored((reciprocal(z), reciprocal(self.rates), stretch))

    def cubic(self, values: Array, slopes: Array) -> list[Array]:
        """Coefficients in z of the polynomial that meets `values` and `slopes` at both ends of a cell."""
        right = slopes * self.per_rate
        turn = shifted(slopes, 1) * self.stretch * self.per_rate - right
        gap = (shifted(values, 1) - values) * self.per_z - right
        # A gap that is only rounding in the values would put noise into the slopes.
        noise = 4 * jnp.finfo(values.dtype).eps * jnp.abs(values * self.per_z)
        gap = jnp.where(noise > 1e-4 * jnp.abs(right), turn / 2, gap)
        per_z = jnp.where(self.curved, self.per_z, 0)
        return [
            values,
            right,
            (3 * gap - turn) * per_z + self.square * right,
            (turn - 2 * gap) * per_z * per_z,
        ]


def _rates_below(points: Array, fall: Array) -> tuple[Array, Array]:
    """The slope that y gets below the grid, and the one that would carry on the first cell's line.

    There is no value past a line's zero. So unless the second cell confirms it, the zero is kept below a
    state of 0, or else a whole grid's width away.
    """
    span, hair = points[-1] - points[0], rounding(fall.dtype)
    first, second = jnp.maximum(fall[..., 1:2], hair), fall[..., 2:3]
    wanted = (reciprocal(first) - 1) * (1 / (points[1] - points[0]))
    rate = jnp.minimum(wanted, 1 / jnp.where(points[0] > 0, points[0], span))
    if len(points) > 2:
        rise = wanted * first * second * (points[2] - points[1])
        rate = jnp.where(jnp.abs(rise - (1 - second)) < 1e-3 * (1 - second), wanted, rate)
    # A hair flatter, because the zero itself has a value if risk aversion is below 1.
    return jnp.maximum(rate * (1 - hair), _FLATTEST / span), wanted * (1 - hair)


def _curvature_at_pole(points: Array, alive: Array, slopes: Array) -> Array:
    """The exponent with which slopes blow up at the first node or at a state of 0, or 2 if they do not."""
    if len(points) < 3:
        return jnp.asarray(2, points.dtype)

    def exponent(rows: Array, k: int, pole: Array | int) -> Array:
        rows &= alive[..., k] & (slopes[..., k] * slopes[..., k + 1] > 0)
        falls = jnp.log(jnp.where(rows, slopes[..., k], 1) / jnp.where(rows, slopes[..., k + 1], 1))
        near, far = (jnp.where(points[k] > pole, points[k + j] - pole, 1 + j) for j in (0, 1))
        return falls.sum() / jnp.maximum(rows.sum(), 1) / jnp.log(far / near)

    on_grid = exponent(~alive[..., 0], 1, points[0])
    first, second = (exponent(alive[..., 0] & (points[0] > 0), k, 0) for k in (0, 1))
    found = jnp.where(on_grid > 0.1, on_grid, jnp.where(jnp.abs(first - second) < 1e-3 * first, first, 0))
    return jnp.where(found > 0.1, jnp.minimum(found, 30), 2).astype(points.dtype)


def _differences(values: Array, alive: Array, points: Array, axis: int) -> Array:
    """Slopes along `axis` from a parabola through each node and its neighbours, where they are alive."""
    total, weights = jnp.zeros_like(values), jnp.zeros_like(values)
    for by in (1, -1):
        step = (points - shifted(points, by)).reshape(-1, *[1] * (values.ndim - axis - 1))
        usable = alive & shifted(alive, by, axis) & (step != 0)
        per_step = 1 / jnp.where(step == 0, 1, step)
        weight = jnp.where(usable, jnp.abs(per_step), 0)
        total += weight * (values - shifted(values, by, axis)) * per_step
        weights += weight
    return total * (1 / jnp.where(weights > 0, weights, 1))


def with_finite_slopes(table: Table, nodes: Sequence[Array]) -> Table:
    """`table` with slopes of zero where it has no value, and differences where a slope does not exist."""
    values, nodes = lax.stop_gradient((table.values, nodes))
    alive = ~doomed(values)

    def mend(k: int, slope: Array | None) -> Array | None:
        if slope is None:
            return None
        exists = alive & jnp.isfinite(slope)
        instead = lax.cond(
            (exists == alive).all(),
            lambda: jnp.zeros_like(values),
            lambda: _differences(jnp.where(alive, values, 0), alive, nodes[k], k),
        )
        return jnp.where(exists, slope, instead)

    return Table(table.values, tuple(mend(k, slope) for k, slope in enumerate(table.slopes)))
