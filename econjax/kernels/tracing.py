"""From a scalar `jnp` function to a graph of scalar operations.

What depends on no index is computed at once, as arrays, and becomes a table. Slices of a table
stay views of it. Every other array must be small, and is held as one node for each element.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core
from jaxtyping import Array

from econjax.kernels import graph
from econjax.kernels.graph import BOOL, Node, Program

Shape = tuple[int, ...]
Objective = Callable[[tuple[Array, ...], tuple[Array, ...]], Array]

# Past these sizes, straight-line scalar code takes too long to compile.
MAX_ELEMENTS = 64
MAX_NODES = 6000

_CALLS = ("jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "checkpoint", "remat2")
_IDENTITIES = ("stop_gradient", "copy", "pvary", "optimization_barrier", "name", "real")


class Unsupported(Exception):
    """The function cannot be written as scalar operations. The message completes "the kernel lacks"."""


@dataclasses.dataclass(frozen=True)
class View:
    """A strided window on a flat table."""

    table: Array
    start: Node
    shape: Shape
    strides: Shape


@dataclasses.dataclass(frozen=True, eq=False)
class Constant:
    """An array that depends on no index."""

    array: Any

    @functools.cached_property
    def flat(self) -> Array:
        return jnp.ravel(self.array)

    @property
    def shape(self) -> Shape:
        return jnp.shape(self.array)


Value = Constant | View | np.ndarray


def trace(objective: Objective, shape: Shape, choices: Shape) -> Program:
    """The graph of `objective(state_index, choice_index)`, or one opaque call if it has none."""
    indices = tuple(graph.index(n) for n in (*shape, *choices))
    states, options = indices[: len(shape)], indices[len(shape) :]
    traced = jax.make_jaxpr(lambda *i: objective(i[: len(shape)], i[len(shape) :]))(
        *[np.int32(0)] * len(indices)
    )
    result: Any = traced.out_avals[0]
    devices = varying_like(result)
    try:
        if traced.effects:
            raise Unsupported("side effects, such as printing")
        tracer = _Tracer()
        (value,) = tracer.call(traced, [np.array(i) for i in indices])
        return Program(tracer.elements(value).item(), states, options, devices)
    except Unsupported as obstacle:
        function = core.jaxpr_as_fun(traced)
        root = Node("call", result.dtype, indices, lambda *i: function(*i)[0], frozenset(indices))
        return Program(root, states, options, devices, str(obstacle), _bulk(traced.jaxpr))


def varying_like(aval: Any) -> Array:
    """A False that varies over the same `shard_map` axes as values of this type."""
    axes = tuple(aval.manual_axis_type.varying)
    return lax.pcast(jnp.asarray(False), axes, to="varying") if axes else jnp.asarray(False)


def _bulk(jaxpr: core.Jaxpr) -> int:
    """The size of the largest array that is computed from the arguments."""
    varying, largest = set(jaxpr.invars), 1
    for equation in jaxpr.eqns:
        if any(v in varying for v in equation.invars if not isinstance(v, core.Literal)):
            varying.update(equation.outvars)
            largest = max([largest, *(getattr(v.aval, "size", 1) for v in equation.outvars)])
    return largest


def _tabulate(shape: Shape, element: Callable[[Shape], Node]) -> np.ndarray:
    if math.prod(shape) > MAX_ELEMENTS:
        raise Unsupported(f"arithmetic on arrays of more than {MAX_ELEMENTS} numbers (shape {shape})")
    nodes = np.empty(shape, object)
    for position in np.ndindex(shape):
        nodes[position] = element(position)
    return nodes


def _count_below(table: Array, x: Array, side: str) -> Array:
    """`jnp.searchsorted`: by comparing with every entry of a short table, else by bisection."""

    def below(entry: Array) -> Array:
        return ~(entry >= x if side == "left" else entry > x)

    i, size = jnp.zeros(x.shape, jnp.int32), len(table) + 1
    if size <= 16:
        return sum((below(entry).astype(jnp.int32) for entry in table), i)
    while size > 1:
        half = size // 2
        i = jnp.where(below(table.at[i + (half - 1)].get(wrap_negative_indices=False)), i + half, i)
        size -= half
    return i


class _Tracer(graph.Builder):
    """An interpreter of jaxprs. `_array_<primitive>` takes values, and `_scalar_<primitive>` nodes."""

    def __init__(self) -> None:
        super().__init__()
        self.constants: dict[Any, Any] = {}

    def call(self, closed: Any, arguments: Sequence[Value]) -> list[Value]:
        jaxpr, constants = getattr(closed, "jaxpr", closed), getattr(closed, "consts", ())
        values: dict[Any, Value] = dict(zip(jaxpr.invars, arguments, strict=True))
        values.update(zip(jaxpr.constvars, map(self._constant, constants), strict=True))

        def read(v: Any) -> Value:
            aval: Any = v.aval
            return self._constant(v.val, aval.dtype) if isinstance(v, core.Literal) else values[v]

        for equation in jaxpr.eqns:
            outputs = self._equation(equation, [read(v) for v in equation.invars])
            values.update(zip(equation.outvars, outputs, strict=True))
            if len(self.nodes) > MAX_NODES:
                raise Unsupported(f"room for more than {MAX_NODES} operations")
        return [read(v) for v in jaxpr.outvars]

    def _constant(self, array: Any, dtype: Any = None) -> Constant:
        if dtype is not None:
            array = np.asarray(array, dtype)
        key = id(array) if dtype is None else (dtype, array.shape, array.tobytes())
        return self.constants.setdefault(key, Constant(array))

    def _equation(self, equation: Any, inputs: list[Value]) -> Sequence[Value]:
        name, params = equation.primitive.name, equation.params
        if name in _CALLS:
            return self.call(params["jaxpr"] if "jaxpr" in params else params["call_jaxpr"], inputs)
        if all(isinstance(x, Constant) for x in inputs):
            return self._fold(equation, inputs)
        result = equation.outvars[0].aval
        if name in _IDENTITIES or (
            name == "convert_element_type" and result.dtype == equation.invars[0].aval.dtype
        ):
            return inputs
        if rule := getattr(self, f"_array_{name}", None):
            outputs = rule(equation, *inputs)
            return outputs if equation.primitive.multiple_results else [outputs]
        if name.startswith(("reduce_", "cum")):
            return [self._accumulate(name, params, self.elements(inputs[0]))]
        if rule := getattr(self, f"_scalar_{name}", None):
            scalar = functools.partial(rule, equation)
        elif name in graph.OPERATIONS:
            scalar = functools.partial(self.apply, name)
        else:
            raise Unsupported(f"the operation `{name}`")
        arrays = np.broadcast_arrays(*map(self.elements, inputs))
        return [_tabulate(result.shape, lambda at: scalar(*(x[at] for x in arrays)))]

    def _fold(self, equation: Any, inputs: Sequence[Any]) -> list[Constant]:
        name, first = equation.primitive.name, inputs[0].array if inputs else None
        if name == "convert_element_type" and isinstance(first, np.ndarray) and first.dtype.kind != "f":
            return [self._constant(first, equation.params["new_dtype"])]
        key = equation.primitive, *equation.params.items(), *inputs
        if key not in self.constants:
            outputs = equation.primitive.bind(*(x.array for x in inputs), **equation.params)
            outputs = outputs if equation.primitive.multiple_results else [outputs]
            self.constants[key] = [Constant(x) for x in outputs]
        return self.constants[key]

    # Reading

    def _view(self, value: Constant | View) -> View:
        if isinstance(value, View):
            return value
        if value.flat.size > np.iinfo(np.int32).max:
            raise Unsupported("tables of more than 2**31 numbers")
        return View(value.flat, self.literal(0), value.shape, graph.strides(value.shape))

    def elements(self, value: Value) -> np.ndarray:
        if isinstance(value, np.ndarray):
            return value
        if isinstance(value, Constant) and isinstance(array := value.array, np.ndarray):
            return _tabulate(value.shape, lambda at: self.literal(array[at], array.dtype))
        return _tabulate(value.shape, lambda at: self._element(value, [self.literal(k) for k in at]))

    def _element(self, value: Value, position: Sequence[Node]) -> Node:
        if not isinstance(value, np.ndarray):
            view = self._view(value)
            terms = [(view.start, 1), *zip(position, view.strides, strict=True)]
            return self.load(view.table, self.offset(terms))
        if not position:
            return value.item()
        if position[0].operation == "literal":
            return self._element(value[position[0].detail, ...], position[1:])
        rows = [self._element(value[k, ...], position[1:]) for k in range(len(value))]
        return self._choose(position[0], rows)

    def _choose(self, which: Node, cases: Sequence[Node]) -> Node:
        chosen = cases[0]
        for k, case in enumerate(cases[1:], 1):
            picked = which if which.dtype == BOOL else self.apply("eq", which, k)
            chosen = self.apply("select", picked, case, chosen)
        return chosen

    def _window(self, value: Value, starts: Sequence[Node], shape: Shape) -> Value:
        if isinstance(value, np.ndarray):
            return _tabulate(shape, lambda at: self._element(value, self._shift(starts, at)))
        view = self._view(value)
        start = self.offset([(view.start, 1), *zip(starts, view.strides, strict=True)])
        return View(view.table, start, shape, view.strides)

    def _shift(self, starts: Sequence[Node], steps: Sequence[int]) -> list[Node]:
        return [self.offset([(i, 1), (self.literal(k), 1)]) for i, k in zip(starts, steps, strict=True)]

    def _drop(self, value: Value, axes: Sequence[int]) -> Value:
        if not isinstance(value, View):
            return self.elements(value).squeeze(tuple(axes))
        kept = [k for k in range(len(value.shape)) if k not in axes]
        shape, strides = (tuple(x[k] for k in kept) for x in (value.shape, value.strides))
        return View(value.table, value.start, shape, strides)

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

        return _tabulate(equation.outvars[0].aval.shape, element)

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

        return _tabulate(rows.shape[:-1], winner)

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

        return _tabulate((len(left), left.shape[2], right.shape[2]), entry).reshape(result.shape)

    # Control flow

    def _array_cond(self, equation: Any, which: Value, *operands: Value) -> list[Value]:
        chosen = self.elements(which).item()
        branches = [map(self.elements, self.call(b, operands)) for b in equation.params["branches"]]

        def merge(*cases: np.ndarray) -> Value:
            return _tabulate(cases[0].shape, lambda at: self._choose(chosen, [x[at] for x in cases]))

        return list(map(merge, *branches))

    def _array_scan(self, equation: Any, *operands: Value) -> list[Value]:
        """A loop node. Stacked outputs are carried too, each step pushing a row in at one end."""
        params = equation.params
        length, reverse = params["length"], params["reverse"]
        if "ft_in" in params:
            n_fixed, n_carried, _ = map(len, params["ft_in"].unpack())
        else:
            n_fixed, n_carried = params["num_consts"], params["num_carry"]
        fixed, scanned = operands[:n_fixed], operands[n_fixed + n_carried :]
        first = [self.elements(x) for x in operands[n_fixed : n_fixed + n_carried]]
        first += [self._zeros(v.aval) for v in equation.outvars[n_carried:]]
        if length == 0:
            return list(first)
        counter = graph.index(length)
        row = self.apply("sub", length - 1, counter) if reverse else counter
        rows = [
            self._drop(self._window(x, [row, *[self.literal(0)] * len(x.shape[1:])], (1, *x.shape[1:])), [0])
            for x in scanned
        ]

        def arrays(nodes: Iterator[Node]) -> list[Any]:
            return [_tabulate(x.shape, lambda _: next(nodes)) for x in first]

        def step(carries: list[Node]) -> list[Node]:
            current = arrays(iter(carries))
            outputs = self.call(params["jaxpr"], [*fixed, *current[:n_carried], *rows])
            following = [self.elements(x) for x in outputs]
            for k in range(n_carried, len(first)):
                new, old = following[k][None], current[k]
                following[k] = np.concatenate([new, old[:-1]] if reverse else [old[1:], new])
            return [x for array in following for x in array.flat]

        loop = self._loop(counter, [x for array in first for x in array.flat], step)
        return arrays(self.node("result", x.dtype, [loop], k) for k, x in enumerate(loop.detail[1]))

    def _zeros(self, aval: Any) -> np.ndarray:
        return _tabulate(aval.shape, lambda _: self.literal(0, aval.dtype))

    def _loop(self, counter: Node, first: list[Node], step: Callable[[list[Node]], list[Node]]) -> Node:
        """Trace `step` until each carry depends on every index that can reach it."""
        reach = [x.indices | {counter} for x in first]
        while True:
            carries = [Node("carry", x.dtype, indices=r) for x, r in zip(first, reach, strict=True)]
            following = step(carries)
            sources = [graph.ancestry([x]) for x in following]
            for _ in carries:
                current = dict(zip(carries, reach, strict=True))
                reach = [
                    r.union(x.indices, *(current[y] for y in behind if y in current))
                    for r, x, behind in zip(reach, following, sources, strict=True)
                ]
            if reach == [carry.indices for carry in carries]:
                outer = graph.indices_of(carries) - {counter}
                return Node("loop", BOOL, (*first, *following), (counter, carries), outer)

    def _array_call_hi_primitive(self, equation: Any, *operands: Value) -> list[Value]:
        primitive = equation.params["_prim"]
        avals = [v.aval for v in equation.invars]
        if type(primitive).__name__ == "SearchSorted" and avals[0].ndim == 1:
            dtype = equation.outvars[0].aval.dtype
            expanded = jax.make_jaxpr(lambda *x: _count_below(x[0], x[1], primitive.side).astype(dtype))
        else:
            expanded = jax.make_jaxpr(lambda *x: primitive.expand(*primitive.in_tree.unflatten(x)))
        return self.call(expanded(*avals), operands)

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
