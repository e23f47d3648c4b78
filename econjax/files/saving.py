"""`save` and `load`."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from econjax.bellman.solution import Solution
from econjax.display.tables import unreadable, unusable
from econjax.errors import ModelError
from econjax.estimation.fit import Fit, LikelihoodFit, MomentFit
from econjax.markets.economy import Economy
from econjax.markets.equilibria import Equilibrium
from econjax.model.model import Model
from econjax.population.distributions import Distribution
from econjax.population.panels import Panel


class _Kind(NamedTuple):
    types: tuple[type, ...]
    needs: type | None
    write: Callable[[Any], Any]
    read: Callable[..., Any]


def _kinds() -> dict[str, _Kind]:
    from econjax.files import equilibria, fits, panels, solutions  # they import xarray, which is slow

    return {
        "solution": _Kind((Solution,), Model, solutions.write_solution, solutions.read_solution),
        "distribution": _Kind(
            (Distribution,), Model, solutions.write_distribution, solutions.read_distribution
        ),
        "panel": _Kind((Panel,), Model, panels.write_panel, panels.read_panel),
        "fit": _Kind((MomentFit, LikelihoodFit), None, fits.write_fit, fits.read_fit),
        "equilibrium": _Kind(
            (Equilibrium,), Economy, equilibria.write_equilibrium, equilibria.read_equilibrium
        ),
    }


def save(result: Solution | Distribution | Panel | Fit | Equilibrium, path: str | os.PathLike[str]) -> None:
    """Write a result and its parameters to a netCDF file, which xarray can read without econjax.

    The file appears whole or not at all, and replaces any that was there.
    """
    from econjax.files import archive

    for name, kind in _kinds().items():
        if type(result) in kind.types:
            if reason := (unreadable if isinstance(result, Fit) else unusable)(result):
                raise ModelError(f"`save` takes one concrete {name}, but this one is {reason}.")
            return archive.write(kind.write(result), name, Path(path).expanduser())
    raise ModelError(
        "`save(result, path)` takes a solution, a distribution, a panel, a fit or an equilibrium, not a "
        f"{type(result).__name__}." + " Use `.to_xarray().to_netcdf(path)`." * hasattr(result, "to_xarray")
    )


def load(path: str | os.PathLike[str], model: Model | Economy | None = None) -> Any:
    """The result that `save` wrote, ready to use without solving again.

    A file holds no code, so pass the `model` that was solved, or for an equilibrium the `Economy`. A fit
    needs neither. A model with other stages or grids, or whose functions give other numbers, is refused.
    """
    from econjax.files import archive
    from econjax.files.identity import OtherModel

    groups, name = archive.read(Path(path).expanduser())
    if (kind := _kinds().get(name)) is None:
        raise ModelError(f"{path} holds a result of the unknown kind `{name}`. Upgrade econjax.")
    if kind.needs and not isinstance(model, kind.needs):
        raise ModelError(
            f"{path} holds the numbers of one {name} but no code, so pass `load` its "
            f"`ej.{kind.needs.__name__}` too. To read only the numbers, use `xarray.open_dataset`."
        )
    try:
        return kind.read(groups, model) if kind.needs else kind.read(groups)
    except OtherModel as error:
        raise ModelError(
            f"{path} was saved from a different model: {error} Pass that model, or solve this one."
        ) from None
    except KeyError as error:
        raise ModelError(
            f"{path} lacks {error}, so it has been changed, or is of another model. Save it again."
        ) from None
