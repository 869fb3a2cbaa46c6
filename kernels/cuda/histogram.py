"""A crew adds rows to the histogram of one feature, in shared or global memory."""

from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from ..compiler import Compiled
from ..rules.bins import FIRST_BIN, Bins, bin_of
from ..rules.gain import Scale, weight_units
from ..rules.layout import Array, Number, Work
from ..rules.primitives import has_dtype, i32, u32
from .compiler import cuda_step
from .rows import Span, count_targets, four_from, fourfold
from .warp import Crew


class Histogram(NamedTuple):
    """Its cells lie among those of the other crews, as their lanes do: cells (n_sums, width, n_crews)."""

    cells: Array
    crew: Crew
    width: Any  # the bins, with those for missing values and for codes below and above them
    bins: Bins


class Addends(NamedTuple):
    """How to tell what a row adds to its node's sums. Only real targets are costly enough to round beforehand."""

    scale: Scale
    amounts: Array  # int32 (n_targets, n_entries), for real targets
    places: Array  # int32: which sum each label has; if empty, they follow the weight in order


@cuda_step
def histogram_of(cells: Array, crew: Crew, bins: Bins) -> Histogram:
    return Histogram(cells, crew, i32(bins.count + FIRST_BIN + 1), bins)


@cuda_step
def cell_of(histogram: Histogram, place: Number, index: Number) -> Number:
    crew = histogram.crew
    return u32(u32(crew.number + place * i32(histogram.width * crew.n_crews)) + index * crew.n_crews)


@cuda_step
def count_sums(work: Work, n_channels: Number) -> Number:
    return i32(n_channels + 1 + (work.limits.min_leaf > 1))


@cuda_step
def clear(histogram: Histogram, n_sums: Number) -> None:
    crew = histogram.crew
    cell, end = cell_of(histogram, 0, crew.member), cell_of(histogram, n_sums, 0)
    while cell < end:
        histogram.cells[cell], cell = 0, u32(cell + crew.size * crew.n_crews)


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


_addends_at = fourfold(addend_at)


@cuda_step
def has_one_class(work: Work) -> Number:
    """Whether a row adds to the sum of its class alone, which halves the atomics. Sum 0 then lacks those rows' weight.

    Where one 0/1 channel stands for two classes, sum 0 is that of the first class.
    """
    targets = work.entries.targets
    return has_dtype(targets, np.int32) | (has_dtype(targets, np.float32) & (work.limits.n_channels == 1))


@cuda_step
def _add_row(work: Work, histogram: Histogram, code: Number, addend: tuple[Number, Number]) -> None:
    """Add to the sums that every forest has."""
    (units, first), index, place = addend, bin_of(histogram.bins, code), i32(0)
    if has_dtype(work.entries.targets, np.float64):
        cuda.atomic.add(histogram.cells, cell_of(histogram, 1, index), first)
    elif has_one_class(work):
        place = first if has_dtype(work.entries.targets, np.int32) else i32(first > 0)
    cuda.atomic.add(histogram.cells, cell_of(histogram, place, index), units)


@cuda_step
def _add_more(work: Work, addends: Addends, histogram: Histogram, n_channels: Number, row: tuple[Any, ...]) -> None:
    """Add to the sums of further outputs, and to the count of rows."""
    position, code, (units, _) = row
    index, channel = bin_of(histogram.bins, code), i32(has_dtype(work.entries.targets, np.float64))
    while (channel < n_channels) & (not has_one_class(work)):
        amount, channel = amount_at(work, addends, channel, position, units), i32(channel + 1)
        if amount != 0:
            cuda.atomic.add(histogram.cells, cell_of(histogram, channel, index), amount)
    if work.limits.min_leaf > 1:
        cuda.atomic.add(histogram.cells, cell_of(histogram, n_channels + 1, index), 1)


def adding(read_codes: Compiled) -> Compiled:
    """The step that adds rows, given how to get codes: `read_codes(work, source, positions)`."""

    def add_rows(work: Work, source: Any, rows: Span, addends: Addends, histogram: Histogram, n_channels: int) -> None:
        i, has_more = rows.first, (count_targets(work) > 1) | (work.limits.min_leaf > 1)
        while i < rows.end:
            at = four_from(i, rows)
            codes, loaded = read_codes(work, source, at), _addends_at(work, addends, at)
            for k in range(4):
                if u32(i + k * rows.step) < rows.end:
                    _add_row(work, histogram, codes[k], loaded[k])
            k = i32(0)
            while has_more and k < 4 and u32(i + k * rows.step) < rows.end:
                _add_more(work, addends, histogram, n_channels, (at[k], codes[k], loaded[k]))
                k = i32(k + 1)
            i = u32(i + 4 * rows.step)

    return cuda_step(add_rows)
