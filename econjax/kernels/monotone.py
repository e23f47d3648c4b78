"""Search in a few passes, for a best choice that never falls as one state rises.

A line is the states along that axis, with the other states and choices fixed. The first pass
searches evenly spaced anchors on each line in full. Each later pass searches a few states between
two anchors, over the window of choices between the anchors' answers, and makes them the next anchors.
Windows are cut into pieces of one length, so a jump in the policy costs a few more pieces and
does not lengthen the search anywhere else.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from econjax.kernels import graph
from econjax.kernels.axes import read
from econjax.kernels.tiles import Best, better, nothing
from econjax.kernels.tracing import Objective, Shape, varying_like

Search = Callable[[Objective, Shape, Shape], Best]
OnLine = Callable[[Array, Array, Array], Array]
"""The objective at (line, state on the line, choice on the monotone axis)."""

_CHECK_ALL_BELOW = 32
_LARGEST_FAN = 24
_GOLDEN = (math.sqrt(5) - 1) / 2


def maximise(
    search: Search, objective: Objective, shape: Shape, choices: Shape, state_axis: int, choice_axis: int
) -> tuple[Array, Array, Array]:
    """Value, flat choice index and violations, taking the settings of the other choices in turn."""
    state_axis, choice_axis = state_axis % len(shape), choice_axis % len(choices)
    n, m = shape[state_axis], choices[choice_axis]
    lines, others = _without(shape, state_axis), _without(choices, choice_axis)
    stride = graph.strides(choices)[choice_axis]
    result = jax.make_jaxpr(objective)((np.int32(0),) * len(shape), (np.int32(0),) * len(choices)).out_avals[
        0
    ]
    devices = varying_like(result)

    def step(setting: Any, carry: tuple[Best, Array]) -> tuple[Best, Array]:
        def on_line(line: Array, state: Array, choice: Array) -> Array:
            return objective(
                _unravel(line, lines, state_axis, state), _unravel(setting, others, choice_axis, choice)
            )

        value, choice, violated = _search_lines(search, on_line, math.prod(lines), n, m, devices)
        flat = (setting // stride * m + choice) * stride + setting % stride
        return better(carry[0], (value, jnp.where(choice < 0, -1, flat))), carry[1] | violated

    layout = math.prod(lines), n
    carry = nothing(devices, result.dtype, layout), jnp.broadcast_to(devices, layout)
    if math.prod(others) == 1:
        (value, index), violated = step(np.int32(0), carry)
    else:
        (value, index), violated = graph.repeat(math.prod(others), step, carry)
    value, index, violated = (
        jnp.moveaxis(x.reshape(*lines, n), -1, state_axis) for x in (value, index, violated)
    )
    return value, index, violated


def _without(shape: Shape, axis: int) -> Shape:
    return (*shape[:axis], *shape[axis + 1 :])


def _unravel(flat: Array, shape: Shape, axis: int, inserted: Array) -> tuple[Array, ...]:
    strides = graph.strides(shape)
    index = [lax.rem(lax.div(flat, np.int32(s)), np.int32(n)) for n, s in zip(shape, strides, strict=True)]
    return (*index[:axis], inserted, *index[axis:])


def _plan(n: int) -> tuple[int, int]:
    """How many states a pass searches between two anchors, and how many such passes there are."""
    if n <= _CHECK_ALL_BELOW:
        return 1, 1
    passes = math.ceil(math.log(n / 2, _LARGEST_FAN)) - 1 or 1
    return math.ceil((n / 2) ** (1 / (passes + 1))), passes


def _search_lines(
    search: Search, on_line: OnLine, lines: int, n: int, m: int, devices: Array
) -> tuple[Array, Array, Array]:
    fan, passes = _plan(n)
    anchors = np.append(np.arange(0, n, fan**passes), n - 1)
    # Anchors alone would miss a fault that lies between them, or that repeats with their spacing.
    probes = np.arange(1, len(anchors) // 2 + 1) * _GOLDEN % 1 * n
    sample = np.union1d(anchors, probes.astype(int)).astype(np.int32)
    exact = search(lambda s, c: on_line(s[0], read(sample, s[1]), c[0]), (lines, len(sample)), (m,))

    value, choice = (x[:, np.searchsorted(sample, anchors)] for x in exact)
    ends = value[:, -1:], choice[:, -1:]
    for spacing in (fan**k for k in reversed(range(passes))):
        low, high = _windows(value, choice, m)
        found = _search_windows(search, on_line, low, high, fan, spacing, n, m, devices, value.dtype)
        kept = -(-n // spacing)
        value, choice = (jnp.concatenate([x[:, :kept], end], 1) for x, end in zip(found, ends, strict=True))

    value, choice = value[:, :n], choice[:, :n]
    sampled = value[:, sample]
    violated = jnp.zeros(value.shape, bool).at[:, sample].set(exact[0] - _rounding(exact[0]) > sampled)
    value, choice = (
        x.at[:, sample].set(best)
        for x, best in zip((value, choice), better((sampled, choice[:, sample]), exact), strict=True)
    )
    return value, choice, violated


def _rounding(value: Array) -> Array:
    """How far apart two tied values may lie. A neighbour sets the scale where a value is near zero."""
    size = jnp.where(jnp.isfinite(value), jnp.abs(value), 0)
    padded = jnp.pad(size, [(0, 0), (1, 1)], mode="reflect")
    return jnp.finfo(value.dtype).eps ** 0.8 * jnp.maximum(size, jnp.minimum(padded[:, :-2], padded[:, 2:]))


def _windows(value: Array, choice: Array, m: int) -> tuple[Array, Array]:
    """The first and last choice to try from each anchor up to the next.

    An anchor without an answer bounds nothing. The first choice never falls, even if the anchors'
    answers do, so an anchor that breaks the assumption is denied its best choice and shows up as violated.
    """
    answered = value > -jnp.inf
    low = lax.cummax(jnp.where(answered, choice, 0), 1)[:, :-1]
    high = lax.cummin(jnp.where(answered, choice, m - 1), 1, reverse=True)[:, 1:]
    return low, jnp.maximum(low, high)


def _search_windows(
    search: Search,
    on_line: OnLine,
    low: Array,
    high: Array,
    fan: int,
    spacing: int,
    n: int,
    m: int,
    devices: Array,
    dtype: Any,
) -> Best:
    """The best choice within its window at `fan` states, `spacing` apart, from each anchor on."""
    lines, per_line = low.shape
    low, high = low.ravel(), high.ravel()
    length = -(-m // per_line)
    pieces = lax.div(high - low, np.int32(length)) + 1
    ends = jnp.cumsum(pieces, dtype=np.int32)
    # One batch holds all pieces, unless windows overlap around anchors that have no answer.
    batch = lines * (per_line + (m - 1) // length)

    def search_batch(carry: tuple[Array, Best]) -> tuple[Array, Best]:
        start, (value, choice) = carry
        piece = jnp.minimum(start + jnp.arange(batch, dtype=np.int32), ends[-1] - 1)
        window = jnp.searchsorted(ends, piece, side="right").astype(np.int32)
        first = (low - (ends - pieces) * length)[window] + piece * length
        last = high[window]
        line, anchor = lax.div(window, np.int32(per_line)), lax.rem(window, np.int32(per_line))

        def on_piece(s: tuple[Array, ...], c: tuple[Array, ...]) -> Array:
            state = jnp.minimum((read(anchor, s[1]) * fan + s[0]) * spacing, n - 1)
            return on_line(read(line, s[1]), state, jnp.minimum(read(first, s[1]) + c[0], read(last, s[1])))

        found, step = (x.T for x in search(on_piece, (fan, batch), (length,)))
        best = value.at[window].max(found, indices_are_sorted=True)
        wins = (step >= 0) & ~(found < best[window])
        picked = jnp.where(wins, jnp.minimum(first[:, None] + step, last[:, None]), m)
        choice = jnp.where(value < best, m, choice).at[window].min(picked, indices_are_sorted=True)
        return start + batch, (best, choice)

    value, unset = nothing(devices, dtype, (lines * per_line, fan))
    carry = lax.full_like(devices, 0, np.int32), (value, lax.full_like(unset, m))
    _, (value, choice) = lax.while_loop(lambda carry: carry[0] < ends[-1], search_batch, carry)
    return value.reshape(lines, -1), jnp.where(choice == m, -1, choice).reshape(lines, -1)
