"""The search between the answers of neighbouring states."""

import math

import equinox as eqx
from jaxtyping import Array

from econjax.bellman.exhaustive import Exhaustive
from econjax.bellman.method import Problem, found
from econjax.bellman.person import Pick
from econjax.errors import ModelError, suggest
from econjax.kernels.search import monotone_search
from econjax.model.node import Node


class Monotone(Exhaustive):
    """For a grid `choice` that never falls as `state` rises, whatever the other states and choices.

    Each state searches only between its neighbours' answers. The assumption is checked by exhaustive
    search on a sample of states.
    """

    state: str = eqx.field(static=True, kw_only=True)
    choice: str = eqx.field(static=True, kw_only=True)

    def check(self, node: Node) -> None:
        layout = node.layout
        if layout.intervals:
            raise ModelError(f"`Monotone` searches grids, but `{layout.intervals[0]}` is an `Interval`.")
        for name, known, role in (
            (self.state, layout.states, "state"),
            (self.choice, layout.finite, "grid choice"),
        ):
            if name not in known:
                raise ModelError(
                    f"`Monotone` names `{name}`, which is not a {role} of stage `{node.name}`. "
                    f"{suggest(name, known)}"
                )

    def describe(self, node: Node) -> str:
        return f"Monotone, `{self.choice}` rising in `{self.state}`"

    def evaluations(self, node: Node) -> float:
        return node.alternatives / math.sqrt(max(node.layout.shape, default=1))

    def assumption(self, node: Node) -> str:
        return (
            f"`Monotone` assumes that the best `{self.choice}` never falls as `{self.state}` rises, but it "
            "does. Use `method=ej.Exhaustive()`"
        )

    def maximise(self, problem: Problem) -> tuple[Pick, Array | bool]:
        points = problem.points
        if not points.ascending:
            return super().maximise(problem)  # a list of people has no order to use
        axes = points.axes[self.state], list(problem.node.layout.finite).index(self.choice)
        value, index, violated = monotone_search(
            problem.objective, points.shape, problem.choices, *axes, backend=problem.backend
        )
        return found(value, index), violated
