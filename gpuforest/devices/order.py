"""Copies between row-major and column-major order, which NumPy makes one element at a time."""

from __future__ import annotations

import numpy as np

from ..kernels.cpu.transpose import transpose
from ..kernels.rules.layout import Array
from ..kernels.rules.primitives import LANES
from .base import array_module

_KERNEL_CELLS = 1 << 16


def repays_kernel(array: Array) -> bool:
    """Whether an array is on the host, and so large that a kernel is worth compiling where NumPy would do."""
    return isinstance(array, np.ndarray) and array.size >= _KERNEL_CELLS


def copy_into(out: Array, source: Array) -> None:
    """`out[...] = source`, for a C-contiguous matrix `out` of the source's type."""
    is_turned = repays_kernel(source) and source.flags.aligned and source.strides[0] == source.itemsize
    if is_turned and min(source.shape) >= LANES:
        transpose(source.T, out)
    else:
        out[...] = source


def row_major_copy(source: Array) -> Array:
    out = array_module(source).empty(source.shape, source.dtype)
    copy_into(out, source)
    return out
