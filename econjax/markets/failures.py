"""Putting a failed search for a stationary equilibrium into words."""

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from econjax.bellman.diagnosis import UnsuitedMethod, raise_fault
from econjax.errors import ModelError, listed
from econjax.markets.newton import Newton
from econjax.markets.roots import FAILED, JUMP, OUT_OF_STEPS, SINGULAR, SOLVED
from econjax.markets.stationary import Data, State, Stationary, settings_of
from econjax.population.distributions import distribution


def named(names: Sequence[str], values: Any, digits: int = 6) -> str:
    """Names with their values."""
    return ", ".join(f"`{name}` = {float(x):.{digits}g}" for name, x in zip(names, values, strict=True))


def raise_unsolved(system: Stationary, data: Data, search: Newton, state: State) -> NoReturn:
    """Raise the error for a search that ended badly, at `state`."""
    for name in system.names:
        ends = system.range_of(name, data, state.values)
        if len(ends) > 1 and not ends[0] < ends[-1]:
            raise ModelError(
                f"The bracket of `{name}` runs from {ends[0]:g} to {ends[-1]:g}. It needs lo < hi."
            )
    tried, found = (np.asarray(log)[: search.steps] for log in (search.tried, search.found))

    def trial(k: Any, digits: int = 6) -> str:
        return f"{named(system.equations, found[k])} at {named(system.names, tried[k], digits)}"

    if search.outcome in (SOLVED, FAILED):
        where = named(system.names, tried[-1])
        lead = (
            f"Markets clear at {where}, but"
            if search.outcome == SOLVED
            else f"No trial succeeded. At {where},"
        )
        _raise_for_households(system, state, lead, search.outcome == SOLVED)
        broken = next(
            n for n in system.wiring.order if n in state.values and not np.isfinite(state.values[n]).all()
        )
        raise ModelError(
            f"{lead} `{broken}` is not finite. Check its inputs, or give other brackets or guesses."
        )
    usable = np.flatnonzero(np.isfinite(found).all(1))
    best = usable[np.argmin(np.abs(found[usable]).max(1))]
    if search.outcome == JUMP:
        sides = sorted(
            (
                np.flatnonzero(found[:, 0] == point.residuals[0])[-1]
                for point in (search.best, search.opposite)
            ),
            key=lambda k: tried[k, 0],
        )
        jumps = system.wiring.jumps
        remedy = (
            f"Make {listed(jumps)} an `Interval` or give it a `taste_scale`" if jumps else "Smooth the jump"
        )
        raise ModelError(
            f"There is no equilibrium, because the residual jumps over zero: {trial(sides[0], 12)}, but "
            f"{trial(sides[1], 12)}. {remedy}, or set `tolerance` to the residual that you accept."
        )
    if search.outcome == SINGULAR:
        left, _, right = np.linalg.svd(np.nan_to_num(search.best.scaled_slopes))
        equations, names = (
            [name for name, weight in zip(among, weights, strict=True) if abs(weight) > 1e-4]
            for among, weights in ((system.equations, left[:, -1]), (system.names, right[-1]))
        )
        raise ModelError(
            f"The Jacobian is singular, so the conditions do not pin down {listed(names)}: {listed(equations)} "
            f"{'repeat one another' if len(equations) > 1 else 'does not respond'} (residuals: {trial(best)}). "
            "Replace a condition that the others imply, as by Walras's law, or start where the conditions respond."
        )
    if search.outcome == OUT_OF_STEPS:
        raise ModelError(
            f"No equilibrium was found in {len(tried)} trials. The smallest residuals were {trial(best)}. "
            "Raise `max_steps`, or give narrower brackets or a `start`."
        )
    failed = f" {n} of {len(tried)} trials could not be evaluated." if (n := len(tried) - len(usable)) else ""
    if len(system.names) == 1 and system.boxed[0]:
        lowest, highest = (usable[pick(tried[usable, 0])] for pick in (np.argmin, np.argmax))
        raise ModelError(
            f"No root was found in the bracket of `{system.names[0]}`. The residuals are {trial(lowest)}, and "
            f"{trial(highest)}.{failed} Widen or move the bracket."
        )
    raise ModelError(
        f"No equilibrium was found, because no step lowers the residuals: {trial(best)}.{failed} "
        "Widen the brackets, or give a `start` nearer the answer."
    )


def _raise_for_households(system: Stationary, state: State, lead: str, at_root: bool) -> None:
    for group in system.wiring.groups.values():
        solution = state.groups[group.name].people.solution
        if not all(np.isfinite(x).all() for x in solution.parameters.shared.values() if not x.ndim):
            continue
        try:
            if solution.status:
                raise_fault(solution, settings_of(group).tolerance)
            if at_root or not all(np.isfinite(state.values[name]) for name in group.aggregates):
                distribution(
                    solution, group.initial(state.values), max_off_grid=group.households.max_off_grid
                )
        except UnsuitedMethod as fault:
            group.plan.model.memo.update(searched=group.plan.searched | {fault.stage}, plans={})
            raise
        except ModelError as error:
            raise ModelError(f"{lead} the problem of `{group.name}` fails. {error}") from None
