"""A loaded model is the saved one; any other file is refused; a failed save loses nothing."""

import copy
import datetime as dt
import hashlib
import json
import os
import signal
import struct
import subprocess
import sys
import uuid
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.metrics import mean_absolute_error

import gpuforest
from gpuforest import ExtraTreesClassifier, ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor
from gpuforest.storage import ModelFileError, atomic_write, check_writable, trees

pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals, limits and links")
FIXTURES = Path(__file__).parent / "fixtures"

rng = np.random.default_rng(0)
X = pd.DataFrame({"a": rng.normal(size=200), "town": rng.choice(["Köln", "Oslo", "", "a\0b"], 200)})
X["level"], X["day"] = pd.Categorical(rng.choice([1, 2.5, 7], 200)), pd.date_range("2024-01-01", periods=200)
X = X.mask(rng.random(X.shape) < 0.1).assign(nothing=pd.Categorical([None] * 200))
NUMBERS, WEIGHTS = X.a.fillna(0).to_numpy() + rng.normal(size=200), rng.integers(0, 4, 200)
CLASSES = np.digitize(NUMBERS, [-0.5, 0.5])
CASES = {
    "classes": (RandomForestClassifier, {"oob_score": True, "class_weight": {0: 2.0, np.int64(1): 1}}, CLASSES),
    "mixed leaves": (ExtraTreesClassifier, {"min_samples_leaf": 3, "voting": "hard", "criterion": "entropy"}, CLASSES),
    "several labels": (RandomForestClassifier, {"oob_score": True}, np.c_[CLASSES, NUMBERS > 0]),
    "balanced": (RandomForestClassifier, {"class_weight": "balanced_subsample", "max_samples": 5000}, CLASSES),
    "lone leaves": (RandomForestClassifier, {"max_samples": 2}, CLASSES),
    "pruned": (RandomForestRegressor, {"ccp_alpha": 0.01, "oob_score": True}, NUMBERS),
    "monotonic": (RandomForestClassifier, {"monotonic_cst": (1, 0, 0, 0, 0), "max_depth": 5}, NUMBERS > 0),
    "huge numbers": (ExtraTreesRegressor, {"max_depth": 3}, np.c_[NUMBERS * 1e300, NUMBERS]),
}


def fitted(case, **more):
    cls, parameters, y = CASES[case]
    return cls(6, **{"random_state": 0, "device": "cpu", **parameters, **more}).fit(X, y, WEIGHTS)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gpuforest"


def reloaded(model, path):
    model.save(path)
    return gpuforest.load(path)


def assert_same(loaded, model):
    def state(estimator):
        return vars(estimator) | {"forest_": estimator.forest_.arrays(), "_cache": None}

    assert type(loaded) is type(model)
    np.testing.assert_equal(state(loaded), state(model))
    for name, array in model.forest_.arrays().items():
        np.testing.assert_array_equal(getattr(loaded.forest_, name), array, strict=True)


@pytest.mark.parametrize("case", CASES)
def test_a_loaded_model_is_whole_and_grows_on(case, path, monkeypatch):
    monkeypatch.setattr(trees, "_BATCH_NODES", 150)
    model = fitted(case, warm_start=True)
    for n_estimators in (6, 9):
        loaded = reloaded(model, path)
        assert_same(loaded, model)
        np.testing.assert_equal(loaded.predict(X), model.predict(X))
        np.testing.assert_equal(loaded.estimators_samples_, model.estimators_samples_)
        np.testing.assert_equal(loaded.feature_importances_, model.feature_importances_)
        for each in (model, loaded):
            each.set_params(n_estimators=n_estimators + 3).fit(X, CASES[case][2], WEIGHTS)
        assert_same(loaded, model)


def test_a_deep_tree_and_many_features_and_classes_survive(path):
    wide = np.eye(300, dtype=np.float32)
    model = RandomForestClassifier(1, bootstrap=False, max_features=None, device="cpu").fit(wide, np.arange(300))
    assert_same(reloaded(model, path), model)


@pytest.mark.parametrize(
    "labels",
    [
        *(np.array([0, 1], dtype) for dtype in ("?", "i1", ">i4", "f2", "f8", "S3", "U3", "M8[D]", "m8[ns]", "O")),
        np.array([2**63, 2**64 - 1], np.uint64),
        np.array(["é", "日本"], np.dtypes.StringDType()),
        pd.Series(["", "\ud800"], dtype=object),
        pd.Series(pd.date_range("2024-03-30", periods=2, tz="Europe/Oslo")),
        pd.Series(pd.period_range("2024-01", periods=2, freq="M")),
        pd.cut([1, 9], 2),
        *(
            np.array(pair, object)
            for pair in [
                (10**30, 10**31),
                (b"\xff", b"a"),
                (np.int8(1), np.float32(2)),
                (Decimal("1.10"), Decimal(2)),
                (uuid.UUID(int=1), uuid.UUID(int=2)),
                (dt.date(2024, 1, 1), dt.date(2024, 1, 2)),
                (dt.time(1), dt.time(2, 3, 4, 5)),
                (dt.datetime(2024, 1, 1, tzinfo=dt.UTC), dt.datetime(2024, 1, 2, tzinfo=dt.UTC)),
                (dt.timedelta(-1, 2, 3), pd.Timedelta(5)),
            ]
        ),
    ],
    ids=lambda labels: f"{labels.dtype}-{type(labels[0]).__name__}",
)
def test_labels_keep_their_values_and_types(labels, path):
    model = RandomForestClassifier(1, bootstrap=False, device="cpu").fit([[0], [1]], labels)
    ours, loaded = model.predict([[0], [1]]), reloaded(model, path).predict([[0], [1]])
    assert np.can_cast(loaded.dtype, ours.dtype, "equiv") and list(map(repr, loaded)) == list(map(repr, ours))


def test_parameters_that_are_not_data_are_replaced_with_a_warning(path):
    model = fitted("pruned", oob_score=mean_absolute_error, random_state=np.random.RandomState(1), warm_start=True)
    with pytest.warns(UserWarning) as warned:
        loaded = reloaded(model, path)
    assert [warning.filename for warning in warned] == [__file__] * 2
    assert (loaded.oob_score, loaded.random_state, loaded.oob_score_) == (True, None, model.oob_score_)
    grown = [each.set_params(n_estimators=8).fit(X, NUMBERS).predict(X) for each in (model, loaded)]
    np.testing.assert_equal(*grown)


@pytest.mark.parametrize("listed", [X.columns[1:3], range(1, 3), np.array([1, 2])])
def test_parameters_may_be_any_sequence(listed, path):
    assert list(reloaded(fitted("pruned", categorical_features=listed), path).categorical_features) == list(listed)


def test_a_subclass_loads_as_the_ordinary_class(path):
    @dataclass(eq=False, repr=False)
    class Remote(ExtraTreesRegressor):
        client: object = None

    model = Remote(3, client=object(), device="cpu").fit(X, NUMBERS)
    loaded = reloaded(model, path)
    assert type(loaded) is ExtraTreesRegressor and (loaded.predict(X) == model.predict(X)).all()


def test_what_cannot_be_saved_leaves_the_earlier_file(path):
    path.write_bytes(b"earlier")
    with pytest.raises(NotFittedError):
        RandomForestClassifier().save(path)
    with pytest.raises(TypeError, match=r"Fraction.*pickle"):
        RandomForestClassifier(1, device="cpu").fit([[0], [1]], [Fraction(1, 2), Fraction(1, 3)]).save(path)
    assert path.read_bytes() == b"earlier"


def test_version_1_loads_for_good():
    model = gpuforest.load(FIXTURES / "version1.gpuforest")
    stored = json.loads((FIXTURES / "version1.json").read_text())
    rows = pd.DataFrame(stored["rows"]).astype({"day": "datetime64[s]"})
    assert model.predict(rows).tolist() == stored["labels"]
    assert model.predict_proba(rows).tolist() == stored["probabilities"]
    assert model.oob_score_ == stored["oob_score"]
    np.testing.assert_allclose(model.feature_importances_, stored["importances"], rtol=1e-9)


def test_version_1_takes_other_spellings_for_unseen_levels_as_it_did(path):
    gpuforest.load(FIXTURES / "version1.gpuforest").save(path)
    schema = gpuforest.load(path).schema_
    j, column = next((j, c) for j, c in enumerate(schema.columns) if c.levels and isinstance(c.levels[0], str))
    cells = [column.levels[0], f" {column.levels[0]}", "", "?"]
    assert schema.codebooks[j].codes(cells) == [0, *[len(column.levels)] * 3]
    assert path.read_bytes()[12] == 2  # a release that reads only version 1 would misread weights and gaps


def weighted_fixtures_table():
    i = np.arange(60)
    X = np.c_[i * 37 % 60 / 60, i * 11 % 7, i * 13 % 40].astype(float)
    return X, X[:, 0] * 10 + X[:, 1] % 3 + i % 5 / 4


def test_a_version_1_model_with_weights_recomputes_its_own_draws(path):
    """Version 0.2.0 fitted it, which drew heavy rows without limit and gave each level its own rank."""
    gpuforest.load(FIXTURES / "version1-weighted.gpuforest").save(path)
    model, (X, y) = gpuforest.load(path), weighted_fixtures_table()
    stored, rows = json.loads((FIXTURES / "version1-weighted.json").read_text()), np.r_[X[:4], [[0.5, 99, 99]]]
    assert model.predict(rows).tolist() == stored["predict"]
    assert model.predict_quantiles(rows, [0.1, 0.5, 0.9]).tolist() == stored["quantiles"]
    assert [drawn.tolist() for drawn in model.estimators_samples_] == stored["samples"]
    assert model.oob_score_ == stored["oob_score"]
    np.testing.assert_allclose(model.oob_permutation_importance(X, y).importances, stored["importances"], rtol=1e-12)
    np.testing.assert_allclose(model.oob_error_curve(X, y), stored["curve"], rtol=1e-12)


def test_a_version_1_model_that_never_left_a_class_out_has_no_importances():
    model = gpuforest.load(FIXTURES / "version1-balanced.gpuforest")
    with pytest.raises(ValueError, match=r"class True .*Fit it again"):
        model.oob_permutation_importance(weighted_fixtures_table()[0], np.arange(60) < 2)


def test_a_bootstrap_that_may_miss_its_heavy_row_is_saved(path):
    X, y = weighted_fixtures_table()
    model = RandomForestRegressor(30, max_samples=2.0, random_state=0).fit(X, y, np.r_[1e6, np.ones(59)])
    model.save(path)
    assert gpuforest.load(path).predict(X).tolist() == model.predict(X).tolist()


def test_cut_altered_newer_and_foreign_files_are_refused(path):
    whole = (FIXTURES / "version1.gpuforest").read_bytes()
    places = [*range(40), *range(40, len(whole), 97), len(whole) - 1]
    files = [(whole[:size], "cut short") for size in places]
    files += [
        (whole[:i] + bytes([whole[i] ^ 1]) + whole[i + 1 :], "damaged" if i >= 32 else "model|gpuforest")
        for i in places
    ]
    files += [(whole + b"\n", "damaged"), (whole[:12] + b"\3" + whole[13:], "version 3.*Upgrade"), (b"a,b\n", "not a")]
    for content, message in files:
        path.write_bytes(content)
        with pytest.raises(ModelFileError, match=message):
            gpuforest.load(path)


def read_by_the_manual(path):
    """The header and the arrays. With `write_by_the_manual`, this shares no code with the package."""
    content = path.read_bytes()
    start, arrays = 32 + struct.unpack_from("<Q", content, 16)[0], []
    header = json.loads(content[32:start])
    for dtype, shape, size in header["arrays"]:
        n_bytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
        arrays.append(
            np.frombuffer(pa.decompress(content[start : start + size], n_bytes, "zstd"), dtype).reshape(shape)
        )
        start += max(size, n_bytes // 64)
    return header["model"], arrays


def write_by_the_manual(path, model, arrays, change_table=lambda table: None):
    frames = [pa.compress(array.tobytes(), "zstd", asbytes=True) for array in arrays]
    table = [[array.dtype.str, array.shape, len(frame)] for array, frame in zip(arrays, frames, strict=True)]
    change_table(table)
    header = json.dumps({"arrays": table, "model": model}).encode()
    body = header + b"".join(frame.ljust(a.nbytes // 64, b"\0") for a, frame in zip(arrays, frames, strict=True))
    content = b"gpuforest\r\n\x1a" + struct.pack("<IQQ", 2, len(header), len(body) + 64) + body
    path.write_bytes(content + hashlib.sha256(content).digest())


def assert_safe(model):
    """Follow every index that kernels follow, in Python, which checks bounds."""
    forest, schema = model.forest_, model.schema_
    for tree in forest:
        waiting = [0]
        for node, (feature, link) in enumerate(zip(tree.feature.tolist(), tree.link.tolist(), strict=True)):
            assert waiting.pop() == node and -1 <= feature < len(schema.columns)
            if feature >= 0:
                waiting += [node + link, node + 1]
            else:
                assert -tree.values.shape[1] <= link < len(tree.values)
        assert not waiting and tree.is_leaf.sum() == len(tree.leaf_rows) == len(tree.leaf_weight)
    for start, (_, kind, levels) in zip(forest.category_starts, schema.columns, strict=True):
        assert 0 <= start < forest.ranks.shape[1] - len(levels) if kind == "category" else start == -1
    assert len(forest.ranks) == forest.n_trees == sum(len(draws.numbers) for draws in model._draws)
    assert forest.values.shape[1] == (sum(map(len, model._classes)) or model.n_outputs_)
    for _, _, (n_rows, n_draws, shares, odds, weights) in model._draws:
        assert len(shares) == -(-n_rows // 8192) + 1 and ((shares >= 0) & (shares <= 1)).all() and n_draws < 10**6
        assert len(odds) in (0, n_rows + 1) and len(weights) in (0, n_rows)


def array_changes(array, rng):
    yield from (array.ravel()[:-1], np.append(array, array), array[None], array.astype("f2"), array.ravel()[:0])
    if array.size and array.dtype.kind in "iuf":
        limits = np.iinfo(array.dtype) if array.dtype.kind != "f" else np.finfo(array.dtype)
        for value in (limits.min, limits.max, 0, 1, np.nan if array.dtype.kind == "f" else array.max() - 1):
            changed = array.copy()
            changed.flat[rng.integers(array.size)] = value
            yield changed
        yield rng.permuted(array.ravel()).reshape(array.shape)


def document_changes(value):
    yield from (None, -1, 2**31 - 2**17, 10**30, "x", [], {"array": 0}, {"os.system": ["exit"]})
    if isinstance(value, (list, dict)):
        for key in range(len(value)) if isinstance(value, list) else value:
            for changed in document_changes(value[key]) if key != "parameters" else ():
                whole = copy.copy(value)
                whole[key] = changed
                yield whole


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("case", ["classes", "pruned"])
def test_a_right_checksum_does_not_let_a_wrong_model_in(case, path):
    model, rng = fitted(case, max_depth=3), np.random.default_rng(0)
    model.save(path)
    document, arrays = read_by_the_manual(path)
    write_by_the_manual(path, document, arrays)
    assert_same(gpuforest.load(path), model)
    files = [(changed, arrays) for changed in document_changes(document)]
    for i, array in enumerate(arrays):
        files += [(document, [*arrays[:i], changed, *arrays[i + 1 :]]) for changed in array_changes(array, rng)]
    n_refused = 0
    for file in files:
        write_by_the_manual(path, *file)
        try:
            assert_safe(gpuforest.load(path))
        except ModelFileError:
            n_refused += 1
    assert len(files) / 2 < n_refused < len(files)


@pytest.mark.parametrize(
    "entry", [("<f8", [10**12]), ("<f8", [10**5]), ("<f8", [10**12, 0]), ("<i8", [-1]), ("|O", [3]), ("<U0", [9])]
)
def test_an_array_is_no_larger_than_its_bytes_allow(entry, path):
    def change(table):
        table[0][:2] = entry

    write_by_the_manual(path, *read_by_the_manual(FIXTURES / "version1.gpuforest"), change)
    with pytest.raises(ModelFileError, match=r"size is impossible|larger than the file|has the type"):
        gpuforest.load(path)


@posix_only
def test_a_full_disk_or_a_kill_leaves_the_earlier_file(path):
    path.write_bytes(b"earlier")
    script = """if True:
        import os, resource, sys, gpuforest
        model = gpuforest.load(sys.argv[1])
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
        try:
            model.save(sys.argv[2])
        except OSError:
            print(os.listdir(os.path.dirname(sys.argv[2])), flush=True)
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        os.fsync = lambda _: os.kill(os.getpid(), 9)
        model.save(sys.argv[2])
    """
    command = [sys.executable, "-c", script, FIXTURES / "version1.gpuforest", path]
    run = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[1])
    assert (run.returncode, run.stdout.strip()) == (-signal.SIGKILL, str([path.name])), run.stderr
    assert path.read_bytes() == b"earlier"


@posix_only
def test_writing_keeps_links_modes_and_pipes(path, tmp_path):
    path.write_bytes(b"earlier")
    path.chmod(0o600)
    link, pipe = tmp_path / "link", tmp_path / "pipe"
    link.symlink_to(path)
    os.mkfifo(pipe)
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    for target in (link, pipe):
        check_writable(target)
        with atomic_write(target) as file, file:
            file.write(b"new")
    assert link.is_symlink() and path.read_bytes() == os.read(reader, 9) == b"new"
    assert path.stat().st_mode & 0o777 == 0o600 and len(list(tmp_path.iterdir())) == 3
    os.close(reader)


@pytest.mark.parametrize(
    ("name", "message"), [("", "names a folder"), ("new/", "names a folder"), ("a/b", "Create it")]
)
def test_an_unwritable_path_is_reported_by_name(name, message, tmp_path):
    with pytest.raises(OSError, match=message):
        check_writable(f"{tmp_path}/{name}")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("listed", [{1, 0}, {0: "a", 1: "b"}.keys()])
def test_categories_that_were_listed_in_a_set_can_be_saved(tmp_path, listed):
    gpuforest.RandomForestClassifier(2, categorical_features=listed).fit(np.eye(4), [0, 1, 0, 1]).save(tmp_path / "m")
    assert gpuforest.load(tmp_path / "m").categorical_features == [0, 1]
