"""The errors that econjax raises, and what their messages share."""

import difflib
from collections.abc import Iterable
from typing import Any

import jax


class ModelError(ValueError):
    """A model, its input or its result cannot be trusted. The message gives the cause and the remedy."""


class JumpError(ModelError):
    """A derivative was asked of a result that jumps as the parameters move."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence with the known name nearest to `name`, or with all of them if none is near."""
    names = sorted(map(str, known))
    lowered = {n.lower(): n for n in names}
    if near := difflib.get_close_matches(str(name).lower(), lowered, n=1):
        return f"Did you mean `{lowered[near[0]]}`?"
    return f"The known names are {listed(names)}." if names else ""


def listed(names: Iterable[Any]) -> str:
    """Names in backticks, separated by commas."""
    return ", ".join(f"`{name}`" for name in names)


def capital(text: str) -> str:
    """`text` as the start of a sentence."""
    return text[0].upper() + text[1:]


def traced(*trees: Any) -> bool:
    """Whether JAX is tracing any of these values, so that a fault must become NaN, not an exception."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))
