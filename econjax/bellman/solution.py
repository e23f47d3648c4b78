"""A solved model."""

from typing import TYPE_CHECKING, Any

import equinox as eqx
from jaxtyping import Array, Int

from econjax.bellman import evaluation
from econjax.bellman.finite import History
from econjax.display.tables import Summarised, Summary, unusable
from econjax.kernels.backends import Backend
from econjax.model.description import horizon, parameter_note, stage_rows
from econjax.model.model import Model
from econjax.model.parameters import Parameters
from econjax.model.plan import Plan
from econjax.numerics.fixed_point import Convergence

if TYPE_CHECKING:
    import xarray
    from matplotlib.axes import Axes


class Solution(Summarised):
    """Values and choices for every stage at every age.

    A bare name means the first stage that defines it, and `"earn.value"` picks another.
    """

    plan: Plan = eqx.field(static=True)
    backend: Backend | None = eqx.field(static=True)
    parameters: Parameters
    history: History
    convergence: Convergence | None
    """For the infinite horizon, the steps taken, the residual and the bound on the error."""
    status: Int[Array, ""]
    """Zero if the solution can be trusted. Only a traced solve returns anything else."""

    @property
    def model(self) -> Model:
        return self.plan.model

    def evaluate(self, name: str, /, age: Any = None, **states: Any) -> Array:
        """`"value"`, a choice or a function at any states, broadcasting over arrays.

        The stage is solved again at those states, so kinks and jumps fall where they should. Discrete
        states are given by value. The result is a mean over taste shocks, and over any draws it reads.
        Pass a choice with taste shocks, as in `work=1`, for the result given that choice.
        """
        return evaluation.evaluate(self, name, age, states, odds=False)

    def probabilities(self, choice: str, /, age: Any = None, **states: Any) -> Array:
        """The probability of each value of a discrete choice, along a last axis."""
        return evaluation.evaluate(self, choice, age, states, odds=True)

    def to_xarray(self) -> "xarray.Dataset":
        """Values, choices and functions on the grids, labelled by age and state."""
        from econjax.bellman.labelling import to_xarray

        return to_xarray(self)

    def plot(
        self,
        name: str | None = None,
        /,
        *,
        along: str | None = None,
        across: str | None = None,
        ax: "Axes | None" = None,
        **states: Any,
    ) -> "Axes":
        """A choice, a function or `"value"` along one state: a line for each of a few ages.

        A `Discrete` choice is drawn as regions, which under taste shocks show the likeliest option.

        Args:
            name: what to draw. The default is the first continuous choice, or else the first choice.
            along: the state on the horizontal axis, or `"age"`. The default is the stage's money.
            across: a state or `"age"` for the vertical axis, which turns lines into a map.
            ax: the matplotlib axes to draw on.
            states: for `age` or a state, a number holds it fixed, a short list gives a line for each
                entry, and a long one gives the horizontal axis. Other states stay on their middle nodes.
        """
        from econjax.bellman.sections import plot

        return plot(self, name, along, across, ax, states)

    def _summary(self) -> Summary:
        title, rows = f"Solution with {horizon(self.model)}", stage_rows(self.model, self.plan)
        if reason := unusable(self):
            return Summary(f"{title} ({reason})", rows)
        notes = [parameter_note(self.parameters)]
        if report := self.convergence:
            notes.append(f"Converged in {report.steps} steps, to a relative error of {report.error:.1e}")
        return Summary(title, rows, notes)
