"""The tutorial runs, and prints what it says that it prints.

After a change to how trees grow, `UPDATE_TUTORIAL=1 pytest tests/test_tutorial.py` writes the new output into it.
"""

import os
import re
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[1] / "docs" / "tutorial.md"


def test_the_tutorial(tmp_path, monkeypatch, capsys):
    pytest.importorskip("pandas")
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    monkeypatch.chdir(tmp_path)
    names = {}

    def run(block):
        exec(block["code"], names)
        output = capsys.readouterr().out
        return block[1] + (f"\n```text\n{output}```\n" if output else "")

    page = re.sub(r"(```python\n(?P<code>.*?)```\n)(\n```text\n.*?```\n)?", run, PAGE.read_text(), flags=re.DOTALL)
    pyplot.close("all")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["case.png", "importances.png", "trees.png"]
    assert names["selector"].get_feature_names_out().tolist() == ["amount", "hour", "abroad", "shop"]
    if os.environ.get("UPDATE_TUTORIAL"):
        PAGE.write_text(page)
    assert page == PAGE.read_text(), __doc__
