"""Short tables that stand for a result, as text or as HTML."""

import abc
import html
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

from econjax.errors import traced


class Summary(NamedTuple):
    """A title, a table whose first row is its header, and lines below it."""

    title: str
    rows: Sequence[Sequence[Any]] = ()
    notes: Sequence[str] = ()

    def text(self) -> str:
        columns = [[cell.ljust(max(map(len, column))) for cell in column] for column in self._columns()]
        lines = ["  " + "  ".join(row).rstrip() for row in zip(*columns, strict=True)]
        return "\n".join([self.title, *lines, *filter(None, self.notes)])

    def html(self) -> str:
        def element(tag: str, text: str) -> str:
            # Notebooks typeset whatever lies between two dollar signs in one run of text.
            safe = html.escape(text).replace("$", "<span>$</span>")
            return f'<{tag} style="text-align: left">{safe}</{tag}>'

        rows = "".join(
            "<tr>" + "".join(element("td" if k else "th", cell) for cell in row) + "</tr>"
            for k, row in enumerate(zip(*self._columns(), strict=True))
        )
        notes = "".join(element("div", note) for note in self.notes if note)
        return f"<div>{element('strong', self.title)}<table>{rows}</table>{notes}</div>"

    def _columns(self) -> list[list[str]]:
        """The cells as text, without the columns that are empty."""
        columns = [list(map(as_text, column)) for column in zip(*self.rows, strict=True)]
        return [column for column in columns if any(column[1:])]


class Summarised(eqx.Module):
    """Shows as its `Summary` at a prompt and in a notebook."""

    @abc.abstractmethod
    def _summary(self) -> Summary:
        """It must also work when the arrays are traced or batched."""

    def __repr__(self) -> str:
        return self._summary().text()

    def _repr_html_(self) -> str:
        return self._summary().html()


def as_text(value: Any) -> str:
    """A number to six digits, the shape of an array, or else `str`."""
    if not hasattr(value, "shape") and not isinstance(value, float):
        return str(value)
    return f"{float(value):.6g}" if not np.ndim(value) else f"[{' x '.join(map(str, value.shape))}]"


def shortened(items: Iterable[str], most: int = 12) -> str:
    """The first few items, and a count of the rest."""
    items = list(items)
    return ", ".join(items[:most]) + f" and {len(items) - most} more" * (len(items) > most)


def span(ages: Sequence[int]) -> str:
    return f"{ages[0]} to {ages[-1]}" if len(ages) > 1 else str(ages[0])


def spread(labels: Sequence[Any] | np.ndarray, most: int = 5) -> list[Any]:
    """A few evenly spaced labels, from the first to the last."""
    return [labels[k] for k in np.unique(np.linspace(0, len(labels) - 1, most).round().astype(int))]


def unreadable(result: Any, batch: tuple[int, ...] | None = None) -> str:
    """Why a result holds no single set of numbers that this process can read, or else "".

    `batch` is the shape of the axes that `vmap` has added, which by default is that of the `status`.
    """
    leaves = jax.tree.leaves(result)
    if not leaves or traced(leaves) or not all(map(eqx.is_array_like, leaves)):
        return "traced"
    if not all(getattr(leaf, "is_fully_addressable", True) for leaf in leaves):
        return "spread over several processes"
    batch = np.shape(result.status) if batch is None else batch
    return f"a batch of {' x '.join(map(str, batch))}" * bool(batch)


def unusable(result: Any) -> str:
    """`unreadable`, or else that the result failed its checks."""
    return unreadable(result) or "failed under `jit` or `vmap`" * bool(result.status)
