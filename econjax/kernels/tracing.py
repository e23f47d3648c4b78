"""From a scalar `jnp` function to a graph of scalar operations.

What depends on no index is computed at once, as arrays, and becomes a table.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core
from jaxtyping import Array

from econjax.kernels import graph
from econjax.kernels.elements import Constant, Unsupported, Value, by_element
from econjax.kernels.graph import BOOL, Node, Program
from econjax.kernels.indices import Shape
from econjax.kernels.primitives import Primitives

Objective = Callable[[tuple[Array, ...], tuple[Array, ...]], Array]

MAX_NODES = 6000
"""Past this size, straight-line scalar code takes too long to compile."""

_CALLS = ("jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "checkpoint", "remat2")
_IDENTITIES = ("stop_gradient", "copy", "pvary", "optimization_barrier", "name", "real")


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


class _Tracer(Primitives):
    """An interpreter of jaxprs: their calls, constants and control flow."""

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
        return [by_element(result.shape, lambda at: scalar(*(x[at] for x in arrays)))]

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

    # Control flow

    def _array_cond(self, equation: Any, which: Value, *operands: Value) -> list[Value]:
        chosen = self.elements(which).item()
        branches = [map(self.elements, self.call(b, operands)) for b in equation.params["branches"]]

        def merge(*cases: np.ndarray) -> Value:
            return by_element(cases[0].shape, lambda at: self._choose(chosen, [x[at] for x in cases]))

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
            return [by_element(x.shape, lambda _: next(nodes)) for x in first]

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
        return by_element(aval.shape, lambda _: self.literal(0, aval.dtype))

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
