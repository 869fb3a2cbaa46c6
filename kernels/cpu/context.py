"""What one thread needs while it grows nodes.

Histograms keep a node's sums two to a *cell*, an int64 with an int32 in each half, so that one addition
counts a row. Cell c holds sums 2c and 2c + 1; row counts, where needed, get a last cell to themselves.
"""

from typing import Any, NamedTuple

import numpy as np

from ..compiler import cpu_step
from ..rules.bins import MAX_BINS, TINY_ROWS
from ..rules.gain import TILE_ROWS
from ..rules.layout import Array, Limits, Number, Work
from ..rules.nodes import JOB_FIELDS, STACK_JOBS
from ..rules.primitives import LANES
from .simd import at, pointers

GATHER_CODES = 1 << 20  # room for several features' codes, so that one visit to a row serves them all
COPIED_CELLS = 1024  # copies of a histogram take up to twice as many cells
DENSE_ONE_IN = 12  # a node with more than one row in so many reads columns faster than rows,
_CACHED_CODES = 1 << 19  # unless its rows stay in cache


class Scratch(NamedTuple):
    """Working memory: arrays in Python, pointers in a Context. Vector loops overrun, hence LANES of padding."""

    stack: Any  # int64 jobs
    constant_from: Any  # int32 (n_features,): a range of positions in which the feature is constant
    constant_to: Any
    picked: Any  # int32 (LANES,): the features in hand
    gathered: Any  # uint16: their codes
    addends: Any  # int64 (n_passes, stride): what each row adds to a cell. Also the partition's spare room
    origins: Any  # (n_channels,): the lowest target
    zeros: Any  # float32 (n_channels,): a target of 0, in the node's units
    totals: Any  # int64 (n_sums,). Those of classes are known only once they are counted
    places: Any  # int32 (n_classes,): which sum each class of the node has; zero between nodes
    row_cells: Any  # int32 (stride,): the cell of each row's class
    cell_ends: Any  # int32 (n_cells,): where a cell's rows end, if they are sorted by class
    indices: Any  # int32: the bin of each row of a tile
    cells: Any  # int64 (n_cells, n_bins), zero between features
    left: Any  # int32 (n_sums, n_cuts): sums on the left of each cut
    wide: Any  # int64 (n_sums, n_bins): histograms that overflow an int32
    wide_left: Any  # int64 (n_sums, n_bins)
    tile: Any  # int32 (n_rows, LANES): a tiny node's codes, a feature in each lane
    cuts: Any  # int32 (TINY_ROWS, LANES)
    bin_numbers: Any  # int32 (MAX_BINS,): 0, 1, 2...


def stride_for(n_rows: int) -> int:
    return n_rows + 2 * LANES


def make_scratch(work: Work, n_rows: int) -> Scratch:
    """Room for nodes of up to `n_rows` rows."""
    targets, n_channels, stride = work.entries.targets, int(work.limits.n_channels), stride_for(n_rows)
    labels = targets.dtype == np.int32
    n_cells = n_channels // 2 + 2
    n_passes = (1 if labels else n_cells - 1) + int(work.limits.min_leaf > 1)
    n_cuts = TINY_ROWS * LANES
    return Scratch(
        stack=np.empty(STACK_JOBS * JOB_FIELDS, np.int64),
        constant_from=np.zeros(work.codes.shape[1] + LANES, np.int32),
        constant_to=np.zeros(work.codes.shape[1] + LANES, np.int32),
        picked=np.zeros(LANES, np.int32),
        gathered=np.empty(max(min(GATHER_CODES, LANES * stride), 2 * stride), np.uint16),
        addends=np.empty(n_passes * stride, np.int64),
        origins=np.zeros(n_channels, targets.dtype),
        zeros=np.zeros(n_channels, np.float32),
        totals=np.zeros(2 * n_cells, np.int64),
        places=np.zeros(n_channels + LANES, np.int32),
        row_cells=np.empty(stride if labels else 1, np.int32),
        cell_ends=np.zeros(n_cells, np.int32),
        indices=np.empty(TILE_ROWS + LANES, np.int32),
        cells=np.zeros(max(n_cells * MAX_BINS, 2 * COPIED_CELLS), np.int64),
        left=np.empty(2 * n_cells * n_cuts + LANES, np.int32),
        wide=np.zeros(2 * n_cells * MAX_BINS, np.int64),
        wide_left=np.empty(2 * n_cells * MAX_BINS + LANES, np.int64),
        tile=np.zeros(TILE_ROWS * LANES if work.limits.random_cuts else n_cuts, np.int32),
        cuts=np.zeros(n_cuts, np.int32),
        bin_numbers=np.arange(MAX_BINS, dtype=np.int32),
    )


class Source(NamedTuple):
    """Where codes come from, for one tree."""

    by_row: Any  # code (row, feature) is by_row[row * n_features + feature]
    by_column: Any  # and by_column[feature * n_table_rows + row], for nodes of at least dense_rows
    n_features: Any
    n_table_rows: Any
    dense_rows: Any
    order: Any
    prime: Any
    takes_all: Any  # every feature is a candidate in every node, so their order does not matter
    has_categories: Any
    ranks: Any
    category_starts: Any
    directions: Any
    levels: Any
    level_starts: Any


class Context(NamedTuple):
    limits: Limits
    source: Source
    scratch: Scratch
    rows: Any
    weights: Any
    targets: Any
    n_targets: Any
    target_stride: Any
    stride: Any  # of the addends
    gather_room: Any
    min_weight: Any


@cpu_step
def open_context(work: Work, columns: Array, scratch: Scratch, stride: Number, tree: Number) -> Context:
    """`columns` is the transpose of the codes, or empty."""
    n_rows, n_features = work.codes.shape
    trees, features, entries = work.trees, work.features, work.entries
    prime, n_ranks = trees.order.shape[1], trees.ranks.shape[1]
    source = Source(
        at(work.codes, 0),
        at(columns, 0),
        n_features,
        n_rows,
        max(n_rows // DENSE_ONE_IN, _CACHED_CODES // n_features) if len(columns) > 0 else n_rows + 1,
        at(trees.order, tree * prime),
        prime,
        work.limits.max_features >= n_features,
        n_ranks > 0,
        at(trees.ranks, tree * n_ranks),
        at(features.category_starts, 0),
        at(features.directions, 0),
        at(features.levels, 0),
        at(features.starts, 0),
    )
    return Context(
        work.limits,
        source,
        pointers(scratch),
        at(entries.rows, 0),
        at(entries.weights, 0),
        at(entries.targets, 0),
        entries.targets.shape[0],
        entries.targets.shape[1],
        stride,
        len(scratch.gathered),
        trees.min_weight[tree],
    )
