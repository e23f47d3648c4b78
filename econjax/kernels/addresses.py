"""Reads of neighbouring entries of a table, such as a cell's corners, which can share one address."""

import collections
import dataclasses

from econjax.kernels import graph
from econjax.kernels.graph import Builder, Node


def with_shared_addresses(root: Node) -> Node:
    """`root` with an `entry` for each load, whose detail is the table and a constant to add to its input."""
    builder = Builder()

    def rule(node: Node) -> Node:
        if node.operation != "load":
            return node
        terms = _terms(node.inputs[0])
        shift = terms.pop(None, 0)
        base = builder.offset((x, factor) for x, factor in terms.items() if x)
        return dataclasses.replace(node, operation="entry", inputs=(base,), detail=(node.detail, shift))

    return graph.rewritten(root, rule)


def spans(root: Node) -> dict[Node, tuple[int, int]]:
    """For each entry behind `root`, the least and the most constant among those that share its address."""
    groups: dict[tuple[int, Node], dict[Node, int]] = collections.defaultdict(dict)
    for node in graph.ancestry([root]):
        if node.operation == "entry":
            groups[id(node.detail[0]), node.inputs[0]][node] = node.detail[1]
    return {node: (min(group.values()), max(group.values())) for group in groups.values() for node in group}


def _terms(offset: Node) -> dict[Node | None, int]:
    """An offset as a sum of nodes times whole numbers. The constant is under None."""
    if offset.operation == "literal":
        return {None: int(offset.detail)}
    if offset.operation == "add":
        a, b = map(_terms, offset.inputs)
        return {x: a.get(x, 0) + b.get(x, 0) for x in a | b}
    factor, other = graph.with_number(offset, "mul")
    return {offset: 1} if other is offset else {x: n * int(factor) for x, n in _terms(other).items()}
