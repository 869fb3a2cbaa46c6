"""The host's side of growth on a GPU: large nodes advance a level at a time, and small ones wait for `grow_subtrees`.

Jobs stay on the GPU. The host reads only a few counts, so its work for a level does not depend on the nodes.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import cupy
import numpy as np

from ..kernels.cuda import large, level, partition, survey
from ..kernels.cuda.level import Level
from ..kernels.cuda.warp import WARP
from ..kernels.rules.bins import MAX_BINS, SOME_ROWS
from ..kernels.rules.gain import TILE_ROWS
from ..kernels.rules.layout import Array, Entries, Limits, Work
from ..kernels.rules.nodes import DEPTH, END, JOB_FIELDS, START, may_split
from .launch import THREADS, Argument, launch
from .subtrees import count_sums, grow_subtrees

_SHARED_SUMS = 32  # histograms of a block: 32 KB
_NODE_SUMS = 128  # histograms of a node in global memory, unless one slot needs more
_FLAGS = (Argument(False), Argument(True))


class Front(NamedTuple):
    """The large nodes of a level."""

    jobs: Argument  # they come first; the array may hold more
    n_nodes: int
    n_tiles: int


def _count_slots(limits: Limits) -> int:
    return max(min(int(limits.max_features), WARP, _NODE_SUMS // count_sums(limits)), 1)


def _widest_window(limits: Limits) -> int:
    """With room for some features that turn out to be constant."""
    return min(2 * int(limits.max_features) + 14, WARP)


def bytes_per_entry(targets: Array, limits: Limits) -> float:
    """Memory for each drawn row of a batch, at most: while it grows, and while it becomes nodes."""
    entry, amounts, addends, slot = 8 + targets.itemsize * len(targets), 4 * len(targets), 8, 17
    histograms = 8 * MAX_BINS * count_sums(limits) * _count_slots(limits) / SOME_ROWS
    leaves = min(1 / int(limits.min_leaf), 1.0) * (72 + 8 * len(targets))
    return entry + slot + max(entry + amounts + max(histograms + 2 * _widest_window(limits), addends), leaves)


def _sizes(jobs: Array) -> Array:
    return jobs[:, END] - jobs[:, START]


def _front(jobs: np.ndarray) -> Front:
    return Front(Argument(cupy.asarray(jobs.ravel())), len(jobs), int((-(-_sizes(jobs) // TILE_ROWS)).sum()))


def _empty_level(work: Work) -> Level:
    limits, targets = work.limits, work.entries.targets
    n, widest = targets.shape[1] // SOME_ROWS, min(_widest_window(limits), work.codes.shape[1])
    return Level(
        jobs=cupy.empty(n * JOB_FIELDS, np.int64),
        tiles=cupy.empty((2 * n, 3), np.int32),
        lows=cupy.empty((n, len(targets)), targets.dtype),
        highs=cupy.empty((n, len(targets)), targets.dtype),
        heaviest=cupy.empty(n, np.float32),
        weights=cupy.empty(n, np.int64),
        zeros=cupy.zeros((n, int(limits.n_channels)), np.float32),
        state=cupy.empty((n, level.STATE_FIELDS), np.int32),
        windows=cupy.empty((n, level.WINDOW_FIELDS, widest), np.int32),
        slots=cupy.empty((n, _count_slots(limits), level.SLOT_FIELDS), np.int32),
        constant=cupy.zeros(n + 1, np.int64),
        gathered=cupy.empty(targets.shape[1] * widest, np.uint16),
        counts=cupy.zeros(level.COUNT_FIELDS, np.int32),
    )


class Batch:
    """Grows the nodes of one batch."""

    def __init__(self, work: Work) -> None:
        self.arrays, targets = work, work.entries.targets
        self.work, self.spare = Argument(work), Argument(Entries(*map(cupy.empty_like, work.entries)))
        self.has_amounts = targets.dtype == np.float64
        self.amounts = Argument(cupy.empty(targets.shape if self.has_amounts else (0, 0), np.int32))
        self.arguments = self.work, self.spare, self.amounts

    def grow(self, jobs: np.ndarray) -> None:
        is_large, is_small = self._kinds(jobs)
        waiting = [cupy.asarray(jobs[is_small].ravel())]
        if is_large.any():
            waiting += Levels(self).grow(_front(jobs[is_large]))
        queue = cupy.concatenate(waiting).reshape(-1, JOB_FIELDS)
        if len(queue):
            grow_subtrees(self.arrays, self.arguments, queue, splits_once=False)

    def split(self, jobs: np.ndarray) -> np.ndarray:
        is_large, is_small = self._kinds(jobs)
        children = np.zeros((len(jobs), 2 * JOB_FIELDS), np.int64)
        if is_large.any():
            children[is_large] = Levels(self).split(_front(jobs[is_large])).get().reshape(-1, 2 * JOB_FIELDS)
        if is_small.any():
            queue = cupy.asarray(jobs[is_small])
            pairs = (
                grow_subtrees(self.arrays, self.arguments, queue, splits_once=True).get().reshape(-1, 2 * JOB_FIELDS)
            )
            order = np.argsort(jobs[:, START])  # a left child starts where its parent does
            children[order[np.searchsorted(jobs[order, START], pairs[:, START])]] = pairs
        return children.reshape(-1, JOB_FIELDS)

    def _kinds(self, jobs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which jobs are large and which small. Those that may not split are neither."""
        sizes = _sizes(jobs)
        splits = may_split(self.arrays.limits, sizes, jobs[:, DEPTH])
        return splits & (sizes > SOME_ROWS), splits & (sizes <= SOME_ROWS)


class Levels:
    """Splits the large nodes of a batch."""

    def __init__(self, batch: Batch) -> None:
        arrays, work, spare = _empty_level(batch.arrays), batch.work.value, batch.spare.value
        self.batch, self.level, self.counts, self.most_nodes = batch, Argument(arrays), arrays.counts, len(arrays.state)
        self.work, self.spare, self.at_home = batch.work, batch.spare, True
        self._swapped = Argument(work._replace(entries=spare)), Argument(work.entries)
        self.n_sums, self.n_slots = count_sums(batch.arrays.limits), _count_slots(batch.arrays.limits)
        self.group = min(_SHARED_SUMS // self.n_sums, self.n_slots)  # slots that share a block
        self._group_argument = Argument(self.group)
        self.cells: Argument | None = None
        self.room = 0  # in `cells`, for so many nodes

    def grow(self, front: Front) -> list[Array]:
        """Split until no large node is left. Returns the jobs of the small ones."""
        waiting = []
        while front.n_nodes:
            front, small_jobs = self._advance(front)
            waiting.append(small_jobs)
        return waiting

    def split(self, front: Front) -> Array:
        """Two jobs for each node, which are zero where it stays a leaf."""
        children = cupy.zeros(2 * front.n_nodes * JOB_FIELDS, np.int64)
        self._split(front, Argument(children), is_last=True)
        return children

    def _advance(self, front: Front) -> tuple[Front, Array]:
        """One level. Returns the next, and the jobs of the small children."""
        children = cupy.empty(2 * front.n_nodes * JOB_FIELDS, np.int64)
        self._split(front, jobs := Argument(children), is_last=False)
        (self.work, self.spare), self._swapped, self.at_home = self._swapped, (self.work, self.spare), not self.at_home
        counts = self._take_counts()
        small_jobs = children[(2 * front.n_nodes - counts[level.N_SMALL]) * JOB_FIELDS :]
        return Front(jobs, counts[level.N_LARGE], counts[level.N_TILES]), small_jobs

    def _take_counts(self) -> list[int]:
        counts = self.counts.get().tolist()
        self.counts.fill(0)
        return counts

    def _make_room(self, n_nodes: int) -> None:
        """Levels mostly double, so leave room for the next ones."""
        if n_nodes > self.room:
            self.cells, self.room = None, min(4 * n_nodes, self.most_nodes)
            self.cells = Argument(cupy.zeros((self.room, self.n_slots, self.n_sums * MAX_BINS), np.int64))

    def _split(self, front: Front, children: Argument, is_last: bool) -> None:
        arrays = self.work, self.level
        launch(survey.open_nodes, front.n_nodes, WARP, *arrays, front.jobs)
        launch(survey.gather, front.n_tiles, THREADS, *arrays)
        if self.batch.has_amounts:
            launch(survey.weigh_targets, front.n_tiles, THREADS, *arrays, self.batch.amounts)
        self._make_room(front.n_nodes)
        while self._try_windows(front):
            launch(survey.move_windows, front.n_nodes, WARP, *arrays)
            launch(survey.gather, front.n_tiles, THREADS, *arrays)
        launch(partition.partition, front.n_tiles, THREADS, *arrays, self.spare)
        flags = _FLAGS[self.at_home], _FLAGS[is_last]
        launch(partition.settle, front.n_tiles, THREADS, *arrays, self.spare, children, *flags)

    def _try_windows(self, front: Front) -> bool:
        """Try the candidates that each node has gathered. Returns whether some node wants more."""
        launch(survey.fill_slots, front.n_nodes, WARP, self.work, self.level)
        counts = first = self._try_slots(front)
        while counts[level.MORE_ZOOMS]:
            counts = self._try_slots(front)
        return bool(first[level.MORE_FEATURES])

    def _try_slots(self, front: Front) -> list[int]:
        arrays, amounts = (self.work, self.level, self.cells), self.batch.amounts
        if self.group:
            blocks, size = (
                front.n_tiles * math.ceil(self.n_slots / self.group),
                4 * self.group * (self.n_sums * MAX_BINS + 1),
            )
            launch(large.count_in_shared, blocks, THREADS, *arrays, amounts, self._group_argument, shared=size)
        else:
            launch(large.count_in_global, front.n_tiles * self.n_slots, THREADS, *arrays, amounts)
        launch(large.scan_slots, (front.n_nodes, self.n_slots), WARP, *arrays)
        return self._take_counts()
