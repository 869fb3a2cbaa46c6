"""Forests that predict numbers."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils._param_validation import StrOptions

from ..devices import Device, to_host
from ..kernels.rules.layout import Array
from ..training.targets import Targets, number_targets
from .base import BaseForest


def _drop_single_output(values: Array) -> Array:
    return values[..., 0] if values.shape[-1] == 1 else values


@dataclass(eq=False, repr=False)
class ForestRegressor(RegressorMixin, BaseForest):
    _: KW_ONLY
    criterion: str = "squared_error"
    max_features: int | float | str | None = 1.0

    _oob_attribute = "oob_prediction_"
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseForest._parameter_constraints,
        "criterion": [StrOptions({"squared_error", "poisson"})],
    }

    def _targets(self, y: Any, n_rows: int, device: Device, known: list[np.ndarray] | None) -> Targets:
        return number_targets(y, n_rows, device)

    def _score_votes(self, votes: np.ndarray, targets: Targets) -> float:
        metric = self.oob_score if callable(self.oob_score) else r2_score
        return metric(_drop_single_output(targets.columns.T), _drop_single_output(votes))

    def _shape_oob(self, votes: Array, targets: Targets) -> Array:
        return _drop_single_output(votes)

    def predict(self, X: Any) -> Array:
        """The mean of the trees' predictions."""
        return _drop_single_output(self._votes(X))

    def predict_trees(self, X: Any) -> Array:
        """Each tree's own prediction: (n_rows, n_trees), or (n_rows, n_trees, n_outputs)."""
        return _drop_single_output(self._tree_answers(X, lambda values: values))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The coefficient of determination, R²."""
        return r2_score(to_host(y), to_host(self.predict(X)), sample_weight=to_host(sample_weight))


class RandomForestRegressor(ForestRegressor):
    """A random forest regressor, with scikit-learn's parameters and defaults. docs/api.md describes each.

    Its own are `device` ("auto", "cuda" or "cpu"), `max_features_per_tree` and `categorical_features`. The same
    data, parameters and `random_state` give the same forest on either device.
    """


@dataclass(eq=False, repr=False)
class ExtraTreesRegressor(ForestRegressor):
    """Like `RandomForestRegressor`, but each candidate feature gets one random cut, and each tree all rows."""

    _: KW_ONLY
    bootstrap: bool = False

    _random_cuts = True
