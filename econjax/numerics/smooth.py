"""Interpolation of values and slopes that is exact for power and log utility.

Along the main axis (cash or savings), each cell holds a cubic in a variable that `transform` defines. A debt
has its pole at the top, so its table is kept as one of minus the debt.

The other axes blend these splines, and splines of the slopes along those axes, by cubic Hermite
weights. The result has a continuous slope along the main axis, and along a second. Slopes along them are
those at a constant height above the floor, which `shear` explains.

Where rows lose their value in other places, their slopes cannot be blended. So the nodes just above go
without, and no point of such a table may be higher than the nodes around it. Nor may it with a pole on one
of several lesser axes, because the weights then give the far corner a negative one.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from econjax.kernels.axes import Axis, read
from econjax.kernels.compiling import stored
from econjax.kernels.indices import strides
from econjax.numerics.patches import Corner, Patch
from econjax.numerics.selecting import either
from econjax.numerics.shear import Shear
from econjax.numerics.slopes import (
    below_the_top,
    differences,
    flattening,
    tamed,
    twists,
    within_reason,
    without_overshoot,
)
from econjax.numerics.tables import Coordinate, Floor, Table, doom, doomed, rounding, shifted
from econjax.numerics.transform import Transform
from econjax.numerics.utility import box_cox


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
    floors: Float[Array, " rows"]
    """The least money that has a value."""
    cliffs: Float[Array, " rows"] | None
    """The same where the value ends at a cliff, which no cell's line shows."""
    shear: Shear | None
    main: int = eqx.field(static=True)
    shape: tuple[int, ...] = eqx.field(static=True)

    def __init__(
        self,
        table: Table,
        axes: Sequence[Axis | None],
        main: int,
        curvature: Array | None,
        rough: bool = False,
    ):
        self.axes, self.main = tuple(axes), main
        self.shape = table.values.shape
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
        self.cliffs = None if floor is None else stored(points[0] + floor.cliff.ravel())
        position = jnp.arange(len(points)).reshape(-1, *[1] * (len(axes) - main - 1))
        first = alive & (~shifted(alive, 1, main) | (position == 0))
        floors = stored(jnp.moveaxis(_floors(cells, points, last(first), floor), -1, main))
        self.floors, self.shear, self.flattening = floors.ravel(), None, {}
        if self.lesser:
            self.shear = Shear(floors, alive, {k: self.axis(k).points for k in slopes} | {main: points}, main)
            margins = jnp.where(alive, points.reshape(position.shape) - floors, 0)
            slopes = self.shear.slopes(slopes, main, margins, first)
            seen = lax.stop_gradient(slopes) if rough else slopes
            self.flattening = {k: stored(flattening(seen[k], k)) for k in self.lesser}
            cubics, capped = self._across(cells, alive, values, slopes, self.shear.active)
            columns += [*cubics, _ceilings(columns[3], last(capped))]
        powers = cells.power if cells.power.size == 1 else jnp.broadcast_to(cells.power, constant.shape)
        self.powers = stored(powers.ravel())
        self.columns = stored(tuple(column.ravel() for column in jnp.broadcast_arrays(*columns)))

    def _across(
        self, cells: Transform, alive: Array, values: Array, slopes: dict[int, Array], sheared: Array
    ) -> tuple[list[Array], Array]:
        """The cubics for the slope along each lesser axis, and where values need a ceiling.

        A row's neighbours tame its slopes and give their twist, unless they are `sheared` out of line.
        """
        main, cubics = self.main, []
        slanted = stored(_slanted(alive, main, self.lesser))
        above = shifted(alive, 1, main) & shifted(alive, 2, main) & shifted(alive, 3, main)
        clear, capped = stored(~slanted | above), slanted
        for k in self.lesser:
            grid = alive, self.axis(k).points, k
            both = stored((tamed(slopes[k], values, *grid), twists(slopes[main], *grid)))
            if len(self.lesser) > 1:
                capped |= (jnp.abs(slopes[k]) > 2 * jnp.abs(both[0])).any((main, *self.lesser), keepdims=True)
            both = [jnp.moveaxis(jnp.where(clear, x, 0), main, -1) for x in both]
            own = stored(jnp.moveaxis(below_the_top(slopes[k], values, *grid[1:], main), main, -1))
            slope, twist = stored(either(jnp.moveaxis(sheared, main, -1), [own, cells.slopes(own)], both))
            cubics += cells.cubic(slope, twist, within_reason)
        return cubics, jnp.where(sheared, ~(above & shifted(above, 1, main)), capped)

    def axis(self, k: int) -> Axis:
        return cast(Axis, self.axes[k])

    def _facing(self, x: Array, axis: int) -> Array:
        return jnp.where(self.sign < 0, jnp.flip(x, axis), x)

    @property
    def strides(self) -> dict[int, int]:
        others = [k for k in range(len(self.shape)) if k != self.main]
        return dict(zip(others, strides([self.shape[k] for k in others]), strict=True))

    @property
    def lesser(self) -> list[int]:
        return [k for k, axis in enumerate(self.axes) if axis is not None and k != self.main]

    @property
    def ends_in_cliffs(self) -> Array | bool:
        """Whether no row has a pole."""
        return self.cliffs is not None and ((self.cliffs > -jnp.inf) | doomed(self.floors)).all()

    def _level(self, patch: Patch, money: Array) -> Callable[[Any], Array]:
        x = self.sign * money
        return self.shear.level(patch, x) if self.shear and (patch.cells or patch.offsets) else lambda _: x

    def abreast(self, point: Sequence[Coordinate]) -> Callable[[Sequence[Array]], Array]:
        """The money at which a point reads a row, given the row's node on every other axis."""
        level = self._level(Patch(self.axes, self.strides, point, False), point[self.main].value)
        return lambda nodes: self.sign * level(sum(map(operator.mul, nodes, self.strides.values())))

    def above_floor(self, point: Sequence[Coordinate]) -> Float[Array, ""]:
        """How much more money a point has than the least that has a value."""
        patch = Patch(self.axes, self.strides, point)
        level = self._level(patch, point[self.main].value)

        def add(corner: Corner, least: Array) -> Array:
            margin = level(corner.row) - read(self.floors, corner.row)
            return jnp.where((corner.weight > rounding(least.dtype)) & (margin < least), margin, least)

        return patch.fold(add, jnp.zeros_like(point[self.main].value) - doom(self.sign.dtype))

    @eqx.filter_jit
    def __call__(self, point: Sequence[Coordinate], sloped: bool = True) -> Float[Array, ""]:
        """The value at a point. Unless `sloped`, it has no slope along a lesser axis that it is a node of."""
        money, along = point[self.main], self.axis(self.main)
        patch, n = Patch(self.axes, self.strides, point, sloped), len(along.points)
        level, cells = self._level(patch, money.value), patch.cells

        def add(corner: Corner, so_far: _Blend) -> _Blend:
            x, ends = level(corner.row), corner.ends
            if money.index is None or cells:
                node = along.reached(self.sign * x if cells else money.value, rounding(x.dtype), self.sign)
            else:
                node = jnp.where(self.sign < 0, n - 1 - money.index, money.index)
            flat = stored(corner.row * n + node)

            def numbers(start: int, n: int) -> list[Array]:
                return [read(column, flat) for column in self.columns[start : start + n]]

            start, offset, rate, *cubic = numbers(0, 7)
            power = self.powers[0] if len(self.powers) == 1 else read(self.powers, flat)
            y = offset + rate * (x - start)
            gone = (y <= 0) | doomed(cubic[0])
            z = stored(box_cox(jnp.where(gone, 1, y), power))
            gone |= doomed(z)  # with high risk aversion it overflows short of the pole
            value = _polynomial(cubic, z)
            if self.cliffs is not None:
                cliff = read(self.cliffs, corner.row)
                gone, value = gone | (x < cliff), value - cubic[1] * rate * _rail(x, cliff, along.points)
            slopes = {k: _polynomial(numbers(7 + 4 * self.lesser.index(k), 4), z) for k in corner.reaches}
            weight, edges = corner.weight, {}
            for k, (outer, inner) in so_far.edges.items():
                slope = jnp.where(gone, 0, slopes[k]) * math.prod(ends[j].weight for j in ends if j != k)
                edges[k] = outer + ends[k].weight * slope, inner + (1 - ends[k].weight) * slope
            lost = gone & (weight > rounding(x.dtype))
            total = so_far.value + weight * jnp.where(gone, 0, corner.term(value, slopes))
            ceiling = jnp.maximum(so_far.ceiling, read(self.columns[-1], flat)) if self.lesser else zero
            return _Blend(total, so_far.lost | lost, edges, ceiling)

        zero = jnp.zeros_like(self.sign * money.value)
        blend = patch.fold(
            add, _Blend(zero, jnp.zeros((), bool), dict.fromkeys(cells, (zero, zero)), zero - jnp.inf)
        )
        value, lost, edges, ceiling = stored(blend) if cells else blend
        value = jnp.where(value > ceiling, ceiling, value) if self.lesser else value
        for k, (outer, inner) in edges.items():
            value += cells[k].onward(outer, inner, self.flattening[k])
        if self.shear and cells:  # slopes beside a slanted floor are too rough to gain by
            value = jnp.where(self.shear.active.any() & (value > ceiling), ceiling, value)
        return stored(jnp.where(lost, doom(zero.dtype), value))


class _Blend(NamedTuple):
    """A sum over the corners around a point."""

    value: Array
    lost: Array
    edges: dict[int, tuple[Array, Array]]
    """For a point past the end of a lesser axis, the slopes along it at the last node and the one before."""
    ceiling: Array


def _floors(cells: Transform, points: Array, first: Array, floor: Floor | None) -> Array:
    """Where each row's `first` cell with a value has its pole, unless the `floor` is known to be higher."""
    poles = jnp.where(first, cells.starts - cells.offsets * cells.per_rate, -doom(points.dtype))
    poles = poles.min(-1, keepdims=True)
    if floor is None:
        return poles
    return jnp.maximum(
        poles, points[0] + jnp.maximum(jnp.where(floor.pole > 0, floor.pole, -jnp.inf), floor.cliff)
    )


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
