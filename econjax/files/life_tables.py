"""Survival by age from a published life table."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from econjax.estimation.age_labels import span_label
from econjax.files.tables import Table, simplified

if TYPE_CHECKING:
    import pandas as pd

_AGE = ("age", "x", "agex", "exactage")
_DEATH = ("qx", "nqx", "deathprobability", "probabilityofdeath", "probabilityofdying")


def read_life_table(
    path: str | os.PathLike[str],
    year: int | None = None,
    *,
    where: Mapping[str, Any] | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
) -> "pd.Series":
    """The probability 1 - q(x) of living from each age x to the next, as a Series by `age`.

    Reads the tables of the US Social Security Administration and the Human Mortality Database as published,
    and any text, Excel or Stata table with columns for the age and `qx`. An open last group such as `110+`
    takes its first age, and a missing q(x) gives NaN.

    Args:
        year: the value of the `Year` column, which is needed if the file has several.
        where, sheet, decimal, encoding: as in `read_moments`.
    """
    import pandas as pd

    table = Table(
        path,
        lambda names: all(set(names) & set(wanted) for wanted in (_AGE, _DEATH)),
        "an age (`Age` or `x`) and a probability of death (`qx` or `q(x)`)",
        sheet=sheet,
        decimal=decimal,
        encoding=encoding,
    )
    names = [simplified(column) for column in table.all.columns]
    age, death = (table.column(next(n for n in wanted if n in names)) for wanted in (_AGE, _DEATH))
    table.choose(dict(where or {}) | ({} if year is None else {"Year": year}))
    if year is None and "year" in names:
        years = pd.to_numeric(table.rows[table.column("Year")], errors="coerce").dropna()
        if years.nunique() > 1:
            raise table.error(f"there are the years {years.min():g} to {years.max():g}. Choose with `year=`.")
    spans = table.spans(age)
    deaths = table.numbers(death)
    for line, span, q in zip(table.rows.index, spans, deaths, strict=True):
        if span[0] != span[1] and not (np.isinf(span[1]) and span == max(spans)):
            raise table.error(
                f"line {line} is for the ages {span_label(span)}, so its `{death}` is not for one year. "
                "Use the table by single ages (1x1 in the Human Mortality Database)."
            )
        if q < 0 or q > 1:
            raise table.error(
                f"line {line} has `{death}` = {q:g}, which is not a probability. If the column is per "
                "thousand, divide it first."
            )
    return pd.Series(
        1 - deaths, pd.Index([span[0] for span in spans], name="age"), name="survival"
    ).sort_index()
