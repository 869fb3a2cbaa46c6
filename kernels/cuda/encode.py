"""Turn values into codes."""

from numba import cuda

from ..rules.layout import MISSING, Array
from .compiler import cuda_kernel


@cuda_kernel
def encode(X: Array, borders: Array, starts: Array, codes: Array) -> None:
    """Write how many of a feature's borders lie below each value. Grid: a thread for each cell."""
    row, feature = divmod(cuda.grid(1), X.shape[1])
    if row < len(X):
        value, index, size = X[row, feature], starts[feature], starts[feature + 1] - starts[feature]
        while size > 1:
            half = size >> 1
            index += half * (borders[index + half - 1] < value)
            size -= half
        codes[row, feature] = index - starts[feature] if value == value else MISSING
