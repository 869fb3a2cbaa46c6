"""A warp grows each small node's whole subtree, depth-first. Nearly all nodes are grown here."""

import numpy as np
from numba import cuda

from ..rules.bins import TINY_ROWS, first_bins, varies
from ..rules.gain import TILE_ROWS, Sums, impurity_decrease
from ..rules.layout import MISSING, Array, Entries, Work
from ..rules.nodes import (
    JOB_FIELDS,
    Node,
    Parting,
    Split,
    beats,
    bound_between,
    goes_left,
    load_node,
    no_split,
    push_children,
    record_split,
    store_children,
    store_node,
    wants_candidate,
    widen_parting,
)
from ..rules.primitives import i32
from .compiler import cuda_kernel, cuda_step
from .rows import Column, add_rows, code_at, code_range, column_of, copy_entries, copy_entry, feature_at
from .scan import Histogram, accumulate, best_cut, closer_bins, width_for
from .tiny import search_tiny
from .warp import WARP, ballot, claim_places, count, count_before, from_lane, lane, lanes_max, lanes_min
from .weigh import Memory, Weighing, lane_rows, weigh

SMALL_ROWS = TILE_ROWS
SHARED_SUMS = 16  # more sums than this go to global memory
_STACK_SIZE = (SMALL_ROWS.bit_length() + 2) * JOB_FIELDS
_NOTED_FEATURES = 2 * WARP


@cuda_step
def _try_feature(
    work: Work, addends: Array, node: Node, sums: Sums, column: Column, histogram: Histogram, best: Split
) -> Split:
    cells, bins, has_missing = histogram.cells, histogram.bins, histogram.has_missing
    n_sums, crowded = i32(sums.n_channels + 1 + (work.limits.min_leaf > 1)), True
    while crowded:
        histogram = Histogram(cells, width_for(bins), bins, has_missing)
        for cell in range(lane(), n_sums * histogram.width, WARP):
            cells[np.uint32(cell)] = 0
        cuda.syncwarp()
        add_rows(work, addends, column, bins, lane_rows(node), cells, (i32(0), histogram.width, sums.rows_place))
        cuda.syncwarp()
        accumulate(histogram, n_sums)
        split = best_cut(work, node, sums, histogram, column.feature)
        if beats(split.gain, split.priority, best):
            best = split
        bins, crowded = closer_bins(histogram, node.end - node.start)
        cuda.syncwarp()
    return best


@cuda_step
def _search_histograms(work: Work, addends: Array, cells: Array, node: Node, sums: Sums, known: Array) -> Split:
    """`known` notes, for the first features, a range of positions in which they are constant, to spare descendants."""
    best, position, n_found, features = no_split(), i32(0), i32(0), work.features
    while position < work.trees.order.shape[1] and wants_candidate(work.limits, n_found, position):
        feature, position = feature_at(work, node, position), i32(position + 1)
        noted = feature < _NOTED_FEATURES
        if feature < 0 or (noted and known[feature, 0] <= node.start and node.end <= known[feature, 1]):
            continue
        column = column_of(work, node, feature)
        low, high, has_missing = code_range(work, column, lane_rows(node))
        low, high, has_missing = lanes_min(low, WARP), lanes_max(high, WARP), ballot(has_missing) != 0
        if varies(low, high, has_missing):
            bins = first_bins(work.limits, features.levels, features.starts[column.feature], node, feature, low, high)
            best = _try_feature(work, addends, node, sums, column, Histogram(cells, i32(0), bins, has_missing), best)
            n_found = i32(n_found + 1)
        elif noted:
            cuda.syncwarp()
            if lane() == 0:
                known[feature, 0], known[feature, 1] = node.start, node.end
    return best


@cuda_step
def _partition(work: Work, spare: Entries, node: Node, split: Split) -> Parting:
    """Left rows fill the node from its start up, and right ones from its end down."""
    column, middle, end = column_of(work, node, split.feature), node.start, node.end
    low, high, has_missing, first = i32(0), i32(MISSING), False, node.start
    while first < node.end:
        inside, code = first + lane() < node.end, code_at(work, column, min(first + lane(), node.end - 1))
        left = goes_left(code, split.cut)
        low, high = widen_parting(low, high, code, split.cut)
        has_missing |= code == MISSING
        lefts, rights = ballot(inside & left), ballot(inside & (not left))
        if inside:
            place = middle + count_before(lefts, lane()) if left else end - 1 - count_before(rights, lane())
            copy_entry(work.entries, first + lane(), spare, place)
        first, middle, end = i32(first + WARP), i32(middle + count(lefts)), i32(end - count(rights))
    cuda.syncwarp()
    copy_entries(spare, work.entries, lane_rows(node))
    return Parting(middle, lanes_max(low, WARP), lanes_min(high, WARP), ballot(has_missing) != 0)


@cuda_step
def _best_split(work: Work, addends: Array, memory: Memory, known: Array, node: Node) -> tuple[Split, Weighing]:
    weighing = weigh(work, addends, memory, node)
    if weighing.sums.n_channels == 0:
        return no_split(), weighing
    if node.end - node.start <= TINY_ROWS:
        return search_tiny(work, addends, memory.totals, node, weighing.sums), weighing
    return _search_histograms(work, addends, memory.cells, node, weighing.sums, known), weighing


@cuda_kernel
def grow_subtrees(
    work: Work, spare: Entries, addends: Array, overflow: Memory, jobs: Array, queue: Array, children: Array
) -> None:
    """Grid: blocks of one warp, which take jobs until none is left. Every job may split.

    If `children` is not empty, job i is split only once, and its children become jobs 2i and 2i + 1 there.
    """
    stack, known = cuda.shared.array(_STACK_SIZE, np.int64), cuda.shared.array((_NOTED_FEATURES, 2), np.int32)
    for feature in range(lane(), _NOTED_FEATURES, WARP):
        known[feature, 0] = known[feature, 1] = 0
    totals, zeros = cuda.shared.array(SHARED_SUMS, np.int32), cuda.shared.array(SHARED_SUMS, np.float32)
    memory, warp = Memory(cuda.shared.array(0, np.int32), totals, zeros), cuda.blockIdx.x
    if len(overflow.cells) > 0:
        memory = Memory(overflow.cells[warp], overflow.totals[warp], overflow.zeros[warp])
    job, top = i32(0), i32(0)
    while True:
        cuda.syncwarp()
        if top == 0:
            job, top = from_lane(claim_places(queue, 0, lane() == 0), 0), i32(1)
            if job * JOB_FIELDS >= len(jobs):
                return
            if lane() == 0:
                store_node(stack, 0, load_node(jobs, job))
            cuda.syncwarp()
        top = i32(top - 1)
        split, weighing = _best_split(work, addends, memory, known, load_node(stack, top))
        cuda.syncwarp()
        node = load_node(stack, top)  # again, so that the search need not keep it all in registers
        decrease = impurity_decrease(work.limits.criterion, split.gain, weighing.scale, memory.totals[0])
        if split.gain < 0 or decrease < work.trees.min_decrease[np.uint32(node.tree)]:
            continue
        parting = _partition(work, spare, node, split)
        cuda.syncwarp()
        if lane() == 0:
            record_split(work.slots, node, split, parting)
            direction = work.features.directions[split.feature]
            bound = bound_between(split, weighing.origin, weighing.scale)
            if len(children) > 0:
                store_children(children, job, node, parting.middle, direction, bound, decrease)
            else:
                top = i32(push_children(stack, top, work.limits, node, parting.middle, direction, bound))
        top = from_lane(top, 0)
