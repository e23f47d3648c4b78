"""The Pallas back end: one kernel in which a lane holds a state and loops over the choices.

Each operation runs in the outermost loop that its inputs allow.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from econjax.kernels import graph, rewrites, tiles
from econjax.kernels.addresses import with_shared_addresses
from econjax.kernels.graph import BOOL, Node, Program, Values
from econjax.kernels.indices import repeat
from econjax.kernels.tiles import Best

_DTYPES = ("bool", "int32", "int64", "uint32", "uint64", "float32", "float64")
_WARPGROUP = 128
# About four blocks for each of an H100's 132 multiprocessors.
_BUSY_BLOCKS = 512
_FEWEST_STEPS = 16
_OPERATIONS_IN_A_THREAD = 400


def obstacle(program: Program) -> str:
    """What the kernel lacks to run `program`, or an empty string."""
    if program.obstacle:
        return program.obstacle
    if graph.count(program.states) > 2**30:
        return "room for more than 2**30 states"
    dtypes = {node.dtype.name for node in graph.ancestry([program.root])}
    return next((f"the type {name}" for name in sorted(dtypes) if name not in _DTYPES), "")


def _pack(roots: Sequence[Node]) -> tuple[list[Array], dict[int, tuple[int, int]]]:
    """The kernel's operands, and each table's operand and start. Small tables of a type share one."""
    tables = {id(x.detail[0]): x.detail[0] for x in graph.ancestry(roots) if x.operation == "entry"}
    groups: dict[Any, list[Array]] = {}
    places = {}
    for key, table in tables.items():
        stored = table.astype(np.int32) if table.dtype == BOOL else table
        name = stored.dtype.name if table.size <= rewrites.SMALL_TABLE else key
        group = groups.setdefault(name, [])
        places[key] = list(groups).index(name), sum(x.size for x in group)
        group.append(stored)
    return [jnp.concatenate(group) for group in groups.values()], places


class _Lanes:
    """A `graph.Machine` whose values are vectors with a lane for each state of a block."""

    def __init__(self, vectors: Any, operands: Sequence[Any], places: dict[int, tuple[int, int]]) -> None:
        self.vectors, self.operands, self.places = vectors, operands, places

    def spread(self, value: Any, dtype: Any = np.int32) -> Array:
        if dtype == BOOL:
            return self.spread(value) != self.spread(0)
        return self.vectors.spread(jnp.asarray(value, dtype))

    def hold(self, carry: Node, value: Array) -> Array:
        return value if jnp.ndim(value) else self.spread(value)

    def compute(self, node: Node, inputs: list[Array]) -> Array:
        if node.operation == "literal":
            return self.spread(node.detail, node.dtype)
        if node.operation == "entry":
            table, shift = node.detail
            operand, start = self.places[id(table)]
            value = self.vectors.load(self.operands[operand], inputs[0], start + shift)
            return value != self.spread(0) if node.dtype == BOOL else value
        if node.operation == "saturate":
            return self.vectors.saturate(inputs[0])
        if node.operation == "convert":
            return self._convert(inputs[0], node.dtype)
        if node.operation == "bitcast":
            return lax.bitcast_convert_type(inputs[0], node.dtype)
        if node.operation == "rem" and node.dtype.kind == "f":
            return self._remainder(*inputs)
        return self.vectors.apply(node.operation, *inputs)

    def _remainder(self, x: Array, y: Array) -> Array:
        """C's `fmod`, which Mosaic GPU lacks. Exact while the quotient fits in the mantissa."""
        zero, size, unit = self.spread(0, x.dtype), lax.abs(x), lax.abs(y)
        rest = self.vectors.apply("fma", -self.vectors.apply("floor", size / unit), unit, size)
        rest = lax.select(size < unit, size, lax.select(rest < zero, rest + unit, rest))
        return lax.select(x < zero, -rest, rest)

    def _convert(self, x: Array, dtype: np.dtype) -> Array:
        if x.dtype == BOOL:
            return lax.select(x, self.spread(1, dtype), self.spread(0, dtype))
        if x.dtype.kind == "f" and dtype.kind != "f":
            # XLA turns NaN into 0. LLVM leaves it undefined, and the result may become an offset.
            x = lax.select(x == x, x, self.spread(0, x.dtype))
        return lax.convert_element_type(x, dtype)


def _width(states: int, root: Node) -> int:
    """Lanes in a block: up to four to a thread, if states are plenty and the registers hold them all."""
    operations = sum(bool(node.indices) for node in graph.ancestry([root]))
    most = min(states // (_WARPGROUP * _BUSY_BLOCKS), _OPERATIONS_IN_A_THREAD // max(operations, 1))
    return _WARPGROUP * (4 if most >= 4 else 2 if most >= 2 else 1)


def _launch(
    program: Program,
    on_block: Callable[[_Lanes, Node, Values, Array], Sequence[Array]],
    dtypes: Sequence[Any],
    parts: int,
    interpret: bool,
) -> list[Array]:
    """`on_block(machine, root, known, part)` for all states, as arrays of shape (parts, *states)."""
    from econjax.kernels import mosaic

    shape, size = graph.sizes(program.states), graph.count(program.states)
    roots, switch = [rewrites.with_tables(program)], []
    if program.choices and (quick := rewrites.with_quick_powers(roots[0], program.devices)):
        roots, switch = [*roots, quick[0]], [quick[1].astype(np.int32)[None]]
    roots = [with_shared_addresses(rewrites.with_cheap_cells(root)) for root in roots]
    operands, places = _pack(roots)
    operands += switch
    width = _width(size, roots[0])
    blocks = -(-size // width)
    vectors = (mosaic.Interpreted if interpret else mosaic.Compiled)(width)

    def kernel(*references: Any) -> None:
        machine = _Lanes(vectors, references[: len(operands)], places)
        block = lax.axis_index("block").astype(np.int32)
        first = lax.rem(block, np.int32(blocks)) * np.int32(width)
        # Lanes past the last state repeat it, so that all their reads are in range.
        rest = lax.min(machine.spread(first) + vectors.lane(), machine.spread(size - 1))
        known = {}
        for index in reversed(program.states):
            above = lax.div(rest, machine.spread(index.detail))
            known[index] = rest if index is program.states[0] else rest - above * np.int32(index.detail)
            rest = above
        part = lax.div(block, np.int32(blocks))

        def run(root: Node) -> None:
            results = on_block(machine, root, graph.evaluate(machine, [root], known), part)
            for output, result in zip(references[len(operands) :], results, strict=True):
                vectors.store(output, block * np.int32(width), result)

        if switch:
            lax.cond(references[len(operands) - 1][0] != 0, lambda: run(roots[1]), lambda: run(roots[0]))
        else:
            run(roots[0])

    outputs = [jax.ShapeDtypeStruct((parts * blocks * width,), dtype) for dtype in dtypes]
    results = vectors.launch(kernel, operands, outputs, parts * blocks)
    trimmed = [x.reshape(parts, -1)[:, :size].reshape(parts, *shape) for x in results]
    return [jnp.where(program.devices, x, x) for x in trimmed]


def maximise(program: Program, interpret: bool) -> Best:
    """The best value and flat choice index at every state."""
    dtype, size = program.root.dtype, graph.count(program.states)
    # With few states the GPU would idle, so blocks also share out the longest choice axis.
    shared = max(program.choices, key=lambda i: i.detail)
    wanted = math.ceil(4 * _BUSY_BLOCKS * _WARPGROUP / max(size, _WARPGROUP))
    share = -(-shared.detail // max(1, min(wanted, shared.detail // _FEWEST_STEPS)))
    parts = -(-shared.detail // share)

    def on_block(machine: _Lanes, root: Node, known: Values, part: Array) -> Best:
        def descend(remaining: Sequence[Node], known: Values, flat: Any, best: Best) -> Best:
            if not remaining:
                # Choices come in order here, so a strict comparison gives ties to the first.
                value = known[root]
                wins = (value > best[0]) | (value != value)
                return lax.select(wins, value, best[0]), lax.select(wins, machine.spread(flat), best[1])
            index, *inner = remaining
            steps = share if index is shared else index.detail
            first = lax.min(part * np.int32(share), np.int32(index.detail - steps))

            def step(k: Array, best: Best) -> Best:
                choice = first + k if index is shared else k
                values = graph.evaluate(machine, [root], {**known, index: machine.spread(choice)})
                return descend(inner, values, flat * np.int32(index.detail) + choice, best)

            return repeat(steps, step, best)

        return descend(
            program.choices, known, np.int32(0), (machine.spread(-np.inf, dtype), machine.spread(-1))
        )

    value, index = _launch(program, on_block, [dtype, np.int32], parts, interpret)
    if parts == 1:
        return value[0], index[0]
    value, index = tiles.best_along((value, jnp.maximum(index, 0)), 0)
    return value, jnp.where(value == -np.inf, -1, index)


def tabulate(program: Program, interpret: bool) -> Array:
    """The value of a program without choices at every state."""
    (value,) = _launch(program, lambda _, root, known, __: [known[root]], [program.root.dtype], 1, interpret)
    return value[0]
