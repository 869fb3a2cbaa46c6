"""A cluster of worker processes grows the forest of one in-memory fit."""

import os
import pickle
import subprocess
import sys
import time

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster
from problems import assert_same_forest, make_table
from scipy import sparse
from typer.testing import CliRunner

import gpuforest
import gpuforest.dask
from gpuforest.cli import app
from gpuforest.dask import limits
from gpuforest.dask.trainer import ClusterTrainer
from gpuforest.training.scheduler import Harvest

pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")
X, AMOUNTS, LABELS = make_table(18_000)
CHUNKS = (0, 9000, 1, 0, 8000, 999)
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(n_workers=2, threads_per_worker=1, silence_logs=50, **LOOPBACK) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def connection(cluster):
    with Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture
def client(connection):
    with connection.as_current(), dask.config.set(scheduler="distributed"):  # a restarted worker gets the config
        yield connection


def pair(name, n_estimators=4, **params):
    params = {"random_state": 0, "device": "cpu", **params}
    return getattr(gpuforest.dask, name)(n_estimators, **params), getattr(gpuforest, name)(n_estimators, **params)


def partitioned(frame, sizes):
    ends = np.cumsum(sizes)
    return dd.from_map(lambda rows: frame.iloc[rows], list(map(slice, ends - sizes, ends)), meta=frame.iloc[:0])


def mixed_frame(n_rows=900):
    """Sorted by its target, and with values that only some partitions have."""
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(
        {
            "size": X[:n_rows, 0],
            "town": np.where(np.arange(n_rows) < 300, None, rng.choice(["Oslo", "Rome", "Lima"], n_rows)),
            "grade": pd.Categorical(np.sort(rng.choice(["b", "a", "c"], n_rows)), ["c", "b", "a", "unused"]),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(10**6, size=n_rows), "s"),
            "count": pd.array(np.where(rng.random(n_rows) < 0.1, None, rng.integers(9, size=n_rows)), "Int64"),
            "flag": pd.Series([None] * 400 + [True, False] * (n_rows // 2 - 200), dtype=object),
            "weight": rng.integers(3, size=n_rows),
        }
    )
    return frame.assign(target=np.sort(np.array(["low", "mid", "high"])[LABELS[:n_rows]]))


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_arrays_with_empty_chunks_and_absent_classes(client):
    order = np.argsort(LABELS)
    rows, y, weights = X[order], LABELS[order], np.arange(len(X)) % 3 * (np.arange(len(X)) != 9000)
    model, expected = pair("RandomForestClassifier", class_weight="balanced", oob_score=True, categorical_features=[1])
    lazy = da.from_array(rows, chunks=(CHUNKS, (2, 4)))
    model.fit(lazy, da.from_array(y, chunks=7000), da.from_array(weights, chunks=(CHUNKS,)))

    assert_same_forest(model, expected.fit(rows, y, weights))
    for method in ("predict", "predict_proba", "predict_log_proba", "predict_trees", "apply"):
        answer, right = getattr(model, method)(lazy), getattr(expected, method)(rows)
        assert (answer.chunks[0], answer.shape, answer.dtype) == (CHUNKS, right.shape, right.dtype)
        np.testing.assert_array_equal(answer.compute(), right, strict=True)
    assert model.score(lazy, y, da.from_array(weights)) == expected.score(rows, y, weights)


def test_sampled_levels_unknown_chunk_sizes_and_many_chunks(client):
    rows, y, _ = make_table(80_000, n_features=4)  # so long that levels come from a sample
    lazy, keep = da.from_array(rows, chunks=(2300, -1)), da.from_array(y > -1, chunks=2300)
    model, expected = pair("RandomForestRegressor", 2, max_features=1, oob_score=True)
    model.fit(lazy[keep], da.from_array(y, chunks=2300)[keep])

    assert_same_forest(model, expected.fit(rows[y > -1], y[y > -1]))
    np.testing.assert_array_equal(model.predict(lazy[keep]).compute(), expected.predict(rows[y > -1]))


def test_frames_with_text_categories_dates_and_named_targets(client):
    frame = mixed_frame()
    features = frame.drop(columns=["target", "weight"])
    with dask.config.set({"dataframe.convert-string": False}):
        lazy = partitioned(frame, [0, 300, 1, 0, 599])
    model, expected = pair("RandomForestClassifier", class_weight={"low": 2}, oob_score=True)
    model.fit(lazy, "target", "weight")

    assert_same_forest(model, expected.fit(features, frame.target, frame.weight))
    np.testing.assert_array_equal(model.classes_, expected.classes_, strict=True)
    np.testing.assert_array_equal(model.predict_proba(lazy).compute(), expected.predict_proba(features))
    assert lazy.assign(guess=model.predict(lazy)).compute().guess.tolist() == expected.predict(features).tolist()
    assert model.score(lazy, "target") == expected.score(features, frame.target)
    with pytest.raises(ValueError, match="missing:\n- town"):
        model.predict(lazy.drop(columns="town"))


def test_text_and_ordered_categories_mean_what_they_do_in_a_local_frame(client):
    i = np.arange(90)
    frame = pd.DataFrame(
        {
            "amount": np.where(i % 9, (i / 4).astype(str), " "),
            "day": [f"{n // 4 + 1:02}/02/2024" for n in i],  # the first partition does not show that the day is first
            "size": pd.Categorical.from_codes(i % 2 * 2, ["S", "M", "L"], ordered=True),
            "shop": pd.Categorical(i % 3),
            "y": i % 7 / 2,
        }
    )
    model, expected = pair("RandomForestRegressor", 2)
    assert_same_forest(model.fit(lazy := dd.from_pandas(frame, 3), "y"), expected.fit(frame, "y"))
    assert [column.kind for column in model.schema_.columns] == ["number", "datetime", "ordered", "category"]
    np.testing.assert_array_equal(model.predict(lazy).compute(), expected.predict(frame))


def test_several_outputs_and_a_warm_start(client):
    rows, y = X[:600], np.column_stack([LABELS, LABELS > 1])[:600]
    model, expected = pair("ExtraTreesClassifier", 2, warm_start=True)
    for n_trees in (2, 5):
        model.set_params(n_estimators=n_trees).fit(da.from_array(rows, chunks=200), da.from_array(y, chunks=(250, 1)))

    assert_same_forest(model, expected.set_params(n_estimators=5).fit(rows, y))
    for answer, right in zip(model.predict_proba(da.from_array(rows, 200)), expected.predict_proba(rows), strict=True):
        np.testing.assert_array_equal(answer.compute(), right)


def test_quantiles_and_shap_values(client):
    rows, lazy = X[:600], da.from_array(X[:600], chunks=((0, 250, 350), 6))
    model, expected = pair("RandomForestRegressor", quantiles=True, min_samples_leaf=20)
    model.fit(lazy, AMOUNTS[:600])
    expected.fit(rows, AMOUNTS[:600])

    for levels in (0.5, [0.1, 0.9]):
        found = model.predict_quantiles(lazy, levels).compute()
        np.testing.assert_array_equal(found, expected.predict_quantiles(rows, levels), strict=True)
    np.testing.assert_array_equal(model.shap_values(lazy).compute(), expected.shap_values(rows), strict=True)


def test_shuffled_rows_keep_their_targets(client):
    frame = pd.DataFrame({"key": np.arange(3000) % 97, "x": np.arange(3000) * 7 % 10})
    lazy = dd.from_pandas(frame.assign(y=frame.x), npartitions=6).shuffle("key", ignore_index=True)
    model, _ = pair("RandomForestClassifier", max_features=None)
    assert model.fit(lazy[["x"]], lazy.y).score(frame[["x"]], frame.x) == 1


def test_a_target_that_was_not_shuffled_with_its_frame_is_refused(client):
    frame = pd.DataFrame(X[:300]).add_prefix("x").assign(y=AMOUNTS[:300])
    lazy, model = dd.from_pandas(frame, npartitions=3), pair("RandomForestRegressor")[0]
    for y in (lazy.y, frame.y):
        with pytest.raises(ValueError, match="same index in different orders"):
            model.fit(lazy.sort_values("y").drop(columns="y"), y)
    assert model.fit(lazy.drop(columns="y"), lazy.y.repartition(npartitions=2)).score(lazy, frame.y) > 0.7


@pytest.fixture
def events(tmp_path):
    """A table, and the same in files so small that Dask reads several at once when it needs only some columns."""
    table = pd.DataFrame(np.random.default_rng(0).random((400, 4)), columns=["a", "b", "u", "v"])
    table = table.assign(id=np.arange(400), key=np.arange(400) % 20, y=np.where(table.a > table.b, "up", "down"))
    for i in range(8):
        table[50 * i :][:50].to_parquet(tmp_path / f"part-{i}.parquet", index=False)
    return table, dd.read_parquet(tmp_path)


def test_a_fit_on_some_columns_of_parquet_files(client, events):
    (table, lazy), (model, expected) = events, pair("RandomForestClassifier")
    expected.fit(table[["a", "b"]], table.y)
    assert_same_forest(model.fit(lazy[["a", "b", "y"]], "y"), expected)
    assert_same_forest(model.fit(lazy[["a", "b"]], lazy.y), expected)
    assert model.score(lazy[["a", "b", "y"]], "y") == expected.score(table, "y")


STEPS = {
    "columns": lambda frame: frame[["id", "b", "a"]],
    "merge": lambda frame: frame.merge(dd.from_pandas(pd.DataFrame({"key": range(20), "n": 1}), 2), on="key"),
    "shuffle": lambda frame: frame.shuffle("id", ignore_index=True, npartitions=3),
    "sort": lambda frame: frame.sort_values("u"),
}


@pytest.mark.parametrize("step", STEPS)
def test_answers_can_be_assigned_to_their_frame(client, events, step):
    table, lazy = events[0], STEPS[step](events[1])
    local = pair("RandomForestClassifier")[1].fit(table[["a", "b"]], table.y)
    model = gpuforest.dask.from_local(local)
    lazy = lazy.assign(guess=model.predict(lazy), up=model.predict_proba(lazy)["up"])
    result = lazy[lazy.id >= 100][["id", "guess", "up"]].compute().sort_values("id")
    assert result.guess.tolist() == local.predict(table[100:]).tolist()
    assert result.up.tolist() == local.predict_proba(table[100:])[:, 1].tolist()


def test_answers_for_a_frame_are_labelled(client, events):
    table, lazy = events[0], events[1][["b", "id", "a"]]
    local = pair("RandomForestRegressor", quantiles=True)[1].fit(table[["a", "b"]], table.u)
    model = gpuforest.dask.from_local(local)
    np.testing.assert_array_equal(model.shap_values(lazy)[["a", "b"]].compute(), local.shap_values(table[["a", "b"]]))
    high = model.predict_quantiles(lazy, [0.1, 0.9])[0.9].compute()
    np.testing.assert_array_equal(high, local.predict_quantiles(table, 0.9))
    np.testing.assert_array_equal(model.apply(lazy).to_dask_array().compute(), local.apply(table))


@pytest.mark.parametrize("container", [sparse.csr_matrix, sparse.csr_array, sparse.coo_matrix, sparse.csc_array])
def test_sparse_chunks(client, container):
    rows, y, (model, expected) = np.where(X > 0.5, X, 0)[:400], AMOUNTS[:400], pair("RandomForestRegressor")
    lazy = da.from_array(rows, chunks=((100, 0, 300), 6)).map_blocks(container)
    assert_same_forest(model.fit(lazy, y), expected.fit(rows, y))
    assert model.score(lazy, y) == expected.score(rows, y)


@pytest.mark.parametrize("lazy", [True, False])
def test_a_warm_start_learns_new_levels(client, lazy):
    frame = pd.DataFrame({"x": X[:600, 0], "shop": np.arange(600) // 100, "y": AMOUNTS[:600]})
    model, expected = pair("RandomForestRegressor", 2, warm_start=True, categorical_features=[1])
    for n_trees, rows in ((2, frame[300:]), (4, frame[["y", "shop", "x"]])):
        model.set_params(n_estimators=n_trees).fit(dd.from_pandas(rows, 3) if lazy else rows, "y")
        expected.set_params(n_estimators=n_trees).fit(rows, "y")
    assert_same_forest(model, expected)
    assert model.schema_.columns[1].levels == (0, 1, 2, 3, 4, 5)


def test_raw_rows_stay_on_the_workers(client, monkeypatch):
    def block(i):
        assert os.getpid() != here
        return np.random.default_rng(i).normal(size=(20_000, 5))

    here, gather, sizes = os.getpid(), Client._gather, []

    async def measured(self, *args, **kwargs):
        result = await gather(self, *args, **kwargs)
        sizes.append(len(pickle.dumps(result)))
        return result

    monkeypatch.setattr(Client, "_gather", measured)
    table = da.concatenate([da.from_delayed(dask.delayed(block)(i), (20_000, 5), float) for i in range(3)])
    model, _ = pair("RandomForestRegressor", max_depth=3)
    assert model.fit(table, table[:, 0]).score(table, table[:, 0]) > 0.9
    assert 0 < sum(sizes) < 30_000  # y alone has 480,000 bytes


def test_the_model_loads_without_dask(client, tmp_path):
    model, expected = pair("RandomForestRegressor")
    model.fit(X[:500], AMOUNTS[:500]).save(tmp_path / "model")
    (tmp_path / "pickle").write_bytes(pickle.dumps(model))

    assert_same_forest(gpuforest.load(tmp_path / "model"), expected.fit(X[:500], AMOUNTS[:500]))
    assert type(pickle.loads(pickle.dumps(pair("RandomForestRegressor")[0]))) is type(model)
    script = f"""
import pickle, sys
sys.modules["dask"] = sys.modules["distributed"] = None
import gpuforest
for model in gpuforest.load(sys.argv[1] + "/model"), pickle.load(open(sys.argv[1] + "/pickle", "rb")):
    assert model.predict([[0.0] * 6])[0] == {float(expected.predict([[0.0] * 6])[0])!r}
import gpuforest.dask
"""
    result = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    assert result.stderr.endswith('run `pip install ".[dask]"`.\n'), result.stderr


def test_prediction_needs_no_cluster_but_a_fit_does():
    model, expected = pair("RandomForestRegressor")
    with pytest.raises(RuntimeError, match="needs a cluster"):
        model.fit(da.from_array(X), AMOUNTS)
    model = gpuforest.dask.from_local(expected.fit(X[:500], AMOUNTS[:500]))
    np.testing.assert_array_equal(model.predict(da.from_array(X, 5000)).compute(), expected.predict(X))
    with pytest.raises(TypeError, match="from_local"):
        expected.predict(dd.from_array(X))


def test_files_are_read_by_a_worker(client, tmp_path):
    mixed_frame().to_parquet(tmp_path / "rows.parquet")
    model, expected = pair("RandomForestClassifier", oob_score=True)
    assert_same_forest(*(each.fit(tmp_path / "rows.parquet", "target", "weight") for each in (model, expected)))


def test_the_command_line_with_a_scheduler(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # the workers are elsewhere
    mixed_frame().to_csv("rows.csv", index=False, sep=";")
    line = "train rows.csv -t target --weight weight --drop size --n-estimators 4 --random-state 0 --device cpu"
    for flags in ("-o here", f"-o there --scheduler {cluster.scheduler_address} --checkpoint kept"):
        result = CliRunner().invoke(app, f"{line} {flags}")
        assert result.exit_code == 0, result.output
    assert_same_forest(gpuforest.load("there"), gpuforest.load("here"))


@pytest.mark.parametrize("capacity", [2**30, 100_000])
@pytest.mark.parametrize("gpu", [0, 1])
def test_a_worker_with_a_gpu(emulator, capacity, gpu):
    """The worker's threads are in this process, where the emulator is."""
    rows, y = X[:9000].round(1), LABELS[:9000]
    model, expected = pair("RandomForestClassifier", 3, max_samples=500, oob_score=True)
    emulator.pools[gpu].capacity = emulator.pools[gpu].used_bytes() + capacity
    with Client(processes=False, protocol="tcp", n_workers=1, threads_per_worker=2, **LOOPBACK):
        model.set_params(device=f"cuda:{gpu}").fit(da.from_array(rows, chunks=(9000, 6)), y)

    assert_same_forest(model, expected.fit(rows, y))
    assert model.device_ == "cuda" and {launch.gpu for launch in emulator.launches if "grow" in str(launch)} == {gpu}


@pytest.mark.parametrize(
    ("rows", "y", "message"),
    [
        (da.zeros((0, 3)), da.zeros(0), "0 sample"),
        (da.zeros(5), da.zeros(5), "Expected 2D"),
        (da.zeros((5, 3)), da.zeros(4), "inconsistent numbers"),
        (da.zeros((5, 3)), None, "requires y"),
        (dd.from_pandas(pd.DataFrame({"a": [1]})), "b", "no column 'b'"),
    ],
)
def test_bad_input(client, rows, y, message):
    with pytest.raises(ValueError, match=message):
        pair("RandomForestClassifier")[0].fit(rows, y)


def limit_workers(monkeypatch, *rooms, n_threads=1):
    """Workers that have so many bytes to spare for a job."""
    workers = [limits.Worker(f"w{i}", (room + limits._IDLE_BYTES) / 0.8, n_threads) for i, room in enumerate(rooms)]
    monkeypatch.setattr(limits, "list_workers", lambda client: workers)


@pytest.mark.parametrize("lazy", [True, False])
@pytest.mark.parametrize(
    ("rooms", "params", "message"),
    [
        ([-50e6], {}, "put the encoded table together"),
        ([1e9, 300_000], {}, "hold the encoded table, each worker"),
        ([1.5e6], {}, "grow a tree.*lower max_samples"),
        ([5e6], {"oob_score": True}, "score the forest out of bag"),
        ([5e6], {"quantiles": True}, "quantiles"),
    ],
)
def test_a_job_that_would_kill_a_worker_is_refused(client, monkeypatch, lazy, rooms, params, message):
    limit_workers(monkeypatch, *rooms)
    with pytest.raises(MemoryError, match=message) as refusal:
        pair("RandomForestRegressor", 8, **params)[0].fit(da.from_array(X) if lazy else X, AMOUNTS)
    assert "memory_limit" in str(refusal.value)


def test_tight_workers_grow_one_tree_at_a_time(client, monkeypatch):
    def grow(self, harvest):
        budgets.append(self._budget)
        return original(self, harvest)

    original, budgets, (model, expected) = ClusterTrainer.grow, [], pair("RandomForestRegressor")
    limit_workers(monkeypatch, 4e6, n_threads=8)
    monkeypatch.setattr(ClusterTrainer, "grow", grow)
    assert_same_forest(model.fit(da.from_array(X), AMOUNTS), expected.fit(X, AMOUNTS))
    assert budgets[0][1:] == (1, 1, False)


def test_ctrl_c_frees_the_cluster_and_a_local_fit_resumes(client, cluster, tmp_path, monkeypatch):
    def add(self, part):
        original(self, part)
        monkeypatch.undo()
        raise KeyboardInterrupt

    original = Harvest.add
    monkeypatch.setattr(Harvest, "add", add)
    model, expected = pair("RandomForestClassifier", 16)
    with pytest.raises(KeyboardInterrupt) as kept_traceback:
        model.fit(da.from_array(X, chunks=5000), LABELS, checkpoint=tmp_path)

    wait_until(lambda: not any("gpuforest_" in str(key) for key in list(cluster.scheduler.tasks)))
    assert kept_traceback.traceback and list(tmp_path.glob("trees-*"))
    assert_same_forest(expected.fit(X, LABELS, checkpoint=tmp_path), model.fit(da.from_array(X), LABELS))


def test_both_workers_grow_trees_and_one_may_be_killed(client, monkeypatch):
    def add(self, part):
        if self.left.start == 6:
            counts = client.run(lambda dask_worker: dask_worker.state.executed_count)
            assert all(counts[address] > before[address] for address in processes)
            victim.kill()
        original(self, part)

    original, processes = Harvest.add, client.run(os.getpid)
    before = client.run(lambda dask_worker: dask_worker.state.executed_count)
    victim = psutil.Process(min(processes.values()))
    model, expected = pair("RandomForestRegressor", 32, oob_score=True)
    expected.fit(X, AMOUNTS)
    monkeypatch.setattr(Harvest, "add", add)

    assert_same_forest(model.fit(da.from_array(X, chunks=(CHUNKS, 6)), da.from_array(AMOUNTS)), expected)
    assert not victim.is_running()
    client.wait_for_workers(2, timeout=60)  # a cluster that is closed during a restart may hang
