"""A GPU is shared with other libraries and processes, and may be one of several."""

import gc
import multiprocessing
import subprocess
import sys
import types

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from problems import assert_same_forest, make_table
from sklearn.base import clone
from typer.testing import CliRunner

from gpuforest import RandomForestClassifier, RandomForestRegressor
from gpuforest.cli import app
from gpuforest.devices import choice, choose_device, to_host
from gpuforest.devices.cpu import CpuDevice
from gpuforest.training import scheduler

X, AMOUNTS, LABELS = make_table(600)
pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB", "ignore:.*fork:DeprecationWarning")


def forest(device, n_trees=3, rows=X, **params):
    return RandomForestClassifier(n_trees, max_depth=4, random_state=0, device=device, **params).fit(rows, LABELS)


def gpus_used(emulator):
    """By the launches since the last call, apart from the self-test."""
    used = {launch.gpu for launch in emulator.launches if not launch.kernel.startswith("set_mark")}
    emulator.launches.clear()
    return used


@pytest.fixture
def two_gpus(cuda):
    if cuda.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    return cuda


@pytest.mark.parametrize("first_failure", [0, 10, 40, 70])
def test_a_plain_memory_error_does_not_end_the_fit(first_failure, emulator, monkeypatch):
    """Thrust's sorts and RMM report a full GPU that way."""
    calls = []

    def require(size):
        calls.append(size)
        if len(calls) > first_failure:
            raise MemoryError("std::bad_alloc")

    monkeypatch.setattr(emulator.pool, "require", require)
    assert_same_forest(forest("cuda"), forest("cpu"))
    assert len(calls) > first_failure


def test_a_forest_too_large_for_the_host_is_refused_without_retries(cuda, monkeypatch):
    grow, batches = scheduler.Grower.grow, []
    monkeypatch.setattr(scheduler, "host_free_bytes", lambda: 1000)
    monkeypatch.setattr(scheduler.Grower, "trees_at_once", lambda *args: 2)
    monkeypatch.setattr(scheduler.Grower, "grow", lambda *args: batches.append(args[1]) or grow(*args).host)
    with pytest.raises(MemoryError, match="9 trees would take"):
        forest("cuda", 9)
    assert batches == [range(2)]


@pytest.mark.parametrize("oob_score", [False, True])
def test_a_fit_keeps_only_the_model_on_the_gpu(oob_score, cuda):
    pool = cuda.get_default_memory_pool()
    forest("cuda", oob_score=oob_score)  # whatever is made once
    gc.collect()
    pool.free_all_blocks()
    before, model = pool.total_bytes(), forest("cuda", oob_score=oob_score)
    assert model.forest_.gpu is not None and pool.total_bytes() - before <= model.forest_.nbytes + 12 * 512


def test_only_a_large_prediction_gives_its_scratch_memory_back(cuda, monkeypatch):
    pool, model, rows = cuda.get_default_memory_pool(), forest("cuda"), np.tile(X, (10, 1))
    monkeypatch.setattr("gpuforest.devices.cuda._KEPT_BYTES", rows.nbytes)
    model.predict(X)
    assert pool.free_bytes() >= X.nbytes
    model.predict(rows)
    assert pool.free_bytes() < X.nbytes


def test_a_fit_returns_with_nothing_queued(emulator):
    forest("cuda")
    assert emulator.launches and not emulator.traffic.queued


def test_few_host_rows_stay_on_the_cpu_under_auto(cuda, emulator):
    model, expected = forest("auto", 8), forest("cpu", 8).predict_proba(X)
    for device, rows, gpus in [
        ("auto", X[:9], 0),
        ("auto", X, 1),
        ("auto", cuda.asarray(X[:1]), 1),
        ("cuda", X[:1], 1),
    ]:
        gpus_used(emulator)
        assert_array_equal(to_host(model.set_params(device=device).predict_proba(rows)), expected[: len(rows)])
        assert len(gpus_used(emulator)) == gpus


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.parametrize("device_name", ["auto", "cuda"])
def test_a_forked_child_predicts(device_name, cuda):
    model, expected = forest(device_name), forest("cpu")
    answers = {voting: expected.set_params(voting=voting).predict_proba(X) for voting in ("soft", "hard")}
    model.predict(cuda.asarray(X))

    def serve():
        for voting, right in answers.items():
            assert_array_equal(model.set_params(voting=voting).predict_proba(X), right)
        with pytest.raises(RuntimeError, match=r"forked.*spawn"):
            forest("cuda")

    child = multiprocessing.get_context("fork").Process(target=serve)
    child.start()
    child.join(120)
    assert child.exitcode == 0 and model.forest_.gpu is not None


def test_neither_a_fit_nor_starting_a_program_downloads_the_model(emulator):
    model = forest("cuda")
    emulator.traffic.reset()
    for prepare in (None, int):
        subprocess.run([sys.executable, "-S", "-c", ""], preexec_fn=prepare, check=True)
    assert emulator.traffic.downloads == 0
    assert model.forest_.host.nbytes == emulator.traffic.downloaded_bytes


@pytest.mark.parametrize("voting", ["soft", "hard"])
def test_a_model_predicts_on_another_gpu(voting, two_gpus):
    model = forest("cuda", voting=voting)
    with two_gpus.cuda.Device(1):
        assert_array_equal(model.predict_proba(X), forest("cpu", voting=voting).predict_proba(X))


@pytest.mark.parametrize("device_name", ["auto", "cuda:0", "cpu"])
@pytest.mark.parametrize("foreign", [False, True])
def test_answers_stay_on_the_gpu_of_the_rows(device_name, foreign, two_gpus):
    model, expected = forest(device_name), forest("cpu")
    with two_gpus.cuda.Device(1):
        rows = two_gpus.asarray(X)
    given = types.SimpleNamespace(__cuda_array_interface__=rows.__cuda_array_interface__) if foreign else rows
    for method in ("predict", "predict_log_proba", "predict_trees", "apply"):
        answer = getattr(model, method)(given)
        assert (answer.device.id, two_gpus.cuda.runtime.getDevice()) == (1, 0)
        assert_array_equal(answer.get(), getattr(expected, method)(X), strict=True)


def test_a_number_or_the_input_picks_the_gpu(cuda, emulator):
    with cuda.cuda.Device(1):
        rows = cuda.asarray(X)
    expected = forest("cpu", oob_score=True)
    for device, given, gpu in [("cuda:1", X, 1), ("auto", rows, 1), ("cuda:0", rows, 0)]:
        model = forest(device, rows=given, oob_score=True)
        assert_same_forest(model, expected)
        assert_array_equal(model.predict(X), expected.predict(X))
        assert gpus_used(emulator) == {gpu} and (model.forest_.gpu, cuda.cuda.runtime.getDevice()) == (gpu, 0)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (RandomForestClassifier(5, oob_score=True, categorical_features=[1]), LABELS),
        (RandomForestRegressor(7, monotonic_cst=[1, 0, 0, 0, 0, 0]), AMOUNTS),
    ],
)
@pytest.mark.parametrize("batch_size", [2, 100])
def test_all_gpus_grow_the_forest_of_one(model, y, batch_size, emulator, monkeypatch):
    expected = clone(model).set_params(max_depth=4, random_state=0, device="cpu").fit(X, y)
    grow, grown = scheduler.Grower.grow, {0: [], 1: []}
    monkeypatch.setattr(scheduler.Grower, "trees_at_once", lambda self, n_trees: min(n_trees, batch_size))
    monkeypatch.setattr(
        scheduler.Grower, "grow", lambda self, new: grown[self.device.gpu].extend(new) or grow(self, new)
    )
    before = emulator.pools[1].used_bytes()

    assert_same_forest(clone(expected).set_params(device="cuda:all").fit(X, y), expected)
    assert sorted(grown[0] + grown[1]) == list(range(model.n_estimators)) and len(grown[0]) - len(grown[1]) == 1
    assert emulator.pools[1].total_bytes() <= before


@pytest.mark.parametrize("free", [0, 40_000])
def test_a_full_gpu_leaves_its_trees_to_the_others(free, emulator):
    """It has no room for the codes, or none to grow a tree."""
    assert choice.probe_cuda(1).usable
    gc.collect()
    emulator.pools[1].capacity = emulator.pools[1].used_bytes() + free
    model = forest("cuda:all", 5)
    assert_same_forest(model, forest("cpu", 5))
    assert model.forest_.gpu == 0


def test_a_gpu_that_does_not_work_is_left_out_with_a_warning(emulator, monkeypatch):
    monkeypatch.setattr(choice, "_probe", lambda process, gpu: choice.CudaStatus(gpu != 1, True, "It is too old."))
    with pytest.warns(RuntimeWarning, match="GPU 1 is left out. It is too old"):
        forest("cuda:all")
    assert gpus_used(emulator) == {0}


def test_a_missing_gpu_is_an_error_only_for_fit(cuda):
    with pytest.raises(RuntimeError, match="no GPU 99: this process sees"):
        forest("cuda:99")
    model = forest("cpu")
    assert_array_equal(model.predict(X), model.set_params(device="cuda:99").predict(X))


@pytest.mark.parametrize("name", ["gpu", "cuda:", "cuda:-1", "cuda:0,1", "cuda:1\n", "cpu:0"])
def test_a_name_that_is_no_device_is_refused(name):
    with pytest.raises(ValueError, match="'cuda:all', or a GPU's number"):
        forest(name)
    assert CliRunner().invoke(app, ["demo", "--device", name]).exit_code == 2


@pytest.mark.parametrize("name", ["cuda:1", "cuda:all"])
def test_naming_a_gpu_where_there_is_none_is_an_error(name):
    with pytest.raises(RuntimeError, match=f"device='{name}' cannot be used"):
        forest(name)


@pytest.mark.parametrize(
    "view", [np.s_[...], np.s_[::2], np.s_[:, 1:], np.s_[::-1, ::3], np.s_[:2], np.s_[:, 5], np.s_[None]]
)
@pytest.mark.parametrize("order", ["C", "F"])
def test_large_arrays_travel_in_pieces(view, order, cuda, rng, monkeypatch):
    monkeypatch.setattr("gpuforest.devices.transfer._FEWEST_BYTES", 100)
    monkeypatch.setattr("gpuforest.devices.transfer._PIECE_BYTES", 256)
    array = np.asarray(rng.normal(size=(53, 41)), order=order)[view]
    there = choose_device("cuda").put(array)
    assert_array_equal(there.get(), array, strict=True)
    assert_array_equal(to_host(there), array, strict=True)


@pytest.mark.parametrize("names", [[3, 5, 9], np.int8([-1, 0, 1]), [0.0, 1.0, 7.0], ["a", "bb", "c"]])
@pytest.mark.parametrize("on_gpu", [False, True])
def test_chunks_that_travel_side_by_side_come_back_in_order(names, on_gpu, cuda, rng, monkeypatch):
    y, rows = np.array(names)[rng.integers(0, 3, len(X))], X[rng.integers(0, len(X), 2001)]
    model = RandomForestClassifier(3, max_depth=4, device="cpu").fit(X, y)
    expected = model.predict(rows)
    monkeypatch.setattr("gpuforest.devices.cuda.CudaDevice.chunk_cells", 1000 if on_gpu else 5000)
    monkeypatch.setattr(CpuDevice, "vote", None)
    answer = model.set_params(device="cuda").predict(cuda.asarray(rows) if on_gpu else rows)
    assert_array_equal(to_host(answer), expected, strict=True)
