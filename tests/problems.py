"""Seeded tables, and comparisons of forests."""

import numpy as np
from numpy.testing import assert_array_equal


def awkward_table(n_rows, seed=0):
    """Columns that take each path: continuous, missing, few values, rare, constant, crowded, and all missing."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 9))
    signal = X[:, 0] * X[:, 1] + X[:, 2] + np.sin(3 * X[:, 3]) + 0.3 * rng.normal(size=n_rows)
    X[rng.random(n_rows) < 0.15, 1] = np.nan
    X[:, 2] = X[:, 2].round()
    X[:, 4] = X[:, 4] > 2
    X[:, 5] = 3
    X[:, 6] = np.where(rng.random(n_rows) < 0.7, rng.integers(0, 10, n_rows), 10 + np.exp(X[:, 6]))
    X[:, 7] = np.nan
    X[:, 8] = np.where(signal > 1, np.nan, 1)
    return X.astype(np.float32), signal + X[:, 6] % 2


def make_table(n_rows, n_features=6, seed=0):
    """Floats with gaps, whose column 1 may serve as a category; a real target; and three classes."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_features)).astype(np.float32)
    X[:, 1] = rng.integers(7, size=n_rows)
    amounts = X[:, 0] + X[:, 1] % 3 + X[:, 2] * X[:, 3] + rng.normal(size=n_rows)
    X[rng.random(X.shape) < 0.02] = np.nan
    return X, amounts, np.digitize(amounts, [0, 2])


def classes_of(y, n_classes):
    return np.searchsorted(np.quantile(y, np.linspace(0, 1, n_classes + 1)[1:-1]), y)


def assert_same_forest(first, second):
    """Bit for bit, given two fitted estimators."""
    for name, array in first.forest_.host.arrays().items():
        other = getattr(second.forest_.host, name)
        assert_array_equal(array, other, err_msg=name, strict=True)
        assert array.tobytes() == other.tobytes(), name
    assert (first.schema_, first._fingerprint) == (second.schema_, second._fingerprint)
    for name in ("oob_score_", second._oob_attribute) if second.oob_score else ():
        assert_array_equal(getattr(first, name), getattr(second, name), strict=True)
