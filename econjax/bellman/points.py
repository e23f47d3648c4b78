"""The states at which a stage is solved: a product of grids, or a list of people."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from econjax.kernels.axes import read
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
        return cls(dict(place.values), dict(place.index), axes, () if n is None else (n,))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def adding(self, place: Place, n: int | None = None) -> "Points":
        """These points with more variables: the same everywhere, or along a new last axis of length `n`."""
        axes = self.axes | ({} if n is None else dict.fromkeys(place.values, len(self.shape)))
        shape = self.shape + (() if n is None else (n,))
        return Points(self.values | place.values, self.index | place.index, axes, shape)

    def at(self, position: tuple[Array, ...]) -> Place:
        """The place at a position on each axis."""

        def entry(name: str, array: Array | None) -> Array:
            if array is None:
                return position[self.axes[name]]
            return read(array, position[self.axes[name]]) if name in self.axes else array

        return Place(
            *({name: entry(name, x) for name, x in part.items()} for part in (self.values, self.index))
        )

    def flat(self, names: Iterable[str]) -> Place:
        """Some variables, with one entry for each point in row-major order."""

        def spread(name: str, array: Array | None) -> Array:
            axis = self.axes.get(name)
            along = jnp.arange(self.shape[axis or 0], dtype=jnp.int32) if array is None else array
            return jax.lax.broadcast_in_dim(along, self.shape, () if axis is None else (axis,)).ravel()

        return Place(
            *({n: spread(n, part[n]) for n in names if n in part} for part in (self.values, self.index))
        )

    def map(self, function: Callable[..., Any], *arrays: Any) -> Any:
        """`function(place, *entries)` at every point, where the arrays' first axes are the points'."""
        fixed = Place(
            *({n: x for n, x in part.items() if n not in self.axes} for part in (self.values, self.index))
        )  # type: ignore[misc]
        if not self.shape:
            return function(fixed, *arrays)

        def one(place: Place, *entries: Any) -> Any:
            return function(Place(fixed.values | place.values, fixed.index | place.index), *entries)

        rank = len(self.shape)
        flat = jax.tree.map(lambda x: x.reshape(self.size, *x.shape[rank:]), arrays)
        results = jax.vmap(one, axis_size=self.size)(self.flat(self.axes), *flat)
        return jax.tree.map(lambda x: x.reshape(*self.shape, *x.shape[1:]), results)
