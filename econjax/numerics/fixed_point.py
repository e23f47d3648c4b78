"""Fixed points of a Bellman operator, by Newton steps that fall back on plain ones.

With splines the operator jumps where a node changes its discrete choice or its peak, because the node's
slope does. A node near indifference can then flip for ever, so that no fixed point exists. When the residual
stalls, choices are therefore held while the rest converges, and then freed for one step. That repeats until
freeing them gains nothing, or the choices go round in a cycle, which is left where it gives up least.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from econjax.kernels.indices import repeat
from econjax.numerics.linear import STEPS, Linear, Vector, factorised, restarted, solve_once
from econjax.numerics.selecting import either

CONVERGED, RUNNING, OUT_OF_STEPS, UNDISCOUNTED, ROUNDING, NOT_A_NUMBER, NO_VALUE = range(7)
_FREE, _HELD, _FREED = range(3)
_TRIFLE = 1e-3
"""The largest relative gain in a value that holding its choice may give up."""
_CALM = 1e-6
"""How little a limit must move in a plain step for Newton's to be tried. Its jump is many such steps long,
and should still pass no node."""


class Convergence(NamedTuple):
    """How an infinite horizon ended. `error` bounds the relative distance to the true fixed point."""

    outcome: Array
    steps: Array
    residual: Array
    error: Array
    discount: Array
    """The largest share of a constant added to all values that one step hands on."""


class _Holding(NamedTuple):
    phase: Array
    lowest: Array
    """The residual when it last halved, and `idle` the number of Newton steps since."""
    idle: Array
    gain: Array
    """The least gain from freeing the choices in the last few `rounds`. Meeting it again shows a cycle."""
    rounds: Array


class _Solves(NamedTuple):
    """The linear solves of one Newton step."""

    made: Array
    step: Vector
    last: Vector
    solved: Array


class Iterate(NamedTuple):
    x: Vector
    by_products: Any
    report: Convergence
    retreat: Vector
    """Where a plain step would have gone, in case the last Newton step turns out badly."""
    bar: Array
    """The residual that the last Newton step must stay under, or infinity after a plain step."""
    wait: Array
    patience: Array
    holding: _Holding


class Operator(NamedTuple):
    """A map x -> T(x) that makes choices on the way. Entries may be infinite, and then stay fixed."""

    step: Callable[[Vector, Any, Array], tuple[Vector, Any]]
    """T(x) and its by-products, given the last by-products and whether to hold their choices."""
    frozen: Callable[[Vector, Any], Vector]
    """T(x) with the choices in the by-products, for differentiating in x."""
    scale: Callable[[Vector], Vector]
    """The size against which each entry's error is measured."""
    is_value: Vector
    is_limit: Vector
    """The entries that say where others are infinite. Newton's method cannot follow them past a node."""
    monotone: bool
    """Whether Newton's method is policy iteration, which converges from anywhere."""
    smooth: bool
    dense: bool
    """Whether the map is small and cheap enough to form its Jacobian."""


def begin(x: Vector, by_products: Any, plain_steps: Array | int) -> Iterate:
    """The state from which `advance` starts."""
    unknown = jnp.full((), jnp.inf, x.dtype)
    report = Convergence(jnp.int32(RUNNING), jnp.int32(0), unknown, unknown, jnp.zeros_like(unknown))
    holding = _Holding(jnp.int32(_FREE), unknown, jnp.int32(0), unknown, jnp.int32(0))
    return Iterate(x, by_products, report, x, unknown, jnp.int32(plain_steps), jnp.int32(8), holding)


def newton_matrix(operator: Operator, x: Vector, by_products: Any, finite: Array, scale: Vector) -> Linear:
    """I - T'(x) on the `finite` entries, in units of `scale`."""
    _, slope = jax.linearize(lambda x: operator.frozen(x, by_products), x)
    return lambda v: v - jnp.where(finite, slope(jnp.where(finite, v * scale, 0)) * (1 / scale), 0)


def _evaluation_steps(apply: Linear, b: Vector, ones: Vector, spent: Vector) -> tuple[Vector, Vector]:
    """A rough solution and its residual, by modified policy iteration and a shift of all values.

    On grids a product costs less than BiCGStab's bookkeeping, and this is often enough.
    """

    def step(_: Array, state: tuple[Vector, Vector]) -> tuple[Vector, Vector]:
        return state[0] + state[1], state[1] - apply(state[1])

    x, residual = repeat(32, step, (jnp.zeros_like(b), b))
    shift = jnp.nan_to_num(residual @ spent / (spent @ spent))
    return x + shift * ones, residual - shift * spent


class _Gap(NamedTuple):
    """T(x) - x in units of `scale`, on the entries that are `finite`."""

    entries: Vector
    finite: Array
    scale: Vector
    residual: Array


def _accuracy(operator: Operator, residual: Array, lifetime: Array, tolerance: float) -> Array:
    """A step is solved as finely as quadratic convergence can use, and no finer than the goal needs."""
    enough = jnp.minimum(0.05 * tolerance / (lifetime * residual), 0.1)
    if operator.smooth:
        usable = jnp.minimum(jnp.minimum(residual, 1e-2), 2.5 / lifetime)
    else:  # the first policy is far from the best, and its value can be the hardest to find, so any will do
        usable = jnp.where(residual > 0.1, 2, jnp.minimum(2.5 / lifetime, 0.1))
    return jnp.maximum(usable, jnp.maximum(enough, jnp.finfo(residual.dtype).eps ** 0.6))


def _newton(
    operator: Operator, apply: Linear, gap: _Gap, tolerance: float, tried: Array
) -> tuple[Vector, Array, Array, Array]:
    """Newton's step, and the error, the discount and the outcome that it shows."""
    scale, residual, eps = gap.scale, gap.residual, jnp.finfo(gap.scale.dtype).eps
    counted = gap.finite & operator.is_value
    ones = jnp.where(counted, 1 / scale, 0)
    spent = apply(ones)
    handed = 1 - spent * scale
    discount = jnp.where(counted, handed, 0).max()
    endless = counted.any() & (jnp.where(counted, handed, 1).min() >= 1 - 4 * eps)
    bounded = discount < 1 - 1e3 * eps
    lifetime = 1 / jnp.where(bounded, 1 - discount, 1e-3)
    close = bounded & (10 * lifetime * residual <= tolerance)
    accuracy = _accuracy(operator, residual, lifetime, tolerance)

    def solve(so_far: _Solves) -> _Solves:
        first, solved = so_far.made == 0, so_far.solved
        b, wanted = jnp.where(first, gap.entries, ones), jnp.where(first, accuracy, eps**0.4)
        # Far from the fixed point a policy's value may diverge, and Newton's step then has the wrong
        # sign. Discounting by the residual as well prevents that (pseudo-transient continuation).
        damping = jnp.where(first, residual, 0)
        matrix: Linear = (lambda v: apply(v) + damping * v) if operator.smooth else apply
        if operator.dense:
            x = factorised(matrix, b, wanted)
        elif operator.smooth:  # without risk, news crosses one node a step for as long as people live
            x, solved = solve_once(matrix, b, wanted, jnp.clip(4 * lifetime, STEPS, 10 * STEPS).astype(int))
        else:  # grid choices make long chains of states, on which one run of BiCGStab can break down
            x = restarted(matrix, b, wanted, _evaluation_steps(matrix, b, ones, spent))
        return _Solves(so_far.made + 1, jnp.where(first, x, so_far.step), x, so_far.solved & solved)

    def wanted(so_far: _Solves) -> Array:
        # Where some states do not discount, a second solve finds every state's expected lifetime.
        unsure = ~bounded & so_far.solved & (jnp.abs(so_far.step).max() <= tolerance)
        # Under `vmap` this runs whether or not the step is tried.
        return tried & ~close & ~endless & (so_far.made < 1 + unsure)

    none = _Solves(jnp.int32(0), jnp.zeros_like(ones), jnp.zeros_like(ones), jnp.ones((), bool))
    solves, step, lengths, solved = lax.while_loop(wanted, solve, none)
    # A step can be short only because the map is steep, so the residual counts too.
    distance = jnp.where(solved, jnp.maximum(jnp.abs(step).max(), residual), jnp.inf)
    error = jnp.where(close, lifetime * residual, distance)
    if not operator.smooth:  # a short step can still lead to choices that change much more
        error = jnp.where(bounded, 2 * lifetime * residual, error)
    lengths = jnp.where(counted, lengths * scale, 1)
    lifetime = jnp.where(solves < 2, lifetime, jnp.where(lengths.min() > 0, lengths.max(), jnp.inf))
    outcome = jnp.where(error <= tolerance, CONVERGED, RUNNING)
    outcome = jnp.where(eps * lifetime > tolerance, ROUNDING, outcome)
    outcome = jnp.where(endless | (lifetime == jnp.inf), UNDISCOUNTED, outcome)
    return step, jnp.maximum(error, eps * lifetime), discount, outcome.astype(jnp.int32)


def advance(operator: Operator, state: Iterate, tolerance: float, max_steps: int) -> Iterate:
    """One step. A Newton step's length is the error of `x`, and stopping rests on that."""
    x, eps = state.x, jnp.finfo(state.x.dtype).eps
    y, by_products = operator.step(x, state.by_products, state.holding.phase == _HELD)
    finite = jnp.isfinite(x) & jnp.isfinite(y)
    scale = operator.scale(jnp.where(finite, y, 0))
    gap = jnp.where(finite, (y - x) / scale, 0)
    residual = jnp.abs(gap).max()
    broken, steady = jnp.isnan(y).any(), (jnp.isinf(x) == jnp.isinf(y)).all()
    after_newton = state.bar < jnp.inf
    misstep = after_newton & (broken | ~steady | (residual > state.bar))
    arrived = 10 * residual <= tolerance * (1 - state.report.discount)
    calm = jnp.where(operator.is_limit, jnp.abs(gap), 0).max() <= _CALM
    tried = steady & calm & ~broken & ~misstep & ((state.wait <= 0) | arrived)

    def newton() -> tuple[Vector, Array, Array, Array]:
        apply = newton_matrix(operator, x, by_products, finite, scale)
        return _newton(operator, apply, _Gap(gap, finite, scale, residual), tolerance, tried)

    def plain() -> tuple[Vector, Array, Array, Array]:
        return gap, state.report.error, state.report.discount, jnp.int32(RUNNING)

    step, error, discount, outcome = lax.cond(tried, newton, plain)
    holding = state.holding
    if operator.smooth:
        gain = jnp.where(operator.is_value, jnp.abs(gap), 0).max()
        holding, outcome, settled = _hold(holding, outcome, residual, gain, tried | misstep)
        error = jnp.where(settled, jnp.maximum(gain, state.report.error), error)
        by_products = either(settled, state.by_products, by_products)
    taken = tried & jnp.isfinite(step).all()
    failed = misstep | (tried & ~taken)
    steps = state.report.steps + 1
    outcome = jnp.where((finite & operator.is_value).any() | after_newton, outcome, NO_VALUE)
    outcome = jnp.where(broken & ~after_newton, NOT_A_NUMBER, outcome)
    outcome = jnp.where((outcome == RUNNING) & (steps >= max_steps), OUT_OF_STEPS, outcome)
    # Where Newton's method keeps failing, plain steps may swing to and fro. Half steps settle that.
    halved = finite & operator.smooth & (state.patience >= 32)
    onward = jnp.where(taken & finite, x + step * scale, jnp.where(halved, (x + y) / 2, y))
    following = jnp.where(misstep, state.retreat, onward)
    # Newton steps that make no headway, as when choices cycle, also hand over to plain ones.
    stuck = taken & (state.wait < -(200 if operator.monotone else 20))
    # Values that explode give a residual of only 1, because they set its scale.
    bar = 1 / eps if operator.monotone else jnp.minimum(10 * residual + tolerance, 0.5)
    wait = jnp.where(failed | stuck, state.patience, state.wait - 1)
    return Iterate(
        jnp.where(outcome == RUNNING, following, x),
        by_products,
        Convergence(outcome, steps, residual, error, discount),
        y,
        jnp.where(taken & (holding.phase != _FREED), bar, jnp.inf),
        jnp.where(holding.phase == state.holding.phase, wait, 0),
        jnp.where(failed | stuck, 2 * state.patience, state.patience),
        holding,
    )


def _hold(
    last: _Holding, outcome: Array, residual: Array, gain: Array, newton: Array
) -> tuple[_Holding, Array, Array]:
    """The next phase, the outcome in view of it, and whether the choices last held are final."""
    halved, freed = residual < last.lowest / 2, last.phase == _FREED
    idle = jnp.where(halved, 0, last.idle + newton)
    release = (last.phase == _HELD) & (outcome == CONVERGED)
    again = jnp.abs(gain - last.gain) <= 0.01 * gain + 100 * jnp.finfo(gain.dtype).eps
    settled = freed & again & (outcome == RUNNING) & (gain <= _TRIFLE)
    stalled = (idle >= 4) & (gain <= 10 * _TRIFLE)
    phase = jnp.where(release, _FREED, jnp.where(freed | stalled, _HELD, last.phase)).astype(jnp.int32)
    lower = freed & ((gain < last.gain) | (last.rounds % 8 == 0))
    lowest, least = jnp.where(halved, residual, last.lowest), jnp.where(lower, gain, last.gain)
    holding = _Holding(phase, lowest, idle, least, last.rounds + freed)
    return holding, jnp.where(release, RUNNING, jnp.where(settled, CONVERGED, outcome)), settled
