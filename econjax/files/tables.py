"""A table out of a text, Excel or Stata file: its header found, its numbers read, its rows chosen."""

import contextlib
import csv
import os
import re
import unicodedata
import zipfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from econjax.errors import ModelError, listed, suggest
from econjax.estimation.age_labels import age_span

if TYPE_CHECKING:
    import pandas as pd

Rows = list[list[Any]]

_MISSING = {
    "",
    ".",
    "..",
    "...",
    "-",
    "--",
    "\u2013",
    "\u2014",
    "na",
    "n/a",
    "n.a.",
    "#n/a",
    "nan",
    "null",
    "none",
}
_SEPARATORS = (",", ";", "\t", "|", None)  # None stands for runs of spaces


def simplified(name: Any) -> str:
    """A name without case, spacing or punctuation, so that `q(x)` and `Qx` are the same."""
    return re.sub(r"[\W_]+", "", str(name)).lower()


class Table:
    """The rows below the first line that `is_header` accepts, indexed by their line in the file.

    Cells of a text file stay text until `numbers` reads them.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        is_header: Callable[[list[str]], bool],
        expected: str,
        *,
        sheet: str | None,
        decimal: str | None,
        encoding: str,
    ) -> None:
        import pandas as pd

        self.path, self.decimal = Path(path), decimal
        if decimal not in (None, ".", ","):
            raise ModelError(f'`decimal` must be "." or ",", not {decimal!r}.')
        found = {
            source: (rows, start)
            for source, rows in _readings(self.path, sheet, encoding).items()
            if (start := _header(rows, is_header)) is not None
        }
        if not found:
            raise self.error(f"no line is a header with {expected}.")
        if self.path.suffix.lower() in _EXCEL and len(found) > 1:
            raise self.error(f"the sheets {listed(found)} all hold such a table. Choose one with `sheet=`.")
        self.source, (rows, start) = max(found.items(), key=lambda item: _cells_in_place(*item[1]))
        header = [str(cell) for cell in rows[start]]
        body = {
            line: row
            for line, row in enumerate(rows[start + 1 :], start + 2)
            if any(cell != "" for cell in row) and row != rows[start] and not str(row[0]).startswith("#")
        }
        self.widths = {line: len(row) for line, row in body.items()}
        self.width = len(header)
        self.spills = {line for line, row in body.items() if any(cell != "" for cell in row[self.width :])}
        cells = [(row + [""] * self.width)[: self.width] for row in body.values()]
        self.all = pd.DataFrame(cells, list(body), header, dtype=object).drop(columns="", errors="ignore")
        self.rows = self.all
        if not body:
            raise self.error("there are no rows below the header.")

    def error(self, message: str) -> ModelError:
        return ModelError(f"In {self.path.name}, {message}")

    def column(self, name: str) -> str:
        """The column spelt `name`, or else the only one that differs from it in case and punctuation."""
        columns = list(self.all.columns)
        matches = [c for c in columns if c == name] or [
            c for c in columns if simplified(c) == simplified(name)
        ]
        if len(matches) > 1:
            raise self.error(f"the columns {listed(matches)} could all be `{name}`. Rename all but one.")
        if not matches:
            raise self.error(f"there is no column `{name}`. {suggest(name, columns)}")
        return matches[0]

    def choose(self, where: Mapping[str, Any]) -> None:
        """Keep the rows with the given value in each column."""
        for name, value in where.items():
            cells = self.rows[self.column(name)]
            keep = cells.map(_key) == _key(value)
            if not keep.any():
                raise self.error(f"no row has `{cells.name}` = {value!r}. There are {_choices(cells)}.")
            self.rows = self.rows[keep]

    def spans(self, column: str) -> list[tuple[float, float]]:
        """The ages of each row, once notes and totals are dropped. Every age must be there only once."""
        spans = {}
        for line, cell in zip(self.rows.index, self.rows[column], strict=True):
            span = age_span(cell)
            if span is None and (self._is_note(line) or simplified(cell) in ("all", "total", "allages")):
                continue
            if line in self.spills or (self.source is None and self.widths[line] != self.width):
                raise self.error(
                    f"line {line} has {self.widths[line]} cells and the header {self.width}. Quote cells "
                    "that hold the separator, and mark missing values with a dot."
                )
            if span is None or span[0] > span[1]:
                raise self.error(
                    f"line {line} has {cell!r} under `{column}`, which is not an age or an age group. "
                    "Write it like 40, 40-44, (40,45] or 85+."
                )
            spans[line] = span
        self.rows = self.rows.loc[list(spans)]
        if not spans:
            raise self.error(f"no row has an age under `{column}`.")
        if len(set(spans.values())) < len(spans):
            raise self._repeats(column, list(spans.values()))
        return list(spans.values())

    def holds_numbers(self, column: str) -> bool:
        return any(not isinstance(c, str) or re.match(r"[-+\u2212(]?[.,]?\d", c) for c in self.rows[column])

    def numbers(self, column: str) -> np.ndarray:
        """A column as numbers, with NaN for the usual marks of a missing value."""
        cells = self.rows[column]
        marks = [self.decimal] if self.decimal else self._decimal_marks(column)
        values = []
        for line, cell in cells.items():
            readings = {_number(cell, mark) for mark in marks} - {None}
            if len(readings) > 1:
                raise self.error(
                    f"line {line} has {cell!r} under `{column}`, where the mark may separate decimals or "
                    'thousands. Pass `decimal="."` or `decimal=","`.'
                )
            if not readings:
                raise self.error(
                    f"line {line} has {cell!r} under `{column}`, which is not a number with the decimal "
                    f"mark {marks[0]!r}. Correct it, or leave it empty if it is missing."
                )
            values.append(readings.pop())
        return np.array(values, float)

    def _decimal_marks(self, column: str) -> list[str]:
        """The marks that the cells allow: those of the column, or else those of the whole file."""
        for cells in (self.all[column], self.all.to_numpy().ravel()):
            valid = [[_number(cell, mark) is not None for mark in ".,"] for cell in set(cells)]
            points, commas = valid.count([True, False]), valid.count([False, True])
            if points or commas:
                return ["." if points >= commas else ","]
        has_commas = any("," in str(cell) for cell in self.all[column])
        return ["."] if self.source != ";" and not has_commas else [".", ","]

    def _is_note(self, line: int) -> bool:
        """Whether a line is prose or units: it starts with a word and has hardly any numbers."""
        cells = [cell for cell in self.all.loc[line] if str(cell).lower() not in _MISSING]
        if not cells or not isinstance(cells[0], str) or cells[0][0].isdigit():
            return not cells
        numeric = sum(_number(cell, ".") is not None or _number(cell, ",") is not None for cell in cells)
        return numeric <= (len(cells) / 2 if self.source is None else 0)

    def _repeats(self, column: str, spans: list[tuple[float, float]]) -> ModelError:
        """Name the columns that tell the repeated ages apart."""
        keys: dict[Any, Any] = {}
        candidates = [cells.map(_key) for _, cells in self.rows.items()]
        for cells in sorted(candidates, key=lambda cells: cells.nunique()):
            before = len(set(zip(spans, *keys.values(), strict=True)))
            after = len(set(zip(spans, *keys.values(), cells, strict=True)))
            if before < after and 1 < cells.nunique() <= len(cells) / 2:
                keys[cells.name] = cells
        if not keys:
            lines = [line for line, s in zip(self.rows.index, spans, strict=True) if spans.count(s) > 1]
            return self.error(
                f"`{column}` repeats on lines {lines[:6]}. Delete rows, or choose with `where=`."
            )
        options = "; ".join(f"`{name}` has {_choices(self.rows[name])}" for name in keys)
        example = {name: self.rows[name].iloc[-1] for name in keys}
        return self.error(f"each age comes several times: {options}. Choose rows, as in `where={example}`.")


_EXCEL = (".xlsx", ".xlsm", ".xls")


def _readings(path: Path, sheet: str | None, encoding: str) -> dict[Any, Rows]:
    """The file's rows under each sheet, or under each separator that it might use."""
    import pandas as pd

    if path.suffix.lower() in _EXCEL:
        try:
            sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=object)
        except (ValueError, zipfile.BadZipFile) as error:
            raise ModelError(f"{path.name} is not an Excel workbook. Save it as .xlsx or .csv.") from error
        if sheet is not None and sheet not in sheets:
            raise ModelError(f"{path.name} has no sheet `{sheet}`. {suggest(sheet, sheets)}")
        return {n: _cleaned(s.fillna("").to_numpy()) for n, s in sheets.items() if sheet in (None, n)}
    if path.suffix.lower() == ".dta":
        frame = pd.read_stata(path).astype(object)
        return {"stata": _cleaned([frame.columns, *frame.where(frame.notna(), "").to_numpy()])}
    try:
        lines = path.read_text(encoding).splitlines()
    except UnicodeError as error:
        raise ModelError(
            f"{path.name} is not {encoding} text. Save it as UTF-8, or pass `encoding=`."
        ) from error
    readings = {}
    for separator in _SEPARATORS:
        spaced = lines if separator else [" ".join(line.split()) for line in lines]
        # Under the wrong separator, a quote can run on to the end of the file.
        with contextlib.suppress(csv.Error):
            readings[separator] = _cleaned(
                csv.reader(spaced, delimiter=separator or " ", skipinitialspace=True)
            )
    return readings


def _cleaned(rows: Iterable[Iterable[Any]]) -> Rows:
    return [
        [unicodedata.normalize("NFKC", c).strip() if isinstance(c, str) else c for c in row] for row in rows
    ]


def _header(rows: Rows, is_header: Callable[[list[str]], bool]) -> int | None:
    """The header's line. A title can hold the same words, so take the one that most rows line up with."""
    candidates = [i for i, row in enumerate(rows) if is_header([simplified(cell) for cell in row])]
    ends = [*candidates[1:], len(rows)]
    filled = {i: any(any(row) for row in rows[i + 1 : end]) for i, end in zip(candidates, ends, strict=False)}
    return max(candidates, key=lambda i: (filled[i], _cells_in_place(rows, i)), default=None)


def _cells_in_place(rows: Rows, start: int) -> int:
    names = sum(cell != "" for cell in rows[start])
    return names * (1 + sum(len(row) == len(rows[start]) for row in rows[start + 1 :]))


def _number(cell: Any, decimal: str) -> float | None:
    """A cell's value if it is a number written with this decimal mark, NaN if missing, and else None."""
    if not isinstance(cell, str):
        return float(cell) if isinstance(cell, int | float | np.number) else None
    text = cell.lower().replace("\u2212", "-")
    if text in _MISSING:
        return np.nan
    thousands = rf"[{',' if decimal == '.' else '.'}\s'\u2019]"
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{thousands}\d{{3}})+)"
    if not re.fullmatch(rf"[-+]?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:e[-+]?\d+)?(?: ?%)?", text):
        return None
    value = float(re.sub(rf"{thousands}|%", "", text).replace(",", "."))
    return value / 100 if text.endswith("%") else value


def _key(cell: Any) -> Any:
    """What makes two cells the same choice: 2019, "2019" and 2019.0, or "All" and "ALL"."""
    text = str(cell).strip().lower().rstrip(".")
    return re.sub(r"^(\d+)[.,]0{1,2}$", r"\1", text)


def _choices(cells: "pd.Series") -> str:
    distinct = [cell for cell in cells.unique() if cell != ""]
    return listed(distinct) if len(distinct) <= 12 else f"{listed(distinct[:3])} ... {listed(distinct[-3:])}"
