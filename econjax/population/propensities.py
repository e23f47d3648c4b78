"""Marginal propensities: how a choice responds to a windfall."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from econjax.bellman.choosing import choose
from econjax.bellman.loops import room_for
from econjax.bellman.person import Person, Pick, follow, settle
from econjax.bellman.points import Points
from econjax.bellman.replay import variable
from econjax.errors import JumpError, ModelError, listed, suggest
from econjax.kernels.backends import Backend
from econjax.model.inputs import Context
from econjax.model.node import Node
from econjax.model.scope import Place
from econjax.population.queries import Query


def mpc(consumption: str = "consumption", cash: str = "cash", *, windfall: float = 0) -> Query:
    """Each person's marginal propensity to consume, as a variable for any statistic or for `panel[...]`.

    It is (c(cash + windfall) - c(cash)) / windfall, or by default the derivative, with the stage solved
    again at each state and c a mean over any taste shocks. `people.mean(mpc(), by="age")` gives its profile.

    Args:
        consumption: a choice, or a function of the choices.
        cash: a state of the same stage, on a grid, to which the windfall is added.
        windfall: its size. A model with choices from a grid or a set needs one.
    """
    if not isinstance(consumption, str) or not isinstance(cash, str) or not isinstance(windfall, int | float):
        raise ModelError(
            '`mpc` takes two names and a number, as in `mpc("consumption", "cash", windfall=0.1)`.'
        )
    return _Propensity(consumption, cash, windfall)


class _Propensity(Query):
    def __init__(self, name: str, state: str, windfall: float):
        super().__init__(name)
        self.name, self.state, self.windfall = self.rule.arguments[0], state, windfall
        self._key, self._slot = (*self._key, state, windfall), f":mpc:{self.name}:{state}:{windfall}"

    def read(self, person: Person) -> Array:
        return person.known[self._slot]

    def prepared(
        self, node: Node, context: Context, points: Points, backend: Backend | None
    ) -> dict[str, Array]:
        grids = [name for name, space in node.layout.states.items() if space.continuous]
        if self.state not in grids:
            raise ModelError(
                f"`{self.name}` belongs to stage `{node.name}`, which has no state `{self.state}` on a grid "
                f"to add a windfall to. {suggest(self.state, grids)}"
            )
        if not self.windfall and node.layout.finite and not node.layout.intervals:
            raise JumpError(
                f"{listed(node.layout.finite)} is chosen from a grid or a set, so it moves only by jumps. "
                "Give `mpc` a `windfall` that spans several grid points."
            )
        live = jnp.ones((), bool)

        def level(place: Place, pick: Pick) -> Array:
            pick = follow(node, context, place, pick, live, room_for(points.size))
            if node.layout.tastes:
                pick = settle(node, context, place, pick, live, room_for(points.size), ("value",), True)[1]
            return variable(node, context, place, pick, self.name, points.size).astype(context.plan.dtype)

        def moved(by: Any) -> Points:
            values = points.values | {self.state: points.values[self.state] + by}
            return dataclasses.replace(
                points, values=values, index={n: i for n, i in points.index.items() if n != self.state}
            )

        # On a grid's first node nothing may be feasible, and the limit from above is what counts.
        first, second = context.space(node.layout.states[self.state]).points[:2]
        hair = jnp.where(points.values[self.state] == first, (second - first) * 1e-4, 0)
        if self.windfall:
            ends = jnp.stack([hair, hair + self.windfall])
            before, after = jax.lax.map(
                lambda by: moved(by).map(level, choose(node, context, moved(by), backend)[0]), ends
            )
            return {self._slot: (after - before) / self.windfall}
        pick = choose(node, context, moved(hair), backend)[0]
        return {
            self._slot: jax.jvp(lambda by: moved(by).map(level, pick), (hair,), (jnp.ones_like(hair),))[1]
        }
