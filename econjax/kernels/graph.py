"""A function of integer indices as a graph of scalar operations, which both back ends evaluate.

Each node knows the indices that it depends on. That is all that hoisting needs: a back end binds
the indices one loop at a time, and evaluates the nodes that have become ready.
"""

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from jax import lax
from jaxtyping import Array

from econjax.kernels.indices import repeat
from econjax.kernels.logarithms import log

BOOL, INT = np.dtype(bool), np.dtype(np.int32)
_UNBOUNDED = -math.inf, math.inf
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
COSTLY = (
    *("div", "rem", "pow", "sqrt", "rsqrt", "exp", "exp2", "expm1", "log", "log1p"),
    *("logistic", "tanh", "erf", "erfc", "sin", "cos", "atan2"),
)
OPERATIONS: dict[str, Callable[..., Array]] = {
    **{name: getattr(lax, name) for name in (*COMPARISONS, *COSTLY)},
    **{name: getattr(lax, name) for name in ("add", "sub", "mul", "neg", "abs", "max", "min")},
    **{name: getattr(lax, name) for name in ("select", "floor", "ceil", "round", "shift_right_logical")},
    **{name: getattr(lax, f"bitwise_{name}") for name in ("and", "or", "xor")},
    "log": log,
    "costly": lambda x: x,  # marks the end of a long chain that stands in for one of `COSTLY`
    "round_even": lambda x: lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN),
}


@dataclasses.dataclass(eq=False, frozen=True, repr=False)
class Node:
    """One scalar: a key of `OPERATIONS` applied to `inputs`, or one of these.

    | operation | inputs                             | detail                           |
    |-----------|------------------------------------|----------------------------------|
    | index     |                                    | its size                         |
    | literal   |                                    | its value                        |
    | load      | an offset that is in range         | a flat table                     |
    | convert   | a scalar                           |                                  |
    | bitcast   | a scalar of the same width         |                                  |
    | carry     |                                    |                                  |
    | loop      | first carries, then next carries   | (the loop's index, its carries)  |
    | result    | a loop                             | which carry                      |
    | call      | indices                            | a function that only XLA can run |
    """

    operation: str
    dtype: np.dtype
    inputs: tuple["Node", ...] = ()
    detail: Any = None
    indices: frozenset["Node"] = frozenset()


def index(size: int) -> Node:
    """A new index that runs over 0 .. size - 1."""
    node = Node("index", INT, detail=size)
    object.__setattr__(node, "indices", frozenset([node]))
    return node


def sizes(indices: Iterable[Node]) -> tuple[int, ...]:
    """How many values each index takes."""
    return tuple(i.detail for i in indices)


def count(indices: Iterable[Node]) -> int:
    """How many values the indices take together."""
    return math.prod(sizes(indices))


def indices_of(nodes: Iterable[Node]) -> frozenset[Node]:
    """The indices that any of the nodes depends on."""
    return frozenset().union(*(node.indices for node in nodes))


def truncates(node: Node) -> bool:
    """Whether a node converts a float to a signed integer."""
    return node.operation == "convert" and node.dtype.kind == "i" and node.inputs[0].dtype.kind == "f"


def with_number(node: Node, operation: str) -> tuple[float, Node]:
    """The number and the other operand, if the node is that operation with a number. Else NaN and itself."""
    if node.operation == operation:
        bound, other = sorted(node.inputs, key=lambda x: x.operation != "literal")
        if bound.operation == "literal":
            return bound.detail.item(), other
    return np.nan, node


def _bounds(node: Node, inputs: Sequence[tuple[float, float]]) -> tuple[float, float]:
    """Interval arithmetic for the operations that compute indices, so that few reads need clamping."""
    lows, highs = [x[0] for x in inputs], [x[1] for x in inputs]
    integer = node.dtype.kind == "i"
    match node.operation:
        case "literal" if node.dtype != BOOL and node.detail == node.detail:
            return node.detail.item(), node.detail.item()
        case "max":
            return max(lows), max(highs)
        case "min":
            return min(lows), min(highs)
        case "select":
            return min(lows[1:]), max(highs[1:])
        case "add" if integer:
            low, high = sum(lows), sum(highs)
        case "convert" if integer:
            # NaN becomes 0, and a fraction moves towards it.
            low, high = min(lows[0], 0), max(highs[0], 0)
        case _:
            return _UNBOUNDED
    limits = np.iinfo(node.dtype)
    return (low, high) if limits.min <= low and high <= limits.max else _UNBOUNDED


class Builder:
    """Makes nodes, and hands back the same node when asked for the same thing twice."""

    def __init__(self) -> None:
        self.nodes: dict[Any, Node] = {}
        self._bounds: dict[Node, tuple[float, float]] = {}

    def node(self, operation: str, dtype: Any, inputs: Sequence[Node] = (), detail: Any = None) -> Node:
        key = operation, np.dtype(dtype), *inputs, id(detail) if operation == "load" else repr(detail)
        if key not in self.nodes:
            node = self.nodes[key] = Node(
                operation, np.dtype(dtype), tuple(inputs), detail, indices_of(inputs)
            )
            self._bounds[node] = _bounds(node, [self.bounds(x) for x in inputs])
        return self.nodes[key]

    def bounds(self, node: Node) -> tuple[float, float]:
        """The least and the most that a node can be, if it is not NaN."""
        return (0, node.detail - 1) if node.operation == "index" else self._bounds.get(node, _UNBOUNDED)

    def literal(self, value: Any, dtype: Any = INT) -> Node:
        return self.node("literal", dtype, detail=np.asarray(value).astype(dtype)[()])

    def load(self, table: Array, offset: Node) -> Node:
        return self.node("load", table.dtype, [offset], table)

    def apply(self, operation: str, *operands: Node | float) -> Node:
        """An entry of `OPERATIONS`. Python numbers take the type of the last node among the operands."""
        dtype = [x for x in operands if isinstance(x, Node)][-1].dtype
        inputs = [x if isinstance(x, Node) else self.literal(x, dtype) for x in operands]
        # These two remove the wrapping of negative indices from reads that cannot have any.
        if operation == "lt" and self.bounds(inputs[0])[0] >= self.bounds(inputs[1])[1]:
            return self.literal(False, BOOL)
        if operation == "select" and inputs[0].operation == "literal":
            return inputs[1] if inputs[0].detail else inputs[2]
        if dtype == BOOL:
            operation = {"max": "or", "add": "or", "min": "and", "mul": "and"}.get(operation, operation)
        return self.node(operation, BOOL if operation in COMPARISONS else dtype, inputs)

    def convert(self, x: Node, dtype: Any) -> Node:
        if x.dtype == dtype:
            return x
        if x.operation == "literal" and x.dtype.kind != "f":
            return self.literal(x.detail, dtype)
        return self.apply("ne", x, 0) if dtype == BOOL else self.node("convert", dtype, [x])

    def clamp(self, i: Node, last: int) -> Node:
        """The nearest of 0 .. last, in 32 bits."""
        if i.operation == "literal" or last == 0:
            return self.literal(last and np.clip(i.detail, 0, last))
        if self.bounds(i)[0] >= 0 and self.bounds(i)[1] <= last:
            return self.convert(i, INT)
        i = i if i.dtype.itemsize >= INT.itemsize else self.convert(i, INT)
        return self.convert(self.apply("min", self.apply("max", i, 0), last), INT)

    def offset(self, terms: Iterable[tuple[Node, int]]) -> Node:
        """The sum of position times stride, with the terms that vary least added first."""
        fixed, varying = 0, []
        for position, stride in terms:
            if position.operation == "literal":
                fixed += int(position.detail) * stride
            else:
                varying.append(position if stride == 1 else self.apply("mul", position, stride))
        if fixed or not varying:
            varying.insert(0, self.literal(fixed))
        total, *rest = sorted(varying, key=lambda term: len(term.indices))
        for term in rest:
            total = self.apply("add", total, term)
        return total


def ancestry(roots: Iterable[Node], stop: Callable[[Node], bool] = lambda _: False) -> list[Node]:
    """The roots and all that they are computed from, inputs first, without looking behind `stop`."""
    ordered, seen = [], set()
    pending = [(root, False) for root in roots]
    while pending:
        node, ready = pending.pop()
        if ready:
            ordered.append(node)
        elif node not in seen:
            seen.add(node)
            pending.append((node, True))
            if not stop(node):
                pending.extend((x, False) for x in reversed(node.inputs))
    return ordered


def rewritten(
    root: Node, rule: Callable[[Node], Node] = lambda x: x, given: Mapping[Node, Node] = {}
) -> Node:
    """`root`, with the `given` replacements, and `rule` applied to every other node after its inputs."""
    new = dict(given)
    for node in ancestry([root], stop=given.__contains__):
        if node not in new and node.inputs:
            new[node] = rule(dataclasses.replace(node, inputs=tuple(new.get(x, x) for x in node.inputs)))
    return new.get(root, root)


class Machine(Protocol):
    """How a back end holds the values of a node, for many settings of the indices at once."""

    def compute(self, node: Node, inputs: list[Array]) -> Array:
        """The values of a literal, a read, a conversion, a call or an entry of `OPERATIONS`."""

    def hold(self, carry: Node, value: Array) -> Array:
        """`value` in the one form that `carry` keeps throughout its loop."""


Values = Mapping[Node, Any]


def evaluate(machine: Machine, roots: Sequence[Node], known: Values) -> Values:
    """`known`, and every node behind `roots` whose indices are all known."""
    values = dict(known)
    for node in ancestry(roots, stop=known.__contains__):
        if node in values or not all(i in known for i in node.indices):
            continue
        if node.operation == "loop":
            values[node] = _run_loop(machine, node, values)
        elif node.operation == "result":
            values[node] = values[node.inputs[0]][node.detail]
        else:
            values[node] = machine.compute(node, [values[x] for x in node.inputs])
    return values


def _run_loop(machine: Machine, loop: Node, known: Values) -> list[Array]:
    counter, carries = loop.detail
    first, following = loop.inputs[: len(carries)], loop.inputs[len(carries) :]

    def held(nodes: Sequence[Node], values: Values) -> list[Array]:
        return [machine.hold(carry, values[x]) for carry, x in zip(carries, nodes, strict=True)]

    def step(k: Array, current: list[Array]) -> list[Array]:
        bound = {**known, counter: machine.hold(counter, k), **dict(zip(carries, current, strict=True))}
        return held(following, evaluate(machine, following, bound))

    return repeat(counter.detail, step, held(first, known))


@dataclasses.dataclass(frozen=True)
class Program:
    """`root` as a function of the state and choice indices.

    `devices` is a False that varies over the same `shard_map` axes as the function does. `obstacle`
    says why the function stayed one opaque call, and `bulk` is then its largest array per point.
    """

    root: Node
    states: tuple[Node, ...]
    choices: tuple[Node, ...]
    devices: Array
    obstacle: str = ""
    bulk: int = 1
