"""Single values: their kind, and the number or level that each stands for, whichever library made them."""

from __future__ import annotations

import datetime as dt
import functools
import math
from collections.abc import Collection
from decimal import Decimal
from numbers import Complex, Real
from typing import Any, Literal

import numpy as np

Kind = Literal["number", "boolean", "datetime", "duration", "category", "ordered"]
Level = str | int | float | bool

PLURALS = {"number": "numbers", "boolean": "booleans", "datetime": "dates", "duration": "times"}
TICKS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}  # in a second
EPOCH = dt.datetime(1970, 1, 1)
_KINDS: list[tuple[Any, Kind]] = [  # in this order, as bool and np.timedelta64 are also Real
    ((str, bytes), "category"),
    ((bool, np.bool_), "boolean"),
    ((dt.date, np.datetime64), "datetime"),
    ((dt.timedelta, dt.time, np.timedelta64), "duration"),
    ((Real, Decimal), "number"),
]


def changed(trained: str, found: str) -> ValueError:
    return ValueError(f"it held {trained} in training, but now holds {found}. Convert it to what it was.")


def kind_of(value: Any) -> Kind | None:
    return kind_of_type(value.__class__)


@functools.cache
def kind_of_type(cls: Any) -> Kind | None:
    """The kind of a Python type; None for those that mean missing. Intervals, UUIDs and the like are text."""
    if cls.__name__ in ("NoneType", "NAType", "NaTType", "MaskedConstant"):
        return None
    for classes, kind in _KINDS:
        if issubclass(cls, classes):
            return kind
    if issubclass(cls, Complex):
        raise TypeError("Complex data not supported")
    if issubclass(cls, Collection) or cls is object:
        raise TypeError(f"each cell of the argument must be a string, a date or a number, not a {cls.__name__}")
    return "category"


def seconds(times: np.ndarray) -> np.ndarray:
    """datetime64 or timedelta64 as float64 seconds. One instant gives one float, in whatever unit it comes."""
    unit, step = np.datetime_data(times.dtype)
    if unit not in ("ms", "us", "ns") or step != 1:
        unit = "ns" if unit in ("ms", "us", "ns", "ps", "fs", "as") else "s"
    ticks = times.astype(f"{times.dtype.kind}8[{unit}]", copy=False).view(np.int64)
    whole, part = np.divmod(ticks, TICKS[unit])
    return np.where(np.isnat(times), np.nan, whole + part / TICKS[unit])


def _scalar_seconds(value: Any) -> float:
    """The same as `seconds`, for Python's and pandas' own classes too."""
    if isinstance(value, np.generic):
        return float(seconds(np.array([value]))[0])
    if isinstance(value, dt.time):
        value = dt.datetime.combine(EPOCH, value, tzinfo=None)
    if isinstance(value, dt.datetime):
        value = value - (EPOCH if value.tzinfo is None else EPOCH.replace(tzinfo=dt.UTC))
    elif isinstance(value, dt.date):
        value = value - EPOCH.date()
    return value.days * 86400 + value.seconds + (value.microseconds * 1000 + getattr(value, "nanoseconds", 0)) / 10**9


def as_number(value: Any) -> float:
    """The value as it stands in a chunk. Not for text."""
    kind = kind_of(value)
    if kind in ("datetime", "duration"):
        return _scalar_seconds(value)
    return math.nan if kind is None else float(value)


def as_level(value: Any) -> Level | None:
    """The plain str, int, float or bool that names a value's level; None if it is missing. 1.0 is level 1."""
    if type(value) in (str, int, bool):
        return value
    if type(value) is float and value.is_integer():
        return int(value)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    kind = kind_of(value)
    if kind == "category":
        return str(value)
    if kind == "boolean":
        return bool(value)
    number = as_number(value)
    if number.is_integer():
        return int(value if kind == "number" and int(value) == value else number)  # exact beyond 2**53
    return None if math.isnan(number) else number
