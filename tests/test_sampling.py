"""Bootstraps, weights and out-of-bag votes."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import assert_same_forest, awkward_table
from sklearn import ensemble
from sklearn.metrics import balanced_accuracy_score, f1_score, mean_absolute_error, r2_score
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


def test_mild_weights_set_the_odds_of_a_draw(rng):
    weights = np.tile([0, 3, 4, 5], 5000) * np.repeat([1e-3, 1.2e-3], 10_000)
    model = RandomForestRegressor(20, max_depth=1, random_state=0).fit(rng.normal(size=(20_000, 1)), weights, weights)
    counts = draw_counts(model, 20_000)
    assert_array_equal(counts.sum(axis=1), 15_000)  # one for each row of positive weight
    shares = counts.reshape(20, 2, -1, 4).sum(axis=(0, 2)) / counts.sum()
    assert_allclose(shares, np.outer([5, 6], [0, 3, 4, 5]) / (11 * 12), rtol=0.03)


WEIGHTS = {
    "a heavy class": np.where(np.arange(400) < 8, 49.0, 1),
    "one row outweighs all": np.where(np.arange(400) == 5, 1e12, 1),
    "a long tail": np.exp(3 * np.random.default_rng(0).normal(size=400)),
    "mostly zero": 1.0 * (np.arange(400) % 10 == 0),
}


@pytest.mark.parametrize("max_samples", [None, 0.3, 300])
@pytest.mark.parametrize("name", WEIGHTS)
def test_every_row_is_out_of_bag_often_and_still_weighs_what_it_should(name, max_samples):
    weights, y = WEIGHTS[name], np.arange(400.0)
    max_samples = 30 if (name, max_samples) == ("mostly zero", 300) else max_samples
    model = RandomForestRegressor(1000, max_samples=max_samples, random_state=0).fit(y[:, None], y, weights)
    assert (draw_counts(model, 400) == 0).mean(axis=0).min() > 0.18
    totals = np.bincount(model.forest_.values[:, 0].astype(int), model.forest_.leaf_weight, 400)  # a leaf is a row
    ratios = (totals / totals.sum())[weights > 0] / (weights / weights.sum())[weights > 0]
    assert ratios.min() > 0.4 and ratios.max() < 1.7 and np.median(ratios) == pytest.approx(1, abs=0.1)
    assert not totals[weights == 0].any()


def test_balanced_forests_find_a_rare_class_as_often_as_scikit_learns(rng):
    X = rng.normal(size=(12_000, 4))
    y = X[:, 0] + X[:, 1] + rng.normal(size=len(X)) > 2.6
    ours, theirs = (
        balanced_accuracy_score(y[3000:], model.fit(X[:3000], y[:3000]).predict(X[3000:]))
        for model in (
            kind(60, class_weight="balanced", random_state=0)
            for kind in (RandomForestClassifier, ensemble.RandomForestClassifier)
        )
    )
    assert ours == pytest.approx(theirs, abs=0.02)


def test_noise_with_a_balanced_rare_class_scores_as_noise(rng):
    model = RandomForestClassifier(50, class_weight="balanced", oob_score=balanced_accuracy_score, random_state=0)
    model.fit(rng.uniform(size=(1000, 3)), np.arange(1000) < 20)
    assert np.isfinite(model.oob_decision_function_).all() and abs(model.oob_score_ - 0.5) < 0.1


@pytest.mark.parametrize("max_samples", [None, 0.5, 100])
@pytest.mark.parametrize("total", [1, 1e9])
def test_the_sum_of_the_weights_does_not_change_the_draws(rng, max_samples, total):
    (X, y), weights = awkward_table(400), rng.exponential(size=400)
    model = RandomForestRegressor(3, max_samples=max_samples, random_state=0)
    expected = model.fit(X, y, weights).predict(X)
    assert_allclose(model.fit(X, y, weights * (total / weights.sum())).predict(X), expected, rtol=1e-6)


def test_a_leaf_has_its_share_of_the_weight_of_its_own_tree(rng):
    X, y = awkward_table(400)
    model = RandomForestRegressor(20, min_weight_fraction_leaf=0.1, random_state=0)
    model.fit(X, y, np.where(np.arange(400) < 8, 100, 1))
    least = [tree.leaf_weight.min() / tree.leaf_weight.sum() for tree in model.forest_]
    assert 0.0999 < min(least) < 0.102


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


@pytest.mark.parametrize(
    ("labels", "keys"),
    [
        (["0", "1"], ["0", "1"]),
        ([0, 1], ["0", "1"]),
        (["0", "1"], [0, 1.0]),
        (["01", "1"], ["01", "1"]),
        ([False, True], ["False", "true"]),
        ([False, True], [0, 1]),
    ],
)
def test_a_class_weight_key_may_spell_its_label(labels, keys):
    X, y = awkward_table(200)
    model = RandomForestClassifier(3, class_weight=dict(zip(keys, [1, 5], strict=True)), random_state=0)
    expected = RandomForestClassifier(3, random_state=0).fit(X, y > 1, 1 + 4 * (y > 1)).predict_proba(X)
    assert_array_equal(model.fit(X, np.array(labels)[(y > 1) * 1]).predict_proba(X), expected)


@pytest.mark.parametrize(
    ("class_weight", "message"),
    [({"yes": 2}, "key 'yes' is no label"), ({0: -1}, "gives 0 the weight -1"), ([{}, {}], "each of the 1 outputs")],
)
def test_bad_class_weights_are_named(class_weight, message):
    with pytest.raises(ValueError, match=message):
        RandomForestClassifier(1, class_weight=class_weight).fit([[0], [1]], [0, 1])


@pytest.mark.parametrize("weights", [None, np.exp(np.arange(900) % 7)])
def test_balanced_subsample_balances_each_tree(weights):
    X, y = awkward_table(900)
    model = RandomForestClassifier(5, class_weight="balanced_subsample", max_depth=3, random_state=0)
    model.fit(X, np.digitize(y, [1, 3]), weights)
    assert_allclose([tree.node_values()[0] for tree in model.forest_], 1 / 3, rtol=1e-4)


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


@pytest.mark.parametrize("labels", [[1, 2], ["ham", "spam"]])
def test_a_metric_gets_the_labels(labels):
    X, y = awkward_table(500)
    y, metric = np.array(labels)[(y > 2) * 1], partial(f1_score, pos_label=labels[0])
    model = RandomForestClassifier(40, oob_score=metric, random_state=0).fit(X, y)
    assert model.oob_score_ == metric(y, model.classes_[model.oob_decision_function_.argmax(axis=1)]) > 0.7


@pytest.mark.parametrize(("oob_score", "metric"), [(True, r2_score), (mean_absolute_error, mean_absolute_error)])
def test_the_out_of_bag_score_uses_the_weights(rng, oob_score, metric):
    (X, y), weights = awkward_table(500), rng.integers(0, 9, 500)
    y[weights == 0] = -999
    model = RandomForestRegressor(50, oob_score=oob_score, random_state=0).fit(X, y, weights)
    assert model.oob_score_ == pytest.approx(metric(y, model.oob_prediction_, sample_weight=weights))
    errors = (model.oob_prediction_ - y) ** 2
    assert model.oob_error_curve(X, y)[-1] == pytest.approx(errors[weights > 0].mean())
    assert model.oob_error_curve(X, y, sample_weight=weights)[-1] == pytest.approx(np.average(errors, weights=weights))


def test_class_weights_do_not_enter_the_out_of_bag_score(rng):
    (X, y), weights = awkward_table(500), rng.exponential(size=500)
    model = RandomForestClassifier(50, class_weight="balanced", oob_score=True, random_state=0).fit(X, y > 2, weights)
    right = model.oob_decision_function_.argmax(axis=1) == (y > 2)
    assert model.oob_score_ == pytest.approx(np.average(right, weights=weights))


def test_a_metric_without_weights_gets_the_rows_that_have_some(rng):
    (X, y), weights = awkward_table(500), rng.integers(0, 3, 500)
    with pytest.warns(UserWarning, match="no sample_weight argument"):
        model = RandomForestRegressor(50, oob_score=lambda truth, _: len(truth), random_state=0).fit(X, y, weights)
    assert model.oob_score_ == np.count_nonzero(weights)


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
