"""Reading a solution at any state, by solving the stage again there."""

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from econjax.bellman.choosing import choose
from econjax.bellman.loops import room_for
from econjax.bellman.names import holders, refusing_derivatives, unknown
from econjax.bellman.person import NO_CHOICE, Person, Pick, follow, settle
from econjax.bellman.points import Points
from econjax.bellman.replay import Replay, follows_choice, over_options, variable
from econjax.errors import ModelError, listed, suggest, traced
from econjax.kernels.compiling import compiled
from econjax.model.graph import upstream
from econjax.model.inputs import Context
from econjax.model.node import Node
from econjax.model.plan import Plan
from econjax.model.scope import Place
from econjax.model.spaces import matches, position_of
from econjax.numerics.grids import numbers

if TYPE_CHECKING:
    from econjax.bellman.solution import Solution

States = dict[str, Array]
_BATCHES = (256, 4096, 2**14)
"""Off a second grid, EGM builds an endogenous grid for each point, so points go in batches."""


def evaluate(solution: "Solution", name: str, age: Any, given: Mapping[str, Any], odds: bool) -> Array:
    """A variable, or the probabilities of a choice, broadcast over `age` and the `given` states."""
    plan = solution.plan
    if age is None or plan.ages is None:
        position_of_age(plan, age)
    states = {key: numbers(value, f"`{key}`") for key, value in given.items()}
    ages = numbers(0 if age is None else age, "`age`")
    try:
        shape = np.broadcast_shapes(ages.shape, *(x.shape for x in states.values()))
    except ValueError:
        shapes = ", ".join(f"`{key}` {x.shape}" for key, x in {"age": ages, **states}.items())
        raise ModelError(f"These shapes do not broadcast together: {shapes}.") from None
    labels = plan.ages or (0,)
    if traced(ages):
        return _at_traced_ages(solution, name, jnp.broadcast_to(ages, shape), states, odds)
    for label in np.unique(ages) if plan.ages else ():
        position_of_age(plan, label)
    states = {key: (jnp if traced(x) else np).broadcast_to(x, shape).ravel() for key, x in states.items()}
    positions = np.searchsorted(labels, np.broadcast_to(ages, shape).ravel())
    groups = [np.flatnonzero(positions == position) for position in np.unique(positions)]
    if not groups:
        return jnp.zeros(shape, plan.dtype)
    parts = [
        _at_one_age(solution, name, int(positions[g[0]]), {k: x[g] for k, x in states.items()}, len(g), odds)
        for g in groups
    ]
    results = (jnp if traced(parts) else np).concatenate(parts)
    return jnp.asarray(results[np.argsort(np.concatenate(groups))].reshape(shape + results.shape[1:]))


def _at_traced_ages(
    solution: "Solution", name: str, ages: Array, states: Mapping[str, Any], odds: bool
) -> Array:
    plan = solution.plan

    def one(age: Array, states: dict[str, Array]) -> Array:
        labels, result = jnp.array(plan.ages), jnp.asarray(jnp.nan, plan.dtype)
        for k, segment in enumerate(plan.segments):
            for node in holders(plan, segment, name)[:1]:
                position = jnp.clip(
                    jnp.searchsorted(labels, age), segment.positions[0], segment.positions[-1]
                )
                read = {n: states[n][None] for n in _wanted(node, name, states)}
                found = _evaluate(
                    solution, _Request(k, node, name.rpartition(".")[2], odds, 1), position, read
                )[0][0]
                result = jnp.where(labels[position] == age, found, result)
        return result

    results = jax.vmap(one)(
        ages.ravel(), {key: jnp.broadcast_to(x, ages.shape).ravel() for key, x in states.items()}
    )
    return results.reshape(ages.shape + results.shape[1:])


def position_of_age(plan: Plan, age: Any) -> int:
    """The place of an age among the model's. The infinite horizon takes None."""
    if (age is None) != (plan.ages is None):
        raise ModelError(
            "The model has no ages, so leave `age` out." if age is not None else "Say at which `age`."
        )
    if plan.ages and age not in plan.ages:
        raise ModelError(f"The model has no age {age}. Its ages run from {plan.ages[0]} to {plan.ages[-1]}.")
    return plan.ages.index(age) if plan.ages else 0


def holder(plan: Plan, name: str, position: int) -> tuple[int, Node]:
    """The segment of an age, and the stage that `name` means there."""
    k = next(k for k, segment in enumerate(plan.segments) if position in segment.positions)
    if nodes := holders(plan, plan.segments[k], name):
        return k, nodes[0]
    if any(holders(plan, segment, name) for segment in plan.segments):
        raise ModelError(f"No stage that exists at age {(plan.ages or ())[position]} has `{name}`.")
    raise unknown(plan, name)


def placing(node: Node, name: str) -> list[str]:
    """The variables that place a person in a stage. A stage without states needs only those that it reads."""
    if not node.parent:
        return list(node.layout.states)
    reads = node.used | upstream(node.graph, [name.rpartition(".")[2]])
    return [n for n in node.inherited if n in reads and n not in node.layout.stage.variables]


def _wanted(node: Node, name: str, states: Mapping[str, Any]) -> list[str]:
    needed = placing(node, name) + [choice for choice in node.layout.tastes if choice in states]
    for key in states.keys() - {*needed, *node.inherited}:
        raise ModelError(
            f"`{name}` belongs to stage `{node.name}`, which has no state `{key}`. {suggest(key, needed)}"
        )
    if absent := [key for key in needed if key not in states]:
        raise ModelError(f"`{name}` belongs to stage `{node.name}`, so give {listed(absent)} too.")
    return needed


def _at_one_age(
    solution: "Solution", name: str, position: int, states: dict[str, Any], n: int, odds: bool
) -> Array:
    plan = solution.plan
    (k, node), bare = holder(plan, name, position), name.rpartition(".")[2]
    if odds and bare not in node.layout.finite | node.layout.tastes:
        raise ModelError(f"`{name}` is not a choice from a set or a grid, so it has no probabilities.")
    states = {key: states[key] for key in _wanted(node, name, states)}
    # Each size compiles the search again, which takes far longer than to pad a batch or to run a few.
    size = n if traced(states) else next((size for size in _BATCHES if 4 * size >= n), _BATCHES[-1])
    parts = []
    for start in range(0, n, size):
        batch = {
            key: x[np.minimum(np.arange(start, start + size), n - 1)].astype(plan.dtype)
            for key, x in states.items()
        }
        result, valid = _evaluate(solution, _Request(k, node, bare, odds, size), position, batch)
        for key, known in {} if traced(valid) else valid.items():
            if not np.all(np.asarray(known)):
                value = batch[key][np.argmin(np.asarray(known))]
                raise ModelError(
                    f"`{key}` = {value} is not among that state's values. Give the value, not its position."
                )
        parts.append(result)
    return (jnp if traced(parts) else np).concatenate(parts)[:n]


def placed(node: Node, context: Context, values: Mapping[str, Array]) -> tuple[Place, dict[str, Array]]:
    """People at `values`, with finite states put on their nodes, and whether each was close to one."""
    exact, index, valid = dict(values), {}, {}
    for name, x in values.items():
        if name in node.spaces and not node.spaces[name].continuous:
            space = context.space(node.spaces[name])
            index[name] = jax.vmap(functools.partial(position_of, space))(lax.stop_gradient(x))
            exact[name] = space.points[index[name]]
            valid[name] = matches(x, exact[name])
    return Place(exact, index), valid


class _Request(NamedTuple):
    """What is read, and for how many people. It keys the compiled code."""

    segment: int
    node: Node
    name: str
    odds: bool
    n: int

    @property
    def needs_search(self) -> bool:
        return self.odds or follows_choice(self.node, self.name)


def _evaluate(solution: "Solution", request: _Request, position: Any, states: States) -> tuple[Array, States]:
    """The search is compiled on its own, so that every variable of a stage shares it."""
    pick: Any = None
    if request.needs_search:
        free = {key: x for key, x in states.items() if key not in request.node.layout.tastes}
        pick = _search(solution, request._replace(name="", odds=False), position, free)
    return _read(solution, request, position, states, pick)


@compiled(1)
def _search(solution: "Solution", request: _Request, position: Any, states: States) -> Pick:
    context = Replay(solution).context(request.segment, position, request.node)
    points = Points.listed(placed(request.node, context, states)[0], request.n)
    return choose(request.node, context, points, solution.backend)[0]


@compiled(1)
def _read(
    solution: "Solution", request: _Request, position: Any, states: States, pick: Pick
) -> tuple[Array, States]:
    segment, node, name, odds, n = request
    replay = Replay(solution)
    context, live = replay.context(segment, position, node), jnp.ones((), bool)
    place, valid = placed(node, context, states)
    taken = {choice: place.index[choice] for choice in node.layout.tastes if choice in states}

    def at(place: Place, pick: Pick, taken: States) -> Array:
        if request.needs_search:
            pick = follow(node, context, place, _restricted(node, pick, taken), live, room_for(n))
            if odds:
                return probabilities(node, context, name, n, place, pick)
            if node.layout.tastes:
                pick = settle(node, context, place, pick, live, room_for(n), ("value",), True)[1]
        return variable(node, context, place, pick, name, n) * replay.known_at(position, node, name)

    result = Points.listed(Points.listed(place, n).without(taken), n).map(at, pick, taken)
    sound = functools.reduce(jnp.logical_and, valid.values(), jnp.full(n, solution.status == 0))
    result *= jnp.expand_dims(jnp.where(sound, 1, jnp.nan), range(1, result.ndim)).astype(context.plan.dtype)
    reads = set() if name == "value" else upstream(node.graph, [name], node.layout.choices)
    return refusing_derivatives(result, solution.parameters, sorted(reads & node.layout.finite.keys())), valid


def _restricted(node: Node, pick: Pick, taken: Mapping[str, Array]) -> Pick:
    """`pick` without the options that differ from the `taken` positions of choices with taste shocks."""
    sizes = [space.size for space in node.layout.tastes.values()]
    index = pick.index
    for choice, position in taken.items():
        along = np.indices(sizes)[list(node.layout.tastes).index(choice)].ravel()
        index = jnp.where(along == position, index, NO_CHOICE)
    return Pick(index, pick.peaks)


def probabilities(node: Node, context: Context, choice: str, n: int, place: Place, pick: Pick) -> Array:
    """The probability of each value of a choice from a set or a grid."""
    _, pick = settle(node, context, place, pick, jnp.ones((), bool), room_for(n), ("value",), True)
    taken = over_options(
        node, pick, lambda option: Person(node, context, place).picking(pick, option).index[choice]
    )
    weights = (
        (pick.index >= 0)[None].astype(context.plan.dtype)
        if pick.probabilities is None
        else pick.probabilities
    )
    shares = weights @ jax.nn.one_hot(taken, node.spaces[choice].size, dtype=weights.dtype)
    return jnp.where(weights.sum() > 0, shares, jnp.nan)
