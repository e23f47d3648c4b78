"""Arrays inside a graph of scalar operations.

A table and its slices are read where they lie. Every other array must be small, and is held as one node
for each element.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from econjax.kernels import graph
from econjax.kernels.graph import BOOL, Node
from econjax.kernels.indices import Shape, strides

MAX_ELEMENTS = 64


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


def by_element(shape: Shape, element: Callable[[Shape], Node]) -> np.ndarray:
    if math.prod(shape) > MAX_ELEMENTS:
        raise Unsupported(f"arithmetic on arrays of more than {MAX_ELEMENTS} numbers (shape {shape})")
    nodes = np.empty(shape, object)
    for position in np.ndindex(shape):
        nodes[position] = element(position)
    return nodes


class Elements(graph.Builder):
    """Makes the nodes that read an array."""

    def _view(self, value: Constant | View) -> View:
        if isinstance(value, View):
            return value
        if value.flat.size > np.iinfo(np.int32).max:
            raise Unsupported("tables of more than 2**31 numbers")
        return View(value.flat, self.literal(0), value.shape, strides(value.shape))

    def elements(self, value: Value) -> np.ndarray:
        if isinstance(value, np.ndarray):
            return value
        if isinstance(value, Constant) and isinstance(array := value.array, np.ndarray):
            return by_element(value.shape, lambda at: self.literal(array[at], array.dtype))
        return by_element(value.shape, lambda at: self._element(value, [self.literal(k) for k in at]))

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
            return by_element(shape, lambda at: self._element(value, self._shift(starts, at)))
        view = self._view(value)
        start = self.offset([(view.start, 1), *zip(starts, view.strides, strict=True)])
        return View(view.table, start, shape, view.strides)

    def _shift(self, starts: Sequence[Node], steps: Sequence[int]) -> list[Node]:
        return [self.offset([(i, 1), (self.literal(k), 1)]) for i, k in zip(starts, steps, strict=True)]

    def _drop(self, value: Value, axes: Sequence[int]) -> Value:
        if not isinstance(value, View):
            return self.elements(value).squeeze(tuple(axes))
        kept = [k for k in range(len(value.shape)) if k not in axes]
        shape, steps = (tuple(x[k] for k in kept) for x in (value.shape, value.strides))
        return View(value.table, value.start, shape, steps)
