"""The table that streams files."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..tables import Column, Schema, Table, prediction_table
from .options import FileError
from .scan import Scan, is_ticks
from .survey import Field

_BATCH_CELLS, _BATCH_ROWS = 2**22, 2**16
_KEPT_BYTES = 2**29  # a training table up to this size is read once


def batch_rows(n_columns: int) -> int:
    return max(1, min(_BATCH_ROWS, _BATCH_CELLS // n_columns))


def select(expressions: Sequence[str], where: str) -> str:
    return f"SELECT {', '.join(f'{sql} AS f{j}' for j, sql in enumerate(expressions))} FROM cells WHERE {where}"


class FileTable(Table):
    """The rows of files that meet `where`, with one field for each feature.

    `spelled` is the schema's columns with their levels as the fields spell them.
    """

    def __init__(
        self,
        scan: Scan,
        fields: Sequence[Field],
        where: str,
        n_rows: int,
        schema: Schema,
        spelled: Sequence[Column],
        keep: bool,
    ) -> None:
        self.scan, self.fields, self.where, self.n_rows, self.schema = scan, fields, where, n_rows, schema
        narrow = all(field.narrow or column.kind == "category" for field, column in zip(fields, spelled, strict=True))
        self.dtype = np.dtype(np.float32 if narrow else np.float64)
        columns = (  # a field gives its durations as plain seconds
            Column(column.name, "number") if field.kind == column.kind == "duration" else column
            for field, column in zip(fields, spelled, strict=True)
        )
        self._field_schema = Schema(tuple(columns), named=False)
        self._keep = keep and n_rows * len(fields) * self.dtype.itemsize <= _KEPT_BYTES
        self._kept: np.ndarray | None = None

    def chunks(self, max_rows: int) -> Iterator[np.ndarray]:
        if not self._keep:
            return self._stream(max_rows)
        if self._kept is None:
            [self._kept] = self._stream(self.n_rows)
        return super().chunks(max_rows)

    def _read(self, rows: slice) -> np.ndarray:
        assert self._kept is not None
        return self._kept[rows]

    def other_columns(self, names: Sequence[str], max_rows: int) -> Iterator[Any]:
        """Any columns of the files, unconverted, as Arrow tables with the rows of `chunks(max_rows)`."""
        import pyarrow

        held: list = []
        columns = [self.scan.find(name) for name in names]
        for batch in self.scan.batches(select([column.sql for column in columns], self.where), max_rows):
            arrays = [
                a.cast(c.stored) if is_ticks(c.stored) else a for a, c in zip(batch.columns, columns, strict=True)
            ]
            rows = pyarrow.Table.from_batches([*held, pyarrow.record_batch(arrays, names=list(names))])
            if len(rows) >= max_rows:
                yield rows[:max_rows]
                rows = rows[max_rows:]
            held = rows.to_batches()
        if sum(map(len, held)):
            yield pyarrow.Table.from_batches(held)

    def _blocks(self) -> Iterator[np.ndarray]:
        sql = select([field.sql for field in self.fields], self.where)
        for batch in self.scan.batches(sql, batch_rows(len(self.fields))):
            if len(batch):
                yield from prediction_table(batch, self._field_schema, "the reader").chunks(len(batch))

    def _stream(self, max_rows: int) -> Iterator[np.ndarray]:
        """Deals DuckDB's batches out into chunks of the size that was asked for."""
        blocks, block = self._blocks(), np.empty((0, 0))
        changed = FileError(f"{self.scan.location} changed while it was being read. Run again when it is complete.")
        for start in range(0, self.n_rows, max_rows):
            chunk = unfilled = np.empty((min(max_rows, self.n_rows - start), len(self.fields)), self.dtype, order="F")
            while len(unfilled):
                if not len(block) and not len(block := next(blocks, block)):
                    raise changed
                n = min(len(block), len(unfilled))
                unfilled[:n] = block[:n]
                unfilled, block = unfilled[n:], block[n:]
            yield chunk
        if len(block) or next(blocks, None) is not None:
            raise changed
