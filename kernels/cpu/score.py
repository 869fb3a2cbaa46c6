"""Score LANES cuts at a time, from the sums on their left. The lanes are bins, or a tiny node's features."""

from typing import Any, NamedTuple

import numpy as np

from ..compiler import cpu_step
from ..rules.gain import NO_GAIN, channel_score, cut_gain, if_enough_rows, if_monotonic, sides
from ..rules.layout import Number
from ..rules.nodes import cut_beats
from ..rules.primitives import LANES, f32, has_dtype, i32, where
from .context import Context
from .simd import load, spread, store
from .weigh import Weighing


class Best(NamedTuple):
    """The best cut of each lane."""

    gain: Any
    cut: Any
    middle: Any


class Cuts(NamedTuple):
    left: Any  # (n_sums, count)
    count: Any
    names: Any  # int32 (count,): a bin or a code for each cut
    lowest: Any  # cuts with lower names are skipped
    side: Any  # MISSING_LEFT or 0
    direction: Any


@cpu_step
def no_best() -> Best:
    return Best(spread(NO_GAIN), spread(i32(0)), spread(f32(0)))


@cpu_step
def _left_weight(c: Context, weighing: Weighing, cuts: Cuts, i: Number) -> Number:
    if has_dtype(c.targets, np.int32):
        weight = load(cuts.left, cuts.count + i)
        for place in range(2, weighing.n_channels + 1):
            weight += load(cuts.left, place * cuts.count + i)
        store(cuts.left, i, weight)
    return load(cuts.left, i)


@cpu_step
def score_cuts(c: Context, weighing: Weighing, cuts: Cuts, best: Best) -> Best:
    criterion, judge, totals = c.limits.criterion, weighing.judge, c.scratch.totals
    best_gain, best_cut, best_middle = best
    for i in range(0, cuts.count, LANES):
        weight = amount = sides(_left_weight(c, weighing, cuts, i), totals[0])
        score = middle = spread(f32(0))
        for channel in range(weighing.n_channels):
            amount = sides(load(cuts.left, (1 + channel) * cuts.count + i), totals[1 + channel])
            score += channel_score(criterion, judge, weight, amount, c.scratch.zeros[channel])
        gain = cut_gain(criterion, judge, weight, score)
        if weighing.counts_rows:
            place = 2 * weighing.n_cells
            gain = if_enough_rows(gain, judge, sides(load(cuts.left, place * cuts.count + i), totals[place]))
        if c.limits.monotonic:
            gain, middle = if_monotonic(gain, judge, weight, amount, cuts.direction)
        names = load(cuts.names, i)
        better = cut_beats(gain, names + cuts.side, best_gain, best_cut) & (names >= cuts.lowest)
        best_gain, best_cut = where(better, gain, best_gain), where(better, names + cuts.side, best_cut)
        best_middle = where(better, middle, best_middle)
    return Best(best_gain, best_cut, best_middle)
