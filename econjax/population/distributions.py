"""`distribution`: the exact mass of people on every stage's nodes."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Int

from econjax.bellman.names import refusing_derivatives
from econjax.bellman.person import n_options
from econjax.bellman.refining import refined
from econjax.bellman.replay import Replay
from econjax.bellman.size import device_memory, in_bytes
from econjax.bellman.smoothing import axes_of
from econjax.bellman.solution import Solution
from econjax.display.provenance import note_population
from econjax.display.tables import Summarised, Summary
from econjax.errors import ModelError, traced
from econjax.kernels.compiling import compiled
from econjax.model.inputs import Context, Inputs
from econjax.model.node import Node
from econjax.model.plan import Plan
from econjax.model.spaces import position_of
from econjax.numerics.tables import Coordinate
from econjax.population import profiles
from econjax.population.atoms import atoms
from econjax.population.forward import Masses, Passage, corners, passage, stray_shares, through_age
from econjax.population.initial import Initial, as_initial, check_nodes, first_stage, valid_nodes
from econjax.population.long_run import stationary
from econjax.population.queries import Query
from econjax.population.statistics import Population, Sample
from econjax.population.strays import DEFAULT_LIMIT, Stray, any_strays, raise_stray
from econjax.population.types import immortal, permanent_types


class Distribution(Summarised, Population):
    """People by stage and state, without sampling noise. See `Population` for its statistics."""

    solution: Solution
    masses: tuple[Masses, ...]
    """For each segment, each stage's mass by age and node, as a share of those born."""
    status: Int[Array, ""]
    """Zero if the distribution can be trusted. Only a traced call returns anything else."""

    @property
    def plan(self) -> Plan:
        return self.solution.plan

    def mass(self, stage: str | None = None) -> Array:
        """A stage's mass by age and state, in the order of its `states`. The default is the first stage.

        At each age it sums to the share of those born who are alive and in that stage.
        """
        name = stage or first_stage(self.plan).name
        if not any(name in masses for masses in self.masses):
            raise ModelError(f"The model has no stage `{name}` with states.")
        if not self.plan.ages:
            return self._trusted(self.masses[0][name][0])
        none = [
            jnp.zeros((len(s.positions), *self.plan.layouts[name].shape), self.plan.dtype)
            for s in self.plan.segments
        ]
        return self._trusted(
            jnp.concatenate([m.get(name, zeros) for m, zeros in zip(self.masses, none, strict=True)])
        )

    def _summary(self) -> Summary:
        return profiles.summary(self, "Distribution")

    def _sample(self, queries: tuple[Query, ...]) -> Sample:
        return atoms(self.solution, self.masses, queries)

    def _trusted(self, result: Any) -> Any:
        jumps = dict.fromkeys(name for layout in self.plan.layouts.values() for name in layout.finite)
        result *= jnp.where(self.status == 0, 1, jnp.nan).astype(result.dtype)
        return refusing_derivatives(result, self.solution.parameters, jumps)


def distribution(
    solution: Solution,
    initial: Mapping[Any, Any] | None = None,
    *,
    refine: int = 1,
    max_off_grid: float = DEFAULT_LIMIT,
) -> Distribution:
    """The distribution at every age or, in the infinite horizon, the stationary one.

    Args:
        solution: a solved model.
        initial: each state of the first stage -> a number or a `Shock`. A tuple of states takes joint
            nodes. In the infinite horizon these are the newborns who replace the dead; if nobody dies,
            only the states on which the long run depends are needed, such as permanent types.
        refine: how many cells to cut each cell of the grids into. Splitting mass between nodes adds
            variance, so a distribution needs a finer grid than a smooth policy does.
        max_off_grid: the share of the living who may leave a grid, or choose its last point, at one age.
    """
    if not isinstance(solution, Solution):
        raise ModelError(f"`distribution` takes the result of `ej.solve`, not a {type(solution).__name__}.")
    solution = refined(solution, refine)
    plan = solution.plan
    _refuse_if_too_large(plan)
    note_population(plan.ages, None)
    draws = as_initial(plan, initial, permanent_types(plan) if immortal(plan) else None)
    masses, shares, status = _distribution(solution, draws, max_off_grid)
    if not traced(status) and status.item():
        check_nodes(
            first_stage(plan),
            Inputs(plan, lax.stop_gradient(solution.parameters)).at(0),
            lax.stop_gradient(draws),
        )
        if solution.status:
            raise ModelError(
                "The solve failed under `jit` or `vmap`. Call `ej.solve` outside them to see why."
            )
        if jnp.isnan(ravel_pytree(lax.stop_gradient(masses))[0]).any():
            raise ModelError(
                "The stationary distribution was not found, because its linear system is singular or badly "
                "conditioned. People may be drifting up a grid, or some state may hardly ever change."
            )
        raise_stray(plan, shares, max_off_grid)
    return Distribution(solution, masses, status)


def _refuse_if_too_large(plan: Plan) -> None:
    def size(node: Node) -> int:
        grids = (
            sum(s.continuous for s in m.target.states.values())
            for n in node.family()
            for m in n.moves
            if m.target
        )
        return (
            math.prod(node.layout.shape) * n_options(node) * node.outcomes * 2 ** max(grids, default=0) * 24
        )

    largest = max((node for segment in plan.segments for node in segment.nodes.values()), key=size)
    if size(largest) > 2**28 and size(largest) > device_memory():
        raise ModelError(
            f"The distribution is too large: moving people through stage `{largest.name}` needs about "
            f"{in_bytes(size(largest))}. Shrink its grids, draw its shocks in separate stages, or use "
            "`simulate`."
        )


def born(stage: Node, context: Context, initial: Initial, alive: Array) -> tuple[Array, Array]:
    """The mass of newborns on a stage's nodes, and the share who start with no feasible choice.

    A state that `initial` leaves out gets an axis of length 1.
    """
    states = stage.layout.states
    axes, order = dict(zip(states, axes_of(stage.layout, context), strict=True)), list(states)
    mass = on_nodes = jnp.ones((1,) * len(states), context.plan.dtype)
    for names, draw in initial.items():
        inside = sorted(names, key=order.index)

        def spread(
            row: Array, names: tuple[str, ...] = names, inside: list[str] = inside
        ) -> tuple[Array, Array]:
            values = dict(zip(names, row, strict=True))
            point = [
                Coordinate(values[n], None if axes[n] else position_of(context.space(states[n]), values[n]))
                for n in inside
            ]
            around = corners([axes[n] for n in inside], [states[n].size for n in inside], point)
            return jnp.array([node for node, _ in around]), jnp.array([weight for _, weight in around])

        nodes, weights = jax.vmap(spread)(draw.nodes)
        sizes = [space.size if name in names else 1 for name, space in states.items()]
        odds, empty = (
            draw.probabilities[:, None] / draw.probabilities.sum(),
            jnp.zeros(math.prod(sizes), mass.dtype),
        )
        mass *= empty.at[nodes].add(odds * weights).reshape(sizes)
        on_nodes *= empty.at[nodes].add(odds * (weights == 1)).reshape(sizes)
    free = [k for k, name in enumerate(states) if not any(name in names for names in initial)]
    return mass, jnp.where(alive.any(free, keepdims=True), 0, on_nodes).sum()


def passages_at(replay: Replay, segment: int, position: Any) -> dict[str, Passage]:
    """How every stage moves people at one age."""
    solved = replay.solved(segment, position)
    return {
        name: passage(node, replay.context(segment, position, node), solved[name])
        for name, node in replay.plan.segments[segment].nodes.items()
    }


@compiled()
def _distribution(
    solution: Solution, initial: Initial, limit: float
) -> tuple[tuple[Masses, ...], dict[Stray, Array], Array]:
    plan, replay, stage = solution.plan, Replay(solution), first_stage(solution.plan)
    context, alive = replay.inputs.at(0), replay.solved(0, 0)[stage.name].tables["value"].values > -jnp.inf
    newborn, stuck = born(stage, context, initial, alive)
    if plan.ages:
        masses, shares = _by_age(replay, {stage.name: newborn})
    else:
        given = {name for names in initial for name in names}
        within, shares = stationary(context, passages_at(replay, 0, 0), newborn, alive, given)
        masses, shares = jax.tree.map(lambda x: x[None], ((within,), shares))
    key = Stray(stage.name, "stuck", "")
    shares[key] = shares[key].at[0].max(lax.stop_gradient(stuck))
    valid = jnp.array([True, *(v.all() for v in valid_nodes(stage, context, initial).values())]).all()
    return masses, shares, ((solution.status != 0) | ~valid | any_strays(shares, limit)).astype(jnp.int32)


def _by_age(replay: Replay, entering: Masses) -> tuple[tuple[Masses, ...], dict[Stray, Array]]:
    plan, masses = replay.plan, []
    shares: dict[Stray, Array] = {}
    for k, segment in enumerate(plan.segments):

        @functools.partial(jax.checkpoint, prevent_cse=False)
        def age(
            entering: Masses, position: Array, k: int = k
        ) -> tuple[Masses, tuple[Masses, dict[Stray, Array]]]:
            passages = passages_at(replay, k, position)
            here = {name: mass for name, mass in entering.items() if name in plan.segments[k].nodes}
            within, leaving = through_age(plan.segments[k], passages, here)
            following = {name: leaving.get(name, jnp.zeros_like(mass)) for name, mass in entering.items()}
            return following, (within, stray_shares(passages, within, here))

        empty = {name: jnp.zeros(plan.layouts[name].shape, plan.dtype) for name in segment.entries}
        entering, (within, strayed) = lax.scan(age, empty | entering, jnp.array(segment.positions))
        masses.append(within)
        for stray, share in strayed.items():
            every = shares.get(stray, jnp.zeros(plan.n_ages, share.dtype))
            shares[stray] = every.at[segment.positions.start : segment.positions.stop].set(share)
    return tuple(masses), shares
