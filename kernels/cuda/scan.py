"""A warp finds the best cut of one histogram, cells (n_sums, width), in shared or global memory."""

from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from ..rules.bins import FIRST_BIN, Bins, can_zoom, crowd_weight, cut_code, zoom
from ..rules.gain import NO_GAIN, Sides, Sums, scoring, sides
from ..rules.layout import Array, Number, Work
from ..rules.nodes import MISSING_LEFT, Node, Split, cut_beats
from ..rules.primitives import f32, i32
from ..rules.random import priority
from .compiler import cuda_step
from .warp import WARP, ballot, best_lane, from_lane, lane, running_sum


class Histogram(NamedTuple):
    cells: Array
    width: Any  # whole warps
    bins: Bins
    has_missing: Any


@cuda_step
def width_for(bins: Bins) -> Number:
    return i32((bins.count + FIRST_BIN + WARP) & -WARP)


@cuda_step
def accumulate(histogram: Histogram, n_sums: Number) -> None:
    """Turn counts into sums up to each bin. The last bin then holds the node's total."""
    cells, width = histogram.cells, histogram.width
    for place in range(n_sums):
        carry = cells.dtype.type(0)
        for first in range(place * width, (place + 1) * width, WARP):
            cell = np.uint32(first + lane())
            sums = cells[cell] = cells.dtype.type(running_sum(cells[cell]) + carry)
            carry = from_lane(sums, WARP - 1)
    cuda.syncwarp()


@cuda_step
def _sides_of(cut: tuple[Histogram, Number, Number], place: Number) -> Sides:
    histogram, index, missing_left = cut
    cells, first = histogram.cells, np.uint32(place * histogram.width)
    left = cells[np.uint32(first + index)] - (0 if missing_left else cells[first])
    return sides(cells.dtype.type(left), cells[np.uint32(first + histogram.width - 1)])


_score = cuda_step(scoring(_sides_of))


@cuda_step
def best_cut(work: Work, node: Node, sums: Sums, histogram: Histogram, feature: Number) -> Split:
    best_gain, best, best_middle = NO_GAIN, i32(FIRST_BIN), f32(0)
    direction = work.features.directions[np.uint32(feature)] if work.limits.monotonic else i32(0)
    for side in range(1 + histogram.has_missing):
        for index in range(FIRST_BIN + lane(), FIRST_BIN + histogram.bins.count + 1, WARP):
            gain, middle = _score(work.limits, sums, (histogram, i32(index), side > 0), direction)
            cut = i32(index + side * MISSING_LEFT)
            if cut_beats(gain, cut, best_gain, best):
                best_gain, best, best_middle = gain, cut, middle
    winner = best_lane(best_gain, i32(-best))
    gain, code = from_lane(best_gain, winner), cut_code(histogram.bins, from_lane(best, winner))
    return Split(gain, priority(node.key, i32(feature)), i32(feature), code, from_lane(best_middle, winner))


@cuda_step
def closer_bins(histogram: Histogram, n_rows: Number) -> tuple[Bins, Number]:
    """Bins for the first of the heaviest bins, and whether it is crowded enough to need them."""
    cells, bins = histogram.cells, histogram.bins
    if not can_zoom(bins):
        return bins, False
    heaviest, found = cells.dtype.type(crowd_weight(cells[np.uint32(histogram.width - 1)], n_rows)), i32(0)
    for index in range(FIRST_BIN + 1 + lane(), FIRST_BIN + bins.count, WARP):
        weight = cells.dtype.type(cells[np.uint32(index)] - cells[np.uint32(index - 1)])
        if weight > heaviest:
            heaviest, found = weight, i32(index)
    if ballot(found > 0) == 0:
        return bins, False
    closer = zoom(bins, from_lane(found, best_lane(heaviest, i32(-found))), n_rows)
    return closer, closer.low < closer.high
