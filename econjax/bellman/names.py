"""Finding the stage that a name in a result refers to, and guarding derivatives that would miss a jump."""

import functools
from collections.abc import Iterable
from typing import Any

import jax
from jax.custom_derivatives import SymbolicZero

from econjax.errors import JumpError, ModelError, listed, suggest
from econjax.model.graph import upstream
from econjax.model.node import Node
from econjax.model.plan import Plan, Segment


def defines(plan: Plan, node: Node, name: str) -> bool:
    """Whether a stage has a variable of its own by this name, or all that a function of that name reads."""
    if name in node.layout.stage.variables:
        return True
    if name not in node.graph or not name.isidentifier():
        return False
    if name.startswith("next_") and not any(name[5:] in move.sources for move in node.moves):
        return False
    reads = upstream(node.graph, [name])
    others = {n for stage in plan.model.stages for n in (*stage.variables, *stage.functions)} - {
        *node.primitives
    }
    expected = {n for n in node.expectable if f"expected_{n}" in reads}
    tabulated = all(expected <= {*plan.channels[move.target.name]} for move in node.moves if move.target)
    return tabulated and not (reads - node.graph.keys()) & others


def holders(plan: Plan, segment: Segment, name: str) -> list[Node]:
    """The nodes of the stage that `name` means in a segment: the one it names, or the first to define it."""
    stage, _, bare = name.rpartition(".")
    nodes = [node for node in segment.family() if stage in ("", node.name) and defines(plan, node, bare)]
    first = min((node.name for node in nodes), key=list(plan.layouts).index, default=None)
    found = [node for node in nodes if node.name == first]
    for node in found:
        plan.require(node, upstream(node.graph, [bare]))
    return found


def unknown(plan: Plan, name: str) -> ModelError:
    """The error for a name that no stage defines."""
    stage, _, bare = name.rpartition(".")
    if stage and stage not in plan.layouts:
        return ModelError(f"There is no stage `{stage}`. {suggest(stage, plan.layouts)}")
    nodes = [node for node in plan.nodes() if stage in ("", node.name)]
    known = {n for node in nodes for n in (*node.primitives, *node.graph) if defines(plan, node, n)}
    return ModelError(
        f"{f'Stage `{stage}`' if stage else 'The model'} has no variable `{bare}`. {suggest(bare, known)}"
    )


def refusing_derivatives(result: Any, witness: Any, choices: Iterable[str]) -> Any:
    """`result`, unless `witness` is being differentiated and some `choices` jump as it moves."""
    if not (choices := list(choices)):
        return result
    return refusing(
        result,
        witness,
        f"This result jumps as the parameters move, because {listed(choices)} is chosen from a grid or a "
        "set, so a derivative would miss the change. Use an `Interval`, give a `Discrete` a `taste_scale`, "
        "or use a method without derivatives.",
    )


def refusing(result: Any, witness: Any, reason: str) -> Any:
    """`result`, unless `witness` is being differentiated: that raises a `JumpError`."""
    return _refuse(reason, result, witness)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _refuse(reason: str, result: Any, witness: Any) -> Any:
    return result


def _refuse_jvp(reason: str, primals: Any, tangents: Any) -> tuple[Any, Any]:
    if not all(isinstance(tangent, SymbolicZero) for tangent in jax.tree.leaves(tangents[1])):
        raise JumpError(reason)
    return primals[0], tangents[0]


_refuse.defjvp(_refuse_jvp, symbolic_zeros=True)
