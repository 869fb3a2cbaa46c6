"""Copy the codes of a large node's picked features to `gathered`, by whichever way is fastest."""

from typing import Any

from ..compiler import cpu_step
from ..rules.layout import MISSING, Number
from ..rules.nodes import Node
from ..rules.primitives import LANES, i64, in_any_lane, u32, where
from .context import Context
from .lanes import HALF, flat, shelve, to_lanes
from .scratch import CACHED_CODES, SHORT_ROW
from .simd import at, halves, lane_numbers, load, prefetch, store
from .x86 import has_avx512, permute

_CHUNK_ROWS = 128  # their cache lines stay in L1 from one feature to the next
_WINDOW = 8 * LANES  # codes, in four vectors


@cpu_step
def reads_whole_rows(c: Context, node: Node) -> Number:
    return c.source.n_features <= SHORT_ROW and node.end - node.start < c.source.dense_rows


@cpu_step
def gather_stride(n_rows: Number) -> Number:
    return (n_rows + 2 * LANES - 1) & -LANES


@cpu_step
def _from_window(pairs: Any, places: Number) -> Number:
    """The codes at these places. Above each lie 16 bits of no use."""
    lower = permute(load(pairs, 0), load(pairs, LANES), places >> 1)
    upper = permute(load(pairs, 2 * LANES), load(pairs, 3 * LANES), places >> 1)
    return where(places & 64 == 0, lower, upper) >> ((places & 1) << 4)


@cpu_step
def _gather_columns(c: Context, rows: Any, n_rows: Number, n_picked: Number) -> None:
    """Where LANES rows lie close together, their stretch of a column is loaded whole."""
    s, length, stride = c.scratch, c.source.n_table_rows, gather_stride(n_rows)
    for i in range(0, n_rows, LANES):
        first = min(rows[i], length - _WINDOW)
        places = where(lane_numbers() < n_rows - i, load(rows, i), rows[i]) - first
        if has_avx512() and first >= 0 and not in_any_lane(u32(places) >= _WINDOW):
            for slot in range(n_picked):
                window = halves(c.source.by_column, s.picked[slot] * length + first)
                store(s.gathered, slot * stride + i, _from_window(window, places))
        else:
            shelf = shelve(places)
            for slot in range(n_picked):
                codes, column = (
                    at(s.gathered, slot * stride + i),
                    at(c.source.by_column, s.picked[slot] * length + first),
                )
                for k in range(LANES):
                    codes[k] = column[shelf[k]]


@cpu_step
def _offsets(c: Context, rows: Any, n_rows: Number) -> Number:
    """Where the codes of the next LANES rows start. Spare lanes repeat the first."""
    return i64(where(lane_numbers() < n_rows, load(rows, 0), rows[0])) * c.source.n_features


@cpu_step
def _gather_long_rows(c: Context, rows: Any, n_rows: Number, n_picked: Number) -> None:
    offsets = flat(c.tiles.offsets)
    for first in range(0, n_rows, _CHUNK_ROWS):
        n_left = min(n_rows - first, _CHUNK_ROWS)
        for i in range(0, n_left, LANES):
            store(offsets, i, _offsets(c, at(rows, first + i), n_left - i))
        for slot in range(n_picked):
            codes = at(c.scratch.gathered, slot * gather_stride(n_rows) + first)
            column = at(c.source.by_row, c.scratch.picked[slot])
            ahead = at(c.source.by_row, c.scratch.picked[min(slot + 1, n_picked - 1)])
            for i in range(0, n_left, HALF):
                for k in range(HALF):
                    prefetch(ahead, offsets[i + k])
                for k in range(HALF):
                    codes[i + k] = column[offsets[i + k]]


@cpu_step
def _gather_short_rows(c: Context, rows: Any, n_rows: Number, n_picked: Number) -> None:
    """Transpose LANES rows at a time, as pairs of features. Runs of LANES features that were not picked are skipped."""
    s, pairs, n_features, runs = c.scratch, c.tiles.pairs, c.source.n_features, 0
    for slot in range(n_picked):
        runs |= 1 << (s.picked[slot] >> 4)
    far = c.source.n_table_rows * n_features > CACHED_CODES // 2 and n_rows > 2048
    for i in range(0, n_rows, LANES):
        if far and i + 9 * LANES <= n_rows:  # neither the table nor the node is likely in cache
            for k in range(i + 8 * LANES, i + 9 * LANES):
                prefetch(c.source.by_row, rows[k] * n_features)
                if n_features > HALF:
                    prefetch(c.source.by_row, rows[k] * n_features + n_features - 1)
        offsets = shelve(_offsets(c, at(rows, i), n_rows - i))
        for first in range(0, n_features, LANES):
            if runs >> (first >> 4) & 1:
                to_lanes(at(c.source.by_row, first), offsets, at(pairs, first >> 1), (n_features - first + 1) >> 1)
        for slot in range(n_picked):
            feature = s.picked[slot]
            store(s.gathered, slot * gather_stride(n_rows) + i, pairs[feature >> 1] >> ((feature & 1) << 4))


@cpu_step
def gather(c: Context, node: Node, n_picked: Number) -> None:
    """Each feature's codes are padded with its first."""
    source, s, n_rows, rows = c.source, c.scratch, i64(node.end - node.start), at(c.rows, node.start)
    stride = gather_stride(n_rows)
    if reads_whole_rows(c, node):
        _gather_short_rows(c, rows, n_rows, n_picked)
    elif n_rows >= source.dense_rows:
        _gather_columns(c, rows, n_rows, n_picked)
    else:
        _gather_long_rows(c, rows, n_rows, n_picked)
    for slot in range(n_picked):
        codes = at(s.gathered, slot * stride)
        if source.category_starts[s.picked[slot]] >= 0:  # a tree reads a category as its levels' ranks
            ranks = at(source.ranks, node.tree * source.n_ranks + source.category_starts[s.picked[slot]])
            for i in range(n_rows):
                codes[i] = MISSING if codes[i] == MISSING else ranks[codes[i]]
        store(codes, n_rows, codes[0])
