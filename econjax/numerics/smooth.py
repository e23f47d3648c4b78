"""Interpolation of values and slopes that is exact for power and log utility.

Along the main axis (cash or savings), each cell holds a cubic in a variable that `transform` defines. A debt
has its pole at the top, so its table is kept as one of minus the debt.

The other axes blend these splines, and splines of the slopes along those axes, by cubic Hermite
weights (Adini's element). The result has a continuous slope along the main axis, and along a second.

A pole may run slantwise across the grids, as that of a habit does. Rows then blow up at different places,
and their slopes cannot be blended. So the nodes just above it go without, and no point of such a table may
be higher than the nodes around it. Nor may it with a pole on one of several lesser axes, because the
element then gives the far corner a negative weight.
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
from econjax.numerics.slopes import differences, flattening, tamed, twists, within_reason, without_overshoot
from econjax.numerics.tables import Coordinate, Table, doom, doomed, rounding, shifted
from econjax.numerics.transform import Transform
from econjax.numerics.utility import box_cox, reciprocal


class SmoothTable(eqx.Module):
    """A `Table` with slopes, ready to be read anywhere.

    `columns` have one entry for each node, with the main axis running fastest, for the cell that ends at
    that node; the first cell lies below the grid. They hold the cell's start, y there, the slope of y,
    the cubic for the value, and with lesser axes a cubic for the slope along each, and a ceiling. `powers`
    is one more such column, for the transform's power, or a single number if the table has one row.
    With a `sign` of -1, all of that is in terms of minus the main axis.
    """

    axes: tuple[Axis | None, ...]
    sign: Float[Array, ""]
    powers: Float[Array, " cells"]
    columns: tuple[Float[Array, " cells"], ...]
    flattening: dict[int, Float[Array, "2"]]
    floors: Float[Array, " rows"] | None
    """The least money that has a value, if the table came with a `floor`."""
    cliffs: Float[Array, " rows"] | None
    """The same where the value ends at a cliff, which no cell's line shows."""
    main: int = eqx.field(static=True)
    strides: tuple[int, ...] = eqx.field(static=True)

    def __init__(
        self,
        table: Table,
        axes: Sequence[Axis | None],
        main: int,
        curvature: Array | None,
        rough: bool = False,
    ):
        self.axes, self.main = tuple(axes), main
        order = [k for k in range(len(axes)) if k != main] + [main]
        steps = strides([table.values.shape[k] for k in order])
        self.strides = tuple(steps[order.index(k)] for k in range(len(axes)))
        alive = ~doomed(table.values)
        values = jnp.where(alive, table.values, 0)

        def along(k: int) -> Array:
            given = table.slopes[k] if table.slopes else None
            slope = stored(differences(values, alive, self.axis(k).points, k)) if given is None else given
            return jnp.where(alive, slope, 0)

        def last(x: Array) -> Array:
            return jnp.moveaxis(x, main, -1)

        slopes = {k: along(k) for k in (main, *self.lesser)}
        self.sign = direction(last(slopes[main]), last(alive))
        slopes[main] *= self.sign
        alive, values, slopes = stored(jax.tree.map(lambda x: self._facing(x, main), (alive, values, slopes)))
        points = stored(self._facing(self.sign * self.axis(main).points, 0))
        floor = jax.tree.map(last, table.floor)
        cells = Transform(points, last(alive), last(values), last(slopes[main]), floor, curvature, rough)
        constant, *rest = cells.cubic(last(values), last(slopes[main]), without_overshoot)
        columns = [
            cells.starts,
            cells.offsets,
            cells.rates,
            jnp.where(last(alive), constant, doom(values.dtype)),
            *rest,
        ]
        self.floors = self.cliffs = None
        if table.floor is not None:
            first = last(alive) & (~shifted(last(alive), 1) | (jnp.arange(len(points)) == 0))
            poles = jnp.where(first, cells.starts - cells.offsets * cells.per_rate, -doom(values.dtype))
            poles, height = poles.min(-1).ravel(), table.floor.pole.ravel()
            poles = jnp.where(height > 0, jnp.maximum(poles, points[0] + height), poles)
            self.cliffs = stored(points[0] + table.floor.cliff.ravel())
            self.floors = stored(jnp.maximum(poles, self.cliffs))
        seen = lax.stop_gradient(slopes) if rough else slopes
        self.flattening = {k: stored(flattening(seen[k], k)) for k in self.lesser}
        if self.lesser:
            cubics, capped = self._across(cells, alive, values, slopes)
            columns += [*cubics, _ceilings(columns[3], last(capped))]
        powers = cells.power if cells.power.size == 1 else jnp.broadcast_to(cells.power, constant.shape)
        self.powers = stored(powers.ravel())
        self.columns = stored(tuple(column.ravel() for column in jnp.broadcast_arrays(*columns)))

    def _across(
        self, cells: Transform, alive: Array, values: Array, slopes: dict[int, Array]
    ) -> tuple[list[Array], Array]:
        """The cubics for the slope along each lesser axis, and where values need a ceiling."""
        main, cubics = self.main, []
        slanted = stored(_slanted(alive, main, self.lesser))
        above = shifted(alive, 1, main) & shifted(alive, 2, main) & shifted(alive, 3, main)
        clear, capped = stored(~slanted | above), slanted
        for k in self.lesser:
            grid = alive, self.axis(k).points, k
            both = stored((tamed(slopes[k], values, *grid), twists(slopes[main], *grid)))
            if len(self.lesser) > 1:
                capped |= (jnp.abs(slopes[k]) > 2 * jnp.abs(both[0])).any((main, *self.lesser), keepdims=True)
            slope, twist = (jnp.moveaxis(jnp.where(clear, x, 0), main, -1) for x in both)
            cubics += cells.cubic(slope, twist, within_reason)
        return cubics, capped

    def axis(self, k: int) -> Axis:
        return cast(Axis, self.axes[k])

    def _facing(self, x: Array, axis: int) -> Array:
        return jnp.where(self.sign < 0, jnp.flip(x, axis), x)

    @property
    def lesser(self) -> list[int]:
        return [k for k, axis in enumerate(self.axes) if axis is not None and k != self.main]

    def above_floor(self, point: Sequence[Coordinate]) -> Float[Array, ""]:
        """How much more money a point has than the least that has a value."""
        assert self.floors is not None
        return self.sign * point[self.main].value - read(self.floors, self._row(point))

    def _row(self, point: Sequence[Coordinate]) -> Array | int:
        n = len(self.axis(self.main).points)
        return sum(
            cast(Array, at.index) * (self.strides[k] // n) for k, at in enumerate(point) if k != self.main
        )

    def __call__(self, point: Sequence[Coordinate], sloped: bool = True) -> Float[Array, ""]:
        """The value at a point. Unless `sloped`, it has no slope along a lesser axis that it is a node of."""
        money, along = point[self.main], self.axis(self.main)
        x = self.sign * money.value
        if money.index is None:
            base = along.reached(money.value, rounding(x.dtype), self.sign)
        else:
            base = jnp.where(self.sign < 0, len(along.points) - 1 - money.index, money.index)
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
            power = self.powers[0] if len(self.powers) == 1 else read(self.powers, flat)
            y = offset + rate * (x - start)
            gone = (y <= 0) | doomed(cubic[0])
            z = stored(box_cox(jnp.where(gone, 1, y), power))
            gone |= doomed(z)  # with high risk aversion it overflows short of the pole
            value = _polynomial(cubic, z) * (1 + sum(end.bend for end in ends.values()))
            if self.cliffs is not None:
                cliff = read(self.cliffs, self._row(point))
                gone, value = gone | (x < cliff), value - cubic[1] * rate * _rail(x, cliff, along.points)
            slopes = {k: _polynomial(numbers(7 + 4 * self.lesser.index(k), 4), z) for k in offsets | ends}
            for k, reach in (offsets | {k: end.reach for k, end in ends.items()}).items():
                value += slopes[k] * reach
            weight, edges = math.prod(end.weight for end in ends.values()), {}
            for k, (outer, inner) in so_far.edges.items():
                slope = jnp.where(gone, 0, slopes[k]) * math.prod(ends[j].weight for j in ends if j != k)
                edges[k] = outer + ends[k].weight * slope, inner + (1 - ends[k].weight) * slope
            lost = gone & (weight > rounding(x.dtype))
            total = so_far.value + weight * jnp.where(gone, 0, value)
            ceiling = jnp.maximum(so_far.ceiling, read(self.columns[-1], flat)) if self.lesser else zero
            return _Blend(total, so_far.lost | lost, edges, ceiling)

        zero, corners = jnp.zeros_like(x), 2 ** len(cells)
        blend = _Blend(zero, jnp.zeros((), bool), dict.fromkeys(cells, (zero, zero)), zero - jnp.inf)
        if corners > 2:  # a loop, because compile time grows with every copy of a corner's code
            blend = repeat(corners, jax.checkpoint(add_corner, prevent_cse=False), blend)
        else:
            for corner in range(corners):
                blend = add_corner(corner, blend)
        value, lost, edges, ceiling = stored(blend) if cells else blend
        value = jnp.where(value > ceiling, ceiling, value) if self.lesser else value
        for k, (outer, inner) in edges.items():
            value += cells[k].onward(outer, inner, self.flattening[k])
        return stored(jnp.where(lost, doom(x.dtype), value))


class _Blend(NamedTuple):
    """A sum over the corners around a point."""

    value: Array
    lost: Array
    edges: dict[int, tuple[Array, Array]]
    """For a point past the end of a lesser axis, the slopes along it at the last node and the one before."""
    ceiling: Array


def _polynomial(c: Sequence[Array], z: Array) -> Array:
    inside = jnp.where(z > 1e-9, 0, z)  # past the last node only the straight part carries on
    return c[0] + c[1] * z + inside * (inside * (c[2] + c[3] * inside))


def _rail(x: Array, cliff: Array, points: Array) -> Array:
    """A loss of money that grows steeply within a hundredth of the first cell of a cliff.

    A choice that the cliff holds back then has a smooth peak, and so its derivatives. Someone whom the
    model puts on the very edge loses nothing.
    """
    margin, width = x - cliff, 0.01 * (points[1] - points[0])
    edge = 64 * jnp.finfo(x.dtype).eps * (jnp.abs(x) + (jnp.abs(points[0]) + jnp.abs(points[1])))
    depth = jnp.where((margin > edge) & (margin < width), width - margin, 0)
    return depth * depth * depth * (1e3 / width**2)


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

    def onward(self, outer: Array, inner: Array, usual: Array) -> Array:
        """The gain from going past the grid, with a slope that keeps changing as it did over the last cell.

        Choices seek out any gain that is too large, and the error then feeds on itself from age to age. So a
        gain never steepens, and stops at what its slope adds up to if it dies away exponentially. A kink can
        hide that decay, so it also stops at half of what the table's `usual` decay would allow.
        """
        gain, cells = outer * self.beyond, jnp.abs(self.beyond) * (1 / self.width)
        bends = (outer * inner > 0) & ((jnp.abs(inner) > jnp.abs(outer)) | (gain < 0))
        decay = (jnp.where(bends, inner, 1) * reciprocal(jnp.where(bends, outer, 1)) - 1) * cells
        least = jnp.where(gain > 0, 2 * jnp.where(self.beyond < 0, usual[0], usual[1]) * cells, 0)
        divisor = jnp.maximum(1 + jnp.abs(decay) / 2, jnp.maximum(decay, least))
        return gain * jnp.where(decay < 0, 1 - decay / 2, reciprocal(divisor))


def direction(slopes: Array, alive: Array) -> Array:
    """-1 if values mostly fall ever faster along the last axis, as they do with a debt. Otherwise 1."""
    slopes = jnp.where(alive, lax.stop_gradient(slopes), 0)
    before = shifted(slopes, 1)
    votes = jnp.where(slopes > 0, 3, jnp.sign(slopes - 1.000001 * before) * (slopes * before > 0))
    return stored(jnp.where(votes.sum() < 0, -1, 1).astype(slopes.dtype))


def _slanted(alive: Array, main: int, lesser: list[int]) -> Array:
    """Whether the nodes with no value differ along the `lesser` axes, other than by whole rows."""
    uneven = ~alive & alive.any(tuple(lesser), keepdims=True) & alive.any(main, keepdims=True)
    return uneven.any((main, *lesser), keepdims=True)


def _ceilings(values: Array, needed: Array) -> Array:
    """For the cells that no point extrapolates from, the highest value at their ends or at the next node."""
    position = jnp.arange(values.shape[-1])
    highest = jnp.maximum(values, jnp.maximum(shifted(values, 1), shifted(values, -1)))
    return jnp.where(needed & (position > 0) & (position < len(position) - 1), highest, jnp.inf)
