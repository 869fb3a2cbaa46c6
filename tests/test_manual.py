"""The reference pages' Python and shell examples run as they are printed, on small tables."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from distributed import LocalCluster
from matplotlib import pyplot
from typer.testing import CliRunner

import gpuforest
from gpuforest.cli import app

DOCS = Path(__file__).parents[1] / "docs"
LIBRARIES = ("json", "onnx", "onnxruntime", "shap", "sklearn.tree", "treelite")
pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")


@pytest.fixture
def names(tmp_path, monkeypatch):
    """What the examples take for granted: these variables, and files in the current folder."""
    monkeypatch.chdir(tmp_path)
    X = pd.DataFrame(np.random.default_rng(0).integers(99, size=(100, 2)), columns=["age", "spent"])
    y = (X.age > 50).astype(int)
    Path("sales").mkdir(), Path("events").mkdir()
    for path in ("sales/1.csv", "sales.csv", "holdout.csv", "new.csv", "new.csv.gz"):
        X.assign(customer_id=X.index, churned=y).to_csv(path, index=False)
    X.assign(target=y).to_parquet("events/1.parquet"), X.to_parquet("new.parquet"), np.save("X.npy", X)
    model = gpuforest.RandomForestClassifier(5, random_state=0).fit(X, y)
    model.save("churn.gf")
    given = {"X": X, "y": y, "X_new": X, "frame": X, "model": model}
    return {**given, "np": np, "gpuforest": gpuforest, "RandomForestClassifier": gpuforest.RandomForestClassifier}


def run(page, names):
    """Of the shell's lines, those that call gpuforest."""
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if language == "python":
            exec(code, names)
        for line in re.findall(r"(?m)^gpuforest (.*)", code) if language in ("sh", "bash") else ():
            result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
            assert result.exit_code == 0, result.output


def test_the_command_line(names):
    run((DOCS / "cli.md").read_text(), names)
    assert pd.read_parquet("scores.parquet").prediction.tolist() == names["y"].tolist()


def test_explaining(names):
    run((DOCS / "explaining.md").read_text(), names)
    assert names["result"].importances_mean.argmax() == 0
    assert sorted(path.name for path in Path().glob("*.png")) == ["importances.png", "row.png"]


def test_saving(names):
    for library in LIBRARIES:
        names[library.partition(".")[0]] = __import__(library)
    pyplot.switch_backend("agg")
    run((DOCS / "saving.md").read_text(), names)
    pyplot.close("all")
    expected = names["model"].predict_proba(names["X"])
    np.testing.assert_array_equal([names["probabilities"], names["answer"][:, 0]], [expected, expected])


def test_large_data(names):
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=1, threads_per_worker=1, processes=False, protocol="tcp", **local) as cluster:
        page = re.sub(r"tcp://[\w.:]+", cluster.scheduler_address, (DOCS / "large-data.md").read_text())
        try:
            run(page, names)
        finally:
            if "client" in names:
                names["client"].close()
    assert len(pd.read_parquet("guesses").guess) == len(names["y"])
    assert not Path("progress").exists()
