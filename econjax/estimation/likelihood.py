"""Maximum likelihood."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from econjax.errors import ModelError, traced
from econjax.estimation.curvature import Spectrum
from econjax.estimation.fit import LikelihoodFit, checked, marked, reported, shared_fields, warn_if_doubtful
from econjax.estimation.methods import Differentiate, Evaluation, Method, NelderMead
from econjax.estimation.minimiser import Minimiser, Minimum, detached
from econjax.estimation.parameters import Bounds, Box, FreeParameters, Starts, Vector, arrays_for
from econjax.estimation.programs import Program
from econjax.kernels.compiling import compiled

Terms = Float[Array, " observations"]


def maximum_likelihood(
    log_likelihood: Callable[..., Array],
    params: Mapping[str, Any],
    data: Any = None,
    *,
    free: Bounds | None = None,
    weights: Any = None,
    clusters: Any = None,
    method: Any = None,
    starts: Starts = 1,
    checkpoint: str | os.PathLike[str] | None = None,
) -> LikelihoodFit:
    """Maximise the sum over observations of `weights * log_likelihood(params, data)`.

    Args:
        log_likelihood: returns one term for each observation, so a model inside is solved once for all.
            Without `data` it takes `params` alone.
        params: every parameter, with the free ones at their starting values.
        data: arrays in any container. A DataFrame arrives as a mapping of its numeric columns.
        free: name → (lower, upper), or a list of names. The default is all of `params`, unbounded.
        weights: how many times each observation occurred.
        clusters: a label for each observation. It makes clustered standard errors the default.
        method, starts, checkpoint: as in `calibrate`.

    >>> poisson = lambda params, counts: counts * jnp.log(params["rate"]) - params["rate"]
    >>> fit = maximum_likelihood(poisson, {"rate": 1.0}, jnp.array([2, 3, 7]), free={"rate": (0, None)})
    >>> round(float(fit.estimates["rate"]), 4)
    4.0
    """
    parameters = FreeParameters(params, list(params) if free is None else free)
    points = parameters.starts(starts)
    arrays, others = eqx.partition(jax.tree.map(_on_device, data), eqx.is_array)

    def terms(params: dict[str, Any], arrays: Any = arrays) -> Array:
        return jnp.asarray(log_likelihood(params, *([] if data is None else [eqx.combine(arrays, others)])))

    at_start = checked(terms, parameters, points[0], "start")
    counts = _counts(weights, at_start)
    groups = None if clusters is None else _groups(clusters, at_start.shape)
    function = Program(lambda point, arrays: terms(parameters.at(point), arrays).ravel(), points[0], arrays)
    likelihood = _Likelihood(function, arrays, counts)
    start = _losses(at_start, counts)
    problem = {"observations": len(counts), "log-likelihood at the start": [start.sum(), start @ start]}
    minimiser = Minimiser(method, parameters, points, checkpoint, problem, inputs=likelihood)
    minimum = minimiser(likelihood, points)
    loss = _losses(checked(terms, parameters, minimum.point, "end"), counts).sum()
    arguments = likelihood, minimum, parameters.box, groups
    by_kind, flags = reported(minimum, _inference(minimiser.method, *detached(arguments)))
    covariances = {kind: jnp.asarray(matrix) for kind, (matrix, _) in by_kind.items()}
    errors = {kind: parameters.split(vector) for kind, (_, vector) in by_kind.items()}
    default = "hessian" if clusters is None else "clustered"
    fit = LikelihoodFit(
        **shared_fields(parameters, minimum),
        **jax.tree.map(jnp.asarray, flags),
        loss=jnp.asarray(reported(minimum, loss)),
        covariance=covariances[default],
        standard_errors=errors[default],
        covariance_by=covariances,
        standard_errors_by=errors,
    )
    warn_if_doubtful(fit)
    return fit


class _Likelihood(eqx.Module):
    """The negative log-likelihood. The data are an argument, so they are not compiled into the step."""

    function: Program
    data: Any
    counts: Terms

    @property
    def rows(self) -> int:
        return 0

    def terms(self, point: Vector) -> Terms:
        return jnp.where(self.counts > 0, self.function(point, self.data), 0)

    def loss(self, point: Vector) -> Float[Array, ""]:
        return -self.counts @ self.terms(point)

    def evaluate(self, point: Vector, differences: Differentiate | None = None) -> Evaluation:
        if differences:
            loss, gradient = differences(self.loss, point)
            hessian = differences(lambda x: differences(self.loss, x)[1], point)[1]
        else:
            (loss, gradient), linear = jax.linearize(jax.value_and_grad(self.loss), point)
            # On a large sample, one column at a time is faster and needs the memory of one.
            large, basis = self.counts.size > 100_000, jnp.eye(len(point))
            hessian = (jax.lax.map(linear, basis) if large else jax.vmap(linear)(basis))[1]
        return Evaluation(loss, gradient, hessian, jnp.ones_like(loss), jnp.zeros((0, len(point))))


@compiled(0)
def _inference(
    method: Method,
    likelihood: _Likelihood,
    minimum: Minimum,
    box: Box,
    groups: Int[Array, " observations"] | None,
) -> tuple[dict[str, tuple[Array, Array]], dict[str, Array]]:
    """Each kind of covariance with its standard errors, and the flags of the fit."""
    point, counts = minimum.point, likelihood.counts
    differences = method.differences(box) if isinstance(method, NelderMead) else None
    scores = differences(likelihood.terms, point)[1] if differences else jax.jacfwd(likelihood.terms)(point)
    totals = counts[:, None] * scores
    outer, held = totals.T @ scores, box.touches(point)
    curvature, information = (Spectrum.of(m, ~held, box.size) for m in (minimum.evaluation.curvature, outer))
    bread = curvature.inverse()
    by_kind = {
        "hessian": marked(bread, curvature),
        "outer_product": marked(information.inverse(), information),
        "sandwich": marked(bread @ outer @ bread, curvature),
    }
    if groups is not None:
        sums = jax.ops.segment_sum(totals, groups, len(groups))
        clusters = jnp.count_nonzero(jax.ops.segment_sum(counts, groups, len(groups)))
        by_kind["clustered"] = marked(clusters / (clusters - 1) * bread @ (sums.T @ sums) @ bread, curvature)
    flags = {"is_at_bound": held, "is_unidentified": curvature.unidentified, "observations": counts.sum()}
    return by_kind, flags


def _on_device(leaf: Any) -> Any:
    if hasattr(leaf, "columns"):
        return {name: _on_device(column) for name, column in leaf.select_dtypes(["number", "bool"]).items()}
    if hasattr(leaf, "to_numpy"):
        leaf = leaf.to_numpy()
    return jnp.asarray(leaf) if isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biuf" else leaf


def _one_each(name: str, values: Any, shape: tuple[int, ...]) -> Any:
    values = arrays_for(values).asarray(values)
    if values.shape != shape:
        raise ModelError(
            f"`{name}` has shape {values.shape}, but `log_likelihood` returns {shape}. "
            "Give one for each observation."
        )
    return values.ravel()


def _counts(weights: Any, terms: Array) -> Terms:
    if terms.ndim == 0 or terms.size == 0:
        raise ModelError(
            f"`log_likelihood` returns shape {terms.shape}. Return one term for each observation, and not "
            "their sum: the standard errors need each one's score."
        )
    counts = np.ones(terms.size) if weights is None else _one_each("weights", weights, terms.shape)
    if not traced(counts) and not (np.all(np.isfinite(counts) & (counts >= 0)) and counts.any()):
        raise ModelError("`weights` are frequencies: they must be finite, not negative, and not all zero.")
    return jnp.asarray(counts.astype(jnp.result_type(float)))


def _groups(clusters: Any, shape: tuple[int, ...]) -> Int[Array, " observations"]:
    labels = _one_each("clusters", clusters, shape)
    if traced(labels):
        return jnp.unique(labels, return_inverse=True, size=len(labels))[1]
    import pandas as pd

    groups, distinct = pd.factorize(labels)
    if len(distinct) < 2 or groups.min() < 0:
        raise ModelError("`clusters` needs a label for every observation, and at least two different ones.")
    return jnp.asarray(groups)


def _losses(terms: Any, counts: Any) -> Any:
    """Each observation's part of the loss, which must be finite where it can be checked."""
    xp = arrays_for(terms, counts)
    terms, counts = xp.asarray(terms).ravel(), xp.asarray(counts)
    terms = xp.where(counts > 0, terms, 0)
    if not traced(terms) and (bad := np.flatnonzero(~np.isfinite(terms))).size:
        raise ModelError(
            f"The log-likelihood of observation {bad[0]} is {terms[bad[0]]}, and {bad.size} in all are not "
            "finite. Drop rows with missing data, or start from parameters under which all are possible."
        )
    return -counts * terms
