"""Everything that can happen to one person in one stage, with its probability."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from econjax.bellman.person import Person, Pick, settle
from econjax.bellman.replay import over_options
from econjax.model.node import Draw, Move

Visit = Callable[[Person, Array], Any]
"""Takes a person to whom one thing has happened and its probability, and returns a pytree of arrays."""


def each_choice(person: Person, pick: Pick, weight: Array, visit: Visit) -> Any:
    """`visit` under each option of the taste shocks, along a first axis."""

    probabilities = pick.probabilities
    for choice in person.node.layout.tastes:  # with a scale of zero they jump
        probabilities = underivable_if(probabilities, person.given()[f":scale:{choice}"] == 0)

    def one(option: Array | None) -> Any:
        odds = pick.index >= 0 if probabilities is None else probabilities[option]
        return visit(person.picking(pick, option), weight * odds)

    return over_options(person.node, pick, one)


@jax.custom_jvp
def underivable_if(x: Any, unknown: Array) -> Any:
    """`x`, with a derivative of NaN if that is `unknown`."""
    return x


@underivable_if.defjvp
def _underivable_if_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    return underivable_if(*primals), tangents[0] * jnp.where(primals[1], jnp.nan, 1).astype(tangents[0].dtype)


def each_draw(person: Person, weight: Array, visit: Visit, draws: Sequence[Draw] | None = None) -> Any:
    """`visit` after each outcome of the draws, along more axes."""
    draws = person.node.draws if draws is None else draws
    if not draws:
        return visit(person, weight)
    # Independent shocks share one axis, because a long one vectorises better than short ones.
    together = len(draws) if all(draw.independent for draw in draws) else 1
    # Printed probabilities miss 1 by rounding, which would make or lose people.
    odds = [each / each.sum() for each in map(person.odds, draws[:together])]

    def one(flat: Array) -> Any:
        drawn, probability = person.drawing_all(draws, odds, flat)
        return each_draw(drawn, weight * probability, visit, draws[together:])

    return jax.vmap(one)(jnp.arange(math.prod(map(len, odds)), dtype=jnp.int32))


def enter_child(person: Person, move: Move) -> tuple[Person, Pick]:
    """The person on reaching a following stage without a table, and the best choice there."""
    assert move.child is not None
    place, live = person.handed_to(move.child), person.given(live=person.takes(move)).live
    pick = person.pick_in(move.child, place)
    _, pick = settle(move.child, person.context, place, pick, live, person.room, ("value",))
    return Person(move.child, person.context, place, live, person.room), pick
