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


def widen(array: Array) -> Array:
    """The numbers as float64, exactly. CuPy's arithmetic and casts take float32's smallest numbers for 0."""
    xp = array_module(array)
    if xp is np or array.dtype != np.float32:
        return array.astype(np.float64, order="C", copy=False)
    array = xp.ascontiguousarray(array)
    bits = array.view(np.int32)
    size = bits & 0x7FFFFFFF
    return xp.where(size < 1 << 23, xp.where(bits < 0, -size, size) * 2.0**-149, array.astype(np.float64))


def sum_by(groups: Array, n_groups: int, amounts: Array | None = None) -> Array:
    """Each group's count, or its sum of whole numbers, as float64.

    CuPy's unweighted `bincount` is not safe with millions of groups, and refuses empty input.
    """
    xp = array_module(groups)
    if len(groups) == 0:
        return xp.zeros(n_groups)
    if amounts is None and xp is not np:
        amounts = xp.ones(len(groups))
    return xp.bincount(groups, amounts, n_groups).astype(np.float64, copy=False)


class Device(ABC):
    """Arguments and results are arrays of `xp`, unless a method says otherwise."""

    name: str
    xp: Any
    chunk_cells: int  # how much of a table to convert at a time
    n_workers: int  # how many items `map` works on at once
    out_of_memory: tuple[type[Exception], ...] = ()  # errors after which a smaller batch may work

    @property
    def place(self) -> str:
        """Tells apart the memories of the host and of each GPU."""
        return "cpu" if self.xp is np else f"cuda {self.xp.cuda.Device().id}"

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
    def find_leaf_bounds(self, used: Array) -> tuple[Array, Array]:
        """The marked positions of `Slots.used`, as int64; and for each of those positions its number, as int32."""

    @abstractmethod
    def write_nodes(self, work: Work, leaves: LeafWork, leaf_at: Array, nodes: Nodes) -> None: ...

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
