"""The bridge between CuPy, which owns the memory, and Numba, which owns the kernels."""

from __future__ import annotations

import math
import warnings
from typing import Any

import cupy
import numpy as np
from numba import cuda

from ..kernels.compiler import Compiled

THREADS = 256


def blocks_for(n_threads: int) -> int:
    return math.ceil(n_threads / THREADS)


def wrap(value: Any) -> Any:
    """A kernel argument, with Numba's view of each CuPy array. Wrap once what many launches share."""
    if isinstance(value, cupy.ndarray):
        return cuda.as_cuda_array(value, sync=False)
    if isinstance(value, tuple):
        return getattr(type(value), "_make", tuple)(map(wrap, value))
    return bool(value) if isinstance(value, np.bool_) else value


def launch(kernel: Compiled, blocks: int | tuple[int, int], threads: int, *args: Any, shared: int = 0) -> None:
    """Run a kernel on CuPy's current stream, with `shared` bytes of dynamic shared memory."""
    if blocks == 0:
        return
    stream = cuda.external_stream(cupy.cuda.get_current_stream().ptr)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Grid size")  # small jobs are no fault of the user's
        configured = kernel[blocks, threads, stream, shared]  # type: ignore[index]
    configured(*map(wrap, args))
