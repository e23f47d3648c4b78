"""A progress bar that appears only where someone is watching."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def progress(total: int | None, description: str) -> Iterator[Any]:
    """A tqdm bar that shows after a second, on a terminal or in a notebook, and never in a log.

    >>> with progress(3, "solving") as bar:
    ...     for _ in range(3):
    ...         _ = bar.update()
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a notebook without ipywidgets gets the text bar
        from tqdm.auto import tqdm

    # tqdm reads disable=None as "unless the stream is a terminal", which a notebook's is not.
    disable = False if "ipykernel" in sys.modules else None
    with tqdm(total=total, desc=description, delay=1.0, leave=False, disable=disable) as bar:
        yield bar
