"""Scratch memory for vector code."""

import math
from typing import Any

import numpy as np

ALIGNMENT = 128  # bytes: the widest vector


def aligned(shape: tuple[int, ...], dtype: Any, allocate: Any = np.empty) -> np.ndarray:
    """A vector that straddles two cache lines takes twice as long."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    room = allocate(n_bytes + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, room, -room.ctypes.data % ALIGNMENT)
