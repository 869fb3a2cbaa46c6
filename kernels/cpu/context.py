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
from ..rules.primitives import LANES, Vector, i32
from .arena import Codes, Floats, Int32s, Int64s, Targets, carve, lay_out
from .lanes import HALF
from .simd import at, spread

SQUAD_BINS = 64  # as `lay_bins` has it for the largest nodes of squads
PAIR_STEP = HALF + 1  # odd, so that one feature's vectors spread over the cache's sets
QUEUE_JOBS = 3 * LANES  # less than a squad, and the children of one
GATHER_CODES = 1 << 20  # room for several features' codes, so that one visit to a row serves them all
COPIED_CELLS = 1024  # copies of a histogram take up to twice as many cells
DENSE_ONE_IN = 12  # a node with more than one row in so many reads columns faster than rows
SHORT_ROW = 4 * LANES  # features; such rows are read whole
CACHED_CODES = 1 << 20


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
    chosen_indices: Int32s
    chosen: Int64s  # the addends of those that are counted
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
    """While nodes wait their rows leave the cache, and a squad works through the most channels that any node has."""
    n_features, limits = work.codes.shape[1], work.limits
    if limits.n_channels > 2 * LANES:
        return TINY_ROWS
    if work.codes.size <= CACHED_CODES or n_features <= LANES or limits.random_cuts:
        return 256
    return TINY_ROWS if limits.max_features < n_features > SHORT_ROW else 128


def make_room(work: Work, n_rows: int) -> Room:
    """Room for nodes of up to `n_rows` rows."""
    targets, n_features, limits = work.entries.targets, work.codes.shape[1], work.limits
    n_channels, stride, labels = int(limits.n_channels), (n_rows + 3 * LANES) & -LANES, targets.dtype == np.int32
    n_cells = n_channels // 2 + 2
    n_passes, n_sums = (1 if labels else n_cells - 1) + int(limits.min_leaf > 1), 2 * n_cells
    scratch = Scratch(
        stack=STACK_JOBS * JOB_FIELDS,
        waiting=2 * LANES * QUEUE_JOBS * JOB_FIELDS,
        n_waiting=2 * LANES,
        job_numbers=2 * LANES * QUEUE_JOBS,
        varying=2 + n_features // 32,
        constant_from=n_features,
        constant_to=n_features,
        picked=LANES * (int(limits.max_features) + 1),
        positions=LANES,
        gathered=max(min(GATHER_CODES, LANES * stride), 2 * stride),
        addends=n_passes * stride,
        origins=n_channels,
        zeros=n_channels,
        totals=n_sums,
        places=n_channels + LANES,
        row_cells=stride * labels,
        indices=TILE_ROWS + LANES,
        chosen_indices=TILE_ROWS + LANES,
        chosen=TILE_ROWS + LANES,
        sides=stride // LANES,
        cells=max(n_cells * MAX_BINS, 2 * COPIED_CELLS),
        left=n_sums * MAX_BINS + LANES,
        gains=SQUAD_BINS * LANES,
        middles=SQUAD_BINS * LANES,
        wide=n_sums * MAX_BINS,
        wide_left=n_sums * MAX_BINS + LANES,
        bin_numbers=MAX_BINS,
    )
    squad_rows = _squad_rows(work)
    height = min(n_rows, squad_rows) + HALF
    tiles = Tiles(*[height] * len(Tiles._fields))._replace(
        targets=len(targets) * height,
        amounts=2 * n_passes * height,
        addends=n_passes * height,
        picked=int(limits.max_features),
        runs=LANES,
        pairs=PAIR_STEP * height,
        origins=n_channels,
        zeros=n_channels,
        totals=n_sums,
        cells=n_cells * SQUAD_BINS,
        left=n_sums * SQUAD_BINS,
        bin_numbers=SQUAD_BINS,
    )
    return Room(*lay_out([(scratch, 1), (tiles, LANES)]), stride, scratch.gathered, squad_rows)


class Source(NamedTuple):
    """What nodes read, as pointers."""

    by_row: Any  # code (row, feature) is by_row[row * n_features + feature]
    by_column: Any  # and by_column[feature * n_table_rows + row], for nodes of at least dense_rows
    n_features: Any
    n_table_rows: Any
    dense_rows: Any
    order: Any  # (n_trees, prime)
    prime: Any
    takes_all: Any  # every feature is a candidate in every node, so their order does not matter
    ranks: Any  # (n_trees, n_ranks)
    n_ranks: Any
    category_starts: Any
    directions: Any
    levels: Any
    level_starts: Any
    min_weight: Any
    min_decrease: Any


class Context(NamedTuple):
    limits: Limits
    source: Source
    scratch: Scratch
    tiles: Tiles
    rows: Any
    weights: Any
    targets: Any
    n_targets: Any
    target_stride: Any
    stride: Any
    gather_room: Any


_scratch_at, _tiles_at = carve(Scratch, lambda dtype: dtype), carve(Tiles, Vector)
_FIRST_TILE = len(Scratch._fields)


@cpu_step
def _dense_one_in(work: Work) -> Number:
    """Where most of a short row is wanted, reading it whole is faster unless that streams from memory."""
    n_features = work.codes.shape[1]
    return 2 if n_features <= SHORT_ROW and 2 * work.limits.max_features > n_features else DENSE_ONE_IN


@cpu_step
def open_context(work: Work, columns: Array, room: Room) -> Context:
    """`columns` is the transpose of the codes, or empty."""
    n_rows, n_features = work.codes.shape
    trees, features, entries = work.trees, work.features, work.entries
    source = Source(
        at(work.codes, 0),
        at(columns, 0),
        n_features,
        n_rows,
        n_rows // _dense_one_in(work) if len(columns) > 0 else n_rows + 1,
        at(trees.order, 0),
        trees.order.shape[1],
        work.limits.max_features >= n_features,
        at(trees.ranks, 0),
        trees.ranks.shape[1],
        at(features.category_starts, 0),
        at(features.directions, 0),
        at(features.levels, 0),
        at(features.starts, 0),
        at(trees.min_weight, 0),
        at(trees.min_decrease, 0),
    )
    scratch = _scratch_at(at(room.arena, 0), at(room.offsets, 0), entries.targets)
    tiles = _tiles_at(at(room.arena, 0), at(room.offsets, _FIRST_TILE), entries.targets)
    for i in range(MAX_BINS):
        scratch.bin_numbers[i] = i
    for i in range(SQUAD_BINS):
        tiles.bin_numbers[i] = spread(i32(i))
    n_targets, target_stride = entries.targets.shape
    rows, weights, targets = at(entries.rows, 0), at(entries.weights, 0), at(entries.targets, 0)
    return Context(
        work.limits,
        source,
        scratch,
        tiles,
        rows,
        weights,
        targets,
        n_targets,
        target_stride,
        room.stride,
        room.gather_room,
    )
