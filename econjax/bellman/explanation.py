"""`explain`: how a model will be solved, and why."""

import math
from collections.abc import Mapping
from typing import Any

import jax
from jax.typing import DTypeLike

from econjax.bellman.choosing import method_of, problem_at
from econjax.bellman.exhaustive import Exhaustive
from econjax.bellman.loops import searches_within
from econjax.bellman.points import Points
from econjax.bellman.size import device_memory, in_bytes, stored_bytes, working_bytes
from econjax.bellman.smoothing import curvature_of, looking_ahead
from econjax.bellman.sweep import blank_tables
from econjax.kernels.backends import Backend
from econjax.kernels.search import select_backend
from econjax.model.inputs import Context, Inputs
from econjax.model.model import Model
from econjax.model.node import Node
from econjax.model.parameters import Parameters
from econjax.model.plan import prepare


def explain(
    model: Model,
    params: Mapping[str, Any] | None = None,
    *,
    backend: Backend | None = None,
    dtype: DTypeLike | None = None,
) -> None:
    """Print each stage's method, back end, work and memory, and why. Nothing is compiled or run."""
    plan, parameters = prepare(model, params, dtype)
    device = jax.local_devices()[0]
    interpolation = "smooth" if plan.smooth else "linear"
    lines = [
        f"Device: {device.device_kind}, {in_bytes(device_memory())}. {plan.dtype}, {interpolation} "
        "interpolation."
    ]

    def describe(parameters: Parameters) -> None:
        inputs = Inputs(plan, parameters)
        blank = blank_tables(plan, tuple(plan.layouts))
        for segment in plan.segments:
            first, last = (plan.ages[segment.positions[k]] if plan.ages else None for k in (0, -1))
            lines.append(
                "Infinite horizon:"
                if first is None
                else f"Age {first}:"
                if first == last
                else f"Ages {first} to {last}:"
            )
            for node in segment.nodes.values():
                context = looking_ahead(
                    node, inputs.at(segment.positions[0]), blank, blank, curvature_of(inputs)
                )
                lines.extend(_stage(node, context, len(segment.positions), backend))

    jax.eval_shape(describe, parameters)
    print("\n".join(lines))


def _stage(node: Node, context: Context, ages: int, backend: Backend | None) -> list[str]:
    plan, (method, why) = context.plan, method_of(node, context)
    states = math.prod(node.layout.shape)
    used, reason = "XLA", "there is nothing to search"
    searches = node.layout.finite or node.layout.intervals or searches_within(node, plan)
    if isinstance(method, Exhaustive) and searches:
        problem = problem_at(node, context, Points.product(context, node.layout.states), backend)
        if node.layout.intervals:
            problem = problem.fixing(jax.numpy.int32(0))
        chosen, reason = select_backend(*method.scan(problem), backend)
        used = type(chosen).__name__
    sizes = " x ".join(f"{space.size:,} {name}" for name, space in node.layout.states.items())
    work = ages * states * method.evaluations(node) * node.outcomes
    kept, working = in_bytes(ages * stored_bytes(plan, node)), in_bytes(working_bytes(plan, node))
    lines = [
        f"  Stage `{node.name}`: {states:,} states" + f" ({sizes})" * bool(sizes),
        f"    method:   {method.describe(node)}" + f" ({why})" * bool(node.layout.choices),
        f"    back end: {used} ({reason})",
        f"    work:     about {work:.2g} evaluations" + " a step" * (not plan.ages),
        f"    memory:   {kept} kept, about {working} more while solving",
    ]
    for child in list(node.family())[1:]:
        lines.append(
            f"  Stage `{child.name}`: solved where `{node.name}` lands; "
            f"{method_of(child, context)[0].describe(child)}"
        )
    return lines
