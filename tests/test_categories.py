"""Native categories."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import assert_same_forest

from gpuforest import ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor, load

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


def passengers(ids, n_rows=5000):
    """Three useful features, and a name and a ticket that say nothing about the rows after the first 2,000."""
    rng = np.random.default_rng(1)
    X = pd.DataFrame(rng.normal(size=(n_rows, 3)), columns=["age", "fare", "deck"])
    luck = (1.5 * X.age + X.fare + X.deck).to_numpy() + 1.5 * rng.normal(size=n_rows)
    for column in ("name", "ticket"):
        numbers = {
            "unique": rng.permutation(n_rows),
            "a few repeat": rng.integers(0, 10 * n_rows, n_rows),
            "all repeat": rng.integers(0, 700, n_rows),
            "mostly one value": rng.permutation(n_rows) * (rng.random(n_rows) < 0.3),
            "sorted like the target": np.r_[np.argsort(np.argsort(luck[:2000])), 2000:n_rows],
        }[ids]
        X[column] = [f"P{number:06d}" for number in numbers]
    return X, luck


@pytest.mark.parametrize("forest", [RandomForestRegressor, RandomForestClassifier, ExtraTreesRegressor])
@pytest.mark.parametrize("ids", ["unique", "a few repeat", "all repeat", "mostly one value", "sorted like the target"])
def test_names_cost_next_to_nothing_on_new_rows_and_the_out_of_bag_score_holds(forest, ids):
    X, luck = passengers(ids)
    y = luck > 0.7 if forest is RandomForestClassifier else luck

    def fit(X):
        model = forest(60, bootstrap=True, oob_score=True, random_state=0).fit(X[:2000], y[:2000])
        guess = model.predict_proba(X[2000:])[:, 1] if y.dtype == bool else model.predict(X[2000:])
        assert model.oob_score_ == pytest.approx(model.score(X[2000:], y[2000:]), abs=0.04)
        return np.mean((guess - y[2000:]) ** 2)

    assert fit(X) < 1.04 * fit(X.drop(columns=["name", "ticket"]))


@pytest.mark.parametrize("outlier", [0, 1e6])
def test_rare_levels_that_tell_the_target_are_kept_apart(rng, outlier):
    level, effect = np.repeat(np.arange(1000), 4), rng.normal(size=1000)
    y = effect[level] + 0.1 * rng.normal(size=4000)
    y[0] += outlier
    model = RandomForestRegressor(30, categorical_features=[0], random_state=0).fit(level[:, None], y)
    assert np.median(np.abs(model.predict(np.arange(1000)[:, None]) - effect)) < 0.1


def test_an_unseen_level_is_taken_for_a_rare_one(rng):
    shop = np.r_[np.repeat(np.arange(10), 100), 10:310]
    y = 5.0 * (shop >= 10) + 0.1 * rng.normal(size=len(shop))
    model = RandomForestRegressor(20, categorical_features=[0], random_state=0).fit(shop[:, None], y)
    assert_allclose(model.predict([[3], [999]]), [0, 5], atol=0.05)


def test_an_unseen_level_does_not_follow_the_last_level(rng):
    """Levels that a tree's sample lacks tie with it."""
    level = np.repeat(np.arange(500), 2)
    model = RandomForestRegressor(100, categorical_features=[0], random_state=0).fit(level[:, None], level / 500)
    assert model.predict([[999]])[0] == pytest.approx(0.5, abs=0.1)


def test_pooled_levels_and_limited_draws_give_the_same_forest_on_a_gpu(cuda, rng):
    X = np.c_[rng.integers(0, 60, 200), rng.permutation(200), rng.normal(size=200)]
    y, weights = X[:, 0] % 5 + rng.normal(size=200), np.exp(2 * rng.normal(size=200))
    params = {"categorical_features": [0, 1], "min_weight_fraction_leaf": 0.02, "quantiles": True, "random_state": 0}
    on_cpu, on_gpu = (RandomForestRegressor(2, **params, device=on).fit(X, y, weights) for on in ("cpu", "cuda"))
    assert_same_forest(on_cpu, on_gpu)
    assert_array_equal(on_cpu.predict_quantiles(X, 0.5), on_gpu.predict_quantiles(X, 0.5))


@pytest.mark.parametrize("first_towns", [["Lima", "Oslo"], [None, None]])
def test_a_warm_start_learns_new_levels_and_keeps_its_trees(first_towns, tmp_path):
    worth = {"Lima": 0.0, "Oslo": 1.0, "Bern": -10.0, "Nice": 10.0}
    first = pd.DataFrame({"town": pd.Categorical(first_towns * 100), "wood": ["oak", "ash"] * 100})
    second = pd.DataFrame({"wood": ["ash"] * 400, "town": list(worth) * 100})
    probe = pd.DataFrame({"town": [*worth, "Rome", None], "wood": ["ash"] * 4 + ["oak", "elm"]})
    model = RandomForestRegressor(3, warm_start=True, random_state=0).fit(first, [0.0, 1.0] * 100)
    before = model.predict_trees(probe)
    model.set_params(n_estimators=6).fit(second, second.town.map(worth)).save(tmp_path / "model")
    after = load(tmp_path / "model").predict_trees(probe)
    assert_array_equal(after[:, :3], before)
    assert_array_equal(after[:4, 3:].T, [list(worth.values())] * 3)


def sizes(codes, levels=("S", "M", "L", "XL")):
    return pd.DataFrame({"size": pd.Categorical.from_codes(codes, levels, ordered=True)})


def test_rules_name_the_levels_of_an_ordered_category():
    model = RandomForestRegressor(1, bootstrap=False).fit(sizes([0, 1, 2, 3]), [0, 0, 5, 5])
    assert [line.split(" -> ")[0].removesuffix(" (or missing)") for line in model.tree_text().splitlines()] == [
        "size <= 'M'",
        "size > 'M'",
    ]
    assert model.explain({"size": "XL"}).contributions[0].value == "'XL'"


def test_a_warm_start_refuses_a_level_that_has_no_place_in_the_order():
    model = RandomForestRegressor(1, bootstrap=False, warm_start=True).fit(sizes([0, 1, 3]), [0, 1, 3])
    assert len(model.set_params(n_estimators=2).fit(sizes([0, 2, 3]), [0, 2, 3])) == 2
    with pytest.raises(ValueError, match=r"'size'.*'XS'"):
        model.set_params(n_estimators=3).fit(sizes([0, 1], ["XS", "S"]), [0, 1])
