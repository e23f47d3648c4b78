"""The people who are alive at one date of a transition."""

import jax
from jax import lax
from jaxtyping import Array

from econjax.bellman.solution import Solution
from econjax.kernels.compiling import compiled
from econjax.markets.cohorts import Ahead, BySegment, Date, decisions_of
from econjax.population.distributions import Distribution
from econjax.population.queries import Query
from econjax.population.statistics import Sample


class CrossSection(Distribution):
    """A `Distribution` whose ages are different cohorts, each looking ahead to the next date's prices."""

    date: Date
    ahead: Ahead

    def _sample(self, queries: tuple[Query, ...]) -> Sample:
        like = super()._sample(queries)  # right in all but what looks ahead
        blocks = self.date.each_cohort(
            lambda cohort, within: cohort.sample(queries, within),
            self.ahead,
            decisions_of(self.solution),
            self.masses,
        )

        def stacked(padded: Array, *parts: Array) -> Array:
            for segment, x in zip(self.plan.segments, parts, strict=True):
                padded = lax.dynamic_update_slice(padded, x, (segment.positions.start, 0))
            return padded

        values, weights = jax.tree.map(stacked, (like.values, like.weights), *blocks)
        return like._replace(values=values, weights=weights)


@compiled()
def cross_section(date: Date, ahead: Ahead, survivors: BySegment, status: Array) -> CrossSection:
    """Solve one date again, and take its people through it."""
    decisions = date.decide(ahead)
    within = date.live(ahead, decisions, survivors).within
    history = decisions[-1] if date.plan.ages else jax.tree.map(lambda x: x[0], decisions[-1])
    solution = Solution(date.plan, None, date.inputs[-1].parameters, history, None, status)
    return CrossSection(solution, within, status, date, ahead)
