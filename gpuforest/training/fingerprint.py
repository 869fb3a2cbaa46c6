"""A checksum by which a model knows its training data again. It is a sum over cells, so chunks merge."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..devices import Device, array_module, to_host
from ..devices.order import repays_kernel
from ..kernels.cpu.sketch import sum_hashes
from ..kernels.rules.layout import Array
from ..kernels.rules.random import derive
from ..kernels.rules.table import MISSING_BITS, cell_hash
from ..tables import Table
from .encoding import gpu_steps
from .targets import Targets

_EXACT = 1 << 63  # set in a fingerprint, unless it is from a model of format 1
Checksum = Callable[[Array, int], int]


def checksum(columns: Array, start: int) -> int:
    """Of (n_columns, n_rows) numbers from row `start` on. It depends on their values and places, not on their type."""
    if array_module(columns) is not np:
        return gpu_steps().checksum(columns.T, start)
    columns = columns if columns.dtype.kind == "f" else columns.astype(np.float32)  # class indices, held exactly
    if repays_kernel(columns):
        return int(sum_hashes(np.require(columns, requirements=("C", "A", "W")), start))
    values = columns.T.astype(np.float64).ravel()
    bits = np.where(values == values, (values + 0.0).view(np.int64), MISSING_BITS).view(np.uint64)
    first = start * len(columns)
    return int(cell_hash(np.arange(first, first + len(bits), dtype=np.uint64), bits).sum())


def _rounded_checksum(columns: Array, start: int) -> int:
    """The checksum that models of format 1 hold. It sees the numbers as float32."""
    with np.errstate(over="ignore"):
        values = np.fmin(to_host(columns).astype(np.float32), np.float32(np.inf))
    factors = derive(np.uint64(1), np.arange(len(values), dtype=np.uint64)).astype(np.uint32) | np.uint32(1)
    terms = values.view(np.uint32) * (np.abs(values) > np.float32(2.0**-100)) * factors[:, None]
    keys = derive(np.uint64(2), np.arange(start, start + values.shape[1], dtype=np.uint64))
    return int(derive(keys, terms.sum(axis=0, dtype=np.uint32).astype(np.uint64)).sum())


def _sum_table(table: Table, device: Device, add: Checksum) -> int:
    size = max(device.chunk_cells // len(table.schema.columns), 1)
    return sum(add(chunk.T, i * size) for i, chunk in enumerate(table.chunks(size)))


def _sum_targets(columns: Array, add: Checksum) -> int:
    size = 1 << 20 if array_module(columns) is np else columns.shape[1]
    return 3 * sum(add(columns[:, i : i + size], i) for i in range(0, columns.shape[1], size))


def with_targets(table_checksum: int, targets: Targets) -> int:
    """The fingerprint, from the sum of the checksums of a table's chunks."""
    return _EXACT + (table_checksum + _sum_targets(targets.columns, checksum)) % _EXACT


def fingerprint(table: Table, targets: Targets, device: Device) -> int:
    return with_targets(_sum_table(table, device, checksum), targets)


def renewed(saved: int | None, table: Table, targets: Targets, device: Device) -> int:
    """A model's fingerprint, ready to compare. One of format 1 is replaced with today's, if these are its rows."""
    if saved is None or not 0 <= saved < _EXACT:
        return saved or -1  # which no data has
    rounded = _sum_table(table, device, _rounded_checksum) + _sum_targets(targets.columns, _rounded_checksum)
    return fingerprint(table, targets, device) if saved == rounded % _EXACT else saved
