"""A solution carried to finer grids, by solving each stage once more against the tables that it has."""

import functools

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from econjax.bellman.choosing import choose
from econjax.bellman.person import Pick
from econjax.bellman.points import Points
from econjax.bellman.replay import Replay
from econjax.bellman.size import refuse_if_too_large
from econjax.bellman.solution import Solution
from econjax.bellman.sweep import Solved, tabulate
from econjax.kernels.backends import Backend
from econjax.kernels.compiling import compiled
from econjax.model.inputs import Context, Inputs
from econjax.model.node import Node
from econjax.model.parameters import Parameters
from econjax.model.plan import Plan
from econjax.model.regridding import finer, regridded
from econjax.numerics.grids import count
from econjax.numerics.tables import Table


def finer_plan(plan: Plan, parameters: Parameters, factor: int) -> Plan:
    """The plan of the same model with `factor` cells for each cell of its states' grids."""
    key = ("refined", count(factor, "`refine`"))
    if key not in plan.memo:
        with jax.ensure_compile_time_eval():
            model = regridded(plan.model, functools.partial(finer, factor=key[1]))
        model.memo.update({name: plan.model.memo[name] for name in ("rules", "read")}, searched=plan.searched)
        fine = Plan(model, parameters, plan.names, plan.dtype)
        refuse_if_too_large(fine)
        plan.memo[key], fine.memo["refine"] = fine, key[1] * plan.memo.get("refine", 1)
    return plan.memo[key]


def solve_finely(
    node: Node, context: Context, fine: Context, backend: Backend | None, pick: Pick | None = None
) -> tuple[dict[str, Table], Pick]:
    """A stage solved at the nodes of a finer plan, looking ahead through the tables in `context`."""
    states = fine.plan.layouts[node.name].states
    grid = Points.product(fine, states)
    points = Points(grid.values, {n: None for n in states if not states[n].continuous}, grid.axes, grid.shape)
    return tabulate(node, context, points, pick or choose(node, context, points, backend)[0])


def refined(solution: Solution, factor: int) -> Solution:
    """`solution` on grids that have `factor` cells for each of its own."""
    return (
        solution
        if factor == 1
        else _refined(finer_plan(solution.plan, solution.parameters, factor), solution)
    )


@compiled(0, scatters=False)
def _refined(fine: Plan, solution: Solution) -> Solution:
    replay, inputs = Replay(solution), Inputs(fine, solution.parameters)

    def age(k: int, position: Array) -> dict[str, Solved]:
        return {
            name: Solved(
                *solve_finely(node, replay.context(k, position, node), inputs.at(position), solution.backend),
                replay.solved(k, position)[name].fault,
            )
            for name, node in solution.plan.segments[k].nodes.items()
        }

    history = tuple(
        lax.map(functools.partial(age, k), jnp.array(segment.positions))
        if fine.ages
        else age(k, jnp.asarray(0))
        for k, segment in enumerate(fine.segments)
    )
    return Solution(
        fine, solution.backend, solution.parameters, history, solution.convergence, solution.status
    )
