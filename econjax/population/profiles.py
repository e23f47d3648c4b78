"""A population in brief: a table of means, an age profile or a histogram."""

from typing import TYPE_CHECKING, Any

import numpy as np

from econjax.bellman.smoothing import main_axis
from econjax.display.plots import plot_histogram, plot_profile
from econjax.display.tables import Summary, span, spread, unusable
from econjax.errors import ModelError
from econjax.kernels.compiling import tracing
from econjax.model.description import horizon
from econjax.model.plan import Plan
from econjax.numerics.grids import numbers
from econjax.population.queries import Variable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from econjax.population.statistics import Population

_LEVELS = (np.arange(10_000) + 0.5) / 10_000
"""The quantiles that stand for a population in a histogram."""


def summary(people: "Population", title: str) -> Summary:
    """The mean of every state, at a few ages."""
    plan = people.solution.plan
    title = f"{title} with {horizon(plan.model)}"
    if reason := unusable(people) or "traced" * tracing():
        return Summary(f"{title} ({reason})")
    states = dict.fromkeys(name for layout in plan.layouts.values() for name in layout.states)
    shown = spread(range(len(people.ages or [0])))
    header = [f"{_clock(plan)} {people.ages[k]}" if people.ages else "stationary" for k in shown]
    rows = [[name, *np.ravel(people.mean(name))[shown]] for name in states]
    return Summary(title, [["mean of", *header], *([c if c == c else "" for c in row] for row in rows)])


def _clock(plan: Plan) -> str:
    return "age" if plan.ages else "period"


def _wealth(plan: Plan) -> str:
    """The first stage's money, or else its largest state."""
    for layout in (layout for layout in plan.layouts.values() if layout.states):
        axis = main_axis(plan, layout)
        return list(layout.states)[int(np.argmax(layout.shape)) if axis is None else axis]
    raise ModelError("The model has no states, so name the variable to plot.")


def plot(
    people: "Population",
    name: Variable | None,
    age: Any,
    quantiles: Any,
    ax: "Axes | None",
    label: str | None,
    among: dict[str, Any],
) -> "Axes":
    """See `Population.plot`."""
    import xarray as xr

    if reason := unusable(people):
        raise ModelError(f"`plot` takes one concrete population, but this one is {reason}.")
    plan = people.solution.plan
    name = name or _wealth(plan)
    title = name if isinstance(name, str) else getattr(name, "__name__", "").replace("<lambda>", "")
    if age is None and people.ages:
        ages, levels = {_clock(plan): list(people.ages)}, np.unique(numbers(quantiles, "`quantiles`"))
        mean = xr.DataArray(np.asarray(people.mean(name, **among)), ages, name=title)
        if not levels.size:
            return plot_profile(mean, None, ax, label)
        bands = xr.DataArray(np.asarray(people.quantile(name, levels, **among)), ages | {"quantile": levels})
        return plot_profile(mean, bands, ax, label)
    if age is not None and not people.ages:
        raise ModelError("The model has no ages, so leave `age` out.")
    group = [] if age is None else np.ravel(numbers(age, "`age`")).tolist()
    sample = np.ravel(people.quantile(name, _LEVELS, by=[group] if group else None, **among))
    where = f"{_clock(plan)} {span(group)}" if group else ""
    if not np.isfinite(sample).all():
        raise ModelError(
            f"`{title}` is missing or not finite{f' at {where}' * bool(where)}. "
            "Pick people who have it, with `age` or `where`."
        )
    return plot_histogram(xr.DataArray(sample, name=title, attrs={"title": where}), ax, label)
