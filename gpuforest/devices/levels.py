"""The host's side of growth on a GPU: large nodes advance a level at a time, and small ones wait for one launch."""

from __future__ import annotations

import math
from typing import Any

import cupy
import numpy as np

from ..kernels.cuda import large, level, small
from ..kernels.cuda.level import Level
from ..kernels.cuda.warp import WARP
from ..kernels.cuda.weigh import SMALL_BINS, Memory
from ..kernels.rules.bins import MAX_BINS
from ..kernels.rules.gain import TILE_ROWS
from ..kernels.rules.layout import Array, Entries, Limits, Work
from ..kernels.rules.nodes import DEPTH, END, JOB_FIELDS, START, may_split
from .launch import THREADS, launch, wrap

_SHARED_SUMS = 32  # histograms of a block: 32 KB
_NODE_SUMS = 128  # histograms of a node in global memory, unless one slot needs more
_WARPS_PER_PROCESSOR = 32
_OVERFLOW_BYTES = 1 << 28  # for all warps whose sums do not fit shared memory


def _count_sums(limits: Limits) -> int:
    return int(limits.n_channels) + 1 + int(limits.min_leaf > 1)


def _count_slots(limits: Limits) -> int:
    return max(min(int(limits.max_features), WARP, _NODE_SUMS // _count_sums(limits)), 1)


def bytes_per_entry(targets: Array, limits: Limits) -> float:
    """Memory for each drawn row of a batch, at most: while it grows, and while it becomes nodes."""
    entry, addends, slot = 8 + targets.itemsize * len(targets), 4 + 4 * len(targets), 17
    histograms = 8 * MAX_BINS * _count_sums(limits) * _count_slots(limits) / small.SMALL_ROWS
    leaves = min(1 / int(limits.min_leaf), 1.0) * (96 + 8 * len(targets))
    return entry + slot + max(entry + addends + histograms, leaves)


def _sizes(jobs: np.ndarray) -> np.ndarray:
    return jobs[:, END] - jobs[:, START]


class Levels:
    """Grows the nodes of one batch."""

    def __init__(self, work: Work) -> None:
        self.limits, self.targets, self.work = work.limits, work.entries.targets, wrap(work)
        self.spare = wrap(Entries(*map(cupy.empty_like, work.entries)))
        self.addends = wrap(cupy.empty((1 + len(self.targets), self.targets.shape[1]), np.int32))
        self.n_sums, self.n_slots = _count_sums(self.limits), _count_slots(self.limits)
        self.level: Any = None  # a Level, with room for this many nodes
        self.wrapped, self.room = None, 0

    def grow(self, jobs: np.ndarray) -> None:
        waiting = []
        while len(jobs):
            is_large, is_small = self._kinds(jobs)
            waiting.append(jobs[is_small])
            jobs = self._split_large(jobs[is_large])
        self.room, self.level, self.wrapped = 0, None, None
        jobs = np.concatenate(waiting)
        self._run_small(jobs[np.argsort(-_sizes(jobs).astype(np.int16), kind="stable")], 0)  # the longest first

    def split(self, jobs: np.ndarray) -> np.ndarray:
        is_large, is_small = self._kinds(jobs)
        children = np.zeros((len(jobs), 2, JOB_FIELDS), np.int64)
        children[is_large] = self._split_large(jobs[is_large]).reshape(-1, 2, JOB_FIELDS)
        children[is_small] = self._run_small(jobs[is_small], 2 * is_small.sum()).get().reshape(-1, 2, JOB_FIELDS)
        return children.reshape(-1, JOB_FIELDS)

    def _kinds(self, jobs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which jobs are large and which small. Those that may not split are neither."""
        sizes = _sizes(jobs)
        splits = may_split(self.limits, sizes, jobs[:, DEPTH])
        return splits & (sizes > small.SMALL_ROWS), splits & (sizes <= small.SMALL_ROWS)

    def _run_small(self, jobs: np.ndarray, n_children: int) -> Array:
        n_sums, processors = int(self.limits.n_channels) + 2, cupy.cuda.Device().attributes["MultiProcessorCount"]
        n_warps, size = min(len(jobs), processors * _WARPS_PER_PROCESSOR), n_sums * SMALL_BINS
        fits = n_sums <= small.SHARED_SUMS
        n_warps = n_warps if fits else min(n_warps, max(_OVERFLOW_BYTES // (4 * size), 1))
        rows = 0 if fits else n_warps
        overflow = Memory(*(cupy.empty((rows, n), t) for n, t in ((size, "i4"), (n_sums, "i4"), (n_sums, "f4"))))
        children = cupy.zeros(int(n_children) * JOB_FIELDS, np.int64)
        queue = cupy.asarray(jobs.ravel()), cupy.zeros(1, np.int32), children
        arguments = self.work, self.spare, self.addends, overflow, *queue
        launch(small.grow_subtrees, n_warps, WARP, *arguments, shared=4 * size if fits else 0)
        return children

    def _make_room(self, n_nodes: int) -> Level:
        """Levels mostly double, so leave room for the next ones."""
        if n_nodes > self.room:
            self.level = self.wrapped = None
            n = self.room = max(min(4 * n_nodes, self.targets.shape[1] // small.SMALL_ROWS), n_nodes)
            self.level = Level(
                jobs=cupy.empty(n * JOB_FIELDS, np.int64),
                tile_starts=cupy.empty(n + 1, np.int64),
                children=cupy.empty(2 * n * JOB_FIELDS, np.int64),
                lows=cupy.empty((n, len(self.targets)), self.targets.dtype),
                highs=cupy.empty((n, len(self.targets)), self.targets.dtype),
                heaviest=cupy.empty(n, np.float32),
                weights=cupy.empty(n, np.int64),
                zeros=cupy.empty((n, int(self.limits.n_channels)), np.float32),
                state=cupy.empty((n, level.STATE_FIELDS), np.int32),
                ranges=cupy.empty((n, 3, WARP), np.int32),
                slots=cupy.empty((n, self.n_slots, level.SLOT_FIELDS), np.int32),
                cells=cupy.zeros((n * self.n_slots, self.n_sums * MAX_BINS), np.int64),
                flags=cupy.empty(2, np.int32),
            )
            self.wrapped = wrap(self.level)
        return self.level

    def _split_large(self, jobs: np.ndarray) -> np.ndarray:
        """One level. Its launches do not depend on the number of nodes."""
        if len(jobs) == 0:
            return jobs
        arrays, n_nodes = self._make_room(len(jobs)), len(jobs)
        tile_starts = np.concatenate([[0], np.cumsum(-(-_sizes(jobs) // TILE_ROWS))])
        arrays.jobs[: jobs.size].set(jobs.ravel())
        arrays.tile_starts[: n_nodes + 1].set(tile_starts)
        children, n_tiles = arrays.children[: 2 * jobs.size], int(tile_starts[-1])
        children.fill(0)
        tiled = self.work, self.wrapped, n_nodes
        launch(level.open_nodes, n_nodes, WARP, self.work, self.wrapped)
        launch(level.measure, n_tiles, THREADS, *tiled)
        launch(level.weigh, n_tiles, THREADS, *tiled, self.addends)
        while self._try_round(arrays, n_nodes, n_tiles):
            pass
        launch(large.partition, n_tiles, THREADS, *tiled, self.spare)
        launch(large.settle, n_tiles, THREADS, *tiled, self.spare)
        return children.get().reshape(-1, JOB_FIELDS)

    def _try_round(self, arrays: Level, n_nodes: int, n_tiles: int) -> bool:
        """Try each node's next candidates. Returns whether some node has more."""
        tiled, group = (self.work, self.wrapped, n_nodes), min(_SHARED_SUMS // self.n_sums, self.n_slots)
        arrays.flags.fill(0)
        launch(level.find_ranges, n_tiles, THREADS, *tiled)
        launch(level.fill_slots, n_nodes, WARP, self.work, self.wrapped)
        while True:
            if group:
                grid, shared = (n_tiles, math.ceil(self.n_slots / group)), 4 * group * self.n_sums * MAX_BINS
                launch(large.count_in_shared, grid, THREADS, *tiled, self.addends, group, shared=shared)
            else:
                launch(large.count_in_global, (n_tiles, self.n_slots), THREADS, *tiled, self.addends)
            launch(large.scan_slots, (n_nodes, self.n_slots), WARP, self.work, self.wrapped)
            flags = arrays.flags.get()
            if not flags[level.MORE_ZOOMS]:
                return bool(flags[level.MORE_FEATURES])
            arrays.flags[level.MORE_ZOOMS :].fill(0)
