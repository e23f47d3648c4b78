"""The multilinear blend of a cell's corners, for one point."""

from collections.abc import Callable, Sequence

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

Located = tuple[Int[Array, ""], Float[Array, ""]]
Mix = Callable[[Array, Array, Array], Array]


def mix(low: Array, high: Array, share: Array) -> Array:
    """The line through two finite values. A share of 0 or 1 gives that value, however large the other."""
    return (1 - share) * low + share * high


def mix_infinite(low: Array, high: Array, share: Array) -> Array:
    """`mix`, where a value that is not finite counts for nothing at a weight of zero, and else wins."""
    low_finite, high_finite = jnp.isfinite(low), jnp.isfinite(high)
    # Masking the inputs keeps NaN out of reverse-mode derivatives.
    safe_low = jnp.where(low_finite, low, jnp.where(high_finite, high, 0))
    line = mix(safe_low, jnp.where(high_finite, high, safe_low), share)
    return jnp.where(~low_finite & (share != 1), low, jnp.where(~high_finite & (share != 0), high, line))


def multilinear(
    corner: Callable[[tuple[Array, ...]], Float[Array, ""]], located: Sequence[Located], mix: Mix = mix
) -> Float[Array, ""]:
    """The sum over a cell's corners of `corner(indices)` times the product of the axes' weights.

    `located` holds each axis's (cell, share), as from `Axis.locate`. Corners must be finite, unless
    `mix` is `mix_infinite`.
    """

    def blend(chosen: tuple[Array, ...]) -> Array:
        if len(chosen) == len(located):
            return corner(chosen)
        cell, share = located[len(chosen)]
        return mix(blend((*chosen, cell)), blend((*chosen, cell + 1)), share)

    return blend(())
