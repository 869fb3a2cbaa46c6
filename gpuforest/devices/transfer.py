"""Large copies between the host and a GPU.

The bus is several times as fast as one thread copies, and takes only pinned memory at full speed. So a few threads
move an array in pieces, each through a small pinned buffer, which CuPy's pool keeps for the next time.
"""

from __future__ import annotations

import collections
import functools
import itertools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import cupy
import numpy as np

from ..kernels.rules.layout import Array
from .base import Item
from .cpu import count_threads, patient_result

_MOST_THREADS = 8
_PIECE_BYTES = 4 << 20
_FEWEST_BYTES = 1 << 20  # CuPy's own copies are as good below this

_own = threading.local()  # `streams`, by GPU, in the threads of `_copiers` only


@functools.cache
def _copiers(process: int) -> ThreadPoolExecutor:
    """They stay, since starting threads takes as long as copying many megabytes."""
    n_threads = min(count_threads(None), _MOST_THREADS)
    return ThreadPoolExecutor(n_threads, "gpuforest-copy", lambda: setattr(_own, "streams", {}))


def _in_threads(function: Callable[[Item], None], items: Iterable[Item]) -> None:
    """On the caller's GPU. No call is under way when this returns or raises."""
    gpu, running = cupy.cuda.runtime.getDevice(), collections.deque[Future[None]]()

    def run(item: Item) -> None:
        cupy.cuda.Device(gpu).use()
        function(item)

    try:
        for item in items:
            running.append(_copiers(os.getpid()).submit(run, item))
            if len(running) > 2 * _MOST_THREADS:
                patient_result(running[0])
                running.popleft()
        for future in running:
            patient_result(future)
    finally:
        wait([future for future in running if not future.cancel()])


def overlap(function: Callable[[Item], None], items: Iterable[Item]) -> None:
    """Each thread has a stream of its own. The first item goes alone, and leaves ready what all of them share."""

    def run(item: Item) -> None:
        if (gpu := cupy.cuda.runtime.getDevice()) not in _own.streams:
            _own.streams[gpu] = cupy.cuda.Stream(non_blocking=True)
        with _own.streams[gpu]:
            function(item)

    items = iter(items)
    for item in itertools.islice(items, 1):
        function(item)
    cupy.cuda.get_current_stream().synchronize()
    _in_threads(run, items)


def _pieces(array: np.ndarray, start: int = 0) -> Iterator[tuple[int, np.ndarray]]:
    """Views that cover an array in row-major order, each with the number of cells before it."""
    if array.flags.c_contiguous:
        array = array.reshape(-1)
    row_cells = array.size // len(array)
    n_rows = _PIECE_BYTES // (row_cells * array.itemsize)
    for row in range(0, len(array), n_rows or 1):
        if n_rows:
            yield start + row * row_cells, array[row : row + n_rows]
        else:
            yield from _pieces(array[row], start + row * row_cells)


def _move(host: np.ndarray, cells: Array, to_gpu: bool) -> None:
    """Between an array and its cells in row-major order, on the current GPU and stream."""
    stream = cupy.cuda.get_current_stream()

    def move(item: tuple[int, np.ndarray]) -> None:
        start, piece = item
        there = cells[start : start + piece.size]
        pinned = np.frombuffer(cupy.cuda.alloc_pinned_memory(_PIECE_BYTES), piece.dtype, piece.size)
        if to_gpu:
            np.copyto(pinned.reshape(piece.shape), piece)
            there.set(pinned, stream)
            stream.synchronize()  # before the buffer goes back to the pool
        else:
            np.copyto(piece, there.get(stream, out=pinned).reshape(piece.shape))

    if host.nbytes <= _PIECE_BYTES or hasattr(_own, "streams"):
        collections.deque(map(move, _pieces(host)), 0)
    else:
        stream.synchronize()  # CUDA's per-thread default stream is another one in each thread
        _in_threads(move, _pieces(host))


def upload(array: Any, out: Array | None = None) -> Array:
    """As `cupy.asarray`, which would pin a copy of the whole array, fill it with one thread, and keep it."""
    if isinstance(array, cupy.ndarray) and array.device.id != cupy.cuda.runtime.getDevice():
        array = download(array)
    if not isinstance(array, np.ndarray) or array.nbytes < _FEWEST_BYTES or not array.dtype.isnative:
        there = cupy.asarray(array)
    elif array.ndim == 2 and not array.flags.c_contiguous and abs(array.strides[0]) < abs(array.strides[1]):
        there = upload(array.T).T
    else:
        there = out if out is not None and out.flags.c_contiguous else cupy.empty(array.shape, array.dtype)
        _move(array, there.reshape(-1), to_gpu=True)
    if out is None:
        return there
    if there is not out:
        out[...] = there
    return out


def download(array: Array, out: np.ndarray | None = None) -> np.ndarray:
    """As `array.get`, from any GPU."""
    if array.nbytes < _FEWEST_BYTES and out is None:
        return array.get()
    out = np.empty(array.shape, array.dtype) if out is None else out
    with array.device:
        if array.nbytes < _FEWEST_BYTES:
            out[...] = array.get()
        else:
            _move(out, array.ravel(), to_gpu=False)
    return out
