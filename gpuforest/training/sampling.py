"""How the trees draw their rows, given the rows' weights."""

from __future__ import annotations

import math
from numbers import Integral
from typing import Any

import numpy as np

from ..kernels.rules.layout import Sampling
from ..kernels.rules.random import BLOCK_ROWS
from .targets import power_of_two

MAX_ROWS = 2**31 - 2**16  # positions are int32
# Limits on how often a row is drawn on average, in a tree that draws as many rows as there are.
_MOST_DRAWS = 1.386  # such a row is out of bag for a quarter of the trees
_FEWEST_DRAWS = 0.2
_LEAST_THINNING = 0.7  # with this, class_weight="balanced" finds rare classes as often as in scikit-learn


def _count_draws(max_samples: Any, n_rows: int) -> int:
    if max_samples is None:
        return n_rows
    n_draws = int(max_samples) if isinstance(max_samples, Integral) else max(max_samples * n_rows, 1)
    if n_draws > MAX_ROWS:
        raise ValueError(f"max_samples={max_samples} asks for too many draws a tree; the limit is {MAX_ROWS:,}.")
    return int(n_draws)


def _as_float32(weights: np.ndarray, used: np.ndarray) -> np.ndarray:
    return np.where(used, np.maximum(weights, 2.0**-100), 0).astype(np.float32)


def _draw_rates(wanted: np.ndarray, mean: float) -> np.ndarray:
    """How often a tree draws each row on average: as `wanted`, but within limits.

    Without the upper limit a heavy row would never be out of bag. Without the lower one, a few heavy rows would leave
    a tree nothing else to learn from. Where heavy rows lose draws the others do too: a tree that grows pure leaves
    feels which rows it has far more than what they weigh.
    """
    extra = max(mean - 1, 0)
    least, most = extra + _FEWEST_DRAWS * min(mean, 1), extra + _MOST_DRAWS
    thinning = max(np.minimum(wanted, most).sum() / wanted.sum(), _LEAST_THINNING)
    return np.clip(wanted * thinning, least, most)


def _weighted_bootstrap(even: Sampling, weights: np.ndarray, block_starts: np.ndarray) -> Sampling:
    """A draw weighs what makes up for the limits on its row's rate. They may lower the number of draws."""
    used = weights > 0
    wanted = weights * (even.n_draws / weights.sum())
    rates = _draw_rates(wanted, even.n_draws / np.count_nonzero(used)) * used
    n_draws = max(min(round(rates.sum()), even.n_draws), 1)
    odds = np.concatenate([[0], np.cumsum((rates * (2.0**61 / rates.sum())).astype(np.int64))])
    np.divide(wanted, rates * (n_draws / rates.sum()), out=wanted, where=used)
    return Sampling(even.n_rows, n_draws, odds[block_starts] / odds[-1], odds, _as_float32(wanted, used))


def make_sampling(n_rows: int, bootstrap: bool, max_samples: Any, weights: np.ndarray | None) -> Sampling:
    """Rows of weight 0 do not count towards the number of draws."""
    block_starts = np.minimum(np.arange(math.ceil(n_rows / BLOCK_ROWS) + 1) * BLOCK_ROWS, n_rows)
    n_used = n_rows if weights is None else int(np.count_nonzero(weights))
    n_draws = _count_draws(max_samples, n_used) if bootstrap else 0
    even = Sampling(n_rows, n_draws, block_starts / n_rows, np.empty(0, np.int64), np.empty(0, np.float32))
    if weights is None or (weights.min() == weights.max() and (bootstrap or weights[0] == 1)):
        return even
    used = weights > 0
    if not 2.0**-20 < weights.max() < 2.0**40:  # far from the ends of float32
        weights = weights / power_of_two(weights.max())
    if bootstrap:
        return _weighted_bootstrap(even, weights, block_starts)
    return even._replace(weights=_as_float32(weights, used))


def has_whole_weights(sampling: Sampling) -> bool:
    """Whether a row weighs just as much as the times that a tree drew it."""
    weights = sampling.weights
    return len(weights) == 0 or (sampling.n_draws > 0 and bool(((weights == 0) | (weights == 1)).all()))
