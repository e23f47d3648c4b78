"""Noticing that a function has changed since it was compiled.

In a notebook, a model's function may call a helper or read a constant that a later cell redefines.
The function object is the same, so a cache keyed on it would serve the old code.
"""

import functools
import sysconfig
import types
from collections.abc import Iterable
from typing import Any

import numpy as np

_INSTALLED = tuple({sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib")})


class Fingerprint:
    """All that some functions read from outside their arguments."""

    def __init__(self, functions: Iterable[Any]):
        self.marks: list[Any] = []
        self.seen: dict[int, Any] = {}  # holds each object, so that its id cannot be reused
        for function in functions:
            self._visit(function)

    def _visit(self, value: Any, names: frozenset[str] = frozenset()) -> None:
        if isinstance(value, int | float | str | np.generic | None):
            self.marks.append(repr(value))
            return
        self.marks.append(id(value))
        repeated = id(value) in self.seen
        self.seen[id(value)] = value
        if isinstance(value, types.FunctionType):
            if not repeated and not value.__code__.co_filename.startswith(_INSTALLED):
                self._visit_function(value)
        elif isinstance(value, np.ndarray):
            self.marks.append(hash(value.tobytes()))
        elif isinstance(value, dict | list | tuple):
            for item in () if repeated else value.values() if isinstance(value, dict) else value:
                self._visit(item)
        elif isinstance(value, functools.partial):
            for item in (value.func, *value.args, *value.keywords.values()):
                self._visit(item)
        elif not getattr(value, "__dict__", {}).get("__file__", "").startswith(_INSTALLED):
            # The user's own module or settings object: follow the attributes that the function names.
            for name in names & getattr(value, "__dict__", {}).keys():
                self._visit(vars(value)[name])

    def _visit_function(self, function: types.FunctionType) -> None:
        names = _names(function.__code__)
        self._visit(function.__code__)
        for name in names & function.__globals__.keys():
            self._visit(function.__globals__[name], names)
        for cell in function.__closure__ or ():
            self._visit(cell.cell_contents, names)


@functools.lru_cache(1024)
def _names(code: types.CodeType) -> frozenset[str]:
    nested = (_names(c) for c in code.co_consts if isinstance(c, types.CodeType))
    return frozenset(code.co_names).union(*nested)
