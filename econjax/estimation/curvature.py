"""What a curvature matrix determines, and what it leaves open."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from econjax.estimation.parameters import Vector

Matrix = Float[Array, "free free"]


class Spectrum(NamedTuple):
    """The eigendecomposition of a curvature in units that give it a unit diagonal.

    The units make every test below independent of how the parameters are measured.
    """

    scale: Vector
    values: Vector
    vectors: Matrix
    moving: Bool[Array, " free"]

    @classmethod
    def of(cls, curvature: Matrix, moving: Bool[Array, " free"], size: Vector) -> "Spectrum":
        """Decompose the rows and columns of the `moving` parameters."""
        effect = jnp.sqrt(jnp.abs(jnp.diag(curvature))) * size
        # Without the floor, scaling would blow a column of rounding errors up into information.
        scale = jnp.where(effect.max() > 0, jnp.maximum(effect, 1e-6 * effect.max()), 1) / size
        scaled = jnp.where(jnp.outer(moving, moving), curvature / jnp.outer(scale, scale), jnp.eye(len(size)))
        values, vectors = jnp.linalg.eigh(scaled)
        return cls(scale, values, vectors, moving)

    @property
    def noise(self) -> float:
        """The largest eigenvalue that counts as zero."""
        return float(jnp.finfo(self.values.dtype).eps) ** 0.75

    @property
    def saddle(self) -> Bool[Array, ""]:
        return self.values.min() < -(self.noise**0.5)

    @property
    def rank(self) -> Array:
        return jnp.sum(self.values > self.noise) - jnp.sum(~self.moving)

    @property
    def unidentified(self) -> Bool[Array, " free"]:
        """Whether each parameter takes part in a direction without curvature."""
        return self.moving & (self.vectors**2 @ (self.values <= self.noise) > self.noise**0.5)

    def positive(self) -> Matrix:
        """The curvature with its negative eigenvalues reflected, so that Newton steps descend."""
        return self._assemble(jnp.abs(self.values), self.scale)

    def inverse(self) -> Matrix:
        """A generalised inverse, which is the true one for every identified parameter."""
        return self._assemble(jnp.where(self.values > self.noise, 1 / self.values, 0), 1 / self.scale)

    def newton(self, gradient: Vector) -> Vector:
        """The full Newton step. A slope without curvature gives a very long one, not none."""
        return -self._assemble(1 / jnp.maximum(jnp.abs(self.values), self.noise), 1 / self.scale) @ gradient

    def _assemble(self, values: Vector, scale: Vector) -> Matrix:
        vectors = self.vectors * (self.moving * scale)[:, None]
        return (vectors * values) @ vectors.T
