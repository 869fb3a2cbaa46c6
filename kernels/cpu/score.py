"""Score LANES cuts at a time, from the sums on their left. The lanes are one node's bins, or a squad's nodes."""

from typing import Any, NamedTuple

import numpy as np

from ..compiler import cpu_step
from ..rules.gain import NO_GAIN, Sides, Sums, scoring, sides
from ..rules.layout import MISSING, SQUARES, Limits, Number
from ..rules.nodes import MISSING_LEFT, cut_beats
from ..rules.primitives import LANES, f32, has_dtype, i32, where
from .context import Context
from .simd import at, load, spread, store


class Best(NamedTuple):
    """The best cut of each lane."""

    gain: Any
    cut: Any
    middle: Any


class Cuts(NamedTuple):
    left: Any  # (n_sums, count)
    count: Any
    totals: Any  # (n_sums,)
    names: Any  # int32 (count,): a bin or a code for each cut
    lowest: Any  # cuts with lower names are skipped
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
def _score_all(c: Context, limits: Limits, sums: Sums, cuts: Cuts) -> Number:
    """Fill `gains`, and return each lane's highest."""
    top = spread(NO_GAIN)
    for i in range(0, cuts.count, LANES):
        if has_dtype(c.targets, np.int32):  # rows were added to their classes only
            weight = load(cuts.left, cuts.count + i)
            for place in range(2, sums.n_channels + 1):
                weight += load(cuts.left, place * cuts.count + i)
            store(cuts.left, i, weight)
        gain, middle = _score(limits, sums, (at(cuts.left, i), cuts.count, cuts.totals), cuts.direction)
        gain = where(load(cuts.names, i) >= cuts.lowest, gain, NO_GAIN)
        store(c.scratch.gains, i, gain)
        if limits.monotonic:
            store(c.scratch.middles, i, middle)
        top = max(top, gain)
    return top


@cpu_step
def score_cuts(c: Context, sums: Sums, cuts: Cuts, missing_left: Number, best: Best) -> Best:
    """The best gain comes first, and its cut afterwards: together, each step would wait for the one before."""
    limits, labels = c.limits, has_dtype(c.targets, np.int32)
    if limits.criterion == SQUARES and not limits.monotonic and (labels or sums.n_channels == 1):
        zero = i32(0)  # constants make a plainer loop, and the same types spare a second compilation
        usual = Limits(i32(SQUARES), zero, zero, zero, zero, limits.min_leaf, False, False, False)
        gain = _score_all(
            c, usual, Sums(sums.n_channels if labels else 1, sums.rows_place, sums.zeros, sums.judge), cuts
        )
    else:
        gain = _score_all(c, limits, sums, cuts)
    cut, middle = spread(i32(MISSING)), best.middle
    for i in range(0, cuts.count, LANES):
        cut = min(cut, where(load(c.scratch.gains, i) == gain, load(cuts.names, i), MISSING))
    for i in range(0, cuts.count * limits.monotonic, LANES):
        middle = where(load(cuts.names, i) == cut, load(c.scratch.middles, i), middle)
    cut += missing_left * MISSING_LEFT
    better = cut_beats(gain, cut, best.gain, best.cut)
    return Best(max(gain, best.gain), where(better, cut, best.cut), where(better, middle, best.middle))
