"""Extreme parameters, targets and shapes are handled, or refused by name before they do harm."""

import numpy as np
import pytest
from problems import assert_same_forest

from gpuforest import RandomForestClassifier, RandomForestRegressor
from gpuforest.training import memory

X = np.random.default_rng(0).normal(size=(3000, 2))


@pytest.mark.parametrize("name", ["n_estimators", "max_samples"])
@pytest.mark.parametrize("value", [10**15, 10**400], ids=["large", "beyond floats"])
def test_an_absurd_count_is_refused_by_name(name, value):
    with pytest.raises((ValueError, MemoryError), match=name):
        RandomForestRegressor(**{name: value}).fit(X, X[:, 0])


def test_friedman_mse_is_squared_error():
    models = (RandomForestRegressor(2, criterion=name, random_state=0) for name in ("friedman_mse", "squared_error"))
    assert_same_forest(*(model.fit(X, X[:, 0]) for model in models))


def test_the_largest_targets_are_scored_or_refused():
    model, signs = RandomForestRegressor(30, oob_score=True, random_state=0), np.sign(X[:, 0])
    expected = model.fit(X, signs).oob_score_
    assert model.fit(X, signs * 1e301).oob_score_ == pytest.approx(expected)
    assert model.score(X, signs * 1e301) == pytest.approx(1, abs=0.01)
    with pytest.raises(ValueError, match="Divide y"):
        model.fit(X, signs * 1e308)


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr(memory, "host_free_bytes", lambda: 30_000_000)


@pytest.mark.usefixtures("little_memory")
def test_arrays_of_rows_by_classes_are_refused_before_they_are_made():
    labels, model = np.arange(len(X)), RandomForestClassifier(1, max_depth=1)
    with pytest.raises(MemoryError, match="a forest for each output"):
        model.fit(X, np.c_[labels, labels % 2])
    assert len(model.fit(X, labels).predict(X)) == len(X)
    for method in (model.predict_proba, model.shap_values):
        with pytest.raises(MemoryError, match="fewer rows at a time"):
            method(X)
    with pytest.raises(MemoryError, match=r"3,000 rows by 3,000 classes.*oob_score=False"):
        model.set_params(oob_score=True).fit(X, labels)


def test_the_text_of_a_chain_of_splits_grows_with_its_length():
    rows = np.arange(600)
    model = RandomForestClassifier(1, bootstrap=False, random_state=0).fit(rows[:, None], rows % 2)
    lines = model.tree_text().splitlines()
    assert len(lines) == 2 * 599 and max(map(len, lines)) < 320
    assert sum("[depth 599] " in line for line in lines) == 2
