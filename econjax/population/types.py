"""Types: what people who live for ever never stop being."""

from collections.abc import Container
from typing import Any

import jax.numpy as jnp
from jax import lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Int

from econjax.kernels.indices import strides
from econjax.model.inputs import Context
from econjax.model.plan import Plan
from econjax.numerics.grids import Discrete
from econjax.numerics.processes import Markov
from econjax.numerics.tables import mixed
from econjax.population.forward import Masses
from econjax.population.initial import first_stage


def immortal(plan: Plan) -> bool:
    """Whether people live for ever, so that nobody is born."""
    return not plan.ages and plan.model.survival.constant == 1


def permanent_types(plan: Plan) -> list[str]:
    """The discrete states that every stage hands on unchanged."""
    states = first_stage(plan).layout.states
    moves = [(node, move) for node in plan.nodes() for move in node.moves if move.target and not move.child]
    return [
        name
        for name, space in states.items()
        if isinstance(space.like, Discrete)
        and all(
            name in m.sources and name not in m.mixed and node.original(m.sources[name]) == name
            for node, m in moves
        )
        and not any(name in layout.choices for layout in plan.layouts.values())
    ]


class Types:
    """The permanent states, and the blocks of each `given` Markov state that its chain never links."""

    def __init__(self, context: Context, given: Container[str]):
        plan = context.plan
        self.layouts, self.states = plan.layouts, first_stage(plan).layout.states
        self.permanent = permanent_types(plan)
        self.blocks: dict[str, Int[Array, " values"]] = {}
        for name, space in self.states.items() if immortal(plan) else ():
            if name in self.permanent:
                self.blocks[name] = jnp.arange(space.size)
            elif name in given and isinstance(space.like, Markov) and _moves_by_chain(plan, name):
                self.blocks[name] = _blocks(context.space(space).transition)

    def totals(self, masses: Masses) -> Array:
        """For each node of the first stage, the mass of its type in all stages. Other axes have length 1."""
        total: Any = sum(jnp.einsum(m, range(m.ndim), self._axes(stage)) for stage, m in masses.items())
        for k, (name, block) in enumerate(self.blocks.items()):
            if name not in self.permanent:
                total = mixed((block[:, None] == block).astype(total.dtype), total, k)
        return jnp.reshape(total, [s.size if name in self.blocks else 1 for name, s in self.states.items()])

    def numbers(self, masses: Masses) -> Int[Array, " nodes"]:
        """A number for the type of each of the flattened `masses`. It is below their count."""
        sizes = [len(block) for block in self.blocks.values()]

        def number(stage: str, shape: tuple[int, ...]) -> Array:
            parts = zip(self.blocks.values(), strides(sizes), self._axes(stage), strict=True)
            return sum((lax.broadcast_in_dim(b * s, shape, (k,)) for b, s, k in parts), jnp.zeros(shape, int))

        return ravel_pytree({stage: number(stage, m.shape) for stage, m in masses.items()})[0]

    def _axes(self, stage: str) -> list[int]:
        return [list(self.layouts[stage].states).index(name) for name in self.blocks]


def _moves_by_chain(plan: Plan, name: str) -> bool:
    held = all(name in plan.layouts[stage].states for stage in plan.segments[0].entries)
    return held and not any(name in (*layout.stage.next, *layout.choices) for layout in plan.layouts.values())


def _blocks(transition: Float[Array, "n n"]) -> Int[Array, " n"]:
    """For each value of a chain, the first one that moves in either direction link it to."""
    linked, own = transition + transition.T > 0, jnp.arange(len(transition))

    def lower(state: tuple[Array, Array]) -> tuple[Array, Array]:
        first = jnp.where(linked, state[0], state[0][:, None]).min(1)
        return first, (first != state[0]).any()

    return lax.while_loop(lambda state: state[1], lower, (own, jnp.ones((), bool)))[0]
