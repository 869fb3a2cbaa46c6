"""What both devices work out for a cell of a table, or for one of its levels."""

import numpy as np

from ..compiler import rule
from .bins import between
from .layout import Array, Number
from .primitives import f64, i64, reinterpret, u64, where
from .random import derive

MISSING_BITS = -1  # those of one NaN, which stands for all
_CELL_STEP = np.uint64(0xD1342543DE82EF95)


@rule
def is_sampled(row: Number, limit: Number) -> Number:
    """Whether a row gives levels. About `limit` in 2**64 do. Both are uint64; NumPy arrays work too."""
    return derive(np.uint64(0), row) <= limit


@rule
def value_bits(value: Number) -> Number:
    """A uint64 that equal numbers share, whatever their type, and that no others do."""
    return u64(where(value == value, reinterpret(f64(value) + 0.0), i64(MISSING_BITS)))


@rule
def cell_hash(cell: Number, bits: Number) -> Number:
    """A cell's term in a checksum. Cells are numbered row by row. Both are uint64; NumPy arrays work too."""
    return derive(cell * _CELL_STEP, bits)


@rule
def write_border(levels: Array, i: Number, borders: Array) -> None:
    """Write the highest number of the borders' type that is not above the middle of a level and the next."""
    middle = between(levels[i], levels[i + 1], 0.5)
    near = borders.dtype.type(middle)
    bits = reinterpret(near)
    borders[i] = where(near > middle, reinterpret(type(bits)(where(bits < 0, bits + 1, bits - 1))), near)
