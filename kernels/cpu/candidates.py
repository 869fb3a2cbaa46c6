"""Walk a large node's features in its random order, and fetch their codes."""

from typing import Any, NamedTuple

from ..compiler import cpu_step
from ..rules.layout import MISSING, Number
from ..rules.nodes import Node, wants_candidate
from ..rules.primitives import LANES, i64, where
from ..rules.random import feature_walk
from .context import Context
from .lanes import HALF, shelve, transpose
from .scratch import CACHED_CODES, SHORT_ROW
from .simd import at, lane_numbers, load, prefetch, store

_CHUNK_ROWS = 128  # their cache lines stay in L1 from one feature to the next
_DENSE_CHUNK_ROWS = 4096  # here only the row numbers are read again


class Walk(NamedTuple):
    position: Any
    slot: Any  # in the tree's order
    step: Any


@cpu_step
def start_walk(c: Context, node: Node) -> Walk:
    slot, step = feature_walk(node.key, c.source.prime)
    return Walk(0, i64(slot), i64(step))


@cpu_step
def _reads_whole_rows(c: Context, node: Node) -> Number:
    return c.source.n_features <= SHORT_ROW and node.end - node.start < c.source.dense_rows


@cpu_step
def pick_features(c: Context, node: Node, walk: Walk, n_found: Number, room: Number) -> tuple[Walk, int]:
    """Fill `picked` with features that are candidates unless constant, and say how many there are.

    Where more cost little to fetch, some spare ones follow, in case of constants.
    """
    position, slot, end, s = walk.position, walk.slot, 0, c.scratch
    order, prime = at(c.source.order, node.tree * c.source.prime), c.source.prime
    n_spare = 2 + (c.source.n_features >> 4) if _reads_whole_rows(c, node) else 0
    while end < room and position < prime and wants_candidate(c.limits, n_found + max(end - n_spare, 0), position):
        feature = max(order[slot], 0)
        s.picked[end], s.positions[end] = feature, position
        end += (order[slot] >= 0) & ((node.start < s.constant_from[feature]) | (node.end > s.constant_to[feature]))
        position, slot = position + 1, slot + walk.step
        slot -= where(slot >= prime, prime, 0)
    return Walk(position, slot, walk.step), end


@cpu_step
def note_constant(c: Context, node: Node, feature: Number) -> None:
    """Spare the node's descendants from testing this feature again."""
    c.scratch.constant_from[feature], c.scratch.constant_to[feature] = node.start, node.end


@cpu_step
def gather_stride(n_rows: Number) -> Number:
    return (n_rows + 2 * LANES - 1) & -LANES


@cpu_step
def _gather_singly(c: Context, rows: Any, n_rows: Number, n_picked: Number) -> None:
    source, dense = c.source, n_rows >= c.source.dense_rows
    row_step, chunk = 1 if dense else source.n_features, _DENSE_CHUNK_ROWS if dense else _CHUNK_ROWS
    for first in range(0, n_rows, chunk):
        for slot in range(n_picked):
            feature, codes = c.scratch.picked[slot], at(c.scratch.gathered, slot * gather_stride(n_rows))
            column = at(source.by_column, feature * source.n_table_rows) if dense else at(source.by_row, feature)
            end = min(first + chunk, n_rows)
            for start in range(first, end & -8, 8):  # unrolled
                for i in range(8):
                    codes[start + i] = column[rows[start + i] * row_step]
            for i in range(end & -8, end):
                codes[i] = column[rows[i] * row_step]


@cpu_step
def _gather_short_rows(c: Context, rows: Any, n_rows: Number, n_picked: Number) -> None:
    """Transpose LANES rows at a time, as pairs of features. Runs of LANES features that were not picked are skipped."""
    s, pairs, n_features, runs = c.scratch, c.tiles.pairs, c.source.n_features, 0
    for slot in range(n_picked):
        runs |= 1 << (s.picked[slot] >> 4)
    far = c.source.n_table_rows * n_features > CACHED_CODES // 2 and n_rows > 2048
    for i in range(0, n_rows, LANES):
        if far and i + 5 * LANES <= n_rows:  # neither the table nor the node is likely in cache
            for k in range(i + 4 * LANES, i + 5 * LANES):
                prefetch(c.source.by_row, rows[k] * n_features)
                if n_features > HALF:
                    prefetch(c.source.by_row, rows[k] * n_features + n_features - 1)
        offsets = shelve(i64(where(lane_numbers() < n_rows - i, load(rows, i), rows[0])) * n_features)
        for first in range(0, n_features, LANES):
            if runs >> (first >> 4) & 1:
                transpose(at(c.source.by_row, first), offsets, at(pairs, first >> 1), (n_features - first + 1) >> 1)
        for slot in range(n_picked):
            feature = s.picked[slot]
            store(s.gathered, slot * gather_stride(n_rows) + i, pairs[feature >> 1] >> ((feature & 1) << 4))


@cpu_step
def gather(c: Context, node: Node, n_picked: Number) -> None:
    """Copy the picked features' codes to `gathered`, each padded with its first code."""
    source, s, n_rows, rows = c.source, c.scratch, i64(node.end - node.start), at(c.rows, node.start)
    stride = gather_stride(n_rows)
    if _reads_whole_rows(c, node):
        _gather_short_rows(c, rows, n_rows, n_picked)
    else:
        _gather_singly(c, rows, n_rows, n_picked)
    for slot in range(n_picked):
        codes = at(s.gathered, slot * stride)
        if source.category_starts[s.picked[slot]] >= 0:  # a tree reads a category as its levels' ranks
            ranks = at(source.ranks, node.tree * source.n_ranks + source.category_starts[s.picked[slot]])
            for i in range(n_rows):
                codes[i] = MISSING if codes[i] == MISSING else ranks[codes[i]]
        store(codes, n_rows, codes[0])
