"""Wherever the codes go, the forest is the same; and what cannot fit is refused with a cure that works."""

import re
import shutil
import tempfile
import types

import numpy as np
import pandas as pd
import psutil
import pytest
from problems import assert_same_forest, make_table
from sklearn.base import clone

from gpuforest import ExtraTreesClassifier, RandomForestClassifier, RandomForestRegressor
from gpuforest.training import oversize, placement, scheduler
from gpuforest.training.batch import Grower

X, AMOUNTS, LABELS = make_table(20_000)
pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")


@pytest.fixture
def free_memory(monkeypatch):
    def limit(n_bytes):
        for module in (oversize, placement, scheduler):
            monkeypatch.setattr(module, "host_free_bytes", lambda: n_bytes)

    return limit


@pytest.fixture
def scratch(monkeypatch, tmp_path):
    """An empty temporary folder, to which all codes go."""
    folder = tmp_path / "scratch"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setattr(placement, "_spare_bytes", lambda plan: 0)
    return folder


def mapped_files(folder):
    return [region.path for region in psutil.Process().memory_maps() if str(folder) in region.path]


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (RandomForestClassifier(5, oob_score=True, categorical_features=[1]), LABELS),
        (RandomForestClassifier(5, class_weight="balanced_subsample", ccp_alpha=1e-4), LABELS),
        (RandomForestClassifier(9, max_samples=0.02, max_leaf_nodes=20), LABELS),
        (ExtraTreesClassifier(3, max_leaf_nodes=50), LABELS),
        (ExtraTreesClassifier(3), LABELS),
        (RandomForestRegressor(3, min_samples_leaf=3, monotonic_cst=[1, 0, 0, 0, 0, 0]), AMOUNTS),
        (RandomForestRegressor(3, min_samples_leaf=3), np.column_stack([AMOUNTS, LABELS])),
    ],
)
def test_mapped_codes_grown_in_parts_give_the_same_forest(model, y, request, monkeypatch):
    expected = clone(model).set_params(random_state=0, device="cpu", n_jobs=2).fit(X, y)
    scratch, grow, mapped = request.getfixturevalue("scratch"), Grower.grow, []
    monkeypatch.setattr(oversize, "host_free_bytes", lambda: 600_000)
    monkeypatch.setattr(Grower, "grow", lambda *args: mapped.extend(mapped_files(scratch)) or grow(*args))

    assert_same_forest(clone(expected).fit(X, y), expected)
    assert mapped and not mapped_files(scratch)


def test_files_and_memory_maps_give_the_forest_of_an_array(tmp_path, monkeypatch):
    monkeypatch.setattr("gpuforest.files.table._KEPT_BYTES", 0)
    frame = pd.DataFrame(X, columns=list("abcdef"))
    frame.assign(target=LABELS).to_parquet(tmp_path / "rows.parquet", row_group_size=3001)
    np.save(tmp_path / "rows.npy", X)
    model = RandomForestClassifier(4, random_state=0, device="cpu")

    assert_same_forest(clone(model).fit(tmp_path / "rows.parquet", "target"), clone(model).fit(frame, LABELS))
    assert_same_forest(clone(model).fit(np.load(tmp_path / "rows.npy", "r"), LABELS), model.fit(X, LABELS))
    np.testing.assert_array_equal(model.predict_proba(np.load(tmp_path / "rows.npy", "r")), model.predict_proba(X))


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_a_failed_fit_leaves_no_file(error, scratch, monkeypatch):
    def fail(self, part):
        assert mapped_files(scratch)
        raise error

    monkeypatch.setattr(scheduler.Harvest, "add", fail)
    with pytest.raises(error):
        RandomForestClassifier(2, device="cpu").fit(X, LABELS)
    assert not list(scratch.iterdir())


def test_a_full_disk_is_an_error_before_the_table_is_read(scratch, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: types.SimpleNamespace(free=1000))
    monkeypatch.delattr(placement, "sketch_table")
    with pytest.raises(OSError, match=r"takes 0\.2 MB.*TMPDIR"):
        RandomForestClassifier(2, device="cpu").fit(X, LABELS)


@pytest.mark.parametrize(
    ("model", "y", "room", "most_grown"),
    [
        (RandomForestRegressor(20), AMOUNTS, 6_000_000, 0),
        (RandomForestRegressor(20, bootstrap=False), AMOUNTS, 6_000_000, 0),
        (RandomForestClassifier(60), LABELS, 4_000_000, 40),
        (RandomForestClassifier(2), LABELS, 200_000, 0),
    ],
)
def test_a_refusal_is_early_and_its_cures_work(model, y, room, most_grown, free_memory, monkeypatch):
    free_memory(room)
    grow, grown = Grower.grow, []
    monkeypatch.setattr(Grower, "grow", lambda self, numbers: grown.extend(numbers) or grow(self, numbers))
    with pytest.raises(MemoryError, match="would fit with max_samples=") as refusal:
        model.set_params(device="cpu", n_jobs=1, random_state=0).fit(X, y)
    assert len(grown) <= most_grown

    for name, value in re.findall(r"(\w+)=(\d+)", str(refusal.value)):
        cured = clone(model).set_params(**{name: int(value)}, bootstrap=model.bootstrap or name == "max_samples")
        assert room / 50 < cured.fit(X, y).forest_.nbytes < room


@pytest.mark.parametrize(
    ("X", "y", "params"),
    [
        (X, np.nan_to_num(X[:, 1]), {}),  # few targets
        (np.tile(X[:200], (100, 1)), AMOUNTS, {}),  # few rows
        (X, AMOUNTS, {"min_impurity_decrease": 0.01}),
        (X, AMOUNTS, {"max_depth": 3}),
        (X, AMOUNTS, {"min_samples_split": 1000}),
    ],
)
def test_small_trees_are_not_refused(X, y, params, free_memory):
    free_memory(3_000_000)
    assert RandomForestRegressor(20, device="cpu", **params).fit(X, y).forest_.nbytes < 3_000_000
