"""The method of moments."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from econjax.display.provenance import PopulationNote, recording, retraced_notes
from econjax.errors import ModelError, traced
from econjax.estimation.curvature import Spectrum
from econjax.estimation.fit import MomentFit, checked, marked, reported, shared_fields, warn_if_doubtful
from econjax.estimation.methods import Differentiate, Evaluation
from econjax.estimation.minimiser import Minimiser, Minimum
from econjax.estimation.parameters import Bounds, Box, FreeParameters, Starts, Vector, arrays_for
from econjax.estimation.programs import Program
from econjax.estimation.status import Status
from econjax.estimation.targets import Targets
from econjax.estimation.weights import Square, Weights, weight_root
from econjax.kernels.compiling import compiled

Moments = Float[Array, " moments"]


def calibrate(
    moments: Callable[[dict[str, Any]], Any],
    params: Mapping[str, Any],
    *,
    free: Bounds,
    targets: Any,
    standard_errors: Any = None,
    covariance: Any = None,
    weights: Any = None,
    method: Any = None,
    starts: Starts = 1,
    ages: Iterable[int] | None = None,
    observations: float | None = None,
    people: int | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
) -> MomentFit:
    """Minimise (m(θ) - targets)' W (m(θ) - targets) over the free parameters θ.

    Args:
        moments: takes `params` and returns m, a mapping of scalars and arrays or one array.
        params: every parameter, with the free ones at their starting values.
        free: name → (lower, upper). A bound may be None, infinite or an array.
        targets: laid out like m. NaN is a gap. A Series or DataFrame is matched by age or age group.
        standard_errors: of independent targets, laid out like them.
        covariance: of the targets, in their order, or a function of `params` that returns it. With a
            function, weights that need it come from a first fit with identity weights.
        weights: a member of `Weights`, a matrix, or numbers laid out like the targets. The default is
            diagonal if the targets' precision is known, and the identity if not.
        method: `LevenbergMarquardt()`, `NelderMead()` or an Optax optimiser. The default is the first,
            and then the second if the model has jumps or kinks.
        starts: how many starts to spread over the bounds, or a list of mappings of starting values.
        ages: the ages along m's arrays, if they are not those of the population that `moments` makes.
        observations: the size of the data's sample. With simulated moments, variances grow by the factor
            1 + observations / people.
        people: the number simulated, if `moments` does not use `simulate`.
        checkpoint: a file that keeps the search, and from which the same call resumes.

    >>> saving = lambda params: 10 * params["beta"] / (1 + params["beta"])
    >>> fit = calibrate(saving, {"beta": 0.5}, free={"beta": (0, 1)}, targets=4.736842)
    >>> round(float(fit.estimates["beta"]), 4)
    0.9
    """
    parameters = FreeParameters(params, free)
    points = parameters.starts(starts)
    with recording() as seen:
        output = checked(moments, parameters, points[0], "start")
    notes = cache(lambda: seen or retraced_notes(lambda: moments(parameters.at(points[0]))))
    known_ages = None if ages is None else tuple(ages)
    data = Targets(targets, output, lambda: known_ages or _ages(notes()))
    at_start = data.select(output)
    data.require(np.isfinite, at_start, "At the start of the fit, {} is {}. Start where the model is finite.")

    def covariance_at(point: Any) -> Square | None:
        matrix = covariance(parameters.at(point)) if callable(covariance) else covariance
        return _covariance(standard_errors, matrix, data)

    initial = covariance_at(points[0])
    inflation = 1.0 if initial is None else _simulation_factor(observations, people or _people(notes()))
    if weights is None:
        weights = Weights.IDENTITY if initial is None else Weights.DIAGONAL
    two_step = callable(covariance) and isinstance(weights, Weights) and weights is not Weights.IDENTITY
    root = weight_root(Weights.IDENTITY if two_step else weights, initial, data)

    model = Program(lambda point: data.select(moments(parameters.at(point))), points[0])
    distance = _Distance(model, data.values, root)
    problem = {"targets": data.values, "weights": root, "moments at the start": at_start}
    minimiser = Minimiser(method, parameters, points, checkpoint, problem, inputs=(initial, model))
    minimum = minimiser(distance, points)
    if two_step and (minimiser.on_device or minimum.status == Status.CONVERGED):
        first = minimum
        distance = _Distance(model, data.values, weight_root(weights, covariance_at(first.point), data))
        minimum = minimiser(distance, first.ends, stage=f"{weights}")
        status = arrays_for(first).where(first.status == Status.CONVERGED, minimum.status, first.status)
        minimum = minimum._replace(status=status, steps=first.steps + minimum.steps)

    fitted = data.select(checked(moments, parameters, minimum.point, "end"))
    final = covariance_at(minimum.point) if callable(covariance) else initial
    known: Any = np.full(root.shape, np.nan) if final is None else final
    arguments = minimum, parameters.box, fitted, data.values, distance.root, known, inflation
    fields = reported(minimum, _inference(*arguments))
    errors = parameters.split(fields.pop("standard_errors"))
    fit = MomentFit(
        **shared_fields(parameters, minimum),
        **jax.tree.map(jnp.asarray, fields),
        standard_errors=errors,
        targets=jnp.asarray(data.values),
        _rows=data.rows,
    )
    warn_if_doubtful(fit)
    return fit


class _Distance(eqx.Module):
    """The weighted distance from the targets, with the Gauss-Newton curvature."""

    model: Program
    targets: Moments
    root: Square

    @property
    def rows(self) -> int:
        return len(self.targets)

    def loss(self, point: Vector) -> Float[Array, ""]:
        return jnp.sum((self.root @ (self.model(point) - self.targets)) ** 2)

    def evaluate(self, point: Vector, differences: Differentiate | None = None) -> Evaluation:
        if differences:
            values, jacobian = differences(self.model, point)
        else:
            jacobian, values = jax.jacfwd(lambda x: (self.model(x),) * 2, has_aux=True)(point)
        residuals, slopes = self.root @ (values - self.targets), self.root @ jacobian
        loss = residuals @ residuals
        return Evaluation(loss, 2 * residuals @ slopes, 2 * slopes.T @ slopes, loss, jacobian)


@compiled()
def _inference(
    minimum: Minimum,
    box: Box,
    fitted: Moments,
    targets: Moments,
    root: Square,
    covariance: Square,
    inflation: float,
) -> dict[str, Array]:
    """The sandwich Λ Ω Λ', where Λ = (G'WG)⁻¹ G'W, and the J statistic, both valid for any W."""
    results = {"fitted": fitted, "loss": jnp.sum((root @ (fitted - targets)) ** 2)}
    point, box, errors, root, covariance, inflation = jax.lax.stop_gradient(
        (minimum.point, box, fitted - targets, root, covariance, inflation)
    )
    held, jacobian = box.touches(point), minimum.evaluation.jacobian

    def projection(slopes: Array) -> tuple[Array, Spectrum]:
        spectrum = Spectrum.of(slopes.T @ slopes, ~held, box.size)
        return spectrum.inverse() @ slopes.T, spectrum

    projector, spectrum = projection(root @ jacobian)
    sensitivity = projector @ root
    variance, standard_errors = marked(inflation * sensitivity @ covariance @ sensitivity.T, spectrum)

    # The distance left after one efficient Gauss-Newton step is chi-squared (Newey 1985).
    factor = jnp.linalg.cholesky(inflation * covariance)
    whitened = jax.scipy.linalg.solve_triangular(factor, jnp.column_stack([errors, jacobian]), lower=True)
    residuals, slopes = whitened[:, 0], whitened[:, 1:]
    return results | {
        "covariance": variance,
        "standard_errors": standard_errors,
        "is_at_bound": held,
        "is_unidentified": spectrum.unidentified,
        "target_errors": jnp.sqrt(jnp.diag(covariance)),
        "sensitivity_matrix": jnp.where(spectrum.unidentified[:, None], jnp.nan, sensitivity),
        "j_statistic": jnp.sum((residuals - slopes @ projection(slopes)[0] @ residuals) ** 2),
        "j_degrees_of_freedom": len(errors) - spectrum.rank,
    }


def _covariance(standard_errors: Any, matrix: Any, targets: Targets) -> Square | None:
    if standard_errors is None:
        return None if matrix is None else targets.square(matrix, "covariance")
    if matrix is not None:
        raise ModelError("Give the targets' `standard_errors` or their `covariance`, not both.")
    errors = targets.align(standard_errors, "standard_errors")
    message = "The standard error of {} is {}. Give a finite one that is not negative, or drop the target."
    targets.require(lambda e: np.isfinite(e) & (e >= 0), errors, message)
    return arrays_for(errors).diag(errors**2)


def _ages(notes: Sequence[PopulationNote]) -> tuple[int, ...]:
    distinct = {note.ages for note in notes if note.ages is not None}
    if len(distinct) == 1:
        return distinct.pop()
    cause = "populations with different ages" if distinct else "no population with ages"
    raise ModelError(
        f"The targets are labelled by age, but `moments` makes {cause}. Pass the ages along its arrays, as "
        "in `ages=range(25, 91)`, or give the targets as plain arrays."
    )


def _people(notes: Sequence[PopulationNote]) -> int | None:
    """The smallest simulation, whose noise is the largest."""
    return min((note.people for note in notes if note.people is not None), default=None)


def _simulation_factor(observations: float | None, people: int | None) -> float:
    if people is None:
        return 1.0
    if observations is None:
        warnings.warn(
            f"The standard errors leave out the noise of simulating {people} people. "
            "Pass the size of the data's sample as `observations=` to include it.",
            RuntimeWarning,
            stacklevel=3,
        )
        return 1.0
    if not traced(observations, people) and not (observations > 0 and people > 0):
        raise ModelError(f"`observations` and `people` must be positive, not {observations} and {people}.")
    return 1 + observations / people
