"""Native categories."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuforest import ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor

PRICE = {"oak": 9.0, "ash": 2.0, "yew": 5.0, "elm": 14.0}


def test_levels_are_matched_by_value_in_any_batch(device, rng):
    frame = pd.DataFrame({"wood": rng.choice(list(PRICE), 400)})
    model = RandomForestRegressor(5, random_state=0, device=device).fit(frame, frame["wood"].map(PRICE).astype(float))
    for wood, expected in PRICE.items():
        assert_allclose(model.predict(pd.DataFrame({"wood": [wood]})), [expected])
    levels = ["yew", "fir", "oak", "ash"]
    predicted = model.predict(pd.DataFrame({"wood": pd.Categorical(levels, levels)}))
    assert_allclose(predicted[[0, 2, 3]], [5, 9, 2])
    assert 5 <= predicted[1] <= 9  # an unseen level is taken for an average one


@pytest.mark.parametrize("forest", [RandomForestRegressor, ExtraTreesRegressor])
def test_a_few_splits_part_many_levels(rng, forest):
    level, effect = rng.integers(0, 300, 12_000), rng.choice([0.0, 1.0], 300)
    model = forest(20, max_depth=3, categorical_features=[0], random_state=0).fit(level[:, None], effect[level])
    assert model.score(np.arange(300)[:, None], effect) > 0.9


def test_many_classes_and_missing_levels(rng):
    level, label = rng.integers(0, 60, 6000).astype(float), np.r_[rng.integers(0, 5, 59), 5]
    X = np.where(level == 59, np.nan, level)[:, None]
    model = RandomForestClassifier(20, max_depth=4, categorical_features=[True], random_state=0)
    assert_array_equal(model.fit(X, label[level.astype(int)]).predict(X), label[level.astype(int)])


def test_tiny_tables_still_tell_all_levels_apart():
    frame = pd.DataFrame({"wood": list(PRICE)})
    model = RandomForestRegressor(10, bootstrap=False, random_state=0).fit(frame, list(PRICE.values()))
    assert_allclose(model.predict(frame), list(PRICE.values()))


@pytest.mark.parametrize("n_ids", [1500, 100_000])
def test_a_column_of_ids_does_not_inflate_the_out_of_bag_score(rng, n_ids):
    n_rows = max(n_ids, 3000)
    frame = pd.DataFrame({"id": (rng.permutation(n_rows) % n_ids).astype(str), "x": rng.normal(size=n_rows)})
    model = RandomForestClassifier(30, oob_score=True, random_state=0).fit(frame, rng.integers(0, 2, n_rows))
    assert model.oob_score_ < 0.53
