"""The search that assumes nothing: every choice from a grid, and a scan and polish of each `Interval`."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from econjax.bellman.method import Method, Problem, found
from econjax.bellman.person import Pick, height_of
from econjax.kernels.indices import unravel
from econjax.model.node import Node
from econjax.model.scope import Place
from econjax.numerics.grids import count
from econjax.numerics.peaks import Peak, as_peak, attained, climb_all
from econjax.numerics.selecting import either


class Exhaustive(Method):
    """Tries every choice, and assumes nothing.

    An `Interval` is scanned at `points` equally spaced points, and the two highest peaks of the scan
    are polished. The default is 64 points for one `Interval`, 24 each for two, and 8 each for more.
    A concave objective needs only 2.
    """

    points: int | None = eqx.field(static=True, default=None)

    def __check_init__(self) -> None:
        if self.points is not None:
            count(self.points, "`Exhaustive`", 2)

    def _scan_shape(self, node: Node) -> tuple[int, tuple[int, ...]]:
        """The number of pieces into which the first `Interval` is cut, and the points of one piece."""
        k = len(node.layout.intervals)
        n = self.points or {1: 64, 2: 24}.get(k, 8)
        pieces = min(max(n // 4, 2), 8)
        return pieces, (-(-n // pieces), *[n] * (k - 1))

    def describe(self, node: Node) -> str:
        if node.layout.intervals:
            return f"Exhaustive, a scan of {self._scan_points(node):,} points and a bracketed polish"
        return "Exhaustive" if node.layout.choices else "no choice"

    def _scan_points(self, node: Node) -> int:
        pieces, shape = self._scan_shape(node)
        return pieces * math.prod(shape)

    def evaluations(self, node: Node) -> float:
        k = len(node.layout.intervals)
        return node.alternatives * (self._scan_points(node) + 12**k if k else 1)

    def maximise(self, problem: Problem) -> tuple[Pick, Array | bool]:
        node = problem.node
        if node.layout.intervals:
            return problem.over_finite_choices(self._scan_and_polish)
        if node.layout.finite:
            return found(*problem.search(problem.objective, problem.points.shape, problem.choices)), False
        return found(problem.points.map(functools.partial(_possible, problem)), jnp.int32(0)), False

    def scan(self, problem: Problem) -> tuple[Callable[..., Array], tuple[int, ...], tuple[int, ...]]:
        """The objective, states and choices of the search that this method sends to the back end."""
        if not problem.node.layout.intervals:
            return problem.objective, problem.points.shape, problem.choices
        pieces, shape = self._scan_shape(problem.node)

        def height(state: tuple[Array, ...], choice: tuple[Array, ...]) -> Array:
            person = problem.person(problem.points.at(state[:-1]), 1)
            return person.within_bounds(self._shares(problem, state[-1], choice)).height()

        return height, (*problem.points.shape, pieces), shape

    def _shares(self, problem: Problem, piece: Array, choice: tuple[Array, ...]) -> tuple[Array, ...]:
        pieces, shape = self._scan_shape(problem.node)
        dtype = problem.context.plan.dtype
        # The ends are left to the polish: rounding can take consumption just below zero there.
        inset = float(jnp.finfo(dtype).eps) ** 0.6
        positions = zip(
            (piece * shape[0] + choice[0], *choice[1:]), (pieces * shape[0], *shape[1:]), strict=True
        )
        return tuple(inset + i.astype(dtype) * ((1 - 2 * inset) / (n - 1)) for i, n in positions)

    def _scan_and_polish(self, problem: Problem) -> tuple[tuple[Peak, ...], Array, Array]:
        heights, indices, moved = self._scanned(problem)
        peaks, top = self._polish(problem, moved, heights, indices)
        top, layout = jnp.where(jnp.isnan(heights).any(-1), jnp.nan, top), problem.node.layout

        def starved(place: Place) -> Array:
            wealth = jnp.abs(jnp.array([place.values[n] for n in _grids(problem)])).sum()
            return problem.person(place).cornered(wealth)[1]

        if len(peaks) == 1 and layout.additive:
            top = jnp.where(problem.points.map(starved), -jnp.inf, top)
        return peaks, top, jnp.zeros_like(moved)

    def _scanned(self, problem: Problem) -> tuple[Array, Array, Array]:
        """The height and position of each piece's best point, and which states were moved off a floor.

        With no savings every portfolio is as good as another, and with no cash every way to split it. Yet
        the slope of the value there needs the best one. So such states are scanned again, a hair higher.
        """
        points = problem.points
        on_floor = points.map(functools.partial(_on_floor, problem), light=True)

        def scan(last: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
            turn, heights, indices, moved = last
            values = _off_the_floor(problem, points.values, turn > 0)
            lifted = dataclasses.replace(problem, points=dataclasses.replace(points, values=values))
            new = lifted.search(*self.scan(lifted))
            heights, indices = either(moved, new, (heights, indices))
            return turn + 1, heights, indices, jnp.where(turn > 0, moved, on_floor & _level(heights))

        zeros = jnp.zeros((*points.shape, self._scan_shape(problem.node)[0]), problem.context.plan.dtype)
        none = jnp.int32(0), zeros, zeros.astype(jnp.int32), jnp.ones(points.shape, bool)
        return lax.while_loop(lambda last: (last[0] < 2) & last[3].any(), scan, none)[1:]

    def _polish(
        self, problem: Problem, moved: Array, heights: Array, indices: Array
    ) -> tuple[tuple[Peak, ...], Array]:
        """Climb from the scan's best point, and then from its rival, in one loop that compiles once."""
        pieces, shape = self._scan_shape(problem.node)
        best, rival = _two_peaks(heights, unravel(jnp.maximum(indices, 0), shape)[0], shape[0])
        radius = jnp.asarray(1 / (pieces * shape[0] - 1), heights.dtype)
        zeros = jnp.zeros(best.shape, heights.dtype)
        unheld = (zeros + jnp.nan,) * len(shape)
        held = problem.starts or unheld

        def climb(place: Place, piece: Array, indices: Array, given: Any, moved: Array) -> Any:
            starts = self._shares(problem, piece, unravel(jnp.maximum(indices[piece], 0), shape))
            starts = tuple(jnp.where(jnp.isnan(a), b, a) for a, b in zip(given, starts, strict=True))
            starts = tuple(jnp.where(piece < 0, jnp.nan, start) for start in starts)
            place = Place(_off_the_floor(problem, place.values, moved), place.index)
            height, args = height_of(problem.node, problem.room), (problem.context, place, None)
            peaks, top = climb_all(height, starts, radius, args, problem.edges)
            return peaks, jnp.where(piece < 0, -jnp.inf, top)

        def second(top: Array) -> Array:
            """A choice that is held has no rival, unless it has lost its value."""
            if problem.held is None:
                return rival
            return jnp.where(problem.held.index >= 0, jnp.where(attained(top), -1, best), rival)

        def attempt(last: tuple[Array, tuple[Peak, ...], Array]) -> tuple[Array, tuple[Peak, ...], Array]:
            turn, peaks, top = last
            piece, given = either(turn == 0, (best, held), (second(top), unheld))
            new = problem.points.map(climb, piece, indices, given, moved)
            peaks, top = either((turn == 0) | (new[1] > top), new, (peaks, top))
            return turn + 1, peaks, top

        none = jnp.int32(0), (as_peak(zeros),) * len(shape), zeros
        return lax.while_loop(lambda last: last[0] < 1 + (second(last[2]) >= 0).any(), attempt, none)[1:]


def _two_peaks(heights: Array, along: Array, length: int) -> tuple[Array, Array]:
    """The piece of a scan that holds its highest peak, and that of its second, or -1.

    `heights` has the highest point of each piece, which lies `along` the piece's `length`.
    """
    padded = jnp.pad(heights, [(0, 0)] * (heights.ndim - 1) + [(1, 1)], constant_values=-jnp.inf)
    on_slope = ((along == 0) & (padded[..., :-2] >= heights)) | (
        (along == length - 1) & (padded[..., 2:] > heights)
    )
    best = jnp.argmax(heights, -1)
    is_best = jnp.arange(heights.shape[-1]) == best[..., None]
    rivals = jnp.where(on_slope | ~attained(heights) | is_best, -jnp.inf, heights)
    return best, jnp.where(rivals.max(-1) > -jnp.inf, jnp.argmax(rivals, -1), -1)


def _level(heights: Array) -> Array:
    """Whether the pieces of a scan that have a value are several, and differ only by rounding."""
    top, known = heights.max(-1), attained(heights)
    spread = top - jnp.where(known, heights, jnp.inf).min(-1)
    return (known.sum(-1) > 1) & (spread <= jnp.finfo(top.dtype).eps ** 0.8 * jnp.abs(top))


def _grids(problem: Problem) -> dict[str, Array]:
    states = problem.node.layout.states
    return {name: problem.context.space(space).points for name, space in states.items() if space.continuous}


def _on_floor(problem: Problem, place: Place) -> Array:
    return jnp.array([False, *(place.values[name] == x[0] for name, x in _grids(problem).items())]).any()


def _off_the_floor(problem: Problem, values: dict[str, Array], wanted: Array) -> dict[str, Array]:
    """`values`, with the states that are on a grid's first node a hair above it, if that is `wanted`."""
    values = dict(values)
    for name, points in _grids(problem).items():
        hair = (points[1] - points[0]) * float(jnp.finfo(points.dtype).eps) ** 0.5
        values[name] = jnp.where(wanted & (values[name] == points[0]), points[0] + hair, values[name])
    return values


def _possible(problem: Problem, place: Place) -> Array:
    """The objective, or only as much of it as it takes to tell whether it is finite."""
    person = problem.person(place)
    if problem.node.layout.additive:  # the continuation is safe to evaluate even where it is -inf
        return jnp.where(person.feasible(), person.real("reward"), -jnp.inf)
    return person.objective()
