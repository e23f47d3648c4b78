"""Linear solves that check their own answer."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import lineax as lx
from jax import lax
from jaxtyping import Array, ArrayLike, Float

Vector = Float[Array, " n"]
LARGEST_DENSE = 256


def solve_linear(
    apply: Callable[[Vector], Vector], b: Vector, tolerance: ArrayLike, *, dense: bool = True
) -> Vector:
    """The x with `apply(x) = b`, or NaN if its residual cannot be brought below `tolerance` times b.

    Small systems are factorised, unless `dense` is false. Others go to BiCGStab, restarted with
    Richardson steps in between, which suit operators of the form I - (a contraction).
    """
    size = jnp.abs(b).max()
    b = b / jnp.where(size > 0, size, 1)
    floor = 100 * jnp.finfo(b.dtype).eps

    def settled(x: Vector, residual: Vector) -> Array:
        return jnp.abs(residual).max() <= tolerance + floor * jnp.minimum(jnp.abs(x).max(), floor**-0.66)

    if dense and b.size <= LARGEST_DENSE:
        matrix = jax.vmap(apply, out_axes=1)(jnp.eye(b.size, dtype=b.dtype))
        x = lx.linear_solve(lx.MatrixLinearOperator(matrix), b, lx.LU(), throw=False).value
        return jnp.where(settled(x, b - matrix @ x), x * size, jnp.nan)

    operator = lx.FunctionLinearOperator(apply, jax.ShapeDtypeStruct(b.shape, b.dtype))

    def restart(state: tuple[Vector, Vector, Array]) -> tuple[Vector, Vector, Array]:
        x, residual, attempt = state
        # Restarting from another residual is what gets BiCGStab past a breakdown.
        x, residual = lax.fori_loop(
            0, 4 + 20 * attempt**2, lambda _, s: (s[0] + s[1], s[1] - apply(s[1])), (x, residual)
        )
        norm = jnp.abs(residual).max()
        solver = lx.BiCGStab(rtol=0.0, atol=jnp.maximum(tolerance / norm / 2, floor), max_steps=400)
        # The solver's own method: `lx.linear_solve` adds derivative rules, which are slow to trace.
        step, _, _ = solver.compute(solver.init(operator, {}), residual / norm, {})
        trial = b - apply(x + norm * step)
        better = jnp.abs(trial).max() < norm
        return jnp.where(better, x + norm * step, x), jnp.where(better, trial, residual), attempt + 1

    def unsettled(state: tuple[Vector, Vector, Array]) -> Array:
        return ~settled(*state[:2]) & (state[2] < 12) & jnp.isfinite(state[1]).all()

    x, residual, _ = lax.while_loop(unsettled, restart, (jnp.zeros_like(b), b, jnp.int32(0)))
    return jnp.where(settled(x, residual), x * size, jnp.nan)


def differentiable_solve(apply: Callable[[Vector], Vector], b: Vector, *, dense: bool = True) -> Vector:
    """`solve_linear` to nearly full precision, with derivatives of every order in both modes."""

    def solve(apply: Callable[[Vector], Vector], b: Vector) -> Vector:
        return solve_linear(apply, b, float(jnp.finfo(b.dtype).eps) ** 0.7, dense=dense)

    return lax.custom_linear_solve(apply, b, solve, transpose_solve=solve)
