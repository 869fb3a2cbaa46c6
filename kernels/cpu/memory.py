"""Scratch memory for vector code."""

import math
from typing import Any

import numpy as np

_LINE_BYTES = 64


def aligned(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Like `np.empty`, but from the start of a cache line: a vector that straddles two takes twice as long."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    room = np.empty(n_bytes + _LINE_BYTES, np.uint8)
    return np.ndarray(shape, dtype, room, -room.ctypes.data % _LINE_BYTES)
