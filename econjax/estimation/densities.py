"""Log densities whose derivatives stay accurate where the textbook formula cancels."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.scipy.special import xlogy
from jaxtyping import Array, ArrayLike

from econjax.kernels.backends import on_cpu
from econjax.kernels.compiling import stored

# B(2k) / (2k (2k - 1)), which give log Γ(x) to rounding for x ≥ 8 (DLMF 5.11.1).
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)
_SHIFT = 8
_BLOCK = 2**14

_Function = Callable[..., Array]
_Order = tuple[int, ...]
"""The positions of the arguments in which a derivative is taken."""


@jax.jit
def negative_binomial_log_density(count: ArrayLike, mean: ArrayLike, dispersion: ArrayLike) -> Array:
    """log P(count) for the negative binomial with variance `mean + dispersion * mean**2` (NB2).

    The arguments broadcast. The value and its derivatives are accurate down to a dispersion of exactly 0,
    which is the Poisson. A negative count gives -inf, and a negative mean or dispersion NaN.

    >>> round(float(negative_binomial_log_density(2, 1.0, 0.0)), 6)   # log(exp(-1) / 2)
    -1.693147
    """
    dtype = jnp.result_type(count, mean, dispersion, float)
    arguments = (jnp.asarray(x, dtype) for x in (count, mean, dispersion))
    return _partials(_negative_binomial, ((),), *arguments)[()]


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _partials(function: _Function, wanted: tuple[_Order, ...], *arguments: Array) -> dict[_Order, Array]:
    """Partial derivatives of an elementwise function, computed together and not once for each tangent."""

    def derivative(order: _Order, *at: Array) -> Array:
        if not order:
            return function(*at)
        i, rest = order[0], order[1:]
        return jax.jvp(
            lambda x: derivative(rest, *at[:i], x, *at[i + 1 :]), (at[i],), (jnp.ones_like(at[i]),)
        )[1]

    return _in_blocks(lambda *at: {order: derivative(order, *at) for order in wanted}, *arguments)


@partial(_partials.defjvp, symbolic_zeros=True)
def _next_partials(function: _Function, wanted: tuple[_Order, ...], arguments: Any, tangents: Any) -> Any:
    moving = [i for i, t in enumerate(tangents) if not isinstance(t, SymbolicZero)]
    higher = {(order, i): tuple(sorted((*order, i))) for order in wanted for i in moving}
    found = _partials(function, tuple(sorted({*wanted, *higher.values()})), *arguments)
    return {order: found[order] for order in wanted}, {
        order: sum(jax.lax.optimization_barrier(found[higher[order, i]]) * tangents[i] for i in moving)
        for order in wanted
    }


def _in_blocks(function: Callable[..., Any], *arguments: Array) -> Any:
    """An elementwise function of long vectors, in blocks whose intermediates stay in a CPU's cache."""
    size = max(x.size for x in arguments)
    if size < 4 * _BLOCK or not on_cpu() or any(x.shape not in ((), (size,)) for x in arguments):
        return function(*arguments)

    def fill(k: Array, results: Any) -> Any:
        # A slice that would overrun is moved back, so the last block overlaps the one before.
        block = (jax.lax.dynamic_slice(x, [k * _BLOCK], [_BLOCK]) if x.ndim else x for x in arguments)
        parts = stored(function(*block))
        return jax.tree.map(lambda a, b: jax.lax.dynamic_update_slice(a, b, [k * _BLOCK]), results, parts)

    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, *arguments))
    return jax.lax.fori_loop(0, -(-size // _BLOCK), fill, blank)


def _negative_binomial(y: Array, mu: Array, alpha: Array) -> Array:
    counted = jnp.maximum(y, 0)
    # The last term is log y!, which `gammaln` takes several times longer to give.
    density = _rising(counted, alpha) + _powers(counted, mu, alpha) - _rising(counted, jnp.ones((), y.dtype))
    return jnp.where((mu < 0) | (alpha < 0), jnp.nan, jnp.where(y < 0, -jnp.inf, density))


def _powers(y: Array, mu: Array, alpha: Array) -> Array:
    """y log mu - (y + 1/alpha) log(1 + alpha mu)."""
    z = alpha * mu
    return xlogy(y, jnp.where(y == 0, 1, mu)) - y * jnp.log1p(z) - mu * _log1p_over(z)


def _rising(y: Array, alpha: Array) -> Array:
    """log Γ(y + 1/alpha) - log Γ(1/alpha) + y log alpha, without ever forming 1/alpha.

    The recurrence of Γ adds 8 to both arguments, and Stirling's series covers the rest.
    """
    shifted = alpha / (1 + _SHIFT * alpha)
    z = shifted * y
    series = y * (_log1p_over(z) - 1) + (y - 0.5) * jnp.log1p(z)
    series += _stirling(shifted / (1 + z)) - _stirling(shifted)
    factors = [1 + y * (alpha / (1 + j * alpha)) for j in range(_SHIFT)]
    # Two products, as one would overflow float32 at counts in the thousands.
    recurrence = jnp.log(math.prod(factors[::2])) + jnp.log(math.prod(factors[1::2]))
    return series + y * jnp.log1p(_SHIFT * alpha) - recurrence


def _log1p_over(z: Array) -> Array:
    """log(1 + z) / z, by its series where the derivatives of the quotient cancel."""
    small = z < 0.03
    series = _polynomial([1 / k for k in range(1, 14)], -jnp.where(small, z, 0))
    return jnp.where(small, series, jnp.log1p(z) / jnp.where(small, 1, z))


def _stirling(inverse: Array) -> Array:
    return inverse * _polynomial(list(_STIRLING), inverse**2)


def _polynomial(coefficients: list[float], x: Array) -> Array:
    return reduce(lambda total, c: total * x + c, reversed(coefficients), jnp.zeros_like(x))
