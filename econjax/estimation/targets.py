"""Lines the data up with what `moments` returns: by name, by age label, and without the gaps."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from econjax.errors import ModelError, listed, suggest, traced
from econjax.estimation.age_labels import age_span, span_label
from econjax.estimation.parameters import arrays_for, joined

UNNAMED = "moment"


class Row(NamedTuple):
    """One target: its moment, its label in tables, and its place along a plot's axis."""

    moment: str
    entry: str
    position: float
    by_age: bool

    def __str__(self) -> str:
        return f"`{self.moment}`" + (f" at {'age ' * self.by_age}{self.entry}" if self.entry else "")


class Targets:
    """The targets as one vector, in the order given, and the matching selection from the model's moments."""

    def __init__(self, targets: Any, output: Any, model_ages: Callable[[], Sequence[int]]) -> None:
        self.only = next(iter(_named(output))) if len(_named(output)) == 1 else None
        self.given = _named(targets, self.only)
        if not isinstance(output, Mapping) and len(self.given) == 1:
            self.only = next(iter(self.given))
        model = _named(output, self.only)
        rows: list[Row] = []
        sources: list[list[int]] = []
        offset = 0
        for name, target in self.given.items():
            if name not in model:
                raise ModelError(
                    f"`moments` returns nothing named `{name}`. Rename that target or leave it out. "
                    + suggest(name, model)
                )
            shape = np.shape(model[name])
            matches = _by_age(name, target, shape, model_ages) if _labelled(target) else None
            for row, places in matches if matches is not None else _by_position(name, target, shape):
                rows.append(row)
                sources.append([offset + place for place in places])
            offset += math.prod(shape)

        parts = [_numbers(name, target) for name, target in self.given.items()]
        self.present = joined(np.ones(p.shape) if traced(p) else ~np.isnan(p) for p in parts) > 0
        kept = np.flatnonzero(self.present)
        if not kept.size:
            raise ModelError("Every target is missing, so there is nothing to fit.")
        self.values = joined(parts)[kept]
        self.rows = tuple(rows[i] for i in kept)
        self.sources = np.concatenate([sources[i] for i in kept])
        self.counts = np.array([len(sources[i]) for i in kept])
        self.require(np.isfinite, self.values, "The target for {} is {}. Mark a gap with NaN.")

    def select(self, output: Any) -> Float[Array, " moments"]:
        """The model's counterpart of each target. For an age group it is the mean over the group's ages."""
        model = _named(output, self.only)
        entries = joined(model[name] for name in self.given)[self.sources]
        if len(entries) == len(self.rows):
            return entries
        groups = np.repeat(np.arange(len(self.rows)), self.counts)
        return jax.ops.segment_sum(entries, groups, len(self.rows)) / self.counts

    def align(self, values: Any, argument: str) -> Float[Array, " moments"]:
        """One number for each target, from `values` laid out like the targets or from a single number."""
        if not isinstance(values, Mapping) and np.ndim(values) == 0:
            values = dict.fromkeys(self.given, values)
        named = _named(values, next(iter(self.given)) if len(self.given) == 1 else None)
        parts = []
        for name, target in self.given.items():
            if name not in named:
                raise ModelError(f"`{argument}` has nothing for the target `{name}`, only {listed(named)}.")
            value = named[name]
            if _labelled(value) and _labelled(target):
                by_span = dict(zip(_spans(name, value), _numbers(name, value), strict=True))
                value = [by_span.get(span, np.nan) for span in _spans(name, target)]
            value, shape = _numbers(name, value), _numbers(name, target).shape
            if value.shape not in ((), shape):
                raise ModelError(
                    f"`{argument}` for `{name}` has shape {value.shape}, and its target {shape}."
                )
            parts.append(value + np.zeros(shape))
        return joined(parts)[self.present]

    def square(self, matrix: Any, argument: str) -> Float[Array, "moments moments"]:
        """A matrix over the targets, with or without their gaps. A DataFrame is matched by its labels."""
        if hasattr(matrix, "columns"):
            rows, columns = (self._places(labels, argument) for labels in matrix.axes)
            matrix = matrix.to_numpy(float)[np.ix_(rows, columns)]
        matrix, size = _numbers(argument, matrix), len(self.rows)
        if matrix.shape == (len(self.present),) * 2:
            matrix = matrix[np.ix_(self.present, self.present)]
        if matrix.shape != (size, size):
            raise ModelError(
                f"`{argument}` has shape {matrix.shape}, but there are {size} targets. "
                "Give a row and a column for each, in the order of the targets."
            )
        if not traced(matrix):
            scale = np.sqrt(np.abs(np.outer(np.diag(matrix), np.diag(matrix))))
            symmetric = np.isfinite(matrix).all() and np.all(np.abs(matrix - matrix.T) <= 1e-6 * scale)
            if not symmetric or np.linalg.eigvalsh(matrix / np.where(scale > 0, scale, 1)).min() < -1e-6:
                raise ModelError(f"`{argument}` must be finite, symmetric and positive semidefinite.")
        return matrix

    def require(self, valid: Callable[[Any], Any], values: Any, message: str) -> None:
        """Raise `message`, filled with the row and the value, for the first concrete value not `valid`."""
        if not traced(values):
            for i in np.flatnonzero(~valid(np.asarray(values))):
                raise ModelError(message.format(self.rows[i], values[i]))

    def _places(self, labels: Any, argument: str) -> list[int]:
        """Where each target is among `labels`: (moment, age) pairs, ages, or the names of scalar moments."""
        places = {}
        for place, label in enumerate(labels):
            if not isinstance(label, tuple):
                label = (label, "") if label in self.given else (next(iter(self.given)), label)
            span = age_span(label[1])
            places[label[0], span_label(span) if span else label[1]] = place
        if missing := [row for row in self.rows if row[:2] not in places]:
            raise ModelError(
                f"`{argument}` has no label for {missing[0]}. Label it by (moment, age), or pass a plain "
                "array in the order of the targets."
            )
        return [places[row[:2]] for row in self.rows]


def _named(values: Any, only: str | None = None) -> dict[str, Any]:
    if hasattr(values, "columns"):
        age = [column for column in values.columns if str(column).lower() == "age"]
        values = dict((values.set_index(age) if age else values).items())
    if not isinstance(values, Mapping):
        values = {only or UNNAMED: values}
    return {name: _as_series(value) for name, value in values.items()}


def _as_series(value: Any) -> Any:
    """Mappings from ages, and xarray objects over `age`, are labelled like a Series."""
    if isinstance(value, Mapping):
        import pandas as pd

        return pd.Series(value)
    return value.to_series() if getattr(value, "dims", None) == ("age",) else value


def _labelled(value: Any) -> bool:
    return hasattr(value, "iloc")


def _numbers(name: str, value: Any) -> Any:
    try:
        if _labelled(value):
            return value.to_numpy(float, na_value=np.nan)
        return arrays_for(value).asarray(value, float)
    except (TypeError, ValueError) as error:
        raise ModelError(f"`{name}` must hold only numbers, and NaN for gaps: {error}") from error


def _spans(name: str, series: Any) -> list[tuple[float, float]]:
    spans: list[tuple[float, float]] = []
    for label in series.index:
        span = age_span(label)
        if span is None:
            raise ModelError(
                f"`{name}` has the label {label!r}, which is not an age or an age group. Index it by age, "
                "or pass `.to_numpy()` to match by position, or `.to_dict()` if the labels name moments."
            )
        if span in spans:
            raise ModelError(f"`{name}` has age {span_label(span)} twice. Keep one row for each age.")
        spans.append(span)
    return spans


def _by_age(
    name: str, target: Any, shape: tuple[int, ...], model_ages: Callable[[], Sequence[int]]
) -> list[tuple[Row, list[int]]]:
    spans, ages = _spans(name, target), model_ages()
    if shape != (len(ages),) or target.ndim != 1:
        raise ModelError(
            f"The target `{name}` is by age, so it and `moments` need one number for each age. The model has "
            f"{len(ages)} ages, and `moments` gives shape {shape}. Return every age, or pass `ages=` with "
            "those that it returns."
        )
    matches = []
    for span, value in zip(spans, _numbers(name, target), strict=True):
        places = [place for place, age in enumerate(ages) if span[0] <= age <= span[1]]
        outside = not places or any(math.isfinite(end) and not min(ages) <= end <= max(ages) for end in span)
        if outside and not np.isnan(value):
            raise ModelError(
                f"The target `{name}` has age {span_label(span)}, but the model's ages are {min(ages)} to "
                f"{max(ages)}{'' if places or not min(ages) < span[0] < max(ages) else ' without it'}. "
                "Leave that row out, or extend the model's ages."
            )
        middle = sum(ages[place] for place in places) / max(len(places), 1)
        matches.append((Row(name, span_label(span), middle, True), places))
    return matches


def _by_position(name: str, target: Any, shape: tuple[int, ...]) -> list[tuple[Row, list[int]]]:
    if (given := _numbers(name, target).shape) != shape:
        raise ModelError(
            f"The target `{name}` has shape {given}, but `moments` gives {shape}. "
            "Pad it with NaN, or give a pandas Series indexed by age."
        )
    return [
        (Row(name, ", ".join(map(str, index)), place, False), [place])
        for place, index in enumerate(np.ndindex(shape))
    ]
