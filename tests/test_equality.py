"""One forest per seed: on either device, at any thread count, batch size and order of threads."""

import collections
import os
import pickle
import subprocess
import sys
from pathlib import Path

import llvmlite.binding
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from problems import assert_same_forest, awkward_table, classes_of
from sklearn.base import clone, is_classifier

from gpuforest import ExtraTreesClassifier, ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor
from gpuforest.devices.cpu import CpuDevice

pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")
COVERTYPE = Path(os.environ.get("COVERTYPE_PARQUET", ""))


def assert_devices_agree(model, X, y, **fit_params):
    cpu, gpu = (clone(model).set_params(device=device).fit(X, y, **fit_params) for device in ("cpu", "cuda"))
    assert (cpu.device_, gpu.device_) == ("cpu", "cuda")
    assert_same_forest(cpu, gpu)
    assert len(cpu.forest_.link) > 3 * cpu.n_estimators
    for method in ("predict", "predict_trees", "apply", *["predict_proba"] * is_classifier(model)):
        np.testing.assert_equal(getattr(cpu, method)(X[:300]), getattr(gpu, method)(X[:300]))


def target(kind, y):
    if kind == "counts":
        return np.exp(y / 2).round()
    if kind == "outputs":
        return np.c_[y, y**2, -y.round()]
    if kind == "labelsets":
        return np.c_[classes_of(y, 2), classes_of(np.abs(y), 3)]
    return y if kind == "real" else classes_of(y, kind)


RISING = [1, 0, 1, 0, 0, 0, -1, 0, 1]
CASES = [
    (RandomForestClassifier(oob_score=True), 2, 9000),
    (RandomForestClassifier(oob_score=True, voting="hard", min_samples_leaf=3), 7, 5000),
    (RandomForestClassifier(max_features=2, max_samples=0.9, n_estimators=1), 300, 4000),
    (RandomForestClassifier(criterion="entropy", class_weight="balanced_subsample"), 20, 3500),
    (RandomForestClassifier(criterion="log_loss", monotonic_cst=RISING), 2, 4000),
    (RandomForestClassifier(oob_score=True, class_weight="balanced_subsample"), "labelsets", 3500),
    (RandomForestClassifier(categorical_features=[2, 6], max_features_per_tree=6, oob_score=True), 3, 4000),
    (RandomForestClassifier(max_leaf_nodes=25, min_weight_fraction_leaf=0.01), 2, 5000),
    (RandomForestRegressor(oob_score=True), "real", 4000),
    (RandomForestRegressor(criterion="poisson", max_features=3, min_samples_leaf=4), "counts", 4000),
    (RandomForestRegressor(monotonic_cst=RISING, ccp_alpha=1e-3, max_features=0.5), "real", 4000),
    (RandomForestRegressor(min_impurity_decrease=2e-3, categorical_features=[2], oob_score=True), "outputs", 3500),
    (RandomForestRegressor(max_depth=3), "real", 20_000),
    (ExtraTreesClassifier(), 4, 3000),
    (ExtraTreesRegressor(max_features=3, min_samples_split=5, categorical_features=[2]), "real", 3000),
]


@pytest.mark.parametrize(("model", "kind", "n_rows"), CASES, ids=lambda value: repr(value)[:70])
def test_devices_agree(cuda, model, kind, n_rows):
    X, y = awkward_table(n_rows)
    model = clone(model).set_params(n_estimators=min(model.n_estimators, 2), random_state=1)
    assert_devices_agree(model, X, target(kind, y))


@pytest.mark.parametrize("bootstrap", [True, False])
@pytest.mark.parametrize("kind", [3, "real"])
def test_devices_agree_on_uneven_weights(cuda, rng, bootstrap, kind):
    X, y = awkward_table(9000 if bootstrap else 5000)
    weights = np.exp(rng.normal(size=len(y)) * 2) * (rng.random(len(y)) > 0.1)
    forest = RandomForestRegressor if kind == "real" else RandomForestClassifier
    model = forest(1, bootstrap=bootstrap, max_features=2, min_samples_split=10, random_state=2)
    assert_devices_agree(model, X, target(kind, y), sample_weight=weights)


def test_devices_agree_on_wide_float64_tables(cuda, rng):
    """More rows than the sample of levels, more features than a round, and most of them constant."""
    X = rng.normal(size=(3500, 1300)) * (rng.random(1300) < 0.05) + 1e9
    assert_devices_agree(RandomForestClassifier(1, max_depth=5, random_state=0), X, X.sum(axis=1) > 1300e9)


@pytest.mark.parametrize("params", [{}, {"max_depth": 3}, {"min_impurity_decrease": 1e-3}], ids=str)
def test_devices_agree_where_large_nodes_stop(cuda, rng, params):
    """Levels move rows to and fro. At each depth some large node is pure, or has no feature that varies."""
    group = rng.choice(5, 25_000, p=[0.3, 0.2, 0.2, 0.15, 0.15])
    X = np.c_[group, rng.normal(size=len(group)) * (group == 4), rng.random(len(group)) < 1e-3 * (group == 2)]
    y = rng.random(len(group)) < np.array([0, 0.3, 1, 0.8, 0.5])[group]
    model = RandomForestClassifier(1, max_features=1, min_samples_split=50, random_state=0, **params)
    assert_devices_agree(model, X.astype(np.float32), y)


def test_devices_agree_where_levels_share_a_rank(cuda, rng):
    """An ID has a code for each row, but one rank: it is constant, and so no candidate."""
    X = np.c_[np.arange(3000), rng.integers(0, 900, 3000), rng.normal(size=(3000, 3))].astype(np.float32)
    model = RandomForestClassifier(2, max_features=2, categorical_features=[0, 1], random_state=0)
    assert_devices_agree(model, X, classes_of(X[:, 2] + rng.normal(size=3000), 3))


def test_growth_goes_on_after_a_launch_that_reached_its_budget(emulator, monkeypatch):
    from gpuforest.devices import subtrees

    monkeypatch.setattr(subtrees, "WARP_BUDGET", 50_000)
    X, y = awkward_table(3000)
    assert_devices_agree(RandomForestClassifier(2, random_state=0), X, classes_of(y, 2))
    loads = [launch.global_loads for launch in emulator.launches if launch.kernel == "grow_subtrees"]
    assert len(loads) > 5 and max(loads) < sum(loads) / 3


def test_devices_agree_on_covertype(cuda, rng):
    """On the real table if COVERTYPE_PARQUET names it, and otherwise on one of its shape."""
    if COVERTYPE.is_file():
        frame = pytest.importorskip("pandas").read_parquet(COVERTYPE).sample(20_000, random_state=0)
        X, y = frame.drop(columns="target").to_numpy(np.float32), frame["target"].to_numpy()
    else:
        X = np.c_[rng.integers(0, 3000, (20_000, 10)), np.eye(44)[rng.geometric(0.1, 20_000) % 44]].astype(np.float32)
        y = classes_of(X[:, 0] + 500 * X[:, 12] + rng.normal(size=20_000) * 50, 7)
    assert_devices_agree(RandomForestClassifier(1, oob_score=True, random_state=0), X, y)


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_the_order_of_gpu_threads_and_batches_does_not_matter(emulator, monkeypatch, seed):
    from gpuforest.devices.cuda import CudaDevice

    emulator.seed(seed)
    monkeypatch.setattr(CudaDevice, "trees_at_once", lambda *args: seed)
    monkeypatch.setattr(CudaDevice, "chunk_cells", 7000 * seed)
    X, y = awkward_table(3500)
    assert_devices_agree(RandomForestClassifier(3, min_samples_split=8, random_state=4), X, classes_of(y, 3))


@pytest.mark.parametrize(("n_jobs", "batch", "cells"), [(1, 1, 5000), (2, 3, 2**22), (5, 7, 123_456)])
def test_threads_batches_and_chunks_do_not_matter(monkeypatch, n_jobs, batch, cells):
    X, y = awkward_table(70_000)
    model = RandomForestRegressor(7, max_samples=5000, oob_score=True, categorical_features=[2], random_state=0)
    expected = clone(model).fit(X, y)
    monkeypatch.setattr(CpuDevice, "trees_at_once", lambda *args: batch)
    monkeypatch.setattr(CpuDevice, "chunk_cells", cells)
    model.set_params(n_jobs=n_jobs).fit(np.asfortranarray(X, np.float64), y)
    assert_same_forest(model, expected)
    assert_array_equal(model.oob_prediction_, expected.oob_prediction_)
    assert_array_equal(model.predict(X), expected.predict(X))


@pytest.mark.parametrize("features", ["", "+avx,+avx2"])
def test_the_processor_s_vector_instructions_do_not_matter(tmp_path, features):
    if features and not llvmlite.binding.get_host_cpu_features().get("avx2"):
        pytest.skip("needs a processor with AVX2")
    X, y = awkward_table(6000)
    X = np.c_[X, X[::-1]]  # wide enough for each lane to pick its own features
    model = RandomForestRegressor(3, max_features=4, random_state=0).fit(X, y)
    (tmp_path / "in").write_bytes(pickle.dumps((clone(model), X, y)))
    script = (
        "import pickle, sys; model, X, y = pickle.load(open(sys.argv[1], 'rb'));"
        "pickle.dump(model.set_params(device='cpu').fit(X, y), open(sys.argv[1], 'wb'))"
    )
    env = {**os.environ, "NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features}
    subprocess.run([sys.executable, "-c", script, tmp_path / "in"], env=env, cwd=Path(__file__).parents[1], check=True)
    assert_same_forest(pickle.loads((tmp_path / "in").read_bytes()), model)


def test_the_host_s_work_does_not_grow_with_trees_or_nodes(emulator, rng):
    X = rng.normal(size=(20_000, 4)).astype(np.float32)
    seen, downloaded = [], []
    for n_trees in (1, 5):
        emulator.launches.clear()
        emulator.traffic.reset()
        model = RandomForestClassifier(n_trees, max_depth=2, max_features=None, random_state=0, device="cuda")
        model.fit(X, X[:, 0] + X[:, 1] > 0)
        seen.append((collections.Counter(launch.kernel for launch in emulator.launches), emulator.traffic.syncs))
        downloaded.append(emulator.traffic.downloaded_bytes)
    assert seen[0] == seen[1]
    assert seen[0][0]["partition"] == 2
    assert downloaded[1] - downloaded[0] == 4 * 4 * (3 + 2)  # a tree's rows in each of 3 blocks, its leaves and values


@pytest.mark.parametrize("size", [2, 4, 8, 16, 32])
def test_the_sorting_network_sorts(cuda, rng, size):
    from gpuforest.kernels.cuda.sort import network

    keys = rng.integers(0, [[2], [5], [1000]], (size, 3, 2000))
    expected = np.sort(keys, axis=0)
    for low, high in network(size):
        keys[[low, high]] = np.sort(keys[[low, high]], axis=0)
    assert_array_equal(keys, expected)


def test_compiling_is_announced_once(cuda, caplog):
    from gpuforest.devices.launch import launch
    from gpuforest.kernels.cuda import compiler
    from gpuforest.kernels.cuda.warp import lane

    @compiler.cuda_step
    def doubled_lane():
        return 2 * lane()

    def fill(out):
        out[lane()] = doubled_lane()

    compiler._announce.cache_clear()
    launch(compiler.cuda.jit(fill), 1, 32, out := cuda.zeros(32, np.int64))
    assert out.get().tolist() == list(range(0, 64, 2))
    assert ["compiling" in record.message for record in caplog.records] == [True]


def test_a_kernel_refuses_host_arrays(cuda):
    from gpuforest.devices.cuda import CudaDevice

    with pytest.raises(TypeError, match="NumPy array"):
        CudaDevice().encode(cuda.zeros((1, 1), np.float32), np.zeros(2), cuda.asarray([0, 2]))


def test_device_input_stays_on_the_device(cuda, emulator):
    X, y = awkward_table(3000)
    X, y = cuda.asarray(X), cuda.asarray(classes_of(y, 3))
    emulator.traffic.reset()
    model = RandomForestClassifier(2, max_depth=6, random_state=0).fit(X, y)
    results = [getattr(model, name)(X) for name in ("predict", "predict_proba", "predict_trees", "apply")]
    assert all(isinstance(result, cuda.ndarray) for result in results)
    assert max(emulator.traffic.downloaded_bytes, emulator.traffic.uploaded_bytes) < y.nbytes / 4
    assert model.score(X, y) == float((results[0] == y).mean()) > 0.5


def test_a_pickle_holds_no_device_arrays(cuda):
    X, y = awkward_table(300)
    model = RandomForestRegressor(2, device="cuda", oob_score=True).fit(cuda.asarray(X), cuda.asarray(y))
    expected, data = model.predict(X), pickle.dumps(model)
    assert b"cupy" not in data and b"cudaemu" not in data
    assert_array_equal(pickle.loads(data).set_params(device="cpu").predict(X), expected)


def test_batches_shrink_when_memory_runs_out(emulator, monkeypatch):
    from gpuforest.devices.cuda import CudaDevice

    X, y = awkward_table(1500)
    model = RandomForestClassifier(12, min_samples_split=30, random_state=0)
    monkeypatch.setattr(CudaDevice, "trees_at_once", lambda self, n_trees, *rest: n_trees)  # a wrong estimate
    emulator.pool.capacity = emulator.pool.used_bytes() + 450_000
    assert_same_forest(
        clone(model).set_params(device="cuda").fit(X, y > 0), model.set_params(device="cpu").fit(X, y > 0)
    )
    assert sum(launch.kernel == "grow_subtrees" for launch in emulator.launches) > 1
