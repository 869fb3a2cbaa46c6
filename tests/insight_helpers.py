"""Tables for the tests of explanations, and a plain walk through a tree that shares no code with the kernels."""

import numpy as np

import gpuforest

TASKS = ["regression", "outputs", "binary", "classes", "class outputs"]


def mixed_table(n_rows, seed=0):
    """Continuous, with gaps, a category with gaps, few values, and constant."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 5))
    X[:, 2], X[:, 3], X[:, 4] = rng.integers(0, 6, n_rows), X[:, 3].round(), 1
    y = X[:, 0] * X[:, 1] + 2 * (X[:, 2] % 2) + X[:, 3] + 0.3 * rng.normal(size=n_rows)
    X[:, 1:3][rng.random((n_rows, 2)) < 0.15] = np.nan
    return X, y


def fitted(task, n_rows=150, weights=None, **parameters):
    """A model, and its training data."""
    X, y = mixed_table(n_rows)
    three, two = np.digitize(y, [0, 2]), (X[:, 0] > 0).astype(int)
    y = dict(zip(TASKS, [y, np.c_[y, 100 * X[:, 0]], (y > 1).astype(int), three, np.c_[three, two]], strict=True))[task]
    kind = gpuforest.RandomForestRegressor if task in TASKS[:2] else gpuforest.RandomForestClassifier
    defaults = {"n_estimators": 4, "categorical_features": [2], "random_state": 0, "device": "cpu"}
    return kind(**defaults | parameters).fit(X, y, weights), X, y


def child(tree, node, row):
    feature = tree.feature[node]
    value, start = row[feature], tree.category_starts[feature]
    if np.isnan(value):
        left = tree.missing_left[node]
    else:
        left = (tree.ranks[0, start + int(value)] if start >= 0 else value) <= tree.threshold[node]
    return node + (1 if left else tree.link[node])


def leaf_of(tree, row):
    node = 0
    while not tree.is_leaf[node]:
        node = child(tree, node, row)
    return node


def assert_same_bits(first, second):
    first, second = np.ascontiguousarray(first), np.ascontiguousarray(second)
    np.testing.assert_array_equal(first, second, strict=True)
    assert first.tobytes() == second.tobytes()
