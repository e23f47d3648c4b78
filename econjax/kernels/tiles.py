"""The XLA back end: a graph evaluated on one tile of states and choices at a time.

A node is an array with an axis for each index that it depends on, so work that states or choices
share is done once. On a CPU the tile stays in cache and its loops vectorise along the last axis.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from econjax.kernels import graph
from econjax.kernels.addresses import spans, with_shared_addresses
from econjax.kernels.axes import read
from econjax.kernels.backends import on_cpu
from econjax.kernels.compiling import stored
from econjax.kernels.graph import Node, Program, Values
from econjax.kernels.indices import repeat, strides

Best = tuple[Array, Array]

_CHOICES_IN_TILE, _UNROLLED, _LONG = 16, 20, 32
_GATHER = lax.GatherDimensionNumbers(offset_dims=(), collapsed_slice_dims=(0,), start_index_map=(0,))


def _budget(program: Program) -> int:
    """The most evaluations in a tile: what fits a CPU's cache, or what keeps a GPU busy."""
    cpu = 2**18 if program.choices else 2**16
    return max((cpu if on_cpu() else 2**25) // program.bulk, 1)


def _ends_chain(node: Node) -> bool:
    """Whether this is a logarithm, a power or a step of a bisection.

    These are long chains in which each result waits for the last. A CPU overlaps the chains of
    neighbouring points only if its loop holds little else.
    """
    if node.operation == "select" and node.dtype == graph.INT:
        return any(x.operation == "entry" and x.indices == node.indices for x in node.inputs[0].inputs)
    return node.operation in ("log", "costly")


class Arrays:
    """A `graph.Machine` whose values have one axis for each key of `extents`, or are scalars."""

    def __init__(self, program: Program, extents: dict[Node, int]) -> None:
        self.root, self.extents, self.devices = with_shared_addresses(program.root), extents, program.devices
        nodes, self.spans = graph.ancestry([self.root]), spans(self.root)
        # XLA would fuse a small array into the larger one that reads it, and recompute it there.
        self.stored = {x for node in nodes for x in node.inputs if 1 < self._size(x) < self._size(node)}
        if on_cpu():
            self.stored.update(node for node in nodes if _ends_chain(node) and self._size(node) > 1)

    def _shape(self, node: Node) -> tuple[int, ...]:
        return tuple(n if i in node.indices else 1 for i, n in self.extents.items())

    def _size(self, node: Node) -> int:
        return math.prod(self._shape(node))

    def span(self, index: Node, start: Any = 0) -> Array:
        """The values of an index on a tile that begins at `start`."""
        return start + lax.broadcasted_iota(np.int32, self._shape(index), list(self.extents).index(index))

    def fill(self, value: Any) -> Array:
        """`value` on the whole tile."""
        return jnp.broadcast_to(value, tuple(self.extents.values()))

    def hold(self, carry: Node, value: Array) -> Array:
        return jnp.broadcast_to(jnp.where(self.devices, value, value), self._shape(carry))

    def compute(self, node: Node, inputs: list[Any]) -> Any:
        if node.operation == "literal":
            return node.detail
        if node.operation == "entry":
            value = self._entry(node, inputs[0])
        elif node.operation == "convert":
            value = lax.convert_element_type(inputs[0], node.dtype)
        elif node.operation == "bitcast":
            value = lax.bitcast_convert_type(inputs[0], node.dtype)
        elif node.operation == "call":
            value = self._call(node, inputs)
        elif node.operation == "select":
            value = lax.select(*(jnp.broadcast_to(x, self._shape(node)) for x in inputs))
        else:
            value = graph.OPERATIONS[node.operation](*inputs)
        return lax.optimization_barrier(value) if node in self.stored else value

    def _entry(self, node: Node, base: Array) -> Array:
        """XLA clamps each read, lane by lane, unless it can see that its address is already in range."""
        (table, shift), (least, most) = node.detail, self.spans[node]
        first = lax.convert_element_type(base + np.int32(least), np.uint32)
        offset = lax.min(first, np.uint32(table.size - 1 - most + least)) + np.uint32(shift - least)
        return lax.gather(table, offset[..., None], _GATHER, (1,), mode="promise_in_bounds")

    def _call(self, node: Node, inputs: list[Array]) -> Array:
        function = node.detail
        for index in reversed(self.extents):
            function = jax.vmap(function, [0 if i is index else None for i in node.inputs])
        return function(*map(jnp.ravel, inputs))


def better(a: Best, b: Best) -> Best:
    """The (value, index) with the higher value, or the lower index in a tie. A NaN beats everything."""
    second = (b[0] > a[0]) | (b[0] != b[0]) | ((b[0] == a[0]) & (b[1] < a[1]))
    return lax.select(second, b[0], a[0]), lax.select(second, b[1], a[1])


def best_along(found: Best, axis: int) -> Best:
    """The best (value, index) along an axis."""
    return lax.reduce(found, (found[0].dtype.type(-np.inf), np.int32(-1)), better, [axis])


def _best_in_groups(value: Array, index: Array) -> Best:
    """The best along the second of three axes. A CPU vectorises only a reduction that it can unroll."""
    before, n, after = value.shape
    if n <= _UNROLLED or not on_cpu():
        return best_along((value, index), 1)
    groups = -(-n // _UNROLLED)
    even = n - n % groups
    value_of, index_of = (x[:, :even].reshape(before, -1, groups * after) for x in (value, index))
    best = _best_in_groups(*(x.reshape(before, groups, after) for x in best_along((value_of, index_of), 1)))
    return best if even == n else better(best, _best_in_groups(value[:, even:], index[:, even:]))


def nothing(devices: Array, dtype: Any, shape: Sequence[int]) -> Best:
    """The best of no choices, typed so that a loop under `shard_map` can carry it."""
    return lax.full_like(devices, -np.inf, dtype, shape), lax.full_like(devices, -1, np.int32, shape)


def _extents(indices: Sequence[Node], budget: int) -> dict[Node, int]:
    """Even tiles of at most `budget` elements, which cover as much as they can of the earlier indices."""
    extents = {}
    for index in indices:
        pieces = -(-index.detail // max(budget, 1))
        extents[index] = -(-index.detail // pieces)
        budget //= extents[index]
    return extents


def _sweep(extents: dict[Node, int], step: Callable[[dict[Node, Any], Any], Any], carry: Any) -> Any:
    """Pass `carry` through `step(starts, carry)` for every tile. The last tile on an axis may overlap."""
    counts = [-(-index.detail // n) for index, n in extents.items()]

    def visit(tile: Any, carry: Any) -> Any:
        starts = {}
        for (index, n), count, stride in zip(extents.items(), counts, strides(counts), strict=True):
            position = lax.rem(lax.div(tile, np.int32(stride)), np.int32(count)) if count > 1 else None
            starts[index] = np.int32(0) if position is None else jnp.minimum(position * n, index.detail - n)
        return step(starts, carry)

    if math.prod(counts) == 1:
        return visit(None, carry)
    return repeat(math.prod(counts), visit, carry)


def _over_states(
    program: Program, machine: Arrays, on_tile: Callable[[Values], Sequence[Array]], blank: Sequence[Array]
) -> list[Array]:
    """Fill arrays like `blank`, tile by tile, with `on_tile` of the nodes that depend on no choice."""
    extents = {i: n for i, n in machine.extents.items() if i in program.states}
    order = [list(extents).index(i) for i in program.states]
    fixed = graph.evaluate(machine, [machine.root], {})

    def step(starts: dict[Node, Any], results: list[Array]) -> list[Array]:
        bound = {**fixed, **{i: machine.span(i, start) for i, start in starts.items()}}
        parts = on_tile(graph.evaluate(machine, [machine.root], bound))
        # Fused into the update, a tile would run on one core and unvectorised.
        parts = stored(parts)
        corner = [starts[i] for i in program.states]
        return [
            lax.dynamic_update_slice(whole, part.transpose(order), corner)
            for whole, part in zip(results, parts, strict=True)
        ]

    return _sweep(extents, step, list(blank))


def _state_extents(program: Program, budget: int) -> dict[Node, int]:
    """Tiles of states, with short axes moved to the front so that the innermost loop is long."""
    order = sorted(program.states, key=lambda i: min(i.detail, _LONG))
    return dict(reversed(_extents(order[::-1], budget).items()))


def maximise(program: Program) -> Best:
    """The best value and flat choice index at every state."""
    budget, dtype = _budget(program), program.root.dtype
    states = _state_extents(program, budget // min(_CHOICES_IN_TILE, graph.count(program.choices)))
    shortest_first = sorted(program.choices, key=lambda i: i.detail)
    choices = _extents(shortest_first, budget // math.prod(states.values()))
    # The innermost loop must be long to vectorise, so with few states it runs over choices.
    few = on_cpu() and max(states.values(), default=1) < _LONG <= max(choices.values(), default=0)
    machine = Arrays(program, states | choices if few else choices | states)
    root = machine.root
    if on_cpu():  # with AVX2, a loop that both finds cells and reads them is a fifth slower than two
        machine.stored.update(x for x in graph.ancestry([root]) if graph.truncates(x) and x.indices)
    rows = (math.prod(states.values()) if few else 1, math.prod(choices.values()), -1)
    steps = strides(graph.sizes(program.choices))

    def on_tile(known: Values) -> Best:
        def step(starts: dict[Node, Any], best: Best) -> Best:
            spans = {i: machine.span(i, start) for i, start in starts.items()}
            value = machine.fill(graph.evaluate(machine, [root], {**known, **spans})[root])
            flat = functools.reduce(
                jnp.add, [spans[i] * s for i, s in zip(program.choices, steps, strict=True)]
            )
            value = stored(value).reshape(rows)
            places = lax.broadcasted_iota(np.int32, value.shape, 1)
            value, place = _best_in_groups(value, jnp.where(program.devices, places, places))
            index = read(stored(flat.ravel()), jnp.maximum(place, 0))
            return better(best, (value.reshape(best[0].shape), index.reshape(best[0].shape)))

        return _sweep(choices, step, nothing(program.devices, dtype, tuple(states.values())))

    blank = nothing(program.devices, dtype, graph.sizes(program.states))
    value, index = _over_states(program, machine, on_tile, blank)
    return value, index


def tabulate(program: Program) -> Array:
    """The value of a program without choices at every state."""
    machine = Arrays(program, _state_extents(program, _budget(program)))
    blank = lax.full_like(program.devices, 0, program.root.dtype, graph.sizes(program.states))
    return _over_states(program, machine, lambda known: [machine.fill(known[machine.root])], [blank])[0]
