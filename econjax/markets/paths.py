"""Results over dates, and the test that they have settled by the horizon."""

from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from econjax.display.paths import plot_curves
from econjax.errors import ModelError
from econjax.markets.results import Result
from econjax.markets.wiring import Values

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Paths(Result):
    """An economy's variables at dates 0, 1, ... `paths["r"]` reads one."""

    baseline: Values
    """The level of each variable that moves, had nothing happened."""

    def plot(self, *names: str) -> "Figure":
        """One panel for each name, with its baseline dashed. The default is every variable that moves."""
        import xarray

        if not names:
            spans = {
                n: np.abs(self[n] - 1.0 * self.baseline[n]).max() for n in self._names if self[n].ndim == 1
            }
            names = tuple(name for name, span in spans.items() if span > 1e-8 * max(spans.values()))
        curves = xarray.Dataset(
            {name: ("date", np.asarray(self[name])) for name in names or self.wiring.unknowns}
        )
        return plot_curves(curves, {n: float(self.baseline[n]) for n in curves if n in self.baseline})

    def _dimensions(self, n: int) -> list[str]:
        return [*super()._dimensions(n - 1), "date"]


def unsettled(gap: Array, limit: Any, floor: Any) -> Bool[Array, ""]:
    """Whether a path of gaps from the final state ends above `floor` plus a share of its largest."""
    return jnp.abs(gap[-1]).max() > limit * jnp.abs(gap).max() + floor


def raise_unsettled(gaps: Values, flags: dict[str, Array], limit: float) -> None:
    left = {
        name: float(np.abs(gaps[name][-1]).max() / np.abs(gaps[name]).max()) for name in flags if flags[name]
    }
    name = max(left, key=left.__getitem__)
    raise ModelError(
        f"The path has not settled by its horizon: at date {len(gaps[name]) - 1}, `{name}` is still "
        f"{np.abs(gaps[name][-1]).max():.3g} from its stationary value, which is {100 * left[name]:.3g}% of "
        f"its largest gap. Lengthen `horizon`. The limit is {100 * limit:g}%, and `max_unsettled` sets it."
    )
