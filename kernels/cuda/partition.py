"""Split a level of large nodes, and queue their children. `level` describes the arrays.

Each level moves the rows from `work.entries` to `spare`, and the host then swaps the two. Rows that go through no
further level end at *home*, in the batch's own entries.
"""

import numpy as np
from numba import cuda

from ..rules.bins import SOME_ROWS
from ..rules.gain import impurity_decrease
from ..rules.layout import MISSING, Array, Entries, Number, Work
from ..rules.nodes import (
    JOB_FIELDS,
    Node,
    Parting,
    Split,
    bound_between,
    child,
    goes_left,
    load_node,
    may_split,
    no_split,
    record_split,
    store_children,
    store_node,
    widen_parting,
)
from ..rules.primitives import i32, u32
from . import level as fields
from .compiler import cuda_kernel, cuda_step
from .level import HAS_MISSING, HIGH, LOW, N_LEFT, N_RIGHT, Level, Tile, load_tile, scale_of, thread_rows
from .rows import codes_at, column_of, copy_entries, copy_entry, four_from
from .scan import best_of_lanes, direction_of
from .warp import WARP, ballot, count, count_before, first_of, from_lane, lane, lanes_max, lanes_min, lanes_sum


@cuda_step
def _chosen_split(level: Level, number: Number) -> Split:
    """The best of the slots' splits."""
    return best_of_lanes(fields.load_best(level.slots[number, lane()]) if lane() < level.slots.shape[1] else no_split())


@cuda_step
def _decrease(work: Work, level: Level, number: Number, split: Split) -> Number:
    return impurity_decrease(work.limits.criterion, split.gain, scale_of(work, level, number), level.weights[number])


@cuda_step
def _find_sides(work: Work, level: Level, tile: Tile, tree: Number, split: Split, found: Array) -> tuple[Number, ...]:
    """Which of the thread's rows go left and which right, a bit for each. Takes their codes into `found`."""
    window, column = level.windows[tile.number, fields.WINDOW_FEATURE], column_of(work, tree, split.feature)
    in_window = ballot(lane() < level.state[tile.number, fields.WINDOW_SIZE] and window[lane()] == split.feature)
    gathered, rows = fields.gathered_of(level, tile, max(first_of(in_window), 0)), thread_rows(tile)
    low, high, top, lefts, n_rows, i = i32(0), i32(MISSING), i32(0), u32(0), u32(0), rows.first
    while i < rows.end:
        at = four_from(i, rows)
        for code in fields.gathered_codes(work, gathered, at) if in_window else codes_at(work, column, at):
            (low, high), top = widen_parting(low, high, code, split.cut), max(top, code)
            lefts, n_rows = u32(lefts | u32(u32(goes_left(code, split.cut)) << n_rows)), u32(n_rows + 1)
        i = u32(i + 4 * rows.step)
    inside = u32((1 << u32(tile.end + rows.step - 1 - rows.first) // rows.step) - 1)
    low, high, has_missing = lanes_max(low, WARP), lanes_min(high, WARP), ballot(top == MISSING) != 0
    if lane() == 0:
        cuda.atomic.max(found, LOW, low)
        cuda.atomic.min(found, HIGH, high)
        cuda.atomic.max(found, HAS_MISSING, i32(has_missing))
    return u32(inside & lefts), u32(inside & ~lefts)


@cuda_step
def _claim(found: Array, side: Number, rows: Number) -> Number:
    """How many of the tile's rows on a side come before this warp's."""
    n_rows = lanes_sum(count(rows), WARP)
    return from_lane(cuda.atomic.add(found, side, n_rows) if lane() == 0 else i32(0), 0)


@cuda_step
def _merge(state: Array, found: Array) -> None:
    """Take a tile into its node's state. Its counts become those of the tiles before it."""
    for side in (N_LEFT, N_RIGHT):
        found[side] = cuda.atomic.add(state, side, found[side])
    cuda.atomic.max(state, LOW, found[LOW])
    cuda.atomic.min(state, HIGH, found[HIGH])
    cuda.atomic.max(state, HAS_MISSING, found[HAS_MISSING])


@cuda_kernel
def partition(work: Work, level: Level, spare: Entries) -> None:
    """Copy each node's rows to `spare`: left ones from its start up, right ones from its end down. Grid: tiles."""
    tile, found = load_tile(level, cuda.blockIdx.x), cuda.shared.array(WARP, np.int32)
    node, split = load_node(level.jobs, tile.number), _chosen_split(level, tile.number)
    least = work.trees.min_decrease[u32(node.tree)]
    if split.gain < 0 or (least > 0 and _decrease(work, level, tile.number, split) < least):
        return
    if cuda.threadIdx.x < WARP:
        found[lane()] = MISSING if lane() == HIGH else 0
    cuda.syncthreads()
    lefts, rights = _find_sides(work, level, tile, node.tree, split, found)
    left, right = _claim(found, N_LEFT, lefts), _claim(found, N_RIGHT, rights)
    cuda.syncthreads()
    if cuda.threadIdx.x == 0:
        _merge(level.state[tile.number], found)
    cuda.syncthreads()
    left, right = i32(node.start + found[N_LEFT] + left), i32(node.end - 1 - found[N_RIGHT] - right)
    i = u32(tile.start + cuda.threadIdx.x)
    while u32(i - lane()) < u32(tile.end):
        left_lanes, right_lanes = ballot(lefts & 1 != 0), ballot(rights & 1 != 0)
        if i < u32(tile.end):
            before = count_before(left_lanes if lefts & 1 else right_lanes, lane())
            copy_entry(work, work.entries, i, spare, left + before if lefts & 1 else right - before)
        left, right = i32(left + count(left_lanes)), i32(right - count(right_lanes))
        lefts, rights, i = u32(lefts >> 1), u32(rights >> 1), u32(i + cuda.blockDim.x)


@cuda_step
def _is_large(work: Work, n_rows: Number, depth: Number) -> Number:
    """Whether a node belongs to a level."""
    return may_split(work.limits, n_rows, depth) & (n_rows > SOME_ROWS)


@cuda_step
def _enqueue(work: Work, level: Level, children: Array, job: Node) -> None:
    if _is_large(work, job.end - job.start, job.depth):
        cuda.atomic.add(level.counts, fields.N_TILES, fields.count_tiles(job))
        store_node(children, cuda.atomic.add(level.counts, fields.N_LARGE, 1), job)
    elif may_split(work.limits, job.end - job.start, job.depth):
        store_node(children, len(children) // JOB_FIELDS - 1 - cuda.atomic.add(level.counts, fields.N_SMALL, 1), job)


@cuda_step
def _record(work: Work, level: Level, number: Number, node: Node, children: Array, is_last: Number) -> None:
    split, state = _chosen_split(level, number), level.state[number]
    if lane() > 0:
        return
    middle, direction = i32(node.start + state[N_LEFT]), direction_of(work, split.feature)
    record_split(work.slots, node, split, Parting(middle, state[LOW], state[HIGH], state[HAS_MISSING] > 0))
    bound = bound_between(split, fields.last_origin(level, number), scale_of(work, level, number))
    if is_last:
        store_children(children, number, node, middle, direction, bound, _decrease(work, level, number, split))
    else:
        for right in (False, True):
            _enqueue(work, level, children, child(node, right, middle, direction, bound, 0.0))


@cuda_kernel
def settle(work: Work, level: Level, spare: Entries, children: Array, at_home: bool, is_last: bool) -> None:
    """Record the splits, and bring home the rows that leave the levels. Grid: tiles.

    `children` has room for two jobs a node. Large ones fill it from the start and small ones from the end; but if the
    level `is_last`, node i's children become jobs 2i and 2i + 1.
    """
    tile = load_tile(level, cuda.blockIdx.x)
    node, n_left = load_node(level.jobs, tile.number), level.state[tile.number, N_LEFT]
    if n_left == 0:
        if not at_home:
            copy_entries(work, work.entries, spare, thread_rows(tile))
        return
    if at_home:
        start, middle, end = tile.start, i32(node.start + n_left), tile.end
        if not is_last:
            start = max(start, middle) if _is_large(work, n_left, node.depth + 1) else start
            end = min(end, middle) if _is_large(work, node.end - middle, node.depth + 1) else end
        copy_entries(work, spare, work.entries, thread_rows(Tile(tile.number, start, end)))
    if tile.start == node.start and cuda.threadIdx.x < WARP:
        _record(work, level, tile.number, node, children, is_last)
