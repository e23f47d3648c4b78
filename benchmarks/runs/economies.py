"""The Aiyagari economy: its household, equilibrium, Jacobians and a transition."""

from typing import Any

import numpy as np
from econjax.models import aiyagari

import econjax as ej
from benchmarks import problems
from benchmarks.accuracy import Reference, nudged
from benchmarks.worker import Run

TOP, TOLERANCE = 100.0, 1e-6


def household(points: int, refine: int) -> Run:
    ref = Reference("aiyagari")
    model, prices = aiyagari.household(points, TOP), problems.prices(ref)
    params = ref.p | {"r": prices["r"], "wage": prices["w"]}

    def call(nudge: float) -> Any:
        solution = ej.solve(model, nudged(params, nudge, "beta"), tolerance=TOLERANCE)
        return ej.distribution(solution, refine=refine).mean("savings")

    return Run(call, lambda assets: problems.supply_error(ref, assets))


def equilibrium(points: int, refine: int) -> Run:
    ref, economy = Reference("aiyagari"), aiyagari.build(points, refine, TOP)
    return Run(
        lambda nudge: ej.equilibrium(economy, nudged(ref.p, nudge, "beta"), tolerance=TOLERANCE),
        lambda steady: ref.error(interest_rate=steady["r"], capital=steady["capital"]),
    )


def jacobians(points: int, refine: int) -> Run:
    ref = Reference("aiyagari")
    steady = ej.equilibrium(aiyagari.build(points, refine, TOP), ref.p)
    pairs = ("capital", "r"), ("capital", "wage"), ("spending", "r")
    return Run(
        lambda _: ej.jacobian(steady, "tfp", horizon=ref.at["horizon"]),
        lambda found: problems.jacobian_error(ref, *(found.households(*pair) for pair in pairs)),
    )


def transition(points: int, refine: int, residual: float) -> Run:
    ref = Reference("aiyagari")
    steady = ej.equilibrium(aiyagari.build(points, refine, TOP), ref.p)

    # The peer's tolerance is absolute, and ours a share of the market's two terms.
    tolerance = residual / (2 * float(steady["capital"]))

    def call(nudge: float) -> Any:
        tfp = np.append(problems.productivity(ref, nudge)[:-1], ref.p["tfp"])
        return ej.transition(steady, {"tfp": tfp}, horizon=len(tfp), tolerance=tolerance)["capital"]

    dates, capital = np.array(ref.at["dates"]), steady["capital"]
    return Run(call, lambda path: ref.error(capital_nonlinear=path[dates] / capital - 1))
