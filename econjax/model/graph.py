"""Which names depend on which."""

import graphlib
from collections.abc import Collection, Iterable, Mapping

from econjax.errors import ModelError

Graph = Mapping[str, Collection[str]]
"""Each computed name's direct inputs."""


def upstream(graph: Graph, names: Iterable[str], cut: Collection[str] = ()) -> set[str]:
    """`names` and all that they depend on, without looking behind those in `cut`."""
    seen: set[str] = set()
    waiting = list(names)
    while waiting:
        if (name := waiting.pop()) not in seen:
            seen.add(name)
            if name not in cut:
                waiting.extend(graph.get(name, ()))
    return seen


def in_order(graph: Graph, where: str) -> list[str]:
    """All names, each after its inputs."""
    try:
        return list(graphlib.TopologicalSorter(graph).static_order())
    except graphlib.CycleError as error:
        cycle = " needs ".join(f"`{name.lstrip(':')}`" for name in reversed(error.args[1]))
        raise ModelError(
            f"The functions of {where} form a cycle: {cycle}. Make one of them a state, a choice or a "
            "parameter."
        ) from None
