"""Graphs that give the same values in fewer instructions."""

import collections
import functools

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from econjax.kernels import graph, tiles
from econjax.kernels.graph import INT, Builder, Node, Program
from econjax.kernels.indices import strides

SMALL_TABLE = 2**16
_WORTH_A_READ = 6
_MANY_POWERS = 2**20
_BITS, _DEGREE, _LARGEST_EXPONENT = 8, 7, 20
"""With so many bits of the mantissa looked up, a series of this degree is exact for exponents up to that."""


def with_tables(program: Program) -> Node:
    """The root, in which terms that take few values and much work are read from tables.

    Two copies of a point's code may round it into different cells, and the share of one must never meet the
    other. So a cell that is needed in two places gets a table of its own, which both read.
    """
    axes, builder = {*program.states, *program.choices}, Builder()

    def table(node: Node) -> Node:
        # Lanes differ in their states, so states go last and neighbouring lanes read neighbouring entries.
        indices = [i for i in (*program.choices, *program.states) if i in node.indices]
        values = tiles.tabulate(Program(node, tuple(indices), (), program.devices))
        return builder.load(values.ravel(), builder.offset(zip(indices, strides(values.shape), strict=True)))

    worthwhile = functools.cache(functools.partial(_worth_a_table, program))
    reached = graph.ancestry([program.root], stop=worthwhile)
    chosen = [x for x in reached if worthwhile(x)]
    places = [[x for x in reached if not worthwhile(x)], *(graph.ancestry([x]) for x in chosen)]
    uses = collections.Counter(x for place in places for x in place if _is_cell(x) and x.indices <= axes)
    outermost = graph.ancestry([program.root], stop=lambda x: uses[x] > 1)
    cells = {x: table(x) for x in outermost if uses[x] > 1}
    loads = {x: table(graph.rewritten(x, given=cells)) for x in chosen if x not in cells}
    return graph.rewritten(program.root, given=loads | cells)


def _is_cell(node: Node) -> bool:
    """Whether this is an integer that rounding can change: a converted float, or a step of a bisection."""
    return bool(node.indices) and (graph.truncates(node) or (node.operation, node.dtype) == ("select", INT))


def _worth_a_table(program: Program, node: Node) -> bool:
    axes = (*program.states, *program.choices)

    def depth(node: Node) -> int:
        """How many of the axes are bound when a lane computes the node."""
        return max([len(program.states), *(axes.index(i) + 1 for i in node.indices if i in axes)])

    if not node.indices or not node.indices <= set(axes) or node.operation in ("index", "loop"):
        return False
    limit = max(graph.count(program.states), SMALL_TABLE)
    if graph.count(node.indices) > min(limit, graph.count(axes[: depth(node)]) // 4):
        return False
    behind = [x for x in graph.ancestry([node]) if x.indices]
    operations = [x.operation for x in behind]
    if node.indices <= set(program.choices):
        return node.operation != "load" and "load" in operations
    if operations.count("load") >= 4 or any(x in (*graph.COSTLY, "loop") for x in operations):
        return True
    # One step from another term, as a cell's far corner is from its near one, it can share that table.
    step = node.operation in ("add", "sub", "mul") and len({depth(x) for x in node.inputs}) > 1
    work = sum(depth(x) == depth(node) for x in behind)
    return depth(node) > len(program.states) and work > _WORTH_A_READ and not step


def with_quick_powers(root: Node, devices: Array) -> tuple[Node, Array] | None:
    """`root` with each frequent exp(p log x) read from tables, and whether the parameters allow that.

    Power utility takes the logarithm instead near p = 0. That case is among those left to `root`.
    """
    builder, conditions, logs = Builder(), [], {}

    def known(node: Node) -> Array:
        return tiles.tabulate(Program(node, (), (), devices))

    def rule(node: Node) -> Node:
        if found := _as_power(node):
            exponent, log = known(found[0]), found[1]
            conditions.append(jnp.abs(exponent) <= _LARGEST_EXPONENT)
            node = _power(builder, log.inputs[0], exponent)
            logs[node] = log
        elif logs and node.operation == "select" and not node.inputs[0].indices:
            first, second = (set(graph.ancestry([x])) for x in node.inputs[1:])
            if any(power in second - first and log in first for power, log in logs.items()):
                conditions.append(~known(node.inputs[0]))
                return node.inputs[2]
        return node

    quick = graph.rewritten(root, rule)
    return (quick, jnp.stack(conditions).all()) if conditions else None


def _as_power(node: Node) -> tuple[Node, Node] | None:
    """The exponent and the logarithm, if the node is a frequent power with one exponent for everyone."""
    if node.operation != "exp" or node.dtype != np.float64 or graph.count(node.indices) < _MANY_POWERS:
        return None
    if node.inputs[0].operation != "mul":
        return None
    exponent, log = sorted(node.inputs[0].inputs, key=lambda x: len(x.indices))
    return (exponent, log) if log.operation == "log" and not exponent.indices else None


def _power(builder: Builder, x: Node, p: Array) -> Node:
    """x**p = (2**k)**p m**p (1 + r)**p, where m is the middle of the bin that x's leading bits name."""
    apply, bins = builder.apply, 2**_BITS
    scales = lax.bitcast_convert_type(jnp.arange(2**12, dtype=np.int64) << 52, np.float64)
    inverses = 1 / (1 + (np.arange(bins) + 0.5) / bins)
    bits = builder.node("bitcast", np.int64, [x])
    leading = builder.convert(apply("shift_right_logical", bits, 52 - _BITS), INT)
    k, j = apply("shift_right_logical", leading, _BITS), apply("and", leading, bins - 1)
    mantissa = apply("or", apply("and", bits, 2**52 - 1), int(np.float64(1).view(np.int64)))
    r = apply("mul", builder.node("bitcast", np.float64, [mantissa]), builder.load(jnp.asarray(inverses), j))
    r = apply("sub", r, 1)
    terms, series = [jnp.ones_like(p)], builder.literal(0, np.float64)
    for n in range(_DEGREE):
        terms.append(terms[-1] * (p - n) / (n + 1))
    binomials = jnp.stack(terms)
    for n in reversed(range(_DEGREE + 1)):
        term = builder.load(binomials, builder.literal(n))
        series = term if n == _DEGREE else apply("add", apply("mul", series, r), term)
    coarse, fine = jnp.exp(p * jnp.log(scales)), jnp.exp(-p * np.log(inverses))
    power = apply("mul", builder.load(coarse, k), apply("mul", builder.load(fine, j), series))
    return apply("select", apply("ne", x, x), x, apply("costly", power))


def with_cheap_cells(root: Node) -> Node:
    """`root`, in which cells are clamped as integers.

    The new operation `saturate` rounds towards zero to an int32, and NaN to one that is not positive.
    """
    builder = Builder()

    def rule(node: Node) -> Node:
        if graph.truncates(node) and node.dtype == INT:
            last, floored = graph.with_number(node.inputs[0], "min")
            first, x = graph.with_number(floored, "max")
            if first == 0 and 0 <= last < 2**31:
                whole = builder.node("saturate", INT, [x])
                return builder.apply("min", builder.apply("max", whole, 0), int(last))
        return node

    return graph.rewritten(root, rule)
