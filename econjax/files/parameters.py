"""Parameters in a file: numbers and arrays as variables, and other plain values as JSON."""

import json
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from econjax.errors import ModelError
from econjax.files.archive import Groups, inside, under
from econjax.model.parameters import ByAge, Parameters, by_age, labelled_by_age
from econjax.numerics.grids import numbers


def as_given(parameters: Parameters, ages: tuple[int, ...] | None) -> dict[str, Any]:
    """A model's parameters in the form that `solve` takes."""
    params: dict[str, Any] = dict(parameters.shared)
    for name, values in parameters.by_age.items():
        given = np.asarray(parameters.given[name])
        kept = given if given.any() else ~given  # a table that is NaN throughout stays so
        params[name] = by_age(np.asarray(values)[kept], ages=np.array(ages)[kept].tolist())
    return params


def write_parameters(params: Mapping[str, Any]) -> Groups:
    """One group for `params`, and one below it for each mapping among them."""
    groups: Groups = {(): xr.Dataset()}
    plain = {}
    for name, given in params.items():
        if isinstance(given, Mapping) and all(isinstance(key, str) for key in given):
            groups |= under(write_parameters(given), name)
            continue
        try:
            groups[()][name] = _variable(name, labelled_by_age(given, name))
        except ModelError:
            try:
                plain[name] = json.loads(json.dumps(given))
            except (TypeError, ValueError):
                warnings.warn(f"The parameter `{name}` is not saved, as it is not plain data.", stacklevel=2)
    groups[()].attrs["plain_values"] = json.dumps(plain)
    return groups


def _variable(name: str, value: Any) -> xr.DataArray:
    coords = {f"{name}.age": list(value.ages)} if isinstance(value, ByAge) else {}
    values = np.asarray(numbers(value.values if coords else value, name))
    return xr.DataArray(
        values, coords, [*coords, *(f"{name}.axis{k}" for k in range(len(coords), values.ndim))]
    )


def read_parameters(groups: Groups) -> dict[str, Any]:
    params = json.loads(groups[()].attrs["plain_values"])
    for name, x in groups[()].items():
        if f"{name}.age" in x.dims:
            params[name] = by_age(x.values, ages=x[f"{name}.age"].values.tolist())
        else:
            params[name] = x.values if x.ndim else x.item()
    return params | {key[0]: read_parameters(inside(groups, *key)) for key in groups if len(key) == 1}
