"""A model's stages and parameters, in a few words each."""

from collections.abc import Mapping, Sized
from typing import TYPE_CHECKING, Any

from econjax.display.tables import as_text, shortened, span
from econjax.model.stage import Stage, shock_names
from econjax.numerics.grids import Interval
from econjax.numerics.processes import Markov, Shock

if TYPE_CHECKING:
    from econjax.model.model import Model
    from econjax.model.parameters import Parameters
    from econjax.model.plan import Plan


def horizon(model: "Model") -> str:
    return f"ages {span(model.ages)}" if model.ages else "an infinite horizon"


def stage_rows(model: "Model", plan: "Plan | None" = None) -> list[list[str]]:
    """Each stage's variables and their sizes. A size that depends on the parameters needs the `plan`."""
    rows = [["stage", "ages", "states", "choices", "shocks", "then"]]
    for stage in model.stages:
        sizes: dict[Any, int] = {}
        if plan:
            layout = plan.layouts[str(stage.name)]
            spaces = {**layout.states, **layout.finite, **layout.tastes}
            sizes = {(name,): space.size for name, space in spaces.items()}
            sizes |= {names: space.size for names, space in layout.shocks.items() if space}
        variables = [
            ", ".join(_sized(shock_names(key), space, sizes) for key, space in part.items())
            for part in (stage.states, stage.choices, stage.shocks)
        ]
        ages = [age for age in model.ages or () if age in (stage.ages or ())]
        rows.append([str(stage.name), span(ages) if ages else "", *variables, _following(stage)])
    return rows


def _sized(names: tuple[str, ...], space: Any, sizes: Mapping[Any, int]) -> str:
    points = space.nodes if isinstance(space, Markov | Shock) else space
    size = len(points) if isinstance(points, Sized) and not isinstance(points, str) else None
    detail = "continuous" if isinstance(space, Interval) else sizes.get(names, size)
    return " & ".join(names) + f" ({detail})" * bool(detail)


def _following(stage: Stage) -> str:
    if not isinstance(stage.then, Mapping):
        return stage.then or ""
    [(variable, targets)] = stage.then.items()
    return f"{' or '.join(dict.fromkeys(targets.values()))}, by {variable}"


def parameter_note(parameters: "Parameters") -> str:
    """The scalars' values, and then the names of the tables."""
    shared = sorted(parameters.shared.items(), key=lambda item: bool(item[1].ndim))
    entries = [f"{name}{' =' * (not x.ndim)} {as_text(x)}" for name, x in shared]
    entries += [f"{name} by age" for name in parameters.by_age]
    return f"Parameters: {shortened(entries, 16)}" * bool(entries)
