"""Out-of-bag losses.

Replacing a feature's value changes a row's path only from the first split where row and donor part, so only those
detours are walked. Many walks advance a step at a time, without branches, so that their loads overlap.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic

from ..compiler import cpu_kernel, cpu_step
from ..rules.layout import LEAF, Array, Nodes, Number, Voters
from ..rules.oob import Tally, Trial, Truth, donor_row, first_detour, leaf_loss, tally_vote
from ..rules.primitives import i64
from ..rules.vote import split_value
from .simd import at

TILE = 64  # rows that walk together
_STEPS = 3  # that detours take between two checks for arrival
SLOT, NODE, FEATURE, WALK_FIELDS = range(4)


class Scratch(NamedTuple):
    values: Array  # float64 (TILE, n_features, 2): what thresholds are compared with, for a slot's row and its donor
    losses: Array  # int64 (TILE,)
    seen: Array  # int64 (TILE, n_words)
    walks: Array  # int64 (n_walks, WALK_FIELDS): the rows' own
    detours: Array
    arrived: Array  # walks that have reached a leaf


def make_scratch(n_features: int, most_splits: int, n_words: int) -> Scratch:
    """A row has at most one detour for each feature, and for each split."""
    walks = np.empty((3, TILE * min(n_features, most_splits) + 1, WALK_FIELDS), np.int64)
    return Scratch(
        np.empty((TILE, n_features, 2)), np.empty(TILE, np.int64), np.empty((TILE, n_words), np.int64), *walks
    )


@intrinsic
def _unpredictable(typing: Any, condition: Any, chosen: Any, other: Any) -> Any:
    """`where` for two int64, which LLVM may not turn into a branch."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = builder.select(*args)
        result.set_metadata("unpredictable", builder.module.add_metadata([]))
        return result

    return types.int64(types.boolean, types.int64, types.int64), emit


@cpu_step
def _child(nodes: Nodes, node: Number, value: Number) -> Number:
    right = node + nodes.link[node]
    if value != value:
        return node + 1 if nodes.missing_left[node] else right
    return _unpredictable(value <= nodes.threshold[node], node + 1, right)


@cpu_step
def _write(walks: Array, index: Number, slot: Number, node: Number, feature: Number) -> None:
    walk = at(walks, index * WALK_FIELDS)
    walk[SLOT], walk[NODE], walk[FEATURE] = slot, node, feature


@cpu_step
def _read(walks: Array, index: Number) -> tuple[Number, Number, Number]:
    walk = at(walks, index * WALK_FIELDS)
    return walk[SLOT], walk[NODE], walk[FEATURE]


@cpu_step
def _walk_rows(nodes: Nodes, scratch: Scratch, n_walks: Number) -> Number:
    """Take the rows from the root, a split, to their leaves. Returns the number of detours found."""
    n_detours = n_arrived = 0
    while n_walks > 0:
        n_left = 0
        for index in range(n_walks):
            slot, node, _ = _read(scratch.walks, index)
            feature = i64(nodes.feature[node])
            pair = at(scratch.values, 2 * (slot * scratch.values.shape[1] + feature))
            own, other = _child(nodes, node, pair[0]), _child(nodes, node, pair[1])
            _write(scratch.detours, n_detours, slot, other, feature)
            n_detours += first_detour(at(scratch.seen, slot * scratch.seen.shape[1]), feature, own != other)
            _write(scratch.walks, n_left, slot, own, LEAF)
            _write(scratch.arrived, n_arrived, slot, own, LEAF)
            arrived = i64(nodes.feature[own] == LEAF)
            n_left, n_arrived = n_left + 1 - arrived, n_arrived + arrived
        n_walks = n_left
    return n_detours


@cpu_step
def _walk_detours(nodes: Nodes, scratch: Scratch, n_walks: Number) -> None:
    """Each round first sets aside the walks that have arrived."""
    values, width, n_arrived = at(scratch.values, 0), scratch.values.shape[1], 0
    while n_walks > 0:
        n_left = 0
        for index in range(n_walks):
            slot, node, replaced = _read(scratch.detours, index)
            _write(scratch.detours, n_left, slot, node, replaced)
            _write(scratch.arrived, n_arrived, slot, node, replaced)
            arrived = i64(nodes.feature[node] == LEAF)
            n_left, n_arrived = n_left + 1 - arrived, n_arrived + arrived
        n_walks = n_left
        for _ in range(_STEPS):
            for index in range(n_walks):
                walk = at(scratch.detours, index * WALK_FIELDS)
                node = walk[NODE]
                feature = i64(nodes.feature[node])
                value = values[2 * (walk[SLOT] * width + max(feature, 0)) + (feature == walk[FEATURE])]
                walk[NODE] = _unpredictable(feature == LEAF, node, _child(nodes, node, value))


@cpu_step
def _load_pair(forest: Voters, tree: Number, X: Array, row: Number, donor: Number, values: Array) -> None:
    for feature in range(X.shape[1]):
        values[2 * feature] = split_value(forest, tree, feature, X[row, feature])
        values[2 * feature + 1] = split_value(forest, tree, feature, X[donor, feature])


@cpu_step
def _permute_tile(forest: Voters, truth: Truth, tree: Number, rows: Array, scratch: Scratch, rises: Array) -> None:
    feature, threshold, missing_left, link = forest.nodes
    nodes = Nodes(at(feature, 0), at(threshold, 0), missing_left, at(link, 0))
    for slot in range(len(rows)):
        _write(scratch.walks, slot, slot, forest.node_starts[tree], LEAF)
        for word in range(scratch.seen.shape[1]):
            scratch.seen[slot, word] = 0
    n_detours = _walk_rows(nodes, scratch, len(rows))
    for index in range(len(rows)):
        slot, leaf, _ = _read(scratch.arrived, index)
        scratch.losses[slot] = leaf_loss(forest, truth, tree, leaf, rows[slot])
    _walk_detours(nodes, scratch, n_detours)
    for index in range(n_detours):
        slot, leaf, feature = _read(scratch.arrived, index)
        rises[feature] += leaf_loss(forest, truth, tree, leaf, rows[slot]) - scratch.losses[slot]


@cpu_kernel
def permute(forest: Voters, truth: Truth, trial: Trial, X: Array, scratch: Scratch, rises: Array) -> None:
    """Add to rises, int64 (n_trees, n_features), the loss that replacing each feature causes."""
    for k in range(len(trial.keys)):
        tree, end = trial.first_tree + k, trial.bounds[k + 1]
        if forest.nodes.feature[forest.node_starts[tree]] == LEAF:
            continue
        for first in range(trial.bounds[k], end, TILE):
            rows = trial.rows[first : min(first + TILE, end)]
            for slot in range(len(rows)):
                _load_pair(forest, tree, X, rows[slot], donor_row(trial, k, first + slot), at(scratch.values[slot], 0))
            _permute_tile(forest, truth, tree, rows, scratch, rises[k])


@cpu_kernel
def tally_votes(forest: Voters, truth: Truth, tally: Tally, X: Array, drawn: Array, changes: Array) -> None:
    """Add to changes, int64 (2, n_trees), what each tree adds to the loss and to the rows that have a vote."""
    for tree in range(len(drawn)):
        for row in range(len(X)):
            if drawn[tree, row] == 0:
                changes[0, tree] += tally_vote(forest, truth, tally, tree, X, row)
                changes[1, tree] += tally.counts[row] == 1
