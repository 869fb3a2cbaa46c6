"""Score trees on the rows that they did not draw. Losses are whole numbers, so their sums are exact in any order."""

from typing import NamedTuple

import numpy as np

from ..compiler import rule
from .layout import Array, Number, Voters
from .primitives import f64, i64, mul
from .random import below, derive
from .vote import add_vote, find_leaf


class Truth(NamedTuple):
    """What the rows' answers should be. A row's loss is at most 1 before it is multiplied by the row's unit."""

    targets: Array  # float64 (n_rows, n_outputs): numbers, or the columns of the right classes
    class_starts: Array  # int64 (n_outputs + 1,): each output's columns; empty for a regressor
    scales: Array  # float64 (n_outputs,): what a regressor's errors are multiplied by
    units: Array  # float64 (n_rows,)


class Trial(NamedTuple):
    """The out-of-bag rows of a batch of trees."""

    first_tree: int
    keys: Array  # uint64 (n_trees,)
    bounds: Array  # int64 (n_trees + 1,): each tree's positions
    rows: Array  # int32 (n_positions,)


class Tally(NamedTuple):
    """The out-of-bag votes so far."""

    sums: Array  # float64 (n_rows, n_columns)
    counts: Array  # int64 (n_rows,)
    losses: Array  # int64 (n_rows,)


@rule
def donor_row(trial: Trial, tree: Number, position: Number) -> Number:
    """The out-of-bag row whose values stand in for those at a position. `tree` counts within the batch."""
    start = trial.bounds[tree]
    bits = derive(trial.keys[tree], np.uint64(position - start))
    return trial.rows[start + below(bits, trial.bounds[tree + 1] - start)]


@rule
def first_detour(seen: Array, feature: Number) -> Number:
    """Whether row and donor part on this feature for the first time. `seen` has a bit for each feature."""
    word, bit = seen[feature >> 6], i64(1) << (feature & 63)
    seen[feature >> 6] = word | bit
    return (bit & ~word) != 0


@rule
def _squared_error(truth: Truth, row: Number, values: Array, index: Number, count: Number) -> Number:
    total = 0.0
    for output in range(len(truth.scales)):
        error = mul(values[index, output] / count - truth.targets[row, output], truth.scales[output])
        total += mul(error, error)
    return total


@rule
def _half_brier(truth: Truth, row: Number, values: Array, index: Number) -> Number:
    total = 0.0
    for output in range(len(truth.scales)):
        for column in range(truth.class_starts[output], truth.class_starts[output + 1]):
            error = values[index, column] - f64(column == truth.targets[row, output])
            total += mul(error, error)
    return total / (2 * len(truth.scales))


@rule
def leaf_loss(forest: Voters, truth: Truth, tree: Number, leaf: Number, row: Number) -> Number:
    """The squared error of one tree's answer. For a leaf of one class it is 0 if that is right, and 1 if not."""
    link = forest.nodes.link[leaf]
    if link < 0:
        loss = f64(~link != truth.targets[row, 0])
    elif len(truth.class_starts) > 0:
        loss = _half_brier(truth, row, forest.values, forest.value_starts[tree] + link)
    else:
        loss = _squared_error(truth, row, forest.values, forest.value_starts[tree] + link, 1.0)
    return i64(mul(loss, truth.units[row]) + 0.5)


@rule
def _misclassified(truth: Truth, row: Number, sums: Array, count: Number) -> Number:
    for output in range(len(truth.scales)):
        best = truth.class_starts[output]
        for column in range(best + 1, truth.class_starts[output + 1]):
            if sums[row, column] / count > sums[row, best] / count:  # means may tie where sums do not
                best = column
        if best != truth.targets[row, output]:
            return 1.0
    return 0.0


@rule
def tally_vote(forest: Voters, truth: Truth, tally: Tally, tree: Number, X: Array, row: Number) -> Number:
    """Add a tree's vote on a row. Returns the change in the loss of the row's mean vote."""
    add_vote(forest, tree, forest.nodes.link[find_leaf(forest, tree, X, row)], tally.sums, row)
    tally.counts[row] += 1
    if len(truth.class_starts) > 0:
        loss = _misclassified(truth, row, tally.sums, f64(tally.counts[row]))
    else:
        loss = _squared_error(truth, row, tally.sums, row, f64(tally.counts[row]))
    before, tally.losses[row] = tally.losses[row], i64(mul(loss, truth.units[row]) + 0.5)
    return tally.losses[row] - before
