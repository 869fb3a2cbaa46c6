"""Turn values into codes."""

from numba import cuda

from ..rules.layout import MISSING, Array, Number
from ..rules.primitives import u32
from ..rules.table import write_border
from .compiler import cuda_kernel


@cuda_kernel
def write_borders(levels: Array, borders: Array) -> None:
    """Grid: a thread for each level."""
    i = cuda.grid(1)
    if i + 1 < len(levels):
        write_border(levels, i, borders)


@cuda_kernel
def encode(X: Array, borders: Array, starts: Array, n_teams: Number, codes: Array) -> None:
    """Write how many of a feature's borders lie below each value.

    Grid: teams stride over the rows, with a thread for each feature, so that neighbours touch adjacent cells.
    """
    row, feature = divmod(u32(cuda.grid(1)), u32(X.shape[1]))
    if row >= n_teams:
        return
    start = starts[feature]
    own, n_levels = borders[start:], u32(starts[feature + 1] - start)
    while row < len(X):
        value, code, size = X[row, feature], u32(0), n_levels
        while size > 1:
            half = u32(size >> 1)
            middle, size = u32(code + half), u32(size - half)
            if own[u32(middle - 1)] < value:
                code = middle
        codes[row, feature] = code if value == value else u32(MISSING)
        row = u32(row + n_teams)
