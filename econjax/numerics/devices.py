"""Spreading one axis of a computation over several devices, on one machine or many."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from econjax.errors import ModelError

_AXIS = "econjax"


@dataclasses.dataclass(frozen=True)
class Devices:
    """Devices in a row. It is hashable, so it can key compiled code."""

    mesh: Mesh

    @property
    def count(self) -> int:
        return self.mesh.size

    def along(self, axis: int | None) -> NamedSharding:
        """The sharding that splits `axis`, or with None that gives every device a copy."""
        return NamedSharding(self.mesh, PartitionSpec(*([] if axis is None else [*[None] * axis, _AXIS])))


def as_devices(devices: Any) -> Devices | None:
    """The user's `devices=`: a list of devices, a `Mesh`, or None for JAX's default device."""
    if devices is None or isinstance(devices, Devices):
        return devices
    row = devices.devices.flat if isinstance(devices, Mesh) else devices
    row = list(row) if isinstance(row, Iterable) else [row]
    if not row or not all(isinstance(device, jax.Device) for device in row) or len(set(row)) < len(row):
        raise ModelError(
            "`devices` takes a list of different devices, such as `jax.devices()`, or a `Mesh`, not "
            f"{devices!r}."
        )
    return Devices(Mesh(np.array(row), (_AXIS,), axis_types=(AxisType.Auto,)))


def split_over(
    devices: Devices | None,
    function: Callable[..., Any],
    sharded_args: Sequence[Any],
    shared_args: Sequence[Any] = (),
    axis: int = 0,
) -> Any:
    """`function(*sharded_args, *shared_args)`, with each device taking one piece of `axis`.

    Every array in `sharded_args` and in the result has the same length on that axis. If the devices do
    not divide it, the last entry is repeated and the surplus dropped. Call it under `jax.jit`.
    """
    if devices is None:
        return function(*sharded_args, *shared_args)
    n = jax.tree.leaves(sharded_args)[0].shape[axis]
    surplus, split = -n % devices.count, devices.along(axis).spec

    def pad(x: jax.Array) -> jax.Array:
        return jnp.pad(x, [(0, surplus * (k == axis)) for k in range(x.ndim)], "edge") if surplus else x

    # Loops in `function` start from constants, which the check of varying axes would reject.
    results = jax.shard_map(
        lambda pieces, wholes: function(*pieces, *wholes),
        mesh=devices.mesh,
        in_specs=(split, PartitionSpec()),
        out_specs=split,
        check_vma=False,
    )(jax.tree.map(pad, tuple(sharded_args)), tuple(shared_args))
    return jax.tree.map(lambda x: lax.slice_in_dim(x, 0, n, axis=axis), results) if surplus else results


def keep_split(devices: Devices | None, tree: Any, axis: int | None = 0) -> Any:
    """`tree`, with each array stored in pieces along `axis`, or with None whole on every device.

    JAX stores only equal pieces, so an array that the devices do not divide is left as it is.
    """

    def constrain(x: jax.Array) -> jax.Array:
        if devices is None or (axis is not None and (x.ndim <= axis or x.shape[axis] % devices.count)):
            return x
        return lax.with_sharding_constraint(x, devices.along(axis))

    return jax.tree.map(constrain, tree)


def to_host(x: jax.Array) -> np.ndarray:
    """A NumPy copy of `x`. If it spans several processes, each must call this, and each gets all of it."""
    if x.is_fully_addressable or x.is_fully_replicated:
        return np.array(x)
    from jax.experimental.multihost_utils import process_allgather

    return np.array(process_allgather(x, tiled=True))
