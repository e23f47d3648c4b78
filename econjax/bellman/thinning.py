"""Keeping errors from growing in a stage that does not maximise the value it hands back.

With present bias, an error e in the future moves the choice by its slope, and no envelope theorem shields
the value from that: the next error is e - reach * e'. So ripples shorter than `reach` grow at every age, and
the finer the grid, the sooner they swamp the answer. Values are therefore redrawn through nodes that lie a
few reaches apart.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from econjax.bellman.loops import room_for
from econjax.bellman.person import Person, Pick
from econjax.bellman.points import Points
from econjax.bellman.smoothing import main_axis, spending_choices
from econjax.kernels.axes import Axis
from econjax.model.inputs import Context
from econjax.model.node import Node
from econjax.model.scope import Place
from econjax.numerics.peaks import SMOOTH
from econjax.numerics.selecting import either
from econjax.numerics.smooth import SmoothTable
from econjax.numerics.tables import Coordinate, Table, shifted

_REACHES_APART = 4
_SHORT_LIFE = 5
"""In so few ages the ripples have no time to grow, and the model's own sawtooth can be resolved."""


def thinned(
    node: Node, context: Context, points: Points, pick: Pick, table: Table, curvature: Array | None
) -> Table:
    """A stage's `table` of values, without the ripples that its choices would amplify."""
    stage, main = node.layout.stage, main_axis(context.plan, node.layout)
    biased = stage.objective is not None and stage.value is None
    short = context.plan.ages and context.plan.n_ages <= _SHORT_LIFE
    if not biased or short or main is None or not spending_choices(node):
        return table
    slopes = table.slopes[main]
    assert slopes is not None
    money = points.values[list(node.layout.states)[main]].ravel()
    worth, saved = _response(node, *lax.stop_gradient((context, points, pick)))
    # The share saved is taken to rise with money, or ripples in it would shorten the reach and so survive.
    reach = jnp.abs(worth / slopes) * lax.cummax(jnp.clip(jnp.nan_to_num(saved), 0, 1), main)

    def redrawn(values: Array, slopes: Array, reach: Array) -> tuple[Array, Array]:
        return _redrawn(money, values, slopes, _kept(money, _REACHES_APART * reach), curvature)

    rows = (jnp.moveaxis(x, main, -1) for x in (table.values, slopes, reach))
    values, slopes = (
        jnp.moveaxis(x, -1, main) for x in jnp.vectorize(redrawn, signature="(n),(n),(n)->(n),(n)")(*rows)
    )
    return Table(values, (*table.slopes[:main], slopes, *table.slopes[main + 1 :]), table.floor)


def _response(node: Node, context: Context, points: Points, pick: Pick) -> tuple[Array, Array]:
    """The value of the reach of someone who saves all of any gain, and the share that is in fact saved."""
    k, room = node.layout.intervals.index(spending_choices(node)[0]), room_for(points.size)
    zero = jnp.zeros((), context.plan.dtype)

    def at(place: Place, pick: Pick) -> tuple[Array, Array]:
        def outcomes(shift: Array) -> Array:
            moved = eqx.tree_at(lambda pick: pick.peaks[k].share, pick, replace_fn=lambda x: x + shift)
            person = Person(node, context, place, room=room).picking(moved, pick.likeliest)
            return jnp.stack([person.real(name) for name in ("value", "reward", ":objective")])

        slopes, bends = jax.jvp(jax.jacfwd(outcomes), (zero,), (zero + 1,))
        free = (pick.peaks[k].kind == SMOOTH).any()
        return either(free, (slopes[0] * slopes[1] / bends[1], bends[1] / bends[2]), (zero, zero))

    return points.map(at, pick)


def _kept(points: Float[Array, " n"], spacing: Float[Array, " n"]) -> Bool[Array, " n"]:
    """Nodes that lie one to two `spacing`s apart, with the last, and all where that is 0 or unknown.

    Strides are powers of two, so that the same nodes stay from age to age and as the parameters move.
    """
    cells = jnp.nan_to_num(2 * spacing / (shifted(points, -1) - shifted(points, 1)), posinf=0)
    cells = jnp.minimum(cells, jnp.minimum(shifted(cells, 1), shifted(cells, -1)))
    nodes = jnp.arange(len(points))
    return (nodes == 0) | ((nodes & -nodes) >= cells) | (nodes == nodes[-1])


def _redrawn(
    points: Array, values: Array, slopes: Array, kept: Array, curvature: Array | None
) -> tuple[Array, Array]:
    """One row's values and slopes on the spline through the `kept` nodes, except in cells with a cliff."""
    nodes = jnp.arange(len(points))
    left = lax.cummax(jnp.where(kept, nodes, 0))
    right = lax.cummin(jnp.where(kept, nodes, nodes[-1]), reverse=True)

    def on_spline(ends: Array, x: Array, idle: Array) -> tuple[Array, Array]:
        # A kept node may have no value, and its cell has no width.
        def cell(row: Array) -> Array:
            return jnp.where(idle, jnp.arange(2), row[ends])

        spline = SmoothTable(Table(cell(values), (cell(slopes),)), [Axis(cell(points))], 0, curvature)
        return jax.value_and_grad(lambda x: spline([Coordinate(x, None)]))(jnp.where(idle, 0.5, x))

    level, slope = jax.vmap(on_spline)(jnp.stack([left, right], 1), points, kept)
    misfit = jnp.abs(slope - slopes) + jnp.abs(level - values) / (points[right] - points[left])
    misfits = jnp.cumsum(~kept & ~(misfit <= jnp.abs(slopes)))
    fits = ~kept & (misfits[left] == misfits[right])
    return jnp.where(fits, level, values), jnp.where(fits, slope, slopes)
