"""Send rows down trees.

Both kernels add each tree's vote to `sums` (n_rows, n_columns), or else write its leaf to `leaves` (n_rows, n_trees):
one of the two is empty. A tree skips the rows that it drew, unless `drawn` (n_trees, n_rows) is empty.
"""

from typing import NamedTuple

import numpy as np

from ..compiler import cpu_kernel, cpu_step
from ..rules.layout import LEAF, Array, Number, Voters
from ..rules.primitives import f64, i32, i64, reinterpret, where
from ..rules.vote import add_vote, find_leaf, split_value
from .simd import at, halves

_BLOCK_ROWS = 256
_NAN_BITS = 0x7FF8 << 48


class Scratch(NamedTuple):
    packed: Array  # float64 (2 * n_nodes,): one tree, see `_pack`
    places: Array  # int32 (_BLOCK_ROWS,): each row's place in `packed`
    rows: Array  # int32 (_BLOCK_ROWS,): those that vote
    active: Array  # int32 (_BLOCK_ROWS,): those that have not reached a leaf


def make_scratch(forest: Voters) -> Scratch:
    return Scratch(np.empty(2 * np.diff(forest.node_starts).max()), *np.empty((3, _BLOCK_ROWS + 1), np.int32))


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
def _pack(forest: Voters, tree: Number, shift: Number, packed: Array) -> None:
    """Give each node 16 bytes: a threshold, a column, and the place of its right child.

    A leaf is its own right child, and its threshold is a NaN, which sends all rows right and carries its link.
    A split that sends missing values left reads the column `shift` further on.
    """
    first, nodes, thresholds, fields = forest.node_starts[tree], forest.nodes, at(packed, 0), halves(packed, 0)
    features, links, missing_left = at(nodes.feature, first), at(nodes.link, first), at(nodes.missing_left, first)
    for i in range(forest.node_starts[tree + 1] - first):
        leaf, marked = features[i] == LEAF, reinterpret(_NAN_BITS | (links[i] & 0xFFFFFFFF))
        thresholds[2 * i] = where(leaf, marked, at(nodes.threshold, first)[i])
        fields[4 * i + 2] = where(leaf, 0, features[i] + shift * missing_left[i])
        fields[4 * i + 3] = 2 * where(leaf, i, i + links[i])


@cpu_step
def _rank_levels(forest: Voters, tree: Number, X: Array, cells: Array, first: Number, end: Number) -> None:
    for feature in range(X.shape[1]):
        if forest.category_starts[feature] >= 0:
            for row in range(first, end):
                rank = split_value(forest, tree, feature, X[row, feature])
                if rank == rank:
                    cells[row, feature] = cells[row, cells.shape[1] - X.shape[1] + feature] = rank


@cpu_step
def _step(packed: Array, values: Array, place: Number) -> Number:
    fields = halves(packed, place)
    return where(f64(values[fields[2]]) <= packed[place], place + 2, fields[3])


@cpu_step
def _descend(s: Scratch, cells: Array, width: Number, n_active: Number) -> None:
    """No row waits for another, and none branches: the processor overlaps their loads."""
    packed, places, active = at(s.packed, 0), at(s.places, 0), at(s.active, 0)
    while n_active > 0:
        n_left = 0
        for i in range(n_active):
            row = active[i]
            values = at(cells, row * width)
            place = places[row] = _step(packed, values, _step(packed, values, _step(packed, values, i64(places[row]))))
            active[n_left] = row
            n_left += halves(packed, place)[3] != place
        n_active = n_left


@cpu_kernel
def send_in_step(
    forest: Voters, X: Array, cells: Array, stretch: int, s: Scratch, drawn: Array, sums: Array, leaves: Array
) -> None:
    """Pack each tree once for a `stretch` of rows, and send those down a block at a time.

    `cells` is X, or a copy to hold the ranks of categories. Where values are missing it has each column a second
    time, with -inf for them.
    """
    width = cells.shape[1]
    for start in range(0, len(X), stretch):
        for tree in range(len(forest.node_starts) - 1):
            _pack(forest, tree, width - X.shape[1], s.packed)
            for first in range(start, min(start + stretch, len(X)), _BLOCK_ROWS):
                end, n_rows = min(first + _BLOCK_ROWS, start + stretch, len(X)), 0
                if forest.ranks.shape[1] > 0:
                    _rank_levels(forest, tree, X, cells, first, end)
                places, rows, active = at(s.places, 0), at(s.rows, 0), at(s.active, 0)
                for row in range(end - first):
                    places[row], rows[n_rows], active[n_rows] = 0, row, row
                    n_rows += len(drawn) == 0 or drawn[tree, first + row] == 0
                _descend(s, at(cells, first * width), width, n_rows)
                for i in range(n_rows):
                    place = places[rows[i]]
                    link = i32(reinterpret(at(s.packed, 0)[place]))
                    _report(forest, tree, place >> 1, link, np.uint64(first + rows[i]), sums, leaves)
