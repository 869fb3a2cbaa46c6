"""The best split of each node of a squad."""

from typing import Any, NamedTuple

import numpy as np

from ...compiler import cpu_step
from ...rules.bins import (
    FIRST_BIN,
    TINY_ROWS,
    Bins,
    bin_of,
    can_zoom,
    crowd_weight,
    cut_code,
    lay_bins,
    random_cut,
    tiny_random_cut,
    varies,
    widen_range,
    zoom,
)
from ...rules.gain import NO_GAIN
from ...rules.layout import MISSING, Number
from ...rules.nodes import MISSING_LEFT, Split, beats
from ...rules.primitives import LANES, f32, has_dtype, i32, where
from ...rules.random import priority
from ..context import Context
from ..lanes import flat
from ..score import Best, Cuts, no_best, score_cuts
from ..simd import at, largest, set_bits, spread
from .candidates import pick_candidates
from .fetch import fetch_codes, fetch_in_order
from .sums import pack_addends, sum_by_comparing, sum_by_counting
from .weigh import Squad, Weighing

_COMPARED_BINS = 21  # up to here, comparing a row with each is faster than a histogram


class Candidate(NamedTuple):
    """A feature for each lane. Its codes are in the tile."""

    features: Any
    active: Any  # the lanes where it can split
    low: Any
    high: Any
    has_missing: Any  # in any lane


@cpu_step
def _survey(c: Context, squad: Squad, features: Number, wanted: Number) -> Candidate:
    low, high, top = spread(i32(MISSING)), spread(i32(-1)), spread(i32(0))
    for i in range(squad.height):
        low, high = widen_range(low, high, c.tiles.codes[i])
        top = max(top, c.tiles.codes[i])
    active = wanted & varies(low, high, top == MISSING)
    return Candidate(
        features, active, where(active, low, 0), where(active, high, 0), set_bits(active & (top == MISSING)) != 0
    )


@cpu_step
def _scan(c: Context, weighing: Weighing, candidate: Candidate, names: Any, n_cuts: Number, lowest: Number) -> Best:
    """Missing values start on the left of every cut, and are alone there at the first."""
    left, best = c.tiles.left, no_best()
    directions = c.source.directions[candidate.features] if c.limits.monotonic else spread(i32(0))
    for side in range(i32(candidate.has_missing), -1, -1):
        for start in range(0, 2 * weighing.n_cells * n_cuts * (candidate.has_missing and not side), n_cuts):
            missing = left[start]
            for i in range(start, start + n_cuts):
                left[i] -= missing
        cuts = Cuts(flat(left), n_cuts * LANES, c.tiles.totals, flat(names), lowest, side * MISSING_LEFT, directions)
        best = score_cuts(c, weighing.sums, cuts, best)
    return best


@cpu_step
def _lay_bins(c: Context, squad: Squad, candidate: Candidate) -> Bins:
    low, high, keys = candidate.low, candidate.high, squad.nodes.key
    if not c.limits.random_cuts:
        return lay_bins(low, high, squad.n_rows)
    if squad.height <= TINY_ROWS:
        cut = tiny_random_cut(low, high, keys, candidate.features)
    else:
        cut = random_cut(
            c.source.levels, c.source.level_starts[candidate.features], low, high, keys, candidate.features
        )
    return Bins(low, cut, spread(i32(1)), spread(i32(0)))


@cpu_step
def _crowded_bins(c: Context, squad: Squad, bins: Bins, n_bins: Number) -> Number:
    """The first of a lane's heaviest bins, if that is too heavy; else 0."""
    crowded, heaviest = spread(i32(0)), crowd_weight(c.tiles.totals[0], squad.n_rows)
    for i in range(FIRST_BIN + 1, n_bins):
        weight = where(bins.count + FIRST_BIN > i, c.tiles.left[i] - c.tiles.left[i - 1], 0)
        crowded, heaviest = where(weight > heaviest, i, crowded), max(weight, heaviest)
    return crowded


@cpu_step
def _rank_codes(c: Context, height: Number) -> None:
    """Give each distinct code a bin of its own."""
    codes = c.tiles.codes
    for i in range(height):
        rank = spread(i32(FIRST_BIN))
        for j in range(height):
            rank = where(codes[j] < codes[i], rank + 1, rank)
        c.tiles.keys[i] = where(codes[i] == MISSING, 0, rank)


@cpu_step
def _ranked_cut(c: Context, height: Number, cut: Number) -> Number:
    """A cut after a rank, as a cut after a code."""
    code = spread(i32(0))
    for i in range(height):
        key = c.tiles.keys[i]
        code = where((key > 0) & (key <= (cut & MISSING)), max(code, c.tiles.codes[i]), code)
    return code + (cut & MISSING_LEFT)


@cpu_step
def _keep_better(c: Context, squad: Squad, split: Split, candidate: Candidate, best: Best) -> Split:
    """The codes of the best features so far are kept too."""
    rank = priority(squad.nodes.key, candidate.features)
    better = beats(best.gain, rank, split) & candidate.active
    for i in range(squad.height):
        c.tiles.kept[i] = where(better, c.tiles.codes[i], c.tiles.kept[i])
    return Split(
        where(better, best.gain, split.gain),
        where(better, rank, split.priority),
        where(better, candidate.features, split.feature),
        where(better, best.cut, split.cut),
        where(better, best.middle, split.middle),
    )


@cpu_step
def _try_feature(c: Context, squad: Squad, weighing: Weighing, candidate: Candidate, split: Split) -> Split:
    t, height, labels = c.tiles, squad.height, has_dtype(c.targets, np.int32)
    every_code = height <= TINY_ROWS and not c.limits.random_cuts
    every_code = every_code and set_bits(candidate.high - candidate.low > height - 6) != 0
    bins = Bins(candidate.low, candidate.low, candidate.low, candidate.low)
    if not every_code:
        bins = _lay_bins(c, squad, candidate)
    while True:
        keys, names, lowest = t.keys, t.bin_numbers, FIRST_BIN
        if not every_code:
            n_cuts = largest(bins.count) + FIRST_BIN + 1
            for i in range(height):
                keys[i] = bin_of(bins, t.codes[i])
        elif labels:
            n_cuts = height + FIRST_BIN
            _rank_codes(c, height)
        elif candidate.has_missing:
            keys[0] = spread(i32(-1))
            keys, names, n_cuts, lowest = at(keys, 1), keys, height + 1, 0
            for i in range(height):
                keys[i] = where(t.codes[i] == MISSING, -1, t.codes[i])
        else:
            keys, names, n_cuts, lowest = t.codes, t.codes, height, 0
        if labels or (n_cuts > _COMPARED_BINS and height > TINY_ROWS):
            sum_by_counting(c, weighing, height, n_cuts)
        else:
            sum_by_comparing(c, weighing, height, keys, names, n_cuts)
        gain, cut, middle = _scan(c, weighing, candidate, names, n_cuts, lowest)
        if not every_code:
            cut = cut_code(bins, cut)
        elif labels:
            cut = _ranked_cut(c, height, cut)
        split = _keep_better(c, squad, split, candidate, Best(gain, cut, middle))
        if every_code or not set_bits(candidate.active & can_zoom(bins)):
            return split
        crowded = _crowded_bins(c, squad, bins, n_cuts)
        active = candidate.active & can_zoom(bins) & (crowded > 0)
        if not set_bits(active):
            return split
        closer = zoom(bins, where(active, crowded, FIRST_BIN + 1), squad.n_rows)
        active &= closer.low < closer.high
        if not set_bits(active):
            return split
        bins = lay_bins(closer.low, where(active, closer.high, closer.low), squad.n_rows)
        candidate = Candidate(candidate.features, active, bins.low, bins.high, candidate.has_missing)


@cpu_step
def search_squad(c: Context, squad: Squad, weighing: Weighing) -> Split:
    split = Split(spread(NO_GAIN), spread(i32(0)), spread(i32(0)), spread(i32(0)), spread(f32(0)))
    if has_dtype(c.targets, np.int32) or squad.height > TINY_ROWS:
        pack_addends(c, weighing, squad.height)
    counts, turn, takes_all = spread(i32(c.source.n_features)), 0, c.source.takes_all
    while True:
        if turn & (LANES - 1) == 0 and (takes_all or c.source.n_features <= LANES):
            fetch_in_order(c, squad.height, turn)
        if turn == 0 and not takes_all:
            counts = pick_candidates(c, squad)
        wanted = weighing.mixed & (counts > turn)
        features = spread(i32(turn)) if takes_all else where(wanted, c.tiles.picked[turn], 0)
        fetch_codes(c, squad, features, turn)
        candidate = _survey(c, squad, features, wanted)
        if set_bits(candidate.active):
            split = _try_feature(c, squad, weighing, candidate, split)
        turn += 1
        if not set_bits(weighing.mixed & (counts > turn)):
            return split
