"""`simulate`: people drawn at random, as a panel or as statistics alone."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from econjax.bellman.person import n_options
from econjax.bellman.size import device_memory, in_bytes
from econjax.bellman.solution import Solution
from econjax.display.provenance import note_population
from econjax.errors import ModelError, traced
from econjax.kernels.backends import on_cpu
from econjax.kernels.compiling import compiled
from econjax.model.inputs import Inputs
from econjax.model.plan import Plan
from econjax.numerics.devices import as_devices
from econjax.population import streaming
from econjax.population.chance import as_key, seeds
from econjax.population.chunks import Chunks
from econjax.population.cohorts import LIVING, World, live
from econjax.population.initial import check_nodes, first_stage, valid_nodes
from econjax.population.panels import Panel
from econjax.population.policies import policies
from econjax.population.starts import Start, as_start, entrance
from econjax.population.statistics import Histories, Request
from econjax.population.strays import DEFAULT_LIMIT, Stray, any_strays, raise_stray, sampled_shares


def simulate(
    solution: Solution,
    n: int | None = None,
    *,
    key: Any,
    initial: Any = None,
    periods: int | None = None,
    statistics: Callable[[Histories], Any] | None = None,
    devices: Any = None,
    chunk: int | None = None,
    tolerance: float = 1e-3,
    max_off_grid: float = DEFAULT_LIMIT,
) -> Any:
    """A `Panel` of `n` people, or with `statistics` only that function's result.

    Args:
        solution: a solved model.
        n: the number of people. With a table in `initial` it defaults to one for each row; more people take
            the rows in turn.
        key: a JAX random key or a seed. Person i has the same luck whatever `n`, `chunk` and `devices` are.
        initial: as for `distribution`, or a DataFrame or a dictionary of arrays with a row for each person.
            A column `age` lets people join at different ages. If nobody dies in the infinite horizon, giving
            only the permanent types starts people in the stationary distribution.
        periods: for the infinite horizon, how many to simulate. Newborns from `initial` replace the dead.
        statistics: a function of the people, such as `lambda people: people.mean("cash")`. They are then
            never held all at once. Quantiles, Gini coefficients and Lorenz curves come from a histogram.
        devices: a list of devices, or a `Mesh`, to spread people over.
        chunk: the most people that a device simulates at once.
        tolerance: a continuous choice is interpolated where its estimated relative error is below this, and
            solved again elsewhere. With 0, every choice is solved again.
        max_off_grid: the share of the living who may leave a grid, or choose its last point, at one age.
    """
    if not isinstance(solution, Solution):
        raise ModelError(f"`simulate` takes the result of `ej.solve`, not a {type(solution).__name__}.")
    if statistics is not None and not callable(statistics):
        raise ModelError('`statistics` takes a function, such as `lambda people: people.mean("cash")`.')
    if not traced(tolerance) and not tolerance >= 0:
        raise ModelError(f"`tolerance` is a relative error of 0 or more, not {tolerance}.")
    plan, key, spread = solution.plan, as_key(key), as_devices(devices)
    ages, start = _ages(plan, periods), as_start(solution, initial, max_off_grid)
    n = _people(n, start)
    size = _bytes_per_person(plan, len(ages))
    most = max(streaming.PILOT, min(2**14, 2**25 // size) if on_cpu() else 2**28 // size)
    chunks = Chunks.of(n, chunk, most, spread, worth_a_core=2**12)
    if statistics is None:
        _refuse_if_too_large(chunks, size)
    note_population(plan.ages, n)
    tables, luck = _tables(solution, key, tolerance * 1.0, len(ages))
    world = World(solution, tables, start, luck, n)
    if statistics is not None:
        return _streamed(world, chunks, ages, statistics, max_off_grid)
    (records, numbers), counts = chunks.run(functools.partial(live, spread, world), 1, "simulating", world)
    return Panel(solution, records, numbers, world.seeds, _checked(world, counts, max_off_grid), n, spread)


def _ages(plan: Plan, periods: int | None) -> tuple[int, ...]:
    if plan.ages and periods is not None:
        raise ModelError("The model has `ages`, which set how long people live. Leave `periods` out.")
    if not plan.ages and (not isinstance(periods, int | np.integer) or periods < 1):
        raise ModelError(
            f"The horizon is infinite, so give a whole number of `periods` to simulate, not {periods}."
        )
    return plan.ages or tuple(range(periods or 0))


def _people(n: Any, start: Start) -> int:
    n = start.rows if n is None else n
    if not isinstance(n, int | float | np.number) or not 1 <= n < np.inf or n != int(n):
        raise ModelError(
            f"`n`, the number of people, must be a whole number of at least 1 and not traced, not {n}."
        )
    if n < (start.rows or 0):
        raise ModelError(
            f"`initial` has {start.rows:,} rows, but `n` is {n:,}. Leave `n` out, or pass fewer rows."
        )
    return int(n)


def _bytes_per_person(plan: Plan, periods: int) -> int:
    real, total = plan.dtype.itemsize, 0
    for segment in plan.segments:
        entries = {entrance(segment).name, *segment.entries} & segment.nodes.keys()
        states = sum(
            real if s.continuous else 4 for name in entries for s in plan.layouts[name].states.values()
        )
        choices = sum(
            n_options(node) * (real * len(node.layout.intervals) + (1 if node.alternatives < 128 else 4))
            + 4 * bool(node.layout.tastes)
            for node in segment.family()
            if node.layout.choices
        )
        total += (len(segment.positions) if plan.ages else periods) * (1 + states + choices)
    return total


def _refuse_if_too_large(chunks: Chunks, size: int) -> None:
    needed, available = size * chunks.size * chunks.steps, device_memory()
    if needed > 0.8 * available:
        raise ModelError(
            f"A panel of {chunks.n:,} people is too large: it needs {in_bytes(needed)} on a device that has "
            f"{in_bytes(available)}. Stream them instead, as in "
            '`simulate(..., statistics=lambda people: people.mean("name"))`, or spread them over more '
            "`devices`."
        )


@compiled(3)
def _tables(solution: Solution, key: Any, tolerance: float, periods: int) -> tuple[Any, Array]:
    return policies(solution, tolerance), seeds(key, periods)


def _streamed(
    world: World, chunks: Chunks, ages: tuple[int, ...], statistics: Callable[[Histories], Any], limit: float
) -> Any:
    solution = world.solution
    tallies = streaming.wanted(statistics, solution, ages)

    def some(numbers: Array) -> tuple[Panel, dict[Stray, Array]]:
        (records, own), counts = live(chunks.devices, world, numbers)
        return Panel(
            solution, records, own, world.seeds, solution.status, len(numbers), chunks.devices
        ), counts

    scales = streaming.scales(some(chunks.rows(0))[0], tallies)

    def work(numbers: Array) -> tuple[None, Any]:
        panel, counts = some(numbers)
        return None, (streaming.sums(panel, tallies, scales), counts)

    sums, counts = chunks.run(work, 1, "simulating", world)[1]
    status, found = (
        _checked(world, counts, limit),
        dict(zip(tallies, zip(scales, sums, strict=True), strict=True)),
    )

    def answer(request: Request, extra: tuple[Array, ...]) -> Array:
        if (tally := streaming.Tally.of(request, extra)) not in found:
            raise ModelError(
                "`statistics` is called once to see what it needs and once for the result, and asked for "
                "something new the second time. A condition or weight cannot use another statistic: "
                "simulate twice with one key."
            )
        return jnp.where(status == 0, streaming.answer(solution, request, extra, *found[tally]), jnp.nan)

    return statistics(streaming.Streamed(solution, ages, answer))


@compiled()
def _status(solution: Solution, start: Start, counts: dict[Stray, Array], limit: float) -> tuple[Array, Any]:
    plan = solution.plan
    shares = sampled_shares({s: x for s, x in counts.items() if s != LIVING}, counts[LIVING], limit)
    valid = valid_nodes(first_stage(plan), Inputs(plan, solution.parameters).at(0), start.draws).values()
    failures = [solution.status != 0, any_strays(shares, limit), *(~x.all() for x in valid)]
    return jnp.array(failures).any().astype(jnp.int32), shares


def _checked(world: World, counts: dict[Stray, Array], limit: float) -> Array:
    """The status of a simulation. A concrete one that failed raises instead."""
    solution, start = (
        lax.stop_gradient((world.solution, world.start)) if traced(world) else (world.solution, world.start)
    )
    status, shares = _status(solution, start, counts, limit)
    if not traced(status) and status.item():
        if solution.status:
            raise ModelError(
                "The solve failed under `jit` or `vmap`. Call `ej.solve` outside them to see why."
            )
        check_nodes(first_stage(solution.plan), Inputs(solution.plan, solution.parameters).at(0), start.draws)
        raise_stray(solution.plan, shares, limit)
    return status
