"""Turn values into codes."""

import numpy as np
from numba import cuda

from ..rules.layout import MISSING, Array
from ..rules.primitives import u32, where
from ..rules.table import write_border
from .compiler import cuda_kernel

THREAD_ROWS = 8


@cuda_kernel
def write_borders(levels: Array, borders: Array) -> None:
    """Grid: a thread for each level."""
    i = cuda.grid(1)
    if i + 1 < len(levels):
        write_border(levels, i, borders)


@cuda_kernel
def encode(X: Array, borders: Array, starts: Array, codes: Array) -> None:
    """Write how many of a feature's borders lie below each value.

    Grid: a thread for each feature of each THREAD_ROWS rows, so that neighbours touch adjacent cells. A thread's
    searches step together, so they share their bookkeeping and wait for memory at the same time.
    """
    team, feature = divmod(u32(cuda.grid(1)), u32(X.shape[1]))
    first, last = u32(team * THREAD_ROWS), u32(len(X) - 1)
    if first > last:
        return
    values, found = cuda.local.array(THREAD_ROWS, X.dtype), cuda.local.array(THREAD_ROWS, np.uint32)
    for k in range(THREAD_ROWS):
        values[k], found[k] = X[min(u32(first + k), last), feature], 0
    start = starts[feature]
    own, size = borders[start:], u32(starts[feature + 1] - start)
    while size > 1:
        half = u32(size >> 1)
        middle, size = u32(half - 1), u32(size - half)
        for k in range(THREAD_ROWS):
            found[k] = where(own[u32(found[k] + middle)] < values[k], u32(found[k] + half), found[k])
    for k in range(THREAD_ROWS):
        if first + k <= last:
            codes[u32(first + k), feature] = where(values[k] == values[k], found[k], MISSING)
