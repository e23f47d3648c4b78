"""A user's function, with the names that wire it in."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from econjax.errors import ModelError, capital, traced
from econjax.model import closures

_REMEDIES: tuple[tuple[type[Exception], str], ...] = (
    (
        jax.errors.TracerBoolConversionError,
        "tests a variable with Python's `if`, `and`, `or`, `not`, `min` or `max`, but it runs on all "
        "states at once. Write `jnp.where(condition, a, b)`, `&`, `|`, `~`, `jnp.minimum` or `jnp.maximum` "
        "instead.",
    ),
    (
        jax.errors.TracerArrayConversionError,
        "hands a variable to NumPy, or indexes a NumPy array with it. Use `jax.numpy` for both, or pass the "
        "table as a parameter.",
    ),
    (
        jax.errors.TracerIntegerConversionError,
        "uses a variable as a Python integer. To index a list with it, write `jnp.array(values)[index]`.",
    ),
    (
        jax.errors.ConcretizationTypeError,
        "turns a variable into a Python number, as `float`, `int` and `math` do. Use `jax.numpy` instead.",
    ),
)


@dataclass(frozen=True, eq=False)
class Rule:
    """A function whose arguments are variables or parameters. Those in `optional` have defaults."""

    function: Callable[..., Any]
    arguments: tuple[str, ...]
    label: str
    optional: frozenset[str] = frozenset()
    alias: str | None = None
    """The argument that the function returns unchanged, if that is all it does."""
    constant: Any = None

    def __call__(self, arguments: Mapping[str, Any]) -> Any:
        try:
            return closures.call(self.function, arguments)
        except ModelError as error:
            raise type(error)(f"In {self.label}: {error}") from None
        except Exception as error:
            for kind, remedy in _REMEDIES:
                if isinstance(error, kind):
                    raise ModelError(f"{capital(self.label)} {remedy}") from error
            hint = ""
            if "index" in str(error).lower() and "float" in str(error):
                hint = (
                    " Only whole numbers can index a table: use a `Discrete` of integers, or `.astype(int)`."
                )
            raise ModelError(
                f"{capital(self.label)} failed with {type(error).__name__}: {error}{hint}"
            ) from error


def as_rule(formula: Any, label: str) -> Rule:
    """A rule from a function, a variable's name or a number."""
    if isinstance(formula, Rule):
        return formula
    if isinstance(formula, str):
        return Rule(lambda **known: known[formula], (formula,), label, alias=formula)
    if not callable(formula):
        if not isinstance(formula, int | float | np.generic | np.ndarray | jax.Array):
            raise ModelError(
                f"{capital(label)} must be a function, a name or a number, not a {type(formula).__name__}. "
                "Values that vary with age go in the parameters, as `ej.by_age(values, first_age=...)`."
            )
        if traced(formula):  # no test can be made of it, and `Fingerprint` looks inside a partial
            return Rule(functools.partial(lambda x: x, formula), (), label)
        return Rule(lambda: formula, (), label, constant=formula)
    name = getattr(formula, "__name__", "<lambda>")
    if name != "<lambda>" and f"`{name}`" not in label:
        label = f"{label} (`{name}`)"
    try:
        parameters = inspect.signature(formula).parameters.values()
    except ValueError:  # built-in functions, such as `math.log`, have no signature
        parameters = None
    if parameters is None or any(p.kind not in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY) for p in parameters):
        raise ModelError(f"{capital(label)} must name each of its arguments, because names wire it in.")
    arguments = tuple(p.name for p in parameters)
    optional = frozenset(p.name for p in parameters if p.default is not p.empty)
    return Rule(formula, arguments, label, optional, arguments[0] if _is_identity(formula) else None)


def _is_identity(function: Callable[..., Any]) -> bool:
    """Whether `function` compiles to the same code as `lambda x: x`."""
    code = getattr(function, "__code__", None)
    return code is not None and code.co_argcount == 1 and code.co_code == (lambda x: x).__code__.co_code


def named_rules(functions: Iterable[Any] | Mapping[str, Any]) -> dict[str, Rule]:
    """Rules by name, from a list of named functions or a mapping that names them."""
    if isinstance(functions, Mapping):
        return {name: as_rule(function, f"the function `{name}`") for name, function in functions.items()}
    rules: dict[str, Rule] = {}
    for function in [functions] if callable(functions) else functions:
        name = getattr(function, "__name__", "<lambda>")
        if name == "<lambda>":
            raise ModelError(
                f"`functions` holds {function!r}, which has no name. Pass a mapping, such as "
                '`functions={"income": lambda wage, hours: wage * hours}`.'
            )
        if name in rules:
            raise ModelError(f"Two of the functions are named `{name}`. Rename one.")
        rules[name] = as_rule(function, f"the function `{name}`")
    return rules
