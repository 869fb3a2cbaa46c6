"""What the scheduler asks of a device."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np

from ..kernels.rules.finish import LeafWork
from ..kernels.rules.layout import Array, Entries, Limits, Nodes, Sampling, Voters, Work

Item = TypeVar("Item")
Result = TypeVar("Result")


def array_module(array: Array) -> Any:
    """CuPy for its arrays, and NumPy for anything else."""
    cupy = sys.modules.get("cupy")
    return cupy if cupy is not None and isinstance(array, cupy.ndarray) else np


def to_host(array: Array) -> np.ndarray:
    return array if array_module(array) is np else array.get()


def like(array: Array, on_device: bool) -> Array:
    """A result where the input was. Labels that CuPy cannot hold, such as strings, stay on the host."""
    return sys.modules["cupy"].asarray(array) if on_device and array.dtype.kind in "biuf" else to_host(array)


class Device(ABC):
    """Arguments and results are arrays of `xp`, unless a method says otherwise."""

    name: str
    xp: Any
    chunk_cells: int  # how much of a table to convert at a time
    n_workers: int  # how many items `map` works on at once
    out_of_memory: tuple[type[Exception], ...] = ()  # errors after which a smaller batch may work

    def put(self, array: Array) -> Array:
        """The array on this device, copied only if it is elsewhere."""
        return to_host(array) if self.xp is np else self.xp.asarray(array)

    @abstractmethod
    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Results in order. Items are taken only a little ahead of them."""

    @abstractmethod
    def free_bytes(self) -> int: ...

    @abstractmethod
    def trees_at_once(self, n_trees: int, n_entries: int, targets: Array, limits: Limits) -> int:
        """The size of a batch, when `n_trees` trees of up to `n_entries` rows each are left."""

    @abstractmethod
    def encode(self, X: Array, borders: Array, starts: Array) -> Array:
        """The codes of a chunk, uint16 like X in shape: how many of a feature's borders lie below each value."""

    @abstractmethod
    def draw(self, sampling: Sampling, keys: Array, targets: Array) -> tuple[Entries, np.ndarray]:
        """The rows of the trees with these keys, and on the host the bounds of each tree's positions."""

    @abstractmethod
    def count_draws(self, sampling: Sampling, keys: Array, start: int, n_rows: int) -> Array:
        """How often each tree drew each row, int32 (n_trees, n_rows). The rows are whole blocks, or the last."""

    @abstractmethod
    def grow(self, work: Work, columns: Array, jobs: np.ndarray) -> None:
        """Grow each job's whole subtree. `columns` is the transpose of the codes, or empty."""

    @abstractmethod
    def split(self, work: Work, columns: Array, jobs: np.ndarray) -> np.ndarray:
        """Split each job once. Returns two children for each, on the host; they are empty where it is a leaf."""

    @abstractmethod
    def write_splits(self, work: Work, bounds: Array, leaf_at: Array, nodes: Nodes) -> None: ...

    @abstractmethod
    def mark_pure_leaves(self, work: LeafWork) -> None: ...

    @abstractmethod
    def describe_leaves(self, work: LeafWork) -> None: ...

    @abstractmethod
    def vote(self, forest: Voters, X: Array, drawn: Array, sums: Array) -> None:
        """Add the trees' votes to sums. A tree skips the rows that it drew, unless `drawn` is empty."""

    @abstractmethod
    def find_leaves(self, forest: Voters, X: Array) -> Array:
        """Each row's leaf as a node number within each tree, int32 (n_rows, n_trees)."""
