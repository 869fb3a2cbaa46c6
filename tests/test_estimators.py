"""The estimators as scikit-learn's users meet them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import assert_same_forest, awkward_table, classes_of
from scipy import sparse
from sklearn import ensemble
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import gpuforest
from gpuforest import RandomForestClassifier, RandomForestRegressor
from gpuforest.devices.cpu import count_threads

NAMES = ["RandomForestClassifier", "RandomForestRegressor", "ExtraTreesClassifier", "ExtraTreesRegressor"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", NAMES)
def test_estimator_checks(name):
    """A bootstrap of weighted rows is not one of repeated rows: scikit-learn's own forests fail those two checks."""
    results = check_estimator(getattr(gpuforest, name)(5), on_fail=None)
    failed = {result["check_name"] for result in results if result["status"] == "failed"}
    allowed = {f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")}
    assert len(results) > 50 and failed == (allowed if name.startswith("Random") else set())


@pytest.mark.parametrize("name", NAMES)
def test_parameters_and_defaults_are_scikit_learn_s(name):
    """Except that a frame's categories are such without being listed."""
    theirs = getattr(ensemble, name)().get_params() | {"categorical_features": "from_dtype"}
    assert theirs.items() <= getattr(gpuforest, name)().get_params().items()


def test_meta_estimators(rng):
    X = rng.normal(size=(400, 6))
    y = (X[:, 1] + X[:, 4] > 0).astype(int)
    forest = RandomForestClassifier(20, random_state=0)
    assert_array_equal(SelectFromModel(forest).fit(X, y).get_support(indices=True), [1, 4])
    assert_array_equal(RFE(forest, n_features_to_select=2).fit(X, y).get_support(indices=True), [1, 4])
    assert CalibratedClassifierCV(make_pipeline(StandardScaler(), forest), cv=2).fit(X, y).score(X, y) > 0.9
    assert GridSearchCV(forest, {"max_depth": [1, 8]}, cv=2, n_jobs=2).fit(X, y).best_params_ == {"max_depth": 8}


def test_joblib_workers_share_the_cores():
    from joblib import Parallel, cpu_count, delayed

    assert Parallel(2)(delayed(count_threads)(None) for _ in range(2)) == [max(cpu_count() // 2, 1)] * 2


@pytest.mark.parametrize(
    "labels",
    [
        ["b", "a", "c"],
        [True, False],
        [-7, 10**12, 3],
        [2.0, -1.0],
        np.array(["2020-01-01", "1999-05-05"], "M8[D]"),
        pd.Categorical(["y", "x"]),
        pd.array([5, 3], "Int64"),
        ["only"],
    ],
    ids=str,
)
def test_any_labels(labels):
    index = np.arange(60) % len(labels)
    y = np.asarray(labels)[index] if isinstance(labels, list) else labels[index]
    model = RandomForestClassifier(5).fit(index[:, None], y)
    assert_array_equal(model.classes_, np.unique(np.asarray(y)))
    assert_array_equal(model.predict(index[:, None]), np.asarray(y))
    assert_array_equal(model.predict_trees(index[:, None])[:, 2], np.asarray(y))


def test_hard_voting_counts_the_trees(device):
    X, y = awkward_table(400)
    model = RandomForestClassifier(7, min_samples_leaf=20, random_state=0, device=device).fit(X, classes_of(y, 3))
    soft, votes = model.predict_proba(X), model.predict_trees(X)
    shares = (votes[:, :, None] == np.arange(3)).mean(axis=1)
    assert_allclose(model.set_params(voting="hard").predict_proba(X), shares)
    assert_array_equal(model.predict(X), shares.argmax(axis=1))
    assert np.abs(soft - shares).max() > 0.1


def test_several_outputs_are_shaped_as_scikit_learn_shapes_them():
    X, y = awkward_table(300)
    Y = np.c_[np.array(["a", "b"])[classes_of(y, 2)], np.array(["x", "y", "z"])[classes_of(y**2, 3)]]
    ours, theirs = (library.RandomForestClassifier(30, random_state=0).fit(X, Y) for library in (gpuforest, ensemble))
    assert ours.n_classes_ == theirs.n_classes_ == [2, 3]
    assert [p.shape for p in ours.predict_log_proba(X)] == [p.shape for p in theirs.predict_proba(X)]
    assert ours.predict_trees(X).shape == (300, 30, 2)
    assert ours.score(X, Y) == (ours.predict(X) == Y).all(axis=1).mean() > 0.97
    regressor = RandomForestRegressor(30, oob_score=True, random_state=0).fit(X, np.c_[y, -2 * y])
    assert_allclose(regressor.oob_prediction_[:, 1], -2 * regressor.oob_prediction_[:, 0])
    assert_allclose(regressor.predict_trees(X).mean(axis=1), regressor.predict(X), atol=1e-12)


@pytest.mark.parametrize(
    "convert", [sparse.csr_matrix, sparse.csc_array, pd.DataFrame, np.ndarray.tolist, np.asfortranarray, np.int16]
)
def test_the_container_does_not_matter(rng, convert):
    X = rng.poisson(0.5, (300, 8)).astype(np.float32)
    y = X[:, 0] - X[:, 3] + rng.normal(size=300)
    plain, other = (RandomForestRegressor(4, random_state=0).fit(data, y) for data in (X, convert(X)))
    assert_same_forest(plain, other)
    assert_array_equal(other.predict(convert(X)), plain.predict(X))


def test_a_refit_forgets_the_earlier_model():
    X, y = awkward_table(200)
    model = RandomForestRegressor(30, oob_score=True).fit(pd.DataFrame(X, columns=list("abcdefghi")), y)
    assert list(model.feature_names_in_) == list("abcdefghi") and len(model.feature_importances_) == 9
    model.set_params(oob_score=False).fit(X[:, :2], y)
    assert not hasattr(model, "oob_score_") and not hasattr(model, "feature_names_in_")
    assert len(model.feature_importances_) == 2


def test_verbose_draws_a_bar(capsys):
    RandomForestRegressor(7, verbose=1).fit(*awkward_table(100))
    printed = capsys.readouterr()
    assert "7/7" in printed.err and not printed.out


@pytest.mark.parametrize("forest", [RandomForestClassifier, RandomForestRegressor])
def test_a_file_is_scored_as_its_frame_is(rng, tmp_path, forest):
    frame = pd.DataFrame({"x": rng.normal(size=200), "y": rng.integers(0, 3, 200), "w": rng.integers(1, 9, 200)})
    frame.to_parquet(path := tmp_path / "rows.parquet")
    model = forest(30, max_depth=2).fit(path, "y", "w")
    assert model.score(path, "y", "w") == model.score(frame, frame["y"], frame["w"]) != model.score(path, "y")
    by_name = model.oob_permutation_importance(path, "y", sample_weight="w")
    by_value = model.oob_permutation_importance(frame, frame["y"], sample_weight=frame["w"])
    assert_array_equal(by_name.importances, by_value.importances)


@pytest.mark.parametrize("cls", [RandomForestClassifier, RandomForestRegressor])
def test_warnings_point_at_the_caller(cls):
    X = np.arange(20.0).reshape(-1, 1)
    model = cls(2, oob_score=True, warm_start=True, random_state=0)
    with pytest.warns(UserWarning) as caught:
        model.fit(X, X % 2).fit(X, X[:, 0] % 2)
    assert {str(warning.message)[:11] for warning in caught} == {"A column-ve", "Some inputs", "Warm-start "}
    assert {warning.filename for warning in caught} == {__file__}
