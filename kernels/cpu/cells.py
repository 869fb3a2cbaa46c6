"""Count a node's rows into the bins of one feature, and sum those from the left."""

from typing import Any, NamedTuple

import numpy as np

from ..compiler import cpu_step
from ..rules.bins import FIRST_BIN, Bins, bin_of, last_code
from ..rules.gain import TILE_ROWS
from ..rules.layout import MISSING, Number
from ..rules.primitives import LANES, has_dtype, i32, i64, where
from .context import Context
from .scratch import COPIED_CELLS
from .simd import at, count_set, lane, lane_numbers, load, running_sum, spread, store, total
from .weigh import Weighing
from .x86 import store_chosen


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
def add_rows(cells: Any, indices: Any, addends: Any, n_rows: Number) -> None:
    whole = n_rows & -8
    for first in range(0, whole, 8):  # unrolled
        for i in range(8):
            cells[indices[first + i]] += addends[first + i]
    for i in range(whole, n_rows):
        cells[indices[i]] += addends[i]


@cpu_step
def _add_sparse_rows(c: Context, cells: Any, codes: Any, low: Number, addends: Any, n_rows: Number) -> None:
    """Like `add_rows`, without the rows of the lowest code."""
    s, n_chosen = c.scratch, 0
    for i in range(0, n_rows, LANES):
        chosen = (load(codes, i) != low) & (lane_numbers() < n_rows - i)
        store_chosen(s.chosen_indices, n_chosen, load(s.indices, i), chosen)
        store_chosen(s.chosen, n_chosen, load(addends, i), chosen)
        n_chosen += count_set(chosen)
    add_rows(cells, s.chosen_indices, s.chosen, n_chosen)


@cpu_step
def _count_tile(
    c: Context, weighing: Weighing, codes: Any, bins: Bins, shape: Shape, first: Number, sparse: Number
) -> None:
    s, labels, n_rows = c.scratch, has_dtype(c.targets, np.int32), min(weighing.n_rows - first, TILE_ROWS)
    copies, width = (lane_numbers() & (shape.n_copies - 1)) * (shape.n_cells * shape.width), shape.width
    for extra in range(1 + (labels & weighing.counts_rows)):
        for i in range(0, n_rows, LANES):
            index = bin_of(bins, i32(load(codes, first + i))) + copies
            if labels:
                index += width * (spread(i32(weighing.n_cells)) if extra else load(s.row_cells, first + i))
            store(s.indices, i, index)
        for cell in range(1 if labels else shape.n_cells):
            cells, addends = at(s.cells, cell * width), at(s.addends, (cell + extra) * c.stride + first)
            if sparse:
                _add_sparse_rows(c, cells, at(codes, first), bins.low, addends, n_rows)
            else:
                add_rows(cells, s.indices, addends, n_rows)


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
def _restore_lowest(c: Context, left: Any, n_sums: Number, width: Number) -> None:
    """The rows that were left out are what the totals lack."""
    for place in range(i64(has_dtype(c.targets, np.int32)), n_sums):
        sums = at(left, place * width)
        lacking = c.scratch.totals[place] - sums[width - 1]
        for i in range(0, width, LANES):
            store(sums, i, where(lane_numbers() + i < FIRST_BIN, load(sums, i), load(sums, i) + lacking))


@cpu_step
def count_bins(
    c: Context, weighing: Weighing, codes: Any, bins: Bins, one_cut: Number, has_totals: Number
) -> tuple[Number, Number]:
    """Returns the width of the sums, and whether they are in `wide_left` rather than `left`.

    If most rows at the node's ends have the lowest code, only the other rows are counted.
    """
    n_rows, labels = weighing.n_rows, has_dtype(c.targets, np.int32)
    shape, wide = _shape_for(weighing, bins), n_rows * weighing.largest_addend >= 2**31
    n_lowest = count_set(load(codes, 0) == bins.low) + count_set(load(codes, n_rows - LANES) == bins.low)
    one_cut &= not labels
    sparse = n_lowest > LANES + 2 and not one_cut and (has_totals or not labels)
    shape = Shape(1, shape.n_cells, shape.width) if one_cut or (sparse and bins.count > 8) else shape
    for first in range(0, n_rows, TILE_ROWS):
        if one_cut:
            _count_two_bins(c, weighing, codes, bins, shape, first)
        else:
            _count_tile(c, weighing, codes, bins, shape, first, sparse)
        if wide:
            _empty_cells(c, shape)
    if wide:
        _accumulate_wide(c, shape.n_cells, shape.width)
        _restore_lowest(c, c.scratch.wide_left, 2 * shape.n_cells * sparse, shape.width)
    else:
        _accumulate(c, shape)
        _restore_lowest(c, c.scratch.left, 2 * shape.n_cells * sparse, shape.width)
    return shape.width, wide
