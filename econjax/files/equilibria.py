"""An equilibrium in a file: its variables, and each group's solution and distribution."""

import json

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from econjax.bellman.solution import Solution
from econjax.errors import ModelError, listed
from econjax.files.archive import Groups, inside, under
from econjax.files.identity import OtherModel
from econjax.files.parameters import as_given, read_parameters, write_parameters
from econjax.files.solutions import TRUSTED, adopt_searches, read_masses, read_stages, write_stages
from econjax.kernels.compiling import compiled
from econjax.markets.cohorts import BySegment
from econjax.markets.economy import Economy
from econjax.markets.equilibria import Equilibrium
from econjax.markets.roots import default_tolerance
from econjax.markets.stationary import State, settle
from econjax.markets.wiring import Group, Numbers, Values, Wiring, wire

_PARTS = ("solution", "refined")
"""Where a group's solutions go. The mass goes with the last that it has."""


def write_equilibrium(steady: Equilibrium) -> Groups:
    wiring, params = steady.wiring, dict(steady.numbers.shared)
    groups: Groups = {}
    for name, group in wiring.groups.items():
        given, settled = as_given(steady.blanks[name], group.plan.ages), steady.groups[name]
        params |= {group.sources[n]: given[n] for n in group.by_age}
        for part, solution in zip(_PARTS, settled.solutions, strict=False):
            masses = settled.masses if solution is settled.solutions[-1] else None
            groups |= under(write_stages(solution, masses), "households", name, part)
    defined = {*wiring.economy.variables, *wiring.rules}
    variables = write_parameters({name: x for name, x in steady.values.items() if name in defined})
    groups |= under(variables, "variables") | under(write_parameters(params), "parameters")
    return {
        (): steady.to_xarray().assign_attrs(steps=int(steady.steps), free=json.dumps(steady.changed))
    } | groups


def read_equilibrium(groups: Groups, economy: Economy) -> Equilibrium:
    saved = read_parameters(inside(groups, "variables"))
    stored = {key[1]: inside(groups, *key[:2]) for key in groups if key[:1] == ("households",) and key[1:]}
    own = {name for name in saved if "." not in name}  # the rest are the households' inputs and growth
    if odd := sorted((own ^ {*economy.variables}) | (stored.keys() ^ dict(economy.households))):
        raise OtherModel(f"only one of the two economies has {listed(odd)}.")
    for name, households in economy.households:
        adopt_searches(inside(stored[name], _PARTS[0]), households.model)
    try:
        wiring, numbers = wire(economy, read_parameters(inside(groups, "parameters")))
    except ModelError as error:
        raise OtherModel(f"it cannot take the saved parameters. {error}") from None
    people = {name: _households(stored[name], group, numbers) for name, group in wiring.groups.items()}
    state = _state(wiring, numbers, {name: jnp.asarray(saved[name]) for name in wiring.unknowns}, people)
    tolerance = default_tolerance()
    size = max(np.abs(saved[name]).max() for name in wiring.variables)
    for name in (name for name in wiring.order if name in saved):
        now, slack = np.asarray(state.values[name]), tolerance * (size if name in wiring.markets else 1e-3)
        if now.shape != np.shape(saved[name]) or not np.allclose(now, saved[name], tolerance, slack, True):
            raise OtherModel(f"`{name}` is {saved[name]} in the file, but {now} in this economy.")
    values = state.values | {
        name: jnp.asarray(x, state.values[name].dtype) for name, x in saved.items() if name in own
    }
    steps, free = jnp.int32(groups[()].attrs["steps"]), tuple(json.loads(groups[()].attrs["free"]))
    return Equilibrium(wiring, free, values, jnp.asarray(TRUSTED), state.groups, numbers.groups, steps)


def _households(groups: Groups, group: Group, numbers: Numbers) -> tuple[tuple[Solution, ...], BySegment]:
    parts = [inside(groups, part) for part in _PARTS if inside(groups, part)]
    if len(parts) != len(group.plans):
        raise OtherModel(f"`{group.name}` has another `refine`.")
    blank, given = numbers.groups[group.name], read_parameters(inside(parts[0], "parameters"))
    if odd := sorted(blank.shared.keys() - given.keys()):
        raise OtherModel(f"the model of `{group.name}` did not read {listed(odd)}.")
    parameters = group.parameters(blank, {group.sources[name]: given[name] for name in blank.shared})
    solutions = tuple(
        read_stages(part, plan, parameters) for part, plan in zip(parts, group.plans, strict=True)
    )
    return solutions, read_masses(parts[-1], group.plans[-1])


@compiled(0)
def _state(
    wiring: Wiring,
    numbers: Numbers,
    unknowns: Values,
    people: dict[str, tuple[tuple[Solution, ...], BySegment]],
) -> State:
    """The economy at the saved unknowns, with the saved households."""
    groups = {}

    def households(group: Group, values: Values) -> dict[str, Array]:
        blank = numbers.groups[group.name]
        aggregates, groups[group.name] = settle(
            group, blank, values, *people[group.name], jnp.asarray(TRUSTED)
        )
        return aggregates

    return State(wiring.evaluate(numbers.shared | unknowns, households), groups)
