"""Linear solves that check their own answer.

A failed solve gives NaN. Systems too large to factorise go to BiCGStab.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import lineax as lx
from jax import lax
from jaxtyping import Array, ArrayLike, Float

Vector = Float[Array, " n"]
Linear = Callable[[Vector], Vector]
LARGEST_DENSE = 256
STEPS = 400
"""How long one run of BiCGStab may take."""
_MOST_ATTEMPTS = 45
"""Together these hold enough Richardson steps for a contraction of 0.9999."""


class _Operator(lx.FunctionLinearOperator):
    """Skips the product with the zero start, because each product compiles a copy of the function."""

    zero: Vector

    def __init__(self, apply: Linear, zero: Vector):
        super().__init__(apply, jax.ShapeDtypeStruct(zero.shape, zero.dtype))
        self.zero = zero

    def mv(self, vector: Any) -> Any:
        return vector if vector is self.zero else super().mv(vector)


def _length(x: Vector) -> Array:
    return jnp.sqrt(x @ x)


def solve_once(apply: Linear, b: Vector, tolerance: ArrayLike, steps: Any = STEPS) -> tuple[Vector, Array]:
    """BiCGStab's x, and whether its estimate of the residual fell to `tolerance` times that of zero."""
    size, operator = _length(b), _Operator(apply, jnp.zeros_like(b))
    tolerance = jnp.maximum(tolerance, 10 * jnp.finfo(b.dtype).eps)
    solver = lx.BiCGStab(rtol=tolerance, atol=tolerance, norm=_length, max_steps=steps)
    # The solver's own method: `lx.linear_solve` adds derivative rules, which are slow to trace.
    x, result, _ = solver.compute(operator, b * jnp.where(size > 0, 1 / size, 0), {"y0": operator.zero})
    return jnp.where(size > 0, x * size, 0), (result == lx.RESULTS.successful) | (size == 0)


def _settled(x: Vector, residual: Vector, b: Vector, tolerance: ArrayLike) -> Array:
    # Rounding leaves a residual in proportion to x, which excuses it unless the system is nearly singular.
    size, floor = jnp.abs(b).max(), 100 * jnp.finfo(b.dtype).eps
    return jnp.abs(residual).max() <= tolerance * size + floor * jnp.minimum(
        jnp.abs(x).max(), size * floor**-0.66
    )


def factorised(apply: Linear, b: Vector, tolerance: ArrayLike) -> Vector:
    """The x with `apply(x) = b`, for a system that is small enough to form."""
    matrix = jax.vmap(apply, out_axes=1)(jnp.eye(b.size, dtype=b.dtype))
    x = lx.linear_solve(lx.MatrixLinearOperator(matrix), b, lx.LU(), throw=False).value
    return jnp.where(_settled(x, b - matrix @ x, b, tolerance), x, jnp.nan)


def restarted(apply: Linear, b: Vector, tolerance: ArrayLike, guess: tuple[Vector, Vector]) -> Vector:
    """The x with `apply(x) = b`, with a true residual below `tolerance` times b.

    BiCGStab is restarted, with Richardson steps in between, which suit operators of the form
    I - (a contraction). It starts from a `guess` of x and its residual.
    """

    def restart(state: tuple[Array, Vector, Vector]) -> tuple[Array, Vector, Vector]:
        attempt, x, residual = state
        step, _ = solve_once(apply, residual, tolerance * jnp.abs(b).max() / _length(residual))

        def improve(state: tuple[Array, Vector, Vector]) -> tuple[Array, Vector, Vector]:
            # First BiCGStab's step, if it helps. If that is not enough, Richardson steps follow, because
            # restarting from another residual is what gets BiCGStab past a breakdown.
            k, x, residual = state
            move = jnp.where(k == 0, step, residual)
            left = residual - apply(move)
            keep = (k > 0) | (left @ left < residual @ residual)
            return k + 1, jnp.where(keep, x + move, x), jnp.where(keep, left, residual)

        _, x, left = lax.while_loop(
            lambda s: (s[0] <= 20 * attempt**2) & ~_settled(*s[1:], b, tolerance),
            improve,
            (jnp.int32(0), x, residual),
        )
        stalled = (attempt >= 8) & (_length(left) > 0.95 * _length(residual))
        return jnp.where(stalled, _MOST_ATTEMPTS, attempt) + 1, x, left

    def unsettled(state: tuple[Array, Vector, Vector]) -> Array:
        return (
            (state[0] <= _MOST_ATTEMPTS) & ~_settled(*state[1:], b, tolerance) & jnp.isfinite(state[2]).all()
        )

    _, x, residual = lax.while_loop(unsettled, restart, (jnp.int32(1), *guess))
    return jnp.where(_settled(x, residual, b, tolerance), x, jnp.nan)


def differentiable_solve(apply: Linear, b: Vector, *, dense: bool) -> Vector:
    """The x with `apply(x) = b` to nearly full precision, with derivatives of every order in both modes."""
    tolerance = float(jnp.finfo(b.dtype).eps) ** 0.7

    def solve(apply: Linear, b: Vector) -> Vector:
        if dense:
            return factorised(apply, b, tolerance)
        return restarted(apply, b, tolerance, (jnp.zeros_like(b), b))

    return lax.custom_linear_solve(apply, b, solve, transpose_solve=solve)
