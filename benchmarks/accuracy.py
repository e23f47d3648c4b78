"""The reference results in `tests/reference`, and how far an answer is from them."""

import json
from pathlib import Path
from typing import Any

import numpy as np

FOLDER = Path(__file__).parents[1] / "tests" / "reference"
Values = dict[str, Any]


def distance(found: Any, expected: Any, rtol: float = 0.0, atol: Any = 0.0) -> float:
    """The largest error in units of its tolerance, so that 1 or less passes. NaN is infinitely far."""
    errors = np.abs(np.asarray(found) - expected) / (atol + rtol * np.abs(expected))
    return float(np.max(np.where(np.isnan(errors), np.inf, errors)))


class Reference:
    """One model's parameters `p`, the points `at` which it is evaluated, and what is expected there."""

    def __init__(self, model: str) -> None:
        file = json.loads((FOLDER / f"{model}.json").read_bytes())
        self.p, self.at = file["parameters"], file["at"]
        self.expected, self.tolerance = file["expected"], file["tolerance"]

    def error(self, *, noise: float = 0.0, **found: Any) -> float:
        """The `distance` of the worst named result. `noise` is the relative error that sampling may add."""
        limits = self.tolerance
        return max(
            distance(value, self.expected[name], limits[name]["rtol"] + noise, limits[name]["atol"])
            for name, value in found.items()
        )


def nudged(p: Values, nudge: float, name: str = "discount_factor") -> Values:
    """`p` with one parameter a little lower, so that no call can reuse the last one's answer."""
    return p | {name: p[name] * (1 - nudge)}
