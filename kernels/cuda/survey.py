"""The kernels that prepare a level's histograms. `level` describes the arrays."""

import numpy as np
from numba import cuda

from ..rules.bins import first_bins, varies
from ..rules.gain import TILE_ROWS, in_node_units, target_units, weight_units
from ..rules.layout import MISSING, Array, Number, Work
from ..rules.nodes import Node, load_node, no_split, store_node, wants_candidate
from ..rules.primitives import i32, i64, u32
from . import level as fields
from .compiler import cuda_kernel, cuda_step
from .level import Gathered, Level, Tile, count_tiles, gathered_of, load_tile, thread_rows
from .rows import Column, Four, codes_at, column_of, crew_span, extremes, feature_at, four_from, ranging, span
from .walk import NOTED_FEATURES
from .warp import WARP, ballot, count, count_before, crew_of, first_of, from_lane, lane, lanes_max, lanes_min, lanes_sum

_SAMPLED_ROWS = 8


@cuda_step
def _seen_to_vary(work: Work, node: Node, feature: Number) -> Number:
    """Whether a few of the node's rows show that the feature varies."""
    column, step = column_of(work, node.tree, feature), u32(node.end - node.start) // u32(_SAMPLED_ROWS)
    rows, low, high = span(node.start, node.end, step), i32(MISSING), i32(0)
    for first in range(0, _SAMPLED_ROWS, 4):
        for code in codes_at(work, column, four_from(u32(node.start + first * step), rows)):
            low, high = min(low, code), max(high, code)
    return (feature >= 0) & (low < high)


@cuda_step
def _first_note(position: Number) -> Number:
    """In `Level.constant`, at or after a position. A large node holds at least one, and so its children inherit it."""
    return u32(position + TILE_ROWS - 1) // u32(TILE_ROWS)


@cuda_step
def _bit_of(feature: Number) -> Number:
    return i64(1) << feature if u32(feature) < NOTED_FEATURES else i64(0)


@cuda_step
def _note_constant(level: Level, node: Node, feature: Number, is_constant: Number) -> None:
    """Spare the node's descendants from fetching these features again."""
    bits = lanes_sum(_bit_of(feature) if is_constant else i64(0), WARP)
    if bits != 0:
        for note in range(_first_note(node.start) + lane(), _first_note(node.end), WARP):
            level.constant[note] |= bits


@cuda_step
def _choose_window(work: Work, level: Level, number: Number, node: Node, first: Number, n_found: Number) -> None:
    """The window goes from position `first` until it is sure to fill the slots, or to hold enough candidates."""
    window, position = level.windows[number], i32(first + lane())
    feature = feature_at(work, node, position)
    feature = i32(-1) if level.constant[_first_note(node.start)] & _bit_of(feature) else feature
    n_sure, real = count_before(ballot(_seen_to_vary(work, node, feature)), lane()), ballot(feature >= 0)
    column = count_before(real, lane())
    inside = (n_sure < level.slots.shape[1]) & wants_candidate(work.limits, n_found + n_sure, position)
    lanes = ballot(inside & (column + (feature >= 0) <= window.shape[1]))  # the first so many
    if lane() < count(lanes) and feature >= 0:
        window[fields.WINDOW_FEATURE, column], window[fields.WINDOW_POSITION, column] = feature, position
        window[fields.WINDOW_LOW, column], window[fields.WINDOW_HIGH, column] = MISSING, -1
        window[fields.WINDOW_MISSING, column] = 0
    if lane() == 0:
        level.state[number, fields.WINDOW_SIZE] = count(lanes & real)
        level.state[number, fields.WINDOW_END] = first + count(lanes)


@cuda_step
def _lay_tiles(level: Level, number: Number, node: Node) -> None:
    first = from_lane(cuda.atomic.add(level.counts, fields.TILES_LAID, count_tiles(node)) if lane() == 0 else i32(0), 0)
    for k in range(lane(), count_tiles(node), WARP):
        tile, start = level.tiles[first + k], node.start + k * TILE_ROWS
        tile[0], tile[1], tile[2] = number, start, min(start + TILE_ROWS, node.end)


@cuda_kernel
def open_nodes(work: Work, level: Level, jobs: Array) -> None:
    """Grid: a warp for each node."""
    number = cuda.blockIdx.x
    node = load_node(jobs, number)
    _lay_tiles(level, number, node)
    for target in range(lane(), level.lows.shape[1], WARP):
        level.lows[number, target] = level.highs[number, target] = work.entries.targets[target, node.start]
    if lane() < level.slots.shape[1]:
        fields.store_best(level.slots[number, lane()], no_split())
    if lane() < fields.WINDOW_SIZE:  # the columns before those of the window
        level.state[number, lane()] = MISSING if lane() == fields.HIGH else 0
    if lane() == 0:
        store_node(level.jobs, number, node)
        level.heaviest[number] = 0
    _choose_window(work, level, number, node, i32(0), i32(0))


@cuda_kernel
def move_windows(work: Work, level: Level) -> None:
    """Open a further round. Grid: a warp for each node."""
    number, state = cuda.blockIdx.x, level.state[cuda.blockIdx.x]
    if state[fields.POSITION] != fields.DONE:
        node = load_node(level.jobs, number)
        _choose_window(work, level, number, node, state[fields.POSITION], state[fields.N_FOUND])


@cuda_step
def _measure(work: Work, level: Level, tile: Tile) -> None:
    """Find the range of the node's targets, and its heaviest row."""
    heaviest = lanes_max(extremes(work.entries.weights, tile.start, thread_rows(tile))[1], WARP)
    if lane() == 0:
        cuda.atomic.max(level.heaviest, tile.number, heaviest)
    for target in range(len(work.entries.targets)):
        low, high = extremes(work.entries.targets[target], tile.start, thread_rows(tile))
        low, high = lanes_min(low, WARP), lanes_max(high, WARP)
        if lane() == 0:
            cuda.atomic.min(level.lows, (tile.number, target), low)
            cuda.atomic.max(level.highs, (tile.number, target), high)


@ranging
@cuda_step
def _gather(work: Work, ends: tuple[Column, Gathered], positions: Four) -> Four:
    column, gathered = ends
    codes = codes_at(work, column, positions)
    for k in range(4):
        gathered.codes[positions[k]] = codes[k]
    return codes


@cuda_kernel
def gather(work: Work, level: Level) -> None:
    """Fetch the codes of the windows, and find their ranges. Grid: tiles, with a crew for each feature."""
    tile, thread = load_tile(level, cuda.blockIdx.x), cuda.threadIdx.x
    state, window = level.state[tile.number], level.windows[tile.number]
    if state[fields.POSITION] == 0:
        _measure(work, level, tile)
    if state[fields.POSITION] == fields.DONE or state[fields.WINDOW_SIZE] == 0:
        return
    ranges, crew = cuda.shared.array((3, WARP), np.int32), crew_of(thread, cuda.blockDim.x, state[fields.WINDOW_SIZE])
    if thread < crew.n_crews:
        ranges[0, thread], ranges[1, thread], ranges[2, thread] = MISSING, -1, 0
    cuda.syncthreads()
    column = column_of(work, load_node(level.jobs, tile.number).tree, window[fields.WINDOW_FEATURE, crew.number])
    rows = crew_span(crew, tile.start, tile.end, crew.member < crew.size)
    low, high, has_missing = _gather(work, (column, gathered_of(level, tile, crew.number)), rows)
    cuda.atomic.min(ranges, (0, crew.number), low)
    cuda.atomic.max(ranges, (1, crew.number), high)
    cuda.atomic.max(ranges, (2, crew.number), i32(has_missing))
    cuda.syncthreads()
    if thread < crew.n_crews:
        cuda.atomic.min(window, (fields.WINDOW_LOW, thread), ranges[0, thread])
        cuda.atomic.max(window, (fields.WINDOW_HIGH, thread), ranges[1, thread])
        cuda.atomic.max(window, (fields.WINDOW_MISSING, thread), ranges[2, thread])


@cuda_kernel
def weigh_targets(work: Work, level: Level, amounts: Array) -> None:
    """Round real targets to their nodes' units. Grid: tiles."""
    tile, entries = load_tile(level, cuda.blockIdx.x), work.entries
    scale, rows = fields.scale_of(work, level, tile.number), thread_rows(tile)
    is_first = tile.start == load_node(level.jobs, tile.number).start and cuda.threadIdx.x == 0
    for channel in range(len(amounts)):
        origin, i = level.lows[tile.number, channel], rows.first
        if is_first:
            level.zeros[tile.number, channel] = in_node_units(0.0, origin, scale)
        while i < rows.end:
            units = weight_units(entries.weights[i], scale)
            amounts[channel, i], i = target_units(entries.targets[channel, i], origin, units, scale), u32(i + rows.step)


@cuda_kernel
def fill_slots(work: Work, level: Level) -> None:
    """Give a node's slots its next candidates. Grid: a warp for each node; a lane for each feature of its window."""
    number, features = cuda.blockIdx.x, work.features
    state, slots, window = level.state[number], level.slots[number], level.windows[number]
    is_open = state[fields.POSITION] != fields.DONE and fields.spread_of(level, number) > 0
    n_found, feature, position, low, high, has_missing = state[fields.N_FOUND], i32(0), i32(0), i32(0), i32(0), i32(0)
    node, is_fetched = load_node(level.jobs, number), is_open and lane() < state[fields.WINDOW_SIZE]
    if is_fetched:
        feature, position, low, high, has_missing = window[:, lane()]
    varying = varies(low, high, has_missing > 0)
    _note_constant(level, node, feature, is_fetched & (not varying))
    slot = count_before(ballot(varying), lane())
    wanted = varying & wants_candidate(work.limits, n_found + slot, position)
    taken, left_over = ballot(wanted & (slot < len(slots))), ballot(wanted & (slot >= len(slots)))
    if wanted and slot < len(slots):
        own = slots[slot]
        bins = first_bins(work.limits, features.levels, features.starts[feature], node, feature, low, high)
        fields.store_bins(own, bins)
        own[fields.SOURCE], own[fields.FEATURE], own[fields.SLOT_MISSING] = lane(), feature, has_missing
    if count(taken) <= lane() < len(slots):
        slots[lane(), fields.SOURCE] = -1
    cuda.syncwarp()
    if lane() == 0:
        position = window[fields.WINDOW_POSITION, first_of(left_over)] if left_over else state[fields.WINDOW_END]
        n_found += count(taken)
        more = is_open and position < work.trees.order.shape[1] and wants_candidate(work.limits, n_found, position)
        state[fields.POSITION], state[fields.N_FOUND] = position if more else fields.DONE, n_found
        if more:
            cuda.atomic.max(level.counts, fields.MORE_FEATURES, 1)
