"""The little of cuDF that gpuforest calls, as the source of cuDF 26.10 has it, on top of pandas and CuPy.

It has no other attribute, refuses what cuDF refuses, and notes the length of all that is copied to the host.
"""

import cupy
import numpy as np
import pandas as pd

to_host = []


class _Rows:
    def __init__(self, owner):
        self._owner = owner

    def __getitem__(self, key):
        assert isinstance(key, slice) or (key[0] == slice(None) and type(key[1]) is list), key
        return type(self._owner)(self._owner._data.iloc[key])


class _OnDevice:
    def __init__(self, data):
        self._data = data

    def __len__(self):
        return len(self._data)

    def to_pandas(self):
        to_host.append(len(self))
        return self._data.copy()

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a host NumPy array via __array__ is not allowed")


class Index(_OnDevice):
    nlevels = 1

    def equals(self, other):
        return isinstance(other, Index) and self._data.equals(other._data)

    def isin(self, other):
        return cupy.asarray(self._data.isin(other._data))


class _Indexed(_OnDevice):
    index = property(lambda self: Index(self._data.index))
    iloc = property(_Rows)
    shape = property(lambda self: self._data.shape)
    ndim = property(lambda self: self._data.ndim)


class _Categorical:
    def __init__(self, series):
        self.categories = Index(series._data.cat.categories)
        self.codes = Series(series._data.cat.codes, series._nulls)  # null, where pandas has -1


class Series(_Indexed):
    """`nulls` serves types that pandas cannot give a null, such as int64."""

    def __init__(self, data, nulls=None):
        self._data = data
        self._nulls = data.isna().to_numpy() if nulls is None else nulls

    dtype = property(lambda self: self._data.dtype)
    null_count = property(lambda self: int(self._nulls.sum()))
    cat = property(_Categorical)

    @property
    def values(self):
        if self.dtype.kind not in "biuf":
            raise NotImplementedError(f"CuPy does not support {self.dtype}")
        if not self.null_count:
            return cupy.asarray(self._data.to_numpy(getattr(self.dtype, "numpy_dtype", self.dtype)))
        if self.dtype.kind == "b" or not isinstance(self.dtype, np.dtype):
            raise ValueError(f"cannot convert to a '{self.dtype}' array with missing values")
        return cupy.asarray(np.where(self._nulls, np.nan, self._data.to_numpy()))

    def astype(self, dtype):
        if self.dtype.kind in "mM":
            assert dtype == "int64", "cuDF casts times to floats only outside its pandas-compatible mode"
            return Series(pd.Series(self._data.array.asi8), self._nulls)
        return Series(pd.Series(self._data.to_numpy(dtype, na_value=77)), self._nulls)

    def fillna(self, value):
        return Series(self._data.mask(self._nulls, value))

    def isna(self):
        return Series(pd.Series(self._nulls))

    def factorize(self):
        inverse, distinct = self._data.factorize()
        return cupy.asarray(inverse), Index(distinct)


class DataFrame(_Indexed):
    columns = property(lambda self: self._data.columns)

    def items(self):
        return ((name, Series(series)) for name, series in self._data.items())
