"""What forests predict in situations that have tripped others."""

import itertools
import pickle
import threading

import numpy as np
import oracle
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import awkward_table, classes_of

from gpuforest import RandomForestClassifier, RandomForestRegressor
from gpuforest.devices import cpu


@pytest.mark.parametrize("n_rows", [1, 37, 3000])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rows_reach_the_leaves_that_thresholds_say(device, rng, n_rows, dtype):
    """Also rows that lie on a threshold, or a step beside it."""
    X, y = awkward_table(400)
    model = RandomForestRegressor(3, random_state=0, device=device).fit(X + rng.normal(size=X.shape) * 1e-9, y)
    forest, probe = model.forest_.host, awkward_table(n_rows, seed=1)[0].astype(dtype)
    nodes = rng.choice(np.flatnonzero((forest.feature >= 0) & np.isfinite(forest.threshold)), n_rows)
    edge = forest.threshold[nodes].astype(dtype)
    probe[np.arange(n_rows), forest.feature[nodes]] = np.nextafter(
        edge, edge + rng.integers(-1, 2, n_rows).astype(dtype)
    )
    leaves, total = model.apply(probe), np.zeros(n_rows)
    for t, tree in enumerate(forest):
        for node, rows, left in oracle.visit(tree, probe):
            assert left is not None or (leaves[rows, t] == node).all()
        total += tree.node_values()[leaves[:, t], 0]
    assert_array_equal(model.predict(probe), total / 3)


@pytest.mark.parametrize("n_classes", [2, 3, 40])
def test_a_batch_is_predicted_as_its_rows_are(n_classes):
    X, y = awkward_table(6000)
    X[:, 2] = np.abs(X[:, 2])
    model = RandomForestClassifier(6, min_samples_leaf=2, categorical_features=[2], random_state=0)
    model.fit(X[:2000], classes_of(y, n_classes)[:2000])
    assert_array_equal(model.predict_proba(X)[::97], [model.predict_proba(row[None])[0] for row in X[::97]])


def test_a_batch_passes_a_long_chain_of_splits(rng):
    """Each split of these trees parts a few rows from all others."""
    X = np.eye(600, dtype=np.float32)[rng.integers(0, 600, 3000)]
    y = X @ rng.normal(size=600)
    model = RandomForestRegressor(1, bootstrap=False, random_state=0).fit(X, y)
    assert_allclose(model.predict(X), y)


def test_targets_in_tiny_units_and_of_huge_range(device, rng):
    X = rng.uniform(size=(900, 3))
    y, giant = (4 * X[:, 0] + 2 * X[:, 1]) * 1e-10, np.arange(900) < 30
    X, y = np.c_[X, giant], np.where(giant, 100.0, y)
    model = RandomForestRegressor(8, random_state=0, device=device).fit(X[:600], y[:600])
    assert np.abs(model.predict(X[600:]) - y[600:]).mean() < 0.2e-10
    assert_array_equal(model.predict(X[:30]), 100)


def test_constant_columns_do_not_use_up_the_candidates(device, rng):
    X = np.full((600, 200), 3.0)
    X[:, 137] = rng.uniform(size=600)
    assert (
        RandomForestClassifier(5, random_state=0, device=device).fit(X, X[:, 137] > 0.5).score(X, X[:, 137] > 0.5) == 1
    )


def test_an_interaction_with_no_gain_at_the_root(device):
    cells, y = np.array(list(itertools.product([0.0, 1.0], repeat=2))), np.array([10.0, 30.0, 30.0, 10.0])
    model = RandomForestRegressor(2, bootstrap=False, device=device).fit(np.tile(cells, (40, 1)), np.tile(y, 40))
    assert_array_equal(model.predict(cells), y)


def test_probabilities_are_leaf_frequencies(device):
    positives = np.array([20, 100, 300])
    y = (np.arange(1000) < positives[:, None]).ravel()
    model = RandomForestClassifier(30, random_state=0, device=device).fit(np.repeat([[0], [1], [2]], 1000, axis=0), y)
    assert_allclose(model.predict_proba([[0], [1], [2]])[:, 1], positives / 1000, atol=0.01)


def test_a_nan_first_met_at_prediction_follows_most_rows(device, rng):
    x = rng.uniform(size=(1000, 1))
    for rare in (x < 0.1, x > 0.9):
        assert not RandomForestClassifier(3, device=device).fit(x, rare.ravel()).predict([[np.nan]])[0]


def test_hundreds_of_classes_make_a_small_model(device, rng):
    y, centres = np.repeat(np.arange(300), 8), np.c_[np.arange(300) // 20, np.arange(300) % 20]
    model = RandomForestClassifier(3, max_features=None, random_state=0, device=device)
    model.fit(centres[y] + rng.uniform(-0.2, 0.2, (2400, 2)), y)
    assert (model.predict(centres) == np.arange(300)).mean() > 0.97
    assert len(pickle.dumps(model)) < 100 * len(model.forest_.leaf_rows)


def test_frame_columns_in_another_order(device):
    X, y = awkward_table(200)
    frame = pd.DataFrame(X, columns=list("abcdefghi"))
    model = RandomForestRegressor(2, device=device).fit(frame, y)
    assert_array_equal(model.predict(frame[list("ihgfedcba")]), model.predict(frame))


def test_only_the_seed_changes_a_forest():
    X, y = awkward_table(500)
    seeds = (3, np.random.RandomState(3), 4, None)
    runs = [RandomForestRegressor(4, random_state=seed).fit(X, y).predict(X) for seed in seeds]
    assert [np.array_equal(run, runs[0]) for run in runs] == [True, True, False, False]


def test_few_trees_predict_a_wide_table(rng):
    X = rng.normal(size=(40, 3000))
    assert_array_equal(RandomForestRegressor(1, bootstrap=False).fit(X, X[:, 7]).predict(np.asfortranarray(X)), X[:, 7])


@pytest.mark.parametrize("n_rows", [4, 400])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_infinity_is_predicted_as_the_largest_or_smallest_value(device, rng, n_rows, dtype):
    X, y = awkward_table(400)
    model = RandomForestRegressor(3, random_state=0, device="cpu").fit(X, y)
    rows, signs = X[:n_rows].astype(dtype), rng.choice([-1, 0, 0, 1], (n_rows, X.shape[1])).astype(dtype)
    expected = model.apply(np.where(signs, signs * np.finfo(dtype).max, rows))
    infinite = np.where(signs, np.copysign(dtype(np.inf), signs), rows)
    assert_array_equal(model.set_params(device=device).apply(infinite), expected)


@pytest.mark.parametrize(
    ("n_rows", "n_trees", "n_features", "n_classes"),
    [(1, 300, 9, 3), (70, 37, 9, 40), (1500, 11, 9, 2), (33, 5, 11_000, 3)],
)
def test_a_gpu_adds_votes_as_the_cpu_does(cuda, rng, n_rows, n_trees, n_features, n_classes):
    """Trees go side by side, several rounds of them, and rows may be too wide for shared memory."""
    X = rng.normal(size=(200, n_features)).astype(np.float32)
    X[:, 0], X[rng.random(X.shape) < 0.1] = rng.integers(0, 5, 200), np.nan
    model = RandomForestClassifier(n_trees, min_samples_leaf=2, categorical_features=[0], device="cpu")
    rows = X[rng.integers(0, 200, n_rows)]
    expected = model.fit(X, np.arange(200) % n_classes).predict_proba(rows)
    for given in (rows, np.asfortranarray(rows)):
        assert_array_equal(model.set_params(device="cuda").predict_proba(given), expected)


def test_a_launch_takes_a_bounded_number_of_votes(emulator, monkeypatch):
    X, y = awkward_table(300)
    model = RandomForestRegressor(40, max_depth=3, device="cpu").fit(X, y)
    expected = model.predict(X), model.apply(X)
    monkeypatch.setattr("gpuforest.devices.votes._LAUNCH_VOTES", 1000)
    monkeypatch.setattr("gpuforest.devices.votes._CACHED_BYTES", 1)
    assert_array_equal(model.set_params(device="cuda").predict(X), expected[0])
    assert sum(launch.kernel.startswith("send") for launch in emulator.launches) >= 40 * 300 / 1000
    assert_array_equal(model.apply(X), expected[1])


def test_a_stop_ends_a_prediction_after_the_trees_at_hand(monkeypatch):
    X, y = awkward_table(3000)
    model = RandomForestRegressor(40, max_depth=2, n_jobs=1).fit(X, y)
    expected, send, runs = model.predict(X), cpu._send_down, []
    monkeypatch.setattr(cpu, "_VOTES_AT_ONCE", 7 * len(X))
    assert_array_equal(model.predict(X), expected)

    interrupted = threading.Event()

    def interrupt(future):
        raise KeyboardInterrupt

    monkeypatch.setattr(cpu, "patient_result", interrupt)
    monkeypatch.setattr(cpu, "_send_down", lambda *args: (interrupted.wait(), runs.append(send(*args))))
    with pytest.raises(KeyboardInterrupt):
        model.predict(X)
    interrupted.set()
    for thread in threading.enumerate():
        if thread.name.startswith("gpuforest_"):
            thread.join()
    assert len(runs) <= 1


def test_a_huge_n_jobs_does_not_cut_the_rows_into_crumbs(monkeypatch):
    X, y = awkward_table(3000)
    model, send, sizes = RandomForestRegressor(20, max_depth=2).fit(X, y), cpu._send_down, []
    monkeypatch.setattr(cpu, "_count_cores", lambda: 2)
    monkeypatch.setattr(cpu, "_send_down", lambda *args: (sizes.append(len(args[1])), send(*args)))
    model.set_params(n_jobs=10**30).predict(X)
    assert sum(sizes) == len(X) and len(sizes) <= 8
