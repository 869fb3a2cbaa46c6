"""Forests that predict classes."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils._param_validation import StrOptions

from ..devices import Device, array_module, like, on_gpu, to_host
from ..devices.base import label_highest
from ..forest import Forest, likeliest
from ..kernels.rules.layout import Array
from ..tables import Schema
from ..tables.location import gpu_holding
from ..training.targets import Targets, as_classes, class_targets
from .base import BaseForest
from .metrics import apply_metric


def _labels(indices: Array, classes: list[np.ndarray]) -> Array:
    """The labels for indices whose last axis is the output. A single output loses that axis."""
    xp = array_module(indices)
    if xp is not np and all(known.dtype.kind in "biuf" for known in classes):
        classes = [like(known, on_device=True) for known in classes]
    else:
        xp, indices = np, to_host(indices)
    labels = [known[indices[..., output]] for output, known in enumerate(classes)]
    return labels[0] if len(labels) == 1 else xp.stack(labels, axis=-1)


@dataclass(eq=False, repr=False)
class ForestClassifier(ClassifierMixin, BaseForest):
    _: KW_ONLY
    class_weight: Any = None
    voting: str = "soft"

    _oob_attribute = "oob_decision_function_"
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseForest._parameter_constraints,
        "criterion": [StrOptions({"gini", "entropy", "log_loss"})],
        "class_weight": [StrOptions({"balanced", "balanced_subsample"}), dict, list, None],
        "voting": [StrOptions({"soft", "hard"})],
    }

    def _targets(self, y: Any, n_rows: int, device: Device, known: list[np.ndarray] | None) -> Targets:
        return class_targets(y, n_rows, device, known)

    def _describe(self, forest: Forest, schema: Schema, classes: list[np.ndarray], n_outputs: int) -> dict[str, Any]:
        counts = [len(known) for known in classes]
        own = (
            {"classes_": classes, "n_classes_": counts}
            if n_outputs > 1
            else {"classes_": classes[0], "n_classes_": counts[0]}
        )
        return super()._describe(forest, schema, classes, n_outputs) | own

    def _voting_forest(self, forest: Forest, classes: list[np.ndarray]) -> Forest:
        if self.voting not in ("soft", "hard"):  # it may be set after the fit
            raise ValueError(f"voting must be 'soft' or 'hard', not {self.voting!r}.")
        return forest if self.voting == "soft" else forest.hardened(tuple(map(len, classes)))

    def _score_votes(self, votes: np.ndarray, scored: np.ndarray, targets: Targets) -> float:
        truth, guess = targets.columns.T, likeliest(votes, [len(known) for known in targets.classes])[scored]
        if not callable(self.oob_score):
            return float(np.average((truth == guess).all(axis=1), weights=targets.weights))
        labels = _labels(truth, targets.classes), _labels(guess, targets.classes)
        return apply_metric(self.oob_score, *labels, targets.weights)

    def _shape_oob(self, votes: Array, targets: Targets) -> Array:
        """(n_rows, n_classes), or (n_rows, most classes, n_outputs)."""
        counts = [len(known) for known in targets.classes]
        if len(counts) == 1:
            return votes
        shaped = np.zeros((len(votes), max(counts), len(counts)))
        for output, part in enumerate(np.split(votes, np.cumsum(counts)[:-1], axis=1)):
            shaped[:, : counts[output], output] = part
        return shaped

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _likeliest(self, values: Array) -> Array:
        return likeliest(values, [len(known) for known in self._classes])

    def predict_proba(self, X: Any) -> Any:
        """The trees' mean probabilities, or with hard voting their shares of the vote. A list for several outputs."""
        votes = self._votes(X)
        if self.n_outputs_ == 1:
            return votes
        return array_module(votes).split(
            votes, np.cumsum([len(known) for known in self._classes])[:-1].tolist(), axis=1
        )

    def predict_log_proba(self, X: Any) -> Any:
        """The logarithm of `predict_proba`, taken on the host so that it does not depend on the device."""

        def log(proba: Array) -> Array:
            with np.errstate(divide="ignore"):
                return like(np.log(to_host(proba)), array_module(proba) is not np)

        proba = self.predict_proba(X)
        with on_gpu(gpu_holding(X)):
            return log(proba) if self.n_outputs_ == 1 else [log(part) for part in proba]

    def predict(self, X: Any) -> Array:
        """The class with the highest `predict_proba`; the first of `classes_` wins a tie."""
        labels = self._votes(X, lambda votes: label_highest(votes, self._classes))
        return labels if self.n_outputs_ > 1 else labels[:, 0]

    def predict_trees(self, X: Any) -> Array:
        """Each tree's own class: (n_rows, n_trees), or (n_rows, n_trees, n_outputs)."""
        with on_gpu(gpu_holding(X)):
            return _labels(self._tree_answers(X, self._likeliest), self._classes)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows predicted right, in every output."""
        from sklearn.metrics import accuracy_score

        X, y, sample_weight = self._labelled(X, y, sample_weight)
        guess = to_host(self.predict(X))
        truth = as_classes(np.asarray(to_host(y)), self._classes[0])
        if self.n_outputs_ > 1 and truth.shape == guess.shape:
            truth, guess = (truth == guess).all(axis=1), np.ones(len(truth), bool)
        return accuracy_score(truth, guess, sample_weight=to_host(sample_weight))


class RandomForestClassifier(ForestClassifier):
    """A random forest classifier, with scikit-learn's parameters and defaults. docs/api.md describes each.

    Its own are `device` ("auto", "cpu", "cuda", "cuda:1" or "cuda:all"), `voting` ("soft" or "hard"),
    `max_features_per_tree` and `categorical_features`. The same data, parameters and `random_state` give the same
    forest on every device.
    """


@dataclass(eq=False, repr=False)
class ExtraTreesClassifier(ForestClassifier):
    """Like `RandomForestClassifier`, but each candidate feature gets one random cut, and each tree all rows."""

    _: KW_ONLY
    bootstrap: bool = False

    _random_cuts = True
