"""Steps over a node's rows, which large and small nodes share.

`addends`, int32 (1 + n_targets, n_entries), holds each row's weight in its node's units, and then its amount for
each channel, or which sum its class has.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from ..rules.bins import Bins, bin_of, widen_range
from ..rules.layout import MISSING, Array, Entries, Number, Work
from ..rules.nodes import Node
from ..rules.primitives import has_dtype, i32
from ..rules.random import feature_walk
from .compiler import cuda_step
from .warp import WARP, lanes_max, lanes_min


class Span(NamedTuple):
    """The positions that a thread takes. They are uint32, which saves registers and tests for negative indices."""

    first: Any
    end: Any
    step: Any


class Column(NamedTuple):
    """A feature, as one tree reads it."""

    feature: Any
    tree: Any
    ranks: Any  # where its levels start in the tree's ranks; -1 unless it is a category


@cuda_step
def span(first: Number, end: Number, step: Number) -> Span:
    return Span(np.uint32(first), np.uint32(end), np.uint32(step))


@cuda_step
def feature_at(work: Work, node: Node, position: Number) -> Number:
    """The feature at a position of the node's walk, or -1."""
    prime = np.uint32(work.trees.order.shape[1])
    if position >= prime:
        return i32(-1)
    start, step = feature_walk(node.key, prime)
    slot = np.uint32(start) + np.uint32(step) * np.uint32(position)
    return work.trees.order[np.uint32(node.tree), np.uint32(slot % prime)]


@cuda_step
def column_of(work: Work, node: Node, feature: Number) -> Column:
    index = np.uint32(max(feature, 0))
    ranks = work.features.category_starts[index] if work.trees.ranks.shape[1] > 0 else i32(-1)
    return Column(index, np.uint32(node.tree), ranks)


@cuda_step
def code_at(work: Work, column: Column, position: Number) -> Number:
    code = i32(work.codes[np.uint32(work.entries.rows[np.uint32(position)]), column.feature])
    if column.ranks >= 0 and code != MISSING:
        return i32(work.trees.ranks[column.tree, np.uint32(column.ranks + code)])
    return code


@cuda_step
def extremes(values: Array, start: Number, rows: Span) -> tuple[Number, Number]:
    """The lowest and highest value that a warp's threads see. Position `start` is one of the node's."""
    low = high = values[np.uint32(start)]
    i = rows.first
    while i < rows.end:
        low, high = min(low, values[i]), max(high, values[i])
        i = np.uint32(i + rows.step)
    return lanes_min(low, WARP), lanes_max(high, WARP)


@cuda_step
def code_range(work: Work, column: Column, rows: Span) -> tuple[Number, Number, Number]:
    """The lowest and highest code that this thread sees, and whether one is missing."""
    low, high, has_missing, i = i32(MISSING), i32(-1), False, rows.first
    while i < rows.end:
        code = code_at(work, column, i)
        low, high = widen_range(low, high, code)
        has_missing |= code == MISSING
        i = np.uint32(i + rows.step)
    return low, high, has_missing


@cuda_step
def add_rows(
    work: Work, addends: Array, column: Column, bins: Bins, rows: Span, cells: Array, shape: tuple[Number, ...]
) -> None:
    """Add rows to a histogram. `shape` is its first cell, its width and the place of its row count."""
    first, width, rows_place = shape
    i = rows.first
    while i < rows.end:
        cell, units = i32(first + bin_of(bins, code_at(work, column, i))), addends[0, i]
        cuda.atomic.add(cells, np.uint32(cell), units)
        if has_dtype(work.entries.targets, np.int32):
            cuda.atomic.add(cells, np.uint32(cell + addends[1, i] * width), units)
        else:
            for place in range(1, len(addends)):
                cuda.atomic.add(cells, np.uint32(cell + place * width), addends[place, i])
        if work.limits.min_leaf > 1:
            cuda.atomic.add(cells, np.uint32(cell + rows_place * width), 1)
        i = np.uint32(i + rows.step)


@cuda_step
def copy_entry(source: Entries, position: Number, target: Entries, place: Number) -> None:
    i, j = np.uint32(position), np.uint32(place)
    target.rows[j], target.weights[j] = source.rows[i], source.weights[i]
    for channel in range(len(source.targets)):
        target.targets[channel, j] = source.targets[channel, i]


@cuda_step
def copy_entries(source: Entries, target: Entries, rows: Span) -> None:
    i = rows.first
    while i < rows.end:
        copy_entry(source, i, target, i)
        i = np.uint32(i + rows.step)
