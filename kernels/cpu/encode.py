"""Turn values into codes."""

from ..compiler import cpu_kernel
from ..rules.layout import MISSING, Array
from .simd import at

SEARCH_ROWS = 1024


@cpu_kernel
def encode(X: Array, borders: Array, starts: Array, codes: Array, found: Array) -> None:
    """Write to codes, (n_features, n_rows) like X, how many of a feature's borders lie below each value.

    The binary searches of a tile advance in step: each waits on memory, but none waits for another.
    `found` is scratch, int32 (SEARCH_ROWS,).
    """
    n_features, n_rows = X.shape
    index = at(found, 0)
    for feature in range(n_features):
        border = at(borders, starts[feature])
        for first in range(0, n_rows, SEARCH_ROWS):
            values, out = at(X[feature], first), at(codes[feature], first)
            count, size = min(n_rows - first, SEARCH_ROWS), starts[feature + 1] - starts[feature]
            for i in range(count):
                index[i] = 0
            while size > 1:
                half = size >> 1
                for i in range(count):
                    index[i] += half * (border[index[i] + half - 1] < values[i])
                size -= half
            for i in range(count):
                out[i] = index[i] if values[i] == values[i] else MISSING
