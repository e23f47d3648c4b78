"""What a case is, and how it is run: each side in a fresh process, and then judged against its target."""

import functools
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

Result = dict[str, Any]


class Side(NamedTuple):
    """A function under `benchmarks` that returns a `Run`, and its arguments from coarsest to finest."""

    label: str
    function: str
    settings: Sequence[dict[str, Any]] = ({},)
    on_cpu: bool = False
    once: bool = False
    """A slow peer that compiles nothing is called once."""


class Target(NamedTuple):
    """A goal, and its test on our result and the peer's."""

    text: str
    met: Callable[[Result, Result], bool]
    needs_peer: bool = True


class Case(NamedTuple):
    """A row. `warm` times later calls, `cold` takes the ratio of first calls, `buffers` counts only those."""

    name: str
    ours: Side
    peers: Sequence[Side] = ()
    target: Target | None = None
    warm: bool = True
    cold: bool = False
    buffers: bool = False
    gpu: bool = False


def seconds(result: Result) -> float:
    return result["warm"] or result["first"]


def accurate(result: Result) -> bool:
    return result["error"] is None or result["error"] <= 1


@functools.cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()


@functools.cache
def python(*arguments: str, on_cpu: bool) -> subprocess.CompletedProcess[str]:
    """Run Python in a fresh process, once for all the rows that share a side."""
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    if environment.pop("PYTHONDONTWRITEBYTECODE", None):  # or every process would compile every import
        environment["PYTHONPYCACHEPREFIX"] = _scratch().name
    environment |= {"JAX_PLATFORMS": "cpu"} if on_cpu else {}
    command, root = [sys.executable, *arguments], Path(__file__).parents[1]
    return subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True)


def find_gpu() -> str | None:
    """The name of the GPU. A child process asks, so that this one holds none of its memory."""
    return (
        python("-c", "import jax; print(jax.devices('gpu')[0].device_kind)", on_cpu=False).stdout.strip()
        or None
    )


def _measure(side: Side, case: Case) -> Result:
    warm = case.warm and not side.once
    job = {"function": side.function, "settings": side.settings, "warm": warm, "buffers": case.buffers}
    done = python("-m", "benchmarks.worker", json.dumps(job), on_cpu=side.on_cpu or not case.gpu)
    if done.returncode:
        return {
            "label": side.label,
            "failed": (done.stderr.strip() or f"exit {done.returncode}").splitlines()[-1],
        }
    return {"label": side.label} | json.loads(done.stdout.splitlines()[-1])


def run(case: Case, gpu: bool) -> Result:
    """The case's row. The baseline is the fastest of the peers that are accurate enough, if any is."""
    row = {"case": case.name, "gpu": case.gpu, "target": case.target and case.target.text}
    if case.gpu and not gpu:
        return row | {"verdict": "unmeasured"}
    ours, *peers = (_measure(side, case) for side in (case.ours, *case.peers))
    measured = [peer for peer in peers if "first" in peer]
    peer = min(measured, key=lambda peer: (not accurate(peer), seconds(peer)), default={})
    if "first" not in ours:
        verdict = "failed"
    elif not accurate(ours):
        verdict = "inaccurate"
    elif case.target is None:
        verdict = "measured"
    elif case.target.needs_peer and not peer:
        verdict = "no peer"
    else:
        verdict = "met" if case.target.met(ours, peer) else "missed"
    clock = (lambda result: result["first"]) if case.cold else seconds
    ratio = clock(peer) / clock(ours) if peer and "first" in ours else None
    return row | {"ours": ours, "peer": peer, "peers": peers, "ratio": ratio, "verdict": verdict}
