"""Which method serves each stage, and running it."""

import dataclasses

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from econjax.bellman.budget import find_budget
from econjax.bellman.egm import EGM
from econjax.bellman.exhaustive import Exhaustive
from econjax.bellman.loops import room_for
from econjax.bellman.method import Method, Problem
from econjax.bellman.person import Pick, n_options
from econjax.bellman.points import Points
from econjax.errors import ModelError
from econjax.kernels.backends import Backend
from econjax.kernels.indices import unravel
from econjax.model.inputs import Context
from econjax.model.node import Node
from econjax.model.scope import Place


def method_of(node: Node, context: Context) -> tuple[Method, str]:
    """The method for a stage, and why."""
    key = ("method", node)
    if key not in context.plan.memo:
        context.plan.memo[key] = _decide(node, context)
    return context.plan.memo[key]


def _decide(node: Node, context: Context) -> tuple[Method, str]:
    method = node.layout.stage.method
    if not isinstance(method, Method | None):
        example = f"{method.__name__}(...)" if isinstance(method, type) else "Exhaustive()"
        raise ModelError(
            f"The method of stage `{node.name}` must be an object such as `{example}`, not {method!r}."
        )
    if method is not None and not isinstance(method, EGM):
        method.check(node)
        return method, "as the stage asks"
    if method is None and not node.layout.intervals:
        return Exhaustive(), "it assumes nothing"
    if method is None and node.name in context.plan.searched:
        return Exhaustive(), "EGM found that the reward is not increasing and concave"
    if context.plan.n_ages > 1 and node.layout.intervals and not node.parent and _ends_life(node):
        return Exhaustive(), "nothing follows this age"
    budget = "the stage has no states" if not node.layout.states else find_budget(node, context)
    if not isinstance(budget, str):
        return EGM(budget), "as the stage asks" if method else "the functions show a budget constraint"
    if method is not None:
        raise ModelError(
            f"Stage `{node.name}` cannot use `EGM`: {budget}. Leave `method` out to search instead."
        )
    return Exhaustive(), f"EGM does not apply, as {budget}"


def _ends_life(node: Node) -> bool:
    return all(move.target is None for move in node.moves)


def problem_at(
    node: Node, context: Context, points: Points, backend: Backend | None, room: int | None = None
) -> Problem:
    """The maximisation at `points`, with one more axis for the options of any taste shocks."""
    context, points = lax.stop_gradient((context, points))
    if tastes := node.layout.tastes:
        n = n_options(node)
        positions = dict(
            zip(
                tastes,
                unravel(jnp.arange(n, dtype=jnp.int32), tuple(s.size for s in tastes.values())),
                strict=True,
            )
        )
        points = points.adding(
            Place({t: context.space(tastes[t]).points[i] for t, i in positions.items()}, positions), n
        )
    return Problem(node, context, points, room or room_for(points.size), backend)


def choose(
    node: Node, context: Context, points: Points, backend: Backend | None, held: Pick | None = None
) -> tuple[Pick, Array]:
    """The best choice at each point, unless one is `held`, and where the method's assumption fails."""
    problem = dataclasses.replace(problem_at(node, context, points, backend), held=held)
    pick, doubt = method_of(node, context)[0].maximise(problem)
    if held and not held.peaks:
        pick = Pick(jnp.where((held.index >= 0) & (pick.index >= 0), held.index, pick.index))
    doubt = jnp.broadcast_to(doubt, problem.points.shape)
    return pick, doubt.any(-1) if node.layout.tastes else doubt


def choose_here(node: Node, context: Context, place: Place, room: int) -> Pick:
    """The best choice for one person, in a stage that has no table."""
    problem = problem_at(node, context, Points.listed(place, None), None, room)
    return method_of(node, context)[0].maximise(dataclasses.replace(problem, nested=True))[0]
