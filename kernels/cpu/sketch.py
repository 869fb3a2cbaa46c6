"""The passes that choose a large table's levels. Each gives what NumPy gives for a small one in `training`."""

import numpy as np

from ..compiler import cpu_kernel
from ..rules.layout import Array, Number
from ..rules.primitives import LANES, f64, i64, reinterpret, u64
from ..rules.table import cell_hash, value_bits, write_border
from .simd import at, count_set, load
from .x86 import store_chosen

_SEEN_BITS = 13
SEEN_SIZE = 1 << _SEEN_BITS
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@cpu_kernel
def sum_hashes(columns: Array, start: Number) -> Number:
    """The checksum of the rows from number `start` on."""
    (n_features, n_rows), total = columns.shape, u64(0)
    for feature in range(n_features):
        values = at(columns, feature * n_rows)
        for row in range(n_rows):
            total += cell_hash(u64((start + row) * n_features + feature), value_bits(values[row]))
    return total


@cpu_kernel
def sift(values: Array, lows: Array, highs: Array, seen: Array) -> Number:
    """Keep in each row of `values` only its numbers below `low` or above `high`, but neither of those two.

    The two are NaN if a feature has had no number yet. Rows are padded with NaN, and the most that any keeps is
    returned.

    Most repeats go too: `seen`, zeroed int32 (SEEN_SIZE,), has by hash the place where a number was last kept.
    """
    n_features, n_values = values.shape
    width = i64(0)
    for feature in range(n_features):
        own, low, high = at(values, feature * n_values), lows[feature], highs[feature]
        n_outside, n_whole = i64(0), n_values & -LANES
        for i in range(0, n_whole, LANES):
            some = load(own, i)
            known = ((some > low) & (some < high)) | (some == low) | (some == high)
            outside = (some == some) & (known ^ True)
            store_chosen(own, n_outside, some, outside)
            n_outside += count_set(outside)
        n_kept = i64(0)
        for i in range(n_outside + n_values - n_whole):
            value = own[i if i < n_outside else i - n_outside + n_whole]
            place = at(seen, (np.uint64(reinterpret(value)) * _GOLDEN) >> np.uint64(64 - _SEEN_BITS))
            if place[0] >= n_kept or own[place[0]] != value:
                own[n_kept], place[0] = value, n_kept
                n_kept += 1
        for i in range(n_kept, n_values):
            own[i] = np.nan
        width = max(width, n_kept)
    return width


@cpu_kernel
def write_distinct(values: Array, distinct: Array, counts: Array) -> None:
    """Write the distinct numbers of each sorted row end to end, as float64. `distinct` has LANES to spare."""
    n_features, n_values = values.shape
    end = i64(0)
    for feature in range(n_features):
        own, start, i = at(values, feature * n_values), end, i64(0)
        while i + LANES < n_values:  # the last of equal numbers is kept
            some = load(own, i)
            last = (some == some) & ((some == load(own, i + 1)) ^ True)
            store_chosen(distinct, end, f64(some) + 0.0, last)
            end, i = end + count_set(last), i + LANES
        for j in range(i, n_values):
            distinct[end] = own[j] + 0.0
            end += own[j] == own[j] and (j + 1 == n_values or own[j] != own[j + 1])
        counts[feature] = end - start


@cpu_kernel
def write_borders(levels: Array, borders: Array) -> None:
    for i in range(len(levels) - 1):
        write_border(levels, i, borders)
