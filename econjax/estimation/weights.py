"""The weighting matrix W of the method of moments, held as a root R with W = R'R."""

import enum
from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Array, Float

from econjax.errors import ModelError, traced
from econjax.estimation.parameters import arrays_for
from econjax.estimation.targets import Targets

Square = Float[Array, "moments moments"]


class Weights(enum.Enum):
    """Weights made from the covariance Ω of the targets: I, the inverse of Ω's diagonal, or Ω's inverse."""

    IDENTITY = "identity"
    DIAGONAL = "diagonal"
    OPTIMAL = "optimal"


def weight_root(weights: Any, covariance: Square | None, targets: Targets) -> Square:
    """R for a member of `Weights`, a matrix, or one weight for each target."""
    if weights is Weights.IDENTITY:
        return np.eye(len(targets.rows))  # type: ignore[return-value]
    if isinstance(weights, Weights):
        return _from_covariance(weights, covariance, targets)
    if isinstance(weights, str):
        raise ModelError(
            f"`weights` is the string {weights!r}. Pass `ej.Weights.IDENTITY`, `ej.Weights.DIAGONAL`, "
            "`ej.Weights.OPTIMAL`, a matrix, or numbers laid out like the targets."
        )
    if _is_matrix(weights, targets):
        matrix = targets.square(weights, "weights")
        xp = arrays_for(matrix)
        if traced(matrix):  # eigenvectors have no derivative where eigenvalues repeat
            return xp.linalg.cholesky(matrix).T
        values, vectors = xp.linalg.eigh(matrix)
        return xp.sqrt(xp.maximum(values, 0))[:, None] * vectors.T
    each = targets.align(weights, "weights")
    targets.require(
        lambda w: np.isfinite(w) & (w >= 0), each, "The weight of {} is {}. It must be 0 or more."
    )
    return arrays_for(each).diag(each**0.5)


def _is_matrix(weights: Any, targets: Targets) -> bool:
    if isinstance(weights, Mapping) or np.ndim(weights) != 2:
        return False
    if hasattr(weights, "columns"):
        return set(weights.columns) == set(weights.index)
    return all(np.shape(weights) != np.shape(target) for target in targets.given.values())


def _from_covariance(weights: Weights, covariance: Square | None, targets: Targets) -> Square:
    if covariance is None:
        raise ModelError(f"`{weights}` needs the targets' `standard_errors=` or `covariance=`.")
    xp = arrays_for(covariance)
    variances = xp.diag(covariance)
    targets.require(
        lambda v: v > 0, variances, "The variance of {} is {}, which has no inverse. Give `weights` yourself."
    )
    root = xp.diag(variances**-0.5)
    if weights is Weights.DIAGONAL:
        return root
    correlation = root @ covariance @ root
    if not traced(correlation) and np.linalg.matrix_rank(correlation, hermitian=True) < len(root):
        raise ModelError(
            "`covariance` is singular, so there are no optimal weights. Drop the targets that others imply, "
            "or use `ej.Weights.DIAGONAL`."
        )
    return xp.linalg.solve(xp.linalg.cholesky(correlation), root)
