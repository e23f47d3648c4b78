"""The change of variable that makes a cubic spline exact for power and log utility.

Along an axis of cash or savings, slope**(-1 / curvature) plays the part of consumption, which
is nearly linear. Each cell takes y as that quantity, drawn straight between the two nodes and scaled
to 1 at the right one, and holds a cubic Hermite polynomial in z = box_cox(y, 1 - curvature). For a
power function the cubic is a straight line, even in a cell whose left value is minus infinity. For
any other function it is an ordinary fourth-order spline, so `curvature` is a hint, not an assumption.
"""

import math
from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from econjax.kernels.axes import read
from econjax.kernels.compiling import stored
from econjax.numerics.slopes import Limiter, noise
from econjax.numerics.tables import Floor, rounding, shifted
from econjax.numerics.utility import box_cox, logarithm, reciprocal

_FLATTEST = 1e-3
"""The least fall of y over a cell. Any fall gives a valid spline; a tiny one would lose digits."""
_NEAR = 0.02
"""The share of the lowest node within which a pole counts as lying at 0."""


class Transform:
    """The change of variable in each cell of the last axis of every array. The first lies below the grid.

    If it is `rough`, its fit to the lowest nodes has no derivative in the slopes, which compiles sooner.
    """

    def __init__(
        self,
        points: Array,
        alive: Array,
        values: Array,
        slopes: Array,
        floor: Floor | None,
        curvature: Array | None,
        rough: bool,
    ):
        seen: Any = lax.stop_gradient if rough else lambda x: x
        curvature = _curvatures(points, alive, seen(values), seen(slopes), curvature)
        self.power = 1 - curvature
        below = jnp.arange(len(points)) == 0
        self.starts = shifted(points, 1)
        widths = jnp.where(below, 1, points - self.starts)
        left = shifted(slopes, 1)
        paired = alive & shifted(alive, 1)
        usable = paired & (left * slopes > 0)
        ratio = jnp.where(usable, slopes, 1) * reciprocal(jnp.where(usable, left, 1))
        most = -math.log(jnp.finfo(ratio.dtype).tiny) / 3  # past this, derivatives would overflow
        fall = stored(jnp.exp(jnp.clip(logarithm(ratio) * (1 / curvature), -most, most)))
        ordinary = jnp.minimum(fall, 1 - _FLATTEST)
        # Beside a node with no value, y falls to zero where the next cell's line says it does. With a
        # negative slope that would send values to +inf, so there the slopes must show a pole.
        rate_above = shifted((reciprocal(ordinary) - 1) * (1 / widths), -1)
        line = 1 - rate_above * widths
        plausible = (slopes > 0) | (shifted(fall, -1) < 1 - _FLATTEST)
        # A zero just above that node is put on it, unless one more cell carries on the same line.
        bend = jnp.abs(shifted(rate_above, -1) - rate_above * shifted(ordinary, -1)) * widths
        apart = -line > jnp.minimum(1e3 * (bend + rounding(bend.dtype)), 0.05)
        pole = jnp.where(apart, line, 0)
        if floor is not None:  # risk bends the line, whose zero then lies too low
            at = points[0] + floor.pole
            within = (at > self.starts) & (at < points)
            exact = jnp.where(within, self.starts - at, 0) * reciprocal(jnp.where(within, points - at, 1))
            pole = jnp.where(exact < pole, exact, pole)
            # Behind a cliff the line carries on, at least as steeply as if people spent all that they have.
            hand_to_mouth = jnp.where(self.starts >= 0, self.starts / jnp.where(points > 0, points, 1), 1)
            pole = jnp.where(points[0] + floor.cliff > self.starts, jnp.minimum(line, hand_to_mouth), pole)
        lowest = jnp.where(alive & ~paired & plausible, pole, ordinary)
        self.offsets, (rate, wanted) = jnp.where(below, 1, lowest), _rates_below(points, seen(fall))
        self.rates = jnp.where(below, rate, (1 - lowest) * (1 / widths))
        # Below the grid, a square term makes up the curvature that a flattened line lacks.
        self.square = stored(jnp.where(below, jnp.minimum(curvature * (rate - wanted), 0) / (2 * rate), 0))
        self.curved = paired & ~below & (ordinary > 1e-6)
        y = jnp.where(self.curved, ordinary, 0.5)
        z = box_cox(y, self.power)
        stretch = y * reciprocal(1 + self.power * z)  # y**curvature, the ratio of dx/dz at the two ends
        self.per_z, self.per_rate, self.stretch = stored((reciprocal(z), reciprocal(self.rates), stretch))

    def slopes(self, values: Array) -> Array:
        """Slopes for `values` that have none: the mean of those that straight lines in z have at a node."""
        chord = jnp.where(self.curved, (shifted(values, 1) - values) * self.per_z * self.rates, 0)
        inner = jnp.arange(values.shape[-1]) < values.shape[-1] - 1
        above = inner & shifted(self.curved, -1)
        total = chord + jnp.where(above, shifted(chord * reciprocal(self.stretch), -1), 0)
        return jnp.where(self.curved & above, total / 2, total)

    def cubic(self, values: Array, slopes: Array, limiter: Limiter) -> list[Array]:
        """Coefficients in z of the polynomial that meets `values` and `slopes` at both ends of a cell."""
        chord, unsure = (shifted(values, 1) - values) * self.per_z, noise(values * self.per_z)
        left, right = shifted(slopes, 1) * self.stretch * self.per_rate, slopes * self.per_rate
        left, limited = limiter(left, right, jnp.abs(chord) + 10 * unsure)
        right = jnp.where(self.curved, limited, right)
        turn, gap = left - right, chord - right
        # A gap that is only rounding in the values would put noise into the slopes.
        gap = jnp.where(unsure > 1e-4 * jnp.abs(right), turn / 2, gap)
        per_z = jnp.where(self.curved, self.per_z, 0)
        return [
            values,
            right,
            (3 * gap - turn) * per_z + self.square * right,
            (turn - 2 * gap) * per_z * per_z,
        ]


def _rates_below(points: Array, fall: Array) -> tuple[Array, Array]:
    """The slope that y gets below the grid, and the one that would carry on the first cell's line.

    There is no value past a line's zero. So unless the second cell confirms it, the zero is kept below a
    state of 0, or else a whole grid's width away.
    """
    span, hair = points[-1] - points[0], rounding(fall.dtype)
    first, second = jnp.maximum(fall[..., 1:2], hair), fall[..., 2:3]
    wanted = (reciprocal(first) - 1) * (1 / (points[1] - points[0]))
    most = 1 / jnp.where(points[0] > 0, points[0], span)
    # A zero near 0 is drawn to it. Without interest, an infinite horizon would leave it wherever it strayed.
    gap = jnp.abs(wanted / most - 1)
    kept = jnp.where(points[0] > 0, jnp.clip(gap * (1 / _NEAR) - 1, 0, 1), 1)
    wanted = jnp.where(kept < 1, most + kept * (wanted - most), wanted)
    rate = jnp.minimum(wanted, most)
    if len(points) > 2:
        rise = wanted * first * second * (points[2] - points[1])
        rate = jnp.where(jnp.abs(rise - (1 - second)) < 1e-3 * (1 - second), wanted, rate)
    # A hair flatter, because the zero itself has a value if risk aversion is below 1.
    return jnp.maximum(rate * (1 - hair), _FLATTEST / span), wanted * (1 - hair)


def _guess(points: Array, values: Array, slopes: Array) -> Array:
    """Each row's curvature, from 2 to 30, if its last cell is that of a power that dies away. Otherwise 2.

    With too low a curvature, such values would change sign past the top of the grid.
    """
    values, slopes = values[..., -2:], slopes[..., -2:]
    dying = (values * jnp.sign(slopes) < 0).all(-1, keepdims=True)
    lengths = jnp.where(dying, -values, 0) * reciprocal(jnp.where(dying, slopes, 1))
    growth = jnp.where(dying, jnp.diff(lengths) / (points[-1] - points[-2]), 1)
    return 1 + 1 / jnp.clip(growth, 1 / 29, 1)


def _curvatures(points: Array, alive: Array, values: Array, slopes: Array, hint: Array | None) -> Array:
    """Each row's curvature: the `hint`, unless its first slopes blow up with another exponent.

    They do where risk aversion differs by type, or between a bequest and the reward. The pole is taken to
    be the last node without a value, or else a state of 0 or the first node, whichever is lower.
    """
    n, default = len(points), _guess(points, values, slopes) if hint is None else hint
    if n < 4:
        return jnp.broadcast_to(default, slopes[..., :1].shape)
    first = jnp.where(alive, jnp.arange(n, dtype=jnp.int32), n).min(-1, keepdims=True)
    nodes = jnp.minimum(jnp.clip(first, 1, n - 3) + jnp.arange(-1, 4, dtype=jnp.int32), n - 1)
    x, slopes = stored(
        (read(points, nodes), jnp.take_along_axis(slopes, nodes, -1, mode="promise_in_bounds"))
    )
    pole = jnp.where(first > 0, x[..., :1], jnp.minimum(points[0], 0))
    left, right = slopes[..., 1:3], slopes[..., 2:4]
    falling = (left * right > 0) & (jnp.abs(left) > 1.000001 * jnp.abs(right))
    falls = stored(logarithm(jnp.where(falling, left, 2) * reciprocal(jnp.where(falling, right, 1))))
    exponent = jnp.clip(falls[..., :1] / jnp.log((x[..., 2:3] - pole) / (x[..., 1:2] - pole)), 0.1, 30)
    hint = jnp.where((first > 0) & falling[..., :1], exponent, default) if hint is None else hint
    # Three slopes can fit a power by chance, and an infinite horizon then cycles in and out of it. So a
    # fourth must fit too: the lowest, if it has a value. On the pole itself, its slope need only be huge.
    witness, slope = (jnp.where(first > 0, y[..., 4:], y[..., :1]) for y in (x, slopes))
    gap, width = witness - pole, x[..., 1:2] - pole
    expected = exponent * jnp.log(width / jnp.maximum(gap, 1e-9 * width))
    fit = jnp.log(slope / slopes[..., 1:2]) / expected
    borne_out = (fit > 0.999) & ((fit < 1.001) | (gap < 1e-9 * width))
    weight = _evidence(*lax.stop_gradient((falls, jnp.diff(x[..., 1:4]), hint, exponent)), borne_out)
    usable = falling[..., :1] & falling[..., 1:] & (hint > 0)
    return stored(hint + jnp.where(usable, weight, 0) * (exponent - hint))


def _evidence(falls: Array, widths: Array, hint: Array, exponent: Array, pole: Array) -> Array:
    """How far to go from `hint` to `exponent`, given how much the log slope `falls` over two cells.

    A hint that is too low makes y convex, and would put a false pole in the first cell. One that is too
    high makes y concave, as risk and constraints do too, so it gives way only to a pure power with a `pole`.
    """

    def bend(curvature: Array) -> Array:
        near, far = -jnp.expm1(-falls[..., :1] / curvature), jnp.expm1(falls[..., 1:] / curvature)
        return far * widths[..., :1] / (near * widths[..., 1:]) - 1

    hinted, found = bend(hint), bend(exponent)
    # A slight bend is let be. Overcorrecting rounding would move a pole inside a cell further at every age.
    convex = 10 * (hinted - 1e-4) / (jnp.abs(hinted - found) + 1e-10)
    pure = jnp.where(pole, 2 - 200 * jnp.abs(found) / jnp.clip(hinted**2, 1e-10, 1), 0)
    return jnp.clip(jnp.fmax(pure, jnp.where(exponent > hint, jnp.nan_to_num(convex), 0)), 0, 1)
