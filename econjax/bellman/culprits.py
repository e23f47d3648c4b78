"""Finding the function, and the choice, from which a NaN first came."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from econjax.bellman.person import Person
from econjax.kernels.indices import unravel
from econjax.model.graph import upstream
from econjax.model.node import Draw
from econjax.numerics.processes import impropriety

Wording = Callable[[Mapping[str, Any]], str]


def nan_culprit(person: Person, in_words: Wording) -> str:
    """Why the value of this person, who has not yet chosen, is NaN or plus infinity."""
    node, layout = person.node, person.node.layout
    spaces = layout.finite | layout.tastes
    steps = {0: 1, 1: 257, 2: 49}.get(len(layout.intervals), 9)
    shape = (*(space.size for space in spaces.values()), *[steps] * len(layout.intervals))

    def choosing(flat: Any, inset: float = 0) -> Person:
        at = unravel(flat, shape)
        shares = tuple(
            jnp.clip(i / (steps - 1), inset, 1 - inset).astype(person.context.plan.dtype)
            for i in at[len(spaces) :]
        )
        return person.choosing(dict(zip(spaces, at, strict=False))).within_bounds(shares)

    def broken(flat: Any, inset: float) -> Any:
        chooser = choosing(flat, inset)
        return ~(chooser.objective() < jnp.inf) | (
            (chooser.objective() > -jnp.inf) & ~(chooser["value"] < jnp.inf)
        )

    for name in layout.intervals[:1]:
        for key in (f":lo:{name}", f":hi:{name}"):
            if not jnp.isfinite(choosing(jnp.int32(0))[key]):
                return f"{node.rules[key].label} is not finite. Bound the choice by what is affordable."
    # The bounds themselves come last, because rounding there can give a NaN that the search never meets.
    trials = jnp.arange(np.prod(shape, dtype=int), dtype=jnp.int32)
    for inset in (1e-9, 0):
        flags = np.asarray(jax.lax.map(functools.partial(broken, inset=inset), trials, batch_size=4096))
        if flags.any():
            break
    chooser = choosing(jnp.int32(flags.argmax()), inset)
    choice = f"with {in_words({name: chooser[name] for name in layout.choices})}, " if layout.choices else ""
    for name in layout.tastes:
        if not chooser[f":scale:{name}"] >= 0:
            return f"the taste scale of `{name}` is {chooser[f':scale:{name}']}. It must be 0 or more."
    before = upstream(node.graph, node.decisive, node.looking_ahead) - node.downstream(node.looking_ahead)
    cause = _first_nan(chooser, before, in_words) or _after_draws(chooser, node.draws, in_words)
    cause = cause or _first_nan(chooser, upstream(node.graph, node.decisive, node.looking_ahead), in_words)
    return choice + (cause or "the value is NaN. Check the functions of this stage at that state.")


def _first_nan(person: Person, names: set[str], in_words: Wording) -> str | None:
    for name in person.node.order:
        rule = person.node.rules.get(name)
        if name not in names or rule is None or name.startswith(":odds"):
            continue
        result = np.asarray(person[name], float)
        too_high = name in ("reward", "value", ":objective") and result == np.inf
        not_finite = name in (":discount", *(f"next_{n}" for n in person.node.layout.stage.next))
        if np.isnan(result).any() or too_high or (not_finite and np.isinf(result)):
            inputs = in_words(
                {a: x for a, x in person.arguments(rule).items() if a in rule.arguments and not np.ndim(x)}
            )
            return (
                f"{rule.label} is {'NaN' if np.isnan(result).any() else 'infinite'}, given "
                f"{inputs or 'no arguments'}. Rule that case out with `feasible`, or change the function."
            )
    return None


def _after_draws(person: Person, draws: list[Draw], in_words: Wording) -> str | None:
    node = person.node
    if draws:
        odds = np.asarray(person.odds(draws[0]))
        if np.isnan(odds).any():
            key = f":odds:{draws[0].names[0]}"
            given = np.asarray(getattr(person[key], "probabilities", person[key]), float)
            return f"{node.rules[key].label} {impropriety(given)}"
        causes = (
            _after_draws(person.drawing(draws[0], jnp.int32(i)), draws[1:], in_words)
            for i in np.flatnonzero(odds)
        )
        return next(filter(None, causes), None)
    move = next((move for move in node.moves if person.takes(move)), None)
    if move is None:
        return f"`{node.selector}` is {person[str(node.selector)]}, and `then` names no stage for that value."
    lives = move.target is not None and (not move.crosses or bool(person.survival() != 0))
    reads = [
        ":discount",
        *(move.sources.values() if lives else ()),
        *[":survival"] * (lives and move.crosses),
    ]
    if cause := _first_nan(person, upstream(node.graph, reads), in_words):
        return cause
    if lives and move.crosses and jnp.isnan(person.survival()):
        return f"`survival` is {float(person[':survival']):.6g}, which is not a probability."
    if move.crosses and not (lives and person.survival() == 1) and jnp.isnan(person.bequest()):
        chosen = node.bequest_reads & {*node.primitives, *node.decided}
        left = {name: person[name] for name in chosen if not np.ndim(person[name])}
        left |= {name: person[f"next_{name}"] for name in node.bequest_reads & node.next_states}
        return (
            f"{node.model.bequest.label} is NaN or plus infinity, given {in_words(left)}. Rule that case "
            "out with `feasible`, or change the function."
        )
    if move.child:
        following = Person(move.child, person.context, person.handed_to(move.child), room=person.room)
        if jnp.isnan(person.following(move, "value")):
            drawn = in_words({name: person[name] for draw in node.draws for name in draw.names})
            after = f"after {drawn}, " if drawn else ""
            return f"then in stage `{move.child.name}`, {after}{nan_culprit(following, in_words)}"
    return None
