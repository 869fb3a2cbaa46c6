"""The host's side of turning a table into codes on a GPU."""

from __future__ import annotations

import cupy
import numpy as np

from ..kernels.cuda import encode as kernels
from ..kernels.rules.layout import Array
from .launch import THREADS, blocks_for, launch


def encode(X: Array, borders: Array, starts: Array) -> Array:
    codes = cupy.empty(X.shape, np.uint16)
    launch(kernels.encode, blocks_for(X.size), THREADS, cupy.ascontiguousarray(X), borders, starts, codes)
    return codes
