"""What a method is given, and what it must return."""

import abc
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from econjax.bellman.kinks import meets_edges
from econjax.bellman.loops import idles, search_here
from econjax.bellman.person import NO_CHOICE, NOT_A_NUMBER, Person, Pick, no_pick
from econjax.bellman.points import Points
from econjax.kernels.backends import Backend
from econjax.kernels.indices import repeat, unravel
from econjax.kernels.search import search
from econjax.model.inputs import Context
from econjax.model.node import Node
from econjax.model.scope import Place
from econjax.numerics.peaks import Peak, attained
from econjax.numerics.selecting import either


@dataclasses.dataclass(frozen=True)
class Problem:
    """One stage's maximisation at many points. Nothing in it carries derivatives."""

    node: Node
    context: Context
    points: Points
    room: int
    backend: Backend | None = None
    nested: bool = False
    """Whether this runs inside the objective of another stage."""
    held: Pick | None = None
    """Where its index is not negative, a choice to keep, whose peak is only to be followed."""

    @property
    def choices(self) -> tuple[int, ...]:
        """The sizes of the choices from grids and sets."""
        return tuple(space.size for space in self.node.layout.finite.values())

    @property
    def edges(self) -> bool:
        """Whether a best continuous choice can sit on a kink or a constraint."""
        return meets_edges(self.node, self.context)

    @property
    def starts(self) -> tuple[Array, ...]:
        """For each `Interval`, the share of the peak that is held, or NaN. It is empty if none can be."""
        if self.held is None:
            return ()
        return tuple(jnp.where(self.held.index >= 0, peak.share, jnp.nan) for peak in self.held.peaks)

    def person(self, place: Place, room: int | None = None) -> Person:
        return Person(self.node, self.context, place, room=room or self.room)

    def objective(self, state: tuple[Array, ...], choice: tuple[Array, ...]) -> Array:
        """The objective at a position among the points, and a position on each axis of `choices`."""
        positions = dict(zip(self.node.layout.finite, choice, strict=True))
        return self.person(self.points.at(state), 1).choosing(positions).objective()

    def search(
        self, objective: Callable[..., Array], shape: tuple[int, ...], choices: tuple[int, ...]
    ) -> Any:
        """The best value and flat index over `choices` at each position in `shape`, on the back end."""
        if self.nested:
            return search_here(objective, shape, choices, self.node, self.context.plan)
        return search(objective, shape, choices, backend=self.backend)

    def fixing(self, flat: Array) -> "Problem":
        """The problem that is left once the choices from grids and sets are made, by their flat index."""
        positions = dict(zip(self.node.layout.finite, unravel(flat, self.choices), strict=True))
        chosen = self.person(Place({}, {})).choosing(positions)
        held = self.held and Pick(jnp.where(self.held.index == flat, flat, NO_CHOICE), self.held.peaks)
        return dataclasses.replace(self, points=self.points.adding(Place(chosen.known, positions)), held=held)

    def over_finite_choices(
        self, solve: Callable[["Problem"], tuple[tuple[Peak, ...], Array, Array]]
    ) -> tuple[Pick, Array]:
        """The best of `solve`'s (peaks, heights, doubts) over every combination of `choices`."""

        def attempt(problem: Problem, flat: Array) -> tuple[Pick, Array, Array]:
            peaks, height, doubt = solve(problem.fixing(flat))
            index = jnp.where(jnp.isnan(height), NOT_A_NUMBER, jnp.where(attained(height), flat, NO_CHOICE))
            if self.held:
                height = jnp.where(attained(height) & (self.held.index == flat), jnp.inf, height)
            return Pick(index, peaks), height, doubt

        def better(so_far: Any, pick: Pick, height: Array, doubt: Array) -> Any:
            wins = (height > so_far[1]) | jnp.isnan(height)
            return *either(wins, (pick, height), so_far[:2]), doubt | so_far[2]

        zeros, n = jnp.zeros(self.points.shape, self.context.plan.dtype), math.prod(self.choices)
        best = no_pick(self.node, zeros), zeros - jnp.inf, zeros != 0
        if n == 1:
            best = better(best, *attempt(self, jnp.int32(0)))
        elif n <= self.room and idles(n * self.points.size):
            shared = dataclasses.replace(self, room=self.room // n)
            picks, heights, doubts = jax.vmap(functools.partial(attempt, shared))(
                jnp.arange(n, dtype=jnp.int32)
            )
            first = jnp.argmax(heights, 0, keepdims=True)
            pick, height = jax.tree.map(lambda x: jnp.take_along_axis(x, first, 0)[0], (picks, heights))
            best = better(best, pick, height, doubts.any(0))
        else:
            best = repeat(n, lambda flat, so_far: better(so_far, *attempt(self, flat)), best)
        return best[0], best[2]


def found(value: Array, index: Array) -> Pick:
    """The `Pick` for the result of a search over the choices from grids and sets."""
    return Pick(
        jnp.where(jnp.isnan(value), NOT_A_NUMBER, jnp.where(value == -jnp.inf, NO_CHOICE, index)).astype(
            jnp.int32
        )
    )


class Method(eqx.Module):
    """A way to find a stage's maximum. Values, slopes and derivatives follow from where it is."""

    @abc.abstractmethod
    def maximise(self, problem: Problem) -> tuple[Pick, Bool[Array, "..."] | bool]:
        """The best choice at each of the problem's points, and where the method's assumption fails."""

    def check(self, node: Node) -> None:
        """Raise a `ModelError` if the method cannot serve this stage."""

    def describe(self, node: Node) -> str:
        """What `explain` prints."""
        return type(self).__name__

    def evaluations(self, node: Node) -> float:
        """Roughly how often the objective is evaluated for each state."""
        return node.alternatives

    def assumption(self, node: Node) -> str:
        """What failed, and the remedy, where `maximise` reports that its assumption fails."""
        return f"the assumption of {type(self).__name__} fails"
