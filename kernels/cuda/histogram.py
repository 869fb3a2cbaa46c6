"""A crew adds rows to the histogram of one feature, in shared or global memory."""

from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from ..compiler import Compiled
from ..rules.bins import FIRST_BIN, Bins, bin_of, bin_within
from ..rules.gain import Scale, weight_units
from ..rules.layout import Array, Number, Work
from ..rules.primitives import has_dtype, i32, i64, u32, u64
from .compiler import cuda_step
from .rows import Four, Span, count_targets, four_from, fourfold
from .warp import Crew


class Histogram(NamedTuple):
    """Its cells are (n_sums, width), from cells[first] on."""

    cells: Array
    crew: Crew
    first: Any
    width: Any  # the bins, with those for missing values and for codes below and above them
    bins: Bins


class Addends(NamedTuple):
    """How to tell what a row adds to its node's sums. Only real targets are costly enough to round beforehand."""

    scale: Scale
    amounts: Array  # int32 (n_targets, n_entries), for real targets
    kept: Array  # int64 (n_entries,), in small nodes: both halves of each row's addend, for one load
    places: Array  # int32: which sum each label has; if empty, they follow the weight in order


@cuda_step
def width_of(bins: Bins) -> Number:
    return i32(bins.count + FIRST_BIN + 1)


@cuda_step
def histogram_of(cells: Array, crew: Crew, room: Number, bins: Bins) -> Histogram:
    """Each crew has `room` cells. An odd number of them spreads the crews over the banks of shared memory."""
    return Histogram(cells, crew, i32(crew.number * room), width_of(bins), bins)


@cuda_step
def cell_of(histogram: Histogram, place: Number, index: Number) -> Number:
    return u32(i32(histogram.first + place * histogram.width) + index)


@cuda_step
def count_sums(work: Work, n_channels: Number) -> Number:
    return i32(n_channels + 1 + (work.limits.min_leaf > 1))


@cuda_step
def clear(histogram: Histogram, n_sums: Number) -> None:
    """A member clears a run of cells, which needs no arithmetic for each."""
    crew, n_cells = histogram.crew, i32(n_sums * histogram.width)
    length = i32(u32(n_cells + crew.size - 1) // u32(crew.size)) | 1
    first, end = cell_of(histogram, 0, crew.member * length), cell_of(histogram, n_sums, 0)
    cell, end = i64(first), i64(min(u32(first + length), end))
    while cell < end:
        histogram.cells[u64(cell)], cell = 0, cell + 1


@cuda_step
def amount_at(work: Work, addends: Addends, channel: Number, position: Number, units: Number) -> Number:
    """What a row that weighs `units` adds to a channel, where targets are not labels."""
    if has_dtype(work.entries.targets, np.float64):
        return addends.amounts[u32(channel), position]
    return units if work.entries.targets[u32(channel), position] > np.float32(0) else i32(0)


@cuda_step
def addend_at(work: Work, addends: Addends, position: Number) -> tuple[Number, Number]:
    """A row's weight in the node's units, and the place of its label's sum or else its first amount."""
    units = weight_units(work.entries.weights[position], addends.scale)
    if not has_dtype(work.entries.targets, np.int32):
        return units, amount_at(work, addends, 0, position, units)
    label = i32(work.entries.targets[0, position])
    return units, addends.places[u32(label)] if len(addends.places) > 0 else i32(label + 1)


@cuda_step
def kept_addend(work: Work, addends: Addends, position: Number) -> tuple[Number, Number]:
    """What `addend_at` gave when a small node was weighed."""
    both = addends.kept[position]
    return i32(both), i32(both >> 32)


@cuda_step
def has_one_class(work: Work) -> Number:
    """Whether a row adds to the sum of its class alone, which halves the atomics. Sum 0 then lacks those rows' weight.

    Where one 0/1 channel stands for two classes, sum 0 is that of the first class.
    """
    targets = work.entries.targets
    return has_dtype(targets, np.int32) | (has_dtype(targets, np.float32) & (work.limits.n_channels == 1))


@cuda_step
def _add_row(work: Work, histogram: Histogram, index: Number, addend: tuple[Number, Number]) -> None:
    """Add to the sums that every forest has."""
    (units, first), place = addend, i32(0)
    if has_dtype(work.entries.targets, np.float64):
        cuda.atomic.add(histogram.cells, cell_of(histogram, 1, index), first)
    elif has_one_class(work):
        place = first if has_dtype(work.entries.targets, np.int32) else i32(first > 0)
    cuda.atomic.add(histogram.cells, cell_of(histogram, place, index), units)


@cuda_step
def _add_more(work: Work, addends: Addends, histogram: Histogram, n_channels: Number, row: tuple[Any, ...]) -> None:
    """Add to the sums of further outputs, and to the count of rows."""
    position, index, (units, _) = row
    channel = i32(has_dtype(work.entries.targets, np.float64))
    while (channel < n_channels) & (not has_one_class(work)):
        amount, channel = amount_at(work, addends, channel, position, units), i32(channel + 1)
        if amount != 0:
            cuda.atomic.add(histogram.cells, cell_of(histogram, channel, index), amount)
    if work.limits.min_leaf > 1:
        cuda.atomic.add(histogram.cells, cell_of(histogram, n_channels + 1, index), 1)


@cuda_step
def _bins_of(bins: Bins, codes: Four) -> Four:
    """Only missing values, zooms and random cuts leave codes outside the bins."""
    a, b, c, d = codes
    if (min(a, b, c, d) >= bins.low) & (max(a, b, c, d) <= bins.high):
        return bin_within(bins, a), bin_within(bins, b), bin_within(bins, c), bin_within(bins, d)
    return bin_of(bins, a), bin_of(bins, b), bin_of(bins, c), bin_of(bins, d)


def adding(read_codes: Compiled, read_addend: Compiled) -> Compiled:
    """The step that adds rows, given `read_codes(work, source, positions)` and `read_addend`, as `addend_at`."""
    read_addends = fourfold(read_addend)

    def add_rows(work: Work, source: Any, rows: Span, addends: Addends, histogram: Histogram, n_channels: int) -> None:
        i, has_more = rows.first, (count_targets(work) > 1) | (work.limits.min_leaf > 1)
        while i < rows.end:
            at, n_left = four_from(i, rows), u32(rows.end - i)
            codes, loaded = read_codes(work, source, at), read_addends(work, addends, at)
            indices = _bins_of(histogram.bins, codes)
            for k in range(4):
                if k == 0 or u32(k * rows.step) < n_left:
                    _add_row(work, histogram, indices[k], loaded[k])
            k = i32(0)
            while has_more and k < 4 and u32(k * rows.step) < n_left:
                _add_more(work, addends, histogram, n_channels, (at[k], indices[k], loaded[k]))
                k = i32(k + 1)
            i = u32(i + 4 * rows.step)

    return cuda_step(add_rows)
