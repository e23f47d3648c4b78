"""Search in a few passes, for a best choice that never falls as one state rises.

A line is the states along that axis, with the other states and choices fixed. The first pass
searches evenly spaced anchors on each line in full. Each later pass searches a few states between
two anchors, over the window of choices between the anchors' answers, and makes them the next anchors.
Windows are cut into pieces of one length, so a jump in the policy costs a few more pieces and
does not lengthen the search anywhere else.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from econjax.kernels.axes import read
from econjax.kernels.backends import on_cpu
from econjax.kernels.compiling import stored
from econjax.kernels.indices import Shape, repeat, strides, unravel
from econjax.kernels.tiles import Best, better, nothing
from econjax.kernels.tracing import Objective, varying_like

Search = Callable[[Objective, Shape, Shape], Best]
OnLine = Callable[[Array, Array, Array], Array]
"""The objective at (line, state on the line, choice on the monotone axis)."""

_CHECK_ALL_BELOW = 32
_GOLDEN = (math.sqrt(5) - 1) / 2


def maximise(
    search: Search, objective: Objective, shape: Shape, choices: Shape, state_axis: int, choice_axis: int
) -> tuple[Array, Array, Array]:
    """Value, flat choice index and violations, taking the settings of the other choices in turn."""
    state_axis, choice_axis = state_axis % len(shape), choice_axis % len(choices)
    n, m = shape[state_axis], choices[choice_axis]
    lines, others = _without(shape, state_axis), _without(choices, choice_axis)
    stride = strides(choices)[choice_axis]
    result = jax.make_jaxpr(objective)((np.int32(0),) * len(shape), (np.int32(0),) * len(choices)).out_avals[
        0
    ]
    devices = varying_like(result)

    def step(setting: Any, carry: tuple[Best, Array]) -> tuple[Best, Array]:
        def on_line(line: Array, state: Array, choice: Array) -> Array:
            return objective(
                _unravel(line, lines, state_axis, state), _unravel(setting, others, choice_axis, choice)
            )

        value, choice, violated = _Lines(search, on_line, math.prod(lines), n, m).solve()
        flat = (setting // stride * m + choice) * stride + setting % stride
        return better(carry[0], (value, jnp.where(choice < 0, -1, flat))), carry[1] | violated

    layout = math.prod(lines), n
    carry = nothing(devices, result.dtype, layout), jnp.broadcast_to(devices, layout)
    if math.prod(others) == 1:
        (value, index), violated = step(np.int32(0), carry)
    else:
        (value, index), violated = repeat(math.prod(others), step, carry)
    value, index, violated = (
        jnp.moveaxis(x.reshape(*lines, n), -1, state_axis) for x in (value, index, violated)
    )
    return value, index, violated


def _without(shape: Shape, axis: int) -> Shape:
    return (*shape[:axis], *shape[axis + 1 :])


def _unravel(flat: Array, shape: Shape, axis: int, inserted: Array) -> tuple[Array, ...]:
    index = unravel(flat, shape)
    return (*index[:axis], inserted, *index[axis:])


@dataclasses.dataclass(frozen=True)
class _Lines:
    """`count` lines of `n` states with `m` choices each, and how to search them."""

    search: Search
    objective: OnLine
    count: int
    n: int
    m: int

    @property
    def passes(self) -> int:
        largest_fan = 8 if on_cpu() else 24  # more passes do less work, but each costs a GPU its launches
        return max(1, math.ceil(math.log(self.n / 2, largest_fan)) - 1)

    @property
    def fan(self) -> int:
        """How many states a pass searches from one anchor up to the next."""
        return 1 if self.n <= _CHECK_ALL_BELOW else math.ceil((self.n / 2) ** (1 / (self.passes + 1)))

    def solve(self) -> tuple[Array, Array, Array]:
        """Value, choice and violations, each of shape (count, n)."""
        n, fan, widest = self.n, self.fan, self.fan**self.passes
        anchors = np.minimum(np.arange(-(-n // fan) + 1) * widest, n - 1)
        # Anchors alone would miss a fault that lies between them, or that repeats with their spacing.
        probes = np.arange(1, n // widest // 2 + 2) * _GOLDEN % 1 * n
        sample = np.union1d(anchors, probes.astype(int)).astype(np.int32)
        exact = self.search(
            lambda s, c: self.objective(s[0], read(sample, s[1]), c[0]), (self.count, len(sample)), (self.m,)
        )
        top = _answers(exact)[:, np.searchsorted(sample, anchors)]
        inherited = np.minimum(np.arange(len(anchors)), n - 1)

        def refine(_: Array, carry: tuple[Array, Array, Best]) -> tuple[Array, Array, Best]:
            spacing, answers, best = carry
            best = self._search_windows(*_windows(answers, self.m), spacing, best[0].dtype)
            # All passes hold as many anchors as the last needs. Spare ones stand at the last state.
            spare = np.arange(len(anchors)) >= -((1 - n) // spacing)
            return spacing // fan, jnp.where(spare, top[:, -1:], _answers(best)[:, inherited]), best

        blank = nothing(exact[1], exact[0].dtype, (self.count, (len(anchors) - 1) * fan))
        best = repeat(self.passes, refine, (np.int32(widest // fan), top, blank))[2]
        best = best[0][:, :n], best[1][:, :n]

        # Each state is compared with the first sampled state from it on, which counts only if it is that.
        nearest = np.searchsorted(sample, np.arange(n))
        sampled = sample[nearest] == np.arange(n)
        violated = sampled & ((exact[0] - _rounding(exact[0]))[:, nearest] > best[0])
        value, choice = (jnp.where(sampled, x[:, nearest], y) for x, y in zip(exact, best, strict=True))
        return value, choice, violated

    def _search_windows(self, low: Array, high: Array, spacing: Array, dtype: Any) -> Best:
        """The best choice within its window at `fan` states, `spacing` apart, from each anchor on."""
        per_line, fan = low.shape[1], self.fan
        length = -(-self.m // per_line)
        needed = np.arange(per_line) <= (self.n - 1) // (fan * spacing)
        pieces = jnp.where(needed, lax.div(high - low, np.int32(length)) + 1, 0).ravel()
        ends = jnp.cumsum(pieces, dtype=int)
        origin, high = low.ravel() - (ends - pieces) * length, high.ravel()
        # On a GPU one batch holds all pieces, unless windows overlap around anchors that have no answer.
        # A CPU's holds what all passes but the last need, as it would pay for every spare piece.
        batch = self.count * (per_line + (per_line // fan + 1 if on_cpu() else (self.m - 1) // length))

        def search_batch(carry: tuple[Array, Best]) -> tuple[Array, Best]:
            start, best = carry
            piece = jnp.minimum(start + jnp.arange(batch, dtype=np.int32), ends[-1] - 1)
            method = "scan" if on_cpu() else "scan_unrolled"
            window = jnp.searchsorted(ends, piece, side="right", method=method).astype(np.int32)
            line, anchor = lax.div(window, np.int32(per_line)), lax.rem(window, np.int32(per_line))
            first, last = (origin[window] + piece * length).astype(np.int32), high[window]

            def on_piece(s: tuple[Array, ...], c: tuple[Array, ...]) -> Array:
                state = jnp.minimum((read(anchor, s[1]) * fan + s[0]) * spacing, self.n - 1)
                choice = jnp.minimum(read(first, s[1]) + c[0], read(last, s[1]))
                return self.objective(read(line, s[1]), state, choice)

            value, step = self.search(on_piece, (fan, batch), (length,))
            found = value, jnp.where(step < 0, -1, jnp.minimum(first + step, last))
            found = _best_of_run(found, window, pieces.max())
            head = jnp.clip(ends - pieces - start, 0, batch - 1)
            present = window[head] == np.arange(len(ends))
            value, choice = better(best, (found[0].T[head], found[1].T[head]))
            return start + batch, (
                jnp.where(present[:, None], value, best[0]),
                jnp.where(present[:, None], choice, best[1]),
            )

        carry = lax.full_like(ends, 0, shape=()), nothing(ends, dtype, (len(ends), fan))
        _, (value, choice) = lax.while_loop(lambda carry: carry[0] < ends[-1], search_batch, carry)
        return value.reshape(self.count, -1), choice.reshape(self.count, -1)


def _best_of_run(found: Best, run: Array, longest: Array) -> Best:
    """At the start of each run of equal labels along the last axis, the best in that run."""

    def double(carry: tuple[Array, Best]) -> tuple[Array, Best]:
        reach, best = carry
        label, value, choice = stored([jnp.roll(x, -reach, -1) for x in (run, *best)])
        partner = jnp.where(label == run, value, best[0]), jnp.where(label == run, choice, best[1])
        return 2 * reach, better(best, partner)

    return lax.while_loop(lambda carry: carry[0] < longest, double, (lax.full_like(longest, 1), found))[1]


def _answers(best: Best) -> Array:
    """The best choices, with -1 where the value is -inf or NaN."""
    return jnp.where(best[0] > -jnp.inf, best[1], -1)


def _rounding(value: Array) -> Array:
    """How far apart two tied values may lie. A neighbour sets the scale where a value is near zero."""
    size = jnp.where(jnp.isfinite(value), jnp.abs(value), 0)
    padded = jnp.pad(size, [(0, 0), (1, 1)], mode="reflect")
    return jnp.finfo(value.dtype).eps ** 0.8 * jnp.maximum(size, jnp.minimum(padded[:, :-2], padded[:, 2:]))


def _windows(answers: Array, m: int) -> tuple[Array, Array]:
    """The first and last choice to try from each anchor up to the next.

    An anchor without an answer bounds nothing. The first choice never falls, even if the anchors'
    answers do, so an anchor that breaks the assumption is denied its best choice and shows up as violated.
    """
    low = lax.cummax(jnp.maximum(answers, 0), 1)[:, :-1]
    high = lax.cummin(jnp.where(answers < 0, m - 1, answers), 1, reverse=True)[:, 1:]
    return low, jnp.maximum(low, high)
