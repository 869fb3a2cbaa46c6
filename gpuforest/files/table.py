"""The table that streams files."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow

from ..tables import ArrayTable, Schema, Table
from ..tables.schema import codebook
from ..tables.table import ColumnTable
from .cells import cell_source
from .scan import RawColumn, Scan
from .survey import Survey

_KEPT_BYTES = 2**29  # a training table up to this size is converted once
_NARROW = ("bool", "halffloat", "float", "int8", "int16", "uint8", "uint16")


class FileTable(Table):
    """The `n_rows` rows of files that `used` marks, or all of them, with one survey for each feature."""

    def __init__(
        self, scan: Scan, surveys: Sequence[Survey], used: np.ndarray | None, n_rows: int, schema: Schema, keep: bool
    ) -> None:
        self.scan, self._used, self.n_rows, self.schema = scan, used, n_rows, schema
        self._columns, self._spellings = [survey.raw for survey in surveys], [survey.settled() for survey in surveys]
        pairs = zip(self._columns, schema.columns, strict=True)
        narrow = all(column.has_levels or str(raw.type) in _NARROW for raw, column in pairs)
        self.dtype = np.dtype(np.float32 if narrow else np.float64)
        self._as_spelled = replace(schema)  # with the levels found as these files spell them
        for j in self._as_spelled.codebooks:
            as_written = schema.as_written and not self._columns[j].is_written
            self._as_spelled.codebooks[j] = codebook(schema.columns[j], self._spellings[j], as_written)
        self._keep = keep and n_rows * len(surveys) * self.dtype.itemsize <= _KEPT_BYTES
        self._kept: np.ndarray | None = None

    def chunks(self, max_rows: int) -> Iterator[np.ndarray]:
        if not self._keep:
            return (chunk for chunk, _ in self.chunks_beside([], max_rows))
        if self._kept is None:
            [(self._kept, _)] = self.chunks_beside([], self.n_rows)
        return ArrayTable(self._kept, self.schema).chunks(max_rows)

    def _blocks(self, others: Sequence[RawColumn]) -> Iterator[tuple[np.ndarray, list[Any]]]:
        for batch in self.scan.batches([*self._columns, *others], self._used):
            features = zip(self._columns, self.schema.columns, self._spellings, strict=True)
            sources = [cell_source(batch.columns[raw.name], c.kind, spelling) for raw, c, spelling in features]
            for block in ColumnTable(sources, batch.n_rows, self._as_spelled).chunks(batch.n_rows or 1):
                yield block, [batch.columns[raw.name].cast(raw.type) for raw in others]

    def chunks_beside(self, others: Sequence[RawColumn], max_rows: int) -> Iterator[tuple[np.ndarray, list[Any]]]:
        """Each chunk, and its rows of other columns, unconverted, as chunked Arrow arrays."""
        blocks, block, cells = self._blocks(others), np.empty((0, 0)), list[Any]()
        for start in range(0, self.n_rows, max_rows):
            chunk = unfilled = np.empty((min(max_rows, self.n_rows - start), len(self._columns)), self.dtype, order="F")
            beside = []
            while len(unfilled):
                if not len(block):
                    block, cells = next(blocks)
                n = min(len(block), len(unfilled))
                unfilled[:n] = block[:n]
                beside.append([part[:n] for part in cells])
                unfilled, block, cells = unfilled[n:], block[n:], [part[n:] for part in cells]
            yield chunk, [pyarrow.chunked_array(parts) for parts in zip(*beside, strict=True)]
        next(blocks, None)  # the end of the last file has checks of its own
