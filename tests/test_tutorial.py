"""The tutorial runs, and prints what it says that it prints."""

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
    for code, output in re.findall(r"```python\n(.*?)```\n(?:\n```text\n(.*?)```)?", PAGE.read_text(), re.DOTALL):
        exec(code, names)
        assert capsys.readouterr().out == output
    pyplot.close("all")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["case.png", "importances.png", "trees.png"]
    assert names["selector"].get_feature_names_out().tolist() == ["amount", "hour", "abroad", "shop"]
