"""scikit-learn's own trees and forests. They compare float32 input with our float64 thresholds, just as we do."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import sklearn.ensemble
from scipy import special
from sklearn.tree._tree import NODE_DTYPE, TREE_LEAF, TREE_UNDEFINED, Tree

from ..forest import Forest
from ..kernels.cpu import trees
from ..kernels.rules.layout import ENTROPY, POISSON
from ..storage.model import ordinary_class
from .common import padded, voting_forest

_FITTED = ("n_features_in_", "feature_names_in_", "n_outputs_", "classes_", "n_classes_")
_OUT_OF_BAG = ("oob_score_", "oob_prediction_", "oob_decision_function_")


class NotExpressibleError(ValueError, AttributeError):
    """scikit-learn has no trees like these. As an AttributeError, it makes `hasattr(model, "estimators_")` false."""


def _class_impurity(shares: np.ndarray, criterion: int) -> np.ndarray:
    """Summed over outputs, as the next function's is."""
    return (special.entr(shares) / np.log(2) if criterion == ENTROPY else shares * (1 - shares)).sum(axis=1)


def _number_impurity(tree: Forest, weights: np.ndarray, criterion: int) -> np.ndarray:
    """A node's error is what is left in its leaves, and what the splits below it took away."""
    errors = tree.decreases(criterion)
    in_leaves = np.square(tree.leaf_deviation, dtype=np.float64) * tree.values.shape[1]
    if criterion == POISSON:  # leaves record only their variance, which gives half the deviance to second order
        means = tree.leaf_values().mean(axis=1)
        in_leaves /= np.where(means > 0, 2 * means, np.inf)
    errors[tree.is_leaf] = in_leaves * tree.leaf_weight
    trees.sum_up(tree.nodes, errors[:, None])
    return errors / weights


def _node_records(tree: Forest) -> np.ndarray:
    """Without the impurities."""
    nodes, numbers, is_leaf = np.zeros(len(tree.link), NODE_DTYPE), np.arange(len(tree.link)), tree.is_leaf
    nodes["left_child"] = np.where(is_leaf, TREE_LEAF, numbers + 1)
    nodes["right_child"] = np.where(is_leaf, TREE_LEAF, numbers + tree.link)
    nodes["feature"] = np.where(is_leaf, TREE_UNDEFINED, tree.feature)
    nodes["threshold"] = np.where(is_leaf, TREE_UNDEFINED, tree.threshold)
    nodes["missing_go_to_left"] = tree.missing_left
    nodes["n_node_samples"] = tree.node_sums(tree.leaf_rows)
    nodes["weighted_n_node_samples"] = tree.node_sums(tree.leaf_weight)
    return nodes


def _empty_forest(model: Any) -> Any:
    """scikit-learn's estimator of the same name, with the parameters that both have."""
    if categories := [name for name, kind, _ in model.schema_.columns if kind == "category"]:
        raise NotExpressibleError(
            f"scikit-learn's trees cannot express this model: column {categories[0]!r} is a category, which is split "
            "by sets of levels, and they have only thresholds. Use to_onnx() or to_treelite(), or fit on integer "
            "codes with categorical_features=None."
        )
    forest = getattr(sklearn.ensemble, ordinary_class(model).__name__)()
    return forest.set_params(**{name: getattr(model, name) for name in forest.get_params()})


class Estimators(Sequence[Any]):
    """A forest's trees as scikit-learn estimators. Each is built when it is first asked for."""

    def __init__(self, model: Any) -> None:
        forest = _empty_forest(model)
        self.template = forest.estimator.set_params(
            **{name: getattr(forest, name) for name in forest.estimator_params if name != "random_state"}
        )
        self._forest, self._voters, self._criterion = model.forest_.host, voting_forest(model), model._criterion
        self._n_features, self._n_outputs = model.n_features_in_, model.n_outputs_
        self._n_classes = [len(known) for known in model._classes]
        self._built: dict[int, Any] = {}

    def __len__(self) -> int:
        return self._forest.n_trees

    def __repr__(self) -> str:
        return f"<{len(self)} trees, each a {type(self.template).__name__}>"

    def __getitem__(self, index: Any) -> Any:
        number = range(len(self))[index]
        if isinstance(number, range):
            return [self[i] for i in number]
        if number not in self._built:
            self._built[number] = self._estimator(number)
        return self._built[number]

    def _structure(self, number: int) -> Tree:
        tree = self._forest.tree(number)
        nodes, values = _node_records(tree), tree.node_values()
        if self._n_classes:
            impurity = _class_impurity(values, self._criterion)
        else:
            impurity = _number_impurity(tree, nodes["weighted_n_node_samples"].copy(), self._criterion)
        nodes["impurity"] = impurity / self._n_outputs
        if self._voters is not self._forest:
            values = self._voters.tree(number).node_values()
        structure = Tree(self._n_features, np.array(self._n_classes or [1] * self._n_outputs, np.intp), self._n_outputs)
        depth, values = int(trees.node_depths(tree.nodes).max()), padded(values, self._n_classes)
        structure.__setstate__({"max_depth": depth, "node_count": len(nodes), "nodes": nodes, "values": values})
        return structure

    def _estimator(self, number: int) -> Any:
        """As in scikit-learn's forests, a tree's classes are indices into the forest's."""
        estimator = copy.copy(self.template)
        estimator.tree_ = self._structure(number)
        estimator.n_features_in_, estimator.n_outputs_ = self._n_features, self._n_outputs
        if self._n_classes:
            classes, counts = [np.arange(float(n)) for n in self._n_classes], np.array(self._n_classes, np.intp)
            estimator.classes_, estimator.n_classes_ = (classes, counts) if len(counts) > 1 else (classes[0], counts[0])
        return estimator


def to_sklearn(model: Any) -> Any:
    model._check_fitted()
    forest, state = _empty_forest(model), vars(model)
    vars(forest).update(copy.deepcopy({name: state[name] for name in (*_FITTED, *_OUT_OF_BAG) if name in state}))
    forest.estimator_, forest.estimators_ = forest.estimator, list(Estimators(model))
    return forest
