"""Tables and comparisons for the tests of large data."""

import numpy as np


def make_table(n_rows, n_features=6, seed=0):
    """Floats with gaps, whose column 1 may serve as a category; a real target; and three classes."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_features)).astype(np.float32)
    X[:, 1] = rng.integers(7, size=n_rows)
    amounts = X[:, 0] + X[:, 1] % 3 + X[:, 2] * X[:, 3] + rng.normal(size=n_rows)
    X[rng.random(X.shape) < 0.02] = np.nan
    return X, amounts, np.digitize(amounts, [0, 2])


def assert_same_forest(model, expected):
    for name, array in expected.forest_.host.arrays().items():
        np.testing.assert_array_equal(getattr(model.forest_.host, name), array, err_msg=name, strict=True)
    assert (model.schema_, model._fingerprint) == (expected.schema_, expected._fingerprint)
    if expected.oob_score:
        assert model.oob_score_ == expected.oob_score_
        name = expected._oob_attribute
        np.testing.assert_array_equal(getattr(model, name), getattr(expected, name), strict=True)
