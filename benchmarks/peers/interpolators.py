"""`RegularGridInterpolator` from SciPy, and from JAX under `jit`."""

import jax
import jax.numpy as jnp
from jax.scipy.interpolate import RegularGridInterpolator

from benchmarks import problems
from benchmarks.worker import Run

jax.config.update("jax_enable_x64", True)


def with_scipy(dimensions: int, points: int, ordered: bool = False) -> Run:
    from scipy.interpolate import RegularGridInterpolator

    table, grids, where, error = problems.interpolation(dimensions, points, ordered)
    rows = where.T.copy()
    return Run(lambda nudge: RegularGridInterpolator(grids, table + nudge, bounds_error=False)(rows), error)


def with_jax(dimensions: int, points: int, ordered: bool = False) -> Run:
    table, grids, where, error = problems.interpolation(dimensions, points, ordered)
    values, rows = jnp.asarray(table), jnp.asarray(where.T)
    compiled = jax.jit(lambda table, rows: RegularGridInterpolator(grids, table, fill_value=None)(rows))
    return Run(lambda nudge: compiled(values + nudge, rows), error)
