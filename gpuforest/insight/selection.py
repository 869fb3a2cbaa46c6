"""Feature selection against shuffled copies, after Boruta (Kursa and Rudnicki, 2010)."""

from __future__ import annotations

from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval
from sklearn.utils.validation import check_is_fitted

from ..devices import array_module
from ..estimators import BaseForest
from ..estimators.frames import labelled_rows
from ..tables import ArrayTable, Schema, Table, training_table
from ..tables.inputs import open_input
from ..training.plan import feature_directions
from ..voting import stack
from ..warn import warn


def _with_copies(table: Table) -> ArrayTable:
    """The table's columns, and then the same again."""
    chunks = table.chunks(max(2**20 // len(table.schema.columns), 1))
    array = stack((array_module(chunk).concatenate([chunk, chunk], axis=1) for chunk in chunks), table.n_rows)
    return ArrayTable(array, Schema(table.schema.columns * 2, named=False))


class ShadowSelector(MetaEstimatorMixin, SelectorMixin, BaseEstimator):
    """Keeps the features that matter more than any shuffled copy of a feature ever does.

    Each of `n_rounds` rounds adds a freshly shuffled copy of every column, fits a clone of `estimator`, which is any
    gpuforest forest, and measures out-of-bag permutation importances. `importances_` is each feature's mean over the
    rounds, and `threshold_` the highest importance that any copy reached in any round.
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "estimator": [BaseForest],
        "n_rounds": [Interval(Integral, 1, None, closed="left")],
        "random_state": ["random_state"],
    }

    def __init__(self, estimator: BaseForest, *, n_rounds: int = 10, random_state: Any = None) -> None:
        self.estimator, self.n_rounds, self.random_state = estimator, n_rounds, random_state

    def _forest(self) -> Any:
        forest = clone(self.estimator).set_params(bootstrap=True, oob_score=False, warm_start=False)
        return forest.set_params(quantiles=False) if hasattr(forest, "quantiles") else forest

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Without a `random_state` of its own, the selector uses its estimator's."""
        self._validate_params()
        forest = self._forest()
        X, y, sample_weight = labelled_rows(X, y, sample_weight)
        table, rounds = training_table(X, forest.categorical_features), []
        if forest.monotonic_cst is not None:
            forest.set_params(monotonic_cst=np.tile(feature_directions(forest.monotonic_cst, table.schema), 2))
        random = check_random_state(forest.random_state if self.random_state is None else self.random_state)
        both, n_features = _with_copies(table), len(table.schema.columns)
        for _ in range(self.n_rounds):
            order = array_module(both.array).asarray(random.permutation(table.n_rows))
            both.array[:, n_features:] = both.array[order, :n_features]
            forest.set_params(random_state=random.randint(2**31)).fit(both, y, sample_weight)
            rounds.append(forest.oob_permutation_importance(both, y, sample_weight=sample_weight).importances_mean)
        real, copies = np.split(np.array(rounds), 2, axis=1)
        self.importances_, self.threshold_ = real.mean(axis=0), max(float(copies.max()), 0.0)
        self.schema_, self.n_features_in_ = table.schema, n_features
        self.__dict__.pop("feature_names_in_", None)
        if table.schema.named:
            self.feature_names_in_ = np.array(table.schema.names, object)
        return self

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return self.importances_ > self.threshold_

    def transform(self, X: Any) -> Any:
        """The kept columns, as they are: a frame stays a frame, and a CuPy array stays on the GPU."""
        kept, opened = self.get_support(indices=True), open_input(X)
        kept = np.array(self.schema_.locate(opened.names, opened.shape[1], type(self).__name__))[kept]
        if len(kept) == 0:
            warn("No features were selected: none matters more than shuffled data.")
        return opened.select(kept.tolist())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
