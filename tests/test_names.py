"""Whatever comes with names is matched by them: constraints, SHAP columns, targets and rows."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from problems import assert_same_forest

from gpuforest import RandomForestClassifier, RandomForestRegressor, ShadowSelector, load

X = pd.DataFrame(np.random.default_rng(2).random((300, 3)), columns=["up", "down", "free"])
Y = X.up - X.down + np.random.default_rng(3).normal(0, 0.3, 300)
WEIGHTS = pd.Series(np.arange(300) % 3)
LIBRARIES = pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table, lambda f: f.to_records(False)])


def regressor(**params):
    return RandomForestRegressor(4, random_state=0, **params)


@pytest.mark.parametrize(
    "constraints",
    [
        {"down": -1, "up": 1},
        {1: -1, 0: 1},
        pd.Series({"free": 0, "down": -1, "up": 1}),
        pd.Series({"down": -1.0, "up": 1.0}),
        pd.Series([1, -1, 0]),
    ],
)
def test_constraints_go_by_name_also_after_saving(constraints, tmp_path):
    expected, model = regressor(monotonic_cst=[1, -1, 0]).fit(X, Y), regressor(monotonic_cst=constraints).fit(X, Y)
    assert_same_forest(model, expected)
    model.save(tmp_path / "model")
    assert_same_forest(load(tmp_path / "model").fit(X, Y), expected)


@pytest.mark.parametrize(
    ("constraints", "rows", "message"),
    [
        ({"upp": 1}, X, "names 'upp', which is not a feature"),
        ({"up": 1}, X.to_numpy(), "Pass X as a frame"),
        ({3: 1}, X, "names 3"),
        ({"up": "rise"}, X, "-1, 0 or 1"),
        (pd.Series([1, -1], ["up", "up"]), X, "twice"),
        (pd.Series([1, -1]), X, "has shape"),
    ],
)
def test_bad_constraints_are_named(constraints, rows, message):
    with pytest.raises(ValueError, match=message):
        regressor(monotonic_cst=constraints).fit(rows, Y)


def test_the_selector_takes_names_too():
    by_name = ShadowSelector(regressor(monotonic_cst={"down": -1}), n_rounds=2).fit(X.assign(y=Y), "y")
    by_position = ShadowSelector(regressor(monotonic_cst=[0, -1, 0]), n_rounds=2).fit(X, Y)
    assert_array_equal(by_name.importances_, by_position.importances_)


@LIBRARIES
@pytest.mark.parametrize("y", [Y, np.c_[Y > 0, Y > 0.5]], ids=["number", "two labels"])
def test_shap_values_have_the_columns_of_the_frame_given(convert, y):
    model = (RandomForestClassifier(3, random_state=0) if y.ndim == 2 else regressor()).fit(X, y)
    given = convert(X[:9].assign(id=1.0)[["free", "id", "up", "down"]])
    expected, found = (np.moveaxis(np.array(model.shap_values(rows)), y.ndim, 0) for rows in (X[:9], given))
    assert_array_equal(found, [expected[2], 0 * expected[0], expected[0], expected[1]])


@LIBRARIES
def test_the_target_and_the_weights_may_be_columns_of_the_frame(convert):
    frame = convert(X.assign(y=Y, w=WEIGHTS)[["w", "up", "y", "down", "free"]])
    model, expected = regressor().fit(frame, "y", "w"), regressor().fit(X, Y, WEIGHTS)
    assert_same_forest(model, expected)
    assert model.score(frame, "y", "w") == expected.score(X, Y, WEIGHTS)
    assert_array_equal(model.oob_error_curve(frame, "y"), expected.oob_error_curve(X, Y))
    with pytest.raises(ValueError, match="no column 'Y'"):
        model.fit(frame, "Y")


def test_a_list_names_several_targets_unless_it_has_a_label_for_each_row():
    assert_same_forest(regressor().fit(X.assign(a=Y, b=-Y), ["b", "a"]), regressor().fit(X, np.c_[-Y, Y]))
    assert RandomForestClassifier(1).fit(X[:2], ["up", "down"]).classes_.tolist() == ["down", "up"]
    with pytest.raises(ValueError, match="have no names"):
        regressor().fit(X.to_numpy(), "y")


def test_the_same_index_in_two_orders_is_refused():
    model, by_up = regressor().fit(X, Y), X.sort_values("up")
    for call in (model.fit, model.score, ShadowSelector(model).fit):
        with pytest.raises(ValueError, match=r"y\.loc\[X\.index\]"):
            call(by_up, Y)
        with pytest.raises(ValueError, match=r"sample_weight\.loc\[X\.index\]"):
            call(by_up, Y.loc[by_up.index], WEIGHTS)


def test_rows_with_other_indexes_pair_by_position():
    expected = regressor().fit(X, Y)
    for index in (X.index[::-1] + 1000, X.index.astype(str), pd.MultiIndex.from_arrays([X.index, X.index])):
        assert_same_forest(regressor().fit(X.set_axis(index), Y), expected)


@pytest.mark.parametrize("mask", [{"down": True, "up": False}, pd.Series({"down": True, "up": False, "free": False})])
def test_a_mask_of_categories_goes_by_its_labels_also_after_saving(mask, tmp_path):
    regressor(categorical_features=mask).fit(X.round(1), Y).save(tmp_path / "model")
    model = load(tmp_path / "model").fit(X.round(1), Y)
    assert [column.kind for column in model.schema_.columns] == ["number", "category", "number"]


def test_constraints_by_name_reach_scikit_learn_by_position():
    exported = regressor(monotonic_cst={"down": -1}).fit(X, Y).to_sklearn()
    assert exported.monotonic_cst.tolist() == [0, -1, 0]
