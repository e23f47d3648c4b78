"""Whether a stage's best continuous choice can sit on a kink or a constraint.

If it cannot, slopes follow from the envelope theorem, and nothing need be evaluated on both sides.
"""

import jax
import jax.numpy as jnp

from econjax.model.inputs import Context
from econjax.model.jaxprs import has_kink
from econjax.model.node import Node
from econjax.model.scope import Place, Scope


def meets_edges(node: Node, context: Context) -> bool:
    """False if every rule that reads an `Interval` choice is smooth in it."""
    key = ("edges", node)
    if key not in context.plan.memo:
        context.plan.memo[key] = bool(node.layout.intervals) and _inspect(node, context)
    return context.plan.memo[key]


def _inspect(node: Node, context: Context) -> bool:
    moved = node.downstream(set(node.layout.intervals))
    if not context.plan.smooth or node.parent or any(move.child for move in node.moves):
        return True
    if moved & {*node.layout.conditions, node.selector}:
        return True
    used = moved & node.used & node.rules.keys() - node.downstream(node.looking_ahead)
    if not node.layout.additive or node.reward_looks_ahead:
        return True

    def rules(shares: tuple[jax.Array, ...], context: Context) -> list[object]:
        first = {
            name: context.space(node.spaces[name]).points[0]
            for name in node.primitives
            if name in node.spaces
        }
        scope = Scope(node, context, Place(first, {})).within_bounds(shares)
        for draw in node.draws:
            scope = scope.drawing(draw, jnp.int32(0))
        return [scope[name] for name in sorted(used)] + ([scope.bequest()] if ":bequest" in moved else [])

    return has_kink(rules, (jnp.zeros((), context.plan.dtype),) * len(node.layout.intervals), context)
