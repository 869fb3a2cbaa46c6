"""An estimator's parameters, resolved against the data."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from ..kernels.rules.layout import ENTROPY, POISSON, SQUARES, Array, Limits, Sampling
from ..kernels.rules.random import derive
from ..tables import Schema
from .sampling import MAX_ROWS, has_whole_weights, make_sampling
from .targets import Targets, kernel_targets, with_class_weights

MAX_CLASSES = 2**16
CRITERIA = {
    "gini": SQUARES,
    "squared_error": SQUARES,
    "friedman_mse": SQUARES,  # it chooses the same splits
    "entropy": ENTROPY,
    "log_loss": ENTROPY,
    "poisson": POISSON,
}


@dataclasses.dataclass(frozen=True)
class Plan:
    """With the codes, all that decides what tree number i will be. Only `targets` may be on a GPU."""

    seed: int
    limits: Limits
    sampling: Sampling
    targets: Array  # (n_targets, n_rows), as in Entries
    target_scale: float
    n_classes: tuple[int, ...]  # for each output; empty for a regressor
    used: np.ndarray | None  # the rows of positive weight, unless all are
    total_weight: float  # of a tree's rows; a weighted bootstrap has its own for each tree
    balance_trees: bool  # class_weight="balanced_subsample"
    n_levels: np.ndarray  # as in Schema
    directions: np.ndarray
    features_per_tree: int
    max_leaves: int | None
    min_weight_fraction: float
    min_decrease: float  # for each unit of a tree's weight, in the units of `targets`
    ccp_cost: float  # for each unit of a tree's weight, in the units of the forest's values

    @property
    def entries_per_tree(self) -> int:
        """At most."""
        return min(self.sampling.n_rows, self.sampling.n_draws or self.sampling.n_rows)

    @property
    def category_starts(self) -> np.ndarray:
        return category_starts(self.n_levels)


def category_starts(n_levels: np.ndarray) -> np.ndarray:
    """As in `Features`. Each category has a rank for its unseen level too."""
    sizes = np.where(n_levels > 0, n_levels + 1, 0)
    return np.where(sizes > 0, np.cumsum(sizes) - sizes, -1).astype(np.int32)


def tree_keys(seed: int, numbers: range) -> np.ndarray:
    return derive(derive(np.uint64(0), np.array([seed], np.uint64)), np.array(numbers, np.uint64))


def _count(value: Any, whole: int, rounding: Any = math.ceil) -> int:
    """A parameter that is a number of things, or a fraction of them."""
    return min(int(value), MAX_ROWS) if isinstance(value, Integral) else max(rounding(value * whole), 1)


def _count_features(value: Any, n_features: int) -> int:
    if value is None:
        return n_features
    if isinstance(value, str):
        return max(int(math.sqrt(n_features) if value == "sqrt" else math.log2(n_features)), 1)
    return min(_count(value, n_features, int), n_features)


def _by_position(constraints: Any, schema: Schema) -> Any:
    """Constraints as a sequence. A dict or a Series gives them by the columns' names, or else by their positions."""
    if not hasattr(constraints, "keys"):
        return constraints
    keys, positions = list(constraints.keys()), {name: j for j, name in enumerate(schema.names)}
    if all(str(key) in positions for key in keys):
        features = [positions[str(key)] for key in keys]
    elif not isinstance(constraints, Mapping) and keys == list(range(len(keys))):  # a Series without labels
        return constraints
    elif all(isinstance(key, Integral) and 0 <= int(key) < len(positions) for key in keys):
        features = keys
    else:
        unknown = next(key for key in keys if str(key) not in positions)
        cure = f"Its features are {schema.names[:30]}." if schema.named else "Pass X as a frame, or give positions."
        raise ValueError(f"monotonic_cst names {unknown!r}, which is not a feature of X. {cure}")
    signs = dict(zip(features, (sign for _, sign in constraints.items()), strict=True))
    if len(signs) < len(keys):
        raise ValueError("monotonic_cst names a feature twice. Give each feature one constraint.")
    return [signs.get(feature, 0) for feature in range(len(positions))]


def feature_directions(constraints: Any, schema: Schema) -> np.ndarray:
    """`monotonic_cst` as -1, 0 or 1 for each feature."""
    n_features = len(schema.columns)
    if constraints is None:
        return np.zeros(n_features, np.int32)
    directions = np.asarray(_by_position(constraints, schema))
    if directions.shape != (n_features,):
        raise ValueError(f"monotonic_cst has shape {directions.shape} but the input data X has {n_features} features.")
    for wrong in (sign for sign in directions.tolist() if sign not in (-1, 0, 1)):
        raise ValueError(f"monotonic_cst must be None or an array-like of -1, 0 or 1, but got {wrong!r}.")
    for feature in np.flatnonzero(directions * schema.n_levels):
        raise ValueError(
            f"Column {schema.names[feature]!r} is a category, which has no order: set its monotonic_cst to 0."
        )
    return directions.astype(np.int32)


def _directions(params: dict[str, Any], schema: Schema, targets: Targets) -> np.ndarray:
    if params["monotonic_cst"] is not None:
        if len(targets.columns) > 1:
            raise ValueError("Monotonicity constraints are not supported with multiple outputs.")
        if targets.classes and len(targets.classes[0]) > 2:
            raise ValueError("Monotonicity constraints are not supported with multiclass classification.")
    directions = feature_directions(params["monotonic_cst"], schema)
    if params.get("quantiles") and directions.any():
        raise ValueError(
            "quantiles=True cannot keep monotonic_cst: quantiles come from the targets in the leaves, which obey no "
            "constraint. Fit one forest with the constraints, and another with quantiles=True."
        )
    return directions


def _check(params: dict[str, Any], targets: Targets, weights: np.ndarray | None) -> None:
    n_rows, n_classes = targets.columns.shape[1], sum(map(len, targets.classes))
    if n_rows > MAX_ROWS:
        raise ValueError(f"X has {n_rows:,} rows; the limit is {MAX_ROWS:,}. Train on a sample of them.")
    if n_classes > MAX_CLASSES:
        raise ValueError(f"y has {n_classes:,} classes; the limit is {MAX_CLASSES:,}. Is this a regression target?")
    if weights is not None and not weights.any():
        raise ValueError("Sample weights must contain at least one non-zero number; all weights are zero.")
    if params["criterion"] == "poisson":
        if targets.columns.min() < 0:
            raise ValueError("Some value(s) of y are negative which is not allowed for Poisson regression.")
        if targets.columns.max() == 0:
            raise ValueError("Sum of y is not strictly positive which is necessary for Poisson regression.")


def _impurity_unit(criterion: str, targets: Targets) -> float:
    """Kernels sum over outputs and use natural logarithms; scikit-learn averages, and counts entropy in bits."""
    return len(targets.columns) * (math.log(2) if CRITERIA[criterion] == ENTROPY else 1.0)


def make_plan(
    params: dict[str, Any], random_cuts: bool, seed: int, schema: Schema, targets: Targets, weights: np.ndarray | None
) -> Plan:
    n_rows, criterion, bootstrap = targets.columns.shape[1], CRITERIA[params["criterion"]], bool(params["bootstrap"])
    class_weight = params.get("class_weight")
    balance_trees = bootstrap and isinstance(class_weight, str) and class_weight == "balanced_subsample"
    if class_weight is not None and not balance_trees:
        weights = with_class_weights(weights, targets, class_weight)
    _check(params, targets, weights)
    sampling = make_sampling(n_rows, bootstrap, params["max_samples"], weights)
    channels, scale = kernel_targets(targets, two_classes_as_one=criterion == SQUARES)
    directions = _directions(params, schema, targets)
    features_per_tree = _count_features(params["max_features_per_tree"], len(schema.columns))
    min_leaf = _count(params["min_samples_leaf"], n_rows)
    limits = Limits(
        criterion=np.int32(criterion),
        n_channels=np.int32(len(targets.classes[0]) if channels.dtype == np.int32 else len(channels)),
        max_features=np.int32(_count_features(params["max_features"], features_per_tree)),
        max_depth=np.int32(_count(params["max_depth"] or MAX_ROWS, 1)),
        min_split=np.int32(min(max(_count(params["min_samples_split"], n_rows), 2 * min_leaf), MAX_ROWS)),
        min_leaf=np.int32(min_leaf),
        whole_weights=has_whole_weights(sampling) and not balance_trees,
        random_cuts=random_cuts,
        monotonic=bool(directions.any()),
    )
    unit = _impurity_unit(params["criterion"], targets)
    min_decrease = params["min_impurity_decrease"] * unit / scale / (scale if criterion == SQUARES else 1.0)
    if channels.dtype == np.float32 and len(channels) == 1:  # one channel stands for two classes
        min_decrease /= 2
    return Plan(
        seed=seed,
        limits=limits,
        sampling=sampling,
        targets=channels,
        target_scale=scale,
        n_classes=tuple(map(len, targets.classes)),
        used=None if weights is None or weights.all() else weights > 0,
        total_weight=float(
            sampling.n_draws or (sampling.weights.sum(dtype=float) if len(sampling.weights) else n_rows)
        ),
        balance_trees=balance_trees,
        n_levels=schema.n_levels,
        directions=directions,
        features_per_tree=features_per_tree,
        max_leaves=params["max_leaf_nodes"],
        min_weight_fraction=params["min_weight_fraction_leaf"],
        min_decrease=min_decrease * (1 - 1e-6),  # gains are float32: one that equals the limit must pass
        ccp_cost=params["ccp_alpha"] * unit,
    )
