"""Python values as JSON. What JSON lacks is an object {tag: arguments}; only the types listed here are ever built."""

from __future__ import annotations

import datetime as dt
import math
from collections.abc import Callable
from decimal import Decimal
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np


def _pandas() -> Any:
    try:
        import pandas
    except ImportError:
        raise ImportError("This model's labels are pandas objects. Run `pip install pandas` to load it.") from None
    return pandas


def _moment(value: dt.datetime) -> list[Any]:
    """A zone's name is its `key`, or its `zone` if it is one of pytz, as in pandas 2."""
    return [value.isoformat(), getattr(value.tzinfo, "key", getattr(value.tzinfo, "zone", None))]


def _in_zone(value: dt.datetime, zone: str | None) -> dt.datetime:
    return value if zone is None else value.astimezone(ZoneInfo(zone))


def _objects(shape: list[int], items: list[Any]) -> np.ndarray:
    return np.fromiter(items, object, len(items)).reshape(shape)


# For each "package.type": the arguments that stand for a value, and the function that makes it from them.
_TYPES: dict[str, tuple[Callable[[Any], Any], Callable[..., Any]]] = {
    "builtins.float": (lambda value: [repr(value)], float),
    "builtins.bytes": (lambda value: [value.hex()], bytes.fromhex),
    "builtins.tuple": (list, lambda *items: items),
    "builtins.dict": (lambda value: map(list, value.items()), lambda *pairs: dict(pairs)),
    "decimal.Decimal": (lambda value: [str(value)], Decimal),
    "uuid.UUID": (lambda value: [str(value)], UUID),
    "datetime.date": (lambda value: [value.isoformat()], dt.date.fromisoformat),
    "datetime.time": (lambda value: [value.isoformat()], dt.time.fromisoformat),
    "datetime.datetime": (_moment, lambda text, zone: _in_zone(dt.datetime.fromisoformat(text), zone)),
    "datetime.timedelta": (lambda value: [value.days, value.seconds, value.microseconds], dt.timedelta),
    "pandas.Timestamp": (_moment, lambda text, zone: _in_zone(_pandas().Timestamp(text), zone)),
    "pandas.Timedelta": (lambda value: [value.asm8], lambda ticks: _pandas().Timedelta(ticks)),
    "pandas.Period": (lambda value: [value.ordinal, value.freqstr], lambda n, f: _pandas().Period(ordinal=n, freq=f)),
    "pandas.Interval": (lambda value: [value.left, value.right, value.closed], lambda *ends: _pandas().Interval(*ends)),
    "scalar": (lambda value: [np.array(value)], lambda array: array[()]),
    "objects": (lambda array: [list(array.shape), list(array.flat)], _objects),
    "strings": (lambda array: [array.astype(object)], lambda array: array.astype(np.dtypes.StringDType())),
}


def _tag(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return {"O": "objects", "T": "strings"}.get(value.dtype.kind, f"NumPy {value.dtype}")
    if isinstance(value, np.generic):
        return "scalar"
    if isinstance(value, dict):
        return "builtins.dict"
    return f"{type(value).__module__.partition('.')[0]}.{type(value).__name__}"


def encode(value: Any, arrays: list[np.ndarray]) -> Any:
    """`value` as JSON data. Its plain arrays are appended to `arrays`."""
    if value is None or type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value)):
        return value
    if type(value) in (list, range):
        return [encode(item, arrays) for item in value]
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufSUmM":
        arrays.append(value if value.itemsize else value.astype(f"{value.dtype.kind}1"))
        return {"array": len(arrays) - 1}
    if (tag := _tag(value)) not in _TYPES:
        raise TypeError(
            f"A model file holds data only, and {value!r} is a {tag}. Use numbers, text or dates as labels and "
            "parameters, or pickle the model."
        )
    return {tag: encode(list(_TYPES[tag][0](value)), arrays)}


def decode(data: Any, arrays: dict[int, np.ndarray]) -> Any:
    """The value that `encode` was given. Arrays are taken out of `arrays`, so none can be used twice."""
    if type(data) is list:
        return [decode(item, arrays) for item in data]
    if type(data) is not dict:
        return data
    ((tag, arguments),) = data.items()
    if tag == "array":
        return arrays.pop(arguments)
    if type(arguments) is not list:
        raise TypeError(f"the arguments of {tag!r} are not a list")
    return _TYPES[tag][1](*decode(arguments, arrays))
