"""A GPU: CuPy arrays and Numba's CUDA kernels, on CuPy's current device and stream."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator

import cupy
import numpy as np

from ..kernels.cuda import sample, vote
from ..kernels.rules.layout import Array, Entries, Limits, Sampling, Voters, Work
from ..kernels.rules.random import BLOCK_ROWS
from . import leaves, quantize
from .base import Device, Item, Result
from .launch import THREADS, blocks_for, launch
from .levels import Batch, bytes_per_entry

_MOST_ENTRIES = 1 << 29  # fills any GPU, and keeps positions within an int32


class CudaDevice(Device):
    name, xp, n_workers, chunk_cells = "cuda", cupy, 1, 1 << 25
    out_of_memory = (cupy.cuda.memory.OutOfMemoryError,)
    launch = staticmethod(launch)

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        return map(function, items)

    def free_bytes(self) -> int:
        pool = cupy.get_default_memory_pool()
        free = cupy.cuda.Device().mem_info[0] + pool.free_bytes()
        return min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free

    def trees_at_once(self, n_trees: int, n_entries: int, targets: Array, limits: Limits) -> int:
        most_entries = min(0.8 * self.free_bytes() / bytes_per_entry(targets, limits), _MOST_ENTRIES)
        n_batches = math.ceil(n_trees / max(min(int(most_entries / n_entries), 4096), 1))
        return math.ceil(n_trees / n_batches)

    encode = staticmethod(quantize.encode)

    def draw(self, sampling: Sampling, keys: Array, targets: Array) -> tuple[Entries, np.ndarray]:
        def run(cursors: Array, n_entries: int) -> Entries:
            kinds = ((n_entries, np.int32), (n_entries, np.float32), ((len(targets), n_entries), targets.dtype))
            entries = Entries(*(cupy.empty(*kind) for kind in kinds))
            launch(sample.draw, len(cursors), THREADS, sampling, keys, targets, cursors, entries)
            return entries

        n_blocks = len(sampling.block_shares) - 1
        counts = cupy.zeros(len(keys) * n_blocks, np.int32)
        run(counts, 0)
        ends = cupy.cumsum(counts, dtype=np.int32)
        bounds = np.concatenate([np.zeros(1, np.int64), ends[n_blocks - 1 :: n_blocks].get()])
        return run(ends - counts, int(bounds[-1])), bounds

    def count_draws(self, sampling: Sampling, keys: Array, start: int, n_rows: int) -> Array:
        drawn, n_blocks = cupy.empty((len(keys), n_rows), np.int32), math.ceil(n_rows / BLOCK_ROWS)
        launch(sample.count_draws, len(keys) * n_blocks, THREADS, sampling, keys, start // BLOCK_ROWS, drawn)
        return drawn

    def grow(self, work: Work, columns: Array, jobs: np.ndarray) -> None:
        Batch(work).grow(jobs)

    def split(self, work: Work, columns: Array, jobs: np.ndarray) -> np.ndarray:
        return Batch(work).split(jobs)

    find_leaf_bounds = staticmethod(leaves.find_leaf_bounds)
    write_nodes = staticmethod(leaves.write_nodes)
    mark_pure_leaves = staticmethod(leaves.mark_pure_leaves)
    describe_leaves = staticmethod(leaves.describe_leaves)

    def vote(self, forest: Voters, X: Array, drawn: Array, sums: Array) -> None:
        launch(vote.vote, blocks_for(len(X)), THREADS, forest, cupy.ascontiguousarray(X), drawn, sums)

    def find_leaves(self, forest: Voters, X: Array) -> Array:
        leaves = cupy.empty((len(X), len(forest.node_starts) - 1), np.int32)
        launch(vote.find_leaves, blocks_for(leaves.size), THREADS, forest, cupy.ascontiguousarray(X), leaves)
        return leaves


def self_test() -> str:
    """Compile and run one kernel with each library. Returns the GPU's name, or raises what went wrong."""
    borders = cupy.arange(2, dtype=np.float64)
    codes = CudaDevice().encode(borders.astype(np.float32)[:, None], borders, cupy.asarray([0, 2]))
    if codes.get().ravel().tolist() != [0, 1]:
        raise RuntimeError("a test kernel gave a wrong result")
    return cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()
