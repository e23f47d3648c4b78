"""Noticing that a function has changed since it was compiled.

In a notebook, a model's function may call a helper or read a constant that a later cell redefines.
The function object is the same, so a cache keyed on it would serve the old code.
"""

import contextlib
import dis
import functools
import os
import sysconfig
import types
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

_LIBRARIES = (
    *{sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib")},
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
)
_MUTATORS = {"append", "extend", "insert", "setdefault", "update"}


class _Use(NamedTuple):
    """What a function does with names from outside.

    What it writes itself, such as a count of its calls, says nothing about whether it has been edited.
    """

    names: frozenset[str] = frozenset()
    written: frozenset[str] = frozenset()
    fills_containers: bool = False


class Fingerprint:
    """All that some functions read from outside their arguments."""

    def __init__(self, functions: Iterable[Any]):
        self.marks: list[Any] = []
        self.seen: dict[int, Any] = {}  # holds each object, so that its id cannot be reused
        for function in functions:
            self._visit(function, _Use())

    def _visit(self, value: Any, use: _Use) -> None:
        if value is None or isinstance(value, (int, float, str, np.generic)):
            self.marks.append(repr(value))
            return
        self.marks.append(id(value))
        repeated = id(value) in self.seen
        self.seen[id(value)] = value
        if isinstance(value, types.FunctionType):
            if not repeated and not value.__code__.co_filename.startswith(_LIBRARIES):
                self._visit_function(value)
        elif isinstance(value, np.ndarray):
            self.marks.append(hash(value.tobytes()))
        elif isinstance(value, (dict, list, tuple)):
            for item in (
                ()
                if repeated or use.fills_containers
                else value.values()
                if isinstance(value, dict)
                else value
            ):
                self._visit(item, _Use())
        elif isinstance(value, functools.partial):
            for item in (value.func, *value.args, *value.keywords.values()):
                self._visit(item, _Use())
        elif isinstance(value, types.MethodType):
            self._visit(value.__func__, _Use())
            self._visit(value.__self__, _use(getattr(value.__func__, "__code__", None)))
        elif not ((attributes := getattr(value, "__dict__", {})).get("__file__") or "").startswith(
            _LIBRARIES
        ):
            # The user's own module or settings object: follow the attributes that the function names.
            for name in (use.names - use.written | {"__wrapped__"}) & attributes.keys():
                self._visit(attributes[name], _Use(fills_containers=use.fills_containers))

    def _visit_function(self, function: types.FunctionType) -> None:
        use = _use(function.__code__)
        self._visit(function.__code__, use)
        for name in use.names - use.written:
            if name in function.__globals__:
                self._visit(function.__globals__[name], use)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # a cell that is not yet filled
                self._visit(None if name in use.written else cell.cell_contents, use)


@functools.lru_cache(1024)
def _use(code: types.CodeType | None) -> _Use:
    if code is None:
        return _Use()
    nested = [_use(c) for c in code.co_consts if isinstance(c, types.CodeType)]
    instructions = list(dis.get_instructions(code))
    written = {i.argval for i in instructions if i.opname in ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR")}
    fills = any(i.opname == "STORE_SUBSCR" for i in instructions) or bool(_MUTATORS & {*code.co_names})
    return _Use(
        frozenset(code.co_names).union(*(use.names for use in nested)),
        frozenset(written).union(*(use.written for use in nested)),
        fills or any(use.fills_containers for use in nested),
    )
