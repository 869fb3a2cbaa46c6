"""A GPU: CuPy arrays and Numba's CUDA kernels, on CuPy's current stream."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence

import cupy
import numpy as np

from ..kernels.cuda import probe, sample
from ..kernels.rules.layout import Array, Entries, Limits, Sampling, Work
from ..kernels.rules.random import BLOCK_ROWS
from . import leaves, quantize, transfer, votes
from .base import Device, Item, Result, on_gpu
from .launch import THREADS, launch
from .levels import Batch, bytes_per_entry

_MOST_ENTRIES = 1 << 29  # fills any GPU, and keeps positions within an int32
_KEPT_BYTES = 256 << 20  # of scratch memory after a prediction: allocating it again would slow the next
_ALIGNMENT = 512  # as CuPy's own


@functools.cache
def _keeping_stream(gpu: int) -> cupy.cuda.Stream:
    """CuPy's pool has separate blocks for each stream, so what this one allocates is not cut from scratch memory."""
    return cupy.cuda.Stream()


class CudaDevice(Device):
    name, xp, n_workers, chunk_cells = "cuda", cupy, 1, 1 << 25
    out_of_memory = (MemoryError,)  # Thrust's sorts and other allocators do not raise CuPy's own subclass
    launch = staticmethod(launch)
    put = staticmethod(transfer.upload)
    overlap = staticmethod(transfer.overlap)

    def __init__(self, gpu: int | None = None) -> None:
        """Without a number, it is CuPy's current GPU."""
        self.gpu = cupy.cuda.runtime.getDevice() if gpu is None else gpu
        self.place, self._is_working = f"cuda {self.gpu}", False

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        with self.selected():
            if self._is_working:
                yield
                return
            cupy.cuda.Device().use()  # a new thread has no context yet, and a launch would not give it one
            pool = cupy.get_default_memory_pool()
            self._is_working, before = True, pool.total_bytes()
            try:
                yield
            finally:
                self._is_working = False
                if pool.total_bytes() > before and pool.free_bytes() > _KEPT_BYTES:
                    self.give_back()

    def give_back(self) -> None:
        cupy.cuda.get_current_stream().synchronize()
        cupy.get_default_memory_pool().free_all_blocks()

    def keep(self, arrays: Sequence[Array]) -> Sequence[Array]:
        """Copies in one new block. The pool cannot free a block while any array that it cut from it lives."""
        self.give_back()
        starts = np.cumsum([0, *(array.nbytes + -array.nbytes % _ALIGNMENT for array in arrays)]).tolist()
        with _keeping_stream(self.gpu) as stream:
            block, copies = cupy.empty(starts[-1], np.uint8), []
            for start, array in zip(starts[:-1], arrays, strict=True):
                copies.append(block[start : start + array.nbytes].view(array.dtype).reshape(array.shape))
                copies[-1][...] = array
            stream.synchronize()
        return copies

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
        starts = np.concatenate([np.zeros(1, np.int64), np.cumsum(counts.get())])
        return run(cupy.asarray(starts[:-1].astype(np.int32)), int(starts[-1])), starts[::n_blocks].copy()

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

    pack = staticmethod(votes.PackedForest)
    vote = staticmethod(votes.vote)
    find_leaves = staticmethod(votes.find_leaves)


def count_gpus() -> int:
    return cupy.cuda.runtime.getDeviceCount()


def self_test(gpu: int | None) -> str:
    """Compile and run a tiny kernel. Returns the GPU's name, or raises what went wrong."""
    with on_gpu(gpu):
        mark = cupy.zeros(1, np.int32)
        launch(probe.set_mark, 1, 1, mark)
        if mark.get()[0] != 1:
            raise RuntimeError("a test kernel gave a wrong result")
        return cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()
