"""The best cut of one candidate feature in each lane. Each row gets a *key*, and a cut follows a key."""

from typing import Any, NamedTuple

import numpy as np

from ...compiler import by_targets, cpu_step
from ...rules.bins import FIRST_BIN, TINY_ROWS, Bins, bin_of, varies, widen_range
from ...rules.layout import MISSING, Number
from ...rules.nodes import MISSING_LEFT
from ...rules.primitives import LANES, has_dtype, i32, in_any_lane, where
from ..context import Context
from ..lanes import flat
from ..score import Best, Cuts, no_best, score_cuts
from ..simd import at, largest, spread
from .sums import sum_by_comparing, sum_by_counting
from .weigh import Weighing

_COMPARED_BINS = 21  # up to here, comparing a row with each is faster than a histogram


class Candidate(NamedTuple):
    """A feature for each lane. Its codes are in the tile."""

    features: Any
    active: Any  # the lanes where it can split
    low: Any  # 0 in the others
    high: Any
    has_missing: Any  # in any lane


class Keys(NamedTuple):
    of_rows: Any  # a tile
    cuts: Any  # (n_cuts,). If values are missing, the first cut has only those on its left
    n_cuts: Any
    lowest: Any  # of the cuts that may be chosen


@cpu_step
def survey(c: Context, height: Number, features: Number, wanted: Number) -> Candidate:
    low, high, top = spread(i32(MISSING)), spread(i32(-1)), spread(i32(0))
    for i in range(height):
        low, high = widen_range(low, high, c.tiles.codes[i])
        top = max(top, c.tiles.codes[i])
    active = wanted & varies(low, high, top == MISSING)
    has_missing = in_any_lane(active & (top == MISSING))
    return Candidate(features, active, where(active, low, 0), where(active, high, 0), has_missing)


@cpu_step
def bins_as_keys(c: Context, height: Number, bins: Bins) -> Keys:
    for i in range(height):
        c.tiles.keys[i] = bin_of(bins, c.tiles.codes[i])
    return Keys(c.tiles.keys, c.tiles.bin_numbers, largest(bins.count) + FIRST_BIN + 1, FIRST_BIN)


def _ranks_as_keys(c: Context, height: Number, has_missing: Number) -> Keys:
    """Many classes need a histogram, so each distinct code gets a bin of its own."""
    codes = c.tiles.codes
    for i in range(height):
        rank = spread(i32(FIRST_BIN))
        for j in range(height):
            rank = where(codes[j] < codes[i], rank + 1, rank)
        c.tiles.keys[i] = where(codes[i] == MISSING, 0, rank)
    return Keys(c.tiles.keys, c.tiles.bin_numbers, height + FIRST_BIN, FIRST_BIN)


def _codes_as_keys(c: Context, height: Number, has_missing: Number) -> Keys:
    t = c.tiles
    if not has_missing:
        return Keys(t.codes, t.codes, height, 0)
    t.keys[0] = spread(i32(-1))
    for i in range(height):
        t.keys[1 + i] = where(t.codes[i] == MISSING, -1, t.codes[i])
    return Keys(at(t.keys, 1), t.keys, height + 1, 0)


exact_keys = by_targets(_ranks_as_keys, _codes_as_keys)


@cpu_step
def exact_cut(c: Context, height: Number, cut: Number) -> Number:
    """A cut after one of `exact_keys`, as a cut after a code."""
    if not has_dtype(c.targets, np.int32):
        return cut
    code = spread(i32(0))
    for i in range(height):
        key = c.tiles.keys[i]
        code = where((key > 0) & (key <= (cut & MISSING)), max(code, c.tiles.codes[i]), code)
    return code + (cut & MISSING_LEFT)


@cpu_step
def _move_missing_right(left: Any, n_sums: Number, n_cuts: Number) -> None:
    for start in range(0, n_sums * n_cuts, n_cuts):
        missing = left[start]
        for i in range(start, start + n_cuts):
            left[i] -= missing


@cpu_step
def best_cuts(c: Context, weighing: Weighing, height: Number, candidate: Candidate, keys: Keys) -> Best:
    t, best = c.tiles, no_best()
    if has_dtype(c.targets, np.int32) or (keys.n_cuts > _COMPARED_BINS and height > TINY_ROWS):
        sum_by_counting(c, weighing, height, keys.n_cuts)
    else:
        sum_by_comparing(c, weighing, height, keys.of_rows, keys.cuts, keys.n_cuts)
    directions = c.source.directions[candidate.features] if c.limits.monotonic else spread(i32(0))
    cuts = Cuts(flat(t.left), keys.n_cuts * LANES, t.totals, flat(keys.cuts), keys.lowest, directions)
    for missing_left in range(i32(candidate.has_missing), -1, -1):
        if candidate.has_missing and not missing_left:
            _move_missing_right(t.left, 2 * weighing.n_cells, keys.n_cuts)
        best = score_cuts(c, weighing.sums, cuts, missing_left, best)
    return best
