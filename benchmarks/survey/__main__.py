"""`python -m benchmarks.survey [MODEL ...]` prints each call's warm time, and its first in brackets."""

import argparse
import json

from benchmarks.harness import Result, python
from benchmarks.report import duration, joined
from benchmarks.survey.subjects import SIZES, SUBJECTS

parser = argparse.ArgumentParser(prog="python -m benchmarks.survey", description=__doc__)
parser.add_argument("models", nargs="*", metavar="MODEL", help=f"any of {', '.join(SUBJECTS)}")
parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
options = parser.parse_args()
if unknown := set(options.models) - SUBJECTS.keys():
    parser.error(f"there is no model `{unknown.pop()}`. `--help` lists them.")


def cell(result: Result) -> str:
    return result.get("refused") or f"{duration(result['warm'])} ({duration(result['first'])})"


header = True
for model in options.models or SUBJECTS:
    for size in options.sizes:
        done = python("-m", "benchmarks.survey.calls", model, size, on_cpu=False)
        if done.returncode:
            parser.exit(1, done.stderr)
        results = json.loads(done.stdout.splitlines()[-1])
        if header:
            print(joined("model", "size", *results), "|---" * (2 + len(results)) + "|", sep="\n")
            header = False
        print(joined(f"`{model}`", size, *map(cell, results.values())), flush=True)
