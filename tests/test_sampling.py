"""Bootstraps, weights and out-of-bag votes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import assert_same_forest, awkward_table, classes_of
from sklearn.metrics import f1_score, mean_absolute_error, r2_score
from sklearn.utils import compute_sample_weight

from gpuforest import RandomForestClassifier, RandomForestRegressor


def draw_counts(model, n_rows):
    return np.array([np.bincount(rows, minlength=n_rows) for rows in model.estimators_samples_])


@pytest.mark.parametrize(("max_samples", "n_draws"), [(None, 20_000), (0.25, 5000), (7, 7), (2.5, 50_000)])
def test_each_tree_draws_the_asked_number_evenly(rng, max_samples, n_draws):
    model = RandomForestRegressor(30, max_samples=max_samples, max_depth=1, random_state=0)
    counts = draw_counts(model.fit(rng.normal(size=(20_000, 1)), rng.normal(size=20_000)), 20_000)
    assert_array_equal(counts.sum(axis=1), n_draws)
    assert_array_equal([tree.leaf_weight.sum() for tree in model.forest_], n_draws)
    assert_allclose((counts == 0).mean(), np.exp(-n_draws / 20_000), atol=0.005)
    expected = 30 * n_draws / 4
    assert_allclose(counts.reshape(30, 4, -1).sum(axis=(0, 2)), expected, atol=4 * expected**0.5)


def test_weights_set_the_odds_of_a_draw(rng):
    weights = np.tile([0, 1, 3, 6], 5000) * np.repeat([1e-3, 3e-3], 10_000)
    model = RandomForestRegressor(20, max_depth=1, random_state=0).fit(rng.normal(size=(20_000, 1)), weights, weights)
    shares = draw_counts(model, 20_000).reshape(20, 2, -1, 4).sum(axis=(0, 2)) / 400_000
    assert_allclose(shares, np.outer([0.25, 0.75], [0, 0.1, 0.3, 0.6]), rtol=0.03)


def test_counts_beyond_the_rounding_unit_keep_their_ratios():
    model = RandomForestRegressor(2, max_samples=3_000_000, random_state=0).fit([[0], [0], [1]], [0, 3, 5], [1, 2, 1])
    assert_allclose(model.predict([[0], [1]]), [2, 5], rtol=1e-2)


@pytest.mark.parametrize("class_weight", ["balanced", {0: 1, 1: 7.5, 2: 0.5}])
@pytest.mark.parametrize("bootstrap", [True, False])
def test_class_weights_are_row_weights(class_weight, bootstrap):
    X, y = awkward_table(600)
    y, params = np.digitize(y, [1, 3]), {"n_estimators": 4, "bootstrap": bootstrap, "random_state": 0}
    weighted = RandomForestClassifier(**params).fit(X, y, compute_sample_weight(class_weight, y))
    assert_same_forest(RandomForestClassifier(**params, class_weight=class_weight).fit(X, y), weighted)


def test_balanced_subsample_balances_each_tree():
    X, y = awkward_table(900)
    model = RandomForestClassifier(5, class_weight="balanced_subsample", max_depth=3).fit(X, np.digitize(y, [1, 3]))
    assert_allclose([tree.node_values()[0] for tree in model.forest_], 1 / 3, rtol=1e-5)


def test_out_of_bag_votes_are_those_of_the_trees_that_did_not_draw_the_row():
    """With more rows than levels, so that codes stand for several values."""
    X, y = awkward_table(90_000)
    model = RandomForestRegressor(5, max_samples=0.03, oob_score=True, random_state=0).fit(X, y)
    unseen = draw_counts(model, len(X)).T == 0
    assert_allclose(
        model.oob_prediction_, (model.predict_trees(X) * unseen).sum(axis=1) / unseen.sum(axis=1), atol=1e-12
    )
    assert model.oob_score_ == pytest.approx(r2_score(y, model.oob_prediction_))


def test_rows_that_every_tree_drew_are_left_out_of_the_score():
    X, y = awkward_table(500)
    with pytest.warns(UserWarning, match="do not have OOB scores"):
        model = RandomForestRegressor(3, oob_score=mean_absolute_error, random_state=0).fit(X, y + 100)
    unscored = draw_counts(model, 500).all(axis=0)
    assert_array_equal(np.isnan(model.oob_prediction_), unscored)
    assert model.oob_score_ == pytest.approx(np.abs(model.oob_prediction_ - y - 100)[~unscored].mean())


def test_a_metric_scores_a_classifier_out_of_bag():
    X, y = awkward_table(500)
    y = classes_of(y, 2)
    model = RandomForestClassifier(40, oob_score=f1_score, random_state=0).fit(X, y)
    assert model.oob_score_ == f1_score(y, model.oob_decision_function_.argmax(axis=1)) > 0.7


def test_out_of_bag_score_on_coin_flips(rng):
    model = RandomForestClassifier(30, oob_score=True, class_weight="balanced", random_state=0)
    assert 0.42 < model.fit(rng.normal(size=(1000, 3)), rng.integers(0, 2, 1000)).oob_score_ < 0.58


def test_tiny_weights_are_not_rounded_to_zero(device):
    group = np.repeat([0, 1, 2, 3], 200)
    model = RandomForestClassifier(5, bootstrap=False, device=device)
    model.fit(group[:, None], group % 2, sample_weight=np.where(group < 2, 1e4, 1e-6))
    assert_allclose(model.predict_proba(np.arange(4)[:, None])[:, 1], [0, 1, 0, 1], atol=0.01)


@pytest.mark.parametrize("scale", [2.0**-900, 2.0**900])
@pytest.mark.parametrize("bootstrap", [True, False])
def test_the_unit_of_the_weights_does_not_matter(rng, scale, bootstrap):
    (X, y), weights = awkward_table(400), rng.exponential(size=400)
    model = RandomForestRegressor(3, bootstrap=bootstrap, min_samples_leaf=3, random_state=0)
    assert_array_equal(model.fit(X, y, weights).predict(X), model.fit(X, y, weights * scale).predict(X))


def test_a_warm_start_gives_the_forest_of_one_fit():
    X, y = awkward_table(800)
    whole = RandomForestRegressor(40, oob_score=True, random_state=0).fit(X, y)
    model = RandomForestRegressor(25, oob_score=True, warm_start=True, random_state=0).fit(X, y)
    assert_same_forest(model.set_params(n_estimators=40).fit(X, y), whole)
    assert_array_equal(model.oob_prediction_, whole.oob_prediction_)
    with pytest.raises(ValueError, match="at least the 40 trees"):
        model.set_params(n_estimators=3).fit(X, y)
    with pytest.raises(ValueError, match="same rows"):
        model.set_params(n_estimators=41).fit(X[1:], y[1:])


def test_a_later_batch_may_lack_a_class_but_not_bring_one():
    y = np.repeat([0, 1, 2], 50)
    model = RandomForestClassifier(20, warm_start=True).fit(y[:, None], y)
    model.set_params(n_estimators=25).fit(y[50:, None], y[50:])
    assert_array_equal(model.predict([[0], [1], [2]]), [0, 1, 2])
    with pytest.raises(ValueError, match="cannot add the class 3"):
        model.set_params(n_estimators=30).fit(y[:, None], y + 1)


@pytest.mark.parametrize("weights", [[1e-20, 1], [1, 1e-20]])
def test_importances_survive_a_child_of_next_to_no_weight(weights):
    model = RandomForestClassifier(1, bootstrap=False, criterion="entropy").fit([[0, 0], [0, 1]], [0, 1], weights)
    assert_array_equal(model.feature_importances_, [0, 1])
