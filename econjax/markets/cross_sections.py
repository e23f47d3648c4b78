"""The people who are alive at one date of a transition."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from econjax.bellman.solution import Solution
from econjax.markets.cohorts import Ahead, BySegment, Date, history_of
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
            history_of(self.solution),
            self.masses,
        )

        def stacked(*parts: Array) -> Array:
            width = like.weights.shape[1]
            return jnp.concatenate([jnp.pad(x, [(0, 0), (0, width - x.shape[1])]) for x in parts])

        values, weights = jax.tree.map(stacked, *blocks)
        return like._replace(values=values, weights=weights)


@jax.jit
def cross_section(date: Date, ahead: Ahead, survivors: BySegment, status: Array) -> CrossSection:
    """Solve one date again, and take its people through it."""
    history = date.decide(ahead)
    within = date.live(ahead, history, survivors).within
    history = history if date.plan.ages else jax.tree.map(lambda x: jnp.squeeze(x, 0), history)
    solution = Solution(date.plan, None, date.inputs.parameters, history, None, status)
    return CrossSection(solution, within, status, date, ahead)
