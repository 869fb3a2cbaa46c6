"""Trees against exact ones: the oracle's, and scikit-learn's."""

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import awkward_table, classes_of
from sklearn import ensemble
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import gpuforest
from gpuforest import ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor

ONE_EXACT_TREE = {"n_estimators": 1, "bootstrap": False, "max_features": None, "random_state": 0}


def discrete(rng, n_rows, missing=0.0):
    X = rng.integers(0, [2, 5, 12, 30], (n_rows, 4)).astype(float) ** 1.5
    y = np.sin(X[:, 3]) + X[:, 0] * X[:, 1] / 4 + X[:, 2] / 20 + rng.normal(size=n_rows) / 3
    X[rng.random(X.shape) < missing] = np.nan
    return X, y


def problem(kind, y):
    """The estimator, its y, that y as the oracle's columns, and the oracle's criterion."""
    criterion, n = kind
    if criterion in ("gini", "entropy"):
        labels = classes_of(y, n)
        return RandomForestClassifier, labels, np.eye(n)[labels], "squares" if criterion == "gini" else "log"
    Y = np.exp(np.c_[y, -y, y**2 / 9][:, :n])
    return RandomForestRegressor, Y.squeeze(), Y, "log" if criterion == "poisson" else "squares"


KINDS = [
    ("gini", 2),
    ("gini", 6),
    ("entropy", 2),
    ("entropy", 5),
    ("squared_error", 1),
    ("squared_error", 3),
    ("poisson", 1),
]


@pytest.mark.parametrize("kind", KINDS, ids=str)
@pytest.mark.parametrize(("bootstrap", "min_leaf"), [(True, 1), (False, 4)])
def test_every_node_takes_the_best_split_and_every_leaf_the_mean(device, rng, kind, bootstrap, min_leaf):
    X, y = discrete(rng, 300, missing=0.1)
    forest, y, Y, criterion = problem(kind, y)
    weights = rng.uniform(0.5, 2, len(X))
    params = {**ONE_EXACT_TREE, "bootstrap": bootstrap, "min_samples_leaf": min_leaf}
    model = forest(**params, criterion=kind[0], device=device).fit(X, y, weights)
    if bootstrap:
        weights = np.bincount(model.estimators_samples_[0], minlength=len(X)) * model._draws[0].sampling.weights
        weights = weights.astype(float)
    X, Y, weights, tree = X[weights > 0], Y[weights > 0], weights[weights > 0], model.forest_.tree(0)
    values, sizes = tree.node_values(), tree.node_sums(tree.leaf_rows)
    for node, rows, left in oracle.visit(tree, X):
        here = Y[rows], weights[rows]
        best = oracle.best_split(X[rows], *here, criterion, min_leaf)
        assert sizes[node] == len(rows) >= min_leaf
        assert_allclose(values[node], np.average(Y[rows], axis=0, weights=weights[rows]), rtol=1e-6, atol=1e-12)
        if left is None:
            assert best is None or not np.ptp(Y[rows], axis=0).any()
        else:  # targets are rounded to about 16 bits of the node's range
            assert oracle.gain(*here, left, criterion) >= best[0] - 2e-4 * oracle.loss(*here, criterion)


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_large_nodes_grow_the_oracle_s_tree(device, rng, kind):
    X, y = discrete(rng, 9000, missing=0.1)
    forest, y, Y, criterion = problem(kind, y)
    model = forest(**ONE_EXACT_TREE, criterion=kind[0], max_depth=3, device=device).fit(X, y)
    predicted = getattr(model, "predict_proba", model.predict)(X).reshape(len(X), -1)
    assert_allclose(predicted, oracle.grow(X, Y, np.ones(len(X)), criterion, 3), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize(
    "params",
    [
        {"max_depth": 4},
        {"max_leaf_nodes": 23},
        {"max_leaf_nodes": 40, "max_depth": 5},
        {"min_samples_leaf": 0.03},
        {"min_samples_split": 400},
        {"min_weight_fraction_leaf": 0.04},
        {"min_impurity_decrease": 0.002},
        {"ccp_alpha": 0.002},
    ],
    ids=str,
)
@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_one_tree_is_scikit_learn_s_on_discrete_data(rng, kind, params):
    X, y = discrete(rng, 4000)
    forest, y, _, _ = problem(kind, y)
    if kind[0] in ("entropy", "poisson") and params.keys() & {"ccp_alpha", "min_impurity_decrease"}:
        params = {name: 5 * value for name, value in params.items()}  # keep clear of tiny nodes, where splits tie
    weights = rng.uniform(0.5, 2, len(X))
    ours = forest(**ONE_EXACT_TREE, criterion=kind[0], **params).fit(X, y, weights)
    exact = DecisionTreeRegressor if forest is RandomForestRegressor else DecisionTreeClassifier
    theirs = exact(criterion=kind[0], random_state=0, **params).fit(X, y, weights)
    method = "predict" if exact is DecisionTreeRegressor else "predict_proba"
    assert len(ours.forest_.link) == theirs.tree_.node_count
    assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), rtol=1e-6, atol=1e-7)
    assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-3)  # features can tie


def test_nodes_thresholds_and_paths_are_scikit_learn_s(rng):
    X, y = discrete(rng, 4000)
    ours = RandomForestRegressor(**ONE_EXACT_TREE, max_depth=5).fit(X, y)
    theirs = DecisionTreeRegressor(max_depth=5).fit(X, y)
    splits, probe = theirs.tree_.feature >= 0, X + rng.normal(size=X.shape)
    assert_array_equal(ours.forest_.feature[splits], theirs.tree_.feature[splits])
    assert_allclose(ours.forest_.threshold[splits], theirs.tree_.threshold[splits], rtol=1e-6)
    assert_array_equal(ours.apply(probe)[:, 0], theirs.apply(probe))
    assert (ours.decision_path(probe)[0] != theirs.decision_path(probe)).nnz == 0


@pytest.mark.parametrize("forest", [RandomForestRegressor, ExtraTreesRegressor])
def test_full_trees_fit_their_rows_exactly(forest):
    X, y = awkward_table(6000)
    assert_array_equal(forest(1, bootstrap=False, random_state=0).fit(X, y).predict(X), y)


def test_a_crowded_bin_is_split_at_once(device, rng):
    """Ten common values share the first of the root's bins."""
    x = np.where(rng.random(20_000) < 0.5, rng.integers(0, 10, 20_000), 10 + rng.random(20_000))
    model = RandomForestClassifier(**ONE_EXACT_TREE, max_depth=1, device=device).fit(x[:, None], x > 6)
    assert model.forest_.host.threshold[0] == 6.5


def test_a_faint_signal_is_found_among_millions_of_rows(rng):
    X = rng.integers(0, 50, (3_000_000, 2)).astype(np.float32)
    y = 1e6 + rng.normal(size=len(X)) + 0.02 * (X[:, 1] > 30)
    tree = RandomForestRegressor(**ONE_EXACT_TREE, max_depth=1).fit(X, y).forest_
    assert (tree.feature[0], tree.threshold[0]) == (1, 30.5)


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_the_unit_of_the_target_does_not_matter(rng, scale):
    X, y = discrete(rng, 500)
    scale = 2.0 ** round(np.log2(scale))
    plain, scaled = (RandomForestRegressor(3, random_state=0).fit(X, target) for target in (y, y * scale))
    assert_array_equal(plain.predict(X) * scale, scaled.predict(X))
    assert_allclose(plain.feature_importances_, scaled.feature_importances_)


@pytest.mark.parametrize(
    "name", ["RandomForestClassifier", "ExtraTreesClassifier", "RandomForestRegressor", "ExtraTreesRegressor"]
)
def test_loss_is_scikit_learn_s(name):
    X, y = awkward_table(9000)
    y = y if name.endswith("Regressor") else y > 0.5
    losses = []
    for library in (gpuforest, ensemble):
        model = getattr(library, name)(40, random_state=0, n_jobs=2).fit(X[:3000], y[:3000])
        predicted = model.predict(X[3000:]) if name.endswith("Regressor") else model.predict_proba(X[3000:])[:, 1]
        losses.append(np.mean((predicted - y[3000:]) ** 2))
    assert losses[0] < 1.05 * losses[1]


@pytest.mark.parametrize(
    "name", ["RandomForestClassifier", "ExtraTreesClassifier", "RandomForestRegressor", "ExtraTreesRegressor"]
)
def test_monotonic_constraints_hold_exactly(rng, name):
    X = rng.normal(size=(3000, 3))
    y = X[:, 0] + np.sin(5 * X[:, 0]) - X[:, 1] + X[:, 2] ** 2 + rng.normal(size=3000)
    y = y if name.endswith("Regressor") else y > 1
    model = getattr(gpuforest, name)(10, monotonic_cst=[1, -1, 0], random_state=0).fit(X, y)
    theirs = getattr(ensemble, name)(10, monotonic_cst=[1, -1, 0], random_state=0).fit(X, y)
    predict = model.predict if name.endswith("Regressor") else lambda X: model.predict_proba(X)[:, 1]
    for step in ([0.1, 0, 0], [0, -0.1, 0]):
        assert (predict(X + step) >= predict(X)).all()
    assert model.score(X, y) > theirs.score(X, y) - 0.05


def test_features_are_tried_evenly_and_trees_keep_to_their_own(rng):
    X, y = rng.normal(size=(300, 10)), rng.normal(size=300)
    forest = RandomForestRegressor(200, max_features=1, random_state=0).fit(X, y).forest_
    counts = np.bincount(forest.feature[forest.feature >= 0])
    assert counts.max() < 1.1 * counts.min()
    forest = RandomForestRegressor(40, max_features_per_tree=3, random_state=0).fit(X, y).forest_
    used = [frozenset(tree.feature) - {-1} for tree in forest]
    assert {len(features) for features in used} == {3} and len(set(used)) > 25


def test_ties_between_features_fall_evenly(rng):
    x = rng.normal(size=400)
    importances = (
        RandomForestRegressor(50, random_state=0).fit(np.c_[x, x, x], rng.normal(size=400)).feature_importances_
    )
    assert_allclose(importances, 1 / 3, atol=0.03)


def test_extra_trees_draw_between_values_not_ranks(rng):
    x = rng.exponential(size=2000) ** 2
    forest = ExtraTreesRegressor(400, max_depth=1, random_state=0).fit(x[:, None], x).forest_
    assert_allclose(np.quantile(forest.threshold[::3], [0.25, 0.5, 0.75]) / x.max(), [0.25, 0.5, 0.75], atol=0.08)


def test_a_leaf_limit_does_not_grow_the_whole_tree(rng, monkeypatch):
    from gpuforest.devices.cpu import CpuDevice

    tried, split = [], CpuDevice.split
    monkeypatch.setattr(CpuDevice, "split", lambda self, *args: tried.append(len(args[-1])) or split(self, *args))
    X = rng.normal(size=(20_000, 2))
    model = RandomForestClassifier(1, max_leaf_nodes=16, random_state=0).fit(
        X, X[:, 0] * X[:, 1] + rng.normal(size=20_000) > 0
    )
    assert len(model.forest_.leaf_rows) == 16 and sum(tried) < 100


def test_a_giant_count_does_not_stop_poisson_trees(device, rng):
    X = rng.uniform(size=(300, 1))
    y = np.r_[1e9, rng.poisson(1 + 20 * (X[1:, 0] > 0.5))]
    model = RandomForestRegressor(**ONE_EXACT_TREE, criterion="poisson", device=device).fit(X, y)
    assert np.median(np.abs(model.predict(X) - y)) < 0.5
