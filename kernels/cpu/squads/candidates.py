"""Each lane's candidate features: the first ones of its node's walk that vary."""

from typing import Any

from ...compiler import cpu_step
from ...rules.layout import MISSING, Number
from ...rules.nodes import wants_candidate
from ...rules.primitives import LANES, i32, i64, where
from ...rules.random import feature_walk
from ..context import Context
from ..lanes import flat, shelve
from ..scratch import PAIR_STEP
from ..simd import at, load, set_bits, spread
from .weigh import Squad

_FIRST_LOOK = 8  # rows, after which most features are seen to vary


@cpu_step
def _varying_in_pairs(c: Context, height: Number) -> Number:
    """A bit for each feature that varies, where the tiles hold all."""
    bits = spread(i32(0))
    for pair in range((c.source.n_features + 1) >> 1):
        pairs, differences = at(c.tiles.pairs, pair), spread(i32(0))
        for i in range(PAIR_STEP, height * PAIR_STEP, PAIR_STEP):
            differences |= pairs[i] ^ pairs[0]
        bits |= (i32((differences & MISSING) != 0) | (i32((differences >> 16) != 0) << 1)) << (2 * pair)
    return bits


@cpu_step
def _varying_in_rows(c: Context, offsets: Any, height: Number) -> None:
    """Set `varying` for one lane. There are more than LANES features."""
    for feature in range(0, c.source.n_features, 2 * LANES):
        lower, upper = at(c.source.by_row, feature), at(c.source.by_row, feature + LANES)
        first_lower, first_upper = load(lower, offsets[0]), load(upper, offsets[0])
        lower_changes = upper_changes = first_lower & 0
        wanted, start, end = (1 << min(c.source.n_features - feature, 2 * LANES)) - 1, 1, min(height, _FIRST_LOOK)
        while True:
            for i in range(start * LANES, end * LANES, LANES):
                lower_changes |= load(lower, offsets[i]) ^ first_lower
                upper_changes |= load(upper, offsets[i]) ^ first_upper
            bits = set_bits(lower_changes != 0) | (set_bits(upper_changes != 0) << LANES)
            if end == height or bits & wanted == wanted:
                break
            start, end = end, min(height, 4 * end)
        c.scratch.varying[1 + (feature >> 5)] = bits


@cpu_step
def _ranks_vary(c: Context, offsets: Any, height: Number, tree: Number, feature: Number) -> Number:
    """Whether a category whose codes vary does so in a tree, where levels may share a rank."""
    codes = at(c.source.by_row, feature)
    ranks = at(c.source.ranks, tree * c.source.n_ranks + c.source.category_starts[feature])
    for i in range(LANES, height * LANES, LANES):
        before, code = codes[offsets[i - LANES]], codes[offsets[i]]
        if code != before and (max(code, before) == MISSING or ranks[code] != ranks[before]):
            return True
    return False


@cpu_step
def pick_candidates(c: Context, squad: Squad) -> Number:
    """Fill `picked`, in the tiles and by lane in the scratch. Returns how many features each lane has there."""
    s, prime, short = c.scratch, c.source.prime, c.source.n_features <= LANES
    first_slots, steps = feature_walk(squad.nodes.key, prime)
    trees, first_slots, steps = shelve(squad.nodes.tree), shelve(first_slots), shelve(steps)
    bits, counts = shelve(_varying_in_pairs(c, squad.height) if short else squad.n_rows), shelve(squad.n_rows)
    for lane in range(LANES):
        offsets = at(flat(c.tiles.offsets), lane)
        if short:
            s.varying[1] = bits[lane]
        else:
            _varying_in_rows(c, offsets, squad.height)
        order, slot, n_found, position = at(c.source.order, trees[lane] * prime), i64(first_slots[lane]), 0, 0
        column, run = at(flat(c.tiles.picked), lane), at(s.picked, lane * c.limits.max_features)
        while position < prime and wants_candidate(c.limits, n_found, position):
            feature = column[n_found * LANES] = run[n_found] = order[slot]
            varying = (s.varying[1 + (feature >> 5)] >> (feature & 31)) & 1 != 0
            if c.source.n_ranks > 0 and varying and c.source.category_starts[feature] >= 0:
                varying = _ranks_vary(c, offsets, squad.height, trees[lane], feature)
            n_found += varying
            position, slot = position + 1, slot + steps[lane]
            slot -= where(slot >= prime, prime, 0)
        counts[lane], run[n_found] = n_found, 0
    return load(counts, 0)
