"""Where a statistic came from: the ages and the number of people behind a plain array."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import jax


class PopulationNote(NamedTuple):
    """A population's ages (None in the infinite horizon) and its size (None for an exact distribution)."""

    ages: tuple[int, ...] | None
    people: int | None


_open_notes: ContextVar[tuple[list[PopulationNote], ...]] = ContextVar("open_notes", default=())
_trace_token = jax.make_user_context()


def note_population(ages: tuple[int, ...] | None, people: int | None) -> None:
    """Tell every open `recording` that a population was made. Call it outside any cached trace."""
    for notes in _open_notes.get():
        notes.append(PopulationNote(ages, people))


@contextmanager
def recording() -> Iterator[list[PopulationNote]]:
    """Collect the populations made inside the block."""
    notes: list[PopulationNote] = []
    token = _open_notes.set((*_open_notes.get(), notes))
    try:
        yield notes
    finally:
        _open_notes.reset(token)


def retraced_notes(function: Callable[[], Any]) -> list[PopulationNote]:
    """The populations that `function` makes, even behind a `jax.jit` whose trace is cached.

    A new token in JAX's trace context misses every cache. Nothing is compiled or run.
    """
    with recording() as notes, _trace_token(object()):
        jax.eval_shape(lambda: function())
    return notes
