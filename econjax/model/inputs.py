"""The numbers that a model reads at each age."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from econjax.model import spaces
from econjax.model.parameters import Parameters
from econjax.model.plan import Plan
from econjax.model.spaces import Space


class Context(eqx.Module):
    """Everything that the rules of one age read, apart from a person's own variables."""

    plan: Plan = eqx.field(static=True)
    params: dict[str, Array]
    """The parameters at this age, and `age` itself."""
    spaces: dict[str, Any]
    next_spaces: dict[str, Any]
    last: Bool[Array, ""] | None
    tables: dict[str, dict[str, Any]]
    """For each move, an interpolant of each variable that the following stage tabulates."""
    rough: bool = eqx.field(static=True, default=False)
    """Whether derivatives may leave out how splines adapt at a grid's low end, as Newton's steps may."""

    def space(self, space: Space, next_age: bool = False) -> Any:
        return (self.next_spaces if next_age and space.positions else self.spaces)[space.key]


class Inputs(eqx.Module):
    """A model's parameters, with its grids and processes built for every age."""

    plan: Plan = eqx.field(static=True)
    parameters: Parameters
    spaces: dict[str, Any]

    def __init__(self, plan: Plan, parameters: Parameters):
        self.plan, self.parameters = plan, jax.tree.map(jnp.asarray, parameters)
        functions = dict(plan.model.functions)

        def build(space: Space, position: Any) -> Any:
            known = _params_at(plan, self.parameters, position)
            return spaces.cast(spaces.evaluate(space.rule, functions, known), plan.dtype)

        self.spaces = {
            space.key: jax.vmap(build, (None, 0))(space, jnp.array(space.positions))
            if space.positions
            else build(space, 0)
            for space in plan.spaces
        }

    @property
    def sound(self) -> Bool[Array, ""]:
        """Whether every grid and process that depends on the parameters is valid."""
        built = [self.spaces[space.key] for space in self.plan.spaces if space.rule.constant is None]
        return jnp.all(jnp.array([True, *map(spaces.sound, built)]))

    def at(self, position: Int[Array, ""] | int) -> Context:
        """The context of one age."""
        plan = self.plan
        params = _params_at(plan, self.parameters, position)
        moving = [space for space in plan.spaces if space.positions]
        return Context(
            plan,
            params,
            self.spaces | {space.key: self._space_at(space, position) for space in moving},
            {space.key: self._space_at(space, position + 1) for space in moving},
            jnp.asarray(position == plan.n_ages - 1) if plan.ages else None,
            {},
        )

    def _space_at(self, space: Space, position: Any) -> Any:
        assert space.positions is not None
        rows = np.searchsorted(space.positions, np.arange(self.plan.n_ages + 1)).clip(
            max=len(space.positions) - 1
        )
        return jax.tree.map(lambda x: x[jnp.asarray(rows)[position]], self.spaces[space.key])


def _params_at(plan: Plan, parameters: Parameters, position: Any) -> dict[str, Array]:
    params = parameters.shared | {name: values[position] for name, values in parameters.by_age.items()}
    return params | {"age": jnp.array(plan.ages)[position]} if plan.ages else params
