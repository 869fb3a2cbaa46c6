"""What classifiers and regressors share: fitting, and reading the fitted forest."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import MultiOutputMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from .. import voting
from ..devices import Device, choose_device, to_host
from ..devices.cpu import CpuDevice
from ..forest import Forest, join
from ..kernels.rules.layout import Array
from ..progress import tree_progress
from ..tables import Schema, Table, prediction_table, training_table
from ..training.batch import Grower
from ..training.encoding import encode_table
from ..training.fingerprint import with_targets
from ..training.plan import Plan, make_plan
from ..training.scheduler import grow_forest
from ..training.targets import Targets, check_weights
from .exports import ExportMixin
from .insight import InsightMixin
from .parameters import Parameters


class BaseForest(ExportMixin, InsightMixin, MultiOutputMixin, Parameters):
    """Fitted state is replaced all at once, so a fit that fails leaves the earlier model as it was."""

    _random_cuts: ClassVar[bool] = False
    _oob_attribute: ClassVar[str]

    schema_: Schema
    forest_: Forest
    device_: str
    n_features_in_: int
    n_outputs_: int
    _classes: list[np.ndarray]  # for each output; empty for a regressor
    _criterion: int
    _fingerprint: int
    _draws: list[voting.Draws]

    def _targets(self, y: Any, n_rows: int, device: Device, known: list[np.ndarray] | None) -> Targets:
        raise NotImplementedError

    def _voting_forest(self, forest: Forest, classes: list[np.ndarray]) -> Forest:
        return forest

    def _score_votes(self, votes: np.ndarray, targets: Targets) -> float:
        raise NotImplementedError

    def _shape_oob(self, votes: Array, targets: Targets) -> Array:
        raise NotImplementedError

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the forest.

        X is an array, sparse matrix, data frame or device array, and may hold NaN. It may also be a path to Parquet
        or CSV files; `y` and `sample_weight` then name columns.
        """
        self._check_parameters()
        device = choose_device(self.device, self.n_jobs)
        warm = self.warm_start and self.__sklearn_is_fitted__()
        numbers = self._new_trees(self.forest_.n_trees if warm else 0)
        table, y, sample_weight = self._training_input(X, y, sample_weight, warm)
        targets = self._targets(y, table.n_rows, device, self._classes if warm else None)
        seed = (
            self._draws[0].seed if warm else int(check_random_state(self.random_state).randint(2**63, dtype=np.int64))
        )
        weights = check_weights(sample_weight, table.n_rows)
        plan = make_plan(self.get_params(deep=False), self._random_cuts, seed, table.schema, targets, weights)
        if warm:
            self._check_warm_start(targets)
        self._replace_state(self._train(table, targets, plan, numbers, device))
        return self

    def _new_trees(self, n_kept: int) -> range:
        if self.n_estimators < n_kept:
            raise ValueError(
                f"n_estimators={self.n_estimators} must be at least the {n_kept} trees that warm_start keeps."
            )
        if self.n_estimators == n_kept:
            warnings.warn("Warm-start fitting without increasing n_estimators does not fit new trees.", stacklevel=3)
        return range(n_kept, self.n_estimators)

    def _training_input(self, X: Any, y: Any, sample_weight: Any, warm: bool) -> tuple[Table, Any, Any]:
        if isinstance(X, (str, os.PathLike)):
            from ..files import training_data

            data = training_data(X, y, weight=sample_weight, categorical_features=self.categorical_features)
            X, y, sample_weight = data.table, data.y, data.sample_weight
        if not warm:
            return training_table(X, self.categorical_features), y, sample_weight
        table = prediction_table(X, self.schema_, type(self).__name__)
        if table.schema != self.schema_:
            raise ValueError("warm_start needs files with the same columns and levels as before. Pass a data frame.")
        return table, y, sample_weight

    def _check_warm_start(self, targets: Targets) -> None:
        n_outputs, n_rows = targets.columns.shape
        if n_outputs != self.n_outputs_:
            raise ValueError(f"y has {n_outputs} outputs, but the trees that warm_start keeps have {self.n_outputs_}.")
        if self.oob_score and any(d.sampling.n_rows != n_rows or not d.sampling.n_draws for d in self._draws):
            raise ValueError("oob_score needs all trees bootstrapped from the same rows. Set oob_score=False.")

    def _train(self, table: Table, targets: Targets, plan: Plan, numbers: range, device: Device) -> dict[str, Any]:
        """The fitted attributes."""
        parts, draws = ([self.forest_], self._draws) if numbers.start else ([], [])
        coded = encode_table(table, plan.used, device)
        if numbers:
            with tree_progress(len(numbers), self.verbose) as progress:
                parts.append(grow_forest(Grower(plan, coded, device), numbers, progress))
            draws = [*draws, voting.Draws(plan.seed, numbers, plan.sampling)]
        forest = join([part.host for part in parts] if len(parts) > 1 else parts)
        state = self._describe(forest, table.schema, targets.classes, len(targets.columns))
        state |= {"device_": device.name, "_criterion": int(plan.limits.criterion), "_draws": draws}
        state["_fingerprint"] = with_targets(coded.encoding.checksum, targets)
        if self.oob_score:
            votes = voting.out_of_bag_votes(self._voting_forest(forest, targets.classes), coded, draws, device)
            state["oob_score_"] = self._score_out_of_bag(to_host(votes), targets)
            state[self._oob_attribute] = self._shape_oob(to_host(votes), targets)
        return state

    def _describe(self, forest: Forest, schema: Schema, classes: list[np.ndarray], n_outputs: int) -> dict[str, Any]:
        state = {"forest_": forest, "schema_": schema, "n_features_in_": len(schema.columns)}
        if schema.named:
            state["feature_names_in_"] = np.array(schema.names, object)
        return state | {"_classes": classes, "n_outputs_": n_outputs}

    def _replace_state(self, state: dict[str, Any]) -> None:
        stale = [name for name in vars(self) if name.endswith("_") and name not in state]
        vars(self).update(state, _cache={})
        for name in stale:
            delattr(self, name)

    def _score_out_of_bag(self, votes: np.ndarray, targets: Targets) -> float:
        scored = ~np.isnan(votes[:, 0])
        if not scored.all():
            message = (
                f"Some inputs do not have OOB scores: every tree drew {len(votes) - scored.sum():,} of the rows. "
                "They are NaN, and left out of oob_score_. More trees would cover them."
            )
            warnings.warn(message, stacklevel=4)
        if not scored.any():
            return np.nan
        return self._score_votes(votes[scored], Targets(to_host(targets.columns)[:, scored], targets.classes))

    def _cached(self, name: str, make: Callable[[], Any]) -> Any:
        """Something derived from the fitted forest: made on first use, and not pickled."""
        self._check_fitted()
        cache = vars(self)["_cache"]
        if name not in cache:
            cache[name] = make()
        return cache[name]

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return {**state, "_cache": {}} if "_cache" in state else state

    def __sklearn_is_fitted__(self) -> bool:
        return "forest_" in vars(self)

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _prediction_input(self, X: Any) -> tuple[Table, Device]:
        """A model that was trained on a GPU still predicts where there is none."""
        self._check_fitted()
        if isinstance(X, (str, os.PathLike)):
            from ..files import prediction_data

            X = prediction_data(X, self.schema_)
        table = prediction_table(X, self.schema_, type(self).__name__)
        return table, choose_device("cpu" if self.device == "cpu" else "auto", self.n_jobs)

    def _map_rows(self, X: Any, function: Callable[[Array, Device], Array], width: int) -> Array:
        table, device = self._prediction_input(X)
        return voting.map_chunks(lambda chunk: function(chunk, device), table, self.forest_.n_trees, width, device)

    def _votes(self, X: Any, then: Callable[[Array], Array] = lambda votes: votes) -> Array:
        """The trees' mean values for each row, or what `then` makes of each chunk of them."""
        self._check_fitted()
        forest = self._voting_forest(self.forest_, self._classes)
        return self._map_rows(X, lambda chunk, on: then(voting.mean_votes(forest, chunk, on)), forest.values.shape[1])

    def _tree_answers(self, X: Any, answers: Callable[[Array], Array]) -> Array:
        """(n_rows, n_trees, n_outputs), given what `answers` makes of the rows of the forest's values."""

        def answer(chunk: Array, device: Device) -> Array:
            values = self._cached(f"answers on {device.name}", lambda: answers(self.forest_.on(device).values))
            return voting.tree_values(self.forest_, chunk, device, values)

        self._check_fitted()
        return self._map_rows(X, answer, 4 * self.forest_.n_trees * self.n_outputs_)

    def apply(self, X: Any) -> Array:
        """The leaf that each row reaches in each tree, (n_rows, n_trees), as a depth-first node number."""
        self._check_fitted()
        forest = self.forest_
        return self._map_rows(
            X, lambda chunk, on: voting.find_leaves(forest, chunk, on).astype(np.intp), forest.n_trees
        )

    def decision_path(self, X: Any) -> tuple[Any, np.ndarray]:
        """A sparse (n_rows, n_nodes) indicator of the nodes that each row passes, and each tree's first column."""
        from ..kernels.cpu.trees import paths_to

        leaves, forest = to_host(self.apply(X)), self.forest_.host
        nodes, starts = paths_to(forest.nodes, forest.node_starts, leaves)
        shape = (len(leaves), len(forest.link))
        return sparse.csr_matrix((np.ones(len(nodes), np.intp), nodes, starts), shape), forest.node_starts.copy()

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of the fall in impurity, averaged over the trees."""

        def shares(tree: Forest) -> np.ndarray:
            largest = np.abs(tree.values).max(initial=0.0) if not self._classes else 1.0
            scaled = Forest(**{**tree.arrays(), "values": tree.values / (largest or 1.0)})  # squares stay finite
            splits = ~tree.is_leaf
            sums = np.bincount(tree.feature[splits], scaled.decreases(self._criterion)[splits], self.n_features_in_)
            return sums / (sums.sum() or 1.0)

        def average() -> np.ndarray:
            total = np.sum(list(CpuDevice(self.n_jobs).map(shares, self.forest_)), axis=0)
            return total / (total.sum() or 1.0)

        return self._cached("importances", average).copy()

    @property
    def estimators_samples_(self) -> list[np.ndarray]:
        """The rows that each tree drew, ascending, with repeats."""
        self._check_fitted()
        samples = []
        for seed, numbers, sampling in self._draws:
            rows = np.arange(sampling.n_rows, dtype=np.int32)
            for number in numbers:
                count = voting.draw_counter([voting.Draws(seed, range(number, number + 1), sampling)], CpuDevice(1))
                samples.append(np.repeat(rows, count(0, len(rows))[0]) if sampling.n_draws else rows)
        return samples
