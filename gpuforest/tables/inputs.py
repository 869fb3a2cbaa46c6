"""Recognises what X is, and makes the table that reads it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set, Sized
from typing import Any

import narwhals as nw
import numpy as np
from scipy import sparse

from ..devices import array_module
from .columns import learn_column, naming, settle_dates
from .cudf import CudfSource, cudf_array, is_cudf
from .schema import Schema, array_schema, default_names, listed_features, plain_columns, unique_names
from .sources import Source, fits_float32, pandas_source, series_source, vector_source
from .spelling import Spelling
from .table import ArrayTable, BlockTable, ColumnTable, Table
from .values import Kind

_DLPACK_HOSTS = (1, 3)  # ordinary and pinned memory
_UNNAMED_INDEX = ("__index_level_", "__null_dask_index__")
_BLOCK_DTYPES = {
    nw.Implementation.POLARS: {"Float32", "Float64", "Int32", "Int64"},
    nw.Implementation.PYARROW: {"float", "double", "int32", "int64"},
}


class Input:
    """X with its shape and names. `kinds` is set when all columns are numbers that can be read as one block."""

    shape: tuple[int, ...]
    names: list[str] | None = None
    kinds: list[Kind] | None = None
    on_device = False

    def source(self, position: int) -> Source:
        raise NotImplementedError

    def select(self, positions: Sequence[int]) -> Any:
        """Some columns of X, as they are."""
        raise NotImplementedError

    def block_table(self, schema: Schema, positions: Sequence[int], learned: Mapping[int, Source]) -> Table | None:
        """A table that reads all columns at once, if that is possible."""
        return None

    def table(self, schema: Schema, positions: Sequence[int], learned: Mapping[int, Source] = {}) -> Table:
        """`learned` has the sources that are open already, by position."""
        if table := self.block_table(schema, positions, learned):
            return table
        sources = []
        for column, position in zip(schema.columns, positions, strict=True):
            with naming(column.name):
                sources.append(learned.get(position) or self.source(position))
                if column.kind == "datetime" and sources[-1].kind == "category":
                    settle_dates(sources[-1], schema.spelling)
        return ColumnTable(sources, self.shape[0], schema, self.on_device)


class _Array(Input):
    """A dense, masked, sparse or device array."""

    def __init__(self, array: Any) -> None:
        if array.dtype.kind == "c":
            raise ValueError("Complex data not supported. Pass the real and imaginary parts as separate columns.")
        self.is_sparse = sparse.issparse(array)
        self.array, self.shape = array.tocsr() if self.is_sparse and array.ndim == 2 else array, array.shape
        if array.dtype.kind in "biuf" and array.ndim == 2:
            self.kinds = ["boolean" if array.dtype.kind == "b" else "number"] * array.shape[1]

    def source(self, position: int) -> Source:
        return vector_source(self.array[:, [position]].toarray()[:, 0] if self.is_sparse else self.array[:, position])

    def select(self, positions: Sequence[int]) -> Any:
        return self.array[:, array_module(self.array).asarray(positions, np.intp)]

    def block_table(self, schema: Schema, positions: Sequence[int], learned: Mapping[int, Source]) -> Table | None:
        if self.kinds is None:
            return None
        on_device = not self.is_sparse and not isinstance(self.array, np.ndarray)
        return BlockTable(self._block, self.shape[0], schema, fits_float32(self.array.dtype), on_device, learned)

    def _block(self, rows: slice) -> Any:
        return self.array[rows].toarray() if self.is_sparse else self.array[rows]


class _Records(Input):
    """A structured NumPy array."""

    def __init__(self, array: np.ndarray) -> None:
        self.array, self.fields = array, list(array.dtype.names or ())
        self.names, self.shape = self.fields, (*array.shape, len(self.fields))

    def source(self, position: int) -> Source:
        return vector_source(self.array[self.fields[position]], in_frame=True)

    def select(self, positions: Sequence[int]) -> Any:
        return self.array[[self.fields[j] for j in positions]]


class _Mapping(Input):
    """A dict of columns, a list of records or one record, as JSON gives them. A key that a record lacks is missing."""

    def __init__(self, X: Any) -> None:
        if isinstance(X, Mapping) and not (X and all(map(_is_column, X.values()))):
            X = [X]
        if not isinstance(X, Mapping):
            keys = dict.fromkeys(key for record in X for key in record)
            X = {key: [record.get(key) for record in X] for key in keys}
        if len(lengths := {len(column) for column in X.values()}) > 1:
            raise ValueError(f"The columns of X have different lengths, from {min(lengths)} to {max(lengths)}.")
        self.columns, self.names = list(X.items()), _names(list(X))
        self.shape = (max(lengths, default=0), len(X))

    def source(self, position: int) -> Source:
        column = self.columns[position][1]
        if nw.dependencies.is_pandas_series(column):
            return pandas_source(column)
        if nw.dependencies.is_into_series(column):
            return series_source(nw.from_native(column, series_only=True))
        is_vector = isinstance(column, np.ndarray) and column.ndim == 1
        return vector_source(column if is_vector else np.fromiter(column, object, len(column)), in_frame=True)

    def select(self, positions: Sequence[int]) -> Any:
        return dict(self.columns[j] for j in positions)


def _is_column(value: Any) -> bool:
    is_cell = isinstance(value, (str, bytes, Mapping, Set)) or getattr(value, "ndim", None) == 0
    return isinstance(value, Sized) and not is_cell


def _names(labels: list[Any]) -> list[str] | None:
    """pandas' default labels 0, 1, ... are not names."""
    return None if labels == list(range(len(labels))) else unique_names(labels)


class _Cudf(Input):
    on_device = True

    def __init__(self, frame: Any) -> None:
        self.frame, self.shape, self.names = frame, frame.shape, _names(frame.columns.tolist())
        self.series = [series for _, series in frame.items()]

    def source(self, position: int) -> Source:
        return CudfSource(self.series[position])

    def select(self, positions: Sequence[int]) -> Any:
        return self.frame.iloc[:, list(positions)]


class _Pandas(Input):
    def __init__(self, frame: Any) -> None:
        self.frame, self.shape, self.names = frame, frame.shape, _names(frame.columns.tolist())
        self.dtypes = frame.dtypes.tolist()
        self.series: list[Any] = []
        if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in set(self.dtypes)):
            self.kinds = ["boolean" if dtype.kind == "b" else "number" for dtype in self.dtypes]

    def source(self, position: int) -> Source:
        self.series = self.series or [series for _, series in self.frame.items()]
        return pandas_source(self.series[position])

    def select(self, positions: Sequence[int]) -> Any:
        return self.frame.iloc[:, positions]

    def block_table(self, schema: Schema, positions: Sequence[int], learned: Mapping[int, Source]) -> Table | None:
        if self.kinds is None or schema.converted:
            return None
        frame = self.frame if isinstance(positions, range) else self.select(positions)
        narrow = all(map(fits_float32, {self.dtypes[j] for j in positions}))

        def read(rows: slice) -> np.ndarray:
            part = frame if rows.stop - rows.start == len(frame) else frame.iloc[rows]
            return part.to_numpy(np.float32 if narrow else np.float64)

        return BlockTable(read, len(frame), schema, narrow)


class _Frame(Input):
    """Any other frame that Narwhals reads. Plain numbers are read as one block by the library itself."""

    def __init__(self, native: Any) -> None:
        self.is_arrow = type(native).__module__ == "pyarrow.lib"
        if self.is_arrow:
            import pyarrow

            native = pyarrow.table(native)
            if (names := unique_names(native.column_names)) != native.column_names:
                native = native.rename_columns(names)
        self.frame = nw.from_native(native, eager_only=True)
        self.labels, self.shape = self.frame.columns, self.frame.shape
        self.names = unique_names(self.labels)
        self.dtypes = set(map(str, set(native.schema.types if self.is_arrow else native.dtypes)))
        if self.dtypes <= _BLOCK_DTYPES.get(self.frame.implementation, set()):
            self.kinds = ["number"] * self.shape[1]

    def source(self, position: int) -> Source:
        return series_source(self.frame.get_column(self.labels[position]))

    def select(self, positions: Sequence[int]) -> Any:
        return self.frame[:, positions].to_native()

    def block_table(self, schema: Schema, positions: Sequence[int], learned: Mapping[int, Source]) -> Table | None:
        if self.kinds is None or schema.converted:
            return None
        frame = self.frame.to_native() if isinstance(positions, range) else self.select(positions)

        def read(rows: slice) -> np.ndarray:
            return np.array([c.to_numpy() for c in frame[rows].columns]).T if self.is_arrow else frame[rows].to_numpy()

        return BlockTable(read, len(frame), schema, narrow=self.dtypes <= {"Float32", "float"})


def is_on_gpu(values: Any) -> bool:
    if is_cudf(values) or hasattr(values, "__cuda_array_interface__"):
        return True
    return hasattr(values, "__dlpack_device__") and values.__dlpack_device__()[0] not in _DLPACK_HOSTS


def as_cupy(values: Any) -> Any:
    """An array of any GPU library, without a copy. cuDF's strings, which CuPy cannot hold, come to the host."""
    import cupy

    if is_cudf(values):
        return cudf_array(values)
    return cupy.asarray(values) if hasattr(values, "__cuda_array_interface__") else cupy.from_dlpack(values)


def _as_array(X: Any) -> Any:
    """X as a NumPy, SciPy or CuPy array, without a copy where X allows."""
    if isinstance(X, np.ndarray):
        return X if isinstance(X, np.ma.MaskedArray) else np.asarray(X)
    if sparse.issparse(X):
        return X
    if is_on_gpu(X):
        return as_cupy(X)
    if hasattr(X, "__dlpack_device__"):
        return np.from_dlpack(X)
    try:
        array = np.asarray(X)
    except ValueError as error:
        raise ValueError(f"X is not a table whose rows all have the same length: {error}") from error
    # NumPy turns the numbers of a mixed list into strings.
    return np.asarray(X, dtype=object) if array.dtype.kind in "US" else array


def _is_keyed(X: Any) -> bool:
    if isinstance(X, (list, tuple)):
        return bool(X) and all(isinstance(record, Mapping) for record in X)
    return isinstance(X, Mapping) and not sparse.issparse(X)


def open_input(X: Any) -> Input:
    opened: Input
    if nw.dependencies.is_pandas_dataframe(X):
        opened = _Pandas(X)
    elif is_cudf(X) and X.ndim == 2:
        opened = _Cudf(X)
    elif _is_keyed(X):
        opened = _Mapping(X)
    elif nw.dependencies.is_into_dataframe(X) or type(X).__name__ == "RecordBatch":
        opened = _Frame(X)
    elif nw.dependencies.is_dask_dataframe(X):
        raise TypeError("X is a Dask frame. Use gpuforest.dask, whose from_local adopts a model, or X.compute().")
    elif hasattr(X, "collect_schema"):
        raise TypeError("X is a lazy frame. Call its collect() first.")
    else:
        array = _as_array(X)
        opened = _Records(array) if array.dtype.names else _Array(array)
    check_shape(opened.shape, X)
    return opened


def check_shape(shape: tuple[int, ...], X: Any) -> None:
    if len(shape) != 2:
        found = f"a {len(shape)}D array of shape {shape}" if shape else f"a {type(X).__name__}"
        raise ValueError(
            f"Expected 2D array or a data frame, got {found} instead. Reshape your data to (rows, features): use "
            "X.reshape(-1, 1) for a single feature, or X.reshape(1, -1) for a single row."
        )
    for size, what in zip(shape, ("sample", "feature"), strict=True):
        if size == 0:
            raise ValueError(f"Found array with 0 {what}(s) (shape={shape}) while a minimum of 1 is required.")


def stored_index(arrow_schema: Any) -> list[str]:
    """The columns in which pandas or Dask stored a frame's index. They are no more features than it was."""
    described = (arrow_schema.pandas_metadata or {}).get("index_columns", [])
    return [name for name in arrow_schema.names if name in described or name.startswith(_UNNAMED_INDEX)]


def _without_index(X: Any) -> Any:
    """Polars keeps no note of an index, so there only the names that were made up for one show it."""
    if nw.dependencies.is_polars_dataframe(X):
        return X.drop([name for name in X.columns if name.startswith(_UNNAMED_INDEX)])
    is_arrow = nw.dependencies.is_pyarrow_table(X) or type(X).__name__ == "RecordBatch"
    return X.drop_columns(stored_index(X.schema)) if is_arrow else X


def training_table(X: Any, categorical_features: Any = "from_dtype") -> Table:
    """The table of X, with a schema learned from it.

    `categorical_features` is "from_dtype", None, or names, indices or a mask of the columns that are categories.
    """
    if isinstance(X, Table):
        return X
    opened = open_input(_without_index(X))
    plain = array_schema(opened.shape[1], opened.kinds[0]) if isinstance(opened, _Array) and opened.kinds else None
    names = plain.names if plain else opened.names or default_names(opened.shape[1])
    listed = listed_features(categorical_features, names)
    if plain and not listed:
        return opened.table(plain, range(len(names)))
    columns = plain_columns(names, opened.kinds or ["number"] * len(names))
    learned = {}
    for j in sorted(listed) if opened.kinds else range(len(names)):
        with naming(names[j]):
            columns[j], learned[j] = learn_column(names[j], opened.source(j), j in listed, categorical_features)
    of_dates = [source.spelling for source in learned.values() if source.spelling]
    schema = Schema.learned(columns, opened.names is not None, Spelling(), of_dates)
    return opened.table(schema, range(len(names)), learned)


def _as_probe(zeros: np.ndarray, schema: Schema) -> np.ndarray:
    """Other libraries test a model with one row of zeros. In a column that cannot hold 0, that is a gap."""
    row = zeros.astype(np.float64)
    for j in schema.converted:
        if not schema.columns[j].has_levels or schema.codebooks[j].n_texts:
            row[0, j] = 0 if "0" in schema.columns[j].levels else np.nan
    return row


def prediction_table(X: Any, schema: Schema, estimator_name: str) -> Table:
    """The table of X under a training schema: columns by name when both sides have names, and levels by value."""
    if type(X) is np.ndarray and X.dtype.kind in "biuf" and X.shape[1:] == (len(schema.columns),) and len(X):
        if not schema.converted and not schema.missing:
            return ArrayTable(X, schema)
        X = _as_probe(X, schema) if len(X) == 1 and not X.any() else X
    if isinstance(X, Table):
        if X.schema is not schema and X.schema != schema:
            raise ValueError(
                f"This table was read with other columns or levels than {estimator_name} has. Open the files with "
                "gpuforest.files.prediction_data(path, model.schema_); for warm_start, pass a data frame."
            )
        return X
    opened = open_input(X)
    return opened.table(schema, schema.locate(opened.names, opened.shape[1], estimator_name))
