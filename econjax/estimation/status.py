"""How a search ended."""

import enum


class Status(enum.IntEnum):
    """The code in `Fit.status`. Only `CONVERGED` is success."""

    CONVERGED = 0
    UNFINISHED = 1
    INTERRUPTED = 2
    FLAT = 3
    STALLED = 4
    BLOCKED = 5
    FAILED = 6

    @property
    def message(self) -> str:
        return _MESSAGES[self]


_MESSAGES = {
    Status.CONVERGED: "The fit converged.",
    Status.UNFINISHED: "The fit did not converge within `max_steps`. Raise it, or start from `fit.params`.",
    Status.INTERRUPTED: (
        "The fit was interrupted before it converged, and holds the best point so far. "
        "Continue from `fit.params`, or from the checkpoint."
    ),
    Status.FLAT: (
        "The fit did not converge: the objective does not respond to any free parameter here. Check that "
        "the parameters are used. If choices are on a grid, make them an `Interval`, or pass "
        "`method=ej.NelderMead()` with bounds wide enough to change a choice."
    ),
    Status.STALLED: (
        "The fit did not converge: no step improves it, yet the derivatives show no optimum, as at a kink "
        "or a saddle. Pass `method=ej.NelderMead()` or more `starts`."
    ),
    Status.BLOCKED: (
        "The fit did not converge: the model fails right beside the best point. Call it there to see why, "
        "then widen its grids or tighten the bounds."
    ),
    Status.FAILED: (
        "The fit did not converge: the objective or its derivatives are not finite at the start. Start "
        "elsewhere, or look for a `jnp.where` that masks an invalid result and not its input."
    ),
}
