"""Gradients, batches of parameter sets, calibration, likelihood, and the coverage of confidence intervals."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from econjax.models import buffer_stock, negative_binomial

import econjax as ej
from benchmarks import problems
from benchmarks.accuracy import Reference, Values, distance, nudged
from benchmarks.runs.households import buffer_model
from benchmarks.worker import Run


def _savings(points: int) -> tuple[Reference, Values, Callable[[Values], jax.Array]]:
    """The buffer-stock reference, its parameters, and mean savings at its ages as a function of them."""
    ref = Reference("buffer_stock")
    model, params, initial = buffer_model(ref, points)

    def savings(params: Values) -> jax.Array:
        people = ej.distribution(ej.solve(model, params), initial)
        return people.mean("savings")[np.array(ref.at["profile_age"])]

    return ref, params, savings


def loss(points: int, gradient: bool) -> Run:
    """A loss in patience, risk aversion, the return, and income growth at 17 ages."""
    ref, params, savings = _savings(points)
    names, growth = ("discount_factor", "risk_aversion", "gross_return"), jnp.array(ref.p["income_growth"])

    def squares(free: jax.Array) -> jax.Array:
        table = {"income_growth": ej.by_age(growth.at[:17].set(free[3:]), 0)}
        return jnp.sum((savings(params | dict(zip(names, free[:3], strict=True)) | table) - 1) ** 2)

    compiled = jax.jit(jax.value_and_grad(squares) if gradient else squares)
    start = np.append([ref.p[name] for name in names], growth[:17])

    def error(found: Any) -> float:
        slopes = np.array([ref.expected[f"d_mean_assets_d_{name}"] for name in names[:2]])
        return distance(found[1][:2], 2 * slopes @ (np.array(ref.expected["mean_assets"]) - 1), rtol=0.05)

    return Run(lambda nudge: compiled(start * (1 - nudge)), error if gradient else None)


def batch(points: int, sets: int, vectorised: bool) -> Run:
    model, params, _ = buffer_model(Reference("buffer_stock"), points)
    patience = np.linspace(0.9, 0.96, sets)

    def solve(discount_factor: Any) -> ej.Solution:
        return ej.solve(model, params | {"discount_factor": discount_factor})

    every = jax.jit(jax.vmap(solve)) if vectorised else lambda values: list(map(solve, values))
    return Run(lambda nudge: every(patience - nudge))


def calibration(points: int) -> Run:
    ref, params, savings = _savings(points)
    targets = np.array(ref.expected["mean_assets"])
    options: Values = {"free": problems.BOUNDS, "targets": targets, "weights": targets**-2}
    start = params | problems.START
    return problems.fitted(
        ref, lambda nudge: ej.calibrate(savings, nudged(start, nudge), **options).estimates
    )


def regression(rows: int) -> Run:
    counts, regressors, error = problems.visits(rows)
    return Run(
        lambda nudge: negative_binomial.estimate(counts(nudge), regressors),
        lambda fit: error(fit.summary().estimate, fit.summary().standard_error),
    )


def coverage(points: int, samples: int, people: int) -> Run:
    """Fit the exact distribution to simulated samples, and count the 95% intervals that hold the truth."""
    ages, initial = range(12), {"cash": 1.0}
    model, params = buffer_stock.build(ages, points, 8), buffer_stock.parameters(ages, 8)
    solution, observed = ej.solve(model, params), np.array([1, 3, 5, 7, 9])

    def savings(params: Values) -> jax.Array:
        return ej.distribution(ej.solve(model, params), initial).mean("savings")[observed]

    def covers(seed: int) -> list[bool]:
        panel = ej.simulate(solution, people, key=jax.random.key(seed), initial=initial)
        data = np.asarray(panel["savings"])[observed]
        data = data[:, np.isfinite(data).all(0)]  # death is independent of wealth
        sample = {"targets": data.mean(1), "covariance": np.cov(data) / data.shape[1]}
        fit = ej.calibrate(savings, params, free=problems.BOUNDS, weights=ej.Weights.OPTIMAL, **sample)
        gaps = {name: abs(fit.estimates[name] - params[name]) for name in problems.BOUNDS}
        return [bool(fit.converged and gaps[name] <= 1.96 * fit.standard_errors[name]) for name in gaps]

    return Run(
        lambda _: np.mean([covers(seed) for seed in range(samples)], 0),
        lambda shares: distance(shares, 0.95, atol=3 * (0.95 * 0.05 / samples) ** 0.5),
        lambda shares: f"patience covered in {shares[0]:.1%} of samples, risk aversion in {shares[1]:.1%}",
    )
