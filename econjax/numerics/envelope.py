"""The upper envelope of an endogenous grid, with fixed shapes and no scan along the grid.

Node j of a row is the best choice for someone with `resources[j]`. Where the continuation value is
not concave, resources fold back, and several rising runs of nodes pass the same level. Every query
visits only the runs that pass its own level, so the work grows with the depth of the folds.
"""

from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from econjax.kernels.axes import read_flat


class Envelope(eqx.Module):
    """Rows of an endogenous grid, indexed for finding every rising segment that holds a level."""

    resources: Float[Array, "rows nodes"]
    highest_so_far: Float[Array, "rows nodes"]
    lowest_to_come: Float[Array, "rows nodes"]
    next_rise: Int[Array, "rows nodes"]
    next_fall: Int[Array, "rows nodes"]
    folds: Bool[Array, ""]

    def __init__(self, resources: Float[Array, "rows nodes"]):
        n = resources.shape[1]
        position = jnp.arange(n, dtype=resources.dtype)
        rises = jnp.diff(resources, append=-jnp.inf) > 0
        # Four running minima from the right, by doubling. A grid without folds needs no pass at all.
        sources = [
            -resources[:, ::-1],
            resources,
            jnp.where(rises, position, n - 1),
            jnp.where(rises, n - 1, position),
        ]

        def double(state: tuple[Array, Array]) -> tuple[Array, Array]:
            lowest, shift = state
            later = jnp.where(position + shift < n, jnp.roll(lowest, -shift, axis=-1), lowest)
            return jnp.minimum(lowest, later), 2 * shift

        self.folds = ~rises[:, :-1].all()
        shift = jnp.where(self.folds, 1, n)
        lowest, _ = lax.while_loop(lambda state: state[1] < n, double, (jnp.stack(sources), shift))
        self.resources = resources
        self.highest_so_far, self.lowest_to_come = -lowest[0, :, ::-1], lowest[1]
        self.next_rise, self.next_fall = lowest[2].astype(jnp.int32), lowest[3].astype(jnp.int32)

    def best(self, row: Array, level: Array, height: Callable[[Array, Array], Array]) -> tuple[Array, Array]:
        """The segment, and the share along it, that passes `level` with the greatest `height`."""
        top = self.resources.shape[1] - 2

        def last_below(table: Array, lo: Array, hi: Array) -> Array:
            def halve(k: Array, i: Array) -> Array:
                trial = jnp.minimum(i + (jnp.int32(1 << top.bit_length() >> 1) >> k.astype(jnp.int32)), hi)
                return jnp.where(read_flat(table, row, trial) <= level, trial, i)

            return lax.fori_loop(0, top.bit_length(), halve, lo)

        def share(segment: Array) -> Array:
            lo, hi = read_flat(self.resources, row, segment), read_flat(self.resources, row, segment + 1)
            along = jnp.where(hi > lo, (level - lo) / (hi - lo), 1)
            return jnp.clip(along, 0, jnp.where(segment == top, jnp.inf, 1))

        def compare(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            start, best, highest = state
            end = read_flat(self.next_fall, row, start)
            segment = last_below(self.resources, start, jnp.maximum(end - 1, start))
            found = height(segment, share(segment))
            better = found > highest
            following = read_flat(self.next_rise, row, jnp.maximum(end, start + 1))
            return following, jnp.where(better, segment, best), jnp.where(better, found, highest)

        first = last_below(self.highest_so_far, jnp.int32(0), jnp.int32(top))

        def among_folds() -> Array:
            folded = read_flat(self.lowest_to_come, row, first + 1) <= level

            def more(state: tuple[Array, Array, Array]) -> Array:
                return folded & (state[0] <= top) & (read_flat(self.lowest_to_come, row, state[0]) <= level)

            return lax.while_loop(more, compare, (first, first, jnp.full_like(level, -jnp.inf)))[1]

        best = lax.cond(self.folds, among_folds, lambda: first)
        return best, share(best)
