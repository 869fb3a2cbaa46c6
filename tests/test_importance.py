"""Out-of-bag permutation importance, the error curve, and the selector."""

import numpy as np
import pytest
from insight_helpers import TASKS, assert_same_bits, fitted, leaf_of
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from gpuforest import ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor, ShadowSelector, load
from gpuforest.insight import oob
from gpuforest.kernels.rules.random import derive
from gpuforest.training.plan import tree_keys


def as_columns(model, y):
    """The targets as a forest's values have them, and the weight of each column's squared error."""
    y = y.reshape(len(y), -1)
    if not model._classes:
        return y, None
    return np.hstack([y[:, [i]] == known for i, known in enumerate(model._classes)]), 0.5 / y.shape[1]


def naive_importances(model, X, y, weights, seed):
    """Predict with each column replaced in turn. Only the choice of donors is the product's."""
    truth, scale = as_columns(model, y)
    if scale is None:
        scale = 1 / truth.shape[1] / np.average((truth - np.average(truth, 0, weights)) ** 2, 0, weights)
    forest, results = model._voting_forest(model.forest_, model._classes), []
    for tree, drawn, key in zip(forest, model.estimators_samples_, tree_keys(seed, range(forest.n_trees)), strict=True):
        rows, values = np.setdiff1d(np.flatnonzero(weights), drawn), tree.node_values()
        bits = derive(np.array([key]), np.arange(len(rows), dtype=np.uint64))
        donors, losses = rows[(bits >> 32) * len(rows) >> 32], []
        for feature in range(-1, X.shape[1]):
            mixed = np.where(np.arange(X.shape[1]) == feature, X[donors], X[rows])
            errors = values[[leaf_of(tree, row) for row in mixed]] - truth[rows]
            losses.append(np.average((errors**2 * scale).sum(axis=1), weights=weights[rows]))
        results.append(np.array(losses[1:]) - losses[0])
    return np.transpose(results)


def binary_and_noise(n_rows, rng):
    X = np.c_[rng.integers(0, 2, n_rows), rng.normal(size=(n_rows, 3))]
    return X, (X[:, 0] == 1) ^ (rng.random(n_rows) < 0.25)


CASES = [(task, {"min_samples_leaf": 2}) for task in TASKS] + [("classes", {"max_depth": 3, "voting": "hard"})]


@pytest.mark.parametrize(("task", "parameters"), CASES)
def test_importances_are_those_of_predicting_again(task, parameters, rng):
    model, X, y = fitted(task, 260, n_estimators=3, **parameters)
    weights = rng.integers(0, 4, len(X)).astype(float)
    result = model.oob_permutation_importance(X, y, sample_weight=weights, random_state=5)
    expected = naive_importances(model, X, y, weights, np.random.RandomState(5).randint(2**31))
    assert_allclose(result.importances, expected, atol=1e-10)
    assert sorted(result) == ["importances", "importances_mean", "importances_std"]
    assert_allclose([result.importances_mean, result.importances_std], [expected.mean(1), expected.std(1)], atol=1e-10)


def test_more_than_64_features(rng):
    X = rng.normal(size=(60, 140))
    model = RandomForestRegressor(2, max_features=3, random_state=0).fit(X, y := X[:, 70] + X[:, 134])
    expected = naive_importances(model, X, y, np.ones(60), model._draws[0].seed ^ 1)
    assert_allclose(model.oob_permutation_importance(X, y).importances, expected, atol=1e-10)


def test_a_binary_feature_ranks_far_above_noise_and_ids(rng):
    X, y = binary_and_noise(2000, rng)
    X[:, 3] = np.arange(2000)
    model = RandomForestClassifier(50, categorical_features=[3], random_state=0).fit(X, y)
    means = model.oob_permutation_importance(X, y).importances_mean
    assert model.feature_importances_[1:3].min() > 0.1
    assert means[0] > 10 * np.abs(means[1:]).max()


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_the_unit_of_the_target_does_not_matter(scale):
    model, X, y = fitted("regression")
    plain, scale = model.oob_permutation_importance(X, y).importances, 2.0 ** round(np.log2(scale))
    assert_allclose(model.fit(X, y * scale).oob_permutation_importance(X, y * scale).importances, plain)


def test_a_very_large_table_is_sampled_throughout(monkeypatch, rng):
    X, y = binary_and_noise(30_000, rng)
    X, y = X[order := np.argsort(X[:, 0])], y[order]
    model = RandomForestClassifier(4, max_depth=3, random_state=0).fit(X, y)
    whole = model.oob_permutation_importance(X, y).importances_mean
    monkeypatch.setattr(oob, "_MOST_CELLS", 1)
    sampled = model.oob_permutation_importance(X, y).importances_mean
    assert 0 < np.abs(sampled - whole).max() < 0.02


@pytest.mark.parametrize("method", ["oob_permutation_importance", "oob_error_curve"])
def test_other_data_is_refused(method):
    model, X, y = fitted("classes")
    changed = X.copy()
    changed[77, 0] += 0.01
    for other in [(X[::-1], y[::-1]), (X[1:], y[1:]), (changed, y), (X, np.roll(y, 1)), (X, y + 1)]:
        with pytest.raises(ValueError, match="not the data that this model was fitted on"):
            getattr(model, method)(*other)
    model.set_params(warm_start=True, n_estimators=6).fit(X[::-1], y[::-1])
    for other in [(X, y), (X[::-1], y[::-1])]:
        with pytest.raises(ValueError, match="not the data"):
            getattr(model, method)(*other)
    with pytest.raises(ValueError, match="bootstrap=True"):
        getattr(ExtraTreesRegressor(2).fit(X, y), method)(X, y)


@pytest.mark.parametrize("class_weight", ["balanced", "balanced_subsample"])
def test_a_heavy_rare_class_has_importances(rng, class_weight):
    X = rng.normal(size=(1000, 2))
    model = RandomForestClassifier(10, class_weight=class_weight, random_state=0).fit(X, y := X[:, 0] > 2)
    means = model.oob_permutation_importance(X, y).importances_mean
    assert means[0] > 10 * abs(means[1]) and means[0] > 0.01


def test_warm_starts_threads_and_saving_change_nothing(tmp_path):
    whole, X, y = fitted("regression", n_estimators=7, n_jobs=1)
    fitted("regression", warm_start=True, n_jobs=3)[0].set_params(n_estimators=7).fit(X, y).save(tmp_path / "model")
    grown = load(tmp_path / "model")
    assert_same_bits(*(model.oob_permutation_importance(X, y).importances for model in (whole, grown)))
    assert_same_bits(*(model.oob_error_curve(X, y) for model in (whole, grown)))


@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")
@pytest.mark.parametrize(("task", "parameters"), CASES)
def test_the_curve_is_the_error_of_each_smaller_forest(task, parameters):
    model, X, y = fitted(task, 17_000 if task == "binary" else 200, **parameters)
    expected = []
    for n_trees in range(1, 5):
        small = fitted(task, len(X), n_estimators=n_trees, oob_score=True, **parameters)[0]
        expected.append(1 - small.oob_score_ if small._classes else np.nanmean((small.oob_prediction_ - y) ** 2))
    assert_allclose(model.oob_error_curve(X, y), expected, rtol=1e-9)


@pytest.mark.parametrize("task", ["outputs", "classes", "class outputs"])
def test_the_gpu_gives_the_same_bits(task, cuda, monkeypatch, rng):
    monkeypatch.setattr(oob, "_GPU_THREADS", 20)
    model, X, y = fitted(task, 60, 1 + rng.random(60), min_samples_leaf=2)
    weights = rng.integers(0, 3, 60)
    importances = model.oob_permutation_importance(X, y, sample_weight=weights).importances
    weighted_curve = model.oob_error_curve(X, y, sample_weight=weights)
    curve, X, y = model.oob_error_curve(X, y), cuda.asarray(X), cuda.asarray(y)
    model.set_params(device="cuda")
    assert_same_bits(model.oob_permutation_importance(X, y, sample_weight=weights).importances, importances)
    assert_same_bits(model.oob_error_curve(X, y), curve)
    assert_same_bits(model.oob_error_curve(X, y, sample_weight=weights), weighted_curve)


@pytest.mark.parametrize("seed", range(3))
def test_the_selector_keeps_a_binary_feature_and_drops_noise(seed):
    X, y = binary_and_noise(500, np.random.default_rng(seed))
    selector = ShadowSelector(RandomForestClassifier(30), random_state=0).fit(X, y)
    assert selector.get_support().tolist() == [True, False, False, False]
    assert_array_equal(selector.transform(X), X[:, :1])
    assert_array_equal(selector.transform(sparse.coo_matrix(X)).toarray(), X[:, :1])


def test_the_selector_keeps_features_that_matter_only_together(rng):
    X = rng.normal(size=(600, 4))
    forest = ExtraTreesRegressor(20, monotonic_cst=[0, 0, 0, 1], quantiles=True, random_state=0)
    assert ShadowSelector(forest).fit(X, X[:, 0] * X[:, 2]).get_support(indices=True).tolist() == [0, 2]


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_the_selector_passes_frames_on_as_they_are(library, rng):
    module = pytest.importorskip(library)
    make = module.table if library == "pyarrow" else module.DataFrame
    columns = {"noise": rng.normal(size=300), "wood": rng.choice(["oak", "ash", "elm"], 300).tolist()}
    y = np.array(columns["wood"]) == "elm"
    steps = make_pipeline(ShadowSelector(RandomForestClassifier(10, random_state=0)), RandomForestClassifier(5))
    steps.fit(make(columns), y)
    assert steps[0].get_feature_names_out().tolist() == steps[1].feature_names_in_.tolist() == ["wood"]
    assert steps.score(make(dict(reversed(columns.items()))), y) == 1


def test_the_selector_keeps_cupy_arrays_on_the_gpu(cuda, rng):
    X, y = binary_and_noise(300, rng)
    selector = ShadowSelector(RandomForestClassifier(10, device="cpu", random_state=0), n_rounds=3)
    expected = selector.fit_transform(X, y), selector.importances_
    assert_same_bits(selector.fit_transform(cuda.asarray(X), cuda.asarray(y)).get(), expected[0])
    assert_same_bits(selector.importances_, expected[1])


@pytest.mark.filterwarnings("ignore")
def test_the_selector_is_a_scikit_learn_transformer():
    resampled = dict.fromkeys(
        [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")], "rows are drawn at random"
    )
    check_estimator(ShadowSelector(RandomForestRegressor(8, n_jobs=1), n_rounds=1), expected_failed_checks=resampled)
