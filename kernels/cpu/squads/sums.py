"""Fill `left`, (n_sums, n_cuts): for each cut, the sums of the rows whose *key* is at most that cut."""

from typing import Any

import numpy as np

from ...compiler import cpu_step
from ...rules.layout import Number
from ...rules.primitives import LANES, has_dtype, i32, i64, where
from ..cells import add_rows
from ..context import Context
from ..lanes import flat
from ..simd import at, lane_numbers, spread
from .weigh import Weighing


@cpu_step
def sum_by_comparing(c: Context, weighing: Weighing, height: Number, keys: Any, cuts: Any, n_cuts: Number) -> None:
    """Compare each row with each cut, for two sums and three cuts at a time."""
    for place in range(0, 2 * weighing.n_cells, 2):
        amounts, left = at(c.tiles.amounts, place * height), at(c.tiles.left, place * n_cuts)
        for first in range(0, n_cuts, 3):
            second, third = min(first + 1, n_cuts - 1), min(first + 2, n_cuts - 1)
            a1 = a2 = a3 = b1 = b2 = b3 = spread(i32(0))
            for i in range(height):
                a, b = amounts[i], amounts[height + i]
                in1, in2, in3 = keys[i] <= cuts[first], keys[i] <= cuts[second], keys[i] <= cuts[third]
                a1, a2, a3 = where(in1, a1 + a, a1), where(in2, a2 + a, a2), where(in3, a3 + a, a3)
                b1, b2, b3 = where(in1, b1 + b, b1), where(in2, b2 + b, b2), where(in3, b3 + b, b3)
            left[first], left[second], left[third] = a1, a2, a3
            left[n_cuts + first], left[n_cuts + second], left[n_cuts + third] = b1, b2, b3


@cpu_step
def pack_addends(c: Context, weighing: Weighing, height: Number) -> None:
    """What each row adds to a cell of a histogram."""
    t = c.tiles
    if has_dtype(c.targets, np.int32):
        for i in range(height):
            t.addends[i] = i64(t.amounts[i]) << i64((t.places[i] & 1) << 5)
        for i in range(height, height * (1 + (c.limits.min_leaf > 1))):
            t.addends[i] = i64(t.amounts[i])
        return
    for cell in range(weighing.n_cells):
        amounts = at(t.amounts, 2 * cell * height)
        for i in range(height):
            t.addends[cell * height + i] = i64(amounts[i]) | (i64(amounts[height + i]) << 32)


@cpu_step
def sum_by_counting(c: Context, weighing: Weighing, height: Number, n_bins: Number) -> None:
    """The keys are bins, and so are the cuts. Neighbouring additions go to different lanes, so none waits."""
    t, labels = c.tiles, has_dtype(c.targets, np.int32)
    for extra in range(1 + (labels & (c.limits.min_leaf > 1))):
        for i in range(height):
            cell = (spread(i32(weighing.n_cells - 1)) if extra else t.places[i] >> 1) * (n_bins * labels)
            t.indices[i] = (t.keys[i] + cell) * LANES + lane_numbers()
        for cell in range(1 if labels else weighing.n_cells):
            addends = flat(at(t.addends, (cell + extra) * height))
            add_rows(flat(at(t.cells, cell * n_bins)), flat(t.indices), addends, height * LANES)
    for cell in range(weighing.n_cells):
        cells, left, pairs = at(t.cells, cell * n_bins), at(t.left, 2 * cell * n_bins), spread(0)
        for i in range(n_bins):
            pairs += cells[i]
            cells[i], left[i], left[n_bins + i] = spread(0), i32(pairs), i32(pairs >> 32)
