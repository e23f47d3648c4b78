"""`euler_errors`: how far a solution's continuous choices are from optimal, between the nodes."""

import functools
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from econjax.bellman.choosing import method_of
from econjax.bellman.egm import EGM
from econjax.bellman.person import Person, Pick
from econjax.bellman.points import Points
from econjax.bellman.refining import refined
from econjax.bellman.replay import Replay, over_options
from econjax.bellman.solution import Solution
from econjax.bellman.sweep import sweep
from econjax.display.plots import plot_errors
from econjax.display.tables import Summarised, Summary, unreadable
from econjax.errors import ModelError, suggest
from econjax.kernels.compiling import compiled
from econjax.model.inputs import Context
from econjax.model.node import Node
from econjax.model.scope import Place

if TYPE_CHECKING:
    import xarray
    from matplotlib.axes import Axes


class EulerErrors(Summarised):
    """The error of each continuous choice, by age, at the middle of every cell of the grids.

    It is NaN where there is no feasible choice, and at ages when the stage does not exist.
    """

    errors: dict[str, Float[Array, "ages *cells"]]
    """By choice. A name that an earlier stage has taken gets its stage as a prefix."""
    states: dict[str, dict[str, Float[Array, "ages cells"]]]
    """For each choice, the states at which it was tested."""
    ages: tuple[int, ...] | None = eqx.field(static=True)
    dimensions: dict[str, tuple[str, ...]] = eqx.field(static=True)

    def _all(self) -> Array:
        return jnp.concatenate([x.ravel() for x in self.errors.values()])

    def max(self) -> Array:
        """The largest error."""
        return jnp.nanmax(self._all())

    def mean(self) -> Array:
        """The mean error over ages and cells, unweighted."""
        return jnp.nanmean(self._all())

    def to_xarray(self) -> "xarray.Dataset":
        """The errors, labelled by age and state. A grid that moves with age is a coordinate on both."""
        import xarray as xr

        dataset = xr.Dataset(coords={"age": list(self.ages or [0])})
        for choice, errors in self.errors.items():
            dims = []
            for name in self.dimensions[choice]:
                points = np.asarray(self.states[choice][name])
                rows = np.unique(points[~np.isnan(points).any(1)], axis=0)
                taken = name in dataset.coords and not np.array_equal(dataset[name], rows[0])
                label = f"{choice}.{name}" if taken else name
                dims.append(label if len(rows) == 1 else f"{label}_node")
                dataset.coords[label] = rows[0] if len(rows) == 1 else (("age", dims[-1]), points)
            dataset[choice] = ["age", *dims], np.asarray(errors)
        return dataset if self.ages else dataset.isel(age=0, drop=True)

    def plot(
        self, choice: str | None = None, *, along: str | None = None, ax: "Axes | None" = None
    ) -> "Axes":
        """A choice's largest and mean error `along` a state or `"age"`. The default is its longest grid."""
        if reason := self._unreadable():
            raise ModelError(f"`plot` takes the errors of one concrete solution, but these are {reason}.")
        if (choice := choice or next(iter(self.errors))) not in self.errors:
            raise ModelError(f"There is no continuous choice `{choice}`. {suggest(choice, self.errors)}")
        errors = self.to_xarray()[choice]
        dims = dict(zip([*["age"] * bool(self.ages), *self.dimensions[choice]], errors.dims, strict=True))
        along = along or max(self.dimensions[choice] or dims, key=lambda name: errors.sizes[dims[name]])
        if along not in dims:
            raise ModelError(f"`{choice}` has no state `{along}`. {suggest(along, dims)}")
        return plot_errors(errors, str(dims[along]), ax)

    def _unreadable(self) -> str:
        choice, errors = next(iter(self.errors.items()))
        return unreadable(self, np.shape(errors)[: -1 - len(self.dimensions[choice])])

    def _summary(self) -> Summary:
        if reason := self._unreadable():
            return Summary(f"Euler errors ({reason})")
        rows = [[name, f"{jnp.nanmean(x):.1e}", f"{jnp.nanmax(x):.1e}"] for name, x in self.errors.items()]
        return Summary("Euler errors", [["choice", "mean", "largest"], *rows])


def euler_errors(solution: Solution) -> EulerErrors:
    """By how much each continuous choice misses its optimality condition, off the grid.

    A solution chooses against interpolated values. The test solves that condition again, against the
    choices that the solution itself makes at the next age, and takes the difference. It is relative to
    consumption where the stage has a budget constraint, and otherwise to the width of the `Interval`.
    Constraints, shocks and discrete choices need no special care.
    """
    plan = solution.plan
    if not any(node.layout.intervals for segment in plan.segments for node in segment.nodes.values()):
        raise ModelError(
            "Euler errors need an `Interval` choice in a stage with states. Use `ej.check_grids`."
        )
    grids = max(sum(space.continuous for space in layout.states.values()) for layout in plan.layouts.values())
    factor = 4 if grids == 1 else 2
    found = _errors(refined(lax.stop_gradient(solution), factor), factor)
    errors, states, dimensions = {}, {}, {}
    for stage, layout in plan.layouts.items():
        for choice in layout.intervals if stage in found else ():
            name = f"{stage}.{choice}" if choice in errors else choice
            errors[name], states[name], dimensions[name] = (
                found[stage][0][choice],
                found[stage][1],
                tuple(layout.states),
            )
    return EulerErrors(errors, states, plan.ages, dimensions)


def _gaps(node: Node, context: Context, place: Place, pick: Pick, again: Pick) -> dict[str, Array]:
    method = method_of(node, context)[0]

    def under(option: Array | None) -> dict[str, Array]:
        if isinstance(method, EGM) and method.budget:
            before, after = (
                Person(node, context, place).picking(p, option)[method.budget.spent] for p in (pick, again)
            )
            return {node.layout.intervals[0]: jnp.where(after == before, 0, jnp.abs(after / before - 1))}
        gaps = (jnp.abs(a.share - b.share) for a, b in zip(pick.peaks, again.peaks, strict=True))
        return {
            name: gap if option is None else gap[option]
            for name, gap in zip(node.layout.intervals, gaps, strict=True)
        }

    weights = (pick.index >= 0)[None] if pick.probabilities is None else pick.probabilities
    gaps = over_options(node, pick, under)
    return {
        name: jnp.where(weights > 0, weights * gap, 0).sum() / weights.sum() for name, gap in gaps.items()
    }


@compiled(1)
def _errors(fine: Solution, factor: int) -> dict[str, Any]:
    plan, replay = fine.plan, Replay(fine)

    def age(k: int, position: Array) -> dict[str, Any]:
        solved, found = replay.solved(k, position), {}
        again = sweep(
            plan.segments[k],
            replay.inputs.at(position),
            replay.later(k, position),
            replay.curvature,
            fine.backend,
        )
        for name, node in plan.segments[k].nodes.items():
            if node.layout.intervals:
                context, states = replay.context(k, position, node), node.layout.states
                points = Points.product(context, states)
                gaps = points.map(
                    functools.partial(_gaps, node, context), solved[name].pick, again[name].pick
                )
                middles = {
                    n: slice(factor // 2, None, factor) if s.continuous else slice(None)
                    for n, s in states.items()
                }
                poison = jnp.where(fine.status == 0, 1, jnp.nan)
                found[name] = (
                    {choice: gap[tuple(middles.values())] * poison for choice, gap in gaps.items()},
                    {n: points.values[n][middle] * 1.0 for n, middle in middles.items()},
                )
        return found

    results: dict[str, Any] = {}
    for k, segment in enumerate(plan.segments):
        ages = slice(segment.positions.start, segment.positions.stop)
        for name, block in lax.map(functools.partial(age, k), jnp.array(segment.positions)).items():
            whole = results.get(name) or jax.tree.map(
                lambda x: jnp.full((plan.n_ages, *x.shape[1:]), jnp.nan, x.dtype), block
            )
            results[name] = jax.tree.map(lambda whole, x, ages=ages: whole.at[ages].set(x), whole, block)
    return results
