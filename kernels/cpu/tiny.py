"""The best split of a tiny node. Each lane takes a feature, and compares every row with every cut."""

import numpy as np

from ..compiler import cpu_step
from ..rules.bins import random_cut, varies, widen_range
from ..rules.layout import MISSING, Number
from ..rules.nodes import MISSING_LEFT, Node, Split, beats, no_split
from ..rules.primitives import LANES, has_dtype, i32, where
from ..rules.random import priority
from .candidates import Walk, note_constant, pick_features, rank_levels, start_walk
from .context import Context
from .score import Cuts, no_best, score_cuts
from .simd import at, count_set, first_set, halves, lane, lane_numbers, largest, load, spread, store
from .weigh import Weighing


@cpu_step
def _code_ranges(c: Context, n_rows: Number) -> tuple[Number, Number, Number]:
    low, high, top = spread(i32(MISSING)), spread(i32(-1)), spread(i32(0))
    for i in range(n_rows):
        codes = load(c.scratch.tile, i * LANES)
        low, high = widen_range(low, high, codes)
        top = max(top, codes)
    return low, high, top == MISSING


@cpu_step
def _rank_lanes(c: Context, first: Number, end: Number, n_rows: Number) -> None:
    if c.source.has_categories:
        for slot in range(first, end):
            rank_levels(c.source, c.scratch.picked[slot], at(c.scratch.tile, slot), n_rows, LANES)


@cpu_step
def _fill_in_order(c: Context, node: Node, first: Number) -> Number:
    """Fill the tile with the features from `first` on, straight from the rows. Returns how many there are."""
    s, n_features = c.scratch, c.source.n_features
    n_lanes = min(n_features - first, LANES)
    store(s.picked, 0, min(lane_numbers() + first, n_features - 1))
    for i in range(node.end - node.start):
        store(s.tile, i * LANES, load(c.source.by_row, c.rows[node.start + i] * n_features + first))
    _rank_lanes(c, 0, n_lanes, node.end - node.start)
    return n_lanes


@cpu_step
def _fill_by_walk(c: Context, node: Node, walk: Walk, n_found: Number) -> tuple[Walk, Number, Number]:
    """Fill the tile with the next candidates. Returns the walk, the candidates so far and the lanes in use."""
    s, n_rows, n_lanes = c.scratch, node.end - node.start, 0
    while True:
        walk, end = pick_features(c, node, walk, n_found, n_lanes, LANES)
        if end == n_lanes:
            return walk, n_found, n_lanes
        for i in range(n_rows):
            row = at(c.source.by_row, c.rows[node.start + i] * c.source.n_features)
            for slot in range(n_lanes, end):
                s.tile[i * LANES + slot] = row[s.picked[slot]]
        _rank_lanes(c, n_lanes, end, n_rows)
        low, high, has_missing = _code_ranges(c, n_rows)
        fresh = (lane_numbers() >= n_lanes) & (lane_numbers() < end)
        constant = fresh ^ (fresh & varies(low, high, has_missing))
        n_found, n_lanes = n_found + end - n_lanes - count_set(constant), end
        for _ in range(count_set(constant)):
            slot = first_set(constant)
            note_constant(c, node, s.picked[slot])
            constant &= lane_numbers() != slot


@cpu_step
def _sum_left(c: Context, weighing: Weighing, n_cuts: Number, side: Number) -> None:
    """Sum the rows on the left of each cut, two cuts at a time. `side` puts missing values there too."""
    s, labels, count, first = c.scratch, has_dtype(c.targets, np.int32), n_cuts * LANES, 0
    if side:
        for i in range(0, weighing.n_rows * LANES, LANES):
            store(s.tile, i, where(load(s.tile, i) == MISSING, -1, load(s.tile, i)))
    for cell in range(weighing.n_cells + weighing.counts_rows):
        end, addends = weighing.n_rows, halves(s.addends, cell * c.stride)
        if labels:
            counting = cell == weighing.n_cells
            first, end = where(counting, 0, first), where(counting, end, s.cell_ends[cell])
            addends = halves(s.addends, counting * c.stride)
        for cut in range(0, count, 2 * LANES):
            other = min(cut + LANES, count - LANES)
            cuts, other_cuts = load(s.cuts, cut), load(s.cuts, other)
            lower = upper = other_lower = other_upper = spread(i32(0))
            for i in range(first, end):
                codes, a, b = load(s.tile, i * LANES), addends[2 * i], addends[2 * i + 1]
                left, other_left = codes <= cuts, codes <= other_cuts
                lower, upper = where(left, lower + a, lower), where(left, upper + b, upper)
                other_lower = where(other_left, other_lower + a, other_lower)
                other_upper = where(other_left, other_upper + b, other_upper)
            sums = at(s.left, 2 * cell * count)
            store(sums, cut, lower)
            store(sums, count + cut, upper)
            store(sums, other, other_lower)
            store(sums, count + other, other_upper)
        first = end if labels else 0


@cpu_step
def _lay_cuts(c: Context, node: Node, n_lanes: Number) -> tuple[Number, Number]:
    """Every row's code is a cut; extra-trees try one, and missing values alone.

    Returns the number of cuts, and whether a value is missing.
    """
    s, n_rows, top = c.scratch, node.end - node.start, spread(i32(0))
    for i in range(0, n_rows * LANES, LANES):
        store(s.cuts, i, load(s.tile, i))
        top = max(top, load(s.tile, i))
    has_missing = count_set((top == MISSING) & (lane_numbers() < n_lanes)) > 0
    if not c.limits.random_cuts:
        return n_rows, has_missing
    low, high, _ = _code_ranges(c, n_rows)
    store(s.cuts, 0, low)
    store(s.cuts, LANES, where(high < 0, low, high))
    for slot in range(n_lanes):
        feature, start = s.picked[slot], c.source.level_starts[s.picked[slot]]
        s.cuts[slot] = random_cut(c.source.levels, start, s.cuts[slot], s.cuts[LANES + slot], node.key, feature)
    return 1 + has_missing, has_missing


@cpu_step
def _try_tile(c: Context, node: Node, weighing: Weighing, n_lanes: Number, split: Split) -> Split:
    s, best = c.scratch, no_best()
    n_cuts, has_missing = _lay_cuts(c, node, n_lanes)
    if c.limits.monotonic:
        for slot in range(n_lanes):
            s.indices[slot] = c.source.directions[s.picked[slot]]
    for side in range(1 + has_missing):
        _sum_left(c, weighing, n_cuts, side)
        best = score_cuts(
            c, weighing, Cuts(s.left, n_cuts * LANES, s.cuts, 0, side * MISSING_LEFT, load(s.indices, 0)), best
        )
    gains, features = where(lane_numbers() < n_lanes, best.gain, -1), load(s.picked, 0)
    gain, ranks = largest(gains), priority(node.key, features)
    rank = largest(where(gains == gain, ranks, -(2**31)))
    slot = first_set((gains == gain) & (ranks == rank))
    if beats(gain, rank, split):
        return Split(gain, rank, lane(features, slot), lane(best.cut, slot), lane(best.middle, slot))
    return split


@cpu_step
def search_tiny(c: Context, node: Node, weighing: Weighing) -> Split:
    split, walk, n_found = no_split(), start_walk(c, node), 0
    while n_found < c.limits.max_features:
        if c.source.takes_all:
            n_lanes = _fill_in_order(c, node, n_found)
            n_found += n_lanes
        else:
            walk, n_found, n_lanes = _fill_by_walk(c, node, walk, n_found)
        if n_lanes == 0:
            break
        split = _try_tile(c, node, weighing, n_lanes, split)
    return split
