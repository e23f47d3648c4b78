"""The economy linearised in the space of paths, around a stationary equilibrium."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from econjax.errors import JumpError, ModelError, listed, traced
from econjax.markets.equilibria import Equilibrium
from econjax.markets.fake_news import Matrix, fake_news
from econjax.markets.wiring import Dates, Group, Values
from econjax.model.graph import upstream


class Linear(NamedTuple):
    households: dict[str, dict[str, Matrix]]
    slopes: dict[str, Float[Array, "t names s"]]
    """The derivative of each variable that moves in the paths of the unknowns, and then of the shocks."""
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


def linearised(steady: Equilibrium, shocks: tuple[str, ...], wanted: Sequence[str], horizon: int) -> Linear:
    """The derivatives of the `wanted` variables, and the inverse of the conditions' in the unknowns."""
    wiring, names = steady.wiring, [*steady.wiring.unknowns, *shocks]
    dates = Dates(horizon, wiring.moved_by(shocks), steady.values, steady.values)
    moved, needed = wiring.downstream(names), upstream(wiring.graph, wanted)
    partial: dict[str, dict[str, Matrix]] = {}
    for group in wiring.groups.values():
        inputs = [name for name in dict.fromkeys(wiring.graph[group.key]) if name in moved]
        if inputs and (outputs := [name for name in group.aggregates if name in needed]):
            partial |= fake_news(group, steady.groups[group.name], steady.values, inputs, outputs, horizon)

    def households(group: Group, values: Values) -> Values:
        def path(name: str) -> Array:
            effects = (
                jnp.dot(matrix, values[x] - steady[x], precision="highest")
                for x, matrix in partial.get(name, {}).items()
            )
            return sum(effects, dates.constant(steady[name]))

        return {name: path(name) for name in group.aggregates}

    def evaluate(paths: Array) -> Values:
        values = wiring.evaluate(
            steady.numbers.shared | dict(zip(names, paths, strict=True)), households, dates
        )
        return {name: dates.path(name, values[name]).astype(paths.dtype) for name in wanted}

    slopes = jax.jacfwd(evaluate)(jnp.stack([dates.constant(steady[name]) for name in names]))
    n = len(wiring.unknowns)
    matrix = jnp.concatenate([slopes[name][:, :n] for name in wiring.conditions]).reshape(n * horizon, -1)
    inverse, rows = jnp.linalg.inv(matrix), jnp.abs(matrix).max(1)
    singular = ~(jnp.abs(inverse * rows).max() < jnp.finfo(rows.dtype).eps ** -0.7)
    return Linear(partial, slopes, inverse, singular)
