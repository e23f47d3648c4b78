"""Solves the model in a reference file, and returns every result that the model's statement lists."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.reference import economies, estimators, grid_models, households

Solver = Callable[[dict[str, Any], dict[str, Any]], dict[str, Any]]
SOLVERS: dict[str, Solver] = grid_models.SOLVERS | households.SOLVERS | economies.SOLVERS | estimators.SOLVERS


def results(case: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The results for a parsed reference file. Data files are named relative to its `folder`."""
    if case.get("model") not in SOLVERS:
        raise SystemExit(
            f"The file's `model` is {case.get('model')!r}. Known models: {', '.join(sorted(SOLVERS))}."
        )
    parameters = dict(case["parameters"])
    if "data_file" in parameters:
        parameters["data_file"] = folder / parameters["data_file"]
    return SOLVERS[case["model"]](parameters, case.get("at", {}))
