"""Parameters: scalars, shared tables and values by age."""

import functools
import sys
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Shaped

from econjax.errors import ModelError
from econjax.model.stage import whole_ages
from econjax.numerics.grids import numbers


class ByAge(eqx.Module):
    """Values whose first axis runs over `ages`."""

    values: Shaped[Array, "ages ..."]
    ages: tuple[int, ...] = eqx.field(static=True)


def by_age(values: Any, first_age: int | None = None, *, ages: Iterable[int] | None = None) -> ByAge:
    """A parameter that functions see at the current age: `values[0]` at `first_age`, and so on.

    Give `ages` instead of `first_age` for labels that do not count up by one. What is read at an age
    governs the move to the next, so survival and growth need not cover the last.
    """
    values = numbers(values, "The values of `by_age`")
    if (first_age is None) == (ages is None) or not values.ndim:
        raise ModelError("`by_age` takes one value for each age, and either `first_age` or `ages`.")
    labels = whole_ages(ages if first_age is None else first_age + np.arange(len(values)), "`by_age`")
    if len(labels) != len(values):
        raise ModelError(f"`by_age` got {len(values)} values for {len(labels)} ages.")
    return ByAge(values, labels)


class Parameters(NamedTuple):
    """The parameters that a model reads. Those by age are lined up with the model's ages."""

    shared: dict[str, Array]
    by_age: dict[str, Shaped[Array, "ages ..."]]
    given: dict[str, Bool[Array, " ages"]]
    """Where `by_age` holds the user's values. Elsewhere it repeats a neighbour."""

    @property
    def signature(self) -> tuple[Any, ...]:
        """All that compiled code depends on."""
        return tuple(
            (name, x.shape, x.dtype) for part in (self.shared, self.by_age) for name, x in part.items()
        )


def gather(
    params: Mapping[str, Any], wanted: Collection[str], ages: tuple[int, ...] | None, dtype: DTypeLike
) -> Parameters:
    """Check and convert the entries of `params` that are in `wanted`."""
    shared, lined_up, given = {}, {}, {}
    for name in sorted(wanted):
        if name not in params:
            continue
        value = labelled_by_age(params[name], name)
        if isinstance(value, ByAge):
            if ages is None:
                raise ModelError(f"The parameter `{name}` varies with age, but the model has no `ages`.")
            lined_up[name], given[name] = _line_up(_converted(value.values, name, dtype), value.ages, ages)
        else:
            shared[name] = _converted(value, name, dtype)
            if isinstance(shared[name], np.ndarray) and np.isnan(shared[name]).any():
                raise ModelError(f"The parameter `{name}` {'holds' if shared[name].ndim else 'is'} NaN.")
    return Parameters(shared, lined_up, given)


def _converted(value: Any, name: str, dtype: DTypeLike) -> Any:
    """Scalars become floats, so that 2 and 2.0 share compiled code. Tables of integers can be indices."""
    if isinstance(value, float):
        return np.asarray(value, dtype)
    if not isinstance(value, np.ndarray | np.generic | int | list | tuple | range | jax.Array):
        if not hasattr(value, "__array__"):
            raise ModelError(f"The parameter `{name}` must be a number or an array, not {value!r}.")
        value = np.asarray(value)
    array = numbers(value, f"The parameter `{name}`")
    if array.dtype.kind == "b" or (array.ndim and array.dtype.kind in "iu"):
        return array
    return array.astype(dtype, copy=False) if isinstance(array, np.ndarray) else jnp.asarray(array, dtype) * 1


def labelled_by_age(value: Any, name: str) -> Any:
    """A pandas or xarray object indexed by age as a `ByAge`, and anything else as it is."""
    pandas, xarray = sys.modules.get("pandas"), sys.modules.get("xarray")
    if (
        pandas
        and isinstance(value, pandas.Series | pandas.DataFrame)
        and str(value.index.name).lower() == "age"
    ):
        labels, values = value.index.to_numpy(), value.to_numpy()
    elif xarray and isinstance(value, xarray.DataArray) and "age" in value.dims:
        if "age" not in value.coords:
            raise ModelError(
                f"The parameter `{name}` has an `age` dimension without labels. Assign its coordinates."
            )
        labels, values = value["age"].to_numpy(), value.transpose("age", ...).to_numpy()
    else:
        return value
    order = np.argsort(labels)
    return ByAge(values[order], whole_ages(labels[order].tolist(), f"the parameter `{name}`"))


def _line_up(values: Any, labels: tuple[int, ...], ages: tuple[int, ...]) -> tuple[Any, Any]:
    missing = np.zeros(len(labels), bool)
    if isinstance(values, np.ndarray):
        missing = np.isnan(values.reshape(len(labels), -1)).any(axis=1)
    nearest, given = _nearest(labels, missing.tobytes(), ages)
    return values[nearest], given


@functools.lru_cache(256)
def _nearest(labels: tuple[int, ...], missing: bytes, ages: tuple[int, ...]) -> tuple[Any, Any]:
    """For each age, the first label from it on that has a value, or else the last, and whether they agree."""
    known = np.flatnonzero(~np.frombuffer(missing, bool))
    if not len(known):
        return np.zeros(len(ages), int), np.zeros(len(ages), bool)
    nearest = known[np.minimum(np.searchsorted(np.take(labels, known), ages), len(known) - 1)]
    return nearest, np.take(labels, nearest) == ages
