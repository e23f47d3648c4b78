"""The finite horizon: a scan over the ages of each segment."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from econjax.bellman.settings import Settings, compiled_solve
from econjax.bellman.smoothing import Tables, curvature_of
from econjax.bellman.sweep import Solved, blank_tables, recomputed, sweep
from econjax.display.progress import progress
from econjax.model.inputs import Inputs
from econjax.model.parameters import Parameters
from econjax.model.plan import Plan, Segment

History = tuple[dict[str, Solved], ...]
"""For each segment, every stage's results with a first axis over the segment's ages."""


def _ages(
    settings: Settings,
    segment: Segment,
    inputs: Inputs,
    curvature: Array | None,
    positions: Array,
    later: Tables,
) -> dict[str, Solved]:
    @recomputed
    def age(later: Tables, position: Array) -> tuple[Tables, dict[str, Solved]]:
        solved = sweep(
            segment, inputs.at(position), later, curvature, settings.backend, devices=settings.devices
        )
        # A stage that is missing here belongs to the next segment, so this is the segment's only age.
        return {name: solved[name].tables if name in solved else later[name] for name in later}, solved

    return lax.scan(age, later, positions, reverse=True)[1]


def _after(plan: Plan, segment: Segment, following: dict[str, Solved] | None) -> Tables:
    if following is None:
        return blank_tables(plan, segment.entries)
    return {name: jax.tree.map(lambda x: x[0], following[name].tables) for name in segment.entries}


def backward(settings: Settings, parameters: Parameters) -> History:
    """Solve every age."""
    history: History = ()
    inputs = Inputs(settings.plan, parameters)
    curvature = curvature_of(inputs)
    for segment in reversed(inputs.plan.segments):
        later = _after(inputs.plan, segment, history[0] if history else None)
        history = (_ages(settings, segment, inputs, curvature, jnp.array(segment.positions), later), *history)
    return history


@compiled_solve(0, 1)
def _one_age(
    settings: Settings,
    segment: Segment,
    parameters: Parameters,
    position: Array,
    later: Tables,
) -> dict[str, Solved]:
    inputs = Inputs(settings.plan, parameters)
    return _ages(settings, segment, inputs, curvature_of(inputs), position[None], later)


def backward_in_steps(settings: Settings, parameters: Parameters) -> History:
    """`backward` as a loop on the host, which shows progress and stops on Ctrl-C."""
    history: History = ()
    plan, following = settings.plan, None
    with progress(plan.n_ages, "solving") as bar:
        for segment in reversed(plan.segments):
            ages = []
            for position in reversed(segment.positions):
                later = _after(plan, segment, following)
                following = jax.block_until_ready(
                    _one_age(settings, segment, parameters, jnp.asarray(position), later)
                )
                ages.append(following)
                bar.update()
            history = (jax.tree.map(lambda *x: jnp.concatenate(x), *reversed(ages)), *history)
    return history
