"""Putting a failed solve into words: what went wrong, where, and what to do."""

from collections.abc import Mapping
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from econjax.bellman import faults
from econjax.bellman.choosing import method_of
from econjax.bellman.culprits import nan_culprit
from econjax.bellman.egm import EGM
from econjax.bellman.person import Person
from econjax.bellman.points import Points
from econjax.bellman.replay import Replay
from econjax.bellman.solution import Solution
from econjax.errors import ModelError
from econjax.model.node import Node
from econjax.model.spaces import check_numbers
from econjax.numerics import fixed_point


class UnsuitedMethod(Exception):
    """EGM was chosen for a stage without being asked for, and its assumption fails.

    The model has been switched to a search there, so the caller should try again.
    """

    def __init__(self, stage: str):
        self.stage = stage


def in_words(values: Mapping[str, Any]) -> str:
    """Variables and their values, such as "assets = 0.5, health = 1"."""
    return ", ".join(f"{name} = {float(value):.6g}" for name, value in values.items())


def raise_fault(solution: Solution, tolerance: float) -> NoReturn:
    """Raise the error for a concrete solution whose status is not zero."""
    solution = jax.lax.stop_gradient(solution)
    plan, replay = solution.plan, Replay(solution)
    for name, value in solution.parameters.shared.items():
        if jnp.isnan(value).any():
            raise ModelError(f"The parameter `{name}` is NaN.")
    for space in plan.spaces:
        built = replay.inputs.spaces[space.key]
        for row, position in enumerate(space.positions or [None]):
            label = (
                space.label if position is None else f"{space.label}, at age {(plan.ages or ())[position]},"
            )
            check_numbers(
                built if position is None else jax.tree.map(lambda x, row=row: x[row], built), label
            )
    # A fault spreads to earlier ages and stages, so the latest one is the cause.
    for k, segment in reversed(list(enumerate(plan.segments))):
        found = {name: np.atleast_2d(solved.fault) for name, solved in solution.history[k].items()}
        for row in reversed(range(len(segment.positions))):
            for node in reversed(segment.nodes.values()):
                if found[node.name][row, 0]:
                    _raise_at(solution, replay, k, segment.positions[row], node, *found[node.name][row])
    assert solution.convergence is not None
    raise ModelError(_not_converged(solution.convergence, tolerance, plan.dtype))


def _raise_at(
    solution: Solution, replay: Replay, segment: int, position: int, node: Node, kind: int, flat: int
) -> None:
    plan = replay.plan
    if not plan.ages and kind == faults.NOT_A_NUMBER:
        # The tables of the failed step hold its NaN, which would be blamed on what reads them.
        replay.history = jax.tree.map(lambda x: jnp.where(jnp.isnan(x), 0, x).astype(x.dtype), replay.history)
    context = replay.context(segment, position, node)
    at = tuple(jnp.int32(i) for i in np.unravel_index(flat, node.layout.shape))
    place = Points.product(context, node.layout.states).at(at)
    where = f"stage `{node.name}`" + (f" at age {plan.ages[position]}" if plan.ages else "")
    where += f", where {in_words(place.values)}" if place.values else ""
    person = Person(node, context, place, room=2**16)
    if kind == faults.NOT_A_NUMBER:
        raise ModelError(f"In {where}: {nan_culprit(person, in_words)}")
    if kind == faults.OUT_OF_RANGE:
        raise ModelError(
            f"In {where}: utility is too close to the smallest or largest number that float32 can hold. Use "
            "float64, or measure money in units that keep consumption near 1."
        )
    if kind == faults.ASSUMPTION:
        method = method_of(node, context)[0]
        if isinstance(method, EGM) and node.layout.stage.method is None:
            plan.model.memo.update(searched=plan.searched | {node.name}, plans={})
            raise UnsuitedMethod(node.name)
        raise ModelError(f"In {where}: {method.assumption(node)}.")
    if solution.convergence is not None and solution.convergence.outcome == fixed_point.UNDISCOUNTED:
        return
    pick = jax.tree.map(lambda x: x[at], replay.solved(segment, position)[node.name].pick)
    name, below, _, landed = max(faults.bad_landings(person, pick), key=lambda test: bool(test[2]))
    to = "" if jnp.isnan(landed) else f" to {float(landed):.6g},"
    if below:
        raise ModelError(
            f"In {where}: the best choice takes `{name}`{to} below its grid, where values are only "
            f"extrapolated. Add the constraint that is missing, such as `feasible=lambda next_{name}: "
            f"next_{name} >= 0`, or extend the grid."
        )
    raise ModelError(
        f"In {where}: `{name}` moves{to} which is not one of its values. Check its law of motion."
    )


def _not_converged(report: fixed_point.Convergence, tolerance: float, dtype: Any) -> str:
    if report.outcome == fixed_point.NO_VALUE:
        return (
            "No state has a choice that can be kept up for ever. Check `feasible` and the bounds, and that "
            "the grid reaches the money that the worst run of shocks would use up."
        )
    discount = f"{float(report.discount):.8g}"
    causes = {
        fixed_point.UNDISCOUNTED: f"The future is discounted by {discount}, survival and growth included, so "
        "values are infinite and the linear system for them is singular. It must be below 1.",
        fixed_point.ROUNDING: f"With a discount of {discount} the linear system is so badly conditioned that "
        f"rounding in {dtype} alone gives an error of {float(report.error):.2g}. Use float64, or raise "
        "`tolerance`.",
        fixed_point.NOT_A_NUMBER: "Values became NaN, as they do when they grow without bound. Check the "
        "discount.",
    }
    cause = causes.get(
        int(report.outcome),
        "Likely causes are people so patient that they save off the top of a grid, a grid so coarse that "
        "choices cycle between two points, or too low a `max_steps`.",
    )
    return (
        f"The infinite horizon did not converge: the residual is {float(report.residual):.3g} after "
        f"{int(report.steps)} steps, for a tolerance of {tolerance:g}. {cause}"
    )
