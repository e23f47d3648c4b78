"""The rows of a table around a point, and their cubic Hermite weights (Adini's element).

A row runs along the table's main axis. The other grids are its lesser axes.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array

from econjax.kernels.axes import Axis, read
from econjax.kernels.compiling import stored
from econjax.kernels.indices import repeat
from econjax.numerics.tables import Coordinate
from econjax.numerics.utility import reciprocal

Total = TypeVar("Total")


class End(NamedTuple):
    """One end of a cell on a lesser axis, with the factors of its value and slope in Hermite's basis."""

    node: Array
    weight: Array
    bend: Array
    reach: Array


class Cell(NamedTuple):
    """A point's cell on a lesser axis: its share `t` of the way along, and how far it is past the grid."""

    node: Array
    t: Array
    width: Array
    beyond: Array

    @classmethod
    def around(cls, axis: Axis, x: Array) -> "Cell":
        node, share = axis.locate(x)
        width = read(jnp.diff(axis.points), node)
        t = jnp.where(share < 0, 0, jnp.where(share > 1, 1, share))
        return stored(cls(node, t, width, (share - t) * width))

    def end(self, upper: Array | int) -> End:
        away = jnp.where(upper, 1 - self.t, self.t)
        reach = jnp.where(upper, -self.width, self.width) * away * (1 - away)
        return End(self.node + upper, 1 - away, away * (1 - 2 * away), reach)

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


class Corner(NamedTuple):
    """One of the rows around a point."""

    row: Any
    ends: dict[int, End]
    reaches: dict[int, Array]
    """The factor of the row's slope along each lesser axis that the point may move on."""

    @property
    def weight(self) -> Any:
        return math.prod(end.weight for end in self.ends.values())

    def term(self, value: Array, slopes: Mapping[int, Array]) -> Array:
        """What the row adds to the blend, per unit of `weight`."""
        bent = value * (1 + sum(end.bend for end in self.ends.values()))
        return sum((slopes[k] * reach for k, reach in self.reaches.items()), bent)


class Patch:
    """A point's place among the rows, which are `strides` apart along every axis but the main one.

    Unless `sloped`, the point has no slope along a lesser axis that it is a node of.
    """

    def __init__(
        self,
        axes: Sequence[Axis | None],
        strides: Mapping[int, int],
        point: Sequence[Coordinate],
        sloped: bool = True,
    ) -> None:
        self.strides = strides
        self.row: Any = 0
        self.cells: dict[int, Cell] = {}
        self.offsets: dict[int, Array] = {}
        for k, stride in strides.items():
            axis, at = axes[k], point[k]
            if at.index is not None:
                self.row += at.index * stride
                if axis is not None and sloped:  # this is zero, but it carries the slope
                    self.offsets[k] = at.value - read(axis.points, at.index)
            elif axis is not None:
                self.cells[k] = Cell.around(axis, at.value)

    def fold(self, add: Callable[[Corner, Total], Total], total: Total) -> Total:
        """`total` after `add` has seen every corner."""

        def step(corner: Array | int, total: Total) -> Total:
            ends = {k: cell.end(corner >> j & 1) for j, (k, cell) in enumerate(self.cells.items())}
            row = sum((end.node * self.strides[k] for k, end in ends.items()), self.row)
            return add(Corner(row, ends, self.offsets | {k: end.reach for k, end in ends.items()}), total)

        corners = 2 ** len(self.cells)
        if corners > 2:  # a loop, because compile time grows with every copy of a corner's code
            return repeat(corners, jax.checkpoint(step, prevent_cse=False), total)
        for corner in range(corners):
            total = step(corner, total)
        return total
