"""The results of `calibrate` and `maximum_likelihood`."""

import dataclasses
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from econjax.display.tables import Summarised, Summary, unreadable
from econjax.errors import ModelError, listed, traced
from econjax.estimation.curvature import Matrix, Spectrum
from econjax.estimation.minimiser import Minimum
from econjax.estimation.parameters import FreeParameters, Vector, joined
from econjax.estimation.status import Status
from econjax.estimation.targets import Row

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


@dataclasses.dataclass(frozen=True, eq=False)
class _Layout:
    """What a fit holds that is no array. It is compared by identity, as pandas objects have no hash."""

    names: tuple[str, ...]
    labels: tuple[str, ...]
    other_params: dict[str, Any]


class Fit(Summarised):
    """Estimates and their precision. Check `converged` before using them.

    `covariance` follows `labels`. A standard error is NaN at a bound and infinite if unidentified.
    """

    estimates: dict[str, Array]
    standard_errors: dict[str, Array]
    covariance: Matrix
    loss: Float[Array, ""]
    status: Array
    steps: Array
    start_losses: Float[Array, " starts"]
    is_at_bound: Bool[Array, " free"]
    is_unidentified: Bool[Array, " free"]
    _array_params: dict[str, Any]
    _layout: _Layout = eqx.field(static=True)

    @property
    def converged(self) -> Bool[Array, ""]:
        return self.status == Status.CONVERGED

    @property
    def params(self) -> dict[str, Any]:
        """All parameters, with the estimates in place."""
        return self._array_params | self._layout.other_params

    @property
    def labels(self) -> tuple[str, ...]:
        """The name of each free number, such as `beta` or `rates[2]`."""
        return self._layout.labels

    @property
    def at_bound(self) -> tuple[str, ...]:
        return self._flagged(self.is_at_bound)

    @property
    def unidentified(self) -> tuple[str, ...]:
        """The parameters that can move, alone or together, without changing the fit."""
        return self._flagged(self.is_unidentified)

    @property
    def message(self) -> str:
        """How the search ended, and what to do about it."""
        message = Status(int(self.status)).message
        if self.at_bound:
            message += f" At a bound, and held there for standard errors: {listed(self.at_bound)}."
        if self.converged and self.unidentified:
            message += (
                f" Not identified: {listed(self.unidentified)}. Fix one, or add data that move with it."
            )
        return message

    def summary(self) -> "pd.DataFrame":
        """Each free number's estimate, standard error and 95% interval, and any warning about it."""
        import pandas as pd

        estimates, errors = (
            joined(values[name] for name in self._layout.names)
            for values in (self.estimates, self.standard_errors)
        )
        notes = {
            "not converged": () if self.converged else self.labels,
            "at bound": self.at_bound,
            "not identified": self.unidentified,
        }
        table = {
            "estimate": estimates,
            "standard_error": errors,
            "lower_95": estimates - 1.959964 * errors,
            "upper_95": estimates + 1.959964 * errors,
            "note": [", ".join(note for note in notes if label in notes[note]) for label in self.labels],
        }
        return pd.DataFrame(table, index=pd.Index(self.labels, name="parameter"))

    def _summary(self) -> Summary:
        if reason := unreadable(self):
            return Summary(f"{type(self).__name__} of {listed(self._layout.names)} ({reason})")
        table = self.summary().reset_index()
        notes = [f"and {len(table) - 30} more in `summary()`"] * (len(table) > 30)
        return Summary(self.message, [list(table), *table.values[:30]], [*notes, self._footer()])

    def _footer(self) -> str:
        return ""

    def _flagged(self, flags: Any) -> tuple[str, ...]:
        return tuple(self.labels[i] for i in np.flatnonzero(flags))


class MomentFit(Fit):
    """A `Fit` with the fit of each moment, the J test, and the sensitivity of estimates to targets."""

    fitted: Float[Array, " moments"]
    targets: Float[Array, " moments"]
    target_errors: Float[Array, " moments"]
    sensitivity_matrix: Float[Array, "free moments"]
    j_statistic: Float[Array, ""]
    j_degrees_of_freedom: Array
    _rows: tuple[Row, ...] = eqx.field(static=True)

    @property
    def j_p_value(self) -> Float[Array, ""]:
        """The chance of a larger J statistic if the model is true. NaN without a moment to spare."""
        degrees = self.j_degrees_of_freedom
        return jnp.where(degrees > 0, jax.scipy.special.gammaincc(degrees / 2, self.j_statistic / 2), jnp.nan)

    def moment_fit(self) -> "pd.DataFrame":
        """Model against data, one row for each target."""
        import pandas as pd

        model, target, errors = map(np.asarray, (self.fitted, self.targets, self.target_errors))
        table = {"target": target, "model": model, "difference": model - target, "standard_error": errors}
        index = pd.MultiIndex.from_tuples([row[:2] for row in self._rows], names=["moment", "entry"])
        return pd.DataFrame(table, index=index).assign(t=lambda rows: rows.difference / rows.standard_error)

    def sensitivity(self) -> "pd.DataFrame":
        """How far each estimate moves per unit of each target (Andrews, Gentzkow and Shapiro 2017)."""
        import pandas as pd

        return pd.DataFrame(np.asarray(self.sensitivity_matrix).T, self.moment_fit().index, self.labels)

    def plot(self) -> "Figure":
        """Model against data, one panel for each moment."""
        from econjax.display.fits import plot_moments

        table = self.moment_fit().reset_index()
        table["position"] = [row.position for row in self._rows]
        table["by_age"] = [row.by_age for row in self._rows]
        return plot_moments(table, title="" if self.converged else "not converged")

    def _footer(self) -> str:
        if np.isnan(np.asarray(self.j_p_value)):
            return ""
        return f"J({self.j_degrees_of_freedom}) = {self.j_statistic:.4g}, p = {self.j_p_value:.3g}"


class LikelihoodFit(Fit):
    """A `Fit` with every kind of standard error: "hessian", "outer_product", "sandwich" and "clustered"."""

    standard_errors_by: dict[str, dict[str, Array]]
    covariance_by: dict[str, Matrix]
    observations: Float[Array, ""]

    @property
    def log_likelihood(self) -> Float[Array, ""]:
        return -self.loss

    def _footer(self) -> str:
        return f"log-likelihood {self.log_likelihood:.10g} on {self.observations:.10g} observations"


def marked(covariance: Matrix, spectrum: Spectrum) -> tuple[Matrix, Vector]:
    """A covariance and its standard errors, without numbers where they would mean nothing."""
    known = spectrum.moving & ~spectrum.unidentified
    covariance = jnp.where(jnp.outer(known, known), covariance, jnp.nan)
    return covariance, jnp.where(spectrum.unidentified, jnp.inf, jnp.sqrt(jnp.diag(covariance)))


def reported(minimum: Minimum, values: Any) -> Any:
    """`values` as a result shows them: NaN after a traced failure, which can give no warning."""
    if not traced(minimum):
        return jax.device_get(values)
    factor = jnp.where(minimum.status == Status.CONVERGED, 1.0, jnp.nan)
    return jax.tree.map(lambda a: a * factor if eqx.is_inexact_array(a) else a, values)


def shared_fields(free: FreeParameters, minimum: Minimum) -> dict[str, Any]:
    """The fields of a `Fit` that follow from the search alone."""
    point = reported(minimum, minimum.point)
    return {
        "estimates": free.split(point),
        "status": jnp.asarray(minimum.status),
        "steps": jnp.asarray(minimum.steps),
        "start_losses": jnp.asarray(minimum.losses),
    } | layout_fields(free.at(point), tuple(free.shapes), free.labels)


def layout_fields(params: dict[str, Any], names: tuple[str, ...], labels: tuple[str, ...]) -> dict[str, Any]:
    """The fields of a `Fit` that hold its parameters, and the names and labels of the free ones."""
    arrays = {n: v for n, v in params.items() if all(map(eqx.is_array_like, jax.tree.leaves(v)))}
    others = {name: value for name, value in params.items() if name not in arrays}
    return {"_array_params": arrays, "_layout": _Layout(names, labels, others)}


def checked(function: Callable[[Any], Any], free: FreeParameters, point: Any, where: str) -> Any:
    """`function` at `point`. Called concretely, a model raises the errors that a trace turns into NaN."""
    try:
        return function(free.at(point))
    except ModelError as error:
        if traced(point):
            raise
        raise type(error)(f"At the {where} of the fit ({free.describe(point)}): {error}") from error


def warn_if_doubtful(fit: Fit) -> None:
    if not traced(fit) and (not fit.converged or fit.unidentified):
        warnings.warn(fit.message, RuntimeWarning, stacklevel=3)
