"""The slopes that splines are built from: estimated where there are none, and tamed beside a pole.

A true slope there can be a million times its cell's chord. A cubic through it would overshoot by as much,
and every choice would head for that false peak.
"""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from econjax.numerics.tables import Table, doomed, shifted


def steepest(chord: Array, other: Array) -> Array:
    """The most slope that one end of a cubic may have, given the `other` end's. Any parabola has less."""
    return 2 * (jnp.abs(chord) + jnp.abs(other))


def held_to(slope: Array, limit: Array) -> Array:
    """`slope`, but no steeper than `limit`."""
    return jnp.where(jnp.abs(slope) > limit, jnp.sign(slope) * limit, slope)


def _chords(values: Array, alive: Array, points: Array, axis: int, by: int) -> tuple[Array, Array]:
    """The slope from each node to a neighbour, and one over their distance, or 0 unless both are alive."""
    step = (points - shifted(points, by)).reshape(-1, *[1] * (values.ndim - axis - 1))
    per_step = 1 / jnp.where(step == 0, 1, step)
    nearness = jnp.where(alive & shifted(alive, by, axis) & (step != 0), jnp.abs(per_step), 0)
    return (values - shifted(values, by, axis)) * per_step, nearness


def _parabolas(values: Array, alive: Array, points: Array, axis: int) -> Array:
    """Slopes along `axis` from a parabola through each node and its neighbours, where they are alive."""
    (below, a), (above, b) = (_chords(values, alive, points, axis, by) for by in (1, -1))
    return (a * below + b * above) * (1 / jnp.where(a + b > 0, a + b, 1))


def differences(values: Array, alive: Array, points: Array, axis: int) -> Array:
    """Slopes from `_parabolas`, but no steeper than one through the next two nodes on a side can be."""
    slopes = _parabolas(values, alive, points, axis)
    for by in (1, -1):
        chord, nearness = _chords(values, alive, points, axis, by)
        limit = 2 * jnp.abs(chord) + jnp.abs(shifted(chord, by, axis))
        slopes = jnp.where(nearness * shifted(nearness, by, axis) > 0, held_to(slopes, limit), slopes)
    return slopes


def tamed(slopes: Array, values: Array, alive: Array, points: Array, axis: int) -> Array:
    """`slopes` along `axis`, held to what the cells on both sides can take."""
    held = slopes
    for by in (1, -1):
        chord, nearness = _chords(values, alive, points, axis, by)
        # A cubic that only rises can take one chord more. Far past that, a parabola is the safer shape.
        least = steepest(chord, shifted(slopes, by, axis))
        most = least + jnp.abs(chord)
        steep = (nearness > 0) & (jnp.abs(slopes) > most)
        limit = least + jnp.abs(chord) * (most / jnp.where(steep, jnp.abs(slopes), 1))
        held = jnp.where(steep, held_to(held, limit), held)
    return held


def with_finite_slopes(table: Table, nodes: Sequence[Array]) -> Table:
    """`table` with slopes of zero where it has no value, and differences where a slope does not exist."""
    values, nodes = lax.stop_gradient((table.values, nodes))
    alive = ~doomed(values)

    def mend(k: int, slope: Array | None) -> Array | None:
        if slope is None:
            return None
        exists = alive & jnp.isfinite(slope)
        instead = lax.cond(
            (exists == alive).all(),
            lambda: jnp.zeros_like(values),
            lambda: _parabolas(jnp.where(alive, values, 0), alive, nodes[k], k),
        )
        return jnp.where(exists, slope, instead)

    return Table(table.values, tuple(mend(k, slope) for k, slope in enumerate(table.slopes)))
