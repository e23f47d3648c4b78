"""Functions tabulated on a stage's states, and their linear interpolation.

Inside an expectation, a huge finite number stands in for minus infinity. A weight of zero on it then
gives zero, in values and in derivatives of either mode, with no test in the hot loop.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from econjax.kernels.axes import Axis, read
from econjax.kernels.multilinear import multilinear


def doom(dtype: DTypeLike) -> float:
    """The stand-in for minus infinity."""
    return -1e280 if jnp.dtype(dtype).itemsize == 8 else -1e32


def doomed(x: Array) -> Array:
    """Whether `x` is infinite or holds any share of the stand-in."""
    return jnp.abs(x) > (1e200 if x.dtype.itemsize == 8 else 1e20)


def rounding(dtype: DTypeLike) -> float:
    """The share of a cell within which a point counts as lying on a node."""
    return 1e-11 if jnp.dtype(dtype).itemsize == 8 else 2e-5


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Coordinate:
    """One state of a point: its value, and its position on the axis if it is known to be a node."""

    value: Array
    index: Int[Array, ""] | None


class Floor(NamedTuple):
    """Where the value of each row ends, as a distance from the poor end of the table's money."""

    pole: Float[Array, "*rows"]
    """Where it ends with an infinite slope, or 0 if no such place is known inside the grid."""
    cliff: Float[Array, "*rows"]
    """Where it ends with a finite slope, which may be outside the grid. Otherwise minus infinity."""

    @classmethod
    def unknown(cls, zeros: Array) -> "Floor":
        return cls(zeros, zeros - jnp.inf)


class Table(eqx.Module):
    """A function's values on a product of axes and, in a smooth model, its slope along each `Grid`."""

    values: Float[Array, "*states"]
    slopes: tuple[Float[Array, "*states"] | None, ...] = ()
    floor: Floor | None = None

    def expected(self, axis: int, transition: Float[Array, "today tomorrow"]) -> "Table":
        """The expectation over a Markov state, as a table on today's value of that state."""
        lost = jnp.isinf(self.values)
        values, reached, slopes = jax.tree.map(
            lambda x: mixed(transition, x, axis),
            (jnp.where(lost, 0, self.values), lost.astype(transition.dtype), self.slopes),
        )

        def highest(heights: Array) -> Array:
            rows = jnp.where(transition > 0, jnp.moveaxis(heights, axis, -1)[..., None, :], -jnp.inf)
            return jnp.moveaxis(rows.max(-1), -1, axis)

        return Table(jnp.where(reached > 0, -jnp.inf, values), slopes, jax.tree.map(highest, self.floor))


def mixed(matrix: Float[Array, "new old"], x: Array, axis: int) -> Array:
    """`matrix` applied along one axis of `x`."""
    if axis == x.ndim - 1:  # this order needs no transposes
        return jnp.matmul(x, matrix.T, precision="highest")
    return jnp.moveaxis(jnp.tensordot(matrix, x, (1, axis), precision="highest"), 0, axis)


def shifted(x: Array, by: int, axis: int = -1) -> Array:
    """Each entry's neighbour `by` places below on an axis, or above if negative. An end is its own."""
    if abs(by) > 1:
        return shifted(shifted(x, by // abs(by), axis), by - by // abs(by), axis)
    ends = [(0, 1), (0, -1)] if by > 0 else [(1, None), (-1, None)]
    return jnp.concatenate([lax.slice_in_dim(x, lo, hi, axis=axis) for lo, hi in ends], axis)


def locate(axis: Axis, x: Array) -> tuple[Array, Array]:
    """`axis.locate`, with a point that misses a node only by rounding put on it."""
    cell, share = axis.locate(x)
    near = rounding(share.dtype)
    snapped = jnp.where(jnp.abs(share) < near, 0, jnp.where(jnp.abs(share - 1) < near, 1, share))
    return cell, _with_slope_of(snapped, share)


@eqx.filter_custom_jvp
def _with_slope_of(value: Array, source: Array) -> Array:
    return value


@_with_slope_of.def_jvp
def _slope_of_source(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    return _with_slope_of(*primals), tangents[1]


class LinearTable(eqx.Module):
    """Multilinear interpolation of a `Table`, extrapolated linearly."""

    values: Float[Array, "*states"]
    axes: tuple[Axis | None, ...]

    def __init__(self, table: Table, axes: Sequence[Axis | None]):
        self.values = lax.select(
            jnp.isinf(table.values), jnp.full_like(table.values, doom(table.values.dtype)), table.values
        )
        self.axes = tuple(axes)

    def __call__(self, point: Sequence[Coordinate], sloped: bool = False) -> Float[Array, ""]:
        between = {
            k: locate(axis, at.value)
            for k, (axis, at) in enumerate(zip(self.axes, point, strict=True))
            if axis is not None and at.index is None
        }

        def corner(cells: tuple[Array, ...]) -> Array:
            found = dict(zip(between, cells, strict=True))
            return read(self.values, *(found.get(k, at.index) for k, at in enumerate(point)))

        return multilinear(corner, list(between.values())) if between else corner(())
