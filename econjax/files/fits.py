"""A fit in a file: estimates by parameter, and the fit by target."""

import json
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
import xarray as xr

from econjax.estimation.fit import Fit, LikelihoodFit, MomentFit, layout_fields
from econjax.estimation.parameters import joined
from econjax.estimation.status import Status
from econjax.estimation.targets import Row
from econjax.files.archive import Groups, inside, under
from econjax.files.parameters import read_parameters, write_parameters

_PAIRS = ("parameter", "other_parameter")
_SHARED = {
    "covariance": ("covariance", _PAIRS),
    "loss": ("loss", ()),
    "steps": ("steps", ()),
    "start_losses": ("start_loss", ("start",)),
    "is_at_bound": ("at_bound", ("parameter",)),
    "is_unidentified": ("unidentified", ("parameter",)),
}
_ARRAYS: dict[type, dict[str, tuple[str, tuple[str, ...]]]] = {
    MomentFit: _SHARED
    | {
        "fitted": ("model", ("row",)),
        "targets": ("target", ("row",)),
        "target_errors": ("target_standard_error", ("row",)),
        "sensitivity_matrix": ("sensitivity", ("parameter", "row")),
        "j_statistic": ("j_statistic", ()),
        "j_degrees_of_freedom": ("j_degrees_of_freedom", ()),
    },
    LikelihoodFit: _SHARED | {"observations": ("observations", ())},
}
"""For each field that is a plain array, its name and dimensions in the file."""


def write_fit(fit: Fit) -> Groups:
    shapes = {name: np.shape(fit.estimates[name]) for name in fit._layout.names}

    def flat(values: dict[str, Any]) -> np.ndarray:
        return np.asarray(joined(values[name] for name in shapes))

    dataset = xr.Dataset(
        {name: (dims, np.asarray(getattr(fit, field))) for field, (name, dims) in _ARRAYS[type(fit)].items()},
        dict.fromkeys(_PAIRS, list(fit.labels)),  # noqa: RUF024
        {"status": Status(int(fit.status)).name, "message": fit.message, "shapes": json.dumps(shapes)},
    )
    dataset["estimate"] = "parameter", flat(fit.estimates)
    dataset["standard_error"] = "parameter", flat(fit.standard_errors)
    if isinstance(fit, MomentFit):
        for name, column in zip(_ROW, zip(*fit._rows, strict=True), strict=True):
            dataset.coords[name] = "row", np.array(column)
    if isinstance(fit, LikelihoodFit):
        dataset.coords["kind"] = kinds = list(fit.covariance_by)
        dataset["covariance_by"] = ("kind", *_PAIRS), np.stack([fit.covariance_by[k] for k in kinds])
        dataset["standard_error_by"] = ("kind", "parameter"), [flat(fit.standard_errors_by[k]) for k in kinds]
    return {(): dataset} | under(write_parameters(fit.params), "parameters")


_ROW = ("moment", "entry", "position", "by_age")


def read_fit(groups: Groups) -> Fit:
    dataset, shapes = groups[()], json.loads(groups[()].attrs["shapes"])
    ends = np.cumsum([math.prod(shape) for shape in shapes.values()])

    def split(flat: xr.DataArray) -> dict[str, Any]:
        return {
            n: x.reshape(shapes[n]) for n, x in zip(shapes, np.split(flat.values, ends[:-1]), strict=True)
        }

    kind = MomentFit if "row" in dataset.dims else LikelihoodFit
    fields: dict[str, Any] = {field: dataset[name].values for field, (name, _) in _ARRAYS[kind].items()}
    if kind is MomentFit:
        fields["_rows"] = tuple(map(Row, *(dataset[name].values.tolist() for name in _ROW)))
    else:
        by_kind = {k: dataset.sel(kind=k) for k in dataset["kind"].values.tolist()}
        fields["covariance_by"] = {k: x["covariance_by"].values for k, x in by_kind.items()}
        fields["standard_errors_by"] = {k: split(x["standard_error_by"]) for k, x in by_kind.items()}
    params, labels = read_parameters(inside(groups, "parameters")), dataset["parameter"].values.tolist()
    return kind(
        estimates=split(dataset["estimate"]),
        standard_errors=split(dataset["standard_error"]),
        status=jnp.asarray(int(Status[dataset.attrs["status"]])),
        **layout_fields(params, tuple(shapes), tuple(labels)),
        **fields,
    )
