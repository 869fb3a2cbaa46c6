"""Histograms and gains of a level of large nodes. `level` describes the arrays.

`cells`, int64 (n_nodes, n_slots, n_sums * MAX_BINS), holds the slots' histograms. It is zero between rounds.
"""

import numpy as np
from numba import cuda

from ..rules.bins import MAX_BINS
from ..rules.gain import Sums, node_judge
from ..rules.layout import Array, Number, Work
from ..rules.nodes import beats, load_node
from ..rules.primitives import i32, u32
from . import level as fields
from .compiler import cuda_kernel, cuda_step
from .histogram import Addends, Histogram, addend_at, adding, cell_of, clear, count_sums, histogram_of
from .level import Level, Tile, gathered_codes, gathered_of, load_best, load_bins, load_tile, scale_of
from .rows import crew_span
from .scan import accumulate, best_cut, best_of_lanes, closer_bins
from .warp import WARP, ballot, count, crew_of, first_of, lane, without_first

_add_rows = adding(gathered_codes, addend_at)


@cuda_step
def _block_slots(level: Level, group: Number) -> tuple[Tile, Number, Number]:
    """The block's tile, how many of the node's busy slots it takes, and this thread's.

    Blocks of one tile are neighbours, so that its rows come from the cache.
    """
    n_slots = level.slots.shape[1]
    index, turn = divmod(u32(cuda.blockIdx.x), u32(n_slots + group - 1) // u32(group))
    tile = load_tile(level, index)
    busy = ballot(lane() < n_slots and level.slots[tile.number, lane(), fields.SOURCE] >= 0)
    n_taken = i32(min(count(busy) - turn * group, group))
    skipped = i32(turn * group + u32(cuda.threadIdx.x) % u32(n_taken)) if n_taken > 0 else i32(0)
    while skipped > 0:
        busy, skipped = without_first(busy), i32(skipped - 1)
    return tile, n_taken, u32(first_of(busy))


@cuda_step
def _add_tile(work: Work, level: Level, amounts: Array, tile: Tile, slot: Number, histogram: Histogram) -> None:
    source = gathered_of(level, tile, level.slots[tile.number, slot, fields.SOURCE])
    rows = crew_span(histogram.crew, tile.start, tile.end, histogram.crew.member < histogram.crew.size)
    addends = Addends(scale_of(work, level, tile.number), amounts, level.weights[:0], level.counts[:0])
    _add_rows(work, source, rows, addends, histogram, work.limits.n_channels)


@cuda_kernel
def count_in_shared(work: Work, level: Level, cells: Array, amounts: Array, group: int) -> None:
    """Add to the slots' histograms. Grid: tiles by groups of slots, with a crew for each. Their sums fit an int32."""
    tile, n_taken, slot = _block_slots(level, i32(group))
    if n_taken <= 0:
        return
    crew, n_sums = crew_of(cuda.threadIdx.x, cuda.blockDim.x, n_taken), count_sums(work, work.limits.n_channels)
    bins = load_bins(level.slots[tile.number, slot])
    histogram = histogram_of(cuda.shared.array(0, np.int32), crew, n_sums * MAX_BINS + 1, bins)
    if crew.member < crew.size:
        clear(histogram, n_sums)
    cuda.syncthreads()
    _add_tile(work, level, amounts, tile, slot, histogram)
    cuda.syncthreads()
    merged, i = cells[tile.number, slot], u32(crew.member)
    end = u32(n_sums * histogram.width if crew.member < crew.size else 0)
    while i < end:
        amount = histogram.cells[cell_of(histogram, 0, i)]
        if amount != 0:
            cuda.atomic.add(merged, i, amount)
        i = u32(i + crew.size)


@cuda_kernel
def count_in_global(work: Work, level: Level, cells: Array, amounts: Array) -> None:
    """The same, for more classes than shared memory holds. Grid: tiles by slots."""
    tile, n_taken, slot = _block_slots(level, i32(1))
    if n_taken > 0:
        crew, bins = crew_of(cuda.threadIdx.x, cuda.blockDim.x, 1), load_bins(level.slots[tile.number, slot])
        _add_tile(work, level, amounts, tile, slot, histogram_of(cells[tile.number, slot], crew, 0, bins))


@cuda_kernel
def scan_slots(work: Work, level: Level, cells: Array) -> None:
    """Keep a slot's best cut, clear its histogram, and zoom it or let it rest. Grid: nodes by slots, a warp each."""
    number, limits = u32(cuda.blockIdx.x), work.limits
    slot, node = level.slots[number, cuda.blockIdx.y], load_node(level.jobs, number)
    if slot[fields.SOURCE] < 0:
        return
    histogram = histogram_of(cells[number, cuda.blockIdx.y], crew_of(lane(), WARP, 1), 0, load_bins(slot))
    heaviest = accumulate(work, histogram, limits.n_channels, True)
    cuda.syncwarp()
    weight, scale = histogram.cells[histogram.width - 1], scale_of(work, level, number)
    judge = node_judge(limits, node, scale, weight, work.trees.min_weight[node.tree], fields.last_origin(level, number))
    sums = Sums(limits.n_channels, i32(limits.n_channels + 1), level.zeros[number], judge)
    split = best_of_lanes(best_cut(work, node, sums, histogram, slot[fields.FEATURE], slot[fields.SLOT_MISSING] > 0))
    closer, crowded = closer_bins(histogram, node.end - node.start, heaviest)
    cuda.syncwarp()
    cell = u32(lane())
    while cell < u32(count_sums(work, limits.n_channels) * histogram.width):
        histogram.cells[cell], cell = 0, u32(cell + WARP)
    if lane() == 0:
        level.weights[number] = weight  # the same from every slot
        if beats(split.gain, split.priority, load_best(slot)):
            fields.store_best(slot, split)
        fields.store_bins(slot, closer)
        if crowded:
            cuda.atomic.max(level.counts, fields.MORE_ZOOMS, 1)
        else:
            slot[fields.SOURCE] = -1
