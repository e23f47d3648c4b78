"""Where and when simulated people start: by draws, or from a table of observed people."""

import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from econjax.bellman.points import Points
from econjax.bellman.solution import Solution
from econjax.errors import ModelError, listed, suggest, traced
from econjax.model.inputs import Context, Inputs
from econjax.model.node import Node
from econjax.model.plan import Plan, Segment
from econjax.model.spaces import position_of
from econjax.numerics.grids import numbers
from econjax.population.chance import Luck, at_fixed_odds
from econjax.population.distributions import distribution
from econjax.population.initial import Initial, Outcomes, as_initial, first_stage, in_range
from econjax.population.lives import States
from econjax.population.types import immortal, permanent_types


class Start(NamedTuple):
    """States that are drawn, and states that a table gives for each person."""

    draws: Initial
    columns: dict[str, Array]
    positions: Int[Array, " rows"] | None
    """The position of each row's age among the model's, if the table has ages."""

    @property
    def rows(self) -> int | None:
        return next((len(x) for x in jax.tree.leaves((self.columns, self.positions))), None)

    def of(self, people: Array) -> "Start":
        """With one row for each of `people`, who take the table's rows in turn."""
        return Start(self.draws, *jax.tree.map(lambda x: x[people % len(x)], (self.columns, self.positions)))


def entrance(segment: Segment) -> Node:
    """The stage in which someone who joins at one of a segment's ages starts."""
    return next(iter(segment.nodes.values()))


def as_start(solution: Solution, initial: Any, limit: float) -> Start:
    """Check the `initial` of `simulate`."""
    plan = solution.plan
    known = {name for segment in plan.segments for name in entrance(segment).layout.states}
    known |= {"age"} if plan.ages else set()
    if "pandas" in sys.modules and isinstance(initial, sys.modules["pandas"].DataFrame):
        frame = initial.reset_index() if known & set(initial.index.names) - set(initial) else initial
        initial = {name: frame[name].to_numpy() for name in frame if name in known}
    if not isinstance(initial, Mapping | None):
        raise ModelError('`initial` must be a dictionary by state, such as {"cash": 1.0}, or a DataFrame.')
    given = dict(initial or {})
    columns = {
        name: numbers(given.pop(name), f"The column `{name}` of `initial`")
        for name, x in list(given.items())
        if isinstance(name, str)
        and (name == "age" or isinstance(x, list | range) or getattr(x, "ndim", 0) > 0)
    }
    for name in columns.keys() - known:
        raise ModelError(
            f"`initial` gives `{name}`, which is not a state that people start in. {suggest(name, known)}"
        )
    shapes = {x.shape for x in columns.values() if x.ndim}
    if len(shapes) > 1 or any(len(shape) > 1 or not shape[0] for shape in shapes):
        found = ", ".join(f"`{name}` {x.shape}" for name, x in columns.items())
        raise ModelError(
            f"The columns of `initial` must be flat, of one length and not empty, but are {found}."
        )
    positions = None
    if "age" in columns:
        positions = _positions(plan, np.broadcast_to(_concrete(columns.pop("age")), next(iter(shapes), (1,))))
    if not columns and immortal(plan):
        states = first_stage(plan).layout.states
        if given.keys() <= set(permanent_types(plan)) and states.keys() - given.keys():
            return Start({tuple(states): _stationary(solution, given, limit)}, {}, None)
    joining = {0} if positions is None else set(np.unique(positions).tolist())
    stages = [entrance(s) for s in plan.segments if joining.intersection(s.positions)]
    required = list(
        dict.fromkeys(name for stage in stages for name in stage.layout.states if name not in columns)
    )
    if absent := set(required) - first_stage(plan).layout.states.keys():
        raise ModelError(
            f"People who start at a later age need a column of `initial` for {listed(sorted(absent))}."
        )
    draws = as_initial(plan, given, required)
    if twice := [name for names in draws for name in names if name in columns]:
        raise ModelError(f"`initial` gives {listed(twice)} twice.")
    return Start(draws, {name: jnp.asarray(x, plan.dtype) for name, x in columns.items()}, positions)


def _concrete(ages: Any) -> np.ndarray:
    if traced(ages):
        raise ModelError("The `age` column of `initial` cannot be traced. Pass it as a NumPy array.")
    return ages


def _positions(plan: Plan, ages: np.ndarray) -> Array:
    labels = np.array(plan.ages)
    if len(odd := ages[~np.isin(ages, labels)]):
        raise ModelError(
            f"`initial` holds age {odd[0]}, but the model's ages run from {labels[0]} to {labels[-1]}."
        )
    return jnp.asarray(np.searchsorted(labels, ages), jnp.int32)


def _stationary(solution: Solution, types: Mapping[Any, Any], limit: float) -> Outcomes:
    states = first_stage(solution.plan).layout.states
    nodes = Points.product(Inputs(solution.plan, solution.parameters).at(0), states).flat(states).values
    mass = distribution(solution, types, max_off_grid=limit).mass().ravel()
    return Outcomes(jnp.stack([nodes[name] for name in states], 1).astype(mass.dtype), mass / mass.sum())


def starting(stage: Node, context: Context, start: Start, luck: Luck) -> tuple[States, dict[str, Array]]:
    """The states in which people would start, and whether each lies in its range."""
    values = dict(start.columns)
    for names, draw in start.draws.items():
        outcome = luck.outcome(f"initial {names}", draw.probabilities)
        outcome = at_fixed_odds(outcome, draw.probabilities, f"the initial {listed(names)}")
        values |= {name: column[outcome] for name, column in zip(names, draw.nodes.T, strict=True)}
    states, valid = {}, {}
    for name, space in stage.layout.states.items():
        x = values.get(name, jnp.full(luck.person.shape, jnp.nan, context.plan.dtype))
        valid[name] = in_range(stage, context, name, x)
        states[name] = x if space.continuous else jax.vmap(position_of, (None, 0))(context.space(space), x)
    return states, valid
