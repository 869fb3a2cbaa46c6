"""Forests that predict numbers."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils._param_validation import StrOptions

from ..devices import Device, to_host
from ..insight.quantiles import check_levels, collect, find_quantiles, merge
from ..kernels.rules.layout import Array
from ..training.placement import or_on_host
from ..training.scheduler import LocalTrainer
from ..training.targets import Targets, number_targets
from .base import BaseForest
from .metrics import apply_metric, r2_score


def _drop_single_output(values: Array) -> Array:
    return values[..., 0] if values.shape[-1] == 1 else values


def _keep_targets(forest: Any, draws: Any, trainer: LocalTrainer) -> Any:
    rows = (trainer.coded, to_host(trainer.targets.columns), draws)
    return or_on_host(lambda on: collect(forest, *rows, on), trainer.device, trainer.n_jobs)


@dataclass(eq=False, repr=False)
class ForestRegressor(RegressorMixin, BaseForest):
    _: KW_ONLY
    criterion: str = "squared_error"
    max_features: int | float | str | None = 1.0
    quantiles: bool = False

    _oob_attribute = "oob_prediction_"
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseForest._parameter_constraints,
        "criterion": [StrOptions({"squared_error", "friedman_mse", "poisson"})],
        "quantiles": ["boolean"],
    }

    def _targets(self, y: Any, n_rows: int, device: Device, known: list[np.ndarray] | None) -> Targets:
        return number_targets(y, n_rows, device)

    def _train(self, trainer: Any, numbers: range, saved: Any) -> dict[str, Any]:
        data = vars(self).get("_quantile_data") if numbers.start and self.quantiles else None
        if self.quantiles and numbers.start and data is None:
            raise ValueError("warm_start cannot add quantiles to trees grown without them. Fit with warm_start=False.")
        state = super()._train(trainer, numbers, saved)
        if self.quantiles and numbers:
            new_trees = state["forest_"].part(numbers.start, numbers.stop) if numbers.start else state["forest_"]
            added = trainer.apply(partial(_keep_targets, new_trees, state["_draws"][-1]))
            data = added if data is None else merge(data, added)
        return state | {"_quantile_data": data}

    def _score_votes(self, votes: np.ndarray, scored: np.ndarray, targets: Targets) -> float:
        metric = self.oob_score if callable(self.oob_score) else r2_score
        truth, guess = _drop_single_output(targets.columns.T), _drop_single_output(votes[scored])
        return apply_metric(metric, truth, guess, targets.weights)

    def _shape_oob(self, votes: Array, targets: Targets) -> Array:
        return _drop_single_output(votes)

    def predict(self, X: Any) -> Array:
        """The mean of the trees' predictions."""
        return _drop_single_output(self._votes(X))

    def predict_trees(self, X: Any) -> Array:
        """Each tree's own prediction: (n_rows, n_trees), or (n_rows, n_trees, n_outputs)."""
        return _drop_single_output(self._tree_answers(X, lambda values: values))

    def predict_quantiles(self, X: Any, quantiles: Any) -> Array:
        """Quantiles of the target given each row: (n_rows, n_quantiles), or (n_rows, n_outputs, n_quantiles).

        Needs `quantiles=True` in the fit. `[0.05, 0.95]` gives a 90% interval; a single number drops the last axis.
        """
        self._check_fitted()
        levels, forest, data = check_levels(quantiles), self.forest_, vars(self).get("_quantile_data")
        if data is None:
            raise ValueError("This model keeps no targets in its leaves. Fit it with quantiles=True.")

        def find(chunk: Array, device: Device) -> Array:
            placed = self._cached(f"quantiles on {device.place}", lambda: {k: device.put(v) for k, v in data.items()})
            return find_quantiles(forest, placed, chunk, levels.ravel(), device)

        n_answers = levels.size * self.n_outputs_
        found = self._map_rows(X, find, forest.n_trees + n_answers, n_answers)
        return found.reshape(len(found), *[self.n_outputs_] * (self.n_outputs_ > 1), *levels.shape)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The coefficient of determination, R²."""
        X, y, sample_weight = self._labelled(X, y, sample_weight)
        return r2_score(to_host(y), to_host(self.predict(X)), sample_weight=to_host(sample_weight))


class RandomForestRegressor(ForestRegressor):
    """A random forest regressor, with scikit-learn's parameters and defaults. docs/api.md describes each.

    Its own are `device` ("auto", "cpu", "cuda", "cuda:1" or "cuda:all"), `quantiles`, `max_features_per_tree` and
    `categorical_features`. The same data, parameters and `random_state` give the same forest on every device.
    """


@dataclass(eq=False, repr=False)
class ExtraTreesRegressor(ForestRegressor):
    """Like `RandomForestRegressor`, but each candidate feature gets one random cut, and each tree all rows."""

    _: KW_ONLY
    bootstrap: bool = False

    _random_cuts = True
