"""`jacobian`: sequence-space Jacobians, and the impulse responses and moments that follow from them."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Int

from econjax.display.paths import plot_curves
from econjax.errors import ModelError, listed, suggest, traced
from econjax.kernels.compiling import compiled
from econjax.markets.equilibria import Equilibrium
from econjax.markets.fake_news import Matrix
from econjax.markets.linearisation import linearised, raise_singular, require_paths
from econjax.markets.paths import Paths, raise_unsettled, unsettled
from econjax.markets.roots import SINGULAR, SOLVED, UNSETTLED, trusted
from econjax.markets.wiring import Values, Wiring
from econjax.numerics.grids import numbers

if TYPE_CHECKING:
    import xarray
    from matplotlib.figure import Figure

Impulses = Mapping[str, ArrayLike]


def _entry(matrices: dict[str, dict[str, Matrix]], output: str, source: str) -> Matrix:
    if output not in matrices:
        raise ModelError(f"The Jacobian has no output `{output}`. {suggest(output, matrices)}")
    if source not in matrices[output]:
        raise ModelError(
            f"The Jacobian of `{output}` has no input `{source}`. {suggest(source, matrices[output])}"
        )
    return matrices[output][source]


class Jacobian(eqx.Module):
    """Derivatives of paths, in levels: entry [t, s] is d output(t) / d input(s), with s foreseen from date 0.

    `jacobian["capital", "tfp"]` is in general equilibrium. `households` holds prices fixed.
    """

    wiring: Wiring = eqx.field(static=True)
    shocks: tuple[str, ...] = eqx.field(static=True)
    general: dict[str, dict[str, Matrix]]
    partial: dict[str, dict[str, Matrix]]
    inverse: Array
    """The inverse derivative of the conditions' paths in the unknowns', which `transition` can reuse."""
    status: Int[Array, ""]
    """Zero if the result can be trusted. Only a traced call returns anything else."""

    def __getitem__(self, names: tuple[str, str]) -> Matrix:
        if not isinstance(names, tuple) or len(names) != 2:
            raise ModelError('A Jacobian takes a variable and a shock, as in `jacobian["capital", "tfp"]`.')
        return _entry(self.general, *names)

    def households(self, aggregate: str, source: str) -> Matrix:
        """The derivative of an aggregate in one variable that households read, with the others fixed."""
        return _entry(self.partial, aggregate, source)

    @property
    def horizon(self) -> int:
        return self.inverse.shape[-1] // len(self.wiring.unknowns)

    @property
    def residuals(self) -> dict[str, dict[str, Matrix]]:
        """The derivative of every condition and check in each shock."""
        return {name: self.general[name] for name in self.wiring.markets}

    def response(self, impulses: Impulses, *, max_unsettled: float = 0.01) -> Paths:
        """Every variable's linear deviation from its stationary value, after deviations in some shocks.

        An impulse that is shorter than the horizon ends with zeros.
        """
        if not isinstance(impulses, Mapping) or not impulses:
            raise ModelError('Impulses are a dictionary such as {"tfp": 0.01 * 0.9 ** np.arange(300)}.')
        for name in impulses.keys() - self.shocks:
            raise ModelError(f"`{name}` is not among the Jacobian's `shocks`. {suggest(name, self.shocks)}")
        given = {name: numbers(path, f"The impulse to `{name}`") * 1.0 for name, path in impulses.items()}
        for name, path in given.items():
            if path.ndim > 1 or path.size > self.horizon or not (traced(path) or np.isfinite(path).all()):
                raise ModelError(
                    f"The impulse to `{name}` must be at most {self.horizon} finite numbers, one for each "
                    f"date of the horizon, but has shape {path.shape}."
                )
        paths, gaps, flags = _response(self, given, max_unsettled)
        if not traced(paths.status) and paths.status.item() == UNSETTLED:
            raise_unsettled(lax.stop_gradient(gaps), flags, max_unsettled)
        return paths

    def covariance(self, first: str, second: str, impulses: Impulses, lag: ArrayLike = 0) -> Array:
        """The covariance of `first` at date t with `second` at t - `lag`, for one lag or several.

        The shocks are independent. Each impulse is a shock's path after an innovation of one deviation.
        """
        responses = [self.response({name: path}) for name, path in impulses.items()] or [
            self.response(impulses)
        ]
        lags = numbers(lag, "`lag`")
        if lags.dtype.kind not in "iu":
            raise ModelError(f"`lag` is a whole number of dates, not {lag}.")
        products = sum(jnp.correlate(paths[first], paths[second], "full") for paths in responses)
        return jnp.pad(products, 1)[jnp.clip(self.horizon + lags, 0, 2 * self.horizon)]

    def variance(self, name: str, impulses: Impulses) -> Array:
        """The variance over time. See `covariance`."""
        return self.covariance(name, name, impulses)

    def autocorrelation(self, name: str, impulses: Impulses, lag: ArrayLike = 1) -> Array:
        """The correlation of a variable with its own past. See `covariance`."""
        return self.covariance(name, name, impulses, lag) / self.variance(name, impulses)

    def to_xarray(self) -> "xarray.Dataset":
        """Each variable by `shock`, and `households` by `aggregate` and `input`, over dates `t` and `s`."""
        import xarray

        def labelled(matrices: dict[str, Any], dim: str) -> xarray.DataArray:
            stacked = np.reshape(list(matrices.values()), (-1, self.horizon, self.horizon))
            return xarray.DataArray(stacked, {dim: list(matrices), "t": dates, "s": dates})

        dates = np.arange(self.horizon)
        arrays = {name: labelled(row, "shock") for name, row in self.general.items() if row}
        if self.partial:
            rows = [
                labelled(row, "input").expand_dims(aggregate=[name]) for name, row in self.partial.items()
            ]
            arrays["households"] = xarray.concat(rows, "aggregate", join="outer", fill_value=0.0)
        return xarray.Dataset(arrays)

    def plot(self, *pairs: tuple[str, str], dates: Sequence[int] | None = None) -> "Figure":
        """Some columns for each pair of a variable and a shock, or else of the households' Jacobians."""
        import xarray

        matrices = {pair: self[pair] for pair in pairs} or {
            (y, x): matrix for y, row in (self.partial or self.general).items() for x, matrix in row.items()
        }
        largest = max(np.abs(m).max() for m in matrices.values())
        matrices = {pair: m for pair, m in matrices.items() if pairs or np.abs(m).max() >= 1e-10 * largest}
        columns = np.unique(self.horizon * np.array([0, 1, 2, 4]) // 12 if dates is None else dates)
        curves = {f"d {y} / d {x}": (("t", "s"), np.asarray(m)[:, columns]) for (y, x), m in matrices.items()}
        return plot_curves(xarray.Dataset(curves, {"s": columns}))

    def __repr__(self) -> str:
        return f"Jacobian over {self.horizon} dates, in {listed(self.shocks) or 'no shocks'}"


def jacobian(steady: Equilibrium, shocks: Sequence[str] | str = (), *, horizon: int = 300) -> Jacobian:
    """The derivatives of every variable's path in the paths of some parameters, around an equilibrium.

    Args:
        steady: a stationary equilibrium.
        shocks: the parameters that move. Each must be a single number.
        horizon: the number of dates. Later ones are stationary.
    """
    shocks = (shocks,) if isinstance(shocks, str) else tuple(dict.fromkeys(shocks))
    require_paths(steady, "jacobian", shocks, horizon)
    scalars = [name for name in steady.wiring.parameters if not steady[name].ndim]
    for name in set(shocks) - {*scalars}:
        raise ModelError(
            f"The shock `{name}` is not a parameter that is a single number. {suggest(name, scalars)}"
        )
    result = _jacobian(steady, shocks, int(horizon))
    if not traced(result.status) and result.status.item() == SINGULAR:
        raise_singular(steady)
    return result


@compiled(1, 2, side_by_side=True)
def _jacobian(steady: Equilibrium, shocks: tuple[str, ...], horizon: int) -> Jacobian:
    wiring = steady.wiring
    wanted = [name for name in (*wiring.variables, *wiring.markets, *shocks) if not steady[name].ndim]
    linear = linearised(steady, shocks, wanted, horizon)
    status = jnp.where((steady.status == SOLVED) & linear.singular, SINGULAR, steady.status)
    general, partial = trusted((linear.general, linear.households), status)
    return Jacobian(wiring, shocks, general, partial, linear.inverse, status)


@compiled()
def _response(jacobian: Jacobian, impulses: Values, limit: float) -> tuple[Paths, Values, Values]:
    padded = {name: jnp.pad(x.ravel(), (0, jacobian.horizon - x.size)) for name, x in impulses.items()}
    values = {
        name: jnp.array(
            [jnp.dot(row[shock], path, precision="highest") for shock, path in padded.items()]
        ).sum(0)
        for name, row in jacobian.general.items()
    }
    gaps = {name: path for name, path in values.items() if name not in jacobian.wiring.markets}
    largest = jnp.abs(jnp.stack(list(gaps.values()))).max()
    floor = jnp.finfo(largest.dtype).eps ** 0.5 * largest
    flags = {name: unsettled(gap, limit, floor) for name, gap in gaps.items()}
    status = jnp.where(jnp.array(list(flags.values())).any(), UNSETTLED, jacobian.status)
    zeros = {name: jnp.zeros_like(largest) for name in gaps}
    return Paths(jacobian.wiring, tuple(impulses), trusted(values, status), status, zeros), gaps, flags
