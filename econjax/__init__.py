"""Solve, simulate and calibrate life-cycle and consumption-savings models on JAX."""

import os

import jax

# Model modules build arrays as they load, so this cannot wait for the first solve.
if "JAX_ENABLE_X64" not in os.environ:
    jax.config.update("jax_enable_x64", True)

from econjax.errors import ModelError as ModelError
from econjax.kernels.backends import XLA as XLA
from econjax.kernels.backends import Pallas as Pallas
from econjax.numerics.interpolation import Cubic as Cubic
from econjax.numerics.interpolation import Linear as Linear
from econjax.numerics.interpolation import interpolate as interpolate
