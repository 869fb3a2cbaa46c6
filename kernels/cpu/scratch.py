"""One thread's working memory.

Histograms keep a node's sums two to a *cell*, an int64 with an int32 in each half, so that one addition
counts a row. Cell c holds sums 2c and 2c + 1; row counts, where needed, get a last cell to themselves.
"""

from typing import NamedTuple

import numpy as np

from ..rules.bins import FEW_BINS, FEW_ROWS, MAX_BINS, TINY_ROWS
from ..rules.gain import TILE_ROWS
from ..rules.layout import Array, Work
from ..rules.nodes import JOB_FIELDS, STACK_JOBS
from ..rules.primitives import LANES
from .arena import Codes, Floats, Int32s, Int64s, Targets, lay_out
from .lanes import HALF

PAIR_STEP = HALF + 1  # odd, so that one feature's vectors spread over the cache's sets
QUEUE_JOBS = 3 * LANES  # less than a squad, and the children of one
GATHER_CODES = 1 << 20  # room for several features' codes, so that one visit to a row serves them all
COPIED_CELLS = 1024  # copies of a histogram take up to twice as many cells
SHORT_ROW = 4 * LANES  # features; such rows are read whole
CACHED_CODES = 1 << 20  # so many stay in the cache


class Scratch(NamedTuple):
    """Working memory for one large node, and the jobs that wait. Vector loops overrun, hence LANES of padding."""

    stack: Int64s  # jobs
    waiting: Int64s  # (n_queues, QUEUE_JOBS) jobs
    n_waiting: Int32s  # (n_queues,)
    job_numbers: Int64s  # of the waiting jobs, if they are split only once
    varying: Int32s  # a bit for each feature, after a word of zeros for feature -1
    constant_from: Int32s  # (n_features,): a range of positions in which the feature is constant
    constant_to: Int32s
    picked: Int32s  # the features in hand; for a squad, (LANES, max_features)
    positions: Int32s  # (LANES,): where the walk met them
    gathered: Codes  # their codes
    addends: Int64s  # (n_passes, stride): what each row adds to a cell; the partition's spare room
    origins: Targets  # (n_channels,): the lowest target
    zeros: Floats  # (n_channels,): a target of 0, in the node's units
    totals: Int64s  # (n_sums,). Those of classes are known only once they are counted
    places: Int32s  # (n_classes,): which sum each class of the node has; zero between nodes
    row_cells: Int32s  # (stride,): the cell of each row's class
    indices: Int32s  # the bin of each of TILE_ROWS rows
    chosen_indices: Int32s  # those of the rows that are counted, if not all are
    chosen: Int64s  # their addends
    sides: Codes  # a bit for each row that goes left
    cells: Int64s  # (n_cells, n_bins), zero between features
    left: Int32s  # (n_sums, n_bins): sums on the left of each cut
    gains: Floats  # of each cut, also in a squad
    middles: Floats
    wide: Int64s  # (n_sums, n_bins): histograms that overflow an int32
    wide_left: Int64s
    bin_numbers: Int32s  # 0, 1, 2...


class Tiles(NamedTuple):
    """Working memory for a squad. Every element is a vector, and a tile has one for each row."""

    rows: Int32s
    offsets: Int64s  # of the rows' codes
    weights: Floats
    targets: Targets  # a tile for each
    amounts: Int32s  # a tile for each sum; with labels, for the weight and the row count only
    addends: Int64s  # the same, two to a cell
    places: Int32s  # which sum each row's class has
    picked: Int32s  # (max_features,)
    runs: Int32s  # (LANES,): a row of each lane
    pairs: Int32s  # (height, PAIR_STEP): see `squads.fetch`
    codes: Int32s  # of the features in hand
    kept: Int32s  # of the best features so far
    keys: Int32s
    indices: Int32s
    origins: Targets  # these and the rest are as in Scratch
    zeros: Floats
    totals: Int32s
    cells: Int64s
    left: Int32s
    bin_numbers: Int32s


class Room(NamedTuple):
    """Zeroed memory for a Scratch and Tiles."""

    arena: Array
    offsets: Array  # of their fields
    stride: int  # of the scratch's addends
    gather_room: int
    squad_rows: int  # nodes up to this size grow in squads


def _squad_rows(work: Work) -> int:
    """The most rows of a node in a squad.

    While nodes wait their rows leave the cache, and a squad works through the most channels that any node has.
    """
    n_features, limits = work.codes.shape[1], work.limits
    if limits.n_channels > 2 * LANES:
        return TINY_ROWS
    if work.codes.size <= CACHED_CODES or n_features <= LANES or limits.random_cuts:
        return FEW_ROWS
    return TINY_ROWS if limits.max_features < n_features > SHORT_ROW else FEW_ROWS // 2


def _count_passes(work: Work) -> int:
    """How many cells a row adds to."""
    labels = work.entries.targets.dtype == np.int32
    return (1 if labels else int(work.limits.n_channels) // 2 + 1) + int(work.limits.min_leaf > 1)


def _scratch_lengths(work: Work, stride: int) -> Scratch:
    n_features, n_channels = work.codes.shape[1], int(work.limits.n_channels)
    n_cells = n_channels // 2 + 2
    return Scratch(
        stack=STACK_JOBS * JOB_FIELDS,
        waiting=2 * LANES * QUEUE_JOBS * JOB_FIELDS,
        n_waiting=2 * LANES,
        job_numbers=2 * LANES * QUEUE_JOBS,
        varying=2 + n_features // 32,
        constant_from=n_features,
        constant_to=n_features,
        picked=LANES * (int(work.limits.max_features) + 1),
        positions=LANES,
        gathered=max(min(GATHER_CODES, LANES * stride), 2 * stride),
        addends=_count_passes(work) * stride,
        origins=n_channels,
        zeros=n_channels,
        totals=2 * n_cells,
        places=n_channels + LANES,
        row_cells=stride * (work.entries.targets.dtype == np.int32),
        indices=TILE_ROWS + LANES,
        chosen_indices=TILE_ROWS + LANES,
        chosen=TILE_ROWS + LANES,
        sides=stride // LANES,
        cells=max(n_cells * MAX_BINS, 2 * COPIED_CELLS),
        left=2 * n_cells * MAX_BINS + LANES,
        gains=FEW_BINS * LANES,
        middles=FEW_BINS * LANES,
        wide=2 * n_cells * MAX_BINS,
        wide_left=2 * n_cells * MAX_BINS + LANES,
        bin_numbers=MAX_BINS,
    )


def _tile_lengths(work: Work, height: int) -> Tiles:
    targets, limits, n_passes = work.entries.targets, work.limits, _count_passes(work)
    n_channels = min(int(limits.n_channels), max(height, len(targets)))  # a node has no more classes than rows
    n_cells = n_channels // 2 + 2
    return Tiles(*[height] * len(Tiles._fields))._replace(
        targets=len(targets) * height,
        amounts=2 * n_passes * height,
        addends=n_passes * height,
        picked=int(limits.max_features),
        runs=LANES,
        pairs=PAIR_STEP * height,
        origins=n_channels,
        zeros=n_channels,
        totals=2 * n_cells,
        cells=n_cells * FEW_BINS,
        left=2 * n_cells * FEW_BINS,
        bin_numbers=FEW_BINS,
    )


def make_room(work: Work, n_rows: int) -> Room:
    """Room for nodes of up to `n_rows` rows."""
    stride, squad_rows = (n_rows + 3 * LANES) & -LANES, _squad_rows(work)
    scratch, tiles = _scratch_lengths(work, stride), _tile_lengths(work, min(n_rows, squad_rows) + HALF)
    return Room(*lay_out([(scratch, 1), (tiles, LANES)]), stride, scratch.gathered, squad_rows)
