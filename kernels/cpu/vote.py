"""Send rows down trees.

Both kernels add each tree's vote to `sums` (n_rows, n_columns), or else write its leaf to `leaves` (n_rows, n_trees):
one of the two is empty. A tree skips the rows that it drew, unless `drawn` (n_trees, n_rows) is empty.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ..compiler import cpu_kernel, cpu_step
from ..rules.layout import Array, Number, Voters
from ..rules.primitives import LANES, i32, i64, where
from ..rules.vote import add_vote, find_leaf
from .memory import aligned
from .packed import key_of, link_at, offset_at, pack, right_of, step
from .simd import at, count_set, lane_numbers, load, prefetch, store
from .x86 import store_chosen

_BLOCK_ROWS = 33 * LANES  # a power of two would make a block's columns collide in the cache
_BLOCK_KEYS = 1 << 24  # at most, for very wide tables
_BUSY_ONE_IN, _BUSY_LEAST = 28, 8  # a pass over a whole block costs as much as a step of that share, and so many more
_STEPS = 3  # between two sweeps for rows that have arrived


class Scratch(NamedTuple):
    packed: Array  # int64: one tree
    keys: Array  # (n_blocks, n_columns, block_rows), for the rows that share one packing of a tree
    places: Array  # int32 (block_rows,): where each row of a block is, plus 1 at a leaf; -1 if it has no vote
    moving: Array  # the rows that have not arrived
    moved: Array  # and where each of those is
    busy: Array  # a stack of places, each followed by its number of rows


def make_scratch(forest: Voters, columns: Array) -> Scratch:
    """A missing value's key is above all others. If there is any, it is below them in a second copy of the columns."""
    (n_features, n_rows), n_nodes = columns.shape, int(np.diff(forest.node_starts).max())
    block_rows = LANES * math.ceil(min(n_rows, _BLOCK_ROWS, _BLOCK_KEYS / n_features) / LANES)
    n_blocks = math.ceil(min(max(2 * n_nodes, 2048), n_rows) / block_rows)
    n_columns = n_features * (2 if np.isnan(columns.min()) else 1)
    keys = aligned((n_blocks, n_columns, block_rows), f"i{columns.itemsize}")
    return Scratch(np.empty(2 * n_nodes, np.int64), keys, *aligned((4, 2 * _BLOCK_ROWS), np.int32))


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
def _write_keys(values: Any, keys: Any, n_rows: Number, shift: Number) -> None:
    lowest = key_of(type(values[0])(-np.inf))
    for row in range(n_rows):
        keys[row] = where(values[row] == values[row], key_of(values[row]), -lowest)
    for row in range(n_rows if shift else 0):
        keys[shift + row] = where(values[row] == values[row], keys[row], lowest)


@cpu_step
def _write_ranks(ranks: Any, levels: Any, keys: Any, n_rows: Number, shift: Number) -> None:
    for row in range(n_rows):
        if levels[row] == levels[row]:
            keys[row] = keys[shift + row] = key_of(type(levels[0])(ranks[i64(levels[row])]))


@cpu_step
def _marked(words: Any, place: Number) -> Number:
    """Odd at a leaf, like the -1 of a row without a vote: rows that move on are told by their place alone."""
    return i32(place + (right_of(words, place) == place))


@cpu_step
def _pass_busy_nodes(s: Scratch, keys: Any, n_rows: Number, n_voting: Number) -> None:
    """Move the rows past each node that many of them reach, by comparing its whole column, LANES rows at a time.

    That needs little from memory, so the next block is fetched meanwhile.
    """
    words, places, busy, height = at(s.packed, 0), at(s.places, 0), at(s.busy, 0), 2
    ahead, busy[0], busy[1] = at(keys, s.keys.shape[1] * s.keys.shape[2]), 0, n_voting
    while height > 0:
        height -= 2
        place, n_here = busy[height], busy[height + 1]
        column, threshold, right = at(keys, offset_at(words, place)), words[place], right_of(words, place)
        if right != place and _BUSY_ONE_IN * (n_here - _BUSY_LEAST) >= n_rows:
            n_left, to_left, to_right = 0, _marked(words, place + 2), _marked(words, right)
            for row in range(0, n_rows, LANES):
                some, goes_left = load(places, row), load(column, row) <= threshold
                store(places, row, where(some == place, where(goes_left, to_left, to_right), some))
                n_left += count_set((some == place) & goes_left)
                prefetch(ahead, row)
                prefetch(ahead, row + LANES // 2)  # wide keys take two cache lines
            busy[height], busy[height + 1] = right, n_here - n_left
            height += 2 * (n_here > n_left)
            busy[height], busy[height + 1] = place + 2, n_left
            height, ahead = height + 2, at(ahead, s.keys.shape[2])


@cpu_step
def _descend(s: Scratch, keys: Any, n_rows: Number) -> None:
    """No row waits for another, and none branches: the processor overlaps their loads."""
    words, places, moving, moved = at(s.packed, 0), at(s.places, 0), at(s.moving, 0), at(s.moved, 0)
    for row in range(0, n_rows, LANES):
        store(moving, row, lane_numbers() + row)
        store(moved, row, load(places, row))
    while n_rows > 0:
        n_moving = 0
        for i in range(0, n_rows, LANES):
            rows, some = load(moving, i), load(moved, i)
            moves = ((some & 1) == 0) & (lane_numbers() < n_rows - i)
            store_chosen(moving, n_moving, rows, moves)
            store_chosen(moved, n_moving, some, moves)
            n_moving += count_set(moves)
        for _ in range(_STEPS):
            for i in range(n_moving):
                place = i64(moved[i])
                moved[i] = step(words, place, keys[moving[i] + offset_at(words, place)])
        for i in range(n_moving):
            places[moving[i]] = moved[i] = _marked(words, moved[i])
        n_rows = n_moving


@cpu_step
def _find_places(s: Scratch, keys: Any, n_rows: Number, drawn: Any, any_drawn: Number) -> None:
    places, n_voting = at(s.places, 0), n_rows
    for row in range(0, n_rows, LANES):
        store(places, row, where(lane_numbers() < n_rows - row, i32(0), i32(-1)))
    for row in range(n_rows if any_drawn else 0):
        places[row] = -(drawn[row] > 0)
        n_voting += places[row]
    _pass_busy_nodes(s, keys, n_rows, n_voting)
    _descend(s, keys, n_rows)


@cpu_kernel
def send_in_step(forest: Voters, columns: Array, s: Scratch, drawn: Array, sums: Array, leaves: Array) -> None:
    """Pack each tree once for as many rows as `s.keys` has room for, and send those down a block at a time."""
    (n_features, n_all), (n_blocks, n_columns, size) = columns.shape, s.keys.shape
    words, places, shift = at(s.packed, 0), at(s.places, 0), (n_columns - n_features) * size
    for start in range(0, n_all, n_blocks * size):
        for tree in range(len(forest.node_starts) - 1):
            categories, ranks = at(forest.category_starts, 0), at(forest.ranks, tree * forest.ranks.shape[1])
            pack(forest, tree, at(columns, 0)[0], size, shift, words)
            for first in range(start, min(start + n_blocks * size, n_all), size):
                keys, n_rows = at(s.keys, (first - start) * n_columns), min(size, n_all - first)
                for feature in range(n_features if tree == 0 or forest.ranks.shape[1] > 0 else 0):
                    values, own = at(columns, feature * n_all + first), at(keys, feature * size)
                    if tree == 0:
                        _write_keys(values, own, n_rows, shift)
                    if categories[feature] >= 0:
                        _write_ranks(at(ranks, categories[feature]), values, own, n_rows, shift)
                _find_places(s, keys, n_rows, at(drawn, tree * n_all + first), len(drawn) > 0)
                for row in range(n_rows):
                    place = places[row] - 1
                    if place >= 0:
                        _report(forest, tree, place >> 1, link_at(words, place), np.uint64(first + row), sums, leaves)
