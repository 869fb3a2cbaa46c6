"""The passes that choose a table's levels. X is a chunk of rows; other matrices have a row for each feature."""

import numpy as np
from numba import cuda

from ..rules.layout import Array, Number
from ..rules.primitives import f64, i64, reinterpret, u32, u64
from ..rules.random import derive
from ..rules.table import cell_hash, is_sampled, value_bits
from .compiler import cuda_kernel

TILE = 1024  # sorted values that one warp takes
_MOST_PROBES = 8
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@cuda_kernel
def sum_hashes(cells: Array, first_cell: Number, sums: Array) -> None:
    """Add the checksum of some cells to `sums`, uint64 (32,), in parts. Grid: threads stride over the cells."""
    cell, total = cuda.grid(1), u64(0)
    while cell < len(cells):
        total += cell_hash(u64(first_cell + cell), value_bits(cells[u64(cell)]))
        cell += cuda.gridsize(1)
    cuda.atomic.add(sums, cuda.threadIdx.x & 31, total)


@cuda_kernel
def sample(X: Array, used: Array, first_row: Number, limit: Number, count: Array, values: Array) -> None:
    """Count the sampled rows, and copy them in any order to as many columns as `values` has.

    Grid: a thread for each row. `used` is empty if all rows are.
    """
    row = u64(cuda.grid(1))
    if i64(row) < len(X) and is_sampled(u64(first_row) + row, limit) and (len(used) == 0 or used[row]):
        place, feature = u32(cuda.atomic.add(count, 0, 1)), u32(0)
        while place < values.shape[1] and feature < len(values):
            values[feature, place] = X[row, feature]
            feature = u32(feature + 1)


@cuda_kernel
def sift(
    X: Array, used: Array, stride: Number, n_teams: Number, extremes: Array, seen: Array, counts: Array, kept: Array
) -> None:
    """Count the numbers that could join the extremes, and write as many to `kept` as fit, in any order.

    Only one random row in `stride` is read. Most repeats are dropped: `seen`, zeroed int64, is a hash set for each
    feature, whose size is a power of two. Grid: teams stride over the rows, with a thread for each feature.
    """
    turn, feature = divmod(u32(cuda.grid(1)), u32(X.shape[1]))
    if turn >= n_teams:
        return
    low = X.dtype.type(extremes[feature, u32((extremes.shape[1] >> 1) - 1)])  # NaN if there is no number yet
    high = X.dtype.type(extremes[feature, u32(extremes.shape[1] - 1)])
    previous, first = low, i64(turn) * stride
    while first < len(X):
        row = u32(first)
        if stride > 1:
            row = u32(row + u32(derive(u64(1), u64(row))) % u32(stride))
        first += n_teams * stride
        if row >= len(X) or (len(used) > 0 and not used[row]):
            continue
        value = X[row, feature]
        if (value != value) | ((low < value) & (value < high)) | (value == low) | (value == high) | (value == previous):
            continue
        previous, key = value, ~reinterpret(f64(value))
        slot, found, n_probes = u32((u64(key) * _GOLDEN) >> u64(40)), ~key, 0
        while n_probes < _MOST_PROBES:
            found = cuda.atomic.cas(seen, (feature, u32((slot + n_probes) & (seen.shape[1] - 1))), 0, key)
            n_probes += _MOST_PROBES if (found == 0) | (found == key) else 1
        if found != key:
            place = u32(cuda.atomic.add(counts, feature, 1))
            if place < kept.shape[1]:
                kept[feature, place] = value


@cuda_kernel
def write_distinct(values: Array, largest: Number, cursors: Array, distinct: Array) -> None:
    """Write the distinct numbers of each sorted row, clipped to `largest` in size, from each tile's cursor on.

    The cursors, (n_features, n_tiles), advance even if `distinct` is empty. Grid: a warp for each tile.
    """
    feature, tile = divmod(u32(cuda.grid(1) >> 5), u32(cursors.shape[1]))
    if feature >= len(values):
        return
    lane, width, cursor = u32(cuda.threadIdx.x & 31), u32(values.shape[1]), cursors[feature, tile]
    first = u32(tile * TILE)
    end = min(u32(first + TILE), width)
    while first < end:
        i, value, is_new = u32(first + lane), 0.0, False
        if i < end:
            value = values[feature, i]
            is_new = value == value and (i == 0 or value != values[feature, u32(i - 1)])
        lanes = u32(cuda.ballot_sync(-1, is_new))
        if is_new and len(distinct) > 0:
            value = largest if value > largest else -largest if value < -largest else value + 0.0
            distinct[u64(cursor + cuda.popc(u32(lanes & ((1 << lane) - 1))))] = value
        cursor, first = cursor + i64(cuda.popc(lanes)), u32(first + 32)
    cuda.syncwarp()  # every lane has read the cursor
    if lane == 0:
        cursors[feature, tile] = cursor


@cuda_kernel
def write_extremes(distinct: Array, starts: Array, extremes: Array) -> None:
    """Write each feature's lowest numbers upwards, then its highest downwards. Grid: a thread for each."""
    feature, i = divmod(u32(cuda.grid(1)), u32(extremes.shape[1]))
    if feature < len(extremes):
        first, last, half = starts[feature], starts[feature + 1] - 1, extremes.shape[1] >> 1
        place = min(first + i, last) if i < half else max(last - (i - half), first)
        extremes[feature, i] = distinct[u64(place)] if first <= last else np.nan
