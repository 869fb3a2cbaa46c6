"""Walk a node's features in its random order, and fetch their codes."""

from typing import Any, NamedTuple

from ..compiler import cpu_step
from ..rules.layout import MISSING, Number
from ..rules.nodes import Node, wants_candidate
from ..rules.primitives import LANES, i32, i64, where
from ..rules.random import feature_walk
from .context import Context, Source
from .simd import at, load, prefetch, store

_CHUNK_ROWS = 128  # their cache lines stay in L1 from one feature to the next
_DENSE_CHUNK_ROWS = 4096  # here only the row numbers are read again
SHORT_ROW = 64  # features


class Walk(NamedTuple):
    position: Any
    slot: Any  # in the tree's order
    step: Any


@cpu_step
def start_walk(c: Context, node: Node) -> Walk:
    slot, step = feature_walk(node.key, c.source.prime)
    return Walk(0, i64(slot), i64(step))


@cpu_step
def pick_features(c: Context, node: Node, walk: Walk, n_found: Number, first: Number, room: Number) -> tuple[Walk, int]:
    """Fill `picked` from `first` with features that are candidates unless constant. Returns where they end."""
    position, slot, end, s = walk.position, walk.slot, i64(first), c.scratch
    while end < room and position < c.source.prime and wants_candidate(c.limits, n_found + end - first, position):
        feature = c.source.order[slot]
        s.picked[end], index = feature, max(feature, 0)
        end += (feature >= 0) & ((node.start < s.constant_from[index]) | (node.end > s.constant_to[index]))
        position, slot = position + 1, slot + walk.step
        slot -= where(slot >= c.source.prime, c.source.prime, 0)
    return Walk(position, slot, walk.step), end


@cpu_step
def note_constant(c: Context, node: Node, feature: Number) -> None:
    """Spare the node's descendants from testing this feature again."""
    c.scratch.constant_from[feature], c.scratch.constant_to[feature] = node.start, node.end


@cpu_step
def note_all_constants(c: Context, node: Node) -> None:
    """In short rows, this costs little more than testing one feature."""
    s, n_features = c.scratch, c.source.n_features
    for feature in range(0, n_features, LANES):
        codes = at(c.source.by_row, feature)
        first = load(codes, c.rows[node.start] * n_features)
        differences = first & 0
        for i in range(node.start + 1, node.end):
            differences |= load(codes, c.rows[i] * n_features) ^ first
        old_from, old_to = load(s.constant_from, feature), load(s.constant_to, feature)
        news = (differences == 0) & ((old_from > node.start) | (old_to < node.end))  # keep an ancestor's wider range
        store(s.constant_from, feature, where(news, node.start, old_from))
        store(s.constant_to, feature, where(news, node.end, old_to))


@cpu_step
def ranked(source: Source, feature: Number, code: Number) -> Number:
    """A category's code as this tree reads it: its level's rank."""
    return i32(code if code == MISSING else source.ranks[source.category_starts[feature] + code])


@cpu_step
def gather_stride(n_rows: Number) -> Number:
    return (n_rows + 2 * LANES - 1) & -LANES


@cpu_step
def gather(c: Context, node: Node, n_picked: Number) -> None:
    """Copy the picked features' codes to `gathered`, each padded with its first code."""
    source, s, n_rows, rows = c.source, c.scratch, i64(node.end - node.start), at(c.rows, node.start)
    stride, dense = gather_stride(n_rows), n_rows >= source.dense_rows
    row_step = 1 if dense else source.n_features
    chunk, end = _DENSE_CHUNK_ROWS if dense else _CHUNK_ROWS, 0
    while end < n_rows:
        first, end = end, min(end + chunk, n_rows)
        if row_step <= SHORT_ROW and not dense:
            for i in range(end, min(end + _CHUNK_ROWS, n_rows)):
                prefetch(source.by_row, rows[i] * row_step)
                prefetch(source.by_row, rows[i] * row_step + row_step - 1)
        for slot in range(n_picked):
            feature, codes = s.picked[slot], at(s.gathered, slot * stride)
            column = at(source.by_column, feature * source.n_table_rows) if dense else at(source.by_row, feature)
            for i in range(first, end):
                codes[i] = column[rows[i] * row_step]
    for slot in range(n_picked):
        codes = at(s.gathered, slot * stride)
        if source.has_categories and source.category_starts[s.picked[slot]] >= 0:
            for i in range(n_rows):
                codes[i] = ranked(source, s.picked[slot], codes[i])
        store(codes, n_rows, codes[0])
