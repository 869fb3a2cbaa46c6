"""Tables: a schema, and rows that are converted a chunk at a time."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from ..devices import widen
from .columns import column_numbers, naming, without_markers
from .schema import Schema
from .sources import ArraySource, Source, fits_float32

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


class Table:
    """Rows of numbers. `dtype` is float32 where that loses nothing, and float64 otherwise."""

    schema: Schema
    n_rows: int
    dtype: np.dtype
    on_device: bool = False

    def chunks(self, max_rows: int) -> Iterator[Any]:
        """The rows in order, as (rows, n_features) arrays with exactly `max_rows` rows each but the last.

        They are NumPy arrays, or CuPy arrays when `on_device`, in any memory order. They may be views of the input.
        """
        for start in range(0, self.n_rows, max_rows):
            yield self._read(slice(start, min(start + max_rows, self.n_rows)))

    def _read(self, rows: slice) -> Any:
        raise NotImplementedError


class ArrayTable(Table):
    """A 2-D NumPy or CuPy array whose values are already what a chunk holds."""

    def __init__(self, array: Any, schema: Schema) -> None:
        self.array, self.schema, self.n_rows = array, schema, len(array)
        self.dtype = FLOAT32 if fits_float32(array.dtype) else FLOAT64
        self.on_device = not isinstance(array, np.ndarray)

    def _read(self, rows: slice) -> Any:
        return self.array[rows].astype(self.dtype, copy=False)


class BlockTable(Table):
    """Numbers that `read` gives a block of rows at a time. Only the schema's special columns need more than a cast.

    Those are taken from `sources` where it has them.
    """

    def __init__(
        self,
        read: Callable[[slice], Any],
        n_rows: int,
        schema: Schema,
        narrow: bool,
        on_device: bool = False,
        sources: Mapping[int, Source] = {},
    ) -> None:
        self.read, self.n_rows, self.schema, self.on_device, self.sources = read, n_rows, schema, on_device, sources
        self.dtype = FLOAT32 if narrow else FLOAT64

    def _read(self, rows: slice) -> Any:
        block = self.read(rows)
        chunk = block.astype(self.dtype, copy=bool(self.schema.converted))
        if isinstance(chunk, np.ma.MaskedArray):
            chunk = chunk.filled(np.nan)
        if self.schema.spelling.markers:
            chunk = without_markers(chunk, self.schema.spelling.markers)
        for j in self.schema.converted:
            with naming(self.schema.names[j]):
                source, part = (self.sources[j], rows) if j in self.sources else (ArraySource(block[:, j]), slice(None))
                chunk[:, j] = column_numbers(self.schema, j, source, part)
        return chunk


class ColumnTable(Table):
    """Columns of any kinds, one source for each feature."""

    def __init__(self, sources: list[Source], n_rows: int, schema: Schema, on_device: bool = False) -> None:
        self.sources, self.n_rows, self.schema, self.on_device = sources, n_rows, schema, on_device
        narrow = all(s.narrow or c.has_levels for s, c in zip(sources, schema.columns, strict=True))
        self.dtype = FLOAT32 if narrow else FLOAT64

    def _read(self, rows: slice) -> Any:
        xp = sys.modules["cupy"] if self.on_device else np
        chunk = xp.empty((rows.stop - rows.start, len(self.sources)), self.dtype, order="F")
        for j, source in enumerate(self.sources):
            with naming(self.schema.names[j]):
                numbers = column_numbers(self.schema, j, source, rows)
            chunk[:, j] = widen(numbers) if self.on_device and self.dtype == FLOAT64 else numbers
        return chunk
