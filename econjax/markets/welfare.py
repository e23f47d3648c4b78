"""Who gains from a transition: each cohort's mean value, with the change and without it."""

from typing import TYPE_CHECKING

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from econjax.display.paths import plot_curves
from econjax.errors import ModelError, traced
from econjax.markets.foresight import Lives
from econjax.markets.stationary import Settled
from econjax.population.types import immortal

if TYPE_CHECKING:
    import xarray
    from matplotlib.figure import Figure


class Welfare(eqx.Module):
    """Mean value by date of birth: at date 0 for those born earlier, and at birth for the rest.

    In the infinite horizon, cohort -1 is everyone alive at date 0.
    """

    cohorts: range = eqx.field(static=True)
    value: Float[Array, " cohorts"]
    baseline: Float[Array, " cohorts"]
    """The same mean in the first stationary equilibrium."""

    def consumption_equivalent(self, crra: ArrayLike) -> Float[Array, " cohorts"]:
        """The share by which all baseline consumption must rise to give each cohort its new mean value.

        It holds for values that are homogeneous of degree 1 - `crra` in consumption, as with `ej.crra`.
        """
        if not traced(crra) and crra == 1:
            raise ModelError(
                "With log utility the equivalent is exp((value - baseline) / years) - 1, where years is the "
                "cohort's discounted length of life. Compute it from `value` and `baseline`."
            )
        return (self.value / self.baseline) ** (1 / (1 - jnp.asarray(crra))) - 1

    def to_xarray(self, crra: float | None = None) -> "xarray.Dataset":
        """`value`, `baseline` and `gain` by cohort, and with `crra` the consumption equivalent."""
        import xarray

        columns = {"value": self.value, "baseline": self.baseline, "gain": self.value - self.baseline}
        columns |= {} if crra is None else {"consumption_equivalent": self.consumption_equivalent(crra)}
        return xarray.Dataset(
            {n: ("cohort", np.asarray(x)) for n, x in columns.items()}, {"cohort": self.cohorts}
        )

    def plot(self, crra: float | None = None) -> "Figure":
        """The gain by cohort: in value, or with `crra` as a share of consumption."""
        name = "gain" if crra is None else "consumption_equivalent"
        return plot_curves(self.to_xarray(crra)[[name]], {name: 0.0})


def by_cohort(before: Settled, lives: Lives) -> Welfare:
    """The welfare of all who are alive at date 0 or are born before the horizon."""
    plan = before.solutions[0].plan
    older = slice(None, 0, -1) if plan.ages else slice(None)
    born = lives.newborn_values[:0] if immortal(plan) else lives.newborn_values
    value = jnp.concatenate([lives.mean_values[0, older], born])
    baseline = jnp.concatenate([before.mean_values[older], jnp.full_like(born, before.newborn_value)])
    return Welfare(range(len(born) - len(value), len(born)), value, baseline)
