"""Histograms, gains and partitions of a level of large nodes. `level` describes the arrays."""

import numpy as np
from numba import cuda

from ..rules.bins import MAX_BINS
from ..rules.gain import Sums, impurity_decrease, node_judge
from ..rules.layout import MISSING, Array, Entries, Number, Work
from ..rules.nodes import (
    Parting,
    Split,
    beats,
    bound_between,
    goes_left,
    load_node,
    no_split,
    record_split,
    store_children,
    widen_parting,
)
from ..rules.primitives import i32
from . import level as fields
from .compiler import cuda_kernel, cuda_step
from .level import (
    Level,
    Tile,
    find_tile,
    last_origin,
    load_best,
    load_bins,
    scale_of,
    store_best,
    store_bins,
    thread_rows,
)
from .rows import add_rows, code_at, column_of, copy_entries, copy_entry, span
from .scan import Histogram, accumulate, best_cut, closer_bins
from .warp import WARP, ballot, claim_places, lane, lanes_max, lanes_min


@cuda_step
def _add_slots(work: Work, level: Level, addends: Array, tile: Tile, group: Number, cells: Array) -> None:
    """Each thread keeps to one slot of the block's group, and neighbours share a row."""
    member, n_sharing = cuda.threadIdx.x % group, cuda.blockDim.x // group
    slot = cuda.blockIdx.y * group + member
    if slot < level.slots.shape[1] and cuda.threadIdx.x < n_sharing * group:
        state = level.slots[tile.number, slot]
        if state[fields.FEATURE] >= 0:
            column = column_of(work, tile.node, state[fields.FEATURE])
            rows = span(tile.start + cuda.threadIdx.x // group, tile.end, n_sharing)
            shape = i32(member * level.cells.shape[1]), i32(MAX_BINS), i32(work.limits.n_channels + 1)
            add_rows(work, addends, column, load_bins(state), rows, cells, shape)


@cuda_kernel
def count_in_shared(work: Work, level: Level, n_nodes: int, addends: Array, group: int) -> None:
    """Add to the slots' histograms. Grid: tiles, by groups of slots. A tile's sums fit an int32."""
    tile, size, n_slots = find_tile(level, n_nodes), level.cells.shape[1], level.slots.shape[1]
    first, end = cuda.blockIdx.y * group, min((cuda.blockIdx.y + 1) * group, n_slots)
    if ballot(first + lane() < end and level.slots[tile.number, first + lane(), fields.FEATURE] >= 0) == 0:
        return
    cells = cuda.shared.array(0, np.int32)
    for i in range(cuda.threadIdx.x, group * size, cuda.blockDim.x):
        cells[i] = 0
    cuda.syncthreads()
    _add_slots(work, level, addends, tile, i32(group), cells)
    cuda.syncthreads()
    for slot in range(first, end):
        for i in range(cuda.threadIdx.x, size, cuda.blockDim.x):
            amount = cells[(slot - first) * size + i]
            if amount != 0:
                cuda.atomic.add(level.cells, (tile.number * n_slots + slot, i), amount)


@cuda_kernel
def count_in_global(work: Work, level: Level, n_nodes: int, addends: Array) -> None:
    """The same, for more classes than shared memory holds. Grid: tiles, by slots."""
    tile = find_tile(level, n_nodes)
    _add_slots(work, level, addends, tile, i32(1), level.cells[tile.number * level.slots.shape[1] + cuda.blockIdx.y])


@cuda_kernel
def scan_slots(work: Work, level: Level) -> None:
    """Keep a slot's best cut, clear its histogram, and zoom it or let it rest. Grid: nodes by slots, a warp each."""
    number, limits = cuda.blockIdx.x, work.limits
    slot, node = level.slots[number, cuda.blockIdx.y], load_node(level.jobs, number)
    feature, cells = slot[fields.FEATURE], level.cells[number * level.slots.shape[1] + cuda.blockIdx.y]
    if feature < 0:
        return
    histogram = Histogram(cells, i32(MAX_BINS), load_bins(slot), slot[fields.SLOT_MISSING] > 0)
    accumulate(histogram, len(cells) // MAX_BINS)
    weight, scale = cells[MAX_BINS - 1], scale_of(work, level, number)
    judge = node_judge(limits, node, scale, weight, work.trees.min_weight[node.tree], last_origin(level, number))
    sums = Sums(limits.n_channels, i32(limits.n_channels + 1), level.zeros[number], judge)
    split = best_cut(work, node, sums, histogram, feature)
    closer, crowded = closer_bins(histogram, node.end - node.start)
    cuda.syncwarp()
    for i in range(lane(), len(cells), WARP):
        cells[i] = 0
    if lane() == 0:
        level.weights[number] = weight  # the same from every slot
        if beats(split.gain, split.priority, load_best(slot)):
            store_best(slot, split)
        store_bins(slot, closer)
        slot[fields.FEATURE] = feature if crowded else -1
        if crowded:
            cuda.atomic.max(level.flags, fields.MORE_ZOOMS, 1)


@cuda_step
def _chosen_split(work: Work, level: Level, tile: Tile) -> tuple[Split, Number]:
    """The best of the slots' splits and its decrease, which is negative if the node stays a leaf."""
    split = no_split()
    for slot in range(level.slots.shape[1]):
        other = load_best(level.slots[tile.number, slot])
        if beats(other.gain, other.priority, split):
            split = other
    if split.gain < 0:
        return split, -1.0
    scale = scale_of(work, level, tile.number)
    decrease = impurity_decrease(work.limits.criterion, split.gain, scale, level.weights[tile.number])
    return split, decrease if decrease >= work.trees.min_decrease[tile.node.tree] else -1.0


@cuda_kernel
def partition(work: Work, level: Level, n_nodes: int, spare: Entries) -> None:
    """Copy each node's rows to `spare`: left ones from its start up, right ones from its end down. Grid: tiles."""
    tile = find_tile(level, n_nodes)
    split, decrease = _chosen_split(work, level, tile)
    if decrease < 0:
        return
    column, state = column_of(work, tile.node, split.feature), level.state[tile.number]
    low, high, has_missing = i32(0), i32(MISSING), False
    for first in range(tile.start + cuda.threadIdx.x - lane(), tile.end, cuda.blockDim.x):
        inside, code = first + lane() < tile.end, code_at(work, column, min(first + lane(), tile.end - 1))
        left = goes_left(code, split.cut)
        low, high = widen_parting(low, high, code, split.cut)
        has_missing |= code == MISSING
        left_place = tile.node.start + claim_places(state, fields.N_LEFT, inside & left)
        right_place = tile.node.end - 1 - claim_places(state, fields.N_RIGHT, inside & (not left))
        if inside:
            copy_entry(work.entries, first + lane(), spare, left_place if left else right_place)
    low, high, has_missing = lanes_max(low, WARP), lanes_min(high, WARP), ballot(has_missing) != 0
    if lane() == 0:
        cuda.atomic.max(state, fields.LOW, low)
        cuda.atomic.min(state, fields.HIGH, high)
        cuda.atomic.max(state, fields.HAS_MISSING, i32(has_missing))


@cuda_kernel
def settle(work: Work, level: Level, n_nodes: int, spare: Entries) -> None:
    """Copy the partitioned rows back, record the splits and write their children. Grid: tiles."""
    tile = find_tile(level, n_nodes)
    node, state = tile.node, level.state[tile.number]
    if state[fields.N_LEFT] == 0:
        return
    copy_entries(spare, work.entries, thread_rows(tile))
    if tile.start == node.start and cuda.threadIdx.x == 0:
        split, decrease = _chosen_split(work, level, tile)
        middle, direction = i32(node.start + state[fields.N_LEFT]), work.features.directions[split.feature]
        parting = Parting(middle, state[fields.LOW], state[fields.HIGH], state[fields.HAS_MISSING] > 0)
        record_split(work.slots, node, split, parting)
        bound = bound_between(split, last_origin(level, tile.number), scale_of(work, level, tile.number))
        store_children(level.children, tile.number, node, middle, direction, bound, decrease)
