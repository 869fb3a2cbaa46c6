"""One level of large nodes, from all trees of a batch: its arrays, and the kernels that prepare its histograms.

Most kernels give a block one *tile*, up to TILE_ROWS rows of one node. Tiles merge by integer sums, minima and
maxima, so their order cannot matter. A node tries its candidate features in rounds of a few *slots*.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from ..rules.bins import Bins, first_bins, varies
from ..rules.gain import TILE_ROWS, Scale, in_node_units, node_scale, target_units, weight_units
from ..rules.layout import MISSING, Array, Number, Work
from ..rules.nodes import Node, Split, load_node, no_split, wants_candidate
from ..rules.primitives import has_dtype, i32, reinterpret
from ..rules.random import last_not_above
from .compiler import cuda_kernel, cuda_step
from .rows import Span, code_range, column_of, extremes, feature_at, span
from .warp import WARP, ballot, count, count_before, first_of, lane

# Columns of `state`: how far the node's walk has come, and what its partition has found.
STATE_FIELDS = 7
POSITION, N_FOUND, N_LEFT, N_RIGHT, LOW, HIGH, HAS_MISSING = range(STATE_FIELDS)
# A slot starts with its Bins. FEATURE is -1 while the slot rests. The best Split that it has seen comes last.
FEATURE, SLOT_MISSING, BEST = 4, 5, 6
SLOT_FIELDS = BEST + len(Split._fields)
MORE_FEATURES, MORE_ZOOMS = range(2)
DONE = 2**30  # a position past any walk


class Level(NamedTuple):
    """The arrays may have room for more nodes than the level has."""

    jobs: Array  # int64 (n_nodes * JOB_FIELDS,)
    tile_starts: Array  # int64 (n_nodes + 1,)
    children: Array  # int64 (2 * n_nodes * JOB_FIELDS,)
    lows: Array  # like the targets (n_nodes, n_targets)
    highs: Array
    heaviest: Array  # float32 (n_nodes,)
    weights: Array  # int64 (n_nodes,), in each node's units
    zeros: Array  # float32 (n_nodes, n_channels), as in Sums
    state: Array  # int32 (n_nodes, STATE_FIELDS)
    ranges: Array  # int32 (n_nodes, 3, WARP): low, high and has_missing at the next positions of the walk
    slots: Array  # int32 (n_nodes, n_slots, SLOT_FIELDS)
    cells: Array  # int64 (n_nodes * n_slots, n_sums * MAX_BINS), zero between rounds
    flags: Array  # int32 (2,): whether any node needs MORE_FEATURES or MORE_ZOOMS


class Tile(NamedTuple):
    number: Any  # of its node
    node: Node
    start: Any
    end: Any


@cuda_step
def find_tile(level: Level, n_nodes: Number) -> Tile:
    number = i32(last_not_above(level.tile_starts, 0, n_nodes, cuda.blockIdx.x))
    node = load_node(level.jobs, number)
    start = node.start + (cuda.blockIdx.x - level.tile_starts[number]) * TILE_ROWS
    return Tile(number, node, i32(start), i32(min(start + TILE_ROWS, node.end)))


@cuda_step
def thread_rows(tile: Tile) -> Span:
    return span(tile.start + cuda.threadIdx.x, tile.end, cuda.blockDim.x)


@cuda_step
def _spread(level: Level, number: Number) -> Number:
    widest = level.highs[number, 0] - level.lows[number, 0]
    for target in range(1, level.lows.shape[1]):
        widest = max(widest, level.highs[number, target] - level.lows[number, target])
    return widest


@cuda_step
def scale_of(work: Work, level: Level, number: Number) -> Scale:
    return node_scale(work.limits, level.heaviest[number], _spread(level, number))


@cuda_step
def last_origin(level: Level, number: Number) -> Number:
    """The origin of the last channel. That of a class is 0."""
    return 0.0 if has_dtype(level.lows, np.int32) else level.lows[number, level.lows.shape[1] - 1]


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


@cuda_step
def _clear_range(ranges: Array) -> None:
    ranges[0, lane()], ranges[1, lane()], ranges[2, lane()] = MISSING, -1, 0


@cuda_kernel
def open_nodes(work: Work, level: Level) -> None:
    """Grid: a warp for each node."""
    number = cuda.blockIdx.x
    start = load_node(level.jobs, number).start
    for target in range(lane(), level.lows.shape[1], WARP):
        level.lows[number, target] = level.highs[number, target] = work.entries.targets[target, start]
    _clear_range(level.ranges[number])
    if lane() < level.slots.shape[1]:
        store_best(level.slots[number, lane()], no_split())
    if lane() < STATE_FIELDS:
        level.state[number, lane()] = MISSING if lane() == HIGH else 0
    if lane() == 0:
        level.heaviest[number] = 0


@cuda_kernel
def measure(work: Work, level: Level, n_nodes: int) -> None:
    """Find the range of each node's targets, and its heaviest row. Grid: tiles."""
    tile = find_tile(level, n_nodes)
    for target in range(len(work.entries.targets)):
        low, high = extremes(work.entries.targets[target], tile.start, thread_rows(tile))
        if lane() == 0:
            cuda.atomic.min(level.lows, (tile.number, target), low)
            cuda.atomic.max(level.highs, (tile.number, target), high)
    heaviest = extremes(work.entries.weights, tile.start, thread_rows(tile))[1]
    if lane() == 0:
        cuda.atomic.max(level.heaviest, tile.number, heaviest)


@cuda_kernel
def weigh(work: Work, level: Level, n_nodes: int, addends: Array) -> None:
    """Write the rows' addends, and end the walk of a pure node. Grid: tiles."""
    tile, targets = find_tile(level, n_nodes), work.entries.targets
    scale, rows, origins = scale_of(work, level, tile.number), thread_rows(tile), level.lows[tile.number]
    labels = has_dtype(targets, np.int32)
    if tile.start == tile.node.start:
        for channel in range(cuda.threadIdx.x, level.zeros.shape[1], cuda.blockDim.x):
            level.zeros[tile.number, channel] = 0 if labels else in_node_units(0.0, origins[channel], scale)
        if cuda.threadIdx.x == 0 and _spread(level, tile.number) == 0:
            level.state[tile.number, POSITION] = DONE
    for i in range(rows.first, rows.end, rows.step):
        units = addends[0, i] = weight_units(work.entries.weights[i], scale)
        if labels:
            addends[1, i] = i32(targets[0, i]) + 1
        else:
            for channel in range(len(targets)):
                addends[1 + channel, i] = target_units(targets[channel, i], origins[channel], units, scale)


@cuda_kernel
def find_ranges(work: Work, level: Level, n_nodes: int) -> None:
    """Grid: tiles. Each lane takes one of the next features, so a warp reads within one row at a time."""
    tile = find_tile(level, n_nodes)
    feature = feature_at(work, tile.node, level.state[tile.number, POSITION] + lane())
    if feature >= 0:
        rows = span(tile.start + cuda.threadIdx.x // WARP, tile.end, cuda.blockDim.x // WARP)
        low, high, has_missing = code_range(work, column_of(work, tile.node, feature), rows)
        cuda.atomic.min(level.ranges, (tile.number, 0, lane()), low)
        cuda.atomic.max(level.ranges, (tile.number, 1, lane()), high)
        cuda.atomic.max(level.ranges, (tile.number, 2, lane()), i32(has_missing))


@cuda_kernel
def fill_slots(work: Work, level: Level) -> None:
    """Give a node's slots its next candidates. Grid: a warp for each node; a lane for each position."""
    number, features = cuda.blockIdx.x, work.features
    node, state, slots, ranges = (
        load_node(level.jobs, number),
        level.state[number],
        level.slots[number],
        level.ranges[number],
    )
    position, n_found = state[POSITION], state[N_FOUND]
    low, high, has_missing = ranges[0, lane()], ranges[1, lane()], ranges[2, lane()]
    _clear_range(ranges)
    varying = varies(low, high, has_missing > 0)
    slot = count_before(ballot(varying), lane())
    wanted = varying & wants_candidate(work.limits, n_found + slot, position + lane())
    taken, left_over = ballot(wanted & (slot < len(slots))), ballot(wanted & (slot >= len(slots)))
    if wanted and slot < len(slots):
        feature = feature_at(work, node, position + lane())
        bins = first_bins(work.limits, features.levels, features.starts[feature], node, feature, low, high)
        store_bins(slots[slot], bins)
        slots[slot, FEATURE], slots[slot, SLOT_MISSING] = feature, has_missing
    if count(taken) <= lane() < len(slots):
        slots[lane(), FEATURE] = -1
    cuda.syncwarp()
    if lane() == 0:
        position, n_found = position + (first_of(left_over) if left_over else WARP), n_found + count(taken)
        more = position < work.trees.order.shape[1] and wants_candidate(work.limits, n_found, position)
        state[POSITION], state[N_FOUND] = position if more else DONE, n_found
        if more:
            cuda.atomic.max(level.flags, MORE_FEATURES, 1)
