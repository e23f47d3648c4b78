"""Simulating one chunk of people from their start to the last age."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int, UInt32

from econjax.bellman.names import refusing
from econjax.bellman.replay import Replay
from econjax.bellman.solution import Solution
from econjax.errors import listed
from econjax.kernels.backends import Backend
from econjax.kernels.compiling import compiled
from econjax.model.inputs import Context
from econjax.model.node import Node
from econjax.model.scope import Place
from econjax.numerics.devices import Devices, keep_split, split_over
from econjax.population.atoms import lineage
from econjax.population.chance import Luck
from econjax.population.lives import ABSENT, Cohort, Decision, Walk, stage_number, vacant
from econjax.population.panels import Record
from econjax.population.policies import Policy, decide
from econjax.population.starts import Start, entrance, starting
from econjax.population.strays import Stray

LIVING = Stray("", "living", "")
"""The key under which the living are counted beside those who stray."""


class World(NamedTuple):
    """All that every chunk of people reads."""

    solution: Solution
    policies: tuple[dict[str, Policy], ...]
    start: Start
    seeds: UInt32[Array, "periods 2"]
    n: int


class _Life(Walk):
    def __init__(self, replay: Replay, segment: int, position: Array, luck: Luck, world: World):
        super().__init__(replay, segment, position, luck)
        row = position - self.plan.segments[segment].positions[0]
        self.policies: dict[str, Policy] = jax.tree.map(lambda x: x[row], world.policies[segment])
        self.backend: Backend | None = world.solution.backend
        self.decisions: dict[str, Decision] = {}

    def decision(self, node: Node, context: Context, place: Place, here: Array) -> Decision:
        ahead = functools.partial(self.replay.context, self.segment, self.position, lineage(node)[0])
        pick = decide(node, ahead, self.policies.get(node.key), place, here, self.backend)
        decision = self.tasted(node, context, place, here, pick)
        if node.layout.choices:
            self.decisions[node.key] = decision
        return decision


@compiled(0)
def live(
    devices: Devices | None, world: World, numbers: Int[Array, " people"]
) -> tuple[tuple[tuple[Record, ...], Array], dict[Stray, Array]]:
    """Some people's records and numbers, and by age how many are alive and how many stray in each way."""
    numbers = keep_split(devices, numbers[None], 1)
    records, counts = split_over(devices, _lives, (numbers,), (world,), 1)
    if jumps := dict.fromkeys(
        name for s in world.solution.plan.layouts.values() for name in s.finite | s.tastes
    ):
        records = refusing(
            records,
            (world.solution.parameters, world.start),
            f"Simulated people jump from one value of {listed(jumps)} to another as the parameters move, so "
            "a derivative would miss the change. Use `distribution` with taste shocks, or a method without "
            "derivatives.",
        )
    return (records, numbers), keep_split(
        devices, {stray: count.sum(1) for stray, count in counts.items()}, None
    )


def _lives(numbers: Array, world: World) -> tuple[tuple[Record, ...], dict[Stray, Array]]:
    plan, replay, people = world.solution.plan, Replay(world.solution), numbers[0]
    start, real, periods = world.start.of(people), people < world.n, len(world.seeds)
    replaced = not plan.ages and plan.model.survival.constant != 1

    def join(k: int, cohort: Cohort, period: Array, who: Array) -> tuple[Cohort, dict[Stray, Array]]:
        stage, context = entrance(plan.segments[k]), replay.inputs.at(period * bool(plan.ages))
        states, valid = starting(stage, context, start, Luck(world.seeds[period], people))
        strays = {Stray(stage.name, "start", name): who & ~x for name, x in valid.items()}
        return cohort.joined(plan, stage.name, who, states), strays

    @functools.partial(jax.checkpoint, prevent_cse=False, static_argnums=0)
    def age(k: int, cohort: Cohort, period: Array) -> tuple[Cohort, tuple[Record, dict[Stray, Array]]]:
        strays: dict[Stray, Array] = {}
        if joining := replaced or start.positions is not None:
            new = real & (cohort.stage == ABSENT if replaced else start.positions == period)
            cohort, strays = join(k, cohort, period, new)
        life = _Life(replay, k, period * bool(plan.ages), Luck(world.seeds[period], people), world)
        following = life.through(cohort)
        kept = Cohort(cohort.stage, {n: x for n, x in cohort.states.items() if n in plan.segments[k].nodes})
        record = Record(kept, life.decisions, new if joining and replaced else None)
        return following, (record, _counted(strays | life.strays, cohort.stage != ABSENT))

    cohort = Cohort(
        jnp.full(people.shape, ABSENT, stage_number(plan, entrance(plan.segments[0]).name).dtype), {}
    )
    records, counts = [], {}
    for k, segment in enumerate(plan.segments):
        first, context = segment.positions[0], replay.inputs.at(segment.positions[0])
        arriving = plan.segments[k - 1].entries if k else ()
        entries = dict.fromkeys([entrance(segment).name, *arriving, *segment.entries])
        cohort = Cohort(
            cohort.stage,
            {n: cohort.states.get(n) or vacant(plan.layouts[n], context, len(people)) for n in entries},
        )
        if not k and not replaced and start.positions is None:
            cohort, strays = join(0, cohort, jnp.asarray(0), real)
            counts = {s: jnp.pad(x.sum(dtype=jnp.int32)[None], (0, periods - 1)) for s, x in strays.items()}
        steps = jnp.array(segment.positions) if plan.ages else jnp.arange(periods)
        cohort, (record, counted) = lax.scan(functools.partial(age, k), cohort, steps)
        records.append(record)
        for stray, count in counted.items():
            # Padding, as a scatter into the whole array crashes the partitioner of JAX 0.11.
            counts[stray] = counts.get(stray, 0) + jnp.pad(count, (first, periods - first - len(steps)))
    return tuple(records), {stray: count[:, None] for stray, count in counts.items()}


def _counted(strays: dict[Stray, Array], living: Array) -> dict[Stray, Array]:
    """How many are alive, and how many stray. Mostly nobody does, which takes one pass to see."""
    counts, names = {LIVING: living.sum(dtype=jnp.int32)}, list(strays)
    for some in (names[k : k + 31] for k in range(0, len(names), 31)):
        bits, places = (
            sum(strays[s].astype(jnp.int32) << k for k, s in enumerate(some)),
            np.arange(len(some), dtype=np.int32),
        )
        found = lax.cond(
            jnp.max(bits) > 0,
            lambda bits, places: ((bits >> places[:, None]) & 1).sum(1, dtype=jnp.int32),
            lambda _, places: 0 * places,
            bits,
            places,
        )
        counts |= dict(zip(some, found, strict=True))
    return counts
