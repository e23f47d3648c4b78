"""The statistics that distributions and panels share."""

import abc
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict, Unpack

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from econjax.bellman.solution import Solution
from econjax.errors import ModelError, suggest, traced
from econjax.kernels.compiling import compiled
from econjax.model.inputs import Inputs
from econjax.model.plan import Plan
from econjax.model.spaces import Space, matches
from econjax.numerics.grids import count, numbers
from econjax.population import measures, profiles
from econjax.population.queries import Position, Query, Variable, as_query

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Sample(NamedTuple):
    """Variables and their weights at every age. The infinite horizon's distribution has one row."""

    values: list[Float[Array, "ages n"]]
    weights: Float[Array, "ages n"]
    smeared: bool
    """Whether the first variable is continuous, and its mass was split between nodes."""


class Among(TypedDict, total=False):
    """Whom a statistic covers.

    `by` is "age" (the default), None to pool all ages, a list of age groups such as
    `[range(25, 45), range(45, 65)]`, a discrete variable's name, or a tuple of these. Each adds an axis.
    `where` is a condition and `weight` a weight, each a variable's name or a function of variables.
    """

    by: Any
    where: Variable | None
    weight: Variable | None


class Grouping(NamedTuple):
    ages: tuple[tuple[int, ...], ...] | str | None
    """Groups of positions among the ages, "age" for one each, or None to pool them."""
    splits: tuple[str, ...]
    age_axis: int


class Request(NamedTuple):
    """One statistic. `queries` holds its `n` variables, then those that split people, then the weights."""

    measure: Callable[..., Array]
    queries: tuple[Query, ...]
    n: int
    grouping: Grouping


class Population(eqx.Module):
    """Statistics among the living. Each takes a variable's name or a function of variables, and `Among`.

    A group with nobody in it gives NaN.
    """

    solution: eqx.AbstractVar[Any]

    @abc.abstractmethod
    def _sample(self, queries: tuple[Query, ...]) -> Sample:
        """The weighted sample of some variables."""

    def _trusted(self, result: Array) -> Array:
        """`result`, or NaN if the population failed its checks; it refuses derivatives that miss a jump."""
        return result

    @property
    def ages(self) -> tuple[int, ...] | None:
        """The labels along the first axis of a statistic by age."""
        return self.solution.plan.ages

    def mean(self, name: Variable, **among: Unpack[Among]) -> Array:
        """The mean."""
        return self._measure(measures.mean, [name], among)

    def share(self, condition: Variable, **among: Unpack[Among]) -> Array:
        """The share of people for whom a condition, such as `lambda savings: savings < 1`, holds."""
        return self._measure(measures.mean, [condition], among)

    def variance(self, name: Variable, **among: Unpack[Among]) -> Array:
        """The variance in the population, with no correction for degrees of freedom."""
        return self._measure(measures.variance, [name], among)

    def std(self, name: Variable, **among: Unpack[Among]) -> Array:
        """The standard deviation."""
        return self._measure(measures.deviation, [name], among)

    def covariance(self, first: Variable, second: Variable, **among: Unpack[Among]) -> Array:
        """The covariance of two variables at the same age."""
        return self._measure(measures.covariance, [first, second], among)

    def correlation(self, first: Variable, second: Variable, **among: Unpack[Among]) -> Array:
        """The correlation of two variables at the same age."""
        return self._measure(measures.correlation, [first, second], among)

    def quantile(self, name: Variable, q: ArrayLike, **among: Unpack[Among]) -> Array:
        """The quantiles `q`, between 0 and 1, along a last axis if there are several."""
        return self._measure(measures.quantile, [name], among, _shares(q))

    def median(self, name: Variable, **among: Unpack[Among]) -> Array:
        """The median."""
        return self.quantile(name, 0.5, **among)

    def lorenz(self, name: Variable, q: ArrayLike, **among: Unpack[Among]) -> Array:
        """The share of the total held by the lowest share `q` of people."""
        return self._measure(measures.lorenz, [name], among, _shares(q))

    def top_share(self, name: Variable, q: ArrayLike, **among: Unpack[Among]) -> Array:
        """The share of the total held by the highest share `q` of people."""
        return 1 - self.lorenz(name, 1 - _shares(q), **among)

    def gini(self, name: Variable, **among: Unpack[Among]) -> Array:
        """The Gini coefficient: the mean absolute difference over twice the mean."""
        return self._measure(measures.gini, [name], among)

    def plot(
        self,
        name: Variable | None = None,
        *,
        age: Any = None,
        quantiles: ArrayLike | tuple[float, ...] = (0.1, 0.25, 0.5, 0.75, 0.9),
        where: Variable | None = None,
        ax: "Axes | None" = None,
        label: str | None = None,
    ) -> "Axes":
        """A variable's mean by age, with bands between `quantiles`. The default is the first stage's money.

        With `age`, one or a range, and for a stationary distribution, it is a histogram up to the 99.5th
        percentile. To compare populations, draw them on one `ax` and give each a `label`.
        """
        return profiles.plot(self, name, age, quantiles, ax, label, {"where": where})

    def _measure(
        self, measure: Callable[..., Array], variables: list[Variable], among: Among, *extra: Any
    ) -> Array:
        for key in among.keys() - Among.__annotations__.keys():
            raise ModelError(f"A statistic has no option `{key}`. {suggest(key, Among.__annotations__)}")
        grouping = as_grouping(among.get("by", "age"), self.ages)
        factors = [x for x in (among.get("where"), among.get("weight")) if x is not None]
        queries = tuple(map(as_query, [*variables, *grouping.splits, *factors]))
        return self._answer(Request(measure, queries, len(variables), grouping), extra)

    def _answer(self, request: Request, extra: tuple[Array, ...]) -> Array:
        return _answer(self, request, extra)

    def _statistic(self, request: Request, extra: tuple[Array, ...]) -> Array:
        return summarise(self.solution, request, weighted(request, self._sample(request.queries)), extra)


class Histories(Population):
    """A population whose members can be followed from one age to another."""

    def autocorrelation(self, name: Variable, lag: int = 1, **among: Unpack[Among]) -> Array:
        """The correlation of a variable at each age with itself `lag` periods later, among survivors."""
        query = as_query(name)
        return self._measure(measures.correlation, [query, query.later(self._lag(lag))], among)

    def transition_rates(
        self, name: Variable, lag: int = 1, *, classes: int | None = None, **among: Unpack[Among]
    ) -> Array:
        """P(value j after `lag` periods | value i now) among survivors, on two last axes i and j.

        `name` is a discrete state or choice. With `classes`, it is a function that gives a whole number
        from 0 to `classes` - 1, such as a condition or a wealth bracket.
        """
        if classes is not None:
            query, classes = as_query(name), count(classes, "`classes`")
        elif isinstance(name, str):
            query, classes = Position(name), finite_space(self.solution.plan, name).size
        else:
            raise ModelError("For a function's transition rates, give the number of `classes` that it has.")
        return self._measure(
            measures.transition_rates, [query, query.later(self._lag(lag))], among, np.arange(classes)
        )

    def _lag(self, lag: int) -> int:
        if not isinstance(lag, int | np.integer) or not 0 < lag < len(self.ages or ()):
            raise ModelError(
                f"`lag` is a number of periods from 1 to {len(self.ages or ()) - 1}, not {lag!r}."
            )
        return int(lag)


def _shares(q: ArrayLike) -> Array:
    shares = numbers(q, "`q`") * 1.0
    if not traced(shares) and not ((shares >= 0) & (shares <= 1)).all():
        raise ModelError(f"`q` is a share between 0 and 1, not {q}.")
    return shares


def as_grouping(by: Any, ages: tuple[int, ...] | None) -> Grouping:
    """Parse `by`."""
    parts = (
        []
        if by is None
        else list(by)
        if isinstance(by, tuple | list) and any(isinstance(p, str) for p in by)
        else [by]
    )
    splits = tuple(part for part in parts if isinstance(part, str) and part != "age")
    timing = [(k, part) for k, part in enumerate(parts) if not isinstance(part, str) or part == "age"]
    if not timing or (ages is None and isinstance(timing[0][1], str)):
        return Grouping(None, splits, 0)
    axis, groups = timing[0]
    if isinstance(groups, str):
        return Grouping("age", splits, axis)
    if (
        ages is None
        or not isinstance(groups, Iterable)
        or not all(isinstance(group, range | list) and group for group in groups)
    ):
        raise ModelError(
            "`by` takes age groups as ranges, such as `[range(25, 45), range(45, 65)]`, in a model with ages."
        )
    for age in (age for group in groups for age in group if not ages[0] <= age <= ages[-1]):
        raise ModelError(
            f"An age group holds age {age}, but the model's ages run from {ages[0]} to {ages[-1]}."
        )
    return Grouping(
        tuple(tuple(k for k, age in enumerate(ages) if age in group) for group in groups), splits, axis
    )


def finite_space(plan: Plan, name: str) -> Space:
    """The space of a discrete state or choice, by which to group people."""
    stage, _, bare = name.rpartition(".")
    known = {
        n: s
        for node in plan.nodes()
        if stage in ("", node.name)
        for n, s in node.spaces.items()
        if not s.continuous
    }
    if bare not in known:
        raise ModelError(
            f"`{name}` is not a discrete state or choice, so people cannot be grouped by it. "
            f"{suggest(bare, known)}"
        )
    return known[bare]


@compiled(1)
def _answer(people: Population, request: Request, extra: tuple[Array, ...]) -> Array:
    return people._trusted(people._statistic(request, extra))


def weighted(request: Request, sample: Sample) -> Sample:
    """The sample of a request's variables and splits, with its condition and weight applied."""
    values, weights, smeared = sample
    kept = request.n + len(request.grouping.splits)
    for factor in values[kept:]:
        weights = weights * jnp.where(weights == 0, 0, jnp.where(factor < 0, jnp.nan, factor))
    return Sample(values[:kept], weights, smeared)


def levels_of(solution: Solution, name: str, rows: Array) -> Array:
    """The values of a discrete variable, with a last axis over some positions among the ages."""
    inputs, space = Inputs(solution.plan, solution.parameters), finite_space(solution.plan, name)
    return jax.vmap(lambda k: inputs.at(k).space(space).points, out_axes=1)(rows)


def summarise(
    solution: Solution, request: Request, sample: Sample, extra: tuple[Array, ...], first: Any = 0
) -> Array:
    """A request's statistic in each of its groups, from a sample whose rows start at position `first`."""
    (measure, _, n, grouping), (values, weights, smeared) = request, sample
    measure = measures.smeared_quantile if smeared and measure is measures.quantile else measure

    def statistic(weights: Array, *columns: Array) -> Array:
        total = weights.sum()
        columns = tuple(jnp.where((weights != 0) | jnp.isfinite(x), x, 0).ravel() for x in columns)
        shares = jnp.where(total != 0, weights * (1 / jnp.where(total != 0, total, 1)), 1 / weights.size)
        result = measure(shares.ravel(), *columns, *extra)
        return jnp.where((total > 0) & ~jnp.isnan(sum(columns)).any(), result, jnp.nan)

    def split(weights: Array, depth: int) -> Array:
        if depth == len(grouping.splits):
            return _by_ages(statistic, grouping.ages, weights, *values[:n])
        return jax.lax.map(
            lambda level: split(weights * matches(values[n + depth], level[:, None]), depth + 1),
            levels_of(solution, grouping.splits[depth], first + jnp.arange(len(weights))),
        )

    result = split(weights, 0)
    return result if grouping.ages is None else jnp.moveaxis(result, len(grouping.splits), grouping.age_axis)


def _by_ages(statistic: Callable[..., Array], groups: Any, *arrays: Array) -> Array:
    if groups is None:
        return statistic(*arrays)
    if groups == "age":
        return jax.vmap(statistic)(*arrays)
    return jnp.stack([statistic(*(x[jnp.array(group)] for x in arrays)) for group in groups])
