"""The best split of a node that is not tiny: one histogram for each feature, zoomed where rows crowd."""

from typing import Any, NamedTuple

import numpy as np

from ..compiler import cpu_step
from ..rules.bins import (
    FIRST_BIN,
    Bins,
    bin_of,
    can_zoom,
    crowd_weight,
    cut_code,
    first_bins,
    last_code,
    varies,
    widen_range,
    zoom,
)
from ..rules.gain import TILE_ROWS
from ..rules.layout import MISSING, Number
from ..rules.nodes import MISSING_LEFT, Node, Split, beats, no_split
from ..rules.primitives import LANES, has_dtype, i32, i64, where
from ..rules.random import priority
from .candidates import gather, gather_stride, note_constant, pick_features, start_walk
from .context import COPIED_CELLS, Context
from .score import Best, Cuts, no_best, score_cuts
from .simd import (
    at,
    count_set,
    first_set,
    lane,
    lane_numbers,
    largest,
    load,
    running_sum,
    smallest,
    spread,
    store,
    total,
)
from .weigh import Weighing


@cpu_step
def _code_range(codes: Any, n_rows: Number) -> tuple[Number, Number, Number]:
    low, high, top = spread(i32(MISSING)), spread(i32(-1)), spread(i32(0))
    for i in range(0, n_rows, LANES):
        code = i32(load(codes, i))
        low, high = widen_range(low, high, code)
        top = max(top, code)
    return smallest(low), largest(high), count_set(top == MISSING) > 0


class Shape(NamedTuple):
    """Of the cells: (n_copies, n_cells, width). Rows take the copies in turn, since additions to one cell queue."""

    n_copies: Any
    n_cells: Any
    width: Any


@cpu_step
def _shape_for(weighing: Weighing, bins: Bins) -> Shape:
    width, n_cells = (bins.count + FIRST_BIN + LANES) & -LANES, weighing.n_cells + weighing.counts_rows
    room = min(weighing.n_rows, COPIED_CELLS)
    return Shape(where(8 * n_cells * width <= room, 8, where(2 * n_cells * width <= room, 4, 1)), n_cells, width)


@cpu_step
def _add_rows(cells: Any, indices: Any, addends: Any, n_rows: Number) -> None:
    for i in range(n_rows):
        cells[indices[i]] += addends[i]


@cpu_step
def _count_tile(c: Context, weighing: Weighing, codes: Any, bins: Bins, shape: Shape, first: Number) -> None:
    s, labels, n_rows = c.scratch, has_dtype(c.targets, np.int32), min(weighing.n_rows - first, TILE_ROWS)
    copies, width = (lane_numbers() & (shape.n_copies - 1)) * (shape.n_cells * shape.width), shape.width
    for extra in range(1 + (labels & weighing.counts_rows)):
        for i in range(0, n_rows, LANES):
            index = bin_of(bins, i32(load(codes, first + i))) + copies
            if labels:
                index += width * (spread(i32(weighing.n_cells)) if extra else load(s.row_cells, first + i))
            store(s.indices, i, index)
        for cell in range(1 if labels else shape.n_cells):
            _add_rows(at(s.cells, cell * width), s.indices, at(s.addends, (cell + extra) * c.stride + first), n_rows)


@cpu_step
def _count_two_bins(c: Context, weighing: Weighing, codes: Any, bins: Bins, shape: Shape, first: Number) -> None:
    """Where there is one cut, vectors add faster than a histogram: the rows below it, those above, and the missing."""
    n_rows, cut = min(weighing.n_rows - first, TILE_ROWS), last_code(bins, FIRST_BIN)
    for cell in range(shape.n_cells):
        below = present = every = spread(0)
        for i in range(first, first + n_rows, LANES):
            code = i32(load(codes, i))
            addends = where(lane_numbers() < first + n_rows - i, load(c.scratch.addends, cell * c.stride + i), 0)
            below, every = where(code <= cut, below + addends, below), every + addends
            present = where(code < MISSING, present + addends, present)
        cells = at(c.scratch.cells, cell * shape.width)
        cells[0] += total(every - present)
        cells[FIRST_BIN] += total(below)
        cells[FIRST_BIN + 1] += total(present - below)


@cpu_step
def _take_cells(cells: Any, shape: Shape, index: Number) -> Number:
    """The sum of the copies of LANES cells, which are cleared."""
    pairs = load(cells, index)
    store(cells, index, 0)
    for copy in range(1, shape.n_copies):
        pairs += load(cells, index + copy * shape.n_cells * shape.width)
        store(cells, index + copy * shape.n_cells * shape.width, 0)
    return pairs


@cpu_step
def _empty_cells(c: Context, shape: Shape) -> None:
    """Move the cells' halves to the wide histograms, before they overflow."""
    s, width = c.scratch, shape.width
    for cell in range(shape.n_cells):
        for i in range(0, width, LANES):
            pairs, lower = _take_cells(s.cells, shape, cell * width + i), 2 * cell * width + i
            store(s.wide, lower, load(s.wide, lower) + (pairs & 0xFFFFFFFF))
            store(s.wide, lower + width, load(s.wide, lower + width) + (pairs >> 32))


@cpu_step
def _accumulate(c: Context, shape: Shape) -> None:
    """Turn the cells into sums up to each bin."""
    s, width = c.scratch, shape.width
    for cell in range(shape.n_cells):
        carry = spread(0)
        for i in range(0, width, LANES):
            pairs = running_sum(_take_cells(s.cells, shape, cell * width + i))
            store(s.left, 2 * cell * width + i, pairs + carry)
            store(s.left, (2 * cell + 1) * width + i, (pairs + carry) >> 32)
            carry += lane(pairs, LANES - 1)


@cpu_step
def _accumulate_wide(c: Context, n_cells: Number, width: Number) -> None:
    s = c.scratch
    for start in range(0, 2 * n_cells * width, width):
        carry = spread(0)
        for i in range(start, start + width, LANES):
            sums = running_sum(load(s.wide, i))
            store(s.wide, i, 0)
            store(s.wide_left, i, sums + carry)
            carry += lane(sums, LANES - 1)


@cpu_step
def _move_missing_right(left: Any, n_sums: Number, width: Number) -> None:
    """Their bin is the first, so until now they are on the left of every cut."""
    for start in range(0, n_sums * width, width):
        missing = left[start]
        for i in range(start, start + width, LANES):
            store(left, i, load(left, i) - missing)


@cpu_step
def _crowded_bin(left: Any, bins: Bins, limit: Number) -> Number:
    """The first of the heaviest bins, if it is heavier than `limit`; else 0."""
    heaviest = spread(left[0]) & 0
    for i in range(FIRST_BIN + 1, FIRST_BIN + bins.count, LANES):
        inside = lane_numbers() < FIRST_BIN + bins.count - i
        heaviest = max(heaviest, where(inside, load(left, i) - load(left, i - 1), 0))
    if count_set(heaviest > limit) == 0:
        return 0
    index, weight = FIRST_BIN + 1, largest(heaviest)
    while left[index] - left[index - 1] != weight:
        index += 1
    return index


@cpu_step
def _scan(
    c: Context, weighing: Weighing, left: Any, bins: Bins, width: Number, has_missing: Number, feature: Number
) -> tuple[Best, Number]:
    best = no_best()
    if has_dtype(c.targets, np.int32):
        for place in range(1, weighing.n_channels + 1):
            c.scratch.totals[place] = left[(place + 1) * width - 1]
    for side in range(i64(has_missing), -1, -1):
        if has_missing and not side:
            _move_missing_right(left, 2 * (weighing.n_cells + weighing.counts_rows), width)
        cuts = Cuts(left, width, c.scratch.bin_numbers, FIRST_BIN, side * MISSING_LEFT, c.source.directions[feature])
        best = score_cuts(c, weighing, cuts, best)
    limit = crowd_weight(c.scratch.totals[0], weighing.n_rows)
    return best, _crowded_bin(left, bins, limit) if can_zoom(bins) else 0


@cpu_step
def _try_bins(
    c: Context, weighing: Weighing, codes: Any, bins: Bins, has_missing: Number, feature: Number, one_cut: Number
) -> tuple[Best, Number]:
    """The best cut between these bins in each lane, and the bin to zoom into, if any."""
    shape, wide = _shape_for(weighing, bins), weighing.n_rows * weighing.largest_addend >= 2**31
    one_cut &= not has_dtype(c.targets, np.int32)
    shape = Shape(1, shape.n_cells, shape.width) if one_cut else shape
    for first in range(0, weighing.n_rows, TILE_ROWS):
        if one_cut:
            _count_two_bins(c, weighing, codes, bins, shape, first)
        else:
            _count_tile(c, weighing, codes, bins, shape, first)
        if wide:
            _empty_cells(c, shape)
    if wide:
        _accumulate_wide(c, shape.n_cells, shape.width)
        return _scan(c, weighing, c.scratch.wide_left, bins, shape.width, has_missing, feature)
    _accumulate(c, shape)
    return _scan(c, weighing, c.scratch.left, bins, shape.width, has_missing, feature)


@cpu_step
def _keep_better(split: Split, best: Best, bins: Bins, feature: Number, rank: Number) -> Split:
    if count_set(beats(best.gain, rank, split)) == 0:
        return split
    gain = largest(best.gain)
    cuts = where(best.gain == gain, best.cut, 2 * MISSING_LEFT)
    cut = smallest(cuts)
    return Split(gain, rank, feature, cut_code(bins, cut), lane(best.middle, first_set(cuts == cut)))


@cpu_step
def search_histograms(c: Context, node: Node, weighing: Weighing) -> tuple[Split, Number]:
    """The best split, and the slot of `gathered` that still holds its feature's codes, or -1."""
    s, n_rows, stride = c.scratch, weighing.n_rows, gather_stride(weighing.n_rows)
    room = LANES if LANES * stride <= c.gather_room else c.gather_room // stride
    split, walk, n_found, kept = no_split(), start_walk(c, node), 0, -1
    while True:
        walk, n_picked = pick_features(c, node, walk, n_found, 0, room)
        if n_picked == 0:
            return split, kept
        gather(c, node, n_picked)
        kept = -1
        for slot in range(n_picked):
            feature, codes = s.picked[slot], at(s.gathered, slot * stride)
            low, high, has_missing = _code_range(codes, n_rows)
            if not varies(low, high, has_missing):
                note_constant(c, node, feature)
                continue
            n_found += 1
            start, crowded = c.source.level_starts[feature], 1
            bins = first_bins(c.limits, c.source.levels, start, node, feature, low, high)
            one_cut = bins.count <= 2  # such bins never zoom
            while crowded:
                best, crowded = _try_bins(c, weighing, codes, bins, has_missing, feature, one_cut)
                split = _keep_better(split, best, bins, feature, priority(node.key, feature))
                if crowded:
                    bins = zoom(bins, crowded, n_rows)
                    crowded = i64(bins.low < bins.high)
            kept = where(split.feature == feature, slot, kept)
