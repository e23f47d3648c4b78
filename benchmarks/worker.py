"""Measures one side of one case, in a process of its own: `python -m benchmarks.worker SIDE_AS_JSON`."""

import importlib
import json
import resource
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

WARM_SECONDS, MOST_CALLS, NUDGE = 1.5, 151, 3e-6


class Run(NamedTuple):
    """Something to time. `call(0.0)` has the reference's parameters, and other arguments move them."""

    call: Callable[[float], Any]
    error: Callable[[Any], float | None] | None = None
    note: Callable[[Any], str] | None = None
    buffers: Callable[[], int] | None = None
    """The bytes that the compiled call needs, which process memory would hide behind the compiler's."""


def buffers_of(function: Callable[[float], Any]) -> Callable[[], int]:
    def count() -> int:
        import jax

        sizes: Any = jax.jit(function).lower(0.0).compile().memory_analysis()
        return sizes.temp_size_in_bytes + sizes.output_size_in_bytes

    return count


def timed(run: Run, nudge: float) -> tuple[float, Any]:
    start = time.perf_counter()
    result = run.call(nudge)
    if jax := sys.modules.get("jax"):
        jax.block_until_ready(result)
    return time.perf_counter() - start, result


def warm_seconds(run: Run, budget: float = WARM_SECONDS) -> float:
    seconds: list[float] = []
    while len(seconds) < MOST_CALLS and sum(seconds) < budget * (8 if len(seconds) < 3 else 1):
        seconds.append(timed(run, NUDGE * (len(seconds) + 1))[0])
    return statistics.median(seconds)


def peak_bytes() -> int:
    """The most memory that the GPU, or else the process, has held."""
    device = sys.modules["jax"].devices()[0].memory_stats() if "jax" in sys.modules else None
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return (device or {}).get("peak_bytes_in_use", resident)


def measure(function: str, settings: list[dict[str, Any]], warm: bool, buffers: bool) -> dict[str, Any]:
    """Try `settings` in turn until one is accurate enough. Only the first of them finds the process cold."""
    module, name = function.rsplit(".", 1)
    try:
        prepare = getattr(importlib.import_module(f"benchmarks.{module}"), name)
    except ModuleNotFoundError as missing:
        return {"skipped": f"{missing.name} is not installed"}
    # Until a process has freed one large array, glibc may return and fetch the same pages on every call.
    np.empty(30 * 2**20, np.uint8)
    before, trials = peak_bytes(), []
    for setting in settings:
        run = prepare(**setting)
        first, result = timed(run, 0.0)
        memory = peak_bytes() - before
        error = run.error(result) if run.error else None
        note = run.note(result) if run.note else None
        del result
        seconds = warm_seconds(run) if warm else None
        trials.append({"setting": setting, "first": first, "warm": seconds, "error": error, "note": note})
        if error is None or error <= 1:
            break
    if buffers and run.buffers:
        memory = run.buffers()
    return trials[-1] | {"first": trials[0]["first"], "memory": memory, "trials": trials}


if __name__ == "__main__":
    print("\n" + json.dumps(measure(**json.loads(sys.argv[1]))))
