"""One input column, read a range of rows at a time: from an array, from Python objects, or from a frame."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import narwhals as nw
import numpy as np

from ..devices import array_module
from .levels import merge_orders
from .spelling import Spelling
from .values import Kind, as_level, as_number, kind_of, kind_of_type, seconds

Factors = tuple[list, Any]  # distinct values, and each row's position among them or -1 for missing
_ARRAY_KINDS: dict[str, Kind] = {
    **dict.fromkeys("iuf", "number"),
    "b": "boolean",
    "M": "datetime",
    "m": "duration",
}
_FEW_ROWS = 200  # up to here a Python loop is quicker than a call into a frame library
_COUNTED_NUMBERS = 1 << 16
_NARROW = (nw.Boolean, nw.Int8, nw.Int16, nw.UInt8, nw.UInt16, nw.Float32)


def fits_float32(dtype: np.dtype) -> bool:
    return dtype.kind in "biuf" and dtype.itemsize <= (4 if dtype.kind == "f" else 2)


def factorize(values: list) -> Factors:
    positions = {value: i for i, value in enumerate(dict.fromkeys(values))}
    return list(positions), np.fromiter(map(positions.__getitem__, values), np.intp, len(values))


def distinct_numbers(values: Any) -> tuple[Any, Any]:
    """As `unique` with `return_inverse`. Small whole numbers on the host are counted, which is much faster."""
    if type(values) is np.ndarray and values.dtype.kind in "biuf" and len(values) > _FEW_ROWS:
        values = np.ascontiguousarray(values)
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
        if low >= 0 and float(high) < _COUNTED_NUMBERS:
            gap, is_gap = int(high) + 1, values != values
            numbers = np.where(is_gap, gap, values.astype(np.float64, copy=False)) if is_gap.any() else values
            if ((whole := numbers.astype(np.intp, copy=False)) == numbers).all():
                is_found = np.bincount(whole) > 0
                found = np.flatnonzero(is_found)
                return np.where(found == gap, np.nan, found).astype(values.dtype), (np.cumsum(is_found) - 1)[whole]
    return np.unique(values, return_inverse=True)


class Source:
    """A column. Its kind is "category" if it holds text, whatever that may spell."""

    kind: Kind
    declared = False  # it is text or categories of a frame, where words need not be listed as a category
    categorical = False  # its type marks it as a category
    narrow = False  # float32 holds it
    spelling: Spelling | None = None  # of its text, where that is not the schema's

    def order(self) -> tuple:
        """The levels that an ordered categorical type declares."""
        return ()

    def numbers(self, rows: slice) -> Any:
        """The rows as numbers, with NaN for missing. Not for a category."""
        raise NotImplementedError

    def factors(self, rows: slice) -> Factors:
        distinct, inverse = distinct_numbers(self.numbers(rows))
        return distinct.tolist(), inverse


class ArraySource(Source):
    """A NumPy or CuPy vector of numbers or times."""

    def __init__(self, values: Any) -> None:
        self.values, self.kind, self.narrow = values, _ARRAY_KINDS[values.dtype.kind], fits_float32(values.dtype)

    def numbers(self, rows: slice) -> Any:
        values = self.values[rows]
        if isinstance(values, np.ma.MaskedArray):
            return np.where(values.mask, np.nan, ArraySource(values.data).numbers(slice(None)))
        return seconds(values) if values.dtype.kind in "mM" else values


class ConvertedSource(Source):
    """A column of the training table, as it stands in a chunk: learning what it is has already read every cell."""

    kind = "number"

    def __init__(self, numbers: list[float], inverse: Any, spelling: Spelling) -> None:
        self.lookup, self.spelling = array_module(inverse).asarray([np.nan, *numbers], np.float64), spelling
        self.positions = (inverse + 1).astype(np.uint16 if len(numbers) < 2**16 else np.uint32)

    def numbers(self, rows: slice) -> Any:
        return self.lookup[self.positions[rows]]


class ObjectSource(Source):
    """A vector of Python objects or strings, whose kind is that of its values. In a frame, text is a category."""

    def __init__(self, values: np.ndarray, in_frame: bool) -> None:
        self.values = values
        cells = values.tolist()
        types = set(map(type, cells))
        kinds = set(map(kind_of_type, types)) - {None}
        if len(kinds) > 1:  # NaN also marks the gaps among text, booleans and dates
            kinds = {kind_of(cell) for cell in cells if not isinstance(cell, float) or cell == cell} - {None}
        self.plain = types <= {int, float, bool, type(None)} and not np.ma.isMaskedArray(values)
        self.declared = in_frame and "category" in kinds
        if len(kinds) == 1:
            self.kind = kinds.pop() or "number"
        else:
            self.kind = "number" if kinds <= {"number", "boolean"} else "category"

    def numbers(self, rows: slice) -> np.ndarray:
        if self.plain:
            return self.values[rows].astype(np.float64)
        return np.array([as_number(value) for value in self.values[rows].tolist()], np.float64)

    def factors(self, rows: slice) -> Factors:
        return factorize(self.values[rows].tolist())


def vector_source(values: Any, in_frame: bool = False) -> Source:
    """The source for a 1-D array of any dtype."""
    return ArraySource(values) if values.dtype.kind in _ARRAY_KINDS else ObjectSource(values, in_frame)


def _as_order(categories: Iterable[Any]) -> tuple:
    return tuple(dict.fromkeys(level for level in map(as_level, categories) if level is not None))


class PandasSource(Source):
    """A pandas extension array. It is read directly, as Narwhals knows only those that other libraries have too."""

    def __init__(self, values: Any, kind: Kind) -> None:
        self.values, self.kind, self.declared = values, kind, kind == "category"
        self.narrow = fits_float32(getattr(values.dtype, "numpy_dtype", np.dtype(object)))
        self.categorical = values.dtype.name == "category"

    def order(self) -> tuple:
        return _as_order(self.values.categories.tolist()) if self.categorical and self.values.ordered else ()

    def numbers(self, rows: slice) -> np.ndarray:
        return self.values[rows].to_numpy(np.float64, na_value=np.nan)

    def factors(self, rows: slice) -> Factors:
        values = self.values[rows]
        if len(values) <= _FEW_ROWS:
            return factorize([values[i] for i in range(len(values))])
        inverse, distinct = values.factorize()
        return distinct.tolist(), inverse


class SeriesSource(Source):
    """A Polars or Arrow column."""

    def __init__(self, series: nw.Series, dtype: Any, kind: Kind) -> None:
        self.series, self.dtype, self.kind = series, dtype, kind
        self.declared, self.narrow = kind == "category", isinstance(dtype, _NARROW)
        self.categorical = isinstance(dtype, (nw.Categorical, nw.Enum))

    def order(self) -> tuple:
        if isinstance(self.dtype, nw.Enum):
            return _as_order(self.dtype.categories)
        native = self.series.to_native()
        if not (self.categorical and self.series.implementation.is_pyarrow() and native.type.ordered):
            return ()
        return merge_orders(_as_order(chunk.dictionary.to_pylist()) for chunk in native.chunks)

    def _part(self, rows: slice) -> nw.Series:
        return self.series if not rows.start and (rows.stop or np.inf) >= len(self.series) else self.series[rows]

    def numbers(self, rows: slice) -> np.ndarray:
        part = self._part(rows)
        if self.kind in ("datetime", "duration"):
            return seconds(part.to_numpy())
        if self.dtype == nw.Decimal:  # a direct cast is not always the nearest float
            part = part.cast(nw.String)
        if isinstance(self.dtype, (nw.Decimal, nw.Boolean, nw.Int128, nw.UInt128)):
            part = part.cast(nw.Float64)
        return part.to_numpy()

    def factors(self, rows: slice) -> Factors:
        if self.kind != "category" and not self.dtype.is_integer() and self.kind != "boolean":
            return super().factors(rows)
        part = self._part(rows)
        if len(part) <= _FEW_ROWS:
            return factorize(part.to_list())
        if part.implementation.is_pyarrow():
            return _arrow_factors(part.to_native())
        if self.categorical:
            part = part.cast(nw.String)
        distinct = part.unique().to_list()
        return distinct, part.replace_strict(distinct, range(len(distinct)), return_dtype=nw.Int32).to_numpy()


def _arrow_factors(column: Any) -> Factors:
    """Keeps the values of a dictionary column, which need not be strings."""
    encoded = column.dictionary_encode().unify_dictionaries().combine_chunks()
    return encoded.dictionary.to_pylist(), encoded.indices.cast("int64").fill_null(-1).to_numpy()


def series_source(series: nw.Series) -> Source:
    """The source for a column that Narwhals wraps."""
    dtype = series.dtype
    if dtype.is_numeric():
        return SeriesSource(series, dtype, "number")
    if isinstance(dtype, (nw.String, nw.Categorical, nw.Enum)):
        return SeriesSource(series, dtype, "category")
    if isinstance(dtype, (nw.Datetime, nw.Date)):
        return SeriesSource(series, dtype, "datetime")
    if isinstance(dtype, (nw.Boolean, nw.Duration)):
        return SeriesSource(series, dtype, "boolean" if dtype == nw.Boolean else "duration")
    return ObjectSource(np.fromiter(series.to_list(), object, len(series)), in_frame=True)


def is_text(arrow_type: Any) -> bool:
    return str(arrow_type) in ("string", "large_string")


def value_type(arrow_type: Any) -> Any:
    """The Arrow type of a column's values, without their encoding."""
    import pyarrow

    type_ = arrow_type.value_type if pyarrow.types.is_dictionary(arrow_type) else arrow_type
    type_ = type_ if type_ == pyarrow.uuid() else getattr(type_, "storage_type", type_)
    return pyarrow.large_string() if str(type_) == "string_view" else type_


def stored_kind(arrow_type: Any) -> Kind:
    """The kind that `arrow_source` finds in a column of that type."""
    name = str(arrow_type)
    if name.startswith(("int", "uint", "halffloat", "float", "double", "decimal", "null")):
        return "number"
    if name.startswith(("date", "timestamp")):
        return "datetime"
    return "duration" if name.startswith(("duration", "time")) else "boolean" if name == "bool" else "category"


def arrow_source(column: Any) -> Source:
    """The source for an Arrow array, chunked or not."""
    import pyarrow

    chunked = column if isinstance(column, pyarrow.ChunkedArray) else pyarrow.chunked_array([column])
    return series_source(nw.from_native(chunked, series_only=True))


def pandas_source(series: Any) -> Source:
    """The source for a pandas column."""
    dtype = series.dtype
    if isinstance(dtype, np.dtype):
        return vector_source(series.to_numpy(), in_frame=True)
    if hasattr(dtype, "pyarrow_dtype"):
        return arrow_source(series.array.__arrow_array__())
    if dtype.name.startswith("period"):
        return ArraySource(series.array.to_timestamp().to_numpy())
    if dtype.name.startswith("datetime64"):
        return ArraySource(series.array.tz_convert(None).to_numpy())
    return PandasSource(series.array, _ARRAY_KINDS[dtype.kind] if dtype.kind in "biuf" else "category")
