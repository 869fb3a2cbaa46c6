"""What the scheduler asks of a device."""

from __future__ import annotations

import collections
import itertools
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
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
    if array_module(array) is np:
        return array
    from .transfer import download

    return download(array)


def copy_to(out: Array, array: Array) -> None:
    """`out[...] = array`, wherever each is. `out` is C-contiguous, and of the array's type."""
    xp = array_module(out)
    if xp is np and array_module(array) is not np:
        from .transfer import download

        download(array, out)
    else:
        out[...] = xp.asarray(array)


def highest_columns(values: Array, starts: Sequence[int]) -> Array:
    """Within each run of columns between `starts`, the first with a row's highest value: (n_rows, n_runs)."""
    if array_module(values) is np:
        return np.stack([values[:, start:end].argmax(axis=1) for start, end in itertools.pairwise(starts)], axis=1)
    from .votes import find_highest

    return find_highest(values, starts)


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

    @abstractmethod
    def put(self, array: Array) -> Array:
        """The array on this device, copied only if it is elsewhere."""

    @abstractmethod
    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Results in order. Items are taken only a little ahead of them."""

    def overlap(self, function: Callable[[Item], None], items: Iterable[Item]) -> None:
        """Call a function that brings its item from the host and its result back, on several items at once."""
        collections.deque(self.map(function, items), 0)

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

    def pack(self, forest: Voters, dtype: np.dtype) -> Any:
        """The trees as `vote` and `find_leaves` take them for rows of this type. It is worth keeping."""
        return forest

    @abstractmethod
    def vote(self, forest: Any, X: Array, drawn: Array, sums: Array) -> None:
        """Add the trees' votes to sums. A tree skips the rows that it drew, unless `drawn` is empty."""

    @abstractmethod
    def find_leaves(self, forest: Any, X: Array) -> Array:
        """Each row's leaf as a node number within each tree, int32 (n_rows, n_trees)."""
