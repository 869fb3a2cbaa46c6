"""Bad input, missing hardware, interruptions, threads and forks."""

import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from problems import awkward_table

from gpuforest import RandomForestClassifier, RandomForestRegressor
from gpuforest.devices import choice
from gpuforest.devices.cpu import CpuDevice

REAL_PROBE = choice._probe.__wrapped__
X3, Y3 = [[0.0, 1.0], [1.0, 0.0], [2.0, 2.0]], [0, 1, 1]


@pytest.mark.parametrize(
    ("X", "y", "weights", "message"),
    [
        (X3, [0, np.nan, 1], None, "y contains NaN"),
        (X3, [0, None, 1], None, "y contains NaN"),
        (X3, ["a", np.nan, "b"], None, "y contains NaN"),
        (X3, pd.array([0, None, 1], "boolean"), None, "y contains NaN"),
        (X3, np.ma.masked_equal(Y3, 0), None, "y contains NaN"),
        (X3, [0, -np.inf, 1], None, "y contains infinity"),
        (X3, None, None, "y is None"),
        (X3, [0, 1], None, "inconsistent numbers of samples"),
        (X3, np.zeros((3, 2, 2)), None, "shape is"),
        (np.empty((0, 2)), [], None, "0 sample"),
        ([0, 1, 2], Y3, None, "Reshape your data"),
        (X3, Y3, [1, -1, 1], "negative"),
        (X3, Y3, [1, np.nan, 1], "NaN"),
        (X3, Y3, [0, 0, 0], "all weights are zero"),
        (X3, Y3, [1, 1], "one weight for each row"),
    ],
)
@pytest.mark.parametrize("forest", [RandomForestClassifier, RandomForestRegressor])
def test_bad_data_is_named_and_the_earlier_model_survives(device, forest, X, y, weights, message):
    model = forest(1, bootstrap=False, device=device).fit([[0], [1]], [5, 6])
    with pytest.raises(ValueError, match=message):
        model.fit(X, y, weights)
    assert_array_equal(model.predict([[0], [1]]), [5, 6])


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (RandomForestClassifier(), [0.5, 1, 2], "use a regressor"),
        (RandomForestClassifier(), np.array(["a", 1, 2], object), "mixes text and numbers"),
        (RandomForestRegressor(), ["a", "b", "c"], "use a classifier"),
        (RandomForestClassifier(0), Y3, "n_estimators"),
        (RandomForestClassifier(max_features=1.5), Y3, "max_features"),
        (RandomForestClassifier(device="gpu"), Y3, "'cuda'"),
        (RandomForestClassifier(voting="loud"), Y3, "voting"),
        (RandomForestClassifier(n_jobs=0, device="cpu"), Y3, "n_jobs"),
        (RandomForestClassifier(max_samples=10**12), Y3, "the limit is"),
        (RandomForestClassifier(bootstrap=False, oob_score=True), Y3, "bootstrap=True"),
        (RandomForestClassifier(bootstrap=False, max_samples=2), Y3, "bootstrap=True"),
        (RandomForestClassifier(monotonic_cst=[1, 0]), [0, 1, 2], "multiclass"),
        (RandomForestRegressor(monotonic_cst=[1]), Y3, "has 2 features"),
        (RandomForestRegressor(monotonic_cst=[1, 0], categorical_features=[0]), Y3, "'x0' is a category"),
        (RandomForestRegressor(criterion="absolute_error"), Y3, "absolute_error' is not supported"),
        (RandomForestRegressor(criterion="poisson"), [1, -1, 0], "negative"),
    ],
)
def test_bad_parameters_are_named(model, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X3, y)


def test_limits_beyond_any_table_are_no_limits():
    huge = {"max_depth": 10**30, "max_leaf_nodes": 10**30, "max_features": 10**30}
    assert RandomForestRegressor(1, bootstrap=False, **huge).fit(X3, Y3).score(X3, Y3) == 1
    assert len(RandomForestRegressor(1, min_samples_leaf=10**30).fit(X3, Y3).forest_.link) == 1


def test_bad_rows_at_prediction(device):
    model = RandomForestClassifier(2, device=device).fit(X3, Y3)
    with pytest.raises(ValueError, match="expecting 2 features"):
        model.predict(np.array([[0, 1, 2]]))


def test_a_forest_too_large_for_memory_is_refused():
    X, y = awkward_table(2000)
    with pytest.raises(MemoryError, match="n_estimators"):
        RandomForestClassifier(10**10).fit(X, y > 0)


def test_cuda_without_a_gpu_says_what_to_install(monkeypatch):
    monkeypatch.setattr(choice, "_probe", REAL_PROBE)
    monkeypatch.setattr(choice, "_gpu_present", lambda: False)
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    with pytest.raises(RuntimeError, match=r"No NVIDIA GPU.*pip install.*cuda13"):
        RandomForestClassifier(device="cuda").fit(X3, Y3)


def test_a_gpu_that_does_not_work_is_not_passed_over_in_silence(monkeypatch):
    monkeypatch.setattr(choice, "_probe", REAL_PROBE)
    monkeypatch.setattr(choice, "_gpu_present", lambda: True)
    monkeypatch.setitem(sys.modules, "gpuforest.devices.cuda", None)
    with pytest.warns(RuntimeWarning, match=r"A GPU is present.*pip install"):
        assert RandomForestClassifier(2).fit(X3, Y3).device_ == "cpu"


def test_a_model_predicts_and_trains_where_cuda_cannot_be_imported(device, tmp_path):
    X, y = awkward_table(200)
    model = RandomForestRegressor(3, device=device, random_state=0).fit(X, y)
    (tmp_path / "in").write_bytes(pickle.dumps((model, X, y, model.predict(X))))
    script = (
        "import pickle, sys; sys.modules.update(cupy=None, numba_cuda=None, duckdb=None);"
        "model, X, y, expected = pickle.load(open(sys.argv[1], 'rb'));"
        "assert (model.predict(X) == expected).all();"
        "assert (model.set_params(device='auto').fit(X, y).predict(X) == expected).all()"
    )
    env = {**os.environ, "CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": str(Path(__file__).parents[1])}
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "in"], env=env, timeout=200).returncode == 0


@pytest.mark.skipif(sys.platform == "win32", reason="sends a signal")
def test_ctrl_c_stops_a_growing_tree_and_keeps_the_earlier_model(monkeypatch):
    (X, y), finished, n_marks = awkward_table(5000), threading.Event(), []
    model, grow = RandomForestRegressor(1, n_jobs=1).fit(X[:50], y[:50]), CpuDevice.grow
    expected = model.predict(X[:50])

    def interrupted(self, work, *rest):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        for _ in range(6000):
            if not self.stopped:
                time.sleep(0.01)
        grow(self, work, *rest)
        n_marks.append(work.slots.used.sum())
        finished.set()

    monkeypatch.setattr(CpuDevice, "grow", interrupted)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    assert finished.wait(60) and n_marks == [2]  # the ends of the root
    assert_array_equal(model.predict(X[:50]), expected)


@pytest.mark.skipif(sys.platform == "win32", reason="sends a signal")
def test_ctrl_c_cuts_a_huge_bootstrap_short(monkeypatch):
    draw, finished, weights = CpuDevice.draw, threading.Event(), []

    def interrupted(self, *arguments):
        threading.Timer(0.05, signal.pthread_kill, (threading.main_thread().ident, signal.SIGINT)).start()
        entries, bounds = draw(self, *arguments)
        weights.extend(np.add.reduceat(entries.weights[: bounds[-1]], bounds[:-1]))
        finished.set()
        return entries, bounds

    monkeypatch.setattr(CpuDevice, "draw", interrupted)
    with pytest.raises(KeyboardInterrupt):
        RandomForestRegressor(8, max_samples=2 * 10**9, n_jobs=1).fit(*awkward_table(100))
    assert finished.wait(60) and 0 < weights[-1] < 10**5


def test_threads_share_a_model(rng):
    model = RandomForestRegressor(10).fit(*awkward_table(600))
    batches = [rng.normal(size=(1 + 150 * i, 9)) for i in range(32)]
    with ThreadPoolExecutor(4) as pool:
        for batch, result in zip(batches, pool.map(model.predict, batches), strict=True):
            assert_array_equal(result, model.predict(batch))


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_fits_and_predicts():
    X, y = awkward_table(5000)
    model = RandomForestRegressor(10, random_state=0).fit(X, y)
    expected = model.predict(X)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        refitted = pool.apply_async(model.fit, (X, y)).get(60)
        assert_array_equal(pool.apply_async(refitted.predict, (X,)).get(60), expected)
