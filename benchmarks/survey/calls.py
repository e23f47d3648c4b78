"""Times the verbs on one model at one size: `python -m benchmarks.survey.calls MODEL SIZE`."""

import json
import sys
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import econjax as ej
from benchmarks.survey.subjects import SIZES, SUBJECTS, Subject
from benchmarks.worker import NUDGE, Run, timed

BATCH, PEOPLE, STATES, PERIODS = 5, 10_007, 1009, 31
_WARM_SECONDS = 0.3


def calls(subject: Subject, points: int) -> dict[str, Callable[[float], Any]]:
    """Each call, as a function of a small change to the discount factor."""
    model, params = subject.build(points)
    name = "beta" if "beta" in params else "discount_factor"
    age = {"age": model.ages[0]} if model.ages else {}
    born = subject.person if model.ages or model.survival.constant != 1 else None
    crowd = {state: np.full(STATES, x) for state, x in subject.person.items()}
    solved: list[ej.Solution] = []

    def solve(nudge: Any) -> ej.Solution:
        return ej.solve(model, params | {name: params[name] * (1 - nudge)})

    def plain(nudge: float) -> ej.Solution:
        solved[:] = [solve(nudge)]
        return solved[0]

    def simulate(nudge: float) -> Any:
        options: dict[str, Any] = {"initial": born, "periods": None if age else PERIODS, "max_off_grid": 1}
        return ej.simulate(solved[0], PEOPLE, key=round(nudge / NUDGE), **options).mean(subject.choice)

    batch = jax.jit(jax.vmap(solve))
    return {
        "solve": plain,
        "jit": jax.jit(solve),
        "vmap": lambda nudge: batch(nudge + 1e-3 * np.arange(BATCH)),
        "grad": jax.jit(jax.grad(lambda nudge: solve(nudge).evaluate("value", **age, **subject.person))),
        "evaluate": lambda _: solved[0].evaluate("value", **age, **crowd),
        "distribution": lambda _: ej.distribution(solved[0], born, max_off_grid=1).mean(subject.choice),
        "simulate": simulate,
    }


def seconds(call: Callable[[float], Any]) -> dict[str, Any]:
    """The first call and the fastest later one, or why the call is refused."""
    try:
        first = timed(Run(call), 0.0)[0]
    except ej.ModelError as error:
        return {"refused": str(error)}
    later: list[float] = []
    while sum(later) < _WARM_SECONDS:
        later.append(timed(Run(call), NUDGE * (len(later) + 1))[0])
    return {"first": first, "warm": min(later)}


if __name__ == "__main__":
    chosen = SUBJECTS[sys.argv[1]]
    every = calls(chosen, chosen.points[SIZES.index(sys.argv[2])])
    print("\n" + json.dumps({verb: seconds(call) for verb, call in every.items()}))
