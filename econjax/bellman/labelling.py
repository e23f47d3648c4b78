"""A solution on its own grids, as a labelled data set."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
import xarray as xr
from jax import lax
from jaxtyping import Array

from econjax.bellman.evaluation import probabilities
from econjax.bellman.names import defines
from econjax.bellman.points import Points
from econjax.bellman.replay import Replay, variable
from econjax.bellman.solution import Solution
from econjax.errors import ModelError, traced
from econjax.kernels.compiling import compiled
from econjax.model.graph import upstream
from econjax.model.inputs import Inputs
from econjax.model.node import Node
from econjax.model.parameters import Parameters
from econjax.model.plan import Plan
from econjax.model.spaces import Space

Arrays = Sequence[Mapping[str, Mapping[str, Any]]]
"""For each segment and stage, some variables on the stage's states, with a first axis over ages."""


def to_xarray(solution: Solution) -> xr.Dataset:
    """See `Solution.to_xarray`."""
    if traced(solution) or solution.status.ndim:
        raise ModelError("`to_xarray` takes one concrete solution. Under `jit` or `vmap`, use `evaluate`.")
    dataset = labelled(solution, jax.device_get(_on_grids(solution)))
    return dataset if solution.status == 0 else dataset * np.nan


def labelled(solution: Solution, arrays: Arrays) -> xr.Dataset:
    """`arrays` by age and state. A name that an earlier stage has taken gets its stage as a prefix."""
    plan, nodes = solution.plan, nodes_of(solution)
    dataset = xr.Dataset(coords={"age": list(plan.ages)} if plan.ages else {})
    dimensions: dict[tuple[str, Space], str] = {}

    def dimension(stage: str, name: str, space: Space) -> str:
        if (name, space) not in dimensions:
            label = name if name not in dataset.variables else f"{stage}.{name}"
            dimensions[name, space] = add_axis(dataset, plan, label, space, nodes[space.key])
        return dimensions[name, space]

    for stage, layout in plan.layouts.items():
        variables = over_ages(
            [found.get(stage, {}) for found in arrays], [len(s.positions) for s in plan.segments]
        )
        dims = [dimension(stage, name, space) for name, space in layout.states.items()] if variables else []
        for name, values in variables.items():
            choice = name.removesuffix("_probability")
            extra = (
                [dimension(stage, f"{choice}_option", layout.tastes[choice])]
                if choice != name and choice in layout.tastes
                else []
            )
            if values.ndim != 1 + len(dims) + len(extra):
                continue  # a function that returns a vector has no labels for it
            label = name if name not in dataset.variables and name not in _states(plan) else f"{stage}.{name}"
            label = name if name in layout.choices and name not in dataset.variables else label
            dataset[label] = (["age", *dims, *extra], values) if plan.ages else ([*dims, *extra], values[0])
    return dataset


def add_axis(dataset: xr.Dataset, plan: Plan, label: str, space: Space, nodes: np.ndarray) -> str:
    """Give `dataset` a space as a coordinate, and return its dimension."""
    if not space.positions:
        dataset.coords[label] = nodes
        return label
    points = np.full((plan.n_ages, space.size), np.nan)  # a grid that moves is a coordinate on (age, node)
    points[list(space.positions)] = nodes
    dataset.coords[label] = ("age", f"{label}_node"), points
    return f"{label}_node"


def over_ages(
    blocks: Sequence[Mapping[str, Any]], lengths: Sequence[int], whole: Any = np.nan
) -> dict[str, np.ndarray]:
    """Each variable joined over runs of ages. Gaps hold NaN, or `whole` in integers and booleans."""
    joined = {}
    for name, like in {name: x for block in blocks for name, x in block.items()}.items():
        fill = np.nan if like.dtype.kind == "f" else whole
        dtype = np.result_type(like.dtype, fill)
        parts = [
            block[name] if name in block else np.full((n, *like.shape[1:]), fill, dtype)
            for block, n in zip(blocks, lengths, strict=True)
        ]
        joined[name] = np.concatenate(parts) if len(parts) > 1 else np.asarray(parts[0])
    return joined


def nodes_of(solution: Solution) -> dict[str, np.ndarray]:
    """The points of every space but the shocks, by its key."""
    return jax.device_get(_nodes(solution.plan, solution.parameters))


@compiled(0)
def _nodes(plan: Plan, parameters: Parameters) -> dict[str, Array]:
    spaces = Inputs(plan, parameters).spaces
    return {key: space.points for key, space in spaces.items() if hasattr(space, "points")}


def _states(plan: Plan) -> set[str]:
    return {name for layout in plan.layouts.values() for name in layout.states}


def _functions(plan: Plan, node: Node) -> list[str]:
    """The model's functions that read this stage's variables, and nothing that is absent or random."""
    known = {*node.primitives, *node.graph, *plan.parameter_names, "age"}
    names = []
    for name in node.functions:
        reads = upstream(node.graph, [name])
        required = {
            a
            for n in reads & node.rules.keys()
            for a in node.rules[n].arguments
            if a not in node.rules[n].optional
        }
        if (
            name in node.rules
            and defines(plan, node, name)
            and required <= known
            and reads & {*node.primitives}
        ):
            names += [name] * (name not in node.random)
    return names


@compiled()
def _on_grids(solution: Solution) -> Arrays:
    plan, replay = solution.plan, Replay(solution)

    def stage_at(k: int, node: Node, position: Array) -> dict[str, Array]:
        context, solved = replay.context(k, position, node), replay.solved(k, position)[node.name]
        points = Points.product(context, node.layout.states)

        def at(place: Any, pick: Any) -> dict[str, Array]:
            names = [*node.layout.choices, *_functions(plan, node)]
            found = {
                n: variable(node, context, place, pick, n, points.size) * replay.known_at(position, node, n)
                for n in names
            }
            return found | {
                f"{c}_probability": probabilities(node, context, c, points.size, place, pick)
                for c in node.layout.tastes
            }

        return {"value": solved.tables["value"].values} | points.map(at, solved.pick)

    return [
        {
            name: lax.map(functools.partial(stage_at, k, node), np.array(segment.positions))
            for name, node in segment.nodes.items()
        }
        for k, segment in enumerate(plan.segments)
    ]
