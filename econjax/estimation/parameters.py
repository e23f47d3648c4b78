"""The free parameters of a fit, as one vector in a box."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from econjax.errors import ModelError, suggest, traced

Vector = Float[Array, " free"]
Bounds = Mapping[str, tuple[Any, Any] | None] | Iterable[str]
Starts = int | Sequence[Mapping[str, Any]]


def arrays_for(*values: Any) -> Any:
    """`jax.numpy` if any value is traced, else NumPy, which has nothing to compile."""
    return jnp if traced(*values) else np


def joined(values: Iterable[Any]) -> Any:
    """Numbers and arrays as one floating-point vector."""
    values = list(values)
    xp = arrays_for(values)
    return xp.concatenate([xp.asarray(value, jnp.result_type(float)).ravel() for value in values])


class Box(NamedTuple):
    """The bounds of each free number, and the size against which its changes are measured."""

    lower: Vector
    upper: Vector
    size: Vector

    def clip(self, point: Vector) -> Vector:
        return jnp.clip(point, self.lower, self.upper)

    def approach(self, point: Vector, step: Vector) -> Vector:
        """`step`, cut to 99% of the way to a bound, since models often fail exactly on one."""
        return jnp.clip(jnp.nan_to_num(step), 0.99 * (self.lower - point), 0.99 * (self.upper - point))

    def blocks(self, point: Vector, gradient: Vector) -> Bool[Array, " free"]:
        """Whether descent pushes each number against a bound that it has reached."""
        room = jnp.where(gradient > 0, point - self.lower, self.upper - point)
        return room <= self._margin(point, 1e-9)

    def touches(self, point: Vector) -> Bool[Array, " free"]:
        return jnp.minimum(point - self.lower, self.upper - point) <= self._margin(point, 1e-5)

    def reach(self, point: Vector) -> Vector:
        """The width of the box, or the size of the point where the box is open."""
        width = self.upper - self.lower
        return jnp.where(jnp.isfinite(width), width, jnp.maximum(jnp.abs(point), self.size))

    def _margin(self, point: Vector, share: float) -> Vector:
        return share * self.size + 4 * jnp.finfo(point.dtype).eps * jnp.abs(point)


class FreeParameters:
    """Translates between the user's `params` and the vector that a method moves."""

    def __init__(self, params: Mapping[str, Any], free: Bounds) -> None:
        self.params = dict(params)
        bounds = dict(free) if isinstance(free, Mapping) else dict.fromkeys(_names(free))
        if not bounds:
            raise ModelError('No parameter is free. Pass for example free={"beta": (0.8, 1.0)}.')
        if unknown := [name for name in bounds if name not in params]:
            raise ModelError(
                f"The free parameter `{unknown[0]}` needs a starting value in `params`. "
                + suggest(unknown[0], params)
            )
        parts = {name: _flatten(name, params[name]) for name in bounds}
        self.shapes = {name: value.shape for name, (value, _) in parts.items()}
        self.structures = {name: structure for name, (_, structure) in parts.items()}
        self.labels = tuple(
            f"{name}{list(index)}" if index else name
            for name, shape in self.shapes.items()
            for index in np.ndindex(shape)
        )
        self.start = joined(value for value, _ in parts.values())
        pairs = [_bounds(name, bounds[name], shape) for name, shape in self.shapes.items()]
        lower, upper = map(joined, zip(*pairs, strict=True))
        xp = arrays_for(self.start)
        self.box = Box(lower, upper, xp.minimum(upper - lower, xp.where(self.start == 0, 1, abs(self.start))))

    def split(self, vector: Any) -> dict[str, Any]:
        """Each free parameter's entries of `vector`, in the parameter's shape."""
        ends = np.cumsum([int(np.prod(shape)) for shape in self.shapes.values()])
        return {
            name: jnp.asarray(vector[begin:end].reshape(shape))
            for (name, shape), begin, end in zip(self.shapes.items(), [0, *ends], ends, strict=False)
        }

    def at(self, point: Any) -> dict[str, Any]:
        """All of `params`, with the free ones taken from `point` and the others untouched."""
        values = self.split(point)
        return self.params | {name: self.structures[name].unflatten([values[name]]) for name in values}

    def describe(self, point: Any) -> str:
        return ", ".join(f"{label} = {value:.8g}" for label, value in zip(self.labels, point, strict=True))

    def starts(self, starts: Starts) -> Float[Array, "starts free"]:
        """The given starts, or `params` and then a Latin hypercube over the box."""
        if isinstance(starts, int | np.integer):
            points = [self.start, *self._spread(int(starts) - 1)] if starts > 0 else []
        else:
            points = [self._vector(start) for start in starts]
        if not points:
            raise ModelError("`starts` must be a positive number, or a list of mappings of starting values.")
        stacked = arrays_for(points).stack(points).astype(self.start.dtype)
        if not traced(stacked):
            lower, upper, _ = self.box
            for row, i in np.argwhere(~(np.isfinite(stacked) & (lower <= stacked) & (stacked <= upper))):
                raise ModelError(
                    f"`{self.labels[i]}` starts at {stacked[row, i]:g}, which is not within its bounds "
                    f"({lower[i]:g}, {upper[i]:g}). Move the start or widen the bounds."
                )
        return stacked

    def _spread(self, count: int) -> Any:
        strata = np.tile((np.arange(count) + 0.5) / max(count, 1), (len(self.labels), 1))
        shares = np.random.default_rng(0).permuted(strata, axis=1).T
        lower, upper, size = self.box
        xp = arrays_for(self.start)
        lower = xp.where(np.isfinite(np.asarray(lower)), lower, self.start - size)
        upper = xp.where(np.isfinite(np.asarray(upper)), upper, self.start + size)
        return lower + shares * (upper - lower)

    def _vector(self, start: Mapping[str, Any]) -> Any:
        if unknown := [name for name in start if name not in self.shapes]:
            raise ModelError(
                f"`starts` names `{unknown[0]}`, which is not free. {suggest(unknown[0], self.shapes)}"
            )
        values = {name: _flatten(name, start.get(name, self.params[name]))[0] for name in self.shapes}
        return joined(values[name] + np.zeros(shape) for name, shape in self.shapes.items())


def _names(free: Iterable[str]) -> Iterable[str]:
    return [free] if isinstance(free, str) else free


def _flatten(name: str, value: Any) -> tuple[Any, Any]:
    """The one array inside a number, an array or a `by_age` table, and the structure around it."""
    if isinstance(value, list | tuple):
        value = arrays_for(value).asarray(value)
    leaves, structure = jax.tree.flatten(value)
    if len(leaves) != 1 or not isinstance(leaves[0], int | float | np.number | np.ndarray | jax.Array):
        raise ModelError(
            f"The free parameter `{name}` is a {type(value).__name__}, which JAX cannot vary. "
            "Give a number, an array, or `ej.by_age(values, first_age=...)`."
        )
    return arrays_for(leaves).asarray(leaves[0]), structure


def _bounds(name: str, pair: Any, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    try:
        lower, upper = (
            np.broadcast_to(np.asarray(default if bound is None else bound, float), shape)
            for bound, default in zip((None, None) if pair is None else pair, (-np.inf, np.inf), strict=True)
        )
    except (TypeError, ValueError) as error:
        raise ModelError(
            f"The bounds of `{name}` must be a pair (lower, upper) of None, numbers or arrays of shape "
            f"{shape}, and not traced. They are {pair!r}."
        ) from error
    if not np.all(lower < upper):
        raise ModelError(
            f"The lower bound of `{name}` must be below its upper bound, but they are {pair!r}. "
            "To fix a parameter, leave it out of `free`."
        )
    return lower, upper
