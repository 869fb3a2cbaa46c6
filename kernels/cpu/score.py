"""Score LANES cuts at a time, from the sums on their left. The lanes are bins, or a tiny node's features."""

from typing import Any, NamedTuple

import numpy as np

from ..compiler import cpu_step
from ..rules.gain import NO_GAIN, Sides, Sums, scoring, sides
from ..rules.layout import Number
from ..rules.nodes import cut_beats
from ..rules.primitives import LANES, f32, has_dtype, i32, where
from .context import Context
from .simd import at, load, spread, store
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
def _sides_of(cut: tuple[Any, Number, Any], place: Number) -> Sides:
    left, count, totals = cut
    return sides(load(left, place * count), totals[place])


_score = cpu_step(scoring(_sides_of))


@cpu_step
def score_cuts(c: Context, weighing: Weighing, cuts: Cuts, best: Best) -> Best:
    sums = Sums(weighing.n_channels, 2 * weighing.n_cells, c.scratch.zeros, weighing.judge)
    best_gain, best_cut, best_middle = best
    for i in range(0, cuts.count, LANES):
        if has_dtype(c.targets, np.int32):  # rows were added to their classes only
            weight = load(cuts.left, cuts.count + i)
            for place in range(2, weighing.n_channels + 1):
                weight += load(cuts.left, place * cuts.count + i)
            store(cuts.left, i, weight)
        gain, middle = _score(c.limits, sums, (at(cuts.left, i), cuts.count, c.scratch.totals), cuts.direction)
        names = load(cuts.names, i)
        better = cut_beats(gain, names + cuts.side, best_gain, best_cut) & (names >= cuts.lowest)
        best_gain, best_cut = where(better, gain, best_gain), where(better, names + cuts.side, best_cut)
        best_middle = where(better, middle, best_middle)
    return Best(best_gain, best_cut, best_middle)
