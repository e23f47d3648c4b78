"""How much work and memory a model needs, known before anything runs."""

import functools
import math

import jax
import psutil

from econjax.bellman.method import Method
from econjax.bellman.person import n_options
from econjax.bellman.sweep import sloped_states
from econjax.errors import ModelError
from econjax.model.node import Node
from econjax.model.plan import Plan

_LARGEST_INDEX = 2**31 - 1


@functools.cache
def device_memory() -> int:
    """The bytes that one device can hold."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit") or psutil.virtual_memory().total


def in_bytes(n: float) -> str:
    """A size such as "1.5 GB"."""
    power = min(int(math.log10(max(n, 1)) // 3), 5)
    return f"{n / 1000**power:.3g} {['bytes', 'kB', 'MB', 'GB', 'TB', 'PB'][power]}"


def stored_bytes(plan: Plan, node: Node) -> int:
    """The size of one stage's results at one age."""
    real = plan.dtype.itemsize
    tables = real * len(plan.channels[node.name]) * (1 + len(sloped_states(plan, node.name)))
    pick = 4 + (2 * real + 1) * len(node.layout.intervals) + real * bool(node.layout.tastes)
    return math.prod(node.layout.shape) * (tables + n_options(node) * pick)


def working_bytes(plan: Plan, node: Node) -> int:
    """Roughly what solving one stage holds besides its results."""
    arrays = 8 + 12 * len(sloped_states(plan, node.name)) + 40 * len(node.layout.intervals)
    return math.prod(node.layout.shape) * n_options(node) * arrays * plan.dtype.itemsize


def rough_work(plan: Plan) -> float:
    """An upper estimate of the following values that one pass over all ages reads."""
    return sum(
        len(segment.positions) * math.prod(node.layout.shape) * node.outcomes * _evaluations(node)
        for segment in plan.segments
        for node in segment.nodes.values()
    )


def _evaluations(node: Node) -> float:
    method = node.layout.stage.method
    return (
        method.evaluations(node)
        if isinstance(method, Method)
        else node.alternatives * 40 ** len(node.layout.intervals)
    )


def refuse_if_too_large(plan: Plan, devices: int = 1) -> None:
    """Raise unless the model fits the device."""
    nodes = [(len(segment.positions), node) for segment in plan.segments for node in segment.nodes.values()]
    ages, largest = max(nodes, key=lambda entry: entry[0] * stored_bytes(plan, entry[1]))
    needed = sum(n * stored_bytes(plan, node) for n, node in nodes) + max(
        working_bytes(plan, node) for _, node in nodes
    )
    states, available = math.prod(largest.layout.shape), device_memory() * devices
    if needed > available or states * n_options(largest) > _LARGEST_INDEX:
        sizes = {name: space.size for name, space in largest.layout.states.items()}
        product = " x ".join(f"{n:,} `{name}`" for name, n in sizes.items())
        raise ModelError(
            f"The model is too large: it needs about {in_bytes(needed)} of memory, and the device has "
            f"{in_bytes(available)} and can index {_LARGEST_INDEX:,} states. Stage `{largest.name}` has "
            f"{states:,} states ({product}) at each of {ages} ages. Shrink the grid of "
            f"`{max(sizes, key=sizes.__getitem__)}` first."
        )
    for _, node in nodes:
        if node.alternatives > _LARGEST_INDEX:
            raise ModelError(
                f"Stage `{node.name}` is too large: it has {node.alternatives:,} combinations of choices, "
                f"and the limit is {_LARGEST_INDEX:,}. Shrink their grids, or make the choices in separate "
                "stages."
            )
