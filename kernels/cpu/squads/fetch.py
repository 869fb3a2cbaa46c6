"""Fill the tile `codes` with a feature of each lane.

Rows are read for several features at a time, into `pairs`: an even feature and its successor share an int32, since
CPUs move nothing smaller between lanes.
"""

from ...compiler import cpu_step
from ...rules.layout import MISSING, Number
from ...rules.primitives import LANES, i32, i64, in_any_lane, where
from ..context import Context
from ..lanes import HALF, flat, shelve, to_lanes
from ..scratch import PAIR_STEP, SHORT_ROW
from ..simd import at, halves, lane_numbers, load
from ..x86 import has_avx512, permute
from .weigh import Squad


@cpu_step
def fetch_in_order(c: Context, height: Number, first: Number) -> None:
    """The LANES features from `first` on."""
    codes, n_pairs = at(c.source.by_row, first), (c.source.n_features - first + 1) >> 1
    for i in range(height):
        to_lanes(codes, flat(at(c.tiles.offsets, i)), at(c.tiles.pairs, i * PAIR_STEP), n_pairs)


@cpu_step
def _fetch_picked(c: Context, height: Number, first: Number) -> None:
    """The pairs that hold each lane's HALF candidates from `first` on. Short rows are permuted whole."""
    runs, n_features, distance = c.tiles.runs, c.source.n_features, c.limits.max_features
    picked, starts = at(c.scratch.picked, first), shelve(lane_numbers() * LANES)
    for i in range(height):
        offsets, pairs = flat(at(c.tiles.offsets, i)), at(c.tiles.pairs, i * PAIR_STEP)
        if n_features <= SHORT_ROW and has_avx512():
            for k in range(LANES):
                row = halves(c.source.by_row, offsets[k])
                lower = load(row, 0)
                upper = load(row, LANES) if n_features > 2 * LANES else lower
                runs[k] = permute(lower, upper, load(picked, k * distance) >> 1)
            to_lanes(flat(runs), starts, pairs, i64(distance - first))
        else:
            for k in range(LANES):
                row = at(c.source.by_row, offsets[k])
                for slot in range(min(distance - first, HALF)):
                    flat(pairs)[slot * LANES + k] = halves(row, picked[k * distance + slot] & -2)[0]


@cpu_step
def _rank_categories(c: Context, squad: Squad, features: Number, wanted: Number) -> None:
    """A tree reads a category as its levels' ranks."""
    starts = where(wanted, c.source.category_starts[features], -1)
    if in_any_lane(starts >= 0):
        firsts = i64(squad.nodes.tree) * c.source.n_ranks + i64(starts)
        for i in range(squad.height):
            codes = c.tiles.codes[i]
            is_level = (starts >= 0) & (codes != MISSING)
            c.tiles.codes[i] = where(is_level, i32(c.source.ranks[where(is_level, firsts + i64(codes), 0)]), codes)


@cpu_step
def _choose(low_bit: Number, high_bit: Number, four: Number) -> Number:
    return where(high_bit, where(low_bit, four[3], four[2]), where(low_bit, four[1], four[0]))


@cpu_step
def fetch_codes(c: Context, squad: Squad, features: Number, wanted: Number, turn: Number) -> None:
    """`features` are the lanes' candidates number `turn`. Lanes that are not `wanted` get codes of any feature.

    To pick among at most LANES features, all were fetched.
    """
    t, shift = c.tiles, (features & 1) << 4
    if c.source.n_features <= LANES and not c.source.takes_all:
        first, second, third = (features & 2) > 0, (features & 4) > 0, (features & 8) > 0
        for i in range(squad.height):
            lower, upper = at(t.pairs, i * PAIR_STEP), at(t.pairs, i * PAIR_STEP + 4)
            t.codes[i] = (where(third, _choose(first, second, upper), _choose(first, second, lower)) >> shift) & MISSING
    else:
        if c.source.takes_all and turn % LANES == 0:
            fetch_in_order(c, squad.height, i64(turn))
        elif not c.source.takes_all and turn % HALF == 0:
            _fetch_picked(c, squad.height, turn)
        pairs = at(t.pairs, (turn // 2 if c.source.takes_all else turn) % HALF)  # in order, both of a pair serve
        for i in range(squad.height):
            t.codes[i] = (pairs[i * PAIR_STEP] >> shift) & MISSING
    if c.source.n_ranks > 0:
        _rank_categories(c, squad, features, wanted)
