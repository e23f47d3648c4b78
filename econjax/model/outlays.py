"""Whether a model takes an amount from people that they do not choose, so that they may need a reserve.

Expenses, a negative income, subsistence and a least consumption all do. Each traced value is marked by
whether it moves with money, and by the signs that its other part may have. Doubt counts as an outlay.
"""

from collections.abc import Generator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jaxtyping import Array

from econjax.errors import traced
from econjax.model.inputs import Context, Inputs
from econjax.model.node import Node
from econjax.model.parameters import Parameters
from econjax.model.plan import Plan
from econjax.model.scope import Place, Scope

_CURVES = {"crra", "raised", "exactly_raised", "root", "exp", "log", "pow", "integer_pow", "sqrt"}
_COMPARISONS = {"lt", "le", "gt", "ge"}


class _Mark(NamedTuple):
    money: bool
    signs: frozenset[int]


_MONEY = _Mark(True, frozenset())
_POSITIVE, _EITHER = _Mark(False, frozenset({1})), _Mark(False, frozenset({1, -1}))


def has_outlays(plan: Plan) -> bool:
    """False if money never has a negative part, given the signs that the plan's first parameters had."""

    def stages(money: Array, parameters: Parameters) -> None:
        inputs = Inputs(plan, parameters)
        for segment in plan.segments:
            context = inputs.at(segment.positions[0])
            for node in segment.nodes.values():
                _evaluate(node, context, Place({}, {}), money)

    closed = jax.make_jaxpr(stages)(jax.ShapeDtypeStruct((), plan.dtype), plan.parameter_shapes)
    names = (path[-1].key for path, _ in jax.tree.leaves_with_path(plan.parameter_shapes))
    given = [_EITHER if name in plan.negative_parameters else _POSITIVE for name in names]
    return any(mark.money and -1 in mark.signs for mark in _marks(closed, [_MONEY, *given]))


def _evaluate(node: Node, context: Context, place: Place, money: Array) -> None:
    """Trace all that a stage does with `money`, which stands for each state on a grid and each `Interval`."""
    layout = node.layout
    spaces = layout.states | layout.finite | layout.tastes
    values = {name: context.space(space).points[0] for name, space in spaces.items()}
    moving = [*layout.intervals, *(name for name, space in layout.states.items() if space.continuous)]
    scope = Scope(node, context, Place(place.values | values | dict.fromkeys(moving, money), place.index))
    for draw in node.draws:
        scope = scope.drawing(draw, jnp.int32(0))
    for name in sorted(node.used & node.rules.keys() - node.downstream(node.looking_ahead)):
        scope[name]
    for name in layout.intervals:
        scope.width(name)
    for child in (move.child for move in node.moves if move.child):
        _evaluate(child, context, scope.handed_to(child), money)


def _of_constant(x: Any) -> _Mark:
    if traced(x) or jnp.issubdtype(getattr(x, "dtype", float), jax.dtypes.prng_key):
        return _POSITIVE
    x = np.asarray(x)
    return _Mark(False, frozenset(sign for sign, found in ((1, x > 0), (-1, x < 0)) if found.any()))


def _marks(closed: Any, arguments: Sequence[_Mark]) -> Generator[_Mark, None, list[_Mark]]:
    """Yields the mark of every operation, and returns those of the results."""
    jaxpr = closed.jaxpr
    known = dict(
        zip([*jaxpr.constvars, *jaxpr.invars], [*map(_of_constant, closed.consts), *arguments], strict=True)
    )

    def read(variables: Sequence[Any]) -> list[_Mark]:
        return [_of_constant(v.val) if isinstance(v, core.Literal) else known[v] for v in variables]

    for equation in jaxpr.eqns:
        name = equation.params.get("name") or equation.primitive.name
        inner = equation.params.get("jaxpr") or equation.params.get("call_jaxpr")
        if equation.primitive.name in ("jit", "custom_jvp_call") and name not in _CURVES:
            results = yield from _marks(inner, read(equation.invars))
        else:
            results = [_result(name, read(equation.invars))] * len(equation.outvars)
        known.update(zip(equation.outvars, results, strict=True))
        yield from results
    return read(jaxpr.outvars)


def _result(name: str, marks: list[_Mark]) -> _Mark:
    if name in _CURVES or not marks:
        return _POSITIVE
    marks = marks[1:] if name == "select_n" else marks[:1] if name in ("gather", "dynamic_slice") else marks
    money, signs = any(mark.money for mark in marks), [mark.signs for mark in marks]
    if name in _COMPARISONS:  # a level that money must reach is as good as an outlay
        return _Mark(money, frozenset({-1 if money and any(m.signs for m in marks if not m.money) else 1}))
    if name in ("mul", "div", "dot_general"):
        return _Mark(money, frozenset(a * b for a in signs[0] for b in signs[1]))
    if name in ("sub", "neg"):
        signs[-1] = frozenset(-sign for sign in signs[-1])
    return _Mark(money, frozenset().union(*signs))
