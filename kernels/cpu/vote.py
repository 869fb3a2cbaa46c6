"""Send rows down trees.

Both kernels add each tree's vote to `sums` (n_rows, n_columns), or else write its leaf to `leaves` (n_rows, n_trees):
one of the two is empty. A tree skips the rows that it drew, unless `drawn` (n_trees, n_rows) is empty.
"""

from typing import NamedTuple

import numpy as np

from ..compiler import cpu_kernel, cpu_step
from ..rules.layout import LEAF, Array, Number, Voters
from ..rules.primitives import f64, has_dtype, i32, i64, reinterpret, where
from ..rules.vote import add_vote, find_leaf, split_value
from .simd import at, halves

_BLOCK_ROWS = 512
_STEPS = 3  # between two sweeps for rows that have arrived
_LEAF_KEY = -(2**63)


class Scratch(NamedTuple):
    packed: Array  # int64 (2 * n_nodes,): one tree, see `_pack`
    rows: Array  # int32 (_BLOCK_ROWS,): the rows that vote
    ends: Array  # the place in `packed` where each row has arrived
    moving: Array  # the rows that have not arrived
    places: Array  # and where each of those is


def make_scratch(forest: Voters) -> Scratch:
    packed = np.empty(2 * np.diff(forest.node_starts).max(), np.int64)
    return Scratch(packed, *np.empty((4, _BLOCK_ROWS + 1), np.int32))


@cpu_step
def _report(forest: Voters, tree: Number, node: Number, link: Number, row: Number, sums: Array, leaves: Array) -> None:
    if len(leaves) > 0:
        leaves[row, tree] = node
    else:
        add_vote(forest, tree, link, sums, row)


@cpu_kernel
def send_singly(forest: Voters, X: Array, drawn: Array, sums: Array, leaves: Array) -> None:
    for tree in range(len(forest.node_starts) - 1):
        for row in range(len(X)):
            if len(drawn) == 0 or drawn[tree, row] == 0:
                leaf = find_leaf(forest, tree, X, row)
                _report(forest, tree, leaf - forest.node_starts[tree], forest.nodes.link[leaf], row, sums, leaves)


@cpu_step
def _key(value: Number) -> Number:
    """An integer of the same width and order. Integers compare sooner than floats."""
    bits = reinterpret(value + type(value)(0))
    return where(bits < 0, bits ^ (2**31 - 1 if has_dtype(bits, np.int32) else 2**63 - 1), bits)


@cpu_step
def _threshold_key(threshold: Number, like: Number) -> Number:
    """The key of the highest number of that type which is not above the threshold."""
    near = type(like)(threshold)
    return i64(_key(near)) - (f64(near) > threshold)


@cpu_step
def _write_keys(X: Array, keys: Array, first: Number, end: Number) -> None:
    """A missing value is above all others; in a second copy of the columns, if there is room, it is below."""
    n_features, lowest = X.shape[1], _key(X.dtype.type(-np.inf))
    for row in range(first, end):
        values, high, low = at(X[row], 0), at(keys[row - first], 0), at(keys[row - first], n_features)
        for i in range(n_features):
            high[i] = _key(values[i]) if values[i] == values[i] else ~lowest + 1
        for i in range(keys.shape[1] - n_features):
            low[i] = high[i] if values[i] == values[i] else lowest


@cpu_step
def _rank_levels(forest: Voters, tree: Number, X: Array, keys: Array) -> None:
    for feature in range(X.shape[1]):
        if forest.category_starts[feature] >= 0:
            for row in range(len(X)):
                rank = X.dtype.type(split_value(forest, tree, feature, X[row, feature]))
                if rank == rank:
                    keys[row, feature] = keys[row, keys.shape[1] - X.shape[1] + feature] = _key(rank)


@cpu_step
def _pack(forest: Voters, tree: Number, like: Number, shift: Number, packed: Array) -> None:
    """Give each node 16 bytes: its threshold's key, a column, and the place of its right child.

    A leaf is its own right child, and its key, which is below all others, carries its link. A split that sends
    missing values left reads the column `shift` further on.
    """
    first, nodes, words = forest.node_starts[tree], forest.nodes, at(packed, 0)
    features, links, missing_left = at(nodes.feature, first), at(nodes.link, first), at(nodes.missing_left, first)
    for i in range(forest.node_starts[tree + 1] - first):
        leaf, key = features[i] == LEAF, _threshold_key(at(nodes.threshold, first)[i], like)
        words[2 * i] = where(leaf, _LEAF_KEY | (links[i] & 0xFFFFFFFF), key)
        words[2 * i + 1] = where(leaf, i << 33, ((i + links[i]) << 33) | (features[i] + shift * missing_left[i]))


@cpu_step
def _descend(s: Scratch, keys: Array, width: Number, n_moving: Number) -> None:
    """No row waits for another, and none branches: the processor overlaps their loads."""
    packed, ends, moving, places = at(s.packed, 0), at(s.ends, 0), at(s.moving, 0), at(s.places, 0)
    while n_moving > 0:
        for _ in range(_STEPS):
            for i in range(n_moving):
                place, fields = i64(places[i]), halves(packed, places[i])
                places[i] = where(i64(keys[moving[i] * width + fields[2]]) <= packed[place], place + 2, fields[3])
        n_left = 0
        for i in range(n_moving):
            row, place = moving[i], places[i]
            moving[n_left], places[n_left], ends[row] = row, place, place
            n_left += halves(packed, place)[3] != place
        n_moving = n_left


@cpu_kernel
def send_in_step(forest: Voters, X: Array, keys: Array, s: Scratch, drawn: Array, sums: Array, leaves: Array) -> None:
    """Pack each tree once for as many rows as `keys` has, and send those down a block at a time.

    `keys` is scratch: integers as wide as X's floats, with twice as many columns if a value is missing.
    """
    width, rows, moving, places = keys.shape[1], at(s.rows, 0), at(s.moving, 0), at(s.places, 0)
    for start in range(0, len(X), len(keys)):
        end = min(start + len(keys), len(X))
        _write_keys(X, keys, start, end)
        for tree in range(len(forest.node_starts) - 1):
            _pack(forest, tree, X[0, 0], width - X.shape[1], s.packed)
            for first in range(start, end, _BLOCK_ROWS):
                block, n_rows = X[first : min(first + _BLOCK_ROWS, end)], 0
                if forest.ranks.shape[1] > 0:
                    _rank_levels(forest, tree, block, keys[first - start :])
                for row in range(len(block)):
                    places[row], rows[n_rows], moving[n_rows] = 0, row, row
                    n_rows += len(drawn) == 0 or drawn[tree, first + row] == 0
                _descend(s, at(keys, (first - start) * width), width, n_rows)
                for i in range(n_rows):
                    place = at(s.ends, 0)[rows[i]]
                    link = i32(at(s.packed, 0)[place])
                    _report(forest, tree, place >> 1, link, np.uint64(first + rows[i]), sums, leaves)
