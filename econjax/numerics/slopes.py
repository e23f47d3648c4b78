"""The slopes that splines are built from: estimated where there are none, and tamed beside a pole.

A true slope there can be a million times its cell's chord. A cubic through it would overshoot by as much,
and every choice would head for that false peak.
"""

from collections.abc import Callable, Sequence
from typing import cast

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from econjax.numerics.tables import Table, doomed, shifted
from econjax.numerics.utility import reciprocal

Limiter = Callable[[Array, Array, Array], tuple[Array, Array]]
"""From the slopes at a cell's two ends and the size of its chord, the slopes that its cubic is to have."""
_Chord = tuple[Array, Array]
"""The slope from each node to a neighbour, and one over their distance, or 0 unless both are alive."""
_SIDES = 1, -1


def _steepest(chord: Array, other: Array) -> Array:
    """The most slope that one end of a cubic may have, given the `other` end's. Any parabola has less."""
    return 2 * (jnp.abs(chord) + jnp.abs(other))


def held_to(slope: Array, limit: Array) -> Array:
    """`slope`, if it is no steeper than `limit`."""
    return jnp.where(jnp.abs(slope) > limit, jnp.sign(slope) * limit, slope)


def without_overshoot(left: Array, right: Array, rise: Array) -> tuple[Array, Array]:
    """Where both slopes agree, the cubic must not pass its right end (Fritsch and Carlson, 1980)."""
    right = held_to(right, _steepest(rise, left))
    other = jnp.where(left * right > 0, held_to(right, rise / 2), right)
    return held_to(left, _steepest(rise, other)), right


def within_reason(left: Array, right: Array, rise: Array) -> tuple[Array, Array]:
    """Only an absurd slope is given up, since that leaves a kink at which an infinite horizon can cycle."""
    return held_to(left, 30 * _steepest(rise, right)), right


def noise(values: Array) -> Array:
    """How far rounding may have moved a difference of `values`."""
    return 4 * jnp.finfo(values.dtype).eps * jnp.abs(values)


def _chords(values: Array, alive: Array, points: Array, axis: int) -> list[_Chord]:
    def towards(by: int) -> _Chord:
        step = (points - shifted(points, by)).reshape(-1, *[1] * (values.ndim - axis - 1))
        per_step = 1 / jnp.where(step == 0, 1, step)
        nearness = jnp.where(alive & shifted(alive, by, axis) & (step != 0), jnp.abs(per_step), 0)
        return (values - shifted(values, by, axis)) * per_step, nearness

    return [towards(by) for by in _SIDES]


def _parabolas(chords: list[_Chord]) -> Array:
    """The slope of a parabola through each node and its neighbours, where they are alive."""
    (below, a), (above, b) = chords
    return (a * below + b * above) * (1 / jnp.where(a + b > 0, a + b, 1))


def differences(values: Array, alive: Array, points: Array, axis: int) -> Array:
    """Slopes from `_parabolas`, but no steeper than one through the next two nodes on a side can be."""
    return _limited_parabolas(_chords(values, alive, points, axis), axis)


def _limited_parabolas(chords: list[_Chord], axis: int) -> Array:
    slopes = _parabolas(chords)
    for by, (chord, nearness) in zip(_SIDES, chords, strict=True):
        limit = 2 * jnp.abs(chord) + jnp.abs(shifted(chord, by, axis))
        slopes = jnp.where(nearness * shifted(nearness, by, axis) > 0, held_to(slopes, limit), slopes)
    # An end has only its chord, which is too steep to extrapolate by if the curve flattens towards it.
    below, above = (nearness > 0 for _, nearness in chords)
    inner = jnp.where(below, shifted(slopes, 1, axis), shifted(slopes, -1, axis))
    flattens = (below != above) & (slopes * inner > 0) & (jnp.abs(slopes) < jnp.abs(inner))
    return slopes * jnp.where(flattens, slopes * reciprocal(jnp.where(flattens, inner, 1)), 1)


def twists(slopes: Array, alive: Array, points: Array, axis: int) -> Array:
    """The `differences` along `axis` of another axis's `slopes`, held so that no cubic changes their sign."""
    chords = _chords(slopes, alive, points, axis)
    found = _limited_parabolas(chords, axis)
    for by, (_, nearness) in zip(_SIDES, chords, strict=True):
        dips = (nearness > 0) & (slopes * shifted(slopes, by, axis) > 0) & (by * found * slopes > 0)
        found = jnp.where(dips, held_to(found, 3 * jnp.abs(slopes) * nearness), found)
    return found


def tamed(slopes: Array, values: Array, alive: Array, points: Array, axis: int) -> Array:
    """`slopes` along `axis`, held to what the cells on both sides can take."""
    held = slopes
    for by, (chord, nearness) in zip(_SIDES, _chords(values, alive, points, axis), strict=True):
        rise = jnp.abs(chord) + 10 * noise(values) * nearness
        # A cubic that only rises can take one chord more. Far past that, a parabola is the safer shape.
        least = _steepest(rise, shifted(slopes, by, axis))
        steep = (nearness > 0) & (jnp.abs(slopes) > least + rise)
        limit = least + rise * ((least + rise) / jnp.where(steep, jnp.abs(slopes), 1))
        held = jnp.where(steep, held_to(held, limit), held)
    return held


def below_the_top(slopes: Array, values: Array, points: Array, axis: int, main: int) -> Array:
    """`slopes` along `axis`, held so that no cubic lifts a value above those at the end of `main`."""
    usual, best = (lax.slice_in_dim(x, -1, None, axis=main) for x in (slopes, values))
    widths = jnp.maximum(points - shifted(points, 1), shifted(points, -1) - points)
    room = 3 * jnp.abs(best - values) * (1 / widths).reshape(-1, *[1] * (values.ndim - axis - 1))
    return usual + held_to(slopes - usual, room)


def flattening(slopes: Array, axis: int) -> Array:
    """The share by which `slopes` shrink over the first cell of `axis` and the last, outwards, on average."""
    sizes = jnp.abs(jnp.moveaxis(slopes, axis, 0))
    outer, inner = (sizes[jnp.array(rows)].reshape(2, -1) for rows in ([0, -1], [1, -2]))
    known = (outer > 0) & (inner > 0)
    shares = jnp.where(known, 2 * (inner - outer), 0) * reciprocal(jnp.where(known, inner + outer, 1))
    return shares.sum(1) / jnp.maximum(known.sum(1), 1)


def with_finite_slopes(table: Table, nodes: Sequence[Array]) -> Table:
    """`table` with slopes of zero where it has no value, and a parabola's where none exists."""
    values, nodes = lax.stop_gradient((table.values, nodes))
    alive = ~doomed(values)

    def mend(k: int, slope: Array | None) -> Array | None:
        if slope is None:
            return None
        exists = alive & jnp.isfinite(slope)
        instead = lax.cond(
            (exists == alive).all(),
            lambda: jnp.zeros_like(values),
            lambda: _parabolas(_chords(jnp.where(alive, values, 0), alive, nodes[k], k)),
        )
        return jnp.where(exists, slope, instead)

    return Table(table.values, tuple(mend(k, slope) for k, slope in enumerate(table.slopes)))


def with_steep_start(table: Table, points: Array, axis: int) -> Table:
    """`table` with a huge first slope along `axis`, in rows that rise from 0 as a power below 1.

    That slope is infinite, and what the chain rule makes of it, from several powers of zero, is arbitrary.
    """
    if len(points) < 3:
        return table
    values, slopes = (jnp.moveaxis(cast(Array, x), axis, -1) for x in (table.values, table.slopes[axis]))
    rises, steepness, gaps = lax.stop_gradient((values[..., 1:3], slopes[..., 1:3], points[1:3] - points[0]))
    powers = steepness * gaps / rises
    power = powers[..., 0]
    pure = (values[..., 0] == 0) & (jnp.abs(powers[..., 1] - power) < 1e-4) & (power > 0) & (power < 0.99)
    first = jnp.where(pure, steepness[..., 0] * 1e20 ** (1 - power), slopes[..., 0])
    mended = jnp.moveaxis(slopes.at[..., 0].set(first), -1, axis)
    return Table(table.values, (*table.slopes[:axis], mended, *table.slopes[axis + 1 :]))
