"""All that the kernels take from JAX's experimental modules. Imported only when a kernel is built."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import pallas as pl
from jax.experimental.mosaic import gpu as mgpu
from jax.experimental.pallas import mosaic_gpu as plgpu
from jax.extend.mlir import ir
from jaxlib.mlir.dialects import arith, math, memref, vector
from jaxtyping import Array

from econjax.kernels.graph import OPERATIONS

# Operations on floats that Pallas does not lower. Each becomes a call into CUDA's libdevice.
_INLINED = {
    "pow": math.powf,
    "fma": math.fma,
    "floor": math.floor,
    "ceil": math.ceil,
    "log1p": math.log1p,
    "expm1": math.expm1,
    "atan2": math.atan2,
    "erf": math.erf,
    "erfc": math.erfc,
}
# Without this field, inline code counts as writing to its tables. JAX 0.12 then wants references,
# which work under neither `custom_jvp` nor `shard_map`.
_READ_ONLY = "write" in {field.name for field in dataclasses.fields(plgpu.RefType)}
_NEEDS_REFERENCES = jax.__version_info__ >= (0, 12) and not _READ_ONLY


class Interpreted:
    """Vectors of `width` lanes in Pallas's interpreter, which cannot run inline code."""

    def __init__(self, width: int) -> None:
        self.width = width

    def lane(self) -> Array:
        return jnp.arange(self.width, dtype=jnp.int32)

    def spread(self, x: Any) -> Array:
        return jnp.broadcast_to(x, (self.width,))

    def load(self, table: Any, offset: Array) -> Array:
        # An offset out of range would be a stray read on a GPU, so here it must not pass unseen.
        return table[...].at[offset].get(mode="fill", wrap_negative_indices=False)

    def apply(self, operation: str, *inputs: Array) -> Array:
        return inputs[0] * inputs[1] + inputs[2] if operation == "fma" else OPERATIONS[operation](*inputs)

    def store(self, output: Any, start: Array, value: Array) -> None:
        output[pl.ds(start, self.width)] = value

    def launch(
        self, body: Callable[..., None], tables: Sequence[Array], outputs: Sequence[Any], blocks: int
    ) -> Sequence[Array]:
        """Run `body(*tables, *outputs)` once for each value of the axis "block"."""
        return self._kernel(body, outputs, blocks, interpret=plgpu.InterpretGPUParams())(*tables)

    @staticmethod
    def _kernel(body: Callable[..., None], outputs: Sequence[Any], blocks: int, **options: Any) -> Any:
        # Blocks only read tables and write their own part of the outputs, so they need no barriers.
        params = plgpu.CompilerParams(unsafe_no_auto_barriers=True)
        return plgpu.kernel(
            body,
            out_type=tuple(outputs),
            grid=(blocks,),
            grid_names=("block",),
            compiler_params=params,
            **options,
        )


class Compiled(Interpreted):
    """Vectors of `width` lanes in the registers of one warpgroup."""

    @functools.cached_property
    def _layout(self) -> Any:
        return plgpu.Layout.WG_STRIDED((self.width,), vec_size=1)

    def _inline(self, function: Callable[..., Any], argument_types: Sequence[Any], dtype: Any) -> Any:
        result = plgpu.ShapeDtypeStruct((self.width,), dtype, layout=self._layout)
        return plgpu.inline_mgpu(arg_types=tuple(argument_types), return_type=result)(function)

    def lane(self) -> Array:
        return plgpu.broadcasted_iota(jnp.int32, (self.width,), 0, layout=self._layout)

    def spread(self, x: Any) -> Array:
        return plgpu.layout_cast(super().spread(x), self._layout)

    def load(self, table: Any, offset: Array) -> Array:
        signed = None if jnp.issubdtype(table.dtype, jnp.floating) else table.dtype.kind == "i"

        def gather(_: Any, memory: Any, offsets: Any) -> Any:
            def fetch(register: Any) -> Any:
                position = arith.index_cast(ir.IndexType.get(), vector.extract(register, [], [0]))
                element = memref.load(memory, [position])
                return vector.broadcast(ir.VectorType.get((1,), element.type), element)

            registers = np.frompyfunc(fetch, 1, 1)(offsets.registers)
            return mgpu.FragmentedArray(_registers=registers, _layout=offsets.layout, _is_signed=signed)

        options: dict[str, Any] = {"write": False} if _READ_ONLY else {}
        return self._inline(gather, [plgpu.RefType(**options), self._layout], table.dtype)(table, offset)

    def apply(self, operation: str, *inputs: Array) -> Array:
        if operation not in _INLINED or not jnp.issubdtype(inputs[0].dtype, jnp.floating):
            return super().apply(operation, *inputs)

        def pointwise(_: Any, first: Any, *rest: Any) -> Any:
            return first._pointwise(_INLINED[operation], *rest)

        return self._inline(pointwise, [self._layout] * len(inputs), inputs[0].dtype)(*inputs)

    def launch(
        self, body: Callable[..., None], tables: Sequence[Array], outputs: Sequence[Any], blocks: int
    ) -> Sequence[Array]:
        return self._kernel(body, outputs, blocks)(
            *(map(jax.new_ref, tables) if _NEEDS_REFERENCES else tables)
        )
