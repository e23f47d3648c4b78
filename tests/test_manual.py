"""The Python blocks of each page run from top to bottom, and the pages name every public name."""

import re
from pathlib import Path

import matplotlib
import pytest

import econjax as ej

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
MARKS = dict.fromkeys(["accuracy", "equilibrium", "people", "plots"], pytest.mark.long) | {
    "writing": pytest.mark.slow
}
PAGES = [
    pytest.param(page, id=page.name, marks=MARKS.get(page.stem, ()))
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if BLOCK.search(page.read_text())
]


@pytest.mark.parametrize("page", PAGES)
def test_examples_run(page, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in BLOCK.findall(page.read_text()):
        exec(compile(block, str(page), "exec"), names)
    assert names["ej"] is ej


def test_the_reference_lists_every_public_name():
    listed = set(re.findall(r"^::: econjax\.(\w+)$", (ROOT / "docs/api.md").read_text(), re.MULTILINE))
    assert listed == {
        name for name, value in vars(ej).items() if callable(value) and not name.startswith("_")
    }
