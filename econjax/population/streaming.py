"""Statistics of more people than memory holds.

Each chunk adds to a few sums for every age and group. A small weighted sample with the same sums then
stands in for the people, and the usual statistics are taken of it.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from econjax.bellman.solution import Solution
from econjax.errors import ModelError
from econjax.kernels.compiling import compiled
from econjax.numerics.devices import keep_split, split_over
from econjax.population import measures
from econjax.population.panels import Panel
from econjax.population.statistics import Histories, Request, Sample, levels_of, summarise, weighted

PILOT = 1024
"""How many people set the scale of the histograms."""
_BINS, _REACH = 8192, 10.0
"""Bins are even in asinh((x - mean) / deviation), up to `_REACH` on either side."""
_RANKED = (measures.quantile, measures.lorenz, measures.gini)


class Tally(NamedTuple):
    """A request, and the number of bins that its sums take."""

    request: Request
    bins: int

    @classmethod
    def of(cls, request: Request, extra: tuple[Array, ...]) -> "Tally":
        if request.measure is measures.transition_rates:
            return cls(request, len(extra[0]) ** 2)
        # Every statistic of ranks can share one histogram.
        ranked = request.measure in _RANKED
        return cls(
            request._replace(
                measure=measures.gini
                if ranked
                else measures.mean
                if request.measure is measures.mean
                else measures.covariance
            ),
            _BINS if ranked else 1,
        )


class Streamed(Histories):
    """What the `statistics` of `simulate` is called with: it has a panel's statistics, but no people."""

    solution: Solution
    labels: tuple[int, ...] = eqx.field(static=True)
    answer: Callable[[Request, tuple[Array, ...]], Array] = eqx.field(static=True)

    @property
    def ages(self) -> tuple[int, ...]:
        return self.labels

    def _answer(self, request: Request, extra: tuple[Array, ...]) -> Array:
        return self.answer(request, extra)

    def __getitem__(self, name: Any) -> Any:
        return self._sample((name,))

    def _sample(self, queries: tuple[Any, ...]) -> Sample:
        raise ModelError(
            "Streaming keeps no people. Take statistics such as `people.mean(name)`, or leave `statistics` "
            "out."
        )


def wanted(
    statistics: Callable[[Histories], Any], solution: Solution, ages: tuple[int, ...]
) -> tuple[Tally, ...]:
    """The sums that a function of a population needs, from a call of it with made-up answers."""
    tallies: dict[Tally, None] = {}

    def note(request: Request, extra: tuple[Array, ...]) -> Array:
        tallies[Tally.of(request, extra)] = None
        column = jax.ShapeDtypeStruct((len(ages), 1), solution.plan.dtype)
        sample = Sample([column] * len(request.queries), column, False)  # type: ignore[arg-type, list-item]
        like = jax.eval_shape(
            lambda *args: summarise(args[0], request, args[1]._replace(smeared=False), args[2]),
            solution,
            sample,
            extra,
        )
        return jnp.full(like.shape, 0.5, like.dtype)

    statistics(Streamed(solution, ages, note))
    return tuple(tallies)


Scale = Float[Array, "2 variables ages 1"]
"""A centre and a unit for each variable, which keep sums of squares accurate and place the bins."""


@compiled(1)
def scales(panel: Panel, tallies: tuple[Tally, ...]) -> list[Scale]:
    """The mean and deviation among a panel's first people, or over all ages where an age has no spread."""
    records, numbers = jax.tree.map(lambda x: x[:, :PILOT], (panel.records, panel.numbers))
    pilot = lax.stop_gradient(dataclasses.replace(panel, records=records, numbers=numbers, devices=None))

    def moments(weights: Array, x: Array) -> Array:
        weights = jnp.where(jnp.isfinite(x), weights, 0)
        weights, x = weights / weights.sum(), jnp.where(weights > 0, x, 0)
        return jnp.stack([measures.mean(weights, x), measures.deviation(weights, x)])

    def scale(weights: Array, x: Array) -> Array:
        own, pooled = jax.vmap(moments, out_axes=1)(weights, x), moments(weights.ravel(), x.ravel())[:, None]
        for other in (pooled, jnp.stack([pooled[0], jnp.abs(pooled[0])]), jnp.array([[0], [1]], x.dtype)):
            centre = jnp.where(jnp.isnan(own[0]), other[0], own[0])
            own = jnp.stack([centre, jnp.where(own[1] > 1e-6 * jnp.abs(centre), own[1], other[1])])
        return own[..., None]

    samples = (weighted(tally.request, pilot._sample(tally.request.queries)) for tally in tallies)
    found = [
        jnp.stack([scale(sample.weights, x) for x in sample.values[: tally.request.n]], 1)
        for tally, sample in zip(tallies, samples, strict=True)
    ]
    return keep_split(panel.devices, found, None)


@compiled(1)
def sums(panel: Panel, tallies: tuple[Tally, ...], scales: list[Scale]) -> list[list[Array]]:
    """For each tally, its sums by age and cell: of the weight, and of the weight times each `_term`."""

    def on_device(records: Any, numbers: Array, rest: Panel, scales: list[Scale]) -> list[list[Array]]:
        own = dataclasses.replace(rest, records=records, numbers=numbers, devices=None)
        return [[x[:, None] for x in _sums(own, *entry)] for entry in zip(tallies, scales, strict=True)]

    rest = dataclasses.replace(panel, records=(), numbers=None)  # type: ignore[arg-type]
    parts = split_over(panel.devices, on_device, (panel.records, panel.numbers), (rest, scales), 1)
    return keep_split(panel.devices, jax.tree.map(lambda x: x.sum(1), parts), None)


def _sums(panel: Panel, tally: Tally, scale: Scale) -> list[Array]:
    (measure, _, n, grouping), (values, weights, _) = (
        tally.request,
        weighted(tally.request, panel._sample(tally.request.queries)),
    )
    cell, cells = jnp.zeros(weights.shape, jnp.int32), tally.bins
    for name, x in zip(grouping.splits, values[n:], strict=True):
        levels = levels_of(panel.solution, name, jnp.arange(len(weights)))
        cell, cells = (
            cell * len(levels) + jnp.abs(x - levels[..., None]).argmin(0).astype(jnp.int32),
            cells * len(levels),
        )
    gaps = [jnp.where(weights == 0, 0, x - centre) for x, centre in zip(values, scale[0], strict=False)]
    terms, cell = list(gaps), cell * tally.bins
    if measure is measures.covariance:
        terms += [gaps[0] ** 2, gaps[0] * gaps[-1], gaps[-1] ** 2][: 2 * n - 1]
    elif measure is measures.gini:
        along = jnp.arcsinh(lax.stop_gradient(gaps[0] / scale[1, 0]).astype(jnp.float32)) / _REACH
        cell += jnp.clip(((along + 1) * (_BINS / 2)).astype(jnp.int32), 0, _BINS - 1)
    elif measure is measures.transition_rates:
        classes = math.isqrt(tally.bins)
        before, after = (jnp.clip(x.astype(jnp.int32), 0, classes - 1) for x in values[:2])
        unclassed = (weights != 0) & ((before != values[0]) | (after != values[1]))
        cell, terms = cell + before * classes + after, [jnp.where(unclassed, jnp.nan, 0)]
    # Sums over many chunks need more digits than float32 has.
    terms = [x.astype(float) for x in (weights, *(weights * term for term in terms))]
    if cells == 1:
        return [x.sum(1, keepdims=True) for x in terms]
    return [jax.vmap(lambda x, cell: jnp.zeros(cells, x.dtype).at[cell].add(x))(x, cell) for x in terms]


def stand_in(solution: Solution, tally: Tally, scale: Scale, sums: list[Array]) -> Sample:
    """A weighted sample, with up to four points in each cell, that has the given sums."""
    (measure, _, n, grouping), weights = tally.request, sums[0]
    means = [x / jnp.where(weights == 0, 1, weights) for x in sums[1:]]
    levels = [levels_of(solution, name, jnp.arange(len(weights))) for name in grouping.splits]
    *positions, bins = np.indices([*map(len, levels), tally.bins]).reshape(len(levels) + 1, -1)
    splits = [values[position].T for values, position in zip(levels, positions, strict=True)]
    values = [x + centre for x, centre in zip(means[:n], scale[0], strict=False)]
    if measure is measures.transition_rates:
        values = [means[0] + x for x in divmod(bins, math.isqrt(tally.bins))]
    if measure is not measures.covariance:
        return Sample([*values, *splits], weights, False)
    first = _root(means[n] - means[0] ** 2)
    offsets = [[first, first, -first, -first]]
    if n == 2:
        shared = (means[3] - means[0] * means[1]) / jnp.where(first == 0, jnp.inf, first)
        own = _root(means[4] - means[1] ** 2 - shared**2)
        offsets.append([shared + own, shared - own, own - shared, -shared - own])
    values = [
        jnp.concatenate([x + step for step in steps], 1) for x, steps in zip(values, offsets, strict=True)
    ]
    return Sample([*values, *(jnp.tile(x, 4) for x in splits)], jnp.tile(weights, 4), False)


def _root(x: Array) -> Array:
    return jnp.where(x <= 0, 0, jnp.sqrt(jnp.where(x <= 0, 1, x)))


@compiled(1)
def answer(
    solution: Solution, request: Request, extra: tuple[Array, ...], scale: Scale, sums: list[Array]
) -> Array:
    """A statistic, from the sums of its tally."""
    sample = stand_in(solution, Tally.of(request, extra), scale, sums)
    return summarise(solution, request, sample, extra).astype(solution.plan.dtype)
