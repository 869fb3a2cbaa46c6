"""The CPU: NumPy arrays, and compiled loops on a pool of threads."""

from __future__ import annotations

import collections
import functools
import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path

import joblib
import numpy as np

from ..kernels.cpu import encode, finish, grow, sample, scratch, vote
from ..kernels.rules.layout import Array, Entries, Limits, Sampling, Voters, Work
from ..kernels.rules.nodes import END, JOB_FIELDS, START
from ..kernels.rules.primitives import LANES
from ..kernels.rules.random import BLOCK_ROWS
from . import cgroups
from .base import Device, Item, Result, to_host
from .order import row_major_copy

_BATCH_ENTRIES = 1 << 17  # enough work in a batch to hide its Python
_STEPS_PER_ROW = 64  # as many nodes are packed in the time that a lone row takes through a tree
_CELLS_PER_STEP = 8  # as many become keys in the time of a lone step
_VOTES_AT_ONCE = 1 << 24  # pairs of row and tree: a second's work at most
_THREADS_PER_CORE = 4  # more would only cut the work into crumbs
_NO_LEAVES = np.empty((0, 0), np.int32)
_count_cores = functools.cache(joblib.cpu_count)


def count_threads(n_jobs: int | None) -> int:
    """None means all cores, or the share that a joblib worker was given through NUMBA_NUM_THREADS."""
    if n_jobs is None:
        return min(_count_cores(), int(os.environ.get("NUMBA_NUM_THREADS", _count_cores())))
    if n_jobs == 0:
        raise ValueError("n_jobs=0 has no meaning. Pass a number of threads, or None for all cores.")
    return min(n_jobs, _THREADS_PER_CORE * _count_cores()) if n_jobs > 0 else max(_count_cores() + 1 + n_jobs, 1)


def host_free_bytes() -> int:
    """Memory that this process can still take, within the limits of its container or job."""
    if sys.platform != "linux":
        import psutil

        return psutil.virtual_memory().available
    available = 1024 * int(Path("/proc/meminfo").read_text().partition("MemAvailable:")[2].split()[0])
    return int(min(available, cgroups.free_bytes()))


def patient_result(future: Future[Result]) -> Result:
    """Waits in short spells: an endless wait can miss Ctrl-C."""
    while not future.done():
        wait([future], 0.1)
    return future.result()


class CpuDevice(Device):
    name, place, xp, chunk_cells = "cpu", "cpu", np, 1 << 20

    def __init__(self, n_jobs: int | None = None) -> None:
        self.n_workers = count_threads(n_jobs)
        self._stop = np.zeros(1, np.bool_)  # running kernels watch it

    @property
    def stopped(self) -> bool:
        """A call to `map` was abandoned, and what its threads still do is not wanted."""
        return bool(self._stop[0])

    put = staticmethod(to_host)

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Even one worker is a thread, so Ctrl-C reaches the caller. The pool ends with the call: forks are safe."""
        if self.stopped:
            self._stop = np.zeros(1, np.bool_)
        pool = ThreadPoolExecutor(self.n_workers, "gpuforest")
        running: collections.deque[Future[Result]] = collections.deque()
        try:
            for item in items:
                running.append(pool.submit(function, item))
                if len(running) > 2 * self.n_workers:
                    yield patient_result(running.popleft())
            while running:
                yield patient_result(running.popleft())
        except BaseException:
            self._stop[0] = True
            raise
        finally:
            pool.shutdown(wait=not self._stop[0], cancel_futures=True)

    def free_bytes(self) -> int:
        return host_free_bytes()

    def trees_at_once(self, n_trees: int, n_entries: int, targets: Array, limits: Limits) -> int:
        """Batches shrink towards the end, so that the threads finish together."""
        share = max(math.ceil(n_trees / (1.5 * self.n_workers)), _BATCH_ENTRIES // 3 // n_entries)
        return max(min(_BATCH_ENTRIES // n_entries, share, 256), 1)

    def encode(self, X: Array, borders: Array, starts: Array) -> Array:
        codes = np.empty(X.shape[::-1], np.uint16)
        encode.encode(_plain(X.T), borders, starts, codes, encode.make_index(X.dtype))
        return codes.T

    def draw(self, sampling: Sampling, keys: Array, targets: Array) -> tuple[Entries, np.ndarray]:
        room = len(keys) * min(sampling.n_rows, sampling.n_draws or sampling.n_rows) + 2 * LANES
        entries = Entries(
            np.empty(room, np.int32), np.empty(room, np.float32), np.empty((len(targets), room), targets.dtype)
        )
        bounds = np.zeros(len(keys) + 1, np.int64)
        counts, weights = np.empty(BLOCK_ROWS, np.int32), np.empty(BLOCK_ROWS, np.float32)
        sample.draw(sampling, keys, targets, counts, weights, entries, bounds, self._stop)
        return entries, bounds

    def count_draws(self, sampling: Sampling, keys: Array, start: int, n_rows: int) -> Array:
        counts = np.empty((len(keys), n_rows), np.int32)
        sample.count_draws(sampling, keys, start // BLOCK_ROWS, counts, self._stop)
        return counts

    def _run(self, work: Work, columns: Array, jobs: np.ndarray, n_children: int) -> np.ndarray:
        n_rows, children = int((jobs[:, END] - jobs[:, START]).max()), np.zeros((n_children, JOB_FIELDS), np.int64)
        grow.grow(work, columns, scratch.make_room(work, n_rows), jobs, children, self._stop)
        return children

    def grow(self, work: Work, columns: Array, jobs: np.ndarray) -> None:
        self._run(work, columns, jobs, 0)

    def split(self, work: Work, columns: Array, jobs: np.ndarray) -> np.ndarray:
        return self._run(work, columns, jobs, 2 * len(jobs))

    find_leaf_bounds = staticmethod(finish.find_leaf_bounds)
    write_nodes = staticmethod(finish.write_nodes)
    mark_pure_leaves = staticmethod(finish.mark_pure_leaves)
    describe_leaves = staticmethod(finish.describe_leaves)

    def vote(self, forest: Voters, X: Array, drawn: Array, sums: Array) -> None:
        """Runs of trees take their turns, so that a stop ends the work soon."""
        n_trees, size = len(forest.node_starts) - 1, max(_VOTES_AT_ONCE // len(X), 1)
        for first in range(0, n_trees, size):
            if not self.stopped:
                trees = forest if size >= n_trees else _some_trees(forest, first, first + size)
                _send_down(trees, X, drawn[first : first + size], sums, _NO_LEAVES)

    def find_leaves(self, forest: Voters, X: Array) -> Array:
        leaves = np.empty((len(X), len(forest.node_starts) - 1), np.int32)
        _send_down(forest, X, _NO_LEAVES, np.empty((0, 0)), leaves)
        return leaves


def _plain(array: np.ndarray) -> np.ndarray:
    """Contiguous and writable: Numba would compile again for each other kind of array."""
    return array if array.flags.carray else row_major_copy(array)


def _some_trees(forest: Voters, first: int, end: int) -> Voters:
    starts = {name: getattr(forest, name)[first : end + 1] for name in ("node_starts", "value_starts")}
    return forest._replace(**starts, ranks=forest.ranks[first:end])


def _send_down(forest: Voters, X: Array, drawn: Array, sums: Array, leaves: Array) -> None:
    """Packing the trees pays only for enough rows, and turning the rows into keys only if trees read enough cells."""
    n_trees = len(forest.node_starts) - 1
    tree_size = int(forest.node_starts[-1] - forest.node_starts[0]) // n_trees
    reads_few = _CELLS_PER_STEP * n_trees * tree_size.bit_length() < X.shape[1]
    if reads_few or len(X) < max(tree_size // _STEPS_PER_ROW, 16):
        vote.send_singly(forest, _plain(X), drawn, sums, leaves)
    else:
        columns = _plain(X.T)
        vote.send_in_step(forest, columns, vote.make_scratch(forest, columns), drawn, sums, leaves)
