"""A solution on its own grids, as a labelled data set."""

import functools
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
from econjax.model.graph import upstream
from econjax.model.node import Node
from econjax.model.plan import Plan
from econjax.model.spaces import Space


def to_xarray(solution: Solution) -> xr.Dataset:
    """See `Solution.to_xarray`. A name that an earlier stage has taken gets its stage as a prefix."""
    if traced(solution) or solution.status.ndim:
        raise ModelError("`to_xarray` takes one concrete solution. Under `jit` or `vmap`, use `evaluate`.")
    plan = solution.plan
    arrays, nodes = jax.device_get(_on_grids(solution))
    dataset = xr.Dataset(coords={"age": list(plan.ages)} if plan.ages else {})
    dimensions: dict[tuple[str, Space], str] = {}

    def dimension(stage: str, name: str, space: Space) -> str:
        if (name, space) not in dimensions:
            label = name if name not in dataset.variables else f"{stage}.{name}"
            dimensions[name, space] = f"{label}_node" if space.positions else label
            if space.positions:  # a grid that moves with age is a coordinate on (age, node)
                points = np.full((plan.n_ages, space.size), np.nan)
                points[list(space.positions)] = nodes[space.key]
                dataset.coords[label] = ("age", dimensions[name, space]), points
            else:
                dataset.coords[label] = nodes[space.key]
        return dimensions[name, space]

    for stage, layout in plan.layouts.items():
        parts = [
            (segment, found[stage])
            for segment, found in zip(plan.segments, arrays, strict=True)
            if stage in found
        ]
        dims = [dimension(stage, name, space) for name, space in layout.states.items()] if parts else []
        for name in dict.fromkeys(name for _, found in parts for name in found):
            choice = name.removesuffix("_probability")
            extra = (
                [dimension(stage, f"{choice}_option", layout.tastes[choice])]
                if choice != name and choice in layout.tastes
                else []
            )
            blocks = [(segment.positions, found[name]) for segment, found in parts if name in found]
            if (values := blocks[0][1]).ndim != 1 + len(dims) + len(extra):
                continue  # a function that returns a vector has no labels for it
            if len(values) < plan.n_ages:
                values = np.full((plan.n_ages, *values.shape[1:]), np.nan)
                for positions, block in blocks:
                    values[positions.start : positions.stop] = block
            values = values if solution.status == 0 else values * np.nan
            label = name if name not in dataset.variables and name not in _states(plan) else f"{stage}.{name}"
            label = name if name in layout.choices and name not in dataset.variables else label
            dataset[label] = (["age", *dims, *extra], values) if plan.ages else ([*dims, *extra], values[0])
    return dataset


def _states(plan: Plan) -> set[str]:
    return {name for layout in plan.layouts.values() for name in layout.states}


def _tabulated(plan: Plan, node: Node, reads: set[str]) -> bool:
    """Whether the following stages hold every variable whose expectation is among `reads`."""
    wanted = {name for name in node.expectable if f"expected_{name}" in reads}
    return all(wanted <= {*plan.channels[move.target.name]} for move in node.moves if move.target)


def _functions(plan: Plan, node: Node) -> list[str]:
    """The model's functions that read this stage's variables, and nothing that is absent or random."""
    known = {*node.primitives, *node.graph, *plan.parameter_names, "age"}
    names = []
    for name, _ in plan.model.functions:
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
            and reads & {*node.primitives} and _tabulated(plan, node, reads)
        ):
            names += [name] * (name not in node.random)
    return names


@jax.jit
def _on_grids(solution: Solution) -> tuple[list[dict[str, dict[str, Array]]], dict[str, Array]]:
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

    arrays = [
        {
            name: lax.map(functools.partial(stage_at, k, node), np.array(segment.positions))
            for name, node in segment.nodes.items()
        }
        for k, segment in enumerate(plan.segments)
    ]
    return arrays, {
        key: space.points for key, space in replay.inputs.spaces.items() if hasattr(space, "points")
    }
