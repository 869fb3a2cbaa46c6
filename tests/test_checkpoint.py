"""A fit that was interrupted goes on from its checkpoint, and ends with the same forest."""

import json
import signal
import subprocess
import sys

import pandas as pd
import pytest
from problems import assert_same_forest, make_table
from sklearn.base import clone
from typer.testing import CliRunner

from gpuforest import RandomForestClassifier, RandomForestRegressor, load
from gpuforest.cli import app
from gpuforest.training import checkpoint
from gpuforest.training.batch import Grower

X, AMOUNTS, LABELS = make_table(2000)
pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")


@pytest.fixture
def grown(monkeypatch):
    """The numbers of the trees that are grown, one at a time. Ctrl-C comes at the first try of tree 5."""
    numbers, grow, fatal = [], Grower.grow, [5]

    def counted(self, batch):
        if batch.start in fatal:
            fatal.clear()
            raise KeyboardInterrupt
        numbers.extend(batch)
        return grow(self, batch)

    monkeypatch.setattr(Grower, "grow", counted)
    monkeypatch.setattr(Grower, "trees_at_once", lambda self, n_trees: 1)
    return numbers


def interrupt(model, y, folder):
    with pytest.raises(KeyboardInterrupt):
        clone(model).fit(X, y, checkpoint=folder)


@pytest.mark.parametrize("seed", [None, 3])
@pytest.mark.parametrize(
    ("model", "y"),
    [(RandomForestClassifier(6, categorical_features=[1]), LABELS), (RandomForestRegressor(6), AMOUNTS)],
)
def test_a_resumed_fit_grows_only_the_rest(model, y, seed, tmp_path, grown):
    model = clone(model).set_params(random_state=seed, oob_score=True, device="cpu")
    interrupt(model, y, tmp_path)
    grown.clear()
    model.set_params(n_estimators=8, n_jobs=1).fit(X, y, checkpoint=tmp_path)

    assert grown == [5, 6, 7]
    expected = clone(model).set_params(random_state=seed or checkpoint.Checkpoint(tmp_path).random_state)
    assert_same_forest(model, expected.fit(X, y))
    assert_same_forest(
        model.set_params(n_estimators=2).fit(X, y, checkpoint=tmp_path), expected.set_params(n_estimators=2).fit(X, y)
    )


def test_a_damaged_file_is_grown_again(tmp_path, grown, monkeypatch):
    monkeypatch.setattr(checkpoint, "SAVE_SECONDS", 0)
    model = RandomForestClassifier(6, random_state=0, device="cpu", n_jobs=1)
    interrupt(model, LABELS, tmp_path)
    damaged = sorted(tmp_path.glob("trees-*"))[3]
    damaged.write_bytes(damaged.read_bytes()[:-40])
    grown.clear()

    model.fit(X, LABELS, checkpoint=tmp_path)
    assert grown == [3, 4, 5]
    assert_same_forest(model, clone(model).fit(X, LABELS))


@pytest.mark.parametrize(
    ("params", "data"),
    [
        ({"random_state": 1}, (X, LABELS)),
        ({"max_depth": 4}, (X, LABELS)),
        ({}, (X[::-1], LABELS)),
        ({}, (X.astype(float) * (1 + 1e-12), LABELS)),
        ({}, (X, LABELS[::-1])),
        ({}, (X, LABELS, 1 + LABELS)),
    ],
)
def test_the_checkpoint_of_another_fit_is_refused_and_kept(params, data, tmp_path):
    model = RandomForestClassifier(2, random_state=0, device="cpu").fit(X, LABELS, checkpoint=tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(ValueError, match="other data or parameters"):
        model.set_params(**params).fit(*data, checkpoint=tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_other_files_are_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(NotADirectoryError, match="Name a folder"):
        RandomForestClassifier(2).fit(X, LABELS, checkpoint=tmp_path / "notes.txt")
    RandomForestClassifier(2, device="cpu").fit(X, LABELS, checkpoint=tmp_path)
    checkpoint.Checkpoint(tmp_path).remove()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


KILLED_AT_THE_THIRD_SAVE = """
import itertools, os, signal
from gpuforest.cli import main
from gpuforest.devices.cpu import CpuDevice
from gpuforest.training import checkpoint
checkpoint.SAVE_SECONDS, replace, renames = 0, os.replace, itertools.count()
def doomed(draft, path):
    if str(path).endswith(".part") and next(renames) == 2:
        os.kill(os.getpid(), signal.SIGKILL)
    replace(draft, path)
os.replace = doomed
CpuDevice.trees_at_once = lambda *args: 2
main()
"""


def test_a_killed_command_resumes_with_its_seed_and_cleans_up(tmp_path, monkeypatch):
    pd.DataFrame(X, columns=list("abcdef")).assign(y=LABELS > 0).to_parquet(tmp_path / "rows.parquet")
    line = f"train {tmp_path}/rows.parquet -t y --n-estimators 12 --n-jobs 1 --device cpu --json -o {tmp_path}/model"
    resumable = f"{line} --checkpoint {tmp_path}/kept".split()
    assert subprocess.run([sys.executable, "-c", KILLED_AT_THE_THIRD_SAVE, *resumable]).returncode == -signal.SIGKILL

    grow, grown = Grower.grow, []
    monkeypatch.setattr(Grower, "grow", lambda self, numbers: grown.extend(numbers) or grow(self, numbers))
    seed = json.loads(CliRunner().invoke(app, resumable).stdout)["random_state"]
    assert min(grown) > 0 and sorted(path.name for path in tmp_path.iterdir()) == ["model", "rows.parquet"]
    resumed = load(tmp_path / "model")
    assert CliRunner().invoke(app, f"{line} --random-state {seed}").exit_code == 0
    assert_same_forest(resumed, load(tmp_path / "model"))
