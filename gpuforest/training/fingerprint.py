"""A checksum by which a model knows its training data again. It is a sum over rows, so chunks merge."""

from __future__ import annotations

import numpy as np

from ..devices import Device, array_module
from ..devices.order import repays_kernel
from ..kernels.cpu.sketch import LEAST, column_factor, row_hash, sum_hashes
from ..kernels.rules.layout import Array
from ..tables import Table
from .targets import Targets


def checksum(columns: Array, start: int) -> int:
    """Of (n_columns, n_rows) numbers from row `start` on. They count as float32, so their type does not matter."""
    with np.errstate(over="ignore"):
        xp, columns = array_module(columns), columns.astype(np.float32, order="C", copy=False)
    if repays_kernel(columns):
        return int(sum_hashes(np.require(columns, requirements="W"), start, np.zeros(columns.shape[1], np.uint32)))
    values = xp.fmin(columns, np.float32(np.inf))  # one kind of NaN
    bits = values.view(np.uint32)
    bits *= xp.abs(values) > LEAST
    bits *= column_factor(xp.arange(len(bits), dtype=np.uint64)).astype(np.uint32)[:, None]
    rows = xp.arange(start, start + bits.shape[1], dtype=np.uint64)
    return int(row_hash(rows, bits.sum(axis=0, dtype=np.uint32).astype(np.uint64)).sum())


def with_targets(table_checksum: int, targets: Targets) -> int:
    """The fingerprint, from the sum of the checksums of a table's chunks."""
    starts, size = range(0, targets.columns.shape[1], 1 << 20), 1 << 20
    return (table_checksum + 3 * sum(checksum(targets.columns[:, i : i + size], i) for i in starts)) % 2**63


def fingerprint(table: Table, targets: Targets, device: Device) -> int:
    size = max(device.chunk_cells // len(table.schema.columns), 1)
    return with_targets(sum(checksum(chunk.T, i * size) for i, chunk in enumerate(table.chunks(size))), targets)
