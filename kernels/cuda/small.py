"""A warp grows each small node's whole subtree, depth-first. Nearly all nodes are grown here."""

import functools

import numpy as np
from numba import cuda

from ..compiler import Compiled
from ..rules.bins import SOME_ROWS, TINY_ROWS, first_bins, lay_bins, varies
from ..rules.gain import Sums, impurity_decrease
from ..rules.layout import MISSING, SQUARES, Array, Entries, Limits, Number, Work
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
from ..rules.primitives import has_dtype, i32, u32
from .compiler import cuda_kernel, cuda_step
from .histogram import Addends, adding, clear, count_sums, histogram_of
from .rows import code_at, codes_at, column_of, copy_entries, copy_entry, crew_span, ranging
from .scan import accumulate, best_cut, best_of_lanes, closer_bins, direction_of
from .tiny import try_tiny
from .walk import NOTED_FEATURES, Walk, advance, goes_on, list_features, offered
from .warp import (
    WARP,
    ballot,
    claim_places,
    count,
    count_before,
    crew_any,
    crew_max,
    crew_min,
    crew_of,
    from_lane,
    lane,
    lanes_max,
    lanes_min,
)
from .weigh import Memory, Weighing, is_pure, lane_rows, weigh

SHARED_SUMS = 16  # more sums than this go to global memory
_STACK_SIZE = (SOME_ROWS.bit_length() + 2) * JOB_FIELDS

_code_range, _add_rows = ranging(codes_at), adding(codes_at)


@cuda_step
def _count_crews(work: Work, node: Node, cells: Array, n_sums: Number, walk: Walk) -> Number:
    """As many as the node still wants, the list still has, and the cells have room for."""
    widest = histogram_of(cells, crew_of(0, 1, 1), lay_bins(0, MISSING, i32(node.end - node.start))).width
    room = i32(u32(len(cells)) // u32(n_sums * widest))
    return min(room, i32(work.limits.max_features - walk.n_found), i32(walk.n_listed - walk.n_taken))


@cuda_step
def _try_histograms(
    work: Work, node: Node, sums: Sums, addends: Addends, cells: Array, walk: Walk, best: Split
) -> tuple[Walk, Split]:
    """Try a listed feature with each crew. All lanes have the same `best`."""
    n_sums, features = count_sums(work, sums.n_channels), work.features
    crew = crew_of(lane(), WARP, _count_crews(work, node, cells, n_sums, walk))
    feature = offered(walk, crew)
    column = column_of(work, node.tree, feature)
    low, high, has_missing = _code_range(work, column, crew_span(crew, node.start, node.end, feature >= 0))
    low, high, has_missing = crew_min(crew, low), crew_max(crew, high), crew_any(crew, has_missing)
    walk, works = advance(work, node, walk, crew, feature, varies(low, high, has_missing) & (feature >= 0))
    bins, start = lay_bins(0, 0, 0), features.starts[column.feature]
    if works:
        bins = first_bins(work.limits, features.levels, start, node, feature, low, high)
    while ballot(works) != 0:
        histogram, split = histogram_of(cells, crew, bins), no_split()
        if works:
            clear(histogram, n_sums)
        cuda.syncwarp()
        _add_rows(work, column, crew_span(crew, node.start, node.end, works), addends, histogram, sums.n_channels)
        cuda.syncwarp()
        if works:
            accumulate(histogram, n_sums)
        cuda.syncwarp()
        if works:
            split = best_cut(work, node, sums, histogram, feature, has_missing)
        split = best_of_lanes(split)
        if beats(split.gain, split.priority, best):
            best = split
        bins, works = closer_bins(histogram, i32(node.end - node.start), works)
        cuda.syncwarp()
    return walk, best


@cuda_step
def _best_split(work: Work, node: Node, weighing: Weighing, cells: Array, walk: Walk) -> Split:
    best, position, is_tiny = no_split(), i32(0), i32(node.end - node.start) <= TINY_ROWS
    while position < work.trees.order.shape[1] and wants_candidate(work.limits, walk.n_found, position):
        walk, position = list_features(work, node, walk, position), i32(position + WARP)
        while goes_on(work, walk):
            if is_tiny:
                walk, best = try_tiny(work, node, weighing.sums, weighing.addends, walk, best)
            else:
                walk, best = _try_histograms(work, node, weighing.sums, weighing.addends, cells, walk, best)
    return best_of_lanes(best) if is_tiny else best


@cuda_step
def _partition(work: Work, spare: Entries, node: Node, split: Split) -> Parting:
    """Left rows fill the node from its start up, and right ones from its end down."""
    column, middle, end = column_of(work, node.tree, split.feature), node.start, node.end
    low, high, has_missing, first = i32(0), i32(MISSING), False, node.start
    while first < node.end:
        i = i32(first + lane())
        inside, code = i < node.end, code_at(work, column, min(i, i32(node.end - 1)))
        left = goes_left(code, split.cut)
        low, high = widen_parting(low, high, code, split.cut)
        has_missing |= code == MISSING
        lefts, rights = ballot(inside & left), ballot(inside & (not left))
        if inside:
            before = count_before(lefts if left else rights, lane())
            copy_entry(work.entries, i, spare, middle + before if left else end - 1 - before)
        first, middle, end = i32(first + WARP), i32(middle + count(lefts)), i32(end - count(rights))
    cuda.syncwarp()
    copy_entries(spare, work.entries, lane_rows(node))
    return Parting(middle, lanes_max(low, WARP), lanes_min(high, WARP), ballot(has_missing) != 0)


@cuda_step
def _grow_jobs(
    work: Work, spare: Entries, amounts: Array, memory: Memory, stack: Array, walk: Walk, queue: tuple[Array, ...]
) -> None:
    (jobs, cursor, children), job, top = queue, i32(0), i32(0)
    while True:
        cuda.syncwarp()
        if top == 0:
            job, top = from_lane(claim_places(cursor, 0, lane() == 0), 0), i32(1)
            if job * JOB_FIELDS >= len(jobs):
                return
            if lane() == 0:
                store_node(stack, 0, load_node(jobs, job))
            cuda.syncwarp()
        top = i32(top - 1)
        node = load_node(stack, u32(top))
        if is_pure(work, node):
            continue
        weighing = weigh(work, amounts, memory, node)
        split = _best_split(work, node, weighing, memory.cells, walk)
        cuda.syncwarp()
        node = load_node(stack, u32(top))  # again, so that the search need not keep it all in registers
        scale, decrease, least = weighing.addends.scale, 0.0, work.trees.min_decrease[u32(node.tree)]
        if least > 0 or len(children) > 0:  # float64 divisions, which few forests need
            decrease = impurity_decrease(work.limits.criterion, split.gain, scale, weighing.weight)
        if split.gain < 0 or decrease < least:
            continue
        parting = _partition(work, spare, node, split)
        cuda.syncwarp()
        if lane() == 0:
            record_split(work.slots, node, split, parting)
            direction = direction_of(work, split.feature)
            bound = bound_between(split, weighing.origin, scale) if direction != 0 else 0.0
            if len(children) > 0:
                store_children(children, job, node, parting.middle, direction, bound, decrease)
            else:
                top = i32(push_children(stack, u32(top), work.limits, node, parting.middle, direction, bound))
        top = from_lane(top, 0)


def is_usual(limits: Limits, targets: Array) -> bool:
    """Whether `_as_usual` would change nothing."""
    one_output = len(targets) == 1
    return bool(limits.criterion == SQUARES and one_output and not limits.random_cuts and not limits.monotonic)


@cuda_step
def _as_usual(work: Work) -> Work:
    """With constants for the usual limits, from which the compiler drops much code and frees registers."""
    _, n_classes, max_features, max_depth, min_split, min_leaf, whole_weights, _, _ = work.limits
    n_channels = n_classes if has_dtype(work.entries.targets, np.int32) else i32(1)
    limits = Limits(i32(SQUARES), n_channels, max_features, max_depth, min_split, min_leaf, whole_weights, False, False)
    return Work(work.codes, work.features, limits, work.trees, work.entries, work.slots)


@functools.cache
def subtree_kernel(usual: bool, overflows: bool) -> Compiled:
    """A kernel for limits that are `usual` or not, and sums that do or do not fit shared memory."""

    def grow_subtrees(work: Work, spare: Entries, amounts: Array, overflow: Memory, queue: tuple[Array, ...]) -> None:
        """Grid: blocks of one warp, which take jobs until none is left. Every job may split.

        `queue` is the jobs, a count of those taken, and room for children. Unless that is empty, job i is split
        only once, and its children become jobs 2i and 2i + 1 there.
        """
        stack, constant = cuda.shared.array(_STACK_SIZE, np.int64), cuda.shared.array((2, NOTED_FEATURES), np.int32)
        places, zeros = cuda.shared.array(SHARED_SUMS, np.int32), cuda.shared.array(SHARED_SUMS, np.float32)
        for feature in range(lane(), NOTED_FEATURES, WARP):
            constant[0, feature] = constant[1, feature] = 0
        if lane() < SHARED_SUMS:
            zeros[lane()] = 0
        memory, warp = Memory(cuda.shared.array(0, np.int32), places, zeros), cuda.blockIdx.x
        if overflows:
            memory = Memory(overflow.cells[warp], overflow.places[warp], overflow.zeros[warp])
        walk = Walk(cuda.shared.array((2, WARP), np.int32), constant, i32(0), i32(0), i32(0))
        _grow_jobs(_as_usual(work) if usual else work, spare, amounts, memory, stack, walk, queue)

    return cuda_kernel(grow_subtrees)
