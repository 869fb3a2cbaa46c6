"""Exported models predict what we predict. scikit-learn, onnxruntime and Treelite are the oracles."""

import dataclasses
import inspect
import json
import pickle
import re
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import polars as pl
import pytest
import sklearn.ensemble
import treelite
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.tree import export_text, plot_tree

from gpuforest import ExtraTreesClassifier, ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor
from gpuforest.export import onnx as onnx_export
from gpuforest.export import sklearn as sklearn_export
from gpuforest.export import treelite as treelite_export

needs_categories = pytest.mark.skipif(not sklearn_export.HAS_CATEGORIES, reason="needs scikit-learn 1.10")

CASES = {  # the estimator, its parameters, and the target
    "text labels": (RandomForestClassifier, {}, "words"),
    "mixed leaves": (RandomForestClassifier, {"min_samples_leaf": 3, "criterion": "entropy"}, "words"),
    "hard voting": (RandomForestClassifier, {"max_depth": 4, "voting": "hard"}, "words"),
    "two classes": (ExtraTreesClassifier, {"min_samples_leaf": 2}, "flags"),
    "several labels": (RandomForestClassifier, {"min_samples_leaf": 2}, "pairs"),
    "several labels, hard": (ExtraTreesClassifier, {"max_depth": 5, "voting": "hard"}, "pairs"),
    "one class": (RandomForestClassifier, {}, "constant"),
    "some lone leaves": (RandomForestClassifier, {"max_samples": 3}, "flags"),
    "numbers": (RandomForestRegressor, {}, "numbers"),
    "leaves of many rows": (RandomForestRegressor, {"min_samples_leaf": 6}, "numbers"),
    "several numbers": (ExtraTreesRegressor, {"min_samples_leaf": 2}, "vectors"),
    "only lone leaves": (RandomForestRegressor, {"min_samples_split": 10**6}, "vectors"),
}


def table(seed, n_rows=400, categories=True):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"a": rng.normal(size=n_rows), "b": rng.integers(0, 5, n_rows) / 10, "lone": 1.0})
    X["stamp"] = 1.7e9 + rng.integers(0, 60, n_rows)  # all one value in float32
    if categories:
        X.insert(0, "town", [f"t{i}" for i in rng.integers(0, 40 + 5 * seed, n_rows)])  # other seeds have unseen ones
        X["size"] = pd.Categorical(rng.choice([1, 5, 20], n_rows))
        grades = ["poor", "fair", "good", "fine", "best"][: 4 + seed]
        X["grade"] = pd.Categorical(rng.choice(grades, n_rows), grades, ordered=True)
        X["day"] = pd.Timestamp("2024-02-01") + pd.to_timedelta(rng.integers(0, 90, n_rows), "D")
        X["open"] = pd.array(rng.random(n_rows) < 0.5, "boolean")
    return X.mask(rng.random(X.shape) < 0.1)


def target(X, kind):
    score = X.a.fillna(2) + X.lone.isna() + (X.stamp - 1.7e9).fillna(0) / 30 + X.b.fillna(0)
    score = (score + np.random.default_rng(0).normal(size=len(X))).to_numpy()
    index = np.digitize(score, [0.5, 1.5, 2.5])
    return {
        "words": np.array(["ash", "élm", "fir", "oak"])[index],
        "flags": score > 1.5,
        "pairs": np.c_[index * 10, score > 1],
        "constant": np.full(len(X), 7),
        "numbers": score * 1e9 + 0.1,
        "vectors": np.c_[score, -(score**2)],
    }[kind]


def fitted(case, categories=True, **more):
    (cls, parameters, kind), X = CASES[case], table(0, categories=categories)
    return cls(7, random_state=0, device="cpu", **parameters, **more).fit(X, target(X, kind))


def probabilities(model, X):
    answer = model.predict_proba(X)
    return answer if isinstance(answer, list) else [answer]


def server_input(frame, description):
    """By the function that the manual gives."""
    manual, names = (Path(__file__).parents[1] / "docs/saving.md").read_text(), {}
    exec(next(code for code in re.findall(r"```python\n(.*?)```", manual, re.S) if "def as_matrix" in code), names)
    return names["as_matrix"](frame, description["columns"])


def onnx_runner(model):
    proto = model.to_onnx()
    onnx.checker.check_model(proto, full_check=True)
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    description = json.loads(session.get_modelmeta().custom_metadata_map["gpuforest"])
    return lambda X: session.run(None, {"X": X}), description


@pytest.mark.parametrize("categories", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_onnxruntime_predicts_what_we_do(case, categories):
    model, X = fitted(case, categories), table(1, categories=categories)
    run, description = onnx_runner(model)
    for rows in (X, X[:1]):
        prediction, *shares = run(server_input(rows, description))
        if shares:
            assert prediction.tolist() == model.predict(rows).tolist()
            assert [part.tolist() for part in shares] == [part.tolist() for part in probabilities(model, rows)]
        else:
            np.testing.assert_allclose(prediction, model.predict(rows), rtol=1e-12, strict=True)


@pytest.mark.parametrize("categories", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_treelite_predicts_what_we_do(case, categories):
    model, X = fitted(case, categories), table(1, categories=categories)
    exported = treelite.Model.deserialize_bytes(model.to_treelite().serialize_bytes())
    description = json.loads(exported.get_header_accessor().get_field("attributes"))
    matrix = server_input(X, description)
    answer = treelite.gtil.predict(exported, matrix, nthread=1)
    assert (treelite.gtil.predict_leaf(exported, matrix, nthread=1) == model.apply(X)).all()
    if hasattr(model, "classes_"):
        for output, shares in enumerate(probabilities(model, X)):
            assert (answer[:, output, : shares.shape[1]] == shares).all()
        labels = [np.array(known)[answer[:, i].argmax(axis=1)] for i, known in enumerate(description["classes"])]
        assert (np.transpose(labels) == model.predict(X).reshape(len(X), -1)).all()
    else:
        assert (answer[:, :, 0] == model.predict(X).reshape(len(X), -1)).all()


@pytest.mark.parametrize("index", [-1, 41, 10**6])
def test_an_index_that_is_no_level_counts_as_unseen(index):
    model, X = fitted("numbers"), table(1).assign(town="nowhere")
    run, description = onnx_runner(model)
    matrix = server_input(X, description)
    matrix[:, 0] = index
    np.testing.assert_allclose(run(matrix)[0], model.predict(X), rtol=1e-12)
    assert (treelite.gtil.predict(model.to_treelite(), matrix).ravel() == model.predict(X)).all()


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (np.array([2**63, 2**64 - 1], np.uint64), [2**63, 2**64 - 1]),
        (np.array([-3, 4], np.int8), [-3, 4]),
        (np.array([1, 2], object), [1, 2]),
        (np.array([1, 2], np.float32), [1.0, 2.0]),
        (np.array([b"no", b"yes"]), ["no", "yes"]),
        (np.array(["2024-01-01", "2024-06-01"], "M8[D]"), ["2024-01-01", "2024-06-01"]),
    ],
)
def test_onnx_labels_are_numbers_or_text(labels, expected):
    X = np.array([[0.0], [1.0]])
    run, description = onnx_runner(RandomForestClassifier(1, bootstrap=False, device="cpu").fit(X, labels))
    assert run(X)[0].tolist() == expected == description["classes"][0]


@pytest.mark.parametrize("case", ["numbers", "mixed leaves"])
def test_a_model_too_large_for_its_format_is_refused(case, monkeypatch):
    model = fitted(case)
    monkeypatch.setattr(onnx_export, "MAX_BYTES", model.to_onnx().ByteSize() - 1)
    monkeypatch.setattr(treelite_export, "host_free_bytes", lambda: len(model.forest_.link) * 100)
    for export in (model.to_onnx, model.to_treelite):
        with pytest.raises(ValueError, match="min_samples_leaf"):
            export()


@pytest.mark.parametrize("name", ["onnx", "treelite"])
def test_a_missing_library_is_named(name, monkeypatch):
    monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.delitem(sys.modules, f"gpuforest.export.{name}")
    with pytest.raises(ImportError, match=f"pip install {name}"):
        getattr(fitted("numbers"), f"to_{name}")()


def in_float32(frame):
    return frame.astype(dict.fromkeys(frame.select_dtypes(float), np.float32))


def in_seconds(frame):
    """float32 holds the seconds of whole days."""
    return frame.assign(day=(frame.day - pd.Timestamp("1970-01-01")).dt.total_seconds()) if "day" in frame else frame


@pytest.mark.parametrize("categories", [False, pytest.param(True, marks=needs_categories)])
@pytest.mark.parametrize("case", CASES)
def test_scikit_learn_predicts_what_we_do_on_float32(case, categories):
    model, X = fitted(case, categories), in_float32(table(1, categories=categories))
    pickled = pickle.dumps(model.to_sklearn())
    assert b"gpuforest" not in pickled
    theirs, rows = pickle.loads(pickled), in_seconds(X)
    assert type(theirs) is getattr(sklearn.ensemble, type(model).__name__)
    assert np.array_equal(model.is_categorical_, X.columns.isin(["town", "size", "grade"]) if categories else None)
    assert (theirs.apply(rows) == model.apply(X)).all()
    assert theirs.predict(rows).tolist() == model.predict(X).tolist()
    if hasattr(model, "classes_"):
        assert all(map(np.array_equal, probabilities(theirs, rows), probabilities(model, X)))
    np.testing.assert_allclose(theirs.feature_importances_, model.feature_importances_, atol=1e-6)


LEVELS = {  # the column in training, and the same with missing and unseen values as it comes later
    "objects": (["a", "b", "c"], pd.Series(["a", "b", "c", None, np.nan, pd.NA, "z"], dtype=object)),
    "strings": (["a", "b", "c"], pd.Series(["a", "b", "c", None, "z"], dtype="string")),
    "polars": (["a", "b", "c"], pl.Series(["a", "b", "c", None, "z"])),
    "a level named None": (["None", "b", "c"], pd.Series(["None", "b", None, np.nan, pd.NA, "z"], dtype=object)),
    "blanks and padding": (["a", " b", "c"], pd.Series([" a ", "b", "c", "", "  ", "?", "NA", "z"])),
    "padding beside None": ([" None", "b", "NA"], pd.Series(["None", "b ", "NA", "", None, "?", "z"], dtype=object)),
    "padding that counts": (["a", "a ", "c"], pd.Series(["a", "a ", "c", "", "z"])),
    "whole numbers": ([1, 5, 20], pd.Series([1, 5, 20, None, 7], dtype=float)),
    "large numbers": ([2**60, 2**60 + 1, 3], pd.Series([2**60, 2**60 + 1, 3, None, 7], dtype="Int64")),
    "fractions": (np.float32([0.1, 0.2, 3]), pd.Series([0.1, 0.2, 3, None, 7], dtype=np.float32)),
    "booleans": ([False, True], pd.Series([False, True, None], dtype="boolean")),
    "intervals": (
        pd.interval_range(0, 3),
        pd.Series(pd.Categorical.from_codes([0, 1, 2, 3, -1], pd.interval_range(0, 4))),
    ),
}


@needs_categories
@pytest.mark.filterwarnings("ignore:X has feature names")
@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("kind", LEVELS)
def test_scikit_learn_tells_levels_missing_values_and_unseen_levels_apart(kind, ordered, rng):
    levels, later = LEVELS[kind]
    codes = rng.integers(-1, len(levels), 300)
    X, y = pd.DataFrame({"c": pd.Categorical.from_codes(codes, levels, ordered)}), np.where(codes < 0, 9.0, codes)
    model = RandomForestRegressor(3, random_state=0, device="cpu").fit(X, y)
    rows = (pl if kind == "polars" else pd).DataFrame({"c": later})
    assert len(set(model.predict(rows))) >= 3
    assert model.to_sklearn().predict(rows).tolist() == model.predict(rows).tolist()
    assert model[1].predict(rows).tolist() == model.predict_trees(rows)[:, 1].tolist()


def many_levels(n_levels):
    codes = np.arange(n_levels * 30) % n_levels
    model = RandomForestRegressor(2, categorical_features=[0], random_state=0, device="cpu")
    return model.fit(codes[:, None], np.sin(codes))


@needs_categories
def test_scikit_learn_holds_256_levels_and_255_beside_the_unseen_one():
    rows = np.append(np.nan, np.arange(256))[:, None]
    for model in (many_levels(255), many_levels(256)):
        assert (model.to_sklearn().predict(rows) == model.predict(rows)).all()
    with pytest.raises(ValueError, match="unknown categories"):
        model.to_sklearn().predict([[256]])


def test_levels_that_share_a_rank_go_the_same_way():
    model, X = fitted("numbers"), in_float32(table(1))
    model.forest_ = dataclasses.replace(model.forest_, ranks=model.forest_.ranks // 4 * 4)
    run, description = onnx_runner(model)
    matrix, expected = server_input(X, description), model.predict(X)
    np.testing.assert_allclose(run(matrix)[0], expected, rtol=1e-12)
    assert (treelite.gtil.predict(model.to_treelite(), matrix).ravel() == expected).all()
    if sklearn_export.HAS_CATEGORIES:
        assert (model.to_sklearn().predict(in_seconds(X)) == expected).all()


def test_infinity_is_the_largest_or_smallest_value_and_not_a_missing_one():
    X, y = np.array([[0.0], [1.0], [np.nan]]), np.array([0.0, 1.0, 9.0])
    model = RandomForestRegressor(1, bootstrap=False, device="cpu").fit(X, y)
    assert np.inf in model.forest_.threshold
    rows = np.array([[-np.inf], [np.inf], [np.nan]])
    assert onnx_runner(model)[0](rows)[0].tolist() == [0, 1, 9]
    assert treelite.gtil.predict(model.to_treelite(), rows).ravel().tolist() == [0, 1, 9]


def test_a_tree_too_deep_for_onnxruntime_is_refused():
    def chain(depth):
        X = np.arange(depth + 1.0)[:, None]
        return RandomForestClassifier(1, bootstrap=False, device="cpu").fit(X, X[:, 0] % 2), X

    model, X = chain(onnx_export.MAX_DEPTH)
    with pytest.warns(UserWarning, match="5,000 splits deep.*stack"):
        model.to_onnx()
    model, X = chain(onnx_export.MAX_DEPTH + 1)
    with pytest.raises(ValueError, match=r"5,001 splits deep.*max_depth"):
        model.to_onnx()
    assert (treelite.gtil.predict(model.to_treelite(), X)[:, 0].argmax(axis=1) == X[:, 0] % 2).all()


def test_float32_values_beside_a_threshold_and_missing_ones_go_our_way():
    X = np.append(1 + np.arange(40) * 2.0**-25, np.nan)[:, None]  # four to each float32
    model = RandomForestRegressor(3, bootstrap=False, monotonic_cst=[1], device="cpu").fit(X, np.arange(41.0))
    rows = np.append(X, [np.finfo(np.float32).max]).astype(np.float32)[:, None]
    assert (model.to_sklearn().predict(rows) == model.predict(rows)).all()


def impurity_of(y, criterion):
    """Of one output's rows, by the textbook."""
    if criterion == "squared_error":
        return y.var()
    if criterion == "poisson":
        return np.mean(y * np.log(y / y.mean()))
    shares = np.unique(y, return_counts=True)[1] / len(y)
    return 1 - (shares**2).sum() if criterion == "gini" else -(shares * np.log2(shares)).sum()


@pytest.mark.parametrize(
    ("cls", "criterion", "kind", "min_leaf"),
    [
        (RandomForestClassifier, "gini", "pairs", 4),
        (RandomForestClassifier, "entropy", "words", 4),
        (RandomForestRegressor, "squared_error", "vectors", 4),
        (RandomForestRegressor, "poisson", "numbers", 1),
    ],
)
def test_each_node_describes_the_rows_that_reach_it(cls, criterion, kind, min_leaf):
    frame = table(0, 150, categories=False).drop(columns="stamp").fillna({"a": 0.0}).assign(stamp=1.7e9)
    X, y = frame.to_numpy(np.float32), target(frame, kind)
    y = np.abs(y) if criterion == "poisson" else y
    X[:, 0] += np.arange(len(X)) * 1e-4  # no two rows alike
    model = cls(2, criterion=criterion, min_samples_leaf=min_leaf, random_state=0, device="cpu").fit(X, y)
    tree, drawn, y = model.estimators_[-1], model.estimators_samples_[-1], y.reshape(len(y), -1)
    paths, nodes = tree.decision_path(X[drawn]).toarray().astype(bool), tree.tree_
    assert nodes.max_depth == paths.sum(axis=1).max() - 1
    for node, rows in enumerate(drawn[passes] for passes in paths.T):
        assert (nodes.n_node_samples[node], nodes.weighted_n_node_samples[node]) == (len(set(rows)), len(rows))
        impurity = np.mean([impurity_of(column, criterion) for column in y[rows].T])
        assert nodes.impurity[node] == pytest.approx(impurity, rel=1e-5, abs=1e-6)
        for output, column in enumerate(y[rows].T):
            is_class = (column[:, None] == np.unique(y[:, output])) if hasattr(model, "classes_") else column[:, None]
            np.testing.assert_allclose(nodes.value[node, output, : is_class.shape[1]], is_class.mean(axis=0), 1e-9)


@pytest.mark.parametrize("case", ["mixed leaves", "hard voting", "leaves of many rows", "several numbers"])
def test_shap_values_add_up_to_our_predictions(case):
    import shap

    model, X = fitted(case, categories=False), table(1, 30, categories=False).astype(np.float32)
    explainer = shap.TreeExplainer(model.to_sklearn())
    total = explainer.shap_values(X).sum(axis=1) + explainer.expected_value
    np.testing.assert_allclose(total, getattr(model, "predict_proba", model.predict)(X), rtol=1e-9, atol=1e-9)


def test_trees_can_be_drawn_and_printed():
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    model = fitted("hard voting", categories=False)
    tree, names = model.estimators_[0], model.feature_names_in_
    boxes = plot_tree(
        tree, feature_names=names, filled=True, max_depth=2, ax=FigureCanvasAgg(Figure()).figure.subplots()
    )
    root = names[model.forest_.feature[0]]
    assert boxes[0].get_text().startswith(f"{root} <= ")
    assert export_text(tree, feature_names=names, class_names=model.classes_).startswith(f"|--- {root} <= ")


def test_estimators_follow_the_model():
    model, X = fitted("mixed leaves", categories=False), table(0, categories=False)
    first = model.estimators_
    assert len(first) == 7 and first[-1] is model.estimators_[6] and first[1:3] == [first[1], first[2]]
    shares = model.set_params(voting="hard").estimators_[0].predict_proba(X.to_numpy())
    assert set(shares.ravel()) == {0, 1}
    assert len(model.set_params(n_estimators=2).fit(X, target(X, "flags")).estimators_) == 2
    assert first[5].n_classes_ == 4


def test_a_forest_is_a_sequence_of_its_trees():
    model = fitted("numbers", categories=False)
    assert len(model) == 7 and list(model) == list(model.estimators_)
    assert model[-1] is model.estimators_[6] and model[::3] == [model[0], model[3], model[6]]
    with pytest.raises(IndexError):
        model[7]
    assert len(model.set_params(n_estimators=9)) == 7


def test_a_forest_is_one_true_object_to_python_numpy_and_pandas(monkeypatch):
    monkeypatch.setattr(sklearn_export, "Tree", lambda *_: pytest.fail("a tree was built"))
    for model in (RandomForestRegressor(), fitted("numbers", categories=False), many_levels(257)):
        assert model
        assert np.array([model, model]).tolist() == [model, model]
        assert pd.DataFrame({"estimator": [model]}).estimator[0] is model


def test_nothing_is_exported_before_the_fit():
    model = RandomForestClassifier()
    assert not hasattr(model, "estimators_")
    for export in (model.to_sklearn, model.to_onnx, model.to_treelite, model.__len__, model.__iter__):
        with pytest.raises(NotFittedError):
            export()


@pytest.mark.parametrize(("n_levels", "cause"), [(3, "only from version 1.10"), (257, "257 levels.*at most 256")])
def test_categories_that_scikit_learn_cannot_hold_are_refused_with_the_reason(n_levels, cause, monkeypatch):
    monkeypatch.setattr(sklearn_export, "HAS_CATEGORIES", n_levels > 3)
    model = many_levels(n_levels)
    assert len(model) == 2 and not hasattr(model, "estimators_")
    for ask in (model.to_sklearn, lambda: model.estimators_, lambda: model[0], lambda: iter(model)):
        with pytest.raises(ValueError, match=f"'x0'.*{cause}.*to_onnx"):
            ask()


@pytest.mark.parametrize("categories", [False, True])
def test_looking_at_a_model_builds_no_tree(categories, monkeypatch):
    monkeypatch.setattr(sklearn_export, "Tree", lambda *_: pytest.fail("a tree was built"))
    model, X = fitted("text labels", categories), table(0, categories=categories)
    assert (
        hasattr(model, "estimators_")
        == ("estimators_" in dir(model))
        == (sklearn_export.HAS_CATEGORIES or not categories)
    )
    assert "forest_" in dict(inspect.getmembers(model))
    search = GridSearchCV(clone(model), {"max_depth": [2]}, cv=2).fit(X, target(X, "flags"))
    calibrated = CalibratedClassifierCV(clone(model), cv=2).fit(X, target(X, "flags"))
    for shown in (model, search, calibrated, pickle.loads(pickle.dumps(model))):
        assert "RandomForestClassifier" in repr(shown) and "RandomForestClassifier" in shown._repr_html_()
