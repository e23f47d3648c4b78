"""Solutions and distributions in a file: each stage's values, slopes, choices and mass, by name."""

import json
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

from econjax.bellman.floors import floor_axis
from econjax.bellman.labelling import add_axis, labelled, nodes_of, over_ages
from econjax.bellman.person import NO_CHOICE, Pick
from econjax.bellman.refining import finer_plan
from econjax.bellman.solution import Solution
from econjax.bellman.sweep import Solved, sloped_states
from econjax.errors import ModelError
from econjax.files.archive import Groups, inside, under
from econjax.files.identity import OtherModel, check_identity, write_identity
from econjax.files.parameters import as_given, read_parameters, write_parameters
from econjax.model.layout import Layout
from econjax.model.model import Model
from econjax.model.parameters import Parameters
from econjax.model.plan import Plan, Segment, prepare
from econjax.numerics.fixed_point import CONVERGED, Convergence
from econjax.numerics.peaks import Peak
from econjax.numerics.tables import Floor, Table
from econjax.population.distributions import Distribution
from econjax.population.forward import Masses

TRUSTED: Any = np.int32(0)
"""The `status` of whatever is loaded, because nothing else is saved."""


def write_solution(solution: Solution) -> Groups:
    return {(): solution.to_xarray()} | write_stages(solution)


def write_distribution(people: Distribution) -> Groups:
    masses = [{stage: {"mass": np.asarray(x)} for stage, x in within.items()} for within in people.masses]
    return {(): labelled(people.solution, masses)} | write_stages(people.solution, people.masses)


def read_solution(groups: Groups, model: Model) -> Solution:
    params, settings = read_parameters(inside(groups, "parameters")), groups["stages",].attrs
    adopt_searches(groups, model)
    try:
        plan, parameters = prepare(model, params, settings["dtype"])
    except ModelError as error:
        raise OtherModel(f"it cannot take the saved parameters. {error}") from None
    plan = plan if settings["refine"] == 1 else finer_plan(plan, parameters, int(settings["refine"]))
    return read_stages(groups, plan, parameters)


def read_distribution(groups: Groups, model: Model) -> Distribution:
    solution = read_solution(groups, model)
    return Distribution(solution, read_masses(groups, solution.plan), solution.status)


def adopt_searches(groups: Groups, model: Model) -> None:
    """Tell `model` at which stages EGM was found not to hold, so that it is not used to read the solution."""
    known, saved = (
        model.memo.get("searched", frozenset()),
        set(json.loads(groups["stages",].attrs["searched"])),
    )
    if saved - known:
        model.memo.update(searched=known | saved, plans={})


def write_stages(solution: Solution, masses: tuple[Masses, ...] | None = None) -> Groups:
    """All that `read_stages` and `read_masses` need."""
    plan, nodes, report = solution.plan, nodes_of(solution), solution.convergence
    history = jax.tree.map(lambda x: np.asarray(x) if plan.ages else np.asarray(x)[None], solution.history)
    settings = {
        "dtype": plan.dtype.name,
        "refine": plan.memo.get("refine", 1),
        "searched": json.dumps(sorted(plan.searched)),
    }
    groups = under(write_parameters(as_given(solution.parameters, plan.ages)), "parameters") | {
        ("checks",): write_identity(plan, solution.parameters),
        ("stages",): xr.Dataset(attrs=settings),
    }
    if report:
        groups["convergence",] = xr.Dataset({name: np.asarray(getattr(report, name)) for name in _REPORTED})
    for stage in dict.fromkeys(stage for solved in history for stage in solved):
        layout, dataset = (
            plan.layouts[stage],
            xr.Dataset(coords={"age": list(plan.ages)} if plan.ages else {}),
        )
        dims = [
            add_axis(dataset, plan, f"{stage}.{name}", space, nodes[space.key])
            for name, space in (layout.states | layout.tastes).items()
        ]
        blocks = [_variables(layout, solved[stage]) if stage in solved else {} for solved in history]
        for block, within in zip(blocks, masses or (), strict=False):
            block |= {"people.mass": np.asarray(within[stage])} if stage in within else {}
        for name, x in over_ages(blocks, [len(s.positions) for s in plan.segments], whole=False).items():
            dataset[name] = (["age", *dims][: x.ndim], x) if plan.ages else (dims[: x.ndim - 1], x[0])
        groups["stages", stage] = dataset
    return groups


_FLOOR_NAMES = {"pole": "floor", "cliff": "cliff"}
_REPORTED = ("steps", "residual", "error", "discount")


def _variables(layout: Layout, solved: Solved) -> dict[str, Any]:
    pick = solved.pick
    variables: dict[str, Any] = {}
    for name, table in solved.tables.items():
        slopes = zip(layout.states, table.slopes, strict=False)
        variables |= {name: table.values} | {f"{name}.slope.{s}": x for s, x in slopes if x is not None}
        for kind, heights in table.floor._asdict().items() if table.floor else ():
            variables[f"{name}.{_FLOOR_NAMES[kind]}"] = np.broadcast_to(heights, table.values.shape)
    chosen = choice_variables(layout, pick.index, tuple(peak.share for peak in pick.peaks))
    for name, peak in zip(layout.intervals, pick.peaks, strict=True):
        chosen |= {f"{name}.edge_gap": peak.gap, f"{name}.kind": peak.kind}
    chosen |= {} if pick.probabilities is None else {"choice.probability": pick.probabilities}
    return variables | {name: by_option(layout, x) for name, x in chosen.items()}


def choice_variables(layout: Layout, index: Any, shares: tuple[Any, ...]) -> dict[str, Any]:
    """A decision by name: whether there is one, and where each choice lies in its space."""
    sizes = [space.size for space in layout.finite.values()]
    positions = np.unravel_index(np.maximum(index, 0), sizes) if sizes else ()
    return {
        "choice.exists": np.asarray(index) >= 0,
        **{f"{name}.position": x.astype(np.int32) for name, x in zip(layout.finite, positions, strict=True)},
        **{f"{name}.share": x for name, x in zip(layout.intervals, shares, strict=True)},
    }


def flat_choice(layout: Layout, variables: Mapping[str, Any]) -> Any:
    """The `index` that `choice_variables` was given."""
    flat = np.int32(0)
    for name, space in layout.finite.items():
        flat = flat * space.size + variables[f"{name}.position"]
    return np.where(variables["choice.exists"], flat, NO_CHOICE).astype(np.int32)


def by_option(layout: Layout, x: Any) -> Any:
    """`x` with an axis for each choice that has taste shocks, in place of a last axis over their options."""
    return x.reshape(*x.shape[:-1], *(space.size for space in layout.tastes.values())) if layout.tastes else x


def flat_options(layout: Layout, x: Any) -> Any:
    """The inverse of `by_option`."""
    return x.reshape(*x.shape[: -len(layout.tastes)], -1) if layout.tastes else x


def during(plan: Plan, segment: Segment, dataset: xr.Dataset) -> dict[str, Any]:
    """A data set's variables at the ages of a segment."""
    ages = slice(segment.positions.start, segment.positions.stop) if plan.ages else ...
    return {str(name): x.values[ages] for name, x in dataset.items()}


def read_stages(groups: Groups, plan: Plan, parameters: Parameters) -> Solution:
    """The solution that `write_stages` was given, if `plan` is of the same model."""
    check_identity(groups["checks",], plan, parameters)
    history = tuple(
        {
            stage: _solved(plan, stage, during(plan, segment, groups["stages", stage]))
            for stage in segment.nodes
        }
        for segment in plan.segments
    )
    report = (
        None
        if plan.ages
        else Convergence(
            jnp.int32(CONVERGED), **{n: jnp.asarray(groups["convergence",][n].values) for n in _REPORTED}
        )
    )
    return jax.tree.map(jnp.asarray, Solution(plan, None, parameters, history, report, TRUSTED))


def _solved(plan: Plan, stage: str, variables: dict[str, Any]) -> Solved:
    layout, sloped, axis = plan.layouts[stage], sloped_states(plan, stage), floor_axis(plan, stage)
    floor = None
    if axis is not None:
        unknown = Floor.unknown(np.zeros_like(variables["value"]))._asdict()
        heights: Any = (variables.get(f"value.{_FLOOR_NAMES[kind]}", x) for kind, x in unknown.items())
        floor = Floor(*(x.take(np.array([0]), axis - len(layout.states)) for x in heights))
    tables = {
        name: Table(
            variables[name],
            tuple(variables[f"{name}.slope.{s}"] if s in sloped else None for s in layout.states if sloped),
            floor if name == "value" else None,
        )
        for name in plan.channels[stage]
    }
    peaks = (
        Peak(*(variables[f"{name}.{part}"] for part in ("share", "edge_gap", "kind")))
        for name in layout.intervals
    )
    pick = Pick(flat_choice(layout, variables), tuple(peaks), variables.get("choice.probability"))
    faults = jnp.zeros((*variables["value"].shape[: bool(plan.ages)], 2), np.int32)
    return Solved(tables, jax.tree.map(lambda x: flat_options(layout, x), pick), faults)


def read_masses(groups: Groups, plan: Plan) -> tuple[Masses, ...]:
    def mass(segment: Segment, stage: str) -> jax.Array:
        values = during(plan, segment, groups["stages", stage])["people.mass"]
        return jnp.asarray(values if plan.ages else values[None])

    return tuple({stage: mass(segment, stage) for stage in segment.nodes} for segment in plan.segments)
