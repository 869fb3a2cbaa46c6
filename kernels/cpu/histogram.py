"""The best split of a large node: one histogram for each feature, zoomed where rows crowd."""

from typing import Any, NamedTuple

import numpy as np

from ..compiler import cpu_step
from ..rules.bins import FIRST_BIN, Bins, can_zoom, crowd_weight, cut_code, first_bins, varies, widen_range, zoom
from ..rules.gain import Sums
from ..rules.layout import MISSING, Number
from ..rules.nodes import MISSING_LEFT, Node, Split, beats, no_split, wants_candidate
from ..rules.primitives import LANES, has_dtype, i32, i64, where
from ..rules.random import priority
from .candidates import note_constant, pick_features, start_walk
from .cells import count_bins
from .context import Context
from .gather import gather, gather_stride
from .lanes import from_shelf, shelve
from .score import Best, Cuts, no_best, score_cuts
from .simd import (
    at,
    count_bits,
    count_set,
    lane,
    lane_numbers,
    largest,
    load,
    set_bits,
    smallest,
    spread,
    store,
    trailing_zeros,
)
from .weigh import Weighing


class Spans(NamedTuple):
    """Of the picked features, one in each lane."""

    features: Any
    low: Any
    high: Any
    has_missing: Any


class Candidate(NamedTuple):
    feature: Any
    codes: Any
    has_missing: Any
    has_totals: Any  # an earlier one has counted the classes


@cpu_step
def _code_range(codes: Any, n_rows: Number) -> tuple[Number, Number, Number]:
    low, high, top = spread(i32(MISSING)), spread(i32(-1)), spread(i32(0))
    for i in range(0, n_rows, LANES):
        code = i32(load(codes, i))
        low, high = widen_range(low, high, code)
        top = max(top, code)
    return smallest(low), largest(high), count_set(top == MISSING) > 0


@cpu_step
def _move_missing_right(left: Any, n_sums: Number, width: Number) -> None:
    """Their bin is the first, so until now they are on the left of every cut."""
    for start in range(0, n_sums * width, width):
        missing = left[start]
        for i in range(start, start + width, LANES):
            store(left, i, load(left, i) - missing)


@cpu_step
def _crowded_bin(left: Any, bins: Bins, limit: Number) -> Number:
    """The first of the heaviest bins, if it is heavier than `limit`; else 0."""
    heaviest = spread(left[0]) & 0
    for i in range(FIRST_BIN + 1, FIRST_BIN + bins.count, LANES):
        inside = lane_numbers() < FIRST_BIN + bins.count - i
        heaviest = max(heaviest, where(inside, load(left, i) - load(left, i - 1), 0))
    if count_set(heaviest > limit) == 0:
        return 0
    index, weight = FIRST_BIN + 1, largest(heaviest)
    while left[index] - left[index - 1] != weight:
        index += 1
    return index


@cpu_step
def _scan(
    c: Context, weighing: Weighing, left: Any, bins: Bins, width: Number, candidate: Candidate
) -> tuple[Best, Number]:
    best, feature, has_missing = no_best(), candidate.feature, candidate.has_missing
    if has_dtype(c.targets, np.int32):
        for place in range(1, weighing.n_channels + 1):
            c.scratch.totals[place] = left[(place + 1) * width - 1]
    sums = Sums(weighing.n_channels, 2 * weighing.n_cells, c.scratch.zeros, weighing.judge)
    cuts = Cuts(left, width, c.scratch.totals, c.scratch.bin_numbers, FIRST_BIN, c.source.directions[feature])
    for missing_left in range(i64(has_missing), -1, -1):
        if has_missing and not missing_left:
            _move_missing_right(left, 2 * (weighing.n_cells + weighing.counts_rows), width)
        best = score_cuts(c, sums, cuts, missing_left, best)
    limit = crowd_weight(c.scratch.totals[0], weighing.n_rows)
    return best, _crowded_bin(left, bins, limit) if can_zoom(bins) else 0


@cpu_step
def _keep_better(split: Split, best: Best, bins: Bins, feature: Number, rank: Number) -> Split:
    if count_set(beats(best.gain, rank, split)) == 0:
        return split
    gain = largest(best.gain)
    cuts = where(best.gain == gain, best.cut, 2 * MISSING_LEFT)
    cut = smallest(cuts)
    return Split(gain, rank, feature, cut_code(bins, cut), lane(best.middle, trailing_zeros(set_bits(cuts == cut))))


@cpu_step
def _try_bins(c: Context, weighing: Weighing, candidate: Candidate, bins: Bins, one_cut: Number) -> tuple[Best, Number]:
    """The best cut between these bins in each lane, and the bin to zoom into, if any."""
    width, wide = count_bins(c, weighing, candidate.codes, bins, one_cut, candidate.has_totals)
    if wide:
        return _scan(c, weighing, c.scratch.wide_left, bins, width, candidate)
    return _scan(c, weighing, c.scratch.left, bins, width, candidate)


@cpu_step
def _try_feature(c: Context, node: Node, weighing: Weighing, candidate: Candidate, bins: Bins, split: Split) -> Split:
    one_cut = bins.count <= 2  # such bins never zoom
    while True:
        best, crowded = _try_bins(c, weighing, candidate, bins, one_cut)
        split = _keep_better(split, best, bins, candidate.feature, priority(node.key, candidate.feature))
        if not crowded:
            return split
        bins = zoom(bins, crowded, weighing.n_rows)
        if bins.low >= bins.high:
            return split


@cpu_step
def _survey(c: Context, node: Node, n_picked: Number, n_found: Number, spans: Spans) -> Number:
    """Note the codes of the picked features that are candidates. Returns their slots, as bits."""
    s, n_rows, slots = c.scratch, i64(node.end - node.start), 0
    for slot in range(n_picked):
        if not wants_candidate(c.limits, n_found + count_bits(slots), s.positions[slot]):
            break
        low, high, has_missing = _code_range(at(s.gathered, slot * gather_stride(n_rows)), n_rows)
        if varies(low, high, has_missing):
            spans.low[slot], spans.high[slot], spans.has_missing[slot] = low, high, has_missing
            spans.features[slot], slots = s.picked[slot], slots | 1 << slot
        else:
            note_constant(c, node, s.picked[slot])
    return slots


@cpu_step
def search_histograms(c: Context, node: Node, weighing: Weighing) -> tuple[Split, Number]:
    """The best split, and the slot of `gathered` that still holds its feature's codes, or -1."""
    stride, zeros = gather_stride(weighing.n_rows), spread(i32(0))
    room = LANES if LANES * stride <= c.gather_room else c.gather_room // stride
    split, walk, n_found, kept = no_split(), start_walk(c, node), 0, -1
    while True:
        walk, n_picked = pick_features(c, node, walk, n_found, room)
        if n_picked == 0:
            return split, kept
        gather(c, node, n_picked)
        spans, kept = shelve(Spans(zeros, zeros, zeros, zeros)), -1
        slots = _survey(c, node, n_picked, n_found, spans)
        features, lows, highs = load(spans.features, 0), load(spans.low, 0), load(spans.high, 0)
        starts = c.source.level_starts[features] if c.limits.random_cuts else spread(0)
        bins = shelve(first_bins(c.limits, c.source.levels, starts, node, features, lows, highs))
        while slots:
            slot = trailing_zeros(slots)
            codes = at(c.scratch.gathered, slot * stride)
            candidate = Candidate(spans.features[slot], codes, spans.has_missing[slot] > 0, n_found > 0)
            split = _try_feature(c, node, weighing, candidate, from_shelf(bins, slot), split)
            kept = where(split.feature == candidate.feature, slot, kept)
            slots, n_found = slots & (slots - 1), n_found + 1
