"""The two back ends. Wherever one is taken, `None` means Pallas on a GPU that supports it, else XLA."""

from typing import Any, TypeAlias

import equinox as eqx
import jax

from econjax.errors import ModelError

_OLDEST_JAX = (0, 11, 2)
_TRIED_CAPABILITY = "9.0"


class XLA(eqx.Module):
    """Plain JAX, which runs on every device and takes every operation."""


class Pallas(eqx.Module):
    """Kernels for Mosaic GPU. With `interpret=True` they run, slowly, without a GPU."""

    interpret: bool = eqx.field(static=True, default=False)


Backend: TypeAlias = XLA | Pallas


def default_device() -> Any:
    """The device on which JAX runs a computation unless its arguments are committed elsewhere."""
    device = jax.config.jax_default_device
    return jax.local_devices(backend=device)[0] if device is None or isinstance(device, str) else device


def on_cpu() -> bool:
    """Whether the default device is a CPU, for which XLA code is best arranged differently."""
    return default_device().platform == "cpu"


def resolve(backend: Backend | None, lacking: str = "") -> tuple[Backend, str]:
    """The back end to use and the reason, given what the kernel is `lacking` for the function at hand."""
    if isinstance(backend, XLA):
        return backend, "it was asked for"
    if not isinstance(backend, Pallas | None):
        raise ModelError(f"`backend` must be `ej.XLA()`, `ej.Pallas()` or None, not {backend!r}.")
    obstacle = f"the kernel lacks {lacking}" if lacking else ""
    if jax.__version_info__ < _OLDEST_JAX:
        obstacle = f"the kernels need JAX {'.'.join(map(str, _OLDEST_JAX))} or later, not {jax.__version__}"
    if backend is not None:
        if obstacle:
            raise ModelError(f"Pallas cannot run this: {obstacle}. Leave `backend` out, or use `ej.XLA()`.")
        return backend, "it was asked for"
    device = default_device()
    if device.platform != "gpu":
        return XLA(), "there is no GPU"
    if getattr(device, "compute_capability", None) != _TRIED_CAPABILITY:
        return XLA(), f"the kernels are untried on the {device.device_kind}"
    return (XLA(), obstacle) if obstacle else (Pallas(), f"the {device.device_kind} supports it")
