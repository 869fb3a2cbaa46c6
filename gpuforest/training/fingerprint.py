"""A checksum by which a model knows its training data again. It is a sum over rows, so chunks merge."""

from __future__ import annotations

import numpy as np

from ..devices import Device, array_module
from ..kernels.rules.layout import Array
from ..kernels.rules.random import derive
from ..tables import Table
from .targets import Targets


def checksum(columns: Array, start: int) -> int:
    """Of (n_columns, n_rows) numbers from row `start` on. They count as float32, so their type does not matter."""
    xp = array_module(columns)
    with np.errstate(over="ignore"):
        values = xp.fmin(columns.astype(np.float32, order="C", copy=False), np.float32(np.inf))  # one kind of NaN
    bits = values.view(np.uint32)
    bits *= xp.abs(values) > np.float32(2.0**-100)  # and of zero: CuPy takes the smallest numbers for it
    bits *= (derive(np.uint64(1), xp.arange(len(bits), dtype=np.uint64)).astype(np.uint32) | np.uint32(1))[:, None]
    rows = derive(np.uint64(2), xp.arange(start, start + bits.shape[1], dtype=np.uint64))
    return int(derive(rows, bits.sum(axis=0, dtype=np.uint32).astype(np.uint64)).sum())


def with_targets(table_checksum: int, targets: Targets) -> int:
    """The fingerprint, from the sum of the checksums of a table's chunks."""
    starts, size = range(0, targets.columns.shape[1], 1 << 20), 1 << 20
    return (table_checksum + 3 * sum(checksum(targets.columns[:, i : i + size], i) for i in starts)) % 2**63


def fingerprint(table: Table, targets: Targets, device: Device) -> int:
    size = max(device.chunk_cells // len(table.schema.columns), 1)
    return with_targets(sum(checksum(chunk.T, i * size) for i, chunk in enumerate(table.chunks(size))), targets)
