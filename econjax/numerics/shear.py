"""Reading across rows whose values end at different amounts of money.

A borrowing limit may depend on another grid, as does the cost of a habit. At equal money, rows beside such a
floor are too unlike to blend, and every cell that it crosses would have no value. That loss would grow at
each age. So each row is read as far above its own floor as the point is above the blend of the floors.
Any smooth shear gives a valid interpolant, and a table with no floor inside its grid gets none.
"""

from collections.abc import Callable, Mapping

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from econjax.kernels.axes import read
from econjax.kernels.compiling import stored
from econjax.numerics.patches import Corner, Patch
from econjax.numerics.slopes import differences, held_to
from econjax.numerics.tables import shifted
from econjax.numerics.utility import reciprocal

_LEVEL = 1e-3
"""The share of the first cell by which the floors of rows may differ, and their nodes still line up."""


class Shear(eqx.Module):
    """How far each row's floor is above the first node, and the slope of that along each lesser axis."""

    lifts: Float[Array, "*rows"]
    tilts: dict[int, Float[Array, "*rows"]]
    active: Bool[Array, "*rows"]
    """Whether the lifts differ among the rows that are blended."""

    def __init__(self, floors: Array, alive: Array, grids: Mapping[int, Array], main: int) -> None:
        rows, lesser = alive.any(main, keepdims=True), tuple(k for k in grids if k != main)
        first, second = grids[main][:2]
        self.lifts = stored(jnp.where(rows, jnp.maximum(floors - first, 0), 0))
        self.tilts = stored({k: differences(self.lifts, rows, grids[k], k) for k in lesser})
        lowest = jnp.where(rows, self.lifts, jnp.inf).min(lesser, keepdims=True)
        self.active = stored(self.lifts.max(lesser, keepdims=True) - lowest > _LEVEL * (second - first))

    def slopes(self, given: Mapping[int, Array], main: int, margins: Array, first: Array) -> dict[int, Array]:
        """A table's slopes at constant `margins` above the floor. `first` marks the nodes beside it.

        Beside a pole, the error of a tilt would swamp the slope. So there, as far as the tilt is in doubt,
        the slope is taken to be worth an amount of money that vanishes at the floor.
        """
        steep, found = given[main], dict(given)
        known, size = first & (steep * shifted(steep, -1, main) > 0), margins * steep
        ratio = jnp.where(known, size, 0) * reciprocal(jnp.where(known, shifted(size, -1, main), 1))
        for k, tilt in self.tilts.items():
            slope = given[k] + tilt * steep
            doubt = 2 * jnp.maximum(*(jnp.abs(shifted(tilt, by, k) - tilt) for by in (1, -1)))
            change = held_to(ratio * shifted(slope, -1, main) - slope, doubt * jnp.abs(steep))
            found[k] = slope + jnp.where(known, change, 0)
        return stored(found)

    def level(self, patch: Patch, money: Array) -> Callable[[Array], Array]:
        """For each row, the money that lies as far above its floor as the point's does."""
        lifts = self.lifts.ravel()

        def add(corner: Corner, total: Array) -> Array:
            tilts = {k: read(self.tilts[k].ravel(), corner.row) for k in corner.reaches}
            beyond = sum(tilts[k] * cell.beyond for k, cell in patch.cells.items())
            return total + corner.weight * (corner.term(read(lifts, corner.row), tilts) + beyond)

        lift = stored(patch.fold(add, jnp.zeros_like(money)))
        return lambda row: money + (read(lifts, row) - lift)
