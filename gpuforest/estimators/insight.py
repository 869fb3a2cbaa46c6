"""Ways to look inside a fitted forest. docs/explaining.md describes them."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.utils import Bunch, check_random_state

from ..devices import Device, array_module
from ..devices.cpu import CpuDevice
from ..insight import oob
from ..insight.explanation import Explanation, check_count, check_index, explain
from ..insight.impurity import impurity_importances
from ..insight.shap import Explainer
from ..insight.text import TreeText
from ..kernels.rules.layout import Array
from ..tables import Table
from ..tables.inputs import open_input
from ..training.fingerprint import fingerprint, renewed
from ..training.placement import or_on_host
from ..training.targets import check_weights

_NOT_TRAINING_DATA = (
    "X and y are not the data that this model was fitted on{}. Out-of-bag measures need the same rows in the same "
    "order. For other data use sklearn.inspection.permutation_importance, or the model's score."
)


def _in_columns(values: Array, positions: Sequence[int], n_columns: int) -> Array:
    """Values with an axis 1 for the features, laid out as the columns of an input. Its other columns get 0."""
    if positions == range(n_columns):
        return values
    xp = array_module(values)
    spread = xp.zeros((len(values), n_columns, *values.shape[2:]))
    spread[:, xp.asarray(positions)] = values
    return spread


class InsightMixin:
    @property
    def feature_importances_(self: Any) -> np.ndarray:
        """Each feature's share of the fall in impurity, averaged over the trees."""

        def measure() -> np.ndarray:
            return impurity_importances(self.forest_, self._criterion, not self._classes, CpuDevice(self.n_jobs))

        return self._cached("importances", measure).copy()

    def _explainer(self: Any) -> Explainer:
        self._check_fitted()
        forest = self._voting_forest(self.forest_, self._classes)
        return self._cached("explainer" if forest is self.forest_ else "hard explainer", lambda: Explainer.of(forest))

    def _feature_positions(self: Any, X: Any) -> tuple[Sequence[int], int]:
        """Where each feature is among the columns of X, and how many those are."""
        if isinstance(X, (str, os.PathLike, Table)):
            return range(self.n_features_in_), self.n_features_in_
        opened = open_input(X)
        return self.schema_.locate(opened.names, opened.shape[1], type(self).__name__), opened.shape[1]

    def shap_values(self: Any, X: Any) -> Any:
        """Exact path-dependent SHAP values: with `expected_value_` they sum to `predict` or `predict_proba`.

        The shape is that of X, with a last axis for a classifier's classes or a regressor's several outputs. A
        classifier with several outputs gives a list. The columns are those of X in its order, and 0 for any that is
        not a feature. For files they are the model's features.
        """
        table, device = self._prediction_input(X)
        positions, n_columns = self._feature_positions(X)
        self._check_answers(table, n_columns * self.forest_.values.shape[1])
        explainer, counts = self._explainer(), [len(known) for known in self._classes]
        outputs = or_on_host(lambda on: explainer.by_output(table, counts, on), device, self.n_jobs)
        outputs = [_in_columns(values, positions, n_columns) for values in outputs]
        if not counts:
            return outputs[0] if self.n_outputs_ > 1 else outputs[0][..., 0]
        return outputs if self.n_outputs_ > 1 else outputs[0]

    @property
    def expected_value_(self: Any) -> Any:
        """The mean answer over the training rows, from which SHAP values start. Shaped like one row's answer."""
        expected = self._explainer().expected.copy()
        if len(self._classes) > 1:
            return np.split(expected, np.cumsum([len(known) for known in self._classes])[:-1])
        return expected if self._classes or self.n_outputs_ > 1 else float(expected[0])

    def explain(self, row: Any, *, label: Any = None, output: int = 0) -> Explanation:
        """The votes on one row, the features that moved its answer, and its path through any tree.

        `row` is a table of one row, a vector, a pandas Series or a dict. `label` picks the class whose probability
        is explained; by default it is the predicted one.
        """
        return explain(self, row, label, output)

    def tree_text(self: Any, tree: int = 0, *, max_depth: int | None = None) -> str:
        """One tree as indented rules."""
        self._check_fitted()
        if max_depth is not None:
            check_count(max_depth, "max_depth")
        chosen = self.forest_.tree(check_index(tree, self.forest_.n_trees, "tree"))
        return TreeText(chosen, self.schema_, self._classes).whole(max_depth)

    def oob_permutation_importance(
        self: Any, X: Any, y: Any, *, sample_weight: Any = None, random_state: Any = None
    ) -> Bunch:
        """How much worse each tree scores on its out-of-bag rows when a feature's values are mixed among them.

        X and y must be the training data. As from scikit-learn's `permutation_importance`, the result has
        `importances_mean`, `importances_std` and `importances`, which here has a column for each tree. The unit is
        accuracy or R². Without a `random_state`, the mixing follows from the model's own seed.
        """
        data, device = self._training_data(X, y, sample_weight)
        seed = data.draws[0].seed ^ 1 if random_state is None else check_random_state(random_state).randint(2**31)
        return or_on_host(lambda on: oob.permutation_importance(data, seed, on), device, self.n_jobs)

    def oob_error_curve(self: Any, X: Any, y: Any, *, sample_weight: Any = None) -> np.ndarray:
        """The out-of-bag error of the first 1, 2, ... trees: the share misclassified, or the mean squared error.

        X and y must be the training data. Rows count by `sample_weight`, and not at all if the fit gave them none.
        """
        data, device = self._training_data(X, y, sample_weight)
        return or_on_host(lambda on: oob.error_curve(data, on), device, self.n_jobs)

    def _training_data(self: Any, X: Any, y: Any, sample_weight: Any) -> tuple[oob.Training, Device]:
        """Refuses any other data: trees would be scored on rows that they had learned."""
        self._check_fitted()
        if not all(draws.sampling.n_draws for draws in self._draws):
            raise ValueError("Without a bootstrap no row is out of bag. Fit with bootstrap=True.")
        X, y, sample_weight = self._labelled(X, y, sample_weight)
        table, device = self._prediction_input(X)
        if sizes := {draws.sampling.n_rows for draws in self._draws} - {table.n_rows}:
            raise ValueError(_NOT_TRAINING_DATA.format(f": X has {table.n_rows:,} rows, not {sizes.pop():,}"))
        targets = self._targets(y, table.n_rows, host := CpuDevice(1), None)
        same_classes = [known.tolist() for known in targets.classes] == [known.tolist() for known in self._classes]
        with device.selected():
            saved = renewed(vars(self).get("_fingerprint"), table, targets, host)
            if not same_classes or fingerprint(table, targets, host) != saved:
                raise ValueError(_NOT_TRAINING_DATA.format(""))
        targets = targets._replace(weights=check_weights(sample_weight, table.n_rows))
        return oob.Training(self._voting_forest(self.forest_, self._classes), self._draws, table, targets), device
