"""The best split of a tiny node: compare every row with every cut.

Extra-trees have few cuts, so they come here with larger nodes too.

Lanes hold features. Where few are candidates they repeat, and each group of lanes tries another row's codes as cuts.

tile[i]    a b c . | a b c . | a b c . | a b c .       row i's codes of features a, b and c
cuts[k]    row 4k  | 4k + 1  | 4k + 2  | 4k + 3
"""

from typing import Any, NamedTuple

import numpy as np

from ..compiler import cpu_step
from ..rules.bins import TINY_ROWS, cut_fraction, first_guess, random_cut, tiny_random_cut, widen_range
from ..rules.layout import MISSING, Number
from ..rules.nodes import MISSING_LEFT, Node, Split, beats, no_split
from ..rules.primitives import LANES, has_dtype, i32, i64, where
from ..rules.random import priority
from .candidates import SHORT_ROW, Walk, note_all_constants, note_constant, pick_features, ranked, start_walk
from .context import Context
from .score import Cuts, no_best, score_cuts
from .simd import (
    at,
    count_set,
    first_set,
    halves,
    lane,
    lane_numbers,
    largest,
    load,
    permute,
    prefetch,
    smallest,
    spread,
    store,
)
from .weigh import Weighing


class Tile(NamedTuple):
    n_features: Any
    shift: Any  # a group has 2**shift lanes
    features: Any  # of each lane


@cpu_step
def _group_shift(c: Context, n_features: Number) -> Number:
    return 4 if c.limits.random_cuts else 1 + (n_features > 2) + (n_features > 4) + (n_features > 8)


@cpu_step
def _fill_in_order(c: Context, node: Node, first: Number) -> Tile:
    """Fill the tile with the features from `first` on, straight from the rows."""
    s, n_features = c.scratch, min(c.source.n_features - first, LANES)
    shift = _group_shift(c, n_features)
    slots = min(lane_numbers() & ((1 << shift) - 1), n_features - 1)
    store(s.picked, 0, slots + first)
    for i in range(node.end - node.start):
        codes = i32(load(c.source.by_row, c.rows[node.start + i] * c.source.n_features + first))
        store(s.tile, i * LANES, permute(codes, slots))
    return Tile(n_features, shift, slots + first)


@cpu_step
def _varies(c: Context, node: Node, feature: Number) -> Number:
    column, rows, step = at(c.source.by_row, feature), c.rows, c.source.n_features
    first, middle = column[rows[node.start] * step], (node.start + node.end) >> 1
    if (column[rows[node.end - 1] * step] != first) | (column[rows[middle] * step] != first):
        return True
    differences = 0
    for i in range(node.start + 1, node.end - 1):
        differences |= column[rows[i] * step] ^ first
    return differences != 0


@cpu_step
def _pick_varying(c: Context, node: Node, walk: Walk, n_found: Number) -> tuple[Walk, Number]:
    """Fill `picked` with the next candidates, and say how many there are."""
    picked, n_picked = c.scratch.picked, 0
    if c.source.n_features <= SHORT_ROW and node.end - node.start <= TINY_ROWS:
        note_all_constants(c, node)
        return pick_features(c, node, walk, n_found, 0, LANES)
    while True:
        walk, end = pick_features(c, node, walk, n_found + n_picked, n_picked, LANES)
        if end == n_picked:
            return walk, n_picked
        for slot in range(n_picked, end):
            if _varies(c, node, picked[slot]):
                picked[n_picked], n_picked = picked[slot], n_picked + 1
            else:
                note_constant(c, node, picked[slot])


@cpu_step
def _fill_picked(c: Context, node: Node, n_picked: Number) -> Tile:
    """Vectors are put together in registers: one that was stored lane by lane would be slow to load."""
    s, shift, n_features = c.scratch, _group_shift(c, n_picked), c.source.n_features
    slots, features = lane_numbers() & ((1 << shift) - 1), spread(s.picked[0])
    for slot in range(1, n_picked):
        features = where(slots == slot, s.picked[slot], features)
    for i in range(node.end - node.start):
        row, codes = at(c.source.by_row, c.rows[node.start + i] * n_features), spread(i32(0))
        for slot in range(n_picked):
            codes = where(slots == slot, row[s.picked[slot]], codes)
        store(s.tile, i * LANES, codes)
    return Tile(n_picked, shift, features)


@cpu_step
def _rank_tile(c: Context, n_rows: Number, tile: Tile) -> None:
    for slot in range(tile.n_features):
        feature, holds = c.scratch.picked[slot], tile.features == c.scratch.picked[slot]
        for i in range(0, n_rows * LANES * (c.source.category_starts[feature] >= 0), LANES):
            rank = ranked(c.source, feature, c.scratch.tile[i + slot])
            store(c.scratch.tile, i, where(holds, rank, load(c.scratch.tile, i)))


@cpu_step
def _lay_all_cuts(c: Context, n_rows: Number, shift: Number) -> tuple[Number, Number]:
    """Returns the number of vectors of cuts, and the highest code of each lane."""
    s, groups, cuts, top = c.scratch, lane_numbers() >> shift, spread(i32(MISSING)), spread(i32(0))
    for i in range(n_rows):  # spare groups of the last vector repeat earlier cuts
        codes = load(s.tile, i * LANES)
        cuts, top = where(groups == (i & ((LANES >> shift) - 1)), codes, cuts), max(top, codes)
        store(s.cuts, (i << shift) & -LANES, cuts)
    return ((n_rows << shift) + LANES - 1) >> 4, top


@cpu_step
def _lay_random_cuts(c: Context, node: Node, tile: Tile) -> Number:
    """A random cut for each feature, then the one that leaves missing values alone. Returns the highest codes."""
    s, source, n_features = c.scratch, c.source, tile.n_features
    low, high, top = spread(i32(MISSING)), spread(i32(-1)), spread(i32(0))
    for i in range(node.end - node.start):
        codes = load(s.tile, i * LANES)
        low, high = widen_range(low, high, codes)
        top = max(top, codes)
    store(s.cuts, LANES, where(high < 0, low, high))
    if node.end - node.start <= TINY_ROWS:
        store(s.cuts, 0, tiny_random_cut(low, high, node.key, tile.features))
        return top
    store(s.cuts, 0, low)
    for slot in range(n_features):
        feature, least, most = s.picked[slot], s.cuts[slot], s.cuts[LANES + slot]
        for code in (i64(least), i64(most), first_guess(least, most, cut_fraction(node.key, feature))):
            prefetch(source.levels, source.level_starts[feature] + code)
    for slot in range(n_features):
        feature, start = s.picked[slot], source.level_starts[s.picked[slot]]
        s.cuts[slot] = random_cut(source.levels, start, s.cuts[slot], s.cuts[LANES + slot], node.key, feature)
    return top


@cpu_step
def _sum_cell(c: Context, addends: Any, first: Number, end: Number, sums: Any, count: Number) -> None:
    """Sum both halves of the addends of the rows on the left of each cut, two vectors of cuts at a time."""
    for cut in range(0, count, 2 * LANES):
        other = min(cut + LANES, count - LANES)
        cuts, other_cuts = load(c.scratch.cuts, cut), load(c.scratch.cuts, other)
        lower = upper = other_lower = other_upper = spread(i32(0))
        for i in range(first, end):
            codes, a, b = load(c.scratch.tile, i * LANES), addends[2 * i], addends[2 * i + 1]
            left, other_left = codes <= cuts, codes <= other_cuts
            lower, upper = where(left, lower + a, lower), where(left, upper + b, upper)
            other_lower = where(other_left, other_lower + a, other_lower)
            other_upper = where(other_left, other_upper + b, other_upper)
        store(sums, cut, lower)
        store(sums, count + cut, upper)
        store(sums, other, other_lower)
        store(sums, count + other, other_upper)


@cpu_step
def _sum_left(c: Context, weighing: Weighing, count: Number) -> None:
    """Rows are sorted by class, so a cell of two classes needs only its own."""
    s, first = c.scratch, 0
    for cell in range(weighing.n_cells + weighing.counts_rows):
        end, addends = weighing.n_rows, halves(s.addends, cell * c.stride)
        if has_dtype(c.targets, np.int32):
            counting = cell == weighing.n_cells
            first, end = where(counting, 0, first), where(counting, end, s.cell_ends[cell])
            addends = halves(s.addends, counting * c.stride)
        _sum_cell(c, addends, first, end, at(s.left, 2 * cell * count), count)
        first = end if has_dtype(c.targets, np.int32) else 0


@cpu_step
def _try_tile(c: Context, node: Node, weighing: Weighing, tile: Tile, split: Split) -> Split:
    s, best, directions = c.scratch, no_best(), spread(i32(0))
    slots = lane_numbers() & ((1 << tile.shift) - 1)
    if c.limits.random_cuts:
        n_cuts, top = 1, _lay_random_cuts(c, node, tile)
    else:
        n_cuts, top = _lay_all_cuts(c, weighing.n_rows, tile.shift)
    has_missing = count_set((top == MISSING) & (slots < tile.n_features)) > 0
    count = LANES * (n_cuts + (c.limits.random_cuts & has_missing))
    for slot in range(tile.n_features * c.limits.monotonic):
        directions = where(slots == slot, c.source.directions[s.picked[slot]], directions)
    for side in range(1 + has_missing):
        for i in range(0, side * weighing.n_rows * LANES, LANES):  # missing values go below every cut
            store(s.tile, i, where(load(s.tile, i) == MISSING, -1, load(s.tile, i)))
        _sum_left(c, weighing, count)
        best = score_cuts(c, weighing, Cuts(s.left, count, s.cuts, 0, side * MISSING_LEFT, directions), best)
    gains, ranks = where(slots < tile.n_features, best.gain, -1), priority(node.key, tile.features)
    gain = largest(gains)
    rank = largest(where(gains == gain, ranks, -(2**31)))
    cuts = where((gains == gain) & (ranks == rank), best.cut, 2 * MISSING_LEFT)
    winner = first_set(cuts == smallest(cuts))
    if beats(gain, rank, split):
        return Split(gain, rank, lane(tile.features, winner), smallest(cuts), lane(best.middle, winner))
    return split


@cpu_step
def search_tiny(c: Context, node: Node, weighing: Weighing) -> Split:
    split, walk, n_found = no_split(), start_walk(c, node), 0
    while n_found < c.limits.max_features:
        if c.source.takes_all:
            tile = _fill_in_order(c, node, n_found)
        else:
            walk, n_picked = _pick_varying(c, node, walk, n_found)
            if n_picked == 0:
                break
            tile = _fill_picked(c, node, i64(n_picked))
        if c.source.has_categories:
            _rank_tile(c, weighing.n_rows, tile)
        split, n_found = _try_tile(c, node, weighing, tile, split), n_found + tile.n_features
    return split
