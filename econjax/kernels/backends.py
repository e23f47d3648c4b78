"""The two back ends. Wherever one is taken, `None` means Pallas on a GPU that supports it, else XLA."""

from typing import TypeAlias

import equinox as eqx


class XLA(eqx.Module):
    """Plain JAX, which runs on every device and takes every operation."""


class Pallas(eqx.Module):
    """Kernels for Mosaic GPU. With `interpret=True` they run, slowly, without a GPU."""

    interpret: bool = eqx.field(static=True, default=False)


Backend: TypeAlias = XLA | Pallas
