"""Each tree orders a category's levels by their mean target, and then treats the column as ordered.

The means come from a part of the tree's own rows. So a column of IDs cannot fit most rows that the tree
splits, and never those that score it out of bag. Sums are of whole numbers, hence exact in any order.
"""

from __future__ import annotations

import numpy as np

from ..devices import array_module, sum_by
from ..kernels.rules.layout import Array, Entries
from ..kernels.rules.random import CATEGORY_SAMPLE, PROJECTION, derive
from .plan import Plan

_SHARE = 0.3  # of a tree's rows
_PRIOR_ROWS = 20  # each level also gets this many rows of the overall mean


def _scores(plan: Plan, targets: Array, tree: Array, keys: Array, ranges: tuple[Array, Array]) -> Array:
    """One whole number for each row. Each tree mixes several classes or outputs in its own way."""
    xp, n_channels = array_module(targets), int(plan.limits.n_channels)
    mix = derive(derive(keys, PROJECTION)[:, None], xp.arange(n_channels, dtype=np.uint64)).astype(np.float64) / 2.0**64
    if targets.dtype == np.int32:
        scores = mix[tree, targets[0]]
    else:
        scores = (targets[0] - ranges[0][0]) / ranges[1]
        if n_channels > 1:
            scores = sum((targets[c] - ranges[0][c]) / ranges[1] * mix[tree, c] for c in range(n_channels)) / n_channels
    return xp.rint(scores * 2.0 ** (52 - plan.sampling.n_rows.bit_length()))


def target_ranges(targets: Array) -> tuple[Array, Array]:
    """Each channel's lowest target, and the widest range of any."""
    xp, lowest = array_module(targets), targets.min(axis=1).astype(np.float64)
    return lowest[:, None], xp.maximum((targets.max(axis=1) - lowest).max(), 1e-300)


def rank_levels(
    plan: Plan, codes: Array, entries: Entries, tree: Array, keys: Array, ranges: tuple[Array, Array]
) -> Array:
    """`Trees.ranks`. `tree` gives the tree of each entry."""
    xp, n_trees, rows = array_module(codes), len(keys), entries.rows[: len(tree)]
    draws = derive(derive(keys, CATEGORY_SAMPLE)[tree], rows.astype(np.uint64))
    picked = xp.flatnonzero(draws < np.uint64(_SHARE * 2**64))
    tree, cells = tree[picked], rows[picked].astype(np.int64) * codes.shape[1]
    scores = _scores(plan, entries.targets.take(picked, axis=1), tree, keys, ranges)
    sums, counts = sum_by(tree, n_trees, scores), sum_by(tree, n_trees)
    overall, ranks = (sums / xp.maximum(counts, 1))[:, None], []
    for feature in np.flatnonzero(plan.n_levels).tolist():
        width = int(plan.n_levels[feature]) + 2  # the levels, the unseen one, and a place for missing values
        groups = tree * width + xp.minimum(codes.ravel()[feature:].take(cells), np.uint16(width - 1))
        totals = sum_by(groups, n_trees * width, scores), sum_by(groups, n_trees * width)
        sums, counts = (total.reshape(n_trees, width)[:, :-1] for total in totals)
        order = xp.argsort((sums - counts * overall) / (counts + _PRIOR_ROWS), axis=1, kind="stable")
        rank = xp.empty(order.shape, np.uint16)
        rank[xp.arange(n_trees)[:, None], order] = xp.arange(width - 1, dtype=np.uint16)
        ranks.append(rank)
    return xp.concatenate(ranks, axis=1)
