"""The variables of one person in one stage, computed when they are first read."""

import copy
import functools
from collections.abc import Mapping, Sequence
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from econjax.errors import ModelError, capital
from econjax.kernels.axes import read
from econjax.kernels.indices import unravel
from econjax.model import spaces
from econjax.model.closures import hidden
from econjax.model.inputs import Context
from econjax.model.node import Draw, Move, Node
from econjax.model.rules import Rule
from econjax.model.violation import violation
from econjax.numerics.processes import proper
from econjax.numerics.tables import Coordinate

_LARGEST_GUARDED = 32
"""Guarding an array copies its derivative for every point, so large tables go unguarded."""


class Place(eqx.Module):
    """Values of variables, and the positions of those that are known to lie on their own nodes."""

    values: dict[str, Array]
    index: dict[str, Array]


def guarded(value: Any, live: Array | None) -> Any:
    """`value`, cut off from derivatives where it is not `live`."""
    if live is None or not eqx.is_inexact_array(value) or value.size > _LARGEST_GUARDED:
        return value
    return jnp.where(live, value, lax.stop_gradient(value))


def _rounding(bound: Array) -> Array:
    return 8 * jnp.finfo(bound.dtype).eps * (1 + jnp.abs(bound))


class Scope:
    """Evaluates a stage's rules at one point.

    `live` says whether the result will count. Where it will not, each rule's inputs are cut off from
    derivatives and its output is replaced, so a NaN there cannot leak out in either mode. A scope that
    is never differentiated in reverse passes None and skips that work.
    """

    def __init__(self, node: Node, context: Context, place: Place, live: Bool[Array, ""] | None = None):
        self.node, self.context, self.live = node, context, live
        self.possible: Bool[Array, ""] | None = None
        """The part of `live` that is the same for everyone: that the shocks drawn so far can happen."""
        self.known: dict[str, Any] = dict(place.values)
        self.index = dict(place.index)

    def __getitem__(self, name: str) -> Any:
        if name not in self.known:
            self.known[name] = self.compute(name)
        return self.known[name]

    def compute(self, name: str) -> Any:
        rule = self.node.rules.get(name)
        if rule is None:
            return self.context.params[name]
        # A rule that is the same for everyone is guarded alike for everyone, so it runs only once.
        result = self.apply(rule) if name in self.node.personal else self._apply(rule, self.possible)
        if name.startswith((":", "next_")) or name in ("reward", "value"):
            return result if name.startswith(":odds") else self.scalar(result, rule)
        return result

    def arguments(self, rule: Rule) -> dict[str, Any]:
        present = (self.known, self.node.graph, self.context.params)
        names = (a for a in rule.arguments if a not in rule.optional or any(a in p for p in present))
        return {a: self[a] for a in names} | hidden(self.context.params)

    def apply(self, rule: Rule) -> Any:
        """The result of `rule` at this point."""
        return self._apply(rule, self.live)

    def _apply(self, rule: Rule, live: Array | None) -> Any:
        if rule.alias:
            return self[rule.alias]
        result = rule({name: guarded(value, live) for name, value in self.arguments(rule).items()})
        if result is None:
            raise ModelError(f"{capital(rule.label)} returns nothing. Add a `return`.")
        if isinstance(result, list):
            result = jnp.stack(result)
        try:
            result = spaces.cast(result, self.context.plan.dtype)
        except TypeError:
            raise ModelError(f"{capital(rule.label)} must give numbers, but gives {result!r}.") from None
        if live is None or not rule.arguments or not eqx.is_inexact_array(result):
            return result
        return jnp.where(live, result, 1)

    def scalar(self, result: Any, rule: Rule) -> Array:
        if isinstance(result, tuple) or getattr(result, "shape", None) != ():
            shape = (
                (len(result),)
                if isinstance(result, tuple)
                else getattr(result, "shape", type(result).__name__)
            )
            raise ModelError(
                f"{capital(rule.label)} must give one number, but gives {shape}. If a "
                "parameter varies with age, pass it as `ej.by_age(values, first_age=...)`; if it is a "
                "table, index it."
            )
        return result

    def real(self, name: str) -> Float[Array, ""]:
        """A variable as a floating-point number."""
        return self[name].astype(self.context.plan.dtype)

    def given(
        self, values: Mapping[str, Any] = {}, index: Mapping[str, Array] = {}, live: Any = True
    ) -> Self:
        """A copy that also knows `values`, and counts only where `live` holds as well."""
        scope = copy.copy(self)
        scope.known, scope.index = self.known | dict(values), self.index | dict(index)
        if self.live is not None and live is not True:
            scope.live = self.live & live
        return scope

    def choosing(self, positions: Mapping[str, Array]) -> Self:
        """A copy in which choices from grids and sets take the entries at `positions`."""
        spaces = self.node.spaces
        return self.given(
            {n: read(self.context.space(spaces[n]).points, i) for n, i in positions.items()}, positions
        )

    def within_bounds(self, shares: tuple[Array, ...]) -> Self:
        """A copy in which each `Interval` choice lies a share of the way between its bounds."""
        scope = self
        for name, share in zip(self.node.layout.intervals, shares, strict=True):
            lo, hi = scope[f":lo:{name}"], scope[f":hi:{name}"]
            # One form is exact at both bounds. The other is where they meet, which rounding must not leave.
            between = jnp.where(hi == lo, lo + share * (hi - lo), (1 - share) * lo + share * hi)
            scope = scope.given({name: between})
        return scope

    def width(self, name: str) -> Float[Array, ""]:
        """How far apart the bounds of an `Interval` choice are."""
        return self.real(f":hi:{name}") - self.real(f":lo:{name}")

    def feasible(self) -> Bool[Array, ""]:
        """Whether every condition holds, and no `Interval` is empty."""
        holds = [jnp.ones((), bool)]
        for key in self.node.layout.conditions:
            if self[key].dtype != bool:
                label = self.node.rules[key].label
                raise ModelError(f"{capital(label)} must give true or false, as `savings >= 0` does.")
            holds.append(self[key])
        for name in self.node.layout.intervals:
            lo, hi = self.real(f":lo:{name}"), self.real(f":hi:{name}")
            holds.append(~(lo - hi > _rounding(lo)))
        return functools.reduce(jnp.logical_and, holds)

    def cornered(self, wealth: Array) -> tuple[Bool[Array, ""], Bool[Array, ""]]:
        """Whether the first `Interval`'s bounds meet, and whether rounding alone then sets the reward.

        At a natural borrowing limit, consumption of zero comes out as 1e-16 of either sign. The reward
        is then NaN or a huge number that means nothing, so the state is taken to have no feasible choice.
        `wealth` is the size of the numbers whose difference gives the bounds.
        """
        name = self.node.layout.intervals[0]
        lo, hi = self.real(f":lo:{name}"), self.real(f":hi:{name}")
        slack = 4 * _rounding(jnp.abs(lo) + jnp.abs(wealth))
        below, above = (self.given({name: x}).real("reward") for x in (lo - 2 * slack, lo + 3 * slack))
        meet, steady = jnp.abs(hi - lo) <= slack, jnp.abs(above - below) <= slack**0.25 * (1 + jnp.abs(above))
        # Except at zero, bounds may meet exactly here, and miss in a loop that rounds in another order.
        return meet, meet & ((hi != 0) | (lo != 0)) & ~steady

    def violation(self) -> Float[Array, ""]:
        """How far the conditions are from holding, as a function with a derivative."""
        conditions = {key: self[key] for key in self.node.layout.conditions}

        def retraced(name: str, known: Any) -> Any:
            """A condition may be built from other functions that are conditions, whose comparisons count."""
            rule = self.node.rules.get(name)
            if rule is None or not (eqx.is_array(known) and known.dtype == bool):
                return known
            return rule({a: retraced(a, x) for a, x in self.arguments(rule).items()})

        amount = violation(
            lambda: functools.reduce(jnp.logical_and, (retraced(*item) for item in conditions.items()))
        )
        return amount.astype(self.context.plan.dtype)

    def odds(self, draw: Draw) -> Float[Array, " outcomes"]:
        """The probability of each outcome of a draw. Invalid ones come back as NaN."""
        name = draw.names[0]
        if draw.chain:
            return read(self.context.space(draw.chain).transition, self.position(name[5:]))
        if draw.kind == "shock" and draw.space:
            return self.context.space(draw.space).probabilities
        odds, label = self[f":odds:{name}"], self.node.rules[f":odds:{name}"].label
        if draw.space is None:
            spaces.check_form(odds, "shock", label, len(draw.names))
            odds = odds.probabilities
        odds = jnp.asarray(odds, self.context.plan.dtype)
        if draw.space and odds.shape != (draw.space.size,):
            raise ModelError(f"{capital(label)} must give {draw.space.size} probabilities, not {odds.shape}.")
        return odds + jnp.where(proper(odds) | (False if self.live is None else ~self.live), 0, jnp.nan)

    def drawing(self, draw: Draw, outcome: Array, live: Any = True) -> Self:
        """A copy in which a draw has come out as `outcome`."""
        name = draw.names[0]
        if draw.kind != "shock":
            assert draw.space is not None
            space = self.context.space(draw.space, any(move.crosses for move in self.node.moves))
            return self.given({name: read(space.points, outcome)}, {name: outcome}, live)
        nodes = (self.context.space(draw.space) if draw.space else self[f":odds:{name}"]).nodes
        columns = [nodes] if nodes.ndim == 1 else list(nodes.T)
        scope = self.given(
            {n: read(column, outcome) for n, column in zip(draw.names, columns, strict=True)}, live=live
        )
        if draw.space and self.live is not None and live is not True:
            scope.possible = live if self.possible is None else self.possible & live
        return scope

    def drawing_all(self, draws: Sequence[Draw], odds: Sequence[Array], flat: Array) -> tuple[Self, Array]:
        """A copy after one joint outcome of the first draws, which have these `odds`, and its probability."""
        scope, probability = self, jnp.ones((), self.context.plan.dtype)
        for draw, each, outcome in zip(draws, odds, unravel(flat, tuple(map(len, odds))), strict=False):
            scope, probability = scope.drawing(draw, outcome, each[outcome] != 0), probability * each[outcome]
        return scope, probability

    def position(self, name: str) -> Array:
        """The index of a variable from a finite space."""
        if name in self.index:
            return self.index[name]
        return spaces.position_of(self.context.space(self.node.spaces[name]), self[name])

    def takes(self, move: Move) -> Any:
        """Whether the person leaves by `move`."""
        return True if self.node.selector is None else self[self.node.selector] == move.when

    def survival(self) -> Float[Array, ""]:
        """The probability of reaching the next age. One that is no probability comes back as NaN."""
        survival = self.real(":survival")
        if self.node.rules[":survival"].constant != 1:
            survival += jnp.where((survival >= 0) & (survival <= 1 + 1e-12), 0, jnp.nan).astype(
                survival.dtype
            )
        return survival if self.context.last is None else jnp.where(self.context.last, 0, survival)

    def landing(self, move: Move) -> dict[str, Coordinate]:
        """Where a move ends among the following stage's states, before Markov states on its table move."""
        assert move.target is not None
        point = {}
        for name, space in move.target.states.items():
            value, index = self[move.sources[name]], self.index.get(move.indexed.get(name, ""))
            if space.continuous:
                value = value.astype(self.context.plan.dtype)
            elif name in move.mixed:
                index = self.position(name)
            elif index is None:
                index = spaces.position_of(self.context.space(space, move.crosses), value * 1)
            point[name] = Coordinate(value, index)
        return point

    def handed_to(self, child: Node) -> Place:
        """The variables that a following stage without states starts from."""
        sources = {n: s for n, s in child.inherited.items() if n not in child.layout.stage.variables}
        return Place(
            {name: self[source] for name, source in sources.items()},
            {name: self.index[source] for name, source in sources.items() if source in self.index},
        )

    def bequest(self) -> Float[Array, ""]:
        """The value of dying with the next states."""
        node, rule = self.node, self.node.bequest
        kept = {name: self.known[name] for name in node.primitives if name in self.known}
        kept |= {n: self[n] for n in node.graph[":bequest"] if n.startswith("next_") or n in node.decided}
        kept |= {name: self[f"next_{name}"] for name in node.bequest_reads & node.next_states}
        heir = Scope(node, self.context, Place(kept, {}), self.live)
        return heir.scalar(heir.apply(rule), rule).astype(self.context.plan.dtype)
