"""Scores of predictions, with the rows' weights."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from ..training.targets import power_of_two
from ..warn import warn


def r2_score(truth: Any, guess: np.ndarray, sample_weight: Any = None) -> float:
    """scikit-learn's, in a unit of the targets in which squares neither overflow nor vanish."""
    from sklearn import metrics  # a slow import

    truth = np.asarray(truth, np.float64)
    unit = power_of_two(float(max(np.abs(truth).max(initial=0), np.abs(guess).max())))
    return metrics.r2_score(truth / unit, guess / unit, sample_weight=sample_weight)


def _takes_weights(metric: Callable[..., float]) -> bool:
    try:
        inspect.signature(metric).bind_partial(sample_weight=None)
    except (TypeError, ValueError):
        return False
    return True


def apply_metric(metric: Callable[..., float], truth: Any, guess: Any, weights: np.ndarray | None) -> float:
    """A user's `metric(y_true, y_pred)`, which gets `sample_weight` too if the weights differ."""
    if weights is None or weights.min() == weights.max():
        return metric(truth, guess)
    if _takes_weights(metric):
        return metric(truth, guess, sample_weight=weights)
    warn("The metric in oob_score has no sample_weight argument, so it counts all rows of positive weight alike.")
    return metric(truth, guess)
