"""The negative binomial against its finite product, in 120-digit arithmetic."""

import itertools
from decimal import Decimal, localcontext

import jax
import jax.numpy as jnp
import numpy as np

import econjax as ej


def exact(count, mean, dispersion):
    product = Decimal(1)
    for j in range(count):
        product *= (1 + j * dispersion) * mean / (j + 1)
    return product.ln() - (count + 1 / dispersion) * (1 + dispersion * mean).ln()


def exact_derivatives(count, mean, dispersion):
    with localcontext(prec=120):
        h = Decimal("1e-20")
        # The shift keeps the stencil off the removable singularity at 0.
        centre = Decimal(dispersion) + Decimal("1e-30")
        low, mid, high = (exact(count, Decimal(mean), centre + k * h) for k in (-1, 0, 1))
        return [float(mid), float((high - low) / (2 * h)), float((high - 2 * mid + low) / h**2)]


def test_value_and_two_derivatives_from_zero_dispersion_up():
    dispersions = [0.0, 1e-15, 1e-9, 1e-5, 1e-3, 0.0299, 0.0301, 0.2, 1.0, 50.0]
    cases = list(itertools.product([0, 1, 2, 9, 400], [0.01, 1.0, 300.0], dispersions))
    density = ej.negative_binomial_log_density
    orders = density, jax.grad(density, 2), jax.hessian(density, 2)
    computed = jax.jit(jax.vmap(lambda *case: jnp.stack([f(*case) for f in orders])))(*np.array(cases).T)
    np.testing.assert_allclose(computed, [exact_derivatives(*case) for case in cases], rtol=1e-9, atol=1e-10)


def test_edges_of_the_support():
    values = ej.negative_binomial_log_density(
        np.array([0, 1, -1, 1]), np.array([0, 0, 1, 1]), np.r_[1, 1, 1, -0.1]
    )
    np.testing.assert_allclose(values, [0, -np.inf, -np.inf, np.nan], atol=1e-14)
    assert jax.grad(ej.negative_binomial_log_density, 1)(0, 0.0, 0.5) == -1


def test_a_long_vector_equals_its_parts():
    counts = np.arange(70_001.0) % 13
    slopes = jax.jacfwd(lambda dispersion, y: ej.negative_binomial_log_density(y, 1 + y / 2, dispersion))
    np.testing.assert_allclose(slopes(0.3, counts), np.resize(slopes(0.3, counts[:13]), 70_001), rtol=1e-12)
