"""The best split of each node of a squad."""

import numpy as np

from ...compiler import cpu_step
from ...rules.bins import (
    FIRST_BIN,
    TINY_ROWS,
    Bins,
    can_zoom,
    crowd_weight,
    cut_code,
    first_bins,
    lay_bins,
    tiny_random_cut,
    zoom,
)
from ...rules.gain import NO_GAIN
from ...rules.layout import Number
from ...rules.nodes import Split, beats
from ...rules.primitives import LANES, f32, has_dtype, i32, in_any_lane, where
from ...rules.random import priority
from ..context import Context
from ..score import Best
from ..simd import largest, spread
from .candidates import pick_candidates
from .cuts import Candidate, best_cuts, bins_as_keys, exact_cut, exact_keys, survey
from .fetch import fetch_codes, fetch_in_order
from .sums import pack_addends
from .weigh import Squad, Weighing


@cpu_step
def _first_bins(c: Context, squad: Squad, candidate: Candidate) -> Bins:
    features, low, high = candidate.features, candidate.low, candidate.high
    if c.limits.random_cuts and squad.height <= TINY_ROWS:
        return Bins(low, tiny_random_cut(low, high, squad.nodes.key, features), spread(i32(1)), spread(i32(0)))
    starts = c.source.level_starts[features] if c.limits.random_cuts else spread(0)
    return first_bins(c.limits, c.source.levels, starts, squad.nodes, features, low, high)


@cpu_step
def _zoom(c: Context, squad: Squad, bins: Bins, n_bins: Number, active: Number) -> tuple[Bins, Number]:
    """Bins within the first of each lane's heaviest, and the lanes where that is too heavy."""
    crowded, heaviest = spread(i32(0)), crowd_weight(c.tiles.totals[0], squad.n_rows)
    for i in range(FIRST_BIN + 1, n_bins):
        weight = where(bins.count + FIRST_BIN > i, c.tiles.left[i] - c.tiles.left[i - 1], 0)
        crowded, heaviest = where(weight > heaviest, i, crowded), max(weight, heaviest)
    active &= can_zoom(bins) & (crowded > 0)
    if not in_any_lane(active):
        return bins, active
    closer = zoom(bins, where(active, crowded, FIRST_BIN + 1), squad.n_rows)
    active &= closer.low < closer.high
    return lay_bins(closer.low, where(active, closer.high, closer.low), squad.n_rows), active


@cpu_step
def _keep_better(c: Context, squad: Squad, split: Split, features: Number, active: Number, best: Best) -> Split:
    """The codes of the best features so far are kept too."""
    rank = priority(squad.nodes.key, features)
    better = beats(best.gain, rank, split) & active
    for i in range(squad.height):
        c.tiles.kept[i] = where(better, c.tiles.codes[i], c.tiles.kept[i])
    return Split(
        where(better, best.gain, split.gain),
        where(better, rank, split.priority),
        where(better, features, split.feature),
        where(better, best.cut, split.cut),
        where(better, best.middle, split.middle),
    )


@cpu_step
def _try_feature(c: Context, squad: Squad, weighing: Weighing, candidate: Candidate, split: Split) -> Split:
    """Tiny nodes try every code. Where they span few, bins do the same with fewer cuts."""
    height, active, spans = squad.height, candidate.active, candidate.high - candidate.low
    exact = height <= TINY_ROWS and not c.limits.random_cuts and in_any_lane(spans > height - 6)
    bins = Bins(spans, spans, spans, spans) if exact else _first_bins(c, squad, candidate)
    while in_any_lane(active):
        keys = exact_keys(c, height, candidate.has_missing) if exact else bins_as_keys(c, height, bins)
        gain, cut, middle = best_cuts(c, weighing, height, candidate, keys)
        best = Best(gain, exact_cut(c, height, cut) if exact else cut_code(bins, cut), middle)
        split = _keep_better(c, squad, split, candidate.features, active, best)
        if exact or not in_any_lane(can_zoom(bins)):
            break
        bins, active = _zoom(c, squad, bins, keys.n_cuts, active)
    return split


@cpu_step
def search_squad(c: Context, squad: Squad, weighing: Weighing) -> Split:
    split = Split(spread(NO_GAIN), spread(i32(0)), spread(i32(0)), spread(i32(0)), spread(f32(0)))
    if has_dtype(c.targets, np.int32) or squad.height > TINY_ROWS:
        pack_addends(c, weighing, squad.height)
    counts, takes_all = spread(i32(c.source.n_features)), c.source.takes_all
    if not takes_all:
        if c.source.n_features <= LANES:
            fetch_in_order(c, squad.height, 0)
        counts = pick_candidates(c, squad)
    for turn in range(largest(where(weighing.mixed, counts, 0))):
        wanted = weighing.mixed & (counts > turn)
        features = spread(i32(turn)) if takes_all else where(wanted, c.tiles.picked[turn], 0)
        fetch_codes(c, squad, features, wanted, turn)
        candidate = survey(c, squad.height, features, wanted)
        if in_any_lane(candidate.active):
            split = _try_feature(c, squad, weighing, candidate, split)
    return split
