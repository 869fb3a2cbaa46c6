"""Turn values into codes, by a search that compares LANES borders at a time."""

from typing import Any

import numpy as np

from ..compiler import cpu_kernel, cpu_step
from ..rules.layout import MISSING, Array, Number
from ..rules.primitives import LANES, where
from .simd import at, count_set, lane_numbers, load

# The index holds every 4096th, 256th and 16th border, from these offsets.
_COARSE, _MEDIUM, _FINE = 0, LANES, LANES + LANES**2
INDEX_SIZE = _FINE + LANES**3


@cpu_step
def _index_level(borders: Any, n_borders: Number, step: Number, level: Any) -> None:
    for i in range((n_borders // step + LANES) & -LANES):
        level[i] = borders[(i + 1) * step - 1] if (i + 1) * step <= n_borders else np.inf


@cpu_step
def _narrow(level: Any, found: Number, value: Number) -> Number:
    return LANES * found + count_set(load(level, LANES * found) < value)


@cpu_kernel
def encode(X: Array, borders: Array, starts: Array, codes: Array, index: Array) -> None:
    """Write to codes, (n_features, n_rows) like X, how many of a feature's borders lie below each value."""
    coarse, medium, fine = at(index, _COARSE), at(index, _MEDIUM), at(index, _FINE)
    for feature in range(len(X)):
        own, n_borders = at(borders, starts[feature]), max(starts[feature + 1] - starts[feature] - 1, 0)
        for level, step in ((coarse, LANES**3), (medium, LANES**2), (fine, LANES)):
            _index_level(own, n_borders, step, level)
        values, out = at(X[feature], 0), at(codes[feature], 0)
        for row in range(X.shape[1]):
            value, first = values[row], 0
            if n_borders >= LANES:
                first = LANES * _narrow(fine, _narrow(medium, _narrow(coarse, 0, value), value), value)
            code = first + count_set((load(own, first) < value) & (lane_numbers() < n_borders - first))
            out[row] = where(value == value, code, MISSING)
