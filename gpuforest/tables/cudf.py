"""The columns of a cuDF frame. Their rows stay on the GPU; only distinct values, such as a category's, leave it."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from ..devices import array_module
from .sources import Factors, ObjectSource, Source, pandas_source
from .values import TICKS


def is_cudf(values: Any) -> bool:
    """Whether it is a cuDF frame or series. The proxies of `cudf.pandas` are not."""
    cudf = sys.modules.get("cudf")
    return cudf is not None and isinstance(values, (cudf.DataFrame, cudf.Series))


class CudfSource(Source):
    """A cuDF series. What it is follows from an empty pandas series of its type, so that the two cannot disagree."""

    def __init__(self, series: Any) -> None:
        self.series, self.like = series, pandas_source(series.iloc[:0].to_pandas())
        self.categorical, self.is_plain = self.like.categorical, series.dtype.kind in "biufMm"
        if not self.is_plain:  # strings, categories, decimals and intervals
            self.distinct, self.inverse = self._factorize(series)
        if not self.is_plain and not self.categorical and self.distinct:
            self.like = ObjectSource(np.fromiter(self.distinct, object, len(self.distinct)), in_frame=True)
        self.kind, self.declared, self.narrow = self.like.kind, self.like.declared, self.like.narrow

    def _factorize(self, series: Any) -> Factors:
        if self.categorical:
            codes = series.cat.codes.astype("int32").fillna(-1).values
            return series.cat.categories.to_pandas().tolist(), codes
        inverse, distinct = series.factorize()
        return distinct.to_pandas().tolist(), inverse

    def order(self) -> tuple:
        return self.like.order()

    def numbers(self, rows: slice) -> Any:
        if not self.is_plain:
            known = self.like.numbers(slice(None)) if self.distinct else []
            return array_module(self.inverse).asarray([np.nan, *known], np.float64)[self.inverse[rows] + 1]
        part = self.series.iloc[rows]
        if self.kind in ("number", "boolean"):  # `values` gives NaN for a null, but only for NumPy's numbers
            return (part.astype("float32" if self.narrow else "float64") if part.null_count else part).values
        ticks = part.astype("int64").fillna(0).values  # since 1970 in UTC, whatever the zone
        dtype = getattr(part.dtype, "pyarrow_dtype", part.dtype)
        per_second = TICKS[np.datetime_data(dtype)[0] if isinstance(dtype, np.dtype) else dtype.unit]
        return array_module(ticks).where(
            part.isna().values, np.nan, ticks // per_second + ticks % per_second / per_second
        )

    def factors(self, rows: slice) -> Factors:
        if not self.is_plain:
            return self.distinct, self.inverse[rows]
        return self._factorize(self.series.iloc[rows]) if self.series.dtype.kind in "biu" else super().factors(rows)


def cudf_array(values: Any) -> Any:
    """Targets or weights from cuDF. Labels that CuPy cannot hold, such as strings, come as a NumPy array."""
    import cupy

    if values.ndim == 2:
        columns = [cudf_array(series) for _, series in values.items()]
        if all(isinstance(column, cupy.ndarray) for column in columns):
            return cupy.stack(columns, axis=1)
        return values.to_pandas().to_numpy()
    if values.dtype.kind in "biuf" and not values.null_count:
        return values.values
    return np.asarray(values.to_pandas())
