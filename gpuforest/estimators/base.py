"""What classifiers and regressors share: fitting, and reading the fitted forest."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import MultiOutputMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from .. import voting
from ..devices import Device, choose_device, on_gpu, to_host
from ..devices.choice import choose_for_prediction
from ..devices.cpu import CpuDevice
from ..forest import Forest, join
from ..kernels.rules.layout import Array
from ..progress import tree_progress
from ..tables import Schema, Table, prediction_table, training_table
from ..tables.location import gpu_holding
from ..training import memory, placement
from ..training.fingerprint import renewed
from ..training.plan import Plan, make_plan
from ..training.scheduler import Harvest, LocalTrainer, Trainer
from ..training.targets import Targets, check_weights
from ..warn import warn
from .exports import ExportMixin
from .frames import labelled_rows
from .insight import InsightMixin
from .parameters import Parameters
from .warm import rerank, with_levels_of

if TYPE_CHECKING:
    from ..training.checkpoint import Checkpoint

_FEW_VOTES = 4096  # pairs of row and tree, which the CPU answers in about the time of a trip to the GPU


def _warn_of_unscored(votes: np.ndarray) -> None:
    if n_unscored := np.count_nonzero(np.isnan(votes[:, 0])):
        message = (
            f"Some inputs do not have OOB scores: every tree drew {n_unscored:,} of the rows. "
            "They are NaN, and left out of oob_score_. More trees would cover them."
        )
        warn(message)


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

    def _score_votes(self, votes: np.ndarray, scored: np.ndarray, targets: Targets) -> float:
        """`targets` are those of the rows that the mask `scored` picks from the votes."""
        raise NotImplementedError

    def _shape_oob(self, votes: Array, targets: Targets) -> Array:
        raise NotImplementedError

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, checkpoint: Any = None) -> Self:
        """Grow the forest.

        X is an array, sparse matrix, data frame or device array, and may hold NaN. It may also be a path to Parquet
        or CSV files. For those, and for a frame, `y` and `sample_weight` may name columns. `checkpoint` names a folder
        that keeps finished trees, from which the same call goes on after an interruption.
        """
        self._check_parameters()
        warm = self.warm_start and self.__sklearn_is_fitted__()
        numbers = self._new_trees(self.forest_.n_trees if warm else 0)
        saved, random_state = None, self.random_state
        if checkpoint is not None:
            from ..training.checkpoint import Checkpoint

            saved = Checkpoint(checkpoint)
            random_state = saved.random_state if random_state is None else random_state
        seed = self._draws[0].seed if warm else int(check_random_state(random_state).randint(2**63, dtype=np.int64))
        with contextlib.closing(self._trainer(X, y, sample_weight, seed, numbers)) as trainer:
            state = self._train(trainer, numbers, saved)
            state["forest_"] = trainer.hand_over(state["forest_"])
            self._replace_state(state)
        return self

    def _new_trees(self, n_kept: int) -> range:
        if self.n_estimators < n_kept:
            raise ValueError(
                f"n_estimators={self.n_estimators} must be at least the {n_kept} trees that warm_start keeps."
            )
        if self.n_estimators == n_kept:
            warn("Warm-start fitting without increasing n_estimators does not fit new trees.")
        memory.check_tree_count(self.n_estimators - n_kept)
        return range(n_kept, self.n_estimators)

    def _training_input(self, X: Any, y: Any, sample_weight: Any, warm: bool) -> tuple[Table, Any, Any]:
        if isinstance(X, (str, os.PathLike)):
            from ..files import training_data

            data = training_data(X, y, weight=sample_weight, categorical_features=self.categorical_features)
            X, y, sample_weight = data.table, data.y, data.sample_weight
        X, y, sample_weight = labelled_rows(X, y, sample_weight)
        if not warm:
            return training_table(X, self.categorical_features), y, sample_weight
        name = type(self).__name__
        schema = self.schema_ if isinstance(X, Table) else with_levels_of(self.schema_, X, name)
        return prediction_table(X, schema, name), y, sample_weight

    def _labelled(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, Any, Any]:
        """The features, targets and weights, where the last two may name columns of a frame or of files."""
        if not isinstance(X, (str, os.PathLike)):
            return labelled_rows(X, y, sample_weight)
        from ..files import evaluation_data

        self._check_fitted()
        if not isinstance(y, str):
            raise ValueError("With a file, y must be the name of one column.")
        classes, is_named = self._classes[0].tolist() if self._classes else (), isinstance(sample_weight, str)
        data = evaluation_data(X, self.schema_, y, weight=sample_weight if is_named else None, classes=classes)
        return data.table, data.y, data.sample_weight if is_named else sample_weight

    def _plan(
        self, schema: Schema, n_rows: int, y: Any, weights: Any, seed: int, known: Any, device: Device
    ) -> tuple[Targets, Plan]:
        """The targets go to a GPU if the codes can follow. `known` are the classes that a warm start keeps."""

        def plan(on: Device) -> tuple[Targets, Plan]:
            targets, checked = self._targets(y, n_rows, on, known), check_weights(weights, n_rows)
            memory.check_classes(targets, bool(self.oob_score))
            made = make_plan(self.get_params(deep=False), self._random_cuts, seed, schema, targets, checked)
            return targets._replace(weights=checked if self.oob_score else None), made

        home = device if placement.holds_table(device, n_rows, len(schema.columns)) else CpuDevice(1)
        return placement.or_on_host(plan, home, 1)

    def _trainer(self, X: Any, y: Any, sample_weight: Any, seed: int, numbers: range) -> Trainer:
        """Its GPU stays the current one until it is closed."""
        device, warm = choose_device(self.device, self.n_jobs, gpu_holding(X)), numbers.start > 0
        with contextlib.ExitStack() as stack:
            stack.enter_context(device.working())
            stack.callback(device.give_back)
            table, y, sample_weight = self._training_input(X, y, sample_weight, warm)
            known = self._classes if warm else None
            targets, plan = self._plan(table.schema, table.n_rows, y, sample_weight, seed, known, device)
            del y, sample_weight  # those of a file are ours to free
            if warm:
                self._check_warm_start(len(targets.columns), table.n_rows)
                self._fingerprint = renewed(vars(self).get("_fingerprint"), table, targets, device)
            coded = placement.encode(table, plan, len(numbers), device, self.n_jobs)
            trainer = LocalTrainer(table.schema, targets, plan, coded, device, self.n_jobs)
            trainer.on_close.push(stack.pop_all())
            return trainer

    def _check_warm_start(self, n_outputs: int, n_rows: int) -> None:
        if n_outputs != self.n_outputs_:
            raise ValueError(f"y has {n_outputs} outputs, but the trees that warm_start keeps have {self.n_outputs_}.")
        if self.oob_score and any(d.sampling.n_rows != n_rows or not d.sampling.n_draws for d in self._draws):
            raise ValueError("oob_score needs all trees bootstrapped from the same rows. Set oob_score=False.")

    def _grow(self, trainer: Trainer, numbers: range, saved: Checkpoint | None) -> Forest:
        with tree_progress(len(numbers), self.verbose) as progress:
            harvest = Harvest(trainer.plan, numbers, lambda part: progress(part.n_trees))
            with saved.keeping(trainer, harvest) if saved else contextlib.nullcontext():
                return trainer.grow(harvest)

    def _train(self, trainer: Trainer, numbers: range, saved: Checkpoint | None) -> dict[str, Any]:
        """The fitted attributes."""
        parts, draws = [], []
        if numbers.start:
            parts, draws = [rerank(self.forest_, self.schema_, trainer.schema)], self._draws
        fingerprint = trainer.fingerprint()
        if numbers.start and fingerprint != vars(self).get("_fingerprint"):
            fingerprint = -1  # the trees learned from different tables, so none is the training data
        if numbers:
            parts.append(self._grow(trainer, numbers, saved))
            draws = [*draws, voting.Draws(trainer.plan.seed, numbers, trainer.plan.sampling)]
        forest, targets = join([part.host for part in parts] if numbers.start else parts), trainer.targets
        state = self._describe(forest, trainer.schema, targets.classes, len(targets.columns))
        state |= {"device_": trainer.device_name, "_criterion": int(trainer.plan.limits.criterion)}
        state |= {"_draws": draws, "_fingerprint": fingerprint}
        if self.oob_score:
            votes, state["oob_score_"] = self._out_of_bag(trainer, self._voting_forest(forest, targets.classes), draws)
            _warn_of_unscored(votes)
            state[self._oob_attribute] = self._shape_oob(votes, targets)
        return state

    def _out_of_bag(self, trainer: Any, forest: Forest, draws: list[voting.Draws]) -> tuple[np.ndarray, float]:
        """The votes, and their score."""
        rows = range(trainer.plan.sampling.n_rows)
        votes = voting.out_of_bag_votes(forest, trainer.coded, draws, rows, trainer.device, self.n_jobs)
        return votes, self._score_out_of_bag(votes, trainer.targets)

    def _describe(self, forest: Forest, schema: Schema, classes: list[np.ndarray], n_outputs: int) -> dict[str, Any]:
        state = {"forest_": forest, "schema_": schema, "n_features_in_": len(schema.columns)}
        if schema.named:
            state["feature_names_in_"] = np.array(schema.names, object)
        return state | {"_classes": classes, "n_outputs_": n_outputs}

    def _replace_state(self, state: dict[str, Any]) -> None:
        stale = [name for name in vars(self) if name.endswith("_") and name not in state]
        self.__dict__.update(state, _cache={})
        for name in stale:
            delattr(self, name)

    def _score_out_of_bag(self, votes: np.ndarray, targets: Targets) -> float:
        """Of the rows that have votes and weight."""
        columns, classes, weights = targets
        scored = ~np.isnan(votes[:, 0]) & (weights is None or weights > 0)
        if not scored.any():
            return np.nan
        weights = None if weights is None else weights[scored]
        return self._score_votes(votes, scored, Targets(to_host(columns)[:, scored], classes, weights))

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

    def __dir__(self) -> list[str]:
        """A notebook's display evaluates all that is listed, and these can take gigabytes."""
        costly = ("estimators_samples_", "expected_value_")
        return [name for name in object.__dir__(self) if name not in costly and hasattr(self, name)]

    def __sklearn_is_fitted__(self) -> bool:
        return "forest_" in vars(self)

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _prediction_input(self, X: Any, few_rows: int = 0) -> tuple[Table, Device]:
        """Under device="auto", up to `few_rows` rows on the host are left to the CPU."""
        self._check_fitted()
        if isinstance(X, (str, os.PathLike)):
            from ..files import prediction_data

            X = prediction_data(X, self.schema_)
        with on_gpu(gpu := gpu_holding(X)):
            table = prediction_table(X, self.schema_, type(self).__name__)
        are_few = self.device == "auto" and not table.on_device and table.n_rows <= few_rows
        return table, choose_for_prediction("cpu" if are_few else self.device, self.n_jobs, gpu)

    def _check_answers(self, table: Table, n_answers: int) -> None:
        if not table.on_device:
            what = f"{n_answers:,} answers for each of {table.n_rows:,} rows"
            memory.check_room(what, 8 * table.n_rows * n_answers, "Pass fewer rows at a time.")

    def _map_rows(self, X: Any, function: Callable[[Array, Device], Array], width: int, n_answers: int) -> Array:
        """`function` takes `width` numbers for each row while it works, and returns `n_answers`."""
        table, device = self._prediction_input(X, max(_FEW_VOTES // self.forest_.n_trees, 1))
        self._check_answers(table, n_answers)
        with on_gpu(gpu_holding(X)), device.working():
            return voting.map_chunks(function, table, self.forest_, width, device, self.n_jobs)

    def _votes(self, X: Any, then: Callable[[Array], Array] | None = None) -> Array:
        """The trees' mean values for each row, or the answer for each output that `then` makes of them."""
        self._check_fitted()
        forest = self._voting_forest(self.forest_, self._classes)

        def vote(chunk: Array, on: Device) -> Array:
            votes = voting.mean_votes(forest, chunk, on)
            return then(votes) if then else votes

        width = forest.values.shape[1]
        return self._map_rows(X, vote, width, self.n_outputs_ if then else width)

    def _tree_answers(self, X: Any, answers: Callable[[Array], Array]) -> Array:
        """(n_rows, n_trees, n_outputs), given what `answers` makes of the rows of the forest's values."""
        self._check_fitted()
        forest = self.forest_
        width = forest.n_trees * (4 * self.n_outputs_ + forest.values.shape[1] * bool(len(forest.values)))
        n_answers = forest.n_trees * self.n_outputs_
        return self._map_rows(X, lambda chunk, on: voting.tree_values(forest, chunk, on, answers), width, n_answers)

    def apply(self, X: Any) -> Array:
        """The leaf that each row reaches in each tree, (n_rows, n_trees), as a depth-first node number."""
        self._check_fitted()
        forest = self.forest_
        return self._map_rows(
            X, lambda chunk, on: voting.find_leaves(forest, chunk, on).astype(np.intp), forest.n_trees, forest.n_trees
        )

    def decision_path(self, X: Any) -> tuple[Any, np.ndarray]:
        """A sparse (n_rows, n_nodes) indicator of the nodes that each row passes, and each tree's first column."""
        from ..kernels.cpu.trees import paths_to

        leaves, forest = to_host(self.apply(X)), self.forest_.host
        nodes, starts = paths_to(forest.nodes, forest.node_starts, leaves)
        shape = (len(leaves), len(forest.link))
        return sparse.csr_matrix((np.ones(len(nodes), np.intp), nodes, starts), shape), forest.node_starts.copy()

    @property
    def estimators_samples_(self) -> list[np.ndarray]:
        """The rows that each tree drew, ascending, with repeats."""
        self._check_fitted()
        samples, n_draws = [], sum(len(numbers) * sampling.n_draws for _, numbers, sampling in self._draws)
        memory.check_room("estimators_samples_", 4 * n_draws, "Fit fewer trees, or lower max_samples.")
        for seed, numbers, sampling in self._draws:
            rows = np.arange(sampling.n_rows, dtype=np.int32)
            for number in numbers:
                count = voting.draw_counter([voting.Draws(seed, range(number, number + 1), sampling)], CpuDevice(1))
                samples.append(np.repeat(rows, count(0, len(rows))[0]) if sampling.n_draws else rows)
        return samples
