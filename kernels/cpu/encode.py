"""Turn values into codes, by a search that compares LANES borders at a time.

The index has tiers: a feature's borders, then the last of every LANES of those, and so on. Each is padded with
infinity, and starts on a cache line.
"""

from typing import Any

import numpy as np

from ..compiler import cpu_kernel, cpu_step
from ..rules.layout import MISSING, Array, Number
from ..rules.primitives import LANES, i64, where
from .memory import aligned
from .simd import at, count_set, load, store

_TIER_SIZE = LANES**3 + LANES  # at most, above the borders themselves
_TOP = 3
_BLOCK_ROWS = 1024


def make_index(dtype: np.dtype) -> Array:
    return aligned((_TOP * _TIER_SIZE + LANES**4 + LANES,), dtype)


@cpu_step
def _tier(index: Array, number: Number) -> Any:
    return at(index, (_TOP - number) * _TIER_SIZE)


@cpu_step
def _write_index(borders: Any, count: Number, index: Array) -> tuple[Number, Number]:
    """Returns the number of the top tier, and its count of entries, which is below LANES."""
    top, tier = i64(0), _tier(index, 0)
    for i in range(0, count, LANES):
        store(tier, i, load(borders, i))
    while count >= LANES:
        store(tier, count, np.inf)
        top, count, below = top + 1, count // LANES, tier
        tier = _tier(index, top)
        for i in range(count):
            tier[i] = below[LANES * i + LANES - 1]
    return top, count


@cpu_step
def _search(index: Array, top: Number, n_top: Number, values: Any, codes: Any, n_values: Number) -> None:
    """All values take a step before any takes the next, so that none waits for a load."""
    for i in range(n_values):
        codes[i] = 0
    for j in range(n_top):
        border = _tier(index, top)[j]
        for i in range(n_values):
            codes[i] += border < values[i]
    for number in range(top - 1, -1, -1):
        tier = _tier(index, number)
        for i in range(n_values):
            first = LANES * i64(codes[i])
            codes[i] = first + count_set(load(tier, first) < values[i])
    for i in range(n_values):
        codes[i] = where(values[i] == values[i], codes[i], MISSING)


@cpu_kernel
def encode(X: Array, borders: Array, starts: Array, codes: Array, index: Array) -> None:
    """Write to codes, (n_features, n_rows) like X, how many of a feature's borders lie below each value."""
    n_features, n_rows = X.shape
    for feature in range(n_features):
        start = starts[feature]
        top, n_top = _write_index(at(borders, start), max(starts[feature + 1] - start - 1, 0), index)
        for row in range(0, n_rows, _BLOCK_ROWS):
            cell = feature * n_rows + row
            _search(index, top, n_top, at(X, cell), at(codes, cell), min(_BLOCK_ROWS, n_rows - row))
