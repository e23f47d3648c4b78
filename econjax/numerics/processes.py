"""Risk: Markov chains, shocks and lotteries, and the usual ways to discretise them."""

import functools
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from econjax.errors import ModelError, traced
from econjax.numerics.grids import count, numbers

SUM_TOLERANCE = 2e-5
"""How far probabilities may sum from 1: enough for a table printed to six decimals."""


def _array_or_formula(value: Any, what: str) -> Any:
    return value if isinstance(value, str) or callable(value) else jnp.asarray(numbers(value, what))


class Markov(eqx.Module):
    """A state that moves between ages: `transition[i, j]` = P(`nodes[j]` next | `nodes[i]` now).

    Either field may be a parameter's name, or a function of parameters and `age`.
    """

    nodes: Any
    transition: Any

    def __init__(self, nodes: Any, transition: Any):
        self.nodes = _array_or_formula(nodes, "The nodes of a `Markov`")
        self.transition = _array_or_formula(transition, "The transition matrix of a `Markov`")

    def __len__(self) -> int:
        return self.nodes.shape[-1]

    @property
    def points(self) -> Array:
        return self.nodes

    def stationary(self) -> "Shock":
        """The long-run distribution of a chain that has only one. Another raises, or is NaN if traced."""
        probabilities = _long_run(self.transition)
        if not traced(probabilities) and np.isnan(probabilities).any():
            raise ModelError(
                "The chain has no single long-run distribution, because some of its values never lead to "
                "others. Give the shares yourself, as `ej.Shock(chain.nodes, shares)`."
            )
        return Shock(self.nodes, probabilities)


@jax.jit
def _long_run(transition: Array) -> Array:
    n = len(transition)
    system = jnp.eye(n) - transition.T / transition.sum(1) + 1
    unique = jnp.linalg.matrix_rank(jax.lax.stop_gradient(system)) == n
    return jnp.where(unique, jnp.linalg.solve(system, jnp.ones(n)), jnp.nan)


class Shock(eqx.Module):
    """A draw that is independent of the past: `nodes[i]` with `probabilities[i]`.

    Joint shocks have one column of `nodes` for each name. Either field may be a name or a function.
    """

    nodes: Any
    probabilities: Any

    def __init__(self, nodes: Any, probabilities: Any):
        self.nodes = _array_or_formula(nodes, "The nodes of a `Shock`")
        self.probabilities = _array_or_formula(probabilities, "The probabilities of a `Shock`")


class Lottery(eqx.Module):
    """A random law of motion: `function` returns one probability for each value of the next state."""

    function: Callable[..., Any] | str


def proper(probabilities: Float[Array, "... n"]) -> Bool[Array, "..."]:
    """Whether each row is a probability distribution."""
    return (jnp.abs(probabilities.sum(-1) - 1) <= SUM_TOLERANCE) & (probabilities.min(-1) >= -1e-14)


def impropriety(probabilities: Any) -> str | None:
    """Why a vector or a transition matrix does not hold probabilities, as the end of a sentence."""
    matrix = np.atleast_2d(probabilities)
    for i, row in enumerate(matrix):
        where = f"row {i} of its transition matrix" if np.ndim(probabilities) == 2 else "its probabilities"
        if not row.min() >= -1e-14:
            kind = "negative" if row.min() < 0 else "NaN"
            return f"has a {kind} entry, {row.min():g}, in {where}."
        if not abs(row.sum() - 1) <= SUM_TOLERANCE:
            problem = f"has a sum of {row.sum():.8g}, not 1, in {where}."
            if len(matrix) > 1 and matrix.min() >= 0 and np.abs(matrix.sum(0) - 1).max() <= SUM_TOLERANCE:
                problem += " Its transpose would be valid: rows are today's state, columns tomorrow's."
            return problem
    return None


def _require(what: str, **conditions: tuple[Any, Callable[[Any], Any], str]) -> None:
    for name, (value, holds, wording) in conditions.items():
        if not traced(value) and not np.all(holds(numbers(value, f"`{name}` of `{what}`"))):
            raise ModelError(f"`{what}` needs {name} {wording}, not {value}.")


def _require_stationary(what: str, rho: ArrayLike, innovation_sd: ArrayLike) -> None:
    _require(
        what,
        rho=(rho, lambda x: abs(x) < 1, "strictly between -1 and 1"),
        innovation_sd=(innovation_sd, lambda x: x >= 0, "of 0 or more"),
    )


def tauchen(
    n: int, *, rho: ArrayLike, innovation_sd: ArrayLike, mean: ArrayLike = 0.0, n_sd: ArrayLike = 3.0
) -> Markov:
    """Tauchen's (1986) chain for z' - mean = rho (z - mean) + e, with sd(e) = `innovation_sd`.

    The nodes are equally spaced over `n_sd` stationary deviations on each side of `mean`.
    """
    _require_stationary("tauchen", rho, innovation_sd)
    _require("tauchen", n_sd=(n_sd, lambda x: x > 0, "above 0"))
    return Markov(*_tauchen(count(n, "`tauchen`"), rho, innovation_sd, mean, n_sd))


@functools.partial(jax.jit, static_argnums=0)
def _tauchen(n: int, rho: Any, sd: Any, mean: Any, n_sd: Any) -> tuple[Array, Array]:
    # In units of the innovation's deviation, so that a deviation of zero is no special case.
    nodes = _symmetric(n) * n_sd / jnp.sqrt(1 - rho**2)
    below = jax.scipy.special.ndtr((nodes[1:] + nodes[:-1]) / 2 - rho * nodes[:, None])
    return mean + sd * nodes, jnp.diff(below, prepend=0.0, append=1.0)


def rouwenhorst(n: int, *, rho: ArrayLike, innovation_sd: ArrayLike, mean: ArrayLike = 0.0) -> Markov:
    """Rouwenhorst's (1995) chain for z' - mean = rho (z - mean) + e, with sd(e) = `innovation_sd`.

    It has the process's variance and autocorrelation exactly, however persistent it is.
    """
    _require_stationary("rouwenhorst", rho, innovation_sd)
    return Markov(*_rouwenhorst(count(n, "`rouwenhorst`"), rho, innovation_sd, mean))


@functools.partial(jax.jit, static_argnums=0)
def _rouwenhorst(n: int, rho: Any, sd: Any, mean: Any) -> tuple[Array, Array]:
    # The state counts how many of n - 1 switches are on. Row i starts with i of them on.
    stay = (1 + rho) / 2

    def add_switch(rows: Array, switch: Array) -> tuple[Array, None]:
        on = jnp.where(switch < jnp.arange(n), stay, 1 - stay)[:, None]
        return (1 - on) * rows + on * jnp.roll(rows, 1, axis=1), None

    transition, _ = jax.lax.scan(add_switch, jnp.zeros((n, n)).at[:, 0].set(1), jnp.arange(n - 1))
    return mean + _symmetric(n) * sd * jnp.sqrt((n - 1) / (1 - rho**2)), transition


def _symmetric(n: int) -> np.ndarray:
    return np.linspace(-1, 1, n) if n > 1 else np.zeros(1)


def normal(n: int, *, mean: ArrayLike = 0.0, sd: ArrayLike = 1.0) -> Shock:
    """A normal shock on `n` Gauss-Hermite nodes, exact for polynomials below degree 2n."""
    _require("normal", sd=(sd, lambda x: x >= 0, "of 0 or more"))
    nodes, weights = np.polynomial.hermite_e.hermegauss(count(n, "`normal`"))
    return Shock(mean + sd * nodes, weights / math.sqrt(2 * math.pi))


def lognormal(n: int, *, log_sd: ArrayLike, mean: ArrayLike = 1.0) -> Shock:
    """A shock whose log is normal with deviation `log_sd`, scaled so that its own mean is `mean`."""
    _require("lognormal", log_sd=(log_sd, lambda x: x >= 0, "of 0 or more"))
    log = normal(n, sd=log_sd)
    levels = jnp.exp(log.nodes)
    return Shock(mean * levels / (levels @ log.probabilities), log.probabilities)
