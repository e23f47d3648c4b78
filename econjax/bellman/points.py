"""The states at which a stage is solved: a product of grids, or a list of people."""

import math
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from econjax.bellman.loops import FEWEST_BATCHES, batches_for
from econjax.kernels import search
from econjax.kernels.axes import read
from econjax.kernels.backends import Backend
from econjax.model.inputs import Context
from econjax.model.scope import Place
from econjax.model.spaces import Space


class Points(eqx.Module):
    """An array of places. Each variable runs along one axis of it, or is the same everywhere."""

    values: dict[str, Array]
    index: dict[str, Array | None]
    """Positions of the variables that lie on their nodes. None means the position along the axis."""
    axes: dict[str, int] = eqx.field(static=True)
    shape: tuple[int, ...] = eqx.field(static=True)
    ascending: bool = eqx.field(static=True, default=True)
    """Whether the states follow the order of their spaces, as a list of people does not."""

    @classmethod
    def product(cls, context: Context, spaces: Mapping[str, Space]) -> "Points":
        """Every combination of the nodes of `spaces`."""
        values = {name: context.space(space).points for name, space in spaces.items()}
        shape = tuple(space.size for space in spaces.values())
        return cls(values, dict.fromkeys(spaces), {name: k for k, name in enumerate(spaces)}, shape)

    @classmethod
    def listed(cls, place: Place, n: int | None) -> "Points":
        """`n` places whose variables are arrays of that length, or a single one if `n` is None."""
        axes = {} if n is None else dict.fromkeys(place.values, 0)
        return cls(dict(place.values), dict(place.index), axes, () if n is None else (n,), ascending=False)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def adding(self, place: Place, n: int | None = None) -> "Points":
        """These points with more variables: the same everywhere, or along a new last axis of length `n`."""
        axes = self.axes | ({} if n is None else dict.fromkeys(place.values, len(self.shape)))
        shape = self.shape + (() if n is None else (n,))
        return Points(self.values | place.values, self.index | place.index, axes, shape, self.ascending)

    def at(self, position: tuple[Array, ...]) -> Place:
        """The place at a position on each axis."""

        def entry(name: str, array: Array | None) -> Array:
            if array is None:
                return position[self.axes[name]]
            return read(array, position[self.axes[name]]) if name in self.axes else array

        return Place(
            *({name: entry(name, x) for name, x in part.items()} for part in (self.values, self.index))
        )

    def taking(self, name: str, positions: Array) -> "Points":
        """The points at some positions along the axis of a variable that has one to itself."""
        shape = tuple(len(positions) if k == self.axes[name] else n for k, n in enumerate(self.shape))
        index = self.index | {name: positions} if name in self.index else self.index
        return Points(self.values | {name: self.values[name][positions]}, index, self.axes, shape)

    def along(self, kept: Sequence[int]) -> "Points":
        """The points that lie along some of the axes, at the start of the others."""
        first = self.at((jnp.int32(0),) * len(self.shape))
        axes = {name: kept.index(axis) for name, axis in self.axes.items() if axis in kept}
        values = first.values | {name: self.values[name] for name in axes}
        index = first.index | {name: x for name, x in self.index.items() if name in axes}
        return Points(values, index, axes, tuple(self.shape[axis] for axis in kept))

    def without(self, names: Container[str]) -> Place:
        """The variables other than `names`, as they are stored."""
        values = {name: x for name, x in self.values.items() if name not in names}
        return Place(values, {name: x for name, x in self.index.items() if name in values and x is not None})

    def flat(self, names: Iterable[str]) -> Place:
        """Some variables, with one entry for each point in row-major order."""

        def spread(name: str, array: Array | None) -> Array:
            axis = self.axes.get(name)
            along = jnp.arange(self.shape[axis or 0], dtype=jnp.int32) if array is None else array
            return jax.lax.broadcast_in_dim(along, self.shape, () if axis is None else (axis,)).ravel()

        return Place(
            *({n: spread(n, part[n]) for n in names if n in part} for part in (self.values, self.index))
        )

    def tabulate(self, function: Callable[..., Array], backend: Backend | None, *arrays: Any) -> Array:
        """`map` for one number a point, with no derivative. The `backend` hoists what it can out of loops."""

        def one(position: tuple[Array, ...], _: tuple[Array, ...]) -> Array:
            return function(self.at(position), *jax.tree.map(lambda x: read(x, *position), arrays))

        return search.tabulate(one, self.shape, backend=backend)

    def map(self, function: Callable[..., Any], *arrays: Any, light: bool = False) -> Any:
        """`function(place, *entries)` at every point, where the arrays' first axes are the points'.

        Many points go in batches that fit the cache, unless the function is too `light` to gain by it.
        """
        fixed = self.without(self.axes)
        if not self.shape:
            return function(fixed, *arrays)

        def one(place: Place, *entries: Any) -> Any:
            return function(Place(fixed.values | place.values, fixed.index | place.index), *entries)

        flat = jax.tree.map(lambda x: x.reshape(self.size, *x.shape[len(self.shape) :]), arrays)
        batches = batches_for(self.size)
        n = -(-self.size // batches)
        if light or batches <= FEWEST_BATCHES:
            results = jax.vmap(one, axis_size=self.size)(self.flat(self.axes), *flat)
            return jax.tree.map(lambda x: x.reshape(*self.shape, *x.shape[1:]), results)
        rows = jnp.minimum(jnp.arange(batches * n, dtype=jnp.int32), self.size - 1).reshape(batches, n)
        stacked = jax.tree.map(lambda x: read(x, rows), (self.flat(self.axes), *flat))
        each = jax.checkpoint(lambda batch: jax.vmap(one, axis_size=n)(*batch), prevent_cse=False)
        # The length is given, because the places of a stage without states may hold no array.
        _, results = jax.lax.scan(lambda _, batch: (None, each(batch)), None, stacked, batches)
        return jax.tree.map(
            lambda x: x.reshape(batches * n, *x.shape[2:])[: self.size].reshape(*self.shape, *x.shape[2:]),
            results,
        )
