"""SHAP values against their definition and against the shap package."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from insight_helpers import TASKS, assert_same_bits, child, fitted, mixed_table
from numpy.testing import assert_allclose

import gpuforest
from gpuforest.insight import shap as explaining


def by_definition(tree, row):
    """Shapley's sum over all subsets of the features."""
    values, weights, n = tree.node_values(), tree.node_sums(tree.leaf_weight), len(row)

    def worth(known, node=0):
        if tree.is_leaf[node]:
            return values[node]
        if tree.feature[node] in known:
            return worth(known, child(tree, node, row))
        return sum(weights[c] / weights[node] * worth(known, c) for c in (node + 1, node + tree.link[node]))

    worths = {frozenset(s): worth(s) for k in range(n + 1) for s in itertools.combinations(range(n), k)}
    return np.array(
        [
            sum((worths[s | {j}] - v) / (n * math.comb(n - 1, len(s))) for s, v in worths.items() if j not in s)
            for j in range(n)
        ]
    )


def as_columns(values):
    return np.concatenate(values, axis=-1) if isinstance(values, list) else values


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("min_samples_leaf", [1, 6])
def test_values_are_shapley_values(task, min_samples_leaf):
    model, X, _ = fitted(task, 80, min_samples_leaf=min_samples_leaf, n_estimators=2)
    rows = np.array([X[0], X[1], [0.1, np.nan, np.nan, 0, 1], [0, 0, 6, 1, 1]])  # level 6 is new
    expected = [np.mean([by_definition(tree, row) for tree in model.forest_], axis=0) for row in rows]
    found = as_columns(model.shap_values(rows))
    assert_allclose(found.reshape(np.shape(expected)), expected, atol=1e-11)
    assert not found[:, 4].any()


@pytest.mark.parametrize(("task", "parameters"), [(task, {}) for task in TASKS] + [("classes", {"voting": "hard"})])
def test_values_sum_to_the_prediction(task, parameters, rng):
    model, X, _ = fitted(task, 300, rng.random(300), min_samples_leaf=3, bootstrap=False, **parameters)
    answers = as_columns(getattr(model, "predict_proba", model.predict)(X))
    sums = as_columns(model.shap_values(X)).sum(axis=1) + as_columns(model.expected_value_)
    assert_allclose(sums, answers, atol=1e-11, strict=True)


def test_voting_may_change_after_the_fit():
    model, X, _ = fitted("binary", min_samples_leaf=10)
    for voting in ("soft", "hard", "soft"):
        model.set_params(voting=voting)
        assert_allclose(model.shap_values(X).sum(axis=1) + model.expected_value_, model.predict_proba(X), atol=1e-12)


@pytest.mark.parametrize("task", TASKS[:4])
def test_values_and_shapes_are_those_of_the_shap_package(task):
    model, X, _ = fitted(task, 400, categorical_features=None, min_samples_leaf=2)
    theirs, X = pytest.importorskip("shap").TreeExplainer(model.to_sklearn()), X[:40].astype(np.float32)
    assert_allclose(model.shap_values(X), theirs.shap_values(X), atol=1e-9, strict=True)
    assert_allclose(model.expected_value_, np.squeeze(theirs.expected_value), atol=1e-9)


def test_a_tree_70_deep_on_70_features():
    """Each split peels off one row, so exact rational arithmetic can follow the definition."""
    X, y = np.eye(71)[:, :70], np.arange(71)
    model = gpuforest.RandomForestClassifier(1, bootstrap=False, max_features=None, random_state=0).fit(X, y)
    tree = model.forest_.tree(0)
    order = tree.feature[~tree.is_leaf]
    shares = [Fraction(70 - depth, 71 - depth) for depth in range(70)]
    expected = []
    for depth in range(70):
        by_size = np.array([Fraction(1)])  # the worth of the last leaf, summed over the subsets of each size
        for share in shares[:depth] + shares[depth + 1 :]:
            by_size = np.append(by_size * share, 0) + np.append(0, by_size)
        expected.append(float((1 - shares[depth]) * sum(w / (70 * math.comb(69, k)) for k, w in enumerate(by_size))))
    values = model.shap_values(X)
    assert_allclose(values[70, order, 70], expected, rtol=1e-11)
    assert_allclose(values.sum(axis=1) + model.expected_value_, np.eye(71), atol=1e-12)


def test_a_forest_without_splits():
    model = gpuforest.RandomForestRegressor(2).fit(np.zeros((5, 2)), np.full(5, 3.0))
    assert model.shap_values(np.ones((1, 2))).tolist() == [[0, 0]]
    assert model.expected_value_ == 3


def test_bits_do_not_depend_on_threads_or_other_rows():
    model, _, _ = fitted("regression", 2000, n_estimators=9, n_jobs=1)
    X = mixed_table(300, seed=1)[0]
    whole = model.shap_values(X)
    assert_same_bits(model.set_params(n_jobs=3).shap_values(X[7:]), whole[7:])
    assert_same_bits(model.shap_values(X[3:4]), whole[3:4])
    assert_allclose(whole.sum(axis=1) + model.expected_value_, model.predict(X), atol=1e-12)


def test_infinity_is_the_largest_or_smallest_value(device, rng):
    """Some splits of the second column send only missing values right."""
    X = rng.normal(size=(60, 2))
    X[:5, 0], X[5:10, 0], X[10:30, 1] = np.inf, -np.inf, np.nan
    y = X[:, 0].clip(-9, 9) + 20 * np.isnan(X[:, 1])
    model = gpuforest.RandomForestRegressor(2, max_depth=4, random_state=0, device="cpu").fit(X, y)
    rows = np.array(list(itertools.product([np.inf, -np.inf, np.nan], repeat=2)))
    expected = [np.mean([by_definition(tree, row) for tree in model.forest_], axis=0) for row in rows]
    found = model.set_params(device=device).shap_values(rows)
    assert_allclose(found, np.squeeze(expected), atol=1e-11)
    assert_same_bits(found, model.shap_values(rows.clip(-1e308, 1e308)))


@pytest.mark.parametrize("task", ["outputs", "binary", "classes"])
def test_the_gpu_gives_the_same_bits(task, cuda, monkeypatch):
    monkeypatch.setattr(explaining, "_GROUP_NODES", 40)
    model, X, _ = fitted(task, 40, n_estimators=5)
    expected = model.shap_values(X[:5])
    found = model.set_params(device="cuda").shap_values(cuda.asarray(X[:5]))
    assert_same_bits(found.get(), expected)
    monkeypatch.setattr(explaining, "_GPU_THREADS", 4)
    assert_same_bits(model.shap_values(X[:5]), expected)


@pytest.mark.parametrize("limit", ["_LAUNCH_WORK", "_THREAD_WORK"])
def test_no_launch_grows_with_the_trees(emulator, monkeypatch, limit):
    """So a display's watchdog ends none, and Ctrl-C is seen between them."""
    monkeypatch.setattr(explaining, limit, 100)

    def loads(n_rows):
        model, X, _ = fitted("regression", n_rows, n_estimators=2)
        expected = model.shap_values(X[:3])
        emulator.launches.clear()
        assert_same_bits(model.set_params(device="cuda").shap_values(X[:3]), expected)
        return [launch.global_loads for launch in emulator.launches if "credit" in launch.kernel]

    small, large = loads(40), loads(200)
    assert sum(large) > 3 * sum(small) and max(large) < 1.3 * max(small)
