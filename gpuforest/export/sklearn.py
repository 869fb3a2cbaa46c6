"""scikit-learn's own trees and forests. They compare float32 input with our float64 thresholds, just as we do."""

from __future__ import annotations

import copy
import functools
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
from ..tables import Schema
from ..training.plan import feature_directions
from .common import LEVEL_KINDS, padded, voting_forest
from .encoder import MAX_CODES, level_encoder

HAS_CATEGORIES = "left_cat_bitset" in NODE_DTYPE.names  # from scikit-learn 1.10
_LEAF, _THRESHOLD, _SET_OF_LEVELS = -1, 0, 1  # its kinds of split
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


def _add_level_sets(nodes: np.ndarray, tree: Forest, n_levels: np.ndarray) -> None:
    """Turn each cut of a category's ranks into the set of levels that go left. The unseen level follows the others."""
    nodes["split_kind"] = np.where(tree.is_leaf, _LEAF, _THRESHOLD)
    for feature in np.flatnonzero(n_levels):
        splits = np.flatnonzero(tree.feature == feature)
        ranks = tree.ranks[0, tree.category_starts[feature] :][: min(n_levels[feature] + 1, MAX_CODES)]
        left = np.zeros((len(splits), MAX_CODES), bool)
        left[:, : len(ranks)] = ranks <= tree.threshold[splits, None]
        nodes["left_cat_bitset"][splits] = np.packbits(left, axis=1, bitorder="little").view("<u4")
        nodes["split_kind"][splits], nodes["threshold"][splits] = _SET_OF_LEVELS, -np.inf


def _check_categories(schema: Schema) -> None:
    for column in (column for column in schema.columns if column.kind in LEVEL_KINDS):
        if column.kind == "category" and len(column.levels) > MAX_CODES:
            cause = f"has {len(column.levels):,} levels, and they hold at most {MAX_CODES}. Use"
        elif not HAS_CATEGORIES:
            cause = f"is a category, which they hold only from version 1.10, not {sklearn.__version__}. Upgrade, use"
        else:
            continue
        raise NotExpressibleError(
            f"scikit-learn's trees cannot express this model: column {column.name!r} {cause} to_onnx() or "
            "to_treelite(), or fit on integer codes with categorical_features=None."
        )


def _category_attributes(mask: np.ndarray | None, encoder: Any) -> dict[str, Any]:
    """What scikit-learn's forests and trees know of their categories. With no `encoder`, X must hold codes."""
    return {"categorical_features": mask, "is_categorical_": mask, "_preprocessor": encoder} if HAS_CATEGORIES else {}


def _empty_forest(model: Any) -> Any:
    """scikit-learn's estimator of the same name, with the parameters that both have."""
    _check_categories(model.schema_)
    forest = getattr(sklearn.ensemble, ordinary_class(model).__name__)()
    parameters = {name: getattr(model, name) for name in forest.get_params() if hasattr(model, name)}
    if hasattr(model.monotonic_cst, "keys"):  # scikit-learn's forests take constraints only by position
        parameters["monotonic_cst"] = feature_directions(model.monotonic_cst, model.schema_)
    return forest.set_params(**parameters)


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
        self._schema, self._n_levels = model.schema_, model.schema_.n_levels
        self._is_categorical = model.is_categorical_
        self._built: dict[int, Any] = {}

    @functools.cached_property
    def encoder(self) -> Any:
        return level_encoder(self._schema)

    def __len__(self) -> int:
        return self._forest.n_trees

    def __repr__(self) -> str:
        return f"<{len(self)} trees, each a {type(self.template).__name__}>"

    def __getitem__(self, index: Any) -> Any:
        number = range(len(self))[index]
        if isinstance(number, range):
            return [self[i] for i in number]
        if number not in self._built:
            self._built[number] = self.build(number, self.encoder)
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
        shape = [self._n_features, np.array(self._n_classes or [1] * self._n_outputs, np.intp), self._n_outputs]
        if HAS_CATEGORIES:
            _add_level_sets(nodes, tree, self._n_levels)
            shape.append(np.where(self._n_levels > 0, self._n_levels, -1).astype(np.intp))
        structure = Tree(*shape)
        depth, values = int(trees.node_depths(tree.nodes).max()), padded(values, self._n_classes)
        structure.__setstate__({"max_depth": depth, "node_count": len(nodes), "nodes": nodes, "values": values})
        return structure

    def build(self, number: int, encoder: Any) -> Any:
        """As in scikit-learn's forests, a tree's classes are indices into the forest's."""
        estimator = copy.copy(self.template)
        vars(estimator).update(_category_attributes(self._is_categorical, encoder), tree_=self._structure(number))
        estimator.n_features_in_, estimator.n_outputs_ = self._n_features, self._n_outputs
        if self._n_classes:
            classes, counts = [np.arange(float(n)) for n in self._n_classes], np.array(self._n_classes, np.intp)
            estimator.classes_, estimator.n_classes_ = (classes, counts) if len(counts) > 1 else (classes[0], counts[0])
        return estimator


def to_sklearn(model: Any) -> Any:
    """The forest encodes X once, so its trees get no encoder."""
    model._check_fitted()
    forest, estimators, state = _empty_forest(model), Estimators(model), vars(model)
    vars(forest).update(_category_attributes(model.is_categorical_, estimators.encoder))
    vars(forest).update(copy.deepcopy({name: state[name] for name in (*_FITTED, *_OUT_OF_BAG) if name in state}))
    forest.estimator_ = forest.estimator
    forest.estimators_ = [estimators.build(number, None) for number in range(len(estimators))]
    return forest
