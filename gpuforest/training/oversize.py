"""Grow trees whose codes do not fit the place where they grow: a GPU's memory, or for a mapped file the host's.

The host draws a tree's rows and splits its top nodes until they are small enough. A *part*, which is a run of such
nodes with a copy of their rows' codes, is a batch of its own. Its splits go back into the tree's slots.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator

import numpy as np

from ..devices import Device, to_host
from ..devices.cpu import CpuDevice, host_free_bytes
from ..kernels.rules.layout import SPARE_CODES, Array, Entries, Features, Slots, Trees, Work
from ..kernels.rules.nodes import END, START
from ..kernels.rules.primitives import LANES
from . import memory
from .batch import Grower
from .encoding import Coded
from .plan import Plan
from .pruning import grow_best_first

_FEWEST_ENTRIES = 64  # a GPU that cannot take a part of this size is of no use
_BUSY_ENTRIES = 1 << 22
_NODE_START = 2  # the field of a slot's record that holds a position


def _padded(array: np.ndarray) -> np.ndarray:
    """A copy with spare positions, as vector loops overrun."""
    return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, 2 * LANES)])


def cut_part(work: Work, start: int, end: int) -> Work:
    """The positions from `start` to `end`, counted from 0. Entry i has row i of the part's codes."""
    n_entries, n_features, entries = end - start, work.codes.shape[1], work.entries
    codes = np.empty(n_entries * n_features + SPARE_CODES, np.uint16)[:-SPARE_CODES].reshape(n_entries, n_features)
    np.take(work.codes, entries.rows[start:end], axis=0, out=codes, mode="clip")  # the default mode copies twice
    own = (np.arange(n_entries, dtype=np.int32), entries.weights[start:end], entries.targets[:, start:end])
    trees = work.trees._replace(bounds=np.clip(work.trees.bounds - start, 0, n_entries))
    return work._replace(codes=codes, trees=trees, entries=Entries(*map(_padded, own)))


def _ship(part: Work, device: Device) -> Work:
    """The part on the device, with empty slots of its own. Only random cuts read the levels."""
    xp, (n_entries, n_features), codes = device.xp, part.codes.shape, part.codes
    features = part.features if part.limits.random_cuts else part.features._replace(levels=np.zeros(1))
    return Work(
        device.put(codes.base)[:-SPARE_CODES].reshape(n_entries, n_features),
        Features(*map(device.put, features)),
        part.limits,
        Trees(*map(device.put, part.trees)),
        Entries(*map(device.put, part.entries)),
        Slots(xp.zeros(n_entries + 1, np.bool_), xp.empty((n_entries, 4), np.int32)),
    )


def _bring_back(part: Work, work: Work, start: int, device: Device) -> None:
    """All is fetched before anything is written, so a failure leaves `work` as it was."""
    marks, positions = device.xp.flatnonzero(part.slots.used), slice(start, start + len(part.codes))
    records, marks = to_host(part.slots.records[marks]), to_host(marks) + start
    rows, weights, targets = (to_host(array)[..., : len(part.codes)] for array in part.entries)
    records[:, _NODE_START] += start
    work.slots.used[marks], work.slots.records[marks] = True, records
    entries = work.entries
    entries.rows[positions] = entries.rows[positions][rows]
    entries.weights[positions], entries.targets[:, positions] = weights, targets


class PartGrower(Grower):
    """Each of the host's threads opens and finishes its own trees. They take turns at `engine` if it is a GPU."""

    device: CpuDevice

    def __init__(self, plan: Plan, coded: Coded, host: CpuDevice, engine: Device) -> None:
        super().__init__(plan, coded, host)
        self.engine, self._lock = engine, threading.Lock()
        entry_bytes = 2 * coded.codes.shape[1] + memory.working_bytes(plan)
        most = host_free_bytes() // (2 * host.n_workers * entry_bytes)
        if engine.name == "cuda":  # the current GPU and stream belong to a thread
            self._gpu = (engine.xp.cuda.Device().id, engine.xp.cuda.get_current_stream())
            from ..devices.levels import bytes_per_entry

            gpu_bytes = 2 * coded.codes.shape[1] + bytes_per_entry(plan.targets, plan.limits)
            most = min(most, int(engine.free_bytes() / gpu_bytes))
        self.most_entries = max(most, _FEWEST_ENTRIES)

    def trees_at_once(self, n_trees: int) -> int:
        """Small trees share a part, so that a GPU has enough to do."""
        n_fitting = min(self.most_entries, _BUSY_ENTRIES) // self.plan.entries_per_tree
        n_shared = min(n_fitting, n_trees // self.device.n_workers, 256) if self.engine.name == "cuda" else 1
        return max(super().trees_at_once(n_trees), n_shared)

    def grow_nodes(self, work: Work, roots: np.ndarray) -> None:
        jobs = roots
        while len(jobs) and not self.device.stopped:
            most = self.most_entries
            n_packed = int(np.searchsorted(jobs[:, END], jobs[0, START] + most, side="right"))
            if n_packed and most >= _FEWEST_ENTRIES:
                try:
                    self._grow_part(work, jobs[:n_packed])
                    jobs = jobs[n_packed:]
                except self.engine.out_of_memory:
                    self.most_entries = min(self.most_entries, int(jobs[n_packed - 1, END] - jobs[0, START]) // 2)
            elif self.plan.max_leaves is not None or most < _FEWEST_ENTRIES:  # best-first growth needs a whole tree
                super().grow_nodes(work, jobs[:1])
                jobs = jobs[1:]
            else:
                children = self.device.split(work, self.coded.columns, jobs[:1])
                jobs = np.concatenate([children[children[:, END] > 0], jobs[1:]])

    def _grow_part(self, work: Work, jobs: np.ndarray) -> None:
        start, jobs = int(jobs[0, START]), jobs.copy()
        part = cut_part(work, start, int(jobs[-1, END]))
        jobs[:, [START, END]] -= start
        with self._turn():
            if self.device.stopped:
                return
            part, engine = _ship(part, self.engine), self.engine
            no_columns: Array = engine.xp.empty((0, len(part.codes)), np.uint16)
            try:
                if self.plan.max_leaves is None:
                    engine.grow(part, no_columns, jobs)
                else:
                    grow_best_first(part, no_columns, jobs, self.plan.max_leaves, engine)
                _bring_back(part, work, start, engine)
            finally:
                del part  # before the next thread's turn

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        if self.engine.name == "cpu":
            yield
            return
        with self._lock, self.engine.xp.cuda.Device(self._gpu[0]), self._gpu[1]:
            yield
