"""Where people start."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from econjax.errors import ModelError, capital, listed, suggest, traced
from econjax.model import spaces
from econjax.model.inputs import Context
from econjax.model.node import Node
from econjax.model.plan import Plan
from econjax.model.stage import shock_names
from econjax.numerics.grids import numbers
from econjax.numerics.processes import Markov, Shock, proper
from econjax.population.strays import outside


class Outcomes(NamedTuple):
    """A `Shock` whose arrays may stay on the host. To move each to the device would slow a small call."""

    nodes: Float[Array, "outcomes states"]
    probabilities: Float[Array, " outcomes"]


Initial = dict[tuple[str, ...], Outcomes]
"""Independent draws, each of one or more states."""


def first_stage(plan: Plan) -> Node:
    """The stage in which people are born."""
    return next(iter(plan.segments[0].nodes.values()))


def as_initial(plan: Plan, initial: Mapping[Any, Any] | None, required: list[str] | None = None) -> Initial:
    """Check `initial`, which must give the `required` states, or by default all of the first stage's."""
    if not isinstance(initial, Mapping | None):
        raise ModelError('`initial` must be a dictionary by state, such as {"cash": 1.0}.')
    stage, draws = first_stage(plan), {}
    states = stage.layout.states
    for key, given in (initial or {}).items():
        names = shock_names(key)
        for name in set(names) - states.keys():
            raise ModelError(
                f"`initial` gives `{name}`, which is not a state of stage `{stage.name}`. "
                f"{suggest(name, states)}"
            )
        draws[names] = _as_outcomes(given, f"the initial {listed(names)}", len(names), plan.dtype)
    named = [name for names in draws for name in names]
    if len(set(named)) < len(named):
        raise ModelError(f"`initial` gives a state twice, among {listed(named)}.")
    if absent := [name for name in (states if required is None else required) if name not in named]:
        raise ModelError(
            f"`initial` must give {listed(absent)}: a number, or an `ej.Shock(nodes, probabilities)`."
        )
    return draws


def _as_outcomes(given: Any, label: str, states: int, dtype: DTypeLike) -> Outcomes:
    if isinstance(given, Markov):
        raise ModelError(f"For {label}, pass `chain.stationary()` or another `ej.Shock`, not the chain.")
    xp: Any = jnp if traced(given) else np
    if isinstance(given, Shock):
        spaces.check_form(given, "shock", label, states)
        if xp is np:
            spaces.check_numbers(given, label)
        nodes, probabilities = given.nodes, given.probabilities
    else:
        nodes, probabilities = numbers(given, capital(label)), [1]
        if nodes.shape != (states,) * (states > 1) or (xp is np and not np.isfinite(nodes).all()):
            raise ModelError(
                f"{capital(label)} must be a finite number or an `ej.Shock(nodes, probabilities)`."
            )
    return Outcomes(xp.asarray(nodes, dtype).reshape(-1, states), xp.asarray(probabilities, dtype))


def in_range(stage: Node, context: Context, name: str, values: Array) -> Bool[Array, " n"]:
    """Whether each of `values` lies within a state's grid, or is one of its finite values."""
    space = context.space(stage.layout.states[name])
    if stage.layout.states[name].continuous:
        return ~jnp.logical_or(*outside(space.points, values))
    return spaces.matches(values, space.points[jax.vmap(spaces.position_of, (None, 0))(space, values)])


def valid_nodes(stage: Node, context: Context, initial: Initial) -> dict[str, Bool[Array, " nodes"]]:
    """For each state, which of its initial nodes are in range and have proper probabilities."""
    return {
        name: (in_range(stage, context, name, column) | (draw.probabilities == 0))
        & proper(draw.probabilities)
        for names, draw in initial.items()
        for name, column in zip(names, draw.nodes.T, strict=True)
    }


def raise_out_of_range(stage: Node, context: Context, name: str, value: Any) -> None:
    """The error for an initial value that a state cannot take."""
    points = np.asarray(context.space(stage.layout.states[name]).points)
    if stage.layout.states[name].continuous:
        problem = f"outside its grid, which runs from {points[0]:g} to {points[-1]:g}"
    else:
        problem = f"not one of its values, {np.round(points, 8).tolist()}. Give the value, not its position"
    raise ModelError(f"The initial `{name}` is {float(value):g}, which is {problem}.")


def check_nodes(stage: Node, context: Context, initial: Initial) -> None:
    """Raise if a concrete initial node is out of range."""
    valid = valid_nodes(stage, context, initial)
    for names, draw in initial.items():
        for name, column in zip(names, draw.nodes.T, strict=True):
            if not valid[name].all():
                raise_out_of_range(stage, context, name, column[jnp.argmin(valid[name])])
