"""Statistics of a weighted sample. Weights sum to 1, and an entry with no weight holds a finite value."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

Column = Float[Array, " n"]


def mean(weights: Column, x: Column) -> Array:
    return jnp.dot(weights, x, precision="highest")


def covariance(weights: Column, x: Column, y: Column) -> Array:
    return mean(weights, (x - mean(weights, x)) * (y - mean(weights, y)))


def variance(weights: Column, x: Column) -> Array:
    return covariance(weights, x, x)


def deviation(weights: Column, x: Column) -> Array:
    spread = variance(weights, x)  # the root has no derivative at zero, as among identical newborns
    return jnp.where(spread == 0, 0, jnp.sqrt(jnp.where(spread == 0, 1, spread)))


def correlation(weights: Column, x: Column, y: Column) -> Array:
    return covariance(weights, x, y) / (deviation(weights, x) * deviation(weights, y))


def _order(x: Column) -> Array:
    """`argsort`, but for values that agree in all but the last bits, which hold their positions instead.

    XLA sorts one array of integers several times faster than pairs of floats.
    """
    if not jax.config.jax_enable_x64:
        return jnp.argsort(x)
    bits = lax.bitcast_convert_type(lax.stop_gradient(x).astype(jnp.float64), jnp.int64)
    keys, places = jnp.where(bits < 0, bits ^ (2**63 - 1), bits), 2 ** len(x).bit_length() - 1
    return lax.sort(keys & ~places | jnp.arange(len(x)), is_stable=False) & places


def _sorted(weights: Column, x: Column, order: Array | None = None) -> tuple[Column, Column, Column]:
    order = _order(x) if order is None else order
    return weights[order], x[order], jnp.cumsum(weights[order])


def quantile(weights: Column, x: Column, q: Array) -> Array:
    """The smallest value at or below which a share `q` of the weight lies."""
    _, x, below = _sorted(weights, x)
    return x[_reaching(below, q)]


def _reaching(below: Column, q: Array) -> Array:
    slack = 100 * jnp.finfo(below.dtype).eps
    return jnp.searchsorted(below, jnp.clip(q - slack, slack, below[-1] - slack))


def smeared_quantile(weights: Column, x: Column, q: Array) -> Array:
    """The quantile of a continuous variable whose mass was put on nodes.

    Each node's mass is spread evenly between the midpoints to its neighbours, so the result moves
    smoothly with the mass. The lowest and highest values, where constraints bind, keep their mass.
    """
    _, x, below = _sorted(weights, x, jnp.argsort(x))
    i = _reaching(below, q)
    first, last = jnp.searchsorted(x, x[i]), jnp.searchsorted(x, x[i], side="right") - 1
    before = jnp.where(first > 0, below[first - 1], 0)
    lo, hi = (x[first - 1] + x[i]) / 2, (x[i] + x[jnp.minimum(last + 1, len(x) - 1)]) / 2
    along = jnp.clip((q - before) / (below[last] - before), 0, 1)
    return jnp.where((first > 0) & (last < len(x) - 1), lo + (hi - lo) * along, x[i])


def lorenz(weights: Column, x: Column, q: Array) -> Array:
    """The share of the total that the lowest share `q` of the weight holds."""
    weights, x, below = _sorted(weights, x)
    held, i = jnp.cumsum(weights * x), _reaching(below, q)
    return (held[i] - (below[i] - q) * x[i]) / held[-1]


def gini(weights: Column, x: Column) -> Array:
    """The mean absolute difference over twice the mean, which is defined for negative values too."""
    weights, x, below = _sorted(weights, x)
    return mean(weights, x * (2 * below - weights - 1)) / mean(weights, x)


def transition_rates(weights: Column, before: Column, after: Column, classes: Array) -> Array:
    """The share of each class `before` that is in each class `after`. A class with nobody in it gives NaN."""
    rows, columns = (x[:, None] == classes for x in (before, after))
    flows = jnp.matmul(rows.T * weights, columns.astype(weights.dtype), precision="highest")
    unclassed = mean(weights, ~(rows.any(1) & columns.any(1))) > 0
    totals = flows.sum(1, keepdims=True)
    # XLA may multiply by a reciprocal, which would take a certain move a hair off 1.
    return jnp.where(unclassed, jnp.nan, jnp.where((flows == totals) & (totals > 0), 1, flows / totals))
