"""`python -m benchmarks.reference FILE` prints a reference file's results as one JSON object."""

import argparse
import json
from pathlib import Path

import numpy as np

from benchmarks.reference import results

parser = argparse.ArgumentParser(prog="python -m benchmarks.reference", description=__doc__)
parser.add_argument("file", type=Path, help="a JSON file with `model`, `parameters` and `at`")
file = parser.parse_args().file
found = results(json.loads(file.read_bytes()), file.parent)
print(json.dumps({name: np.asarray(value).tolist() for name, value in found.items()}))
