"""The grids and processes of a model, which may depend on parameters and age."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from econjax.errors import ModelError, capital
from econjax.kernels.axes import bisect, read
from econjax.model.closures import hidden
from econjax.model.rules import Rule, as_rule
from econjax.numerics.grids import Discrete, Grid, disorder
from econjax.numerics.processes import Markov, Shock, impropriety, proper
from econjax.numerics.tables import shifted

KINDS = {"state": (Grid, Discrete, Markov), "choice": (Grid, Discrete), "shock": (Shock,)}


@dataclass(frozen=True, eq=False)
class Space:
    """A grid or process. Variables that share one `Space` can pass a position on it to one another."""

    key: str
    label: str
    rule: Rule
    like: Any
    """The space itself if it is constant, and otherwise its type and shapes."""
    positions: tuple[int, ...] | None
    """The positions among the model's ages at which it is needed, if it depends on age."""

    @property
    def size(self) -> int:
        return self.like.probabilities.shape[-1] if isinstance(self.like, Shock) else len(self.like)

    @property
    def continuous(self) -> bool:
        return isinstance(self.like, Grid)


def space_rule(given: Any, label: str) -> Rule:
    """The rule that builds a space, from the space itself or a function that returns it."""
    if isinstance(given, Discrete):
        if not isinstance(given.values, jax.Array):
            return combined(Discrete, [as_rule(given.values, label)], label)
        given = without_tastes(given)
    if isinstance(given, Markov | Shock):
        fields = [as_rule(getattr(given, field.name), label) for field in dataclasses.fields(given)]
        if any(field.constant is None for field in fields):
            return combined(type(given), fields, label)
    if isinstance(given, Grid | Discrete | Markov | Shock):
        return Rule(lambda: given, (), label, constant=given)
    if not callable(given):
        raise ModelError(
            f"The space of {label} is a {type(given).__name__}. Wrap points in `ej.Grid(points)` or "
            "`ej.Discrete(values)`, and random draws in `ej.Shock(nodes, probabilities)`."
        )
    return as_rule(given, label)


def without_tastes(space: Discrete) -> Discrete:
    """`space` with only its arrays, because the scale of taste shocks may be a name or a function."""
    return space if space.taste_scale is None else eqx.tree_at(lambda s: s.taste_scale, space, None)


def combined(function: Callable[..., Any], parts: list[Rule], label: str) -> Rule:
    """The rule that applies `function` to the results of `parts`."""

    def apply(calls: list[Callable[..., Any]], /, **known: Any) -> Any:
        given = ({a: known[a] for a in part.arguments if a in known} for part in parts)
        return function(*(call(**named) for call, named in zip(calls, given, strict=True)))

    arguments = tuple(dict.fromkeys(a for part in parts for a in part.arguments))
    required = {a for part in parts for a in part.arguments if a not in part.optional}
    # A partial shows the user's functions to `Fingerprint`, as a closure would not.
    whole = functools.partial(apply, [part.function for part in parts])
    return Rule(whole, arguments, label, frozenset(arguments) - required)


def check_form(space: Any, role: str, label: str, names: int = 1) -> None:
    """Refuse a space of the wrong type or shape for its role."""
    if not isinstance(space, KINDS[role]):
        kinds = " or ".join(f"`{kind.__name__}`" for kind in KINDS[role]) + (
            " or `Interval`" * (role == "choice")
        )
        raise ModelError(f"The space of {label} is a `{type(space).__name__}`, but a {role} takes a {kinds}.")
    if isinstance(space, Grid) and role == "state" and len(space) < 2:
        raise ModelError(f"The grid of {label} has one point. Give it more, or make it a `Discrete`.")
    if isinstance(space, Markov) and (
        len(space.nodes.shape) != 1 or space.transition.shape != space.nodes.shape * 2
    ):
        raise ModelError(
            f"The transition matrix of {label} has shape {space.transition.shape} for nodes of shape "
            f"{space.nodes.shape}. It needs one row and one column for each node."
        )
    if isinstance(space, Shock):
        wanted = space.probabilities.shape + ((names,) if names > 1 else ())
        if len(space.probabilities.shape) != 1 or space.nodes.shape != wanted:
            raise ModelError(
                f"The nodes of {label} have shape {space.nodes.shape} and its probabilities "
                f"{space.probabilities.shape}. It needs one row of nodes for each probability, and one "
                "column for each name if there are several."
            )


def sound(space: Any) -> Bool[Array, ""]:
    """Whether the numbers in a space are valid. `check_numbers` says why not."""
    valid = jnp.all(jnp.array([jnp.isfinite(x).all() for x in jax.tree.leaves(space)]))
    if isinstance(space, Grid):
        return valid & (jnp.diff(space.points) > 0).all()
    if isinstance(space, Markov | Shock):
        return valid & proper(space.transition if isinstance(space, Markov) else space.probabilities).all()
    return valid


def check_numbers(space: Any, label: str) -> None:
    """Refuse a concrete space that is unsorted, or whose probabilities are not probabilities."""
    problem = None
    if isinstance(space, Grid):
        problem = disorder(np.asarray(space.points))
    elif not np.isfinite(np.asarray(space.points if isinstance(space, Discrete) else space.nodes)).all():
        problem = "has nodes that are not finite. Check the parameters that it is built from."
    elif isinstance(space, Markov | Shock):
        problem = impropriety(
            np.asarray(space.transition if isinstance(space, Markov) else space.probabilities)
        )
    if problem:
        raise ModelError(f"{capital(label)} {problem}")


def same(a: Rule, b: Rule) -> bool:
    """Whether two rules build the same space."""
    if a.constant is None or b.constant is None:
        return a.function is b.function
    left, right = jax.tree.leaves(a.constant), jax.tree.leaves(b.constant)
    return len({jax.tree.structure(a.constant), jax.tree.structure(b.constant)}) == 1 and all(
        x is y or (not isinstance(x, jax.core.Tracer) and x.dtype == y.dtype and np.array_equal(x, y))
        for x, y in zip(left, right, strict=True)
    )


def position_of(space: Discrete | Markov, value: Array) -> Array:
    """The index of the entry of a finite space that is nearest to `value`."""
    points = space.points
    if isinstance(space, Discrete) and space.counts_up:
        steps = value - points[0]
        steps = jnp.floor(steps + 0.5) if jnp.issubdtype(steps.dtype, jnp.floating) else steps
        return jnp.clip(steps.astype(jnp.int32), 0, len(points) - 1)
    if len(points) > 8:
        points = jax.lax.stop_gradient(points).astype(jnp.result_type(points, value, 0.5))
        ranked, order = jax.lax.sort_key_val(points, jnp.arange(len(points), dtype=jnp.int32))
        # Of equal nodes, the first is meant.
        firsts = order[jax.lax.cummax(jnp.arange(len(points)) * (ranked > shifted(ranked, 1)))]
        return read(firsts, bisect(jnp.append((shifted(ranked, 1) + ranked) / 2, ranked[-1]), value))
    index, least = jnp.int32(0), jnp.abs(points[0] - value)
    for k in range(1, len(points)):
        distance = jnp.abs(points[k] - value)
        index, least = jnp.where(distance < least, jnp.int32(k), index), jnp.minimum(distance, least)
    return index


def matches(a: Array, b: Array) -> Array:
    """Whether two values of a finite space are the same, up to rounding or to how they were printed."""
    return jnp.abs(a - b) <= 1e-6 * jnp.abs(b) + 1e-9


def cast(tree: Any, dtype: Any) -> Any:
    """`tree` as JAX arrays, with the floating-point ones in `dtype`."""

    def one(x: Any) -> Array:
        x = jnp.asarray(x)
        return x.astype(dtype) if jnp.issubdtype(x.dtype, jnp.floating) else x

    return jax.tree.map(one, tree)


def evaluate(rule: Rule, functions: Mapping[str, Rule], known: Mapping[str, Any]) -> Any:
    """The result of `rule`, given `known` values and `functions` of them."""
    names = (a for a in rule.arguments if a in known or a in functions)
    found = {a: known[a] if a in known else evaluate(functions[a], functions, known) for a in names}
    return rule(found | hidden(known))
