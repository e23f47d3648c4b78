"""What every result for an economy offers: variables by name, the markets' residuals, and labels."""

from typing import TYPE_CHECKING

import equinox as eqx
import numpy as np
from jaxtyping import Array, Int

from econjax.display.tables import Summarised, Summary, shortened, spread, unusable
from econjax.errors import ModelError, listed, suggest
from econjax.markets.wiring import Values, Wiring

if TYPE_CHECKING:
    import xarray


class Result(Summarised):
    """An economy's variables, in a stationary state or along a first axis over dates."""

    wiring: Wiring = eqx.field(static=True)
    changed: tuple[str, ...] = eqx.field(static=True)
    """The parameters that were found or moved."""
    values: Values
    status: Int[Array, ""]
    """Zero if the result can be trusted. Only a traced call returns anything else."""

    def __getitem__(self, name: str) -> Array:
        if name not in self.values:
            names = (name for name in self.values if "." not in name)
            raise ModelError(f"The result has no variable `{name}`. {suggest(name, names)}")
        return self.values[name]

    @property
    def residuals(self) -> Values:
        """The value of every condition and check."""
        return {name: self.values[name] for name in self.wiring.markets}

    def to_xarray(self) -> "xarray.Dataset":
        """Every variable that is one number at a date, and `residual` by market."""
        import xarray

        residuals = np.stack(list(self.residuals.values()), -1)
        dims = self._dimensions(residuals.ndim - 1)
        names = [name for name in self._names if self[name].shape == residuals.shape[:-1]]
        data = {name: (dims, np.asarray(self[name])) for name in names}
        labels = {dim: np.arange(n) for dim, n in zip(dims, residuals.shape, strict=False)}
        return xarray.Dataset(
            data | {"residual": ([*dims, "market"], residuals)}, labels | {"market": self.wiring.markets}
        )

    @property
    def _names(self) -> list[str]:
        return [name for name in (*self.changed, *self.wiring.variables) if name in self.values]

    def _dimensions(self, n: int) -> list[str]:
        """The names of the first `n` axes, which `vmap` has added."""
        return ["batch", *(f"batch_{k}" for k in range(1, n))][:n]

    def _group(self, name: str | None) -> str:
        groups = self.wiring.groups
        if name is None and len(groups) == 1:
            return next(iter(groups))
        if name not in groups:
            raise ModelError(
                f"Name one of the groups of households: {listed(groups)}."
                if groups
                else "There are no households."
            )
        return name

    def _summary(self) -> Summary:
        title = type(self).__name__
        if reason := unusable(self):
            return Summary(f"{title} ({reason})", notes=[shortened(self._names)])
        table = self.to_xarray().drop_vars("residual")
        header = ["value"]
        if "date" in table.dims:
            table = table.isel(date=spread(table.date.values))
            header = [f"date {date}" for date in table.date.values]
        rows = [[name, *np.atleast_1d(x.values * 1.0)] for name, x in table.items()]
        sizes = ", ".join(f"{name} {np.abs(x).max():.1e}" for name, x in self.residuals.items())
        return Summary(title, [["", *header], *rows], [f"Largest residuals: {sizes}"])
