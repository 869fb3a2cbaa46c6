"""The best split of a tiny node. Each lane takes a (feature, row) pair, and tries that row's code as the cut.

lane:     0  1  2  3 | 4  5  6  7 | ...       three rows: groups of four lanes, eight features at a time
row:      0  1  2  2 | 0  1  2  2 |
"""

from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from ..rules.bins import tiny_random_cut, widen_range
from ..rules.gain import Sides, Sums, scoring, sides
from ..rules.layout import MISSING, Array, Number, Work
from ..rules.nodes import MISSING_LEFT, Node, Split, beats, cut_beats, goes_left, no_split, wants_candidate
from ..rules.primitives import has_dtype, i32
from ..rules.random import priority
from .compiler import cuda_step
from .rows import code_at, column_of, feature_at
from .warp import (
    WARP,
    ballot,
    best_lane,
    count,
    count_before,
    first_of,
    from_lane,
    lane,
    lanes_max,
    lanes_min,
    without_first,
)


class Pair(NamedTuple):
    """What a lane holds."""

    addends: Array
    totals: Array
    labels: Any  # whether the targets are
    n_rows: Any
    n_channels: Any
    position: Any  # of its row
    leader: Any  # the first lane of its group


@cuda_step
def _sides_of(trial: tuple[Pair, Number, Number], place: Number) -> Sides:
    """Lanes 0 to n_rows hold the rows' addends. A class needs only its own rows."""
    pair, code, cut = trial
    member, addend = lane() < pair.n_rows, i32(1)
    if place <= pair.n_channels:
        addend = pair.addends[0 if pair.labels else place, pair.position]
        if pair.labels and place > 0:
            member &= pair.addends[1, pair.position] == place
    rows, left = ballot(member), i32(0)
    while rows:
        row, rows = first_of(rows), without_first(rows)
        amount = from_lane(addend, row)
        left = i32(left + (amount if goes_left(from_lane(code, pair.leader + row), cut) else 0))
    return sides(left, pair.totals[place])


_score = cuda_step(scoring(_sides_of))


@cuda_step
def _extra_cut(node: Node, feature: Number, code: Number, width: Number) -> Number:
    """A group's first lane tries the random cut; the others try missing values alone."""
    low, high = widen_range(i32(MISSING), i32(-1), code)
    low, high = lanes_min(low, width), lanes_max(high, width)
    return max(high, i32(0)) if lane() & (width - 1) else tiny_random_cut(low, high, node.key, feature)


@cuda_step
def _best_of_lanes(best: Split) -> Split:
    """The best feature's lowest best cut."""
    winner = best_lane(best.gain, best.priority)
    gain, rank, feature = (
        from_lane(best.gain, winner),
        from_lane(best.priority, winner),
        from_lane(best.feature, winner),
    )
    winner = best_lane(i32((best.gain == gain) & (best.feature == feature)), i32(-best.cut))
    return Split(gain, rank, feature, from_lane(best.cut, winner), from_lane(best.middle, winner))


@cuda_step
def _try_cut(
    work: Work, node: Node, sums: Sums, trial: tuple[Pair, Number, Number], feature: Number, best: Split
) -> Split:
    """The better of this lane's best and the trial's cut. `feature` is -1 in lanes that hold no candidate."""
    direction = work.features.directions[np.uint32(max(feature, 0))] if work.limits.monotonic else i32(0)
    gain, middle = _score(work.limits, sums, trial, direction)
    rank, cut = priority(node.key, feature), trial[2]
    better = cut_beats(gain, cut, best.gain, best.cut) if feature == best.feature else beats(gain, rank, best)
    return Split(gain, rank, feature, cut, middle) if better and feature >= 0 else best


@cuda_step
def search_tiny(work: Work, addends: Array, totals: Array, node: Node, sums: Sums) -> Split:
    limits, n_rows = work.limits, i32(node.end - node.start)
    shift = i32(32 - cuda.clz(i32(n_rows - 1)))
    width, group = i32(1 << shift), i32(lane() >> shift)
    position, leader = np.uint32(node.start + min(lane() & (width - 1), n_rows - 1)), i32(group << shift)
    pair = Pair(addends, totals, has_dtype(work.entries.targets, np.int32), n_rows, sums.n_channels, position, leader)
    best, step, n_found = no_split(), i32(0), i32(0)
    while step < work.trees.order.shape[1] and wants_candidate(limits, n_found, step):
        feature = feature_at(work, node, step + group)
        column = column_of(work, node, feature)
        code = code_at(work, column, position) if feature >= 0 else i32(0)
        varying = (ballot(code != from_lane(code, leader)) >> leader) & ((1 << width) - 1) != 0
        leaders = ballot(varying & (lane() == leader))
        wanted = varying & wants_candidate(limits, n_found + count_before(leaders, leader), step + group)
        step, n_found = i32(step + (WARP >> shift)), i32(n_found + count(leaders))
        if leaders != 0:
            cut = _extra_cut(node, feature, code, width) if limits.random_cuts else code
            for side in range(1 + (ballot(code == MISSING) != 0)):
                trial = pair, code, i32(cut + side * MISSING_LEFT)
                best = _try_cut(work, node, sums, trial, feature if wanted else i32(-1), best)
    return _best_of_lanes(best)
