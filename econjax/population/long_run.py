"""The stationary distribution of an infinite horizon.

It solves one linear system, which holds each type's total fixed. If people of one type can end up in separate
groups of states, that system is singular, and a solver may return any mixture of the groups.
"""

import functools
from collections.abc import Callable, Container, Mapping

import jax
import jax.numpy as jnp
from jax import lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array

from econjax.errors import listed
from econjax.model.inputs import Context
from econjax.model.layout import Layout
from econjax.numerics.linear import Linear, Vector, differentiable_solve
from econjax.population.forward import Masses, Passage, stray_shares, through_age
from econjax.population.initial import first_stage
from econjax.population.outcomes import underivable_if
from econjax.population.strays import Stray
from econjax.population.types import Types, immortal

_MOST_PERIODS = 10**5


def stationary(
    context: Context, passages: Mapping[str, Passage], newborn: Array, alive: Array, given: Container[str]
) -> tuple[Masses, dict[Stray, Array]]:
    """Solves m = P m + (the share who die) * newborn, for each stage's mass and the shares who stray.

    `newborn` is the mass on the first stage's `given` states, and `alive` marks its nodes that have a choice.
    """
    plan, types = context.plan, Types(context, given)
    segment, first = plan.segments[0], first_stage(plan).layout
    nobody = {
        name: jnp.zeros(plan.layouts[name].shape, plan.dtype) for name in (first.name, *segment.entries)
    }
    unflatten = ravel_pytree(nobody)[1]

    def flattened(masses: Masses) -> Vector:
        return ravel_pytree(nobody | masses)[0]

    def placed(node: Callable[[int], int]) -> Masses:
        return {first.name: newborn * _shares(first, alive, given, node).astype(plan.dtype)}

    def step(passages: Mapping[str, Passage], flat: Vector) -> Vector:
        return flattened(through_age(segment, passages, unflatten(flat))[1])

    # The first node of a grid may hold on to people whom nothing takes there, as having no capital does.
    start = placed(lambda _: 1)
    sizes = types.totals(start)
    shape_of_type = start[first.name] / jnp.where(sizes > 0, sizes, 1)

    def apply(flat: Vector) -> Vector:
        moved = step(passages, flat)
        # Half steps settle even where people go round in a cycle.
        return (flat - moved + flattened({first.name: shape_of_type * types.totals(unflatten(moved))})) / 2

    flat, apart = differentiable_solve(apply, flattened(start) / 2, dense=False), {}
    if immortal(plan):
        fixed, found = functools.partial(step, lax.stop_gradient(passages)), jnp.abs(lax.stop_gradient(flat))
        tried = flattened(start) + flattened(placed(lambda n: n // 2)) > 0
        split = _out_of_reach(fixed, found, types.numbers(nobody), tried)
        if free := [name for name in first.states if name not in given]:
            apart = {Stray(first.name, "apart", listed(free)): split.astype(plan.dtype)}
        else:
            limit = _limit(fixed, lax.stop_gradient(flattened(start)), split)
            flat = underivable_if(jnp.where(split, limit, flat), split)
    flat -= lax.stop_gradient(jnp.minimum(flat, 0))  # rounding only
    entering = unflatten(flat / flat.sum())
    within = through_age(segment, passages, entering)[0]
    return within, stray_shares(passages, within, entering) | apart


def _shares(layout: Layout, alive: Array, given: Container[str], node: Callable[[int], int]) -> Array:
    """Shares of the states that are not `given`: equal ones, but on a grid of n all beside `node(n)`."""
    free = {k: space for k, (name, space) in enumerate(layout.states.items()) if name not in given}
    distance = sum(
        jnp.abs(lax.broadcasted_iota(jnp.int32, layout.shape, k) - node(space.size))
        for k, space in free.items()
        if space.continuous
    )
    distance = jnp.where(alive, distance, 2**30)
    nearest = distance == distance.min(tuple(free), keepdims=True)
    return nearest / nearest.sum(tuple(free), keepdims=True)


def _out_of_reach(step: Linear, mass: Vector, types: Array, tried: Array) -> Array:
    """Whether some node that is `tried`, or holds much `mass`, never leads to its type's commonest node."""
    n, position = len(mass), jnp.arange(len(mass), dtype=jnp.int32)
    most = jax.ops.segment_max(mass, types, n)[types]
    goals = position == jax.ops.segment_min(jnp.where(mass == most, position, n), types, n)[types]
    tried, back = tried | (mass > 1e-4 * most), jax.linear_transpose(step, mass)

    def widen(state: tuple[Array, Array]) -> tuple[Array, Array]:
        wider = state[0] | (back(state[0].astype(mass.dtype))[0] > 0)
        return wider, (wider != state[0]).any() & (tried & ~wider).any()

    return (tried & ~lax.while_loop(lambda state: state[1], widen, (goals, jnp.ones((), bool)))[0]).any()


def _limit(step: Linear, start: Vector, wanted: Array) -> Vector:
    """If it is `wanted`, where half steps from `start` end, or NaN if they take too long."""
    tolerance = float(jnp.finfo(start.dtype).eps) ** 0.85

    def advance(state: tuple[Array, Vector, Array]) -> tuple[Array, Vector, Array]:
        change = (step(state[1]) - state[1]) / 2
        return state[0] + 1, state[1] + change, jnp.abs(change).sum() > tolerance

    first = jnp.int32(0), start, wanted
    _, mass, moving = lax.while_loop(lambda s: s[2] & (s[0] < _MOST_PERIODS), advance, first)
    return jnp.where(moving, jnp.nan, mass)
