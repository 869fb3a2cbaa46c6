"""One level of large nodes, from all trees of a batch: its arrays, and how kernels read them.

Most kernels give a block one *tile*, up to TILE_ROWS rows of one node. Tiles merge by integer sums, minima and
maxima, so their order cannot matter. A node goes through its walk in rounds. Each gathers the codes of a *window* of
features, and gives those that vary a *slot* each.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from ..rules.bins import Bins
from ..rules.gain import TILE_ROWS, Scale, node_scale
from ..rules.layout import Array, Number, Work
from ..rules.nodes import Node, Split
from ..rules.primitives import has_dtype, i32, i64, reinterpret, u32, u64
from .compiler import cuda_step
from .rows import Span, fourfold, span

# Columns of `state`: what the node's partition has found, how far its walk has come, and its window.
STATE_FIELDS = 9
N_LEFT, N_RIGHT, LOW, HIGH, HAS_MISSING, POSITION, N_FOUND, WINDOW_SIZE, WINDOW_END = range(STATE_FIELDS)
DONE = 2**30  # a position past any walk
# Rows of a window: its features, their positions in the walk, and their ranges.
WINDOW_FIELDS = 5
WINDOW_FEATURE, WINDOW_POSITION, WINDOW_LOW, WINDOW_HIGH, WINDOW_MISSING = range(WINDOW_FIELDS)
# A slot starts with its Bins. SOURCE is its column of the window, or -1 while it rests. Its best Split comes last.
SOURCE, FEATURE, SLOT_MISSING, BEST = range(4, 8)
SLOT_FIELDS = BEST + len(Split._fields)
# What `counts` tells the host, which then zeroes it.
COUNT_FIELDS = 6
TILES_LAID, MORE_FEATURES, MORE_ZOOMS, N_LARGE, N_TILES, N_SMALL = range(COUNT_FIELDS)


class Level(NamedTuple):
    """The arrays have room for any level of the batch."""

    jobs: Array  # int64 (n_nodes * JOB_FIELDS,)
    tiles: Array  # int32 (n_tiles, 3), as in Tile
    lows: Array  # like the targets (n_nodes, n_targets)
    highs: Array
    heaviest: Array  # float32 (n_nodes,)
    weights: Array  # int64 (n_nodes,), in each node's units
    zeros: Array  # float32 (n_nodes, n_channels), as in Sums
    state: Array  # int32 (n_nodes, STATE_FIELDS)
    windows: Array  # int32 (n_nodes, WINDOW_FIELDS, the widest window)
    slots: Array  # int32 (n_nodes, n_slots, SLOT_FIELDS)
    constant: Array  # int64, for every TILE_ROWS-th position: which of the first 64 features are constant in its node
    gathered: Array  # uint16 (n_entries * the widest window,); see `gathered_of`
    counts: Array  # int32 (COUNT_FIELDS,)


class Tile(NamedTuple):
    number: Any  # of its node
    start: Any
    end: Any


class Gathered(NamedTuple):
    """A column of a tile's window. Rows lie far apart in the table, so a round fetches them once and keeps these."""

    codes: Array  # by position


@cuda_step
def count_tiles(node: Node) -> Number:
    return i32(u32(node.end - node.start + TILE_ROWS - 1) // u32(TILE_ROWS))


@cuda_step
def load_tile(level: Level, index: Number) -> Tile:
    tile = level.tiles[u32(index)]
    return Tile(u32(tile[0]), tile[1], tile[2])


@cuda_step
def thread_rows(tile: Tile) -> Span:
    return span(tile.start + cuda.threadIdx.x, tile.end, cuda.blockDim.x)


@cuda_step
def gathered_of(level: Level, tile: Tile, column: Number) -> Gathered:
    """A tile's codes lie together, row by row, from its first position times the widest window on."""
    n_columns = max(u32(level.state[tile.number, WINDOW_SIZE]), u32(1))
    first = u64(i64(tile.start) * (level.windows.shape[2] - n_columns) + column)
    return Gathered(level.gathered[first::n_columns])


@fourfold
@cuda_step
def gathered_codes(work: Work, gathered: Gathered, position: Number) -> Number:
    return i32(gathered.codes[position])


@cuda_step
def spread_of(level: Level, number: Number) -> Number:
    widest, target = level.highs[number, 0] - level.lows[number, 0], u32(1)
    while target < u32(level.lows.shape[1]):
        widest, target = max(widest, level.highs[number, target] - level.lows[number, target]), u32(target + 1)
    return widest


@cuda_step
def scale_of(work: Work, level: Level, number: Number) -> Scale:
    return node_scale(work.limits, level.heaviest[number], spread_of(level, number))


@cuda_step
def last_origin(level: Level, number: Number) -> Number:
    """The origin of the last channel. That of a class is 0."""
    return level.lows[number, level.lows.shape[1] - 1] if has_dtype(level.lows, np.float64) else 0.0


@cuda_step
def load_bins(slot: Array) -> Bins:
    return Bins(slot[0], slot[1], slot[2], slot[3])


@cuda_step
def store_bins(slot: Array, bins: Bins) -> None:
    slot[0], slot[1], slot[2], slot[3] = bins


@cuda_step
def load_best(slot: Array) -> Split:
    return Split(reinterpret(slot[BEST]), slot[BEST + 1], slot[BEST + 2], slot[BEST + 3], reinterpret(slot[BEST + 4]))


@cuda_step
def store_best(slot: Array, split: Split) -> None:
    slot[BEST], slot[BEST + 4] = reinterpret(split.gain), reinterpret(split.middle)
    slot[BEST + 1], slot[BEST + 2], slot[BEST + 3] = split.priority, split.feature, split.cut
