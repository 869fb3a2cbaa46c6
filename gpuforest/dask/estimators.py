"""The estimators, with a cluster in place of this process."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import dask.array
import numpy as np
from distributed import Client, get_client

from .. import estimators, voting
from ..devices import to_host
from ..estimators import BaseForest
from ..forest import Forest
from ..storage.model import ordinary_class
from ..tables import ArrayTable
from . import limits, tasks
from .partitions import by_rows, is_lazy, send, spread
from .trainer import ClusterTrainer

_WARM_STATE = ("schema_", "_classes", "n_outputs_", "_draws")


def _client() -> Client:
    try:
        return get_client()
    except ValueError:
        raise RuntimeError(
            "gpuforest.dask needs a cluster. Connect to one first, with distributed.Client(ADDRESS), or start one "
            "on this machine with distributed.Client()."
        ) from None


def _recast(model: Any, cls: Any) -> Any:
    twin = cls()
    twin.__setstate__(model.__getstate__())
    return twin


def _answer(part: Any, model: Any, call: Callable[[Any, Any], Any], empty: np.ndarray) -> Any:
    return call(model, part) if part.shape[0] else empty


def _beside(part: Any, answer: np.ndarray, labels: Any) -> Any:
    """An answer as a series or a frame with the partition's index. `labels` name its columns, unless they are None."""
    dtype = object if answer.dtype == object else None  # pandas would guess it, and not for an empty partition
    frame = type(part)(answer if answer.ndim == 2 else answer[:, None], index=part.index, columns=labels, dtype=dtype)
    return frame if answer.ndim == 2 else frame.iloc[:, 0].rename(None)


def _answer_beside(part: Any, model: Any, call: Callable[[Any, Any], Any], empty: np.ndarray, labels: Any) -> Any:
    return _beside(part, _answer(part, model, call, empty), labels)


class _OnCluster(BaseForest):
    def to_local(self) -> Any:
        """The ordinary estimator with this forest. `save` and pickle write it too, so neither needs Dask to load."""
        return _recast(self, ordinary_class(self))

    def __reduce_ex__(self, protocol: Any) -> Any:
        if not self.__sklearn_is_fitted__():
            return super().__reduce_ex__(protocol)
        return ordinary_class(self), (), self.to_local().__getstate__()

    def _without_forest(self, *kept: str) -> Any:
        model = ordinary_class(self)(**self.get_params(deep=False))
        vars(model).update({name: vars(self)[name] for name in kept})
        return model

    def _trainer(self, X: Any, y: Any, sample_weight: Any, seed: int, numbers: range) -> ClusterTrainer:
        """X may also be a function that opens files on a worker, and returns their table, y and weights."""
        if isinstance(X, (str, os.PathLike)) and "://" not in os.fspath(X):
            X = os.path.abspath(os.path.expanduser(X))
        model = self._without_forest(*(_WARM_STATE if numbers.start else ()))
        return ClusterTrainer(_client(), model, X if callable(X) else (X, y, sample_weight), seed, numbers)

    def _out_of_bag(self, trainer: Any, forest: Forest, draws: list[voting.Draws]) -> tuple[np.ndarray, float]:
        return trainer.out_of_bag(forest, draws)

    def _for_tasks(self) -> Any:
        """The model as tasks take it. It goes to a cluster once, not with each graph."""
        model = self.to_local()
        model.n_jobs = 1 if self.n_jobs is None else self.n_jobs
        for name in {self._oob_attribute, "_draws"} & set(vars(model)):  # these may be as long as the table
            delattr(model, name)
        try:
            client = get_client()
        except ValueError:
            return dask.delayed(model, name=f"gpuforest-model-{os.urandom(16).hex()}", traverse=False)
        sent, key = self._cached("sent", dict), f"{client.id} {self.get_params()}"
        if key not in sent or sent[key].cancelled():  # as by a restart
            needed, cure = 2 * self.forest_.nbytes, "predict with to_local()"
            limits.check_all(limits.list_workers(client), "hold the model", needed, cure)
            sent.clear()
            sent[key] = send(client, model)
        return sent[key]

    def _column_labels(self, method: str, X: Any, args: tuple[Any, ...], output: int) -> Any:
        if method in ("predict_proba", "predict_log_proba"):
            return self._classes[output].tolist()
        if method == "predict_quantiles" and self.n_outputs_ == 1:
            return np.ravel(to_host(args[0])).tolist()
        return X.columns if method == "shap_values" else None

    def _lazily(self, method: str, X: Any, *args: Any) -> Any:
        """The answer for each partition, or a list of those. Other X gets the ordinary answer.

        A Dask frame gets a series or a frame where the answer has at most two axes. Dask can assign only those to a
        frame that comes from a merge, a shuffle or a choice of columns.
        """
        self._check_fitted()
        if not is_lazy(X):
            return getattr(ordinary_class(self), method)(self, X, *args)
        names = list(map(str, X.columns)) if hasattr(X, "columns") else None
        self.schema_.locate(names, X.shape[1], type(self).__name__)
        blank = ArrayTable(np.full((1, self.n_features_in_), np.nan), self.schema_)
        example = getattr(self.to_local().set_params(device="cpu"), method)(blank, *args)
        model, X = self._for_tasks(), by_rows(X)

        def mapped(output: int | None) -> Any:
            def call(model: Any, part: Any) -> Any:
                answer = getattr(model, method)(part, *args)
                return to_host(answer if output is None else answer[output])

            empty = (example if output is None else example[output])[:0]
            if method == "shap_values":
                empty = np.empty((0, X.shape[1], *empty.shape[2:]))
            if names is not None and empty.ndim <= 2:
                labels = self._column_labels(method, X, args, output or 0)
                meta = _beside(X._meta, empty, labels)
                return X.map_partitions(_answer_beside, model, call, empty, labels, meta=meta, enforce_metadata=False)
            if names is not None:
                return X.map_partitions(_answer, model, call, empty, meta=empty, enforce_metadata=False)
            axes = dict(zip("kl", empty.shape[1:], strict=False))
            return dask.array.blockwise(
                _answer, "i" + "".join(axes), X, "ij", model, None, call=call, empty=empty,
                new_axes=axes, concatenate=True, meta=empty,
            )  # fmt: skip

        return [mapped(output) for output in range(len(example))] if isinstance(example, list) else mapped(None)

    def predict(self, X: Any) -> Any:
        return self._lazily("predict", X)

    def predict_trees(self, X: Any) -> Any:
        return self._lazily("predict_trees", X)

    def apply(self, X: Any) -> Any:
        return self._lazily("apply", X)

    def decision_path(self, X: Any) -> Any:
        return self.to_local().decision_path(X)

    def shap_values(self, X: Any) -> Any:
        return self._lazily("shap_values", X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """For a Dask X this too is computed on the cluster, and `y` and `sample_weight` may name columns."""
        self._check_fitted()
        if not is_lazy(X):
            return ordinary_class(self).score(self, X, y, sample_weight)
        client, model = _client(), self._for_tasks()
        parts, *truth = spread(client, X, y, sample_weight)
        guesses = [client.submit(_answer, part, model, ordinary_class(self).predict, (), pure=False) for part in parts]
        judge = self._without_forest("n_outputs_", "_classes")
        return client.submit(tasks.score, judge, guesses, *truth, pure=False).result()


class _ClassifierOnCluster(_OnCluster):
    def predict_proba(self, X: Any) -> Any:
        return self._lazily("predict_proba", X)

    def predict_log_proba(self, X: Any) -> Any:
        return self._lazily("predict_log_proba", X)


class _RegressorOnCluster(_OnCluster):
    def predict_quantiles(self, X: Any, quantiles: Any) -> Any:
        return self._lazily("predict_quantiles", X, quantiles)


class RandomForestClassifier(_ClassifierOnCluster, estimators.RandomForestClassifier):
    """`gpuforest.RandomForestClassifier` for Dask arrays and frames, on the current client's cluster."""


class ExtraTreesClassifier(_ClassifierOnCluster, estimators.ExtraTreesClassifier):
    """`gpuforest.ExtraTreesClassifier` for Dask arrays and frames, on the current client's cluster."""


class RandomForestRegressor(_RegressorOnCluster, estimators.RandomForestRegressor):
    """`gpuforest.RandomForestRegressor` for Dask arrays and frames, on the current client's cluster."""


class ExtraTreesRegressor(_RegressorOnCluster, estimators.ExtraTreesRegressor):
    """`gpuforest.ExtraTreesRegressor` for Dask arrays and frames, on the current client's cluster."""


def from_local(model: Any) -> Any:
    """The Dask estimator with the parameters and the forest of an ordinary one, such as one that was loaded."""
    return _recast(model, globals()[ordinary_class(model).__name__])


def fit_on_cluster(model: Any, scheduler: str, open_files: Callable[[], Any], checkpoint: Any = None) -> Any:
    """A fitted copy of an ordinary estimator. A worker calls `open_files` for the table, y and the weights."""
    with Client(scheduler):
        return from_local(model).fit(open_files, None, checkpoint=checkpoint).to_local()
