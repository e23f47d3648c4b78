"""Moments by age or age group from a user's file."""

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from econjax.files.tables import Table, simplified

if TYPE_CHECKING:
    import pandas as pd

_AGE = ("age", "agegrp", "agegroup", "ageband", "agebracket", "agerange", "ageclass", "ageyears", "ages")


def read_moments(
    path: str | os.PathLike[str],
    columns: str | Iterable[str] | Mapping[str, str] | None = None,
    *,
    where: Mapping[str, Any] | None = None,
    ages: Iterable[int] | None = None,
    age_column: str | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
) -> "pd.DataFrame":
    """A text, Excel or Stata table as a DataFrame of numbers by `age`, ready to be `calibrate`'s targets.

    Age groups become intervals that include both ends, so `(40,45]` is [41, 45]. Missing values become NaN.
    Titles, notes and rows for all ages together are left out.

    Args:
        columns: the columns to read, or a mapping from each moment's name to its column. The default is
            every column of numbers that `where` does not name.
        where: the rows to read, as in `{"Educ": "College", "YEAR": 2019}`.
        ages: keep only the rows that lie within these ages, such as the model's.
        age_column: the column of ages, if it is not called something like `age` or `age_group`.
        sheet: the Excel sheet, if several have a table.
        decimal: "." or ",", if the numbers do not show which.
        encoding: of a text file.
    """
    import pandas as pd

    wanted = _AGE if age_column is None else (simplified(age_column),)
    table = Table(
        path,
        lambda names: bool(set(names) & set(wanted)) and sum(map(bool, names)) > 1,
        f"the column `{age_column or 'age'}` and at least one other. Name the ages with `age_column=`",
        sheet=sheet,
        decimal=decimal,
        encoding=encoding,
    )
    names = [simplified(column) for column in table.all.columns]
    age = table.column(age_column or next(name for name in wanted if name in names))
    table.choose(where or {})
    spans = table.spans(age)
    if columns is None:
        keys = {age, *map(table.column, where or {})}
        columns = [c for c in table.all.columns if c not in keys and table.holds_numbers(table.column(c))]
    if not isinstance(columns, Mapping):
        columns = {name: name for name in ([columns] if isinstance(columns, str) else columns)}
    if not columns:
        raise table.error(f"there is no column of numbers beside `{age}`.")

    first, last = np.array(spans).T
    index = pd.Index(first) if np.all(first == last) else pd.IntervalIndex.from_arrays(first, last, "both")
    moments = pd.DataFrame({name: table.numbers(table.column(c)) for name, c in columns.items()}, index)
    if ages is not None:
        kept = list(ages)
        inside = [np.isin([end for end in span if np.isfinite(end)], kept).all() for span in spans]
        if not any(inside):
            raise table.error(f"no row lies within `ages`: the file has {first.min():g} to {last.max():g}.")
        moments = moments[inside]
    return moments.sort_index().rename_axis("age")
