"""Every model in `reference/`, through the same runner as `python -m benchmarks.reference`."""

import json
from pathlib import Path

import numpy as np
import pytest

from benchmarks.reference import results

pytestmark = pytest.mark.optimised

LONG = {"aiyagari", "buffer_stock_infinite", "bus_engine", "durables", "olg", "portfolio_choice", "two_asset"}
MARKS = dict.fromkeys(LONG, pytest.mark.long) | dict.fromkeys(
    ["buffer_stock", "retirement"], pytest.mark.slow
)
FILES = [
    pytest.param(file, id=file.stem, marks=MARKS.get(file.stem, ()))
    for file in sorted((Path(__file__).parent / "reference").glob("*.json"))
]


@pytest.mark.parametrize("file", FILES)
def test_reference(file, tmp_path):
    case = json.loads(file.read_text())
    expected, tolerance = case.pop("expected"), case.pop("tolerance")
    if name := case["parameters"].get("data_file"):
        pytest.importorskip("statsmodels.api").datasets.randhie.load_pandas().data.to_csv(
            tmp_path / name, index=False
        )
    found = results(case, tmp_path)
    for key, wanted in expected.items():
        assert np.shape(found[key]) == np.shape(wanted), key
        np.testing.assert_allclose(found[key], wanted, err_msg=key, **tolerance[key])
