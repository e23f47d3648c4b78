"""The economy linearised in the space of paths, around a stationary equilibrium."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from econjax.errors import JumpError, ModelError, listed, traced
from econjax.markets.equilibria import Equilibrium
from econjax.markets.fake_news import Matrix, fake_news
from econjax.markets.wiring import Aggregator, Dates, Group, Values
from econjax.model.graph import upstream

Partial = dict[str, dict[str, Matrix]]
"""The derivative of each aggregate in each variable that its households read."""


class Linear(NamedTuple):
    households: Partial
    general: dict[str, dict[str, Matrix]]
    """The derivative of variables in shocks, once the unknowns have responded."""
    inverse: Float[Array, "unknowns*s conditions*t"]
    singular: Bool[Array, ""]


def require_paths(steady: Any, verb: str, changed: Sequence[str], horizon: Any) -> None:
    """Refuse an economy, a change or a horizon for which paths cannot be found."""
    if not isinstance(steady, Equilibrium):
        raise ModelError(f"`{verb}` takes the result of `ej.equilibrium`, not a {type(steady).__name__}.")
    if steady.status.ndim:
        raise ModelError(f"`{verb}` takes one equilibrium. For a batch of them, call it under `jax.vmap`.")
    if not traced(steady.status) and steady.status.item():
        raise ModelError("The equilibrium failed under `jit` or `vmap`. Find it outside them to see why.")
    if not isinstance(horizon, int | np.integer) or horizon < 2:
        raise ModelError(f"`horizon` is a whole number of dates, at least 2, not {horizon!r}.")
    if jumps := steady.wiring.jumps:
        raise JumpError(
            f"`{verb}` needs derivatives of the aggregates, but they jump, because {listed(jumps)} is "
            "chosen from a grid or a set. Use an `Interval`, or give a `Discrete` a `taste_scale`."
        )
    moving = steady.wiring.downstream([*changed, *steady.wiring.unknowns])
    for group in steady.wiring.groups.values():
        functions = {name: rule.arguments for name, rule in group.plan.model.functions}
        states = (pair for layout in group.plan.layouts.values() for pair in layout.states.items())
        for state, space in ((name, space) for name, space in states if space.continuous):
            behind = upstream(functions, space.rule.arguments)
            if moved := sorted(name for name in behind if group.sources.get(name) in moving):
                raise ModelError(
                    f"The grid of `{state}` reads {listed(moved)}, but a grid cannot move from date to date. "
                    "Fix the grid, and put a limit that moves in the bounds of the choice."
                )


def raise_singular(steady: Equilibrium) -> None:
    wiring = steady.wiring
    raise ModelError(
        f"The Jacobian of the paths of {listed(wiring.conditions)} in those of {listed(wiring.unknowns)} is "
        "singular, so the conditions do not pin down every date. Check their timing: a condition that reads "
        "only `previous_` values cannot hold at date 0, and an unknown that is read only as `previous_` is "
        "free at the last date."
    )


def linear_households(steady: Equilibrium, partial: Partial, dates: Dates) -> Aggregator:
    """Households whose aggregates move in proportion to what they read."""

    def households(group: Group, values: Values) -> Values:
        def path(name: str) -> Array:
            effects = (
                jnp.dot(matrix, values[x] - steady[x], precision="highest")
                for x, matrix in partial.get(name, {}).items()
            )
            return sum(effects, dates.constant(steady[name]))

        return {name: path(name) for name in group.aggregates}

    return households


def linearised(
    steady: Equilibrium, shocks: tuple[str, ...], wanted: Sequence[str], horizon: int, negligible: float = 0
) -> Linear:
    """The derivatives of the `wanted` variables, and the inverse of the conditions' in the unknowns.

    Only households link distant dates. So the rows of their matrices are pulled back through the functions
    before them, and the columns pushed through those after them, without a product of matrices.
    """
    wiring, names = steady.wiring, [*steady.wiring.unknowns, *shocks]
    dates = Dates(horizon, wiring.moved_by(shocks), steady.values, steady.values)
    moving, needed = wiring.downstream(names), upstream(wiring.graph, wanted)
    partial: Partial = {}
    for name, group in wiring.groups.items():
        inputs = [x for x in dict.fromkeys(wiring.graph[group.key]) if x in moving]
        if inputs and (outputs := [y for y in group.aggregates if y in needed]):
            settled = steady.groups[name]
            partial |= fake_news(group, settled, steady.values, inputs, outputs, horizon, negligible)
    level = {name: dates.constant(steady[name]) for name in names}
    held = {name: dates.constant(steady[name]) for g in wiring.groups.values() for name in g.aggregates}

    def paths(of: Iterable[str], given: Values, households: Aggregator) -> Values:
        values = wiring.evaluate(steady.numbers.shared | given, households, dates)
        return {name: dates.path(name, values[name]).astype(level[names[0]].dtype) for name in of}

    def pulled(rows: dict[str, Matrix]) -> dict[str, Matrix]:
        read = functools.partial(paths, rows, households=linear_households(steady, partial, dates))
        return jax.vmap(jax.vjp(read, level)[1])(rows)[0]

    def pushed(of: Iterable[str], columns: dict[str, Matrix], aggregates: dict[str, Matrix]) -> Values:
        def read(given: Values, aggregates: Values) -> Values:
            return paths(of, level | given, lambda g, _: {a: (held | aggregates)[a] for a in g.aggregates})

        at = {name: level[name] for name in columns}, {name: held[name] for name in aggregates}
        return jax.vmap(lambda *change: jax.jvp(read, at, change)[1], 1, 1)(columns, aggregates)

    slopes = {aggregate: pulled(rows) for aggregate, rows in partial.items()}
    identity = jnp.eye(horizon, dtype=level[names[0]].dtype)

    def conditions(name: str) -> Array:
        found = pushed(wiring.conditions, {name: identity}, {a: slopes[a][name] for a in slopes})
        return jnp.concatenate([found[condition] for condition in wiring.conditions])

    matrix = jnp.concatenate([conditions(name) for name in wiring.unknowns], 1)
    inverse, rows = jnp.linalg.inv(matrix), jnp.abs(matrix).max(1)
    singular = ~(jnp.abs(inverse * rows).max() < jnp.finfo(rows.dtype).eps ** -0.7)
    general: dict[str, dict[str, Matrix]] = {name: {} for name in wanted}
    with jax.default_matmul_precision("highest"):
        for shock in shocks:
            responses = jnp.split(inverse @ -conditions(shock), len(wiring.unknowns))
            unknowns = dict(zip(wiring.unknowns, responses, strict=True))
            moved = {a: by[shock] + sum(by[u] @ unknowns[u] for u in unknowns) for a, by in slopes.items()}
            for name, response in pushed(wanted, unknowns | {shock: identity}, moved).items():
                general[name][shock] = response
    return Linear(partial, general, inverse, singular)
