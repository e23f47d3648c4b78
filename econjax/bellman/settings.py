"""The options of one solve."""

import functools
from typing import NamedTuple

from econjax.kernels.backends import Backend
from econjax.kernels.compiling import compiled
from econjax.model.plan import Plan
from econjax.numerics.devices import Devices


class Settings(NamedTuple):
    """All that is static about a solve, and so keys its compiled code."""

    plan: Plan
    backend: Backend | None
    tolerance: float
    max_steps: int
    devices: Devices | None = None


compiled_solve = functools.partial(compiled, scatters=False, thorough=lambda given: not given.plan.smooth)
"""`compiled`, for a function of `Settings`. With linear values, its time goes into a few long searches."""
