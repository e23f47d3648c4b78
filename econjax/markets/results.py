"""What every result for an economy offers: variables by name, the markets' residuals, and labels."""

from typing import TYPE_CHECKING

import equinox as eqx
import numpy as np
from jaxtyping import Array, Int

from econjax.errors import ModelError, listed, suggest, traced
from econjax.markets.wiring import Values, Wiring

if TYPE_CHECKING:
    import xarray


class Result(eqx.Module):
    """An economy's variables, in a stationary state or along a first axis over dates."""

    wiring: Wiring = eqx.field(static=True)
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
        names = (name for name in self.wiring.variables if self[name].shape == residuals.shape[:-1])
        data = {name: (dims, np.asarray(self[name])) for name in names}
        labels = {dim: np.arange(n) for dim, n in zip(dims, residuals.shape, strict=False)}
        return xarray.Dataset(
            data | {"residual": ([*dims, "market"], residuals)}, labels | {"market": self.wiring.markets}
        )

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

    def __repr__(self) -> str:
        if traced(self.values) or self.status.ndim:
            return f"{type(self).__name__}({listed(self.wiring.variables)})"
        table, width = self.to_xarray(), max(map(len, [*self.wiring.variables, *self.wiring.markets]))
        lines = [
            type(self).__name__ + (f" at dates 0 and {len(table.date) - 1}" if "date" in table.dims else "")
        ]
        for name, x in table.drop_vars("residual").items():
            lines.append(
                f"  {name:{width}}"
                + "".join(f" {v:12.6g}" for v in (x.values[[0, -1]] if x.ndim else [x.item()]))
            )
        lines.append("Largest residuals")
        lines += [f"  {name:{width}} {np.abs(x).max():12.1e}" for name, x in self.residuals.items()]
        return "\n".join(lines)
