"""The endogenous grid method (Carroll, 2006), with an upper envelope."""

import dataclasses
import functools
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from econjax.bellman.budget import Budget
from econjax.bellman.loops import room_for
from econjax.bellman.method import Method, Problem
from econjax.bellman.person import Person, Pick
from econjax.bellman.points import Points
from econjax.kernels.axes import read
from econjax.model.graph import upstream
from econjax.model.node import Node
from econjax.model.scope import Place
from econjax.numerics.envelope import Envelope
from econjax.numerics.peaks import Peak, attained, climb

_PROBES = np.array([1e-4, 1e-3, 0.01, 0.03, 0.06, 0.1, 0.2, 0.3, 0.45, 0.6, 0.8, 1.0])
"""The shares of the range of spending at which the reward's shape is examined."""


class EGM(Method):
    """For one `Interval` choice that splits a budget between a concave reward and the future.

    The first-order condition is inverted at each node of savings, in closed form for a power or log
    reward and by bisection for any other. The result is then polished on the stage's own objective.
    The structure is read from the functions, so the method takes no arguments.
    """

    budget: Budget | None = eqx.field(static=True, default=None, repr=False)

    def describe(self, node: Node) -> str:
        assert self.budget is not None
        return f"EGM, `{self.budget.spent}` against `{self.budget.saved}`"

    def evaluations(self, node: Node) -> float:
        return 10 * node.alternatives

    def assumption(self, node: Node) -> str:
        assert self.budget is not None
        return (
            f"`EGM` assumes that the reward is increasing and strictly concave in `{self.budget.spent}`, "
            f"and that more of it means less `{self.budget.saved}`, within `feasible` limits that compare "
            "numbers, but that does not hold. Use `method=ej.Exhaustive()`"
        )

    def maximise(self, problem: Problem) -> tuple[Pick, Array]:
        return problem.over_finite_choices(self._solve)

    def _solve(self, problem: Problem) -> tuple[tuple[Peak, ...], Array, Array]:
        budget, points, dtype = self.budget, problem.points, problem.context.plan.dtype
        assert budget is not None

        def ends(place: Place) -> tuple[tuple[Array, Array], ...]:
            people = [problem.person(place).within_bounds((jnp.asarray(s, dtype),)) for s in (0, 1)]
            return tuple(
                (people[0].real(name), people[1].real(name)) for name in (budget.spent, budget.saved)
            )

        spent, saved = points.map(ends)
        constrained = problem.node.layout.intervals[0] in upstream(
            problem.node.graph, problem.node.layout.conditions
        )
        nodes = self._nodes(problem, saved)
        rows, row_of = _rows(problem, budget)
        most = jnp.maximum(*spent).max()
        least = jnp.minimum(jnp.minimum(*spent).min(), 0)
        most = jnp.where(most > least, most, least + 1)
        row_problem = dataclasses.replace(problem, room=room_for(rows.size * len(nodes)))
        resources, price, rises, doubt = rows.map(
            functools.partial(_endogenous_row, row_problem, budget, nodes, least, most)
        )
        # One more node, far below, stands for saving less than the grid holds.
        drop = 2 * jnp.maximum(resources[..., 0] - least - price * nodes[0], 0) + price * (
            nodes[-1] - nodes[0]
        )
        envelope = Envelope(
            jnp.concatenate([(resources[..., 0] - drop)[..., None], resources], -1).reshape(rows.size, -1)
        )

        def decide(
            place: Place, row: Array, spent: tuple[Array, Array], saved: tuple[Array, Array]
        ) -> tuple[Peak, Array, Array]:
            row_price, width = read(price.ravel(), row), saved[1] - saved[0]

            def height(share: Array) -> Array:
                return problem.person(place).within_bounds((share,)).height()

            def cell(segment: Array) -> tuple[Array, Array]:
                top = read(nodes, segment)
                below = top - read(drop.ravel(), row) / row_price
                return jnp.where(segment == 0, below, read(nodes, jnp.maximum(segment - 1, 0))), top

            def share(segment: Array, along: Array) -> Array:
                lo, hi = cell(segment)
                more = hi - (1 - along) * (hi - lo) - saved[0]
                # With nothing to split, the slope of the value still depends on which use would come first.
                return jnp.where(
                    width == 0, (more > 0) == read(rises.ravel(), row), jnp.clip(more / width, 0, 1)
                )

            segment, along = envelope.best(
                row, spent[0] + row_price * saved[0], lambda *at: height(share(*at))
            )
            lo, hi = cell(jnp.maximum(segment, 1))
            peak, top = climb(height, share(segment, along), jnp.minimum((hi - lo) / jnp.abs(width), 1))
            doubted = read(doubt.ravel(), row) & attained(top)
            for trial in (0.01, 0.5, 0.99) if constrained else ():  # a condition with no slope to climb
                doubted |= (
                    (top > -jnp.inf)
                    & ~attained(top)
                    & problem.person(place).within_bounds((jnp.asarray(trial, dtype),)).feasible()
                )
            return peak, top, doubted

        peak, top, doubted = points.map(decide, row_of, spent, saved)
        return (peak,), top, doubted

    def _nodes(self, problem: Problem, saved: tuple[Array, Array]) -> Array:
        """The levels of saving at which the first-order condition is inverted."""
        assert self.budget is not None
        if self.budget.landing:
            move, name = self.budget.landing
            assert move.target is not None
            return problem.context.space(move.target.states[name], move.crosses).points
        states = problem.node.layout.states
        space = max(
            (s for n, s in states.items() if s.continuous and n not in self.budget.rows), key=lambda s: s.size
        )
        grid = problem.context.space(space).points
        lo, hi = jnp.minimum(*saved).min(), jnp.maximum(*saved).max()
        return lo + (grid - grid[0]) * (jnp.where(hi > lo, hi - lo, 1) / (grid[-1] - grid[0]))


def _rows(problem: Problem, budget: Budget) -> tuple[Points, Array]:
    """The points that have an endogenous grid of their own, and each of the problem's points' row."""
    points, layout = problem.points, problem.node.layout
    spaces = {name: layout.states[name] for name in budget.rows} | layout.tastes
    kept = sorted({points.axes[name] for name in spaces})
    on_product = all(points.axes[name] not in kept for name in layout.states if name not in spaces)
    if not on_product and spaces.keys() <= points.index.keys():
        # A list of people, who share the rows of the grid.
        row, index = jnp.zeros(points.size, jnp.int32), points.flat(spaces).index
        for name, space in spaces.items():
            row = row * space.size + index[name]
        return Points.product(problem.context, spaces).adding(points.along([]).without(spaces)), row.reshape(
            points.shape
        )
    # The other states only set the size of the budget, so any one value of them will do.
    rows = points.along(kept)
    return rows, lax.broadcast_in_dim(
        jnp.arange(rows.size, dtype=jnp.int32).reshape(rows.shape), points.shape, kept
    )


def _endogenous_row(
    problem: Problem, budget: Budget, nodes: Array, least: Array, most: Array, place: Place
) -> tuple[Array, Array, Array, Array]:
    """The budget at which each node is the best saving, and the price of saving.

    Also whether saving rises with the choice, and whether EGM's assumptions are in doubt.
    """
    choice = problem.node.layout.intervals[0]
    person = problem.person(place).given({choice: most})

    def response(name: str, to: str, at: Array) -> tuple[Array, Array]:
        def variable(x: Array) -> Array:
            return Person.given(person, {to: x}).real(name)

        return jax.jvp(variable, (at,), (jnp.ones_like(at),))

    saving = response(budget.saved, choice, most)[1]
    price = -response(budget.spent, choice, most)[1] / saving
    future, slopes = jax.vmap(functools.partial(response, "continuation", budget.saved))(nodes)
    # A jump in the future shows in its values only, so the steep cell lends its slope to its first node.
    secants = jnp.append(jnp.diff(future) / jnp.diff(nodes), 0)
    steep = (secants > 2 * jnp.maximum(slopes, jnp.roll(slopes, -1))) & jnp.isfinite(secants)
    wanted = jnp.where(future > -jnp.inf, jnp.where(steep, secants, slopes), jnp.inf) / price
    spent, concave = _inverse(lambda x: response("reward", budget.spent, x), wanted, least, most)
    return spent + price * nodes, price, saving > 0, ~(concave & (price > 0))


def _inverse(
    reward: Callable[[Array], tuple[Array, Array]], wanted: Array, least: Array, most: Array
) -> tuple[Array, Array]:
    """The spending at which the reward has each `wanted` slope, and whether it is increasing and concave."""
    probes = least + (most - least) * jnp.asarray(_PROBES, most.dtype)
    levels, slopes = jax.vmap(reward)(probes)
    defined = jnp.isfinite(levels)
    falls = (jnp.diff(slopes) < 0) | ((slopes[1:] == 0) & (slopes[:-1] == 0)) | ~(defined[1:] & defined[:-1])
    concave = falls.all() & ((slopes >= 0) | ~defined).all() & ((slopes > 0).any() | ~defined.any())

    def power_law(wanted: Array) -> Array:
        curvature = jnp.log(slopes[-6] / slopes[-1]) / jnp.log(probes[-1] / probes[-6])
        return most * jnp.exp(jnp.log(slopes[-1] / wanted) / curvature)

    misfit = jnp.abs(power_law(slopes) / probes - 1)
    is_power = ((misfit < float(jnp.finfo(most.dtype).eps) ** 0.5) | (probes <= 0)).all() & (probes[-6] > 0)

    def halve(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (bracket[0] + bracket[1]) / 2
        level, slope = jax.vmap(reward)(middle)
        enough = jnp.isfinite(level) & (slope < wanted)
        return jnp.where(enough, bracket[0], middle), jnp.where(enough, middle, bracket[1])

    bracket = jnp.full_like(wanted, least), jnp.full_like(wanted, 2 * most - least)
    halved, _ = lax.fori_loop(0, jnp.where(is_power, 0, 32), halve, bracket)
    return jnp.where(is_power, jnp.fmin(power_law(wanted), 1e3 * most), halved), concave
