"""A panel in a file: where each person is at each age, what they choose, and the seeds of their luck."""

import json
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

from econjax.bellman.labelling import over_ages
from econjax.files.archive import Groups
from econjax.files.solutions import (
    by_option,
    choice_variables,
    during,
    flat_choice,
    flat_options,
    read_solution,
    write_stages,
)
from econjax.model.model import Model
from econjax.model.node import Node
from econjax.model.plan import Plan, Segment
from econjax.population.atoms import lineage
from econjax.population.lives import Cohort, Decision
from econjax.population.panels import Panel, Record


def _group(node: Node) -> tuple[str, ...]:
    return ("people", *(stage.name for stage in lineage(node)))


def write_panel(panel: Panel) -> Groups:
    plan, table = panel.solution.plan, panel.to_dataframe()
    dims = [str(name) for name in table.index.names]
    coords = dict(zip(dims, (list(panel.ages), np.arange(panel.n)), strict=True))
    columns = {name: (dims, table[name].to_numpy().reshape(-1, panel.n)) for name in table}
    records = jax.tree.map(lambda x: np.asarray(x)[:, : panel.n], panel.records)
    lengths = [len(record.cohort.stage) for record in records]
    people = xr.Dataset(attrs={"stages": json.dumps(list(plan.layouts))})
    people["first_stage"] = dims, np.concatenate([record.cohort.stage for record in records])
    people["seed"] = [dims[0], "seed_word"], np.asarray(panel.seeds)
    if records[0].newborn is not None:
        people["newborn"] = dims, records[0].newborn
    groups = {(): xr.Dataset(columns, coords), ("people",): people}
    for node in {node.key: node for node in plan.nodes()}.values():
        every = [*dims, *(f"{node.name}.{name}" for name in node.layout.tastes)]
        variables = over_ages([_variables(node, record) for record in records], lengths, whole=False)
        groups[_group(node)] = xr.Dataset({name: (every[: x.ndim], x) for name, x in variables.items()})
    return groups | write_stages(panel.solution)


def _state_names(node: Node) -> dict[str, str]:
    return {
        name: name if space.continuous else f"{name}.position" for name, space in node.layout.states.items()
    }


def _variables(node: Node, record: Record) -> dict[str, Any]:
    layout, states = node.layout, record.cohort.states.get(node.key, {})
    variables: dict[str, Any] = {_state_names(node)[name]: x for name, x in states.items()}
    if decision := record.decisions.get(node.key):
        chosen = choice_variables(layout, decision.index, decision.shares)
        variables |= {name: by_option(layout, x) for name, x in chosen.items()}
        if decision.option is not None:
            positions = np.unravel_index(decision.option, [space.size for space in layout.tastes.values()])
            variables |= {
                f"{n}.position": x.astype(np.int32) for n, x in zip(layout.tastes, positions, strict=True)
            }
    return variables


def read_panel(groups: Groups, model: Model) -> Panel:
    solution, people = read_solution(groups, model), groups["people",]
    records = tuple(_record(groups, solution.plan, segment) for segment in solution.plan.segments)
    n = people.sizes["person"]
    records, numbers, seeds = jax.tree.map(
        jnp.asarray, (records, np.arange(n, dtype=np.int32)[None], people["seed"].values)
    )
    return Panel(solution, records, numbers, seeds, solution.status, n, None)


def _record(groups: Groups, plan: Plan, segment: Segment) -> Record:
    people = during(plan, segment, groups["people",])
    states, decisions = {}, {}
    for node in segment.family():
        layout, variables = node.layout, during(plan, segment, groups[_group(node)])
        if not node.parent and (people["first_stage"] == list(plan.layouts).index(node.name)).any():
            states[node.name] = {name: variables[saved] for name, saved in _state_names(node).items()}
        if layout.choices:
            positions = [variables[f"{name}.position"] for name in layout.tastes]
            sizes = [space.size for space in layout.tastes.values()]
            decisions[node.key] = Decision(
                flat_options(layout, flat_choice(layout, variables)),
                tuple(flat_options(layout, variables[f"{name}.share"]) for name in layout.intervals),
                jnp.asarray(np.ravel_multi_index(positions, sizes), jnp.int32) if sizes else None,
            )
    return Record(Cohort(people["first_stage"], states), decisions, people.get("newborn"))
