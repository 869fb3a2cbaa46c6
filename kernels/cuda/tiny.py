"""The cuts of a tiny node. Each lane takes a (feature, row) pair; crews sort their rows and sum them up to each one."""

from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from ..rules.bins import tiny_random_cut, widen_range
from ..rules.gain import Sides, Sums, scoring
from ..rules.layout import MISSING, Number, Work
from ..rules.nodes import MISSING_LEFT, Node, Split, beats, cut_beats
from ..rules.primitives import has_dtype, i32, u32
from ..rules.random import priority
from .compiler import cuda_step
from .histogram import Addends, addend_at, amount_at
from .rows import code_at, column_of
from .scan import direction_of, narrow_sides
from .walk import Walk, advance, offered
from .warp import ALL, WARP, Crew, ballot, crew_any, crew_max, crew_min, from_lane, lane

_NO_ROW = MISSING + 1  # the code in a lane without a row, which sorts last


class Pair(NamedTuple):
    """What a lane holds once its crew has sorted."""

    work: Work
    addends: Addends
    crew: Crew
    n_channels: Any
    position: Any  # of its row
    units: Any  # as `addend_at` gives them; 0 without a row
    first: Any


@cuda_step
def _sort(crew: Crew, key: Number) -> Number:
    """A bitonic network: the crew's first member gets the lowest key."""
    for stage in range(5):  # constant bounds, so that the loops unroll
        for level in range(stage, -1, -1):
            distance = i32(1 << level)
            if distance < crew.n_crews:
                break
            other = cuda.shfl_xor_sync(ALL, key, i32(2 * distance - crew.n_crews) if level == stage else distance)
            key = max(key, other) if lane() & distance else min(key, other)
    return key


@cuda_step
def _amount(pair: Pair, place: Number) -> Number:
    if place == 0:
        return pair.units
    if pair.work.limits.min_leaf > 1 and place > pair.n_channels:
        return i32(1)
    if has_dtype(pair.work.entries.targets, np.int32):
        return pair.units if pair.first == place else i32(0)
    return pair.first if place == 1 else amount_at(pair.work, pair.addends, place - 1, pair.position, pair.units)


@cuda_step
def _sides_of(pair: Pair, place: Number) -> Sides:
    """Of the cut after the lane's row."""
    left, step = _amount(pair, place) if pair.units > 0 else i32(0), pair.crew.n_crews
    while step < WARP:
        before = cuda.shfl_up_sync(ALL, left, step)
        left, step = i32(left + (before if lane() >= step else 0)), i32(step << 1)
    return narrow_sides(left, from_lane(left, lane() | (WARP - pair.crew.n_crews)))


_score = cuda_step(scoring(_sides_of))


@cuda_step
def _extra_cut(node: Node, crew: Crew, feature: Number, own: Number, code: Number, following: Number) -> Number:
    """The random cut if it lies between `code` and the next; the highest code, for missing values alone; or -1."""
    low, high = widen_range(i32(MISSING), i32(-1), own)
    low, high = crew_min(crew, low), crew_max(crew, high)
    cut = tiny_random_cut(low, high, node.key, feature)
    return cut if code <= cut < following else code if code == high else i32(-1)


@cuda_step
def _line_up(node: Node, crew: Crew, code: Number, side: Number) -> tuple[Number, Number, Number]:
    """The position and code of the lane's row in order of codes, and the next code. Missing ones go to `side`."""
    code = i32(-1) if side > 0 and code == MISSING else code
    key = _sort(crew, i32((code if crew.member < node.end - node.start else _NO_ROW) * WARP + crew.member))
    code, following = i32(key >> 5), i32(cuda.shfl_down_sync(ALL, key, crew.n_crews) >> 5)
    return u32(min(i32(node.start + (key & (WARP - 1))), i32(node.end - 1))), code, following


@cuda_step
def try_tiny(work: Work, node: Node, sums: Sums, addends: Addends, walk: Walk, best: Split) -> tuple[Walk, Split]:
    """Try as many of the listed features as the warp holds. `best` is the lane's own."""
    shift = i32((cuda.clz(i32(node.end - node.start - 1)) - 27) & 7)  # crews are a power of two in size
    crew = Crew(i32(lane() & ((1 << shift) - 1)), i32(lane() >> shift), i32(1 << shift), i32(WARP >> shift))
    feature = offered(walk, crew)
    own = code_at(work, column_of(work, node.tree, feature), min(i32(node.start + crew.member), i32(node.end - 1)))
    varying = crew_any(crew, own != from_lane(own, crew.number)) & (feature >= 0)
    walk, wanted = advance(work, node, walk, crew, feature, varying)
    side, n_sides = i32(0), i32((ballot(wanted) != 0) + (ballot(wanted & (own == MISSING)) != 0))
    while side < n_sides:
        position, code, following = _line_up(node, crew, own, side)
        cut = _extra_cut(node, crew, feature, own, code, following) if work.limits.random_cuts else code
        units, first = addend_at(work, addends, position)
        pair = Pair(work, addends, crew, sums.n_channels, position, units if code != _NO_ROW else i32(0), first)
        gain, middle = _score(work.limits, sums, pair, direction_of(work, feature))
        rank, is_cut, cut = priority(node.key, feature), (code < following) & (cut >= 0), i32(cut + side * MISSING_LEFT)
        better = cut_beats(gain, cut, best.gain, best.cut) if feature == best.feature else beats(gain, rank, best)
        if wanted & is_cut & better:
            best = Split(gain, rank, feature, cut, middle)
        side = i32(side + 1)
    return walk, best
