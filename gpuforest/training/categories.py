"""Each tree orders a category's levels by their mean target, and then treats the column as ordered.

The means come from a part of the tree's own rows, so the order cannot fit most rows that the tree splits, and never
those that score it out of bag. Rare levels that would say little about a new row share the rank of the unseen level.
A column of names or IDs is then constant, and an unseen level goes the way that training rows with rare levels went.

The device sums whole numbers, which is exact in any order. The host orders the levels.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..devices import array_module, sum_by, to_host
from ..kernels.rules.layout import Array, Entries
from ..kernels.rules.random import CATEGORY_SAMPLE, PROJECTION, derive
from .plan import Plan

_SHARE = 0.3  # of a tree's rows
_PRIOR_ROWS = 20  # each level also gets this many rows of the overall mean
_FEW_LEVELS = 32  # a column with no more than these has none pooled
_RARE_ROWS = 7  # a level with fewer of a tree's rows is rare
_LEAST_WORTH = 0.02  # of a rare level that keeps its own rank; see `_pooled`
_TRIMMED = 0.005  # the share of targets at each end that are clipped when rare levels are judged
_TIES = np.uint64(2**41)  # a use of a tree's key, like CATEGORY_SAMPLE


class Range(NamedTuple):
    """Each channel's lowest target, and the widest span of any channel."""

    lowest: list[float]
    span: float


class Ranges(NamedTuple):
    whole: Range
    trimmed: Range  # without outliers, which would hide what the levels say about all other rows


def target_ranges(targets: Array) -> Ranges:
    def between(low: np.ndarray, high: np.ndarray) -> Range:
        return Range(low.tolist(), max(float((high - low).max()), 1e-300))

    whole = between(to_host(targets.min(axis=1)), to_host(targets.max(axis=1)))
    sample = np.sort(to_host(targets[:, :: targets.shape[1] // 4096 + 1]))
    n_clipped = int(_TRIMMED * sample.shape[1])
    low, high = sample[:, n_clipped], sample[:, ~n_clipped]
    return Ranges(whole, between(low, high) if (low < high).any() else whole)


def _scores(targets: Array, tree: Array, mix: Array, bounds: Range) -> Array:
    """One number for each row, from 0 to 1 if its targets are within `bounds`. `mix` has a factor for each channel."""
    if targets.dtype == np.int32:
        return mix[tree, targets[0]]
    channels = ((targets[c].astype(np.float64) - lowest) / bounds.span for c, lowest in enumerate(bounds.lowest))
    if len(targets) == 1:
        return next(channels)
    return sum(channel * mix[tree, c] for c, channel in enumerate(channels)) / len(targets)


def _pooled(counts: np.ndarray, sums: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """Which levels count as unseen, given each level's rows and their scores. All are (n_trees, n_levels + 1).

    A rare level's worth is its rows times the correlation between two rows of one rare level, less two standard
    errors. It falls with the square of the share of rare rows whose level recurs, since new rows meet known levels
    only that often, while every level that has a rank invites splits.
    """
    rare = counts < _RARE_ROWS

    def total(values: np.ndarray) -> np.ndarray:
        return np.where(rare, values, 0.0).sum(axis=1, keepdims=True)

    n_rows, n_pairs = np.maximum(total(counts), 1), np.maximum(total(counts * (counts - 1)) / 2, 1)
    mean = total(sums) / n_rows
    spread = total(squares) - n_rows * mean * mean
    covariance = (total(np.square(sums - counts * mean)) - spread) / (2 * n_pairs)
    correlation = np.divide(covariance * n_rows, spread, np.zeros_like(spread), where=spread > 0)
    seen = 1 - total(counts == 1) / n_rows
    return rare & (counts * (seen * seen * np.minimum(correlation - 2 / np.sqrt(n_pairs), 1)) < _LEAST_WORTH)


def _rank(counts: np.ndarray, sums: np.ndarray, overall: np.ndarray, pooled: np.ndarray, keys: np.ndarray) -> Array:
    """The levels' places in the order of their smoothed means. The last level is the unseen one.

    Ties are broken at random: by index, every tree would put the unseen level beside the same one.
    """
    excess, pooled[:, -1] = sums - counts * overall, True
    scores = excess / (counts + _PRIOR_ROWS)
    scores[pooled] = np.inf
    scores[:, -1] = (excess * pooled).sum(axis=1) / ((counts * pooled).sum(axis=1) + _PRIOR_ROWS)
    scores += derive(keys[:, None], np.arange(scores.shape[1], dtype=np.uint64)) * 2.0**-74
    ranks = np.empty(scores.shape, np.uint16)
    np.put_along_axis(ranks, np.argsort(scores, kind="stable"), np.arange(scores.shape[1], dtype=np.uint16), axis=1)
    return np.where(pooled, ranks[:, -1:], ranks)


def rank_levels(plan: Plan, codes: Array, entries: Entries, tree: Array, keys: np.ndarray, ranges: Ranges) -> Array:
    """`Trees.ranks`. `tree` gives the tree of each entry; `keys` are on the host."""
    xp, n_trees, unit = array_module(codes), len(keys), 2.0 ** (52 - plan.sampling.n_rows.bit_length())
    rows, targets = entries.rows[: len(tree)], entries.targets[:, : len(tree)]
    channels = np.arange(plan.limits.n_channels, dtype=np.uint64)
    mix = xp.asarray(derive(derive(keys, PROJECTION)[:, None], channels) * 2.0**-64)  # each tree has its own
    draws = derive(xp.asarray(derive(keys, CATEGORY_SAMPLE))[tree], rows.astype(np.uint64))
    picked, cells = xp.flatnonzero(draws < np.uint64(_SHARE * 2**64)), rows.astype(np.int64) * codes.shape[1]
    sample = tree[picked], cells[picked]
    scores = xp.rint(_scores(entries.targets.take(picked, axis=1), sample[0], mix, ranges.whole) * unit)
    if plan.n_levels.max() > _FEW_LEVELS:
        clipped = xp.clip(_scores(targets, tree, mix, ranges.trimmed), 0.0, 1.0)
        moments = xp.rint(clipped * unit), xp.rint(clipped * clipped * unit)

    def by_level(feature: int, tree: Array, cells: Array, *amounts: Array) -> list[np.ndarray]:
        """The rows and the sums of each tree and level, on the host. The last level stands for missing values."""
        width = int(plan.n_levels[feature]) + 2
        groups = tree * width + xp.minimum(codes.ravel()[feature:].take(cells), np.uint16(width - 1))
        return [to_host(sum_by(groups, n_trees * width, each)).reshape(n_trees, width) for each in (None, *amounts)]

    ranks, tie_keys = [], derive(keys, _TIES)
    for feature in np.flatnonzero(plan.n_levels).tolist():
        counts, sums = by_level(feature, *sample, scores)
        overall = sums.sum(axis=1, keepdims=True) / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        pooled = np.zeros(counts[:, :-1].shape, np.bool_)
        if plan.n_levels[feature] > _FEW_LEVELS:
            n_rows, first, second = (total[:, :-1] for total in by_level(feature, tree, cells, *moments))
            pooled = _pooled(n_rows, first / unit, second / unit)
        ranks.append(_rank(counts[:, :-1], sums[:, :-1], overall, pooled, derive(tie_keys, np.uint64(feature))))
    return xp.asarray(np.concatenate(ranks, axis=1))
