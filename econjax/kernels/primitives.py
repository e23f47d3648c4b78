"""JAX's primitives, written as scalar operations."""

import functools
import math
from typing import Any

import numpy as np
from jax import lax

from econjax.kernels import graph
from econjax.kernels.elements import Elements, Unsupported, Value, by_element
from econjax.kernels.graph import BOOL, Node
from econjax.kernels.indices import Shape


class Primitives(Elements):
    """`_array_<primitive>` takes values, and `_scalar_<primitive>` nodes."""

    # Reading

    def _array_dynamic_slice(self, equation: Any, value: Value, *starts: Value) -> Value:
        shape = tuple(equation.params["slice_sizes"])
        limits = zip(starts, value.shape, shape, strict=True)
        return self._window(value, [self.clamp(self.elements(i).item(), n - m) for i, n, m in limits], shape)

    def _array_gather(self, equation: Any, value: Value, indices: Value) -> Value:
        numbers, window = equation.params["dimension_numbers"], equation.params["slice_sizes"]
        dropped = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
        spanned = [k for k in range(len(window)) if k not in dropped]
        batched = zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True)
        pairs, wanted = list(batched), self.elements(indices)

        def element(at: Shape) -> Node:
            batch = tuple(i for k, i in enumerate(at) if k not in numbers.offset_dims)
            steps = {axis: at[k] for axis, k in zip(spanned, numbers.offset_dims, strict=True)}
            steps |= {axis: batch[k] for axis, k in pairs}
            starts, inside = [self.literal(0)] * len(window), self.literal(True, BOOL)
            for axis, i in zip(numbers.start_index_map, wanted[batch], strict=True):
                starts[axis] = self.clamp(i, value.shape[axis] - window[axis])
                inside = self.apply("and", inside, self.apply("eq", i, self.convert(starts[axis], i.dtype)))
            found = self._element(value, self._shift(starts, [steps.get(k, 0) for k in range(len(window))]))
            if equation.params["mode"] != lax.GatherScatterMode.FILL_OR_DROP:
                return found
            return self.apply("select", inside, found, equation.params["fill_value"])

        return by_element(equation.outvars[0].aval.shape, element)

    # Rearranging

    def _array_slice(self, equation: Any, value: Value) -> Value:
        starts, shape = equation.params["start_indices"], equation.outvars[0].aval.shape
        steps = equation.params["strides"] or [1] * len(shape)
        if all(step == 1 for step in steps):
            return self._window(value, [self.literal(i) for i in starts], shape)
        return self.elements(value)[tuple(map(slice, starts, equation.params["limit_indices"], steps))]

    def _array_squeeze(self, equation: Any, value: Value) -> Value:
        return self._drop(value, equation.params["dimensions"])

    def _array_reshape(self, equation: Any, value: Value) -> Value:
        return (
            self.elements(value)
            .transpose(equation.params["dimensions"] or range(len(value.shape)))
            .reshape(equation.params["new_sizes"])
        )

    def _array_transpose(self, equation: Any, value: Value) -> Value:
        return self.elements(value).transpose(equation.params["permutation"])

    def _array_rev(self, equation: Any, value: Value) -> Value:
        return np.flip(self.elements(value), equation.params["dimensions"])

    def _array_broadcast_in_dim(self, equation: Any, value: Value) -> Value:
        shape, kept = equation.params["shape"], equation.params["broadcast_dimensions"]
        added = tuple(k for k in range(len(shape)) if k not in kept)
        return np.broadcast_to(np.expand_dims(self.elements(value), added), shape)

    def _array_concatenate(self, equation: Any, *values: Value) -> Value:
        return np.concatenate([self.elements(x) for x in values], equation.params["dimension"])

    def _array_stack(self, equation: Any, *values: Value) -> Value:
        return np.stack([self.elements(x) for x in values], equation.params["axis"])

    def _array_unstack(self, equation: Any, value: Value) -> list[Value]:
        rows = np.moveaxis(self.elements(value), equation.params["axis"], 0)
        return [rows[k, ...] for k in range(len(rows))]

    def _array_split(self, equation: Any, value: Value) -> list[np.ndarray]:
        ends = np.cumsum(equation.params["sizes"])[:-1]
        return np.split(self.elements(value), ends, equation.params["axis"])

    # Reducing

    def _accumulate(self, name: str, params: dict[str, Any], nodes: np.ndarray) -> np.ndarray:
        kind = name.removeprefix("reduce_").removeprefix("cum")
        operation = {"sum": "add", "prod": "mul"}.get(kind, kind)
        if operation not in graph.OPERATIONS or not nodes.size:
            raise Unsupported(f"the operation `{name}`")
        combine = np.frompyfunc(functools.partial(self.apply, operation), 2, 1)
        if "axes" in params:
            for axis in sorted(params["axes"], reverse=True):
                nodes = np.asarray(combine.reduce(nodes, axis))
            return nodes
        flipped = (params["axis"],) if params["reverse"] else ()
        return np.flip(combine.accumulate(np.flip(nodes, flipped), params["axis"]), flipped)

    def _array_argmax(self, equation: Any, value: Value, beats: str = "gt") -> Value:
        rows = np.moveaxis(self.elements(value), equation.params["axes"][0], -1)
        dtype = equation.params["index_dtype"]

        def winner(at: Shape) -> Node:
            best, *rest = (self.convert(x, graph.INT) if x.dtype == BOOL else x for x in rows[at])
            where = self.literal(0, dtype)
            for k, x in enumerate(rest, 1):
                first_nan = self.apply("and", self.apply("ne", x, x), self.apply("eq", best, best))
                wins = self.apply("or", self.apply(beats, x, best), first_nan)
                best, where = self.apply("select", wins, x, best), self.apply("select", wins, k, where)
            return where

        return by_element(rows.shape[:-1], winner)

    def _array_argmin(self, equation: Any, value: Value) -> Value:
        return self._array_argmax(equation, value, "lt")

    def _array_dot_general(self, equation: Any, *operands: Value) -> Value:
        summed, batch = equation.params["dimension_numbers"]
        result = equation.outvars[0].aval

        def arranged(side: int) -> np.ndarray:
            nodes, leading = self.elements(operands[side]), (*batch[side], *summed[side])
            shape = [math.prod(nodes.shape[k] for k in axes[side]) for axes in (batch, summed)]
            return np.moveaxis(nodes, leading, range(len(leading))).reshape(*shape, -1)

        left, right = arranged(0), arranged(1)

        def entry(at: Shape) -> Node:
            pairs = zip(left[at[0], :, at[1]], right[at[0], :, at[2]], strict=True)
            terms = (self.apply("mul", *(self.convert(x, result.dtype) for x in pair)) for pair in pairs)
            return functools.reduce(functools.partial(self.apply, "add"), terms)

        return by_element((len(left), left.shape[2], right.shape[2]), entry).reshape(result.shape)

    # Scalar operations that are written with simpler ones

    def _scalar_convert_element_type(self, equation: Any, x: Node) -> Node:
        return self.convert(x, equation.params["new_dtype"])

    def _scalar_bitcast_convert_type(self, equation: Any, x: Node) -> Node:
        dtype = np.dtype(equation.params["new_dtype"])
        if dtype.itemsize != x.dtype.itemsize:
            raise Unsupported("casts of bits between types of different widths")
        return self.node("bitcast", dtype, [x])

    def _scalar_select_n(self, _: Any, which: Node, *cases: Node) -> Node:
        return self._choose(which, cases)

    def _scalar_clamp(self, _: Any, low: Node, x: Node, high: Node) -> Node:
        return self.apply("min", self.apply("max", x, low), high)

    def _scalar_not(self, _: Any, x: Node) -> Node:
        return self.apply("xor", x, -1)

    def _scalar_sign(self, _: Any, x: Node) -> Node:
        negative = self.apply("select", self.apply("lt", x, 0), -1, x)
        return self.apply("select", self.apply("gt", x, 0), 1, negative)

    def _scalar_is_finite(self, _: Any, x: Node) -> Node:
        return self.apply("lt", self.apply("abs", x), np.inf)

    def _scalar_lt_to(self, _: Any, x: Node, y: Node) -> Node:
        return self.apply("and", self.apply("eq", x, x), self.apply("xor", self.apply("ge", x, y), True))

    def _scalar_le_to(self, _: Any, x: Node, y: Node) -> Node:
        return self.apply("or", self.apply("le", x, y), self.apply("ne", y, y))

    def _scalar_round(self, equation: Any, x: Node) -> Node:
        away = equation.params["rounding_method"] == lax.RoundingMethod.AWAY_FROM_ZERO
        return self.apply("round" if away else "round_even", x)

    def _scalar_add_any(self, _: Any, x: Node, y: Node) -> Node:
        return self.apply("add", x, y)

    def _scalar_square(self, _: Any, x: Node) -> Node:
        return self.apply("mul", x, x)

    def _scalar_one_minus_square(self, _: Any, x: Node) -> Node:
        return self.apply("mul", self.apply("add", 1, x), self.apply("sub", 1, x))

    def _scalar_log2(self, _: Any, x: Node) -> Node:
        return self.apply("div", self.apply("log", x), math.log(2))

    def _scalar_pow(self, _: Any, x: Node, exponent: Node) -> Node:
        return self.apply("pow", x, self.convert(exponent, x.dtype))

    def _scalar_integer_pow(self, equation: Any, x: Node) -> Node:
        exponent = equation.params["y"]
        power = x if exponent else self.literal(1, x.dtype)
        for bit in f"{abs(exponent):b}"[1:]:
            power = self.apply("mul", power, power)
            power = self.apply("mul", power, x) if bit == "1" else power
        return self.apply("div", 1, power) if exponent < 0 else power

    def _scalar_polynomial(self, _: Any, x: Node, *coefficients: Node) -> Node:
        return functools.reduce(
            lambda y, a: self.apply("add", self.apply("mul", y, x), a), coefficients[::-1]
        )
