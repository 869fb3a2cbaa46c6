"""The host's side of turning a table into codes on a GPU. `training` has the same steps for the CPU.

Values stay float32 only inside Numba's kernels, since CuPy's own take the smallest of those for 0.
"""

from __future__ import annotations

import math

import cupy
import numpy as np

from ..kernels.cuda import encode as encoding
from ..kernels.cuda import sketch
from ..kernels.rules.layout import Array
from .launch import THREADS, blocks_for, launch

_THREAD_CELLS = 16  # of a chunk, for each thread
_MOST_ADDERS = 1 << 18  # threads that fill any GPU; more would only queue to add their sums


def checksum(X: Array, first_row: int) -> int:
    cells, sums = cupy.ascontiguousarray(X).reshape(-1), cupy.zeros(32, np.uint64)
    if cells.dtype.kind != "f":
        cells = cells.astype(np.float32)  # class indices, which it holds exactly
    n_threads = min(math.ceil(len(cells) / _THREAD_CELLS), _MOST_ADDERS)
    launch(sketch.sum_hashes, blocks_for(n_threads), THREADS, cells, first_row * X.shape[1], sums)
    return int(sums.get().sum())


def sample(X: Array, used: Array, first_row: int, limit: np.uint64) -> Array:
    """The sampled rows of a chunk, as the columns of a float64 matrix."""

    def run(n_rows: int) -> tuple[Array, Array]:
        count, values = cupy.zeros(1, np.int32), cupy.empty((X.shape[1], n_rows))
        launch(sketch.sample, blocks_for(len(X)), THREADS, X, used, first_row, limit, count, values)
        return count, values

    return run(int(run(0)[0].get()[0]))[1]


def distinct(values: Array, largest: float = np.inf) -> tuple[Array, np.ndarray]:
    """Each row's distinct numbers, ascending, end to end, and on the host where each row's start. Sorts in place."""
    if values.size == 0:
        return cupy.empty(0), np.zeros(len(values) + 1, np.int64)

    def run(cursors: Array, n_numbers: int) -> Array:
        numbers = cupy.empty(n_numbers)
        launch(sketch.write_distinct, blocks_for(32 * cursors.size), THREADS, values, largest, cursors, numbers)
        return numbers

    values.sort(axis=1)
    counts = cupy.zeros((len(values), math.ceil(values.shape[1] / sketch.TILE)), np.int64)
    run(counts, 0)
    starts = np.concatenate([[0], counts.get().cumsum()])
    return run(cupy.asarray(starts[:-1].reshape(counts.shape)), int(starts[-1])), starts[:: counts.shape[1]].copy()


def extremes_of(values: Array, n_extremes: int) -> Array:
    """Each row's lowest distinct numbers upwards, then its highest downwards, padded with repeats or NaN."""
    (numbers, starts), extremes = distinct(values), cupy.empty((len(values), 2 * n_extremes))
    launch(sketch.write_extremes, blocks_for(extremes.size), THREADS, numbers, cupy.asarray(starts), extremes)
    return extremes


def _sift(X: Array, used: Array, stride: int, extremes: Array, room: int) -> Array:
    """The numbers of one row in `stride` that could join the extremes, padded with NaN."""
    n_features, n_rows = X.shape[1], math.ceil(len(X) / stride)
    n_teams = math.ceil(n_rows / _THREAD_CELLS)
    while True:
        room = min(room, n_rows)
        seen, counts = cupy.zeros((n_features, 1 << room.bit_length()), np.int64), cupy.zeros(n_features, np.int32)
        kept, blocks = cupy.full((n_features, room), np.nan), blocks_for(n_teams * n_features)
        launch(sketch.sift, blocks, THREADS, X, used, stride, n_teams, extremes, seen, counts, kept)
        if (most := int(counts.get().max())) <= room:
            return kept[:, :most]
        room *= 4


def add_to_extremes(extremes: Array, X: Array, used: Array) -> Array:
    """The extremes with those of a chunk.

    A few random rows go first. Beyond their extremes lie about `stride` times as many distinct numbers, in whatever
    order the rows come, so each of the two rounds sorts about the square root of rows times extremes.
    """
    width = extremes.shape[1]
    stride = max(math.isqrt(len(X) // width), 1)
    for step in sorted({stride, 1}, reverse=True):
        kept = _sift(X, used, step, extremes, 2 * (stride + 1) * width)
        if kept.size:
            extremes = extremes_of(cupy.concatenate([extremes, kept], axis=1), width // 2)
    return extremes


def write_borders(levels: Array, borders: Array) -> None:
    launch(encoding.write_borders, blocks_for(len(levels)), THREADS, levels, borders)


def encode(X: Array, borders: Array, starts: Array) -> Array:
    codes, blocks = cupy.empty(X.shape, np.uint16), blocks_for(math.ceil(len(X) / encoding.THREAD_ROWS) * X.shape[1])
    launch(encoding.encode, blocks, THREADS, cupy.ascontiguousarray(X), borders, starts, codes)
    return codes
