"""The CPU splits a node alone or in a squad, and reads its rows in several ways. The forest never shows which."""

import numpy as np
import pytest
from problems import assert_same_forest, classes_of
from sklearn.base import clone, is_classifier

from gpuforest import ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor
from gpuforest.kernels.cpu import scratch

MODELS = [
    RandomForestClassifier(min_samples_leaf=2),
    RandomForestClassifier(max_features=0.9, max_leaf_nodes=40),
    RandomForestRegressor(),
    RandomForestRegressor(max_features=0.6, categorical_features=[0]),
    ExtraTreesRegressor(max_features=2),
]


def mixed_table(rng, n_rows, n_features):
    """Columns of few values, mostly one value, a crowd among a wide range, missing values, and plain ones."""
    X, some = rng.normal(size=(n_rows, n_features)), rng.random((n_rows, n_features)) < 0.7
    X[:, 0::5] = rng.integers(0, 6, X[:, 0::5].shape)
    X[:, 1::5][some[:, 1::5]] = -9
    X[:, 2::5] = np.where(some, rng.integers(0, 4, X.shape) * 1e-3, X)[:, 2::5]
    y = X[:, :3].sum(axis=1) + X[:, -1] + rng.normal(size=n_rows)
    X[:, 3::5][~some[:, 3::5]] = np.nan
    return X, y


@pytest.mark.parametrize("n_features", [3, 16, 17, 33, 64, 65])
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_the_size_of_squads_nodes_does_not_matter(monkeypatch, rng, model, n_features):
    X, y = mixed_table(rng, 700, n_features)
    y, forests = classes_of(y, 2 + n_features % 16) if is_classifier(model) else y, []
    for size in (32, 256):
        monkeypatch.setattr(scratch, "_squad_rows", lambda work, size=size: size)
        forests.append(clone(model).set_params(n_estimators=5, random_state=0, device="cpu").fit(X, y))
    assert len(forests[0].forest_.link) > 200
    assert_same_forest(*forests)


@pytest.mark.parametrize("n_features", [16, 17, 33, 65])
def test_each_way_to_read_rows_agrees_with_the_gpu(cuda, rng, n_features):
    X, y = mixed_table(rng, 400, n_features)
    model = RandomForestRegressor(1, max_features=0.6, random_state=0)
    assert_same_forest(*(clone(model).set_params(device=device).fit(X, y) for device in ("cpu", "cuda")))
