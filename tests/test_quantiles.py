"""Quantile regression forests against weighted quantiles of the rows in the leaves."""

import pickle

import numpy as np
import pytest
from insight_helpers import assert_same_bits, fitted, mixed_table
from numpy.testing import assert_array_equal

import gpuforest
from gpuforest.insight.quantiles import check

LEVELS = [0.9137, 0.0513, 0.4871, 0.0513]  # in any order; no leaf's weight splits exactly there
NEW = mixed_table(30, seed=1)[0]


def row_weights(model, X, tree_weights, trees=slice(None)):
    """The weight of each training row in the answer for each of the NEW rows."""
    shared = (model.apply(NEW)[:, None, trees] == model.apply(X)[:, trees]) * np.transpose(tree_weights)
    return (shared / shared.sum(axis=1, keepdims=True)).sum(axis=2)


def draw_counts(model, n_rows, trees=slice(None)):
    return [np.bincount(rows, minlength=n_rows) for rows in model.estimators_samples_[trees]]


def weighted_quantiles(y, weights, levels=LEVELS):
    return np.array([np.quantile(y, levels, 0, weights=row, method="inverted_cdf").T for row in weights])


@pytest.mark.parametrize("task", ["regression", "outputs"])
@pytest.mark.parametrize(
    ("n_rows", "parameters"),
    [
        (300, {}),
        (300, {"min_samples_leaf": 12, "max_samples": 500}),
        (300, {"min_samples_leaf": 5, "bootstrap": False, "max_features": 2}),
        (300, {"ccp_alpha": 0.05}),
        (17_000, {"max_depth": 2}),  # several blocks of rows, and leaves large enough for bisection
    ],
)
def test_quantiles_are_those_of_the_rows_in_the_leaves(task, n_rows, parameters, rng):
    weights = rng.integers(0, 4, n_rows).astype(float)
    model, X, y = fitted(task, n_rows, weights, quantiles=True, **parameters)
    check(model._quantile_data, model.forest_)
    per_draw = model._draws[0].sampling.weights
    shares = row_weights(model, X, draw_counts(model, n_rows) * per_draw if model.bootstrap else [weights] * 4)
    assert_array_equal(model.predict_quantiles(NEW, LEVELS), weighted_quantiles(y, shares), strict=True)


def test_quantiles_are_refused_with_a_constraint_that_they_would_break():
    with pytest.raises(ValueError, match="cannot keep monotonic_cst"):
        fitted("regression", quantiles=True, monotonic_cst=[1, 0, 0, 0, 0])
    assert fitted("regression", quantiles=True, monotonic_cst=[0] * 5)[0].predict_quantiles(NEW, 0.5).shape == (30,)


def test_exact_ties_and_the_ends():
    model = gpuforest.ExtraTreesRegressor(3, quantiles=True).fit(np.zeros((10, 1)), np.arange(1, 11))
    assert model.predict_quantiles([[0]], np.arange(11) / 10).tolist() == [[1, *range(1, 11)]]
    assert model.predict_quantiles([[0]], 0.5).tolist() == [5]


def test_intervals_cover_and_follow_the_noise(rng):
    X = rng.random((8000, 3))
    y = 3 * X[:, 0] + (0.2 + X[:, 1]) * rng.normal(size=8000)
    model = gpuforest.RandomForestRegressor(min_samples_leaf=10, quantiles=True, random_state=0).fit(X[:5000], y[:5000])
    (low, high), X, y = model.predict_quantiles(X[5000:], [0.05, 0.95]).T, X[5000:], y[5000:]
    assert 0.85 < np.mean((low <= y) & (y <= high)) < 0.95
    assert np.corrcoef(high - low, X[:, 1])[0, 1] > 0.8


def test_quantiles_survive_saving_and_pickling(tmp_path):
    model = fitted("outputs", quantiles=True, min_samples_leaf=4)[0]
    expected = model.predict_quantiles(NEW, LEVELS)
    model.save(tmp_path / "model")
    for copy in (gpuforest.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_same_bits(copy.predict_quantiles(NEW, LEVELS), expected)


def test_after_a_warm_start_each_tree_keeps_its_own_rows():
    model, X, y = fitted("regression", quantiles=True, min_samples_leaf=4, warm_start=True)
    more_X, more_y = mixed_table(90, seed=2)
    model.set_params(n_estimators=7).fit(more_X, more_y)
    check(model._quantile_data, model.forest_)
    parts = [(X, slice(0, 4)), (more_X, slice(4, 7))]
    shares = np.hstack([row_weights(model, rows, draw_counts(model, len(rows), trees), trees) for rows, trees in parts])
    assert_array_equal(model.predict_quantiles(NEW, LEVELS), weighted_quantiles(np.r_[y, more_y], shares))


def test_refusals():
    model, X, y = fitted("regression", quantiles=True)
    for levels in ([5, 95], [], [np.nan], [[0.5]], "median", None):
        with pytest.raises(ValueError, match="from 0 to 1"):
            model.predict_quantiles(X, levels)
    with pytest.raises(ValueError, match="quantiles=True"):
        model.set_params(quantiles=False).fit(X, y).predict_quantiles(X, 0.5)
    with pytest.raises(ValueError, match="warm_start cannot add quantiles"):
        model.set_params(quantiles=True, warm_start=True, n_estimators=5).fit(X, y)
    assert model.forest_.n_trees == 4


@pytest.mark.parametrize("name", ["values", "starts", "ranks", "masses"])
def test_check_refuses_damaged_state(name):
    model = fitted("regression", 40, quantiles=True, min_samples_leaf=4, n_estimators=2)[0]
    data = model._quantile_data
    array, damaged = data[name], [data[name][..., :-2], data[name][..., ::-1], data[name].astype(np.float32)]
    for place, value in [(0, -1), (array.size // 2, -1), (array.size // 2, 2**30 + 1)][name == "values" :]:
        damaged.append(array.copy())
        damaged[-1].flat[place] = value * (1e9 if name == "values" else 1)
    for bad in [*damaged[name == "values" :], array[..., :1]]:
        with pytest.raises(ValueError, match="quantile data"):
            check(data | {name: bad}, model.forest_)


def test_the_gpu_gives_the_same_bits(cuda):
    models = [fitted("outputs", 50, quantiles=True, min_samples_leaf=3, device=name)[0] for name in ("cpu", "cuda")]
    for name, array in models[0]._quantile_data.items():
        assert_same_bits(models[1]._quantile_data[name], array)
    found = models[1].predict_quantiles(cuda.asarray(NEW), LEVELS)
    assert_same_bits(found.get(), models[0].predict_quantiles(NEW, LEVELS))
