"""A GPU that is too small for the table or the model still does the work, and gives the CPU's answers."""

import itertools

import numpy as np
import pytest
from problems import assert_same_forest, make_table
from sklearn.base import clone

from gpuforest import ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor
from gpuforest.devices.cpu import CpuDevice

X, AMOUNTS, LABELS = make_table(6000, n_features=12)
X = X.round(1)  # few levels, so that the codes are what takes room
pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")


@pytest.fixture
def limit(emulator):
    """Leaves the GPU so many free bytes."""

    def leave(n_bytes):
        emulator.pool.free_all_blocks()
        emulator.pool.capacity = emulator.pool.used_bytes() + n_bytes

    return leave


@pytest.fixture
def cpu_calls(monkeypatch):
    """The names of the CPU's kernels that are called."""
    calls = set()

    def watch(name):
        original = getattr(CpuDevice, name)
        monkeypatch.setattr(CpuDevice, name, lambda *args: calls.add(name) or original(*args))

    for name in ("encode", "grow", "split", "vote", "find_leaves"):
        watch(name)
    return calls


def on_both(model, y):
    model = clone(model).set_params(random_state=0, device="cpu", n_jobs=2)
    return clone(model).set_params(device="cuda"), model.fit(X, y)


@pytest.mark.parametrize(
    ("model", "y", "splits_on_host"),
    [
        (RandomForestClassifier(2, categorical_features=[1]), LABELS, True),
        (RandomForestClassifier(9, max_samples=100), LABELS, False),
        (ExtraTreesRegressor(1, max_features=2, min_samples_leaf=5, monotonic_cst=[1] + [0] * 11), AMOUNTS, True),
    ],
)
def test_a_table_larger_than_the_gpu(model, y, splits_on_host, limit, cpu_calls):
    model, expected = on_both(model, y)
    limit(X.size * 2 * 3 // 4)
    cpu_calls.clear()

    assert_same_forest(model.fit(X, y), expected)
    assert model.device_ == "cuda" and "grow" not in cpu_calls and ("split" in cpu_calls) == splits_on_host


def test_best_first_growth_ships_whole_trees_or_none(limit):
    for max_samples in (200, None):
        model, expected = on_both(RandomForestClassifier(2, max_leaf_nodes=9, max_samples=max_samples), LABELS)
        limit(X.size)
        assert_same_forest(model.fit(X, LABELS), expected)


def test_a_quarter_of_the_memory_that_one_tree_needs(emulator, limit, cpu_calls):
    model, expected = on_both(RandomForestRegressor(1, max_features=2), AMOUNTS)
    limit(2**30)
    before = emulator.pool.peak = emulator.pool.used_bytes()
    clone(model).fit(X, AMOUNTS)
    limit((emulator.pool.peak - before) // 4)
    cpu_calls.clear()

    assert_same_forest(model.fit(X, AMOUNTS), expected)
    assert "grow" not in cpu_calls


def test_memory_may_run_out_at_any_allocation(emulator, monkeypatch):
    """From some allocation on, either a few fail or all do, as when another program takes the GPU."""
    rows, y, require = X[:300], LABELS[:300], emulator.pool.require
    expected = RandomForestClassifier(3, max_depth=3, oob_score=True, random_state=0, device="cpu").fit(rows, y)

    def run(failing):
        counter = itertools.count()
        monkeypatch.setattr(emulator.pool, "require", lambda size: require(2**40 if next(counter) in failing else size))
        monkeypatch.setattr("gc.collect", lambda: 0)
        model = clone(expected).set_params(device="cuda").fit(rows, y)
        np.testing.assert_array_equal(model.predict_proba(rows), expected.predict_proba(rows))
        assert_same_forest(model, expected)
        return next(counter)

    for first in range(0, run(()), 13):
        run(range(first, first + 2))
        run(range(first, 10**9))


@pytest.mark.parametrize("estimator", [RandomForestClassifier, RandomForestRegressor])
def test_a_model_larger_than_the_gpu(estimator, limit, cpu_calls):
    expected = estimator(12, max_features=2, random_state=0, device="cpu").fit(X, LABELS)
    methods = ["predict", "apply", "predict_trees", *["predict_proba"] * (estimator is RandomForestClassifier)]
    answers = [getattr(expected, method)(X[:2000]) for method in methods]
    limit(expected.forest_.nbytes // 3)
    cpu_calls.clear()

    for method, right in zip(methods, answers, strict=True):
        np.testing.assert_array_equal(getattr(expected.set_params(device="cuda"), method)(X[:2000]), right, strict=True)
    assert not cpu_calls


def test_trees_that_outgrow_the_gpu_still_vote_out_of_bag_there(limit, cpu_calls):
    rows, y = X[:400, :4], AMOUNTS[:400]
    expected = RandomForestRegressor(24, max_features=1, oob_score=True, random_state=0, device="cpu").fit(rows, y)
    limit(expected.forest_.nbytes * 2 // 3)
    cpu_calls.clear()

    assert_same_forest(clone(expected).set_params(device="cuda").fit(rows, y), expected)
    assert not cpu_calls
