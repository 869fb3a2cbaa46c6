"""Learning a column's kind and levels from its source, and turning a source into the numbers of a known column."""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from .schema import MAX_LEVELS, Column, Kind, Level, Schema
from .sources import CodedSource, Source
from .values import as_level, as_number, kind_of

_PLURALS = {"number": "numbers", "boolean": "booleans", "datetime": "dates", "duration": "durations"}


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Puts the column's name ahead of an error about its values."""
    try:
        yield
    except (TypeError, ValueError, OverflowError) as error:
        raise (TypeError if isinstance(error, TypeError) else ValueError)(f"Column {name!r}: {error}") from error


def _order(level: Level) -> tuple[bool, Level]:
    return isinstance(level, str), level


def choose_levels(values: Iterable[Any], counts: Iterable[int]) -> tuple[Level, ...]:
    """The sorted levels of distinct values. Past MAX_LEVELS the most frequent stay, and among equals the first."""
    totals: dict[Level, int] = {}
    for level, count in zip(map(as_level, values), counts, strict=True):
        if level is not None and count:
            totals[level] = totals.get(level, 0) + count
    if math.inf in totals or -math.inf in totals:
        raise ValueError("a category cannot be infinity. Replace it with NaN or with another value.")
    levels: Iterable[Level] = totals
    if len(totals) > MAX_LEVELS:
        levels = heapq.nsmallest(MAX_LEVELS, totals, key=lambda level: (-totals[level], _order(level)))
    return tuple(sorted(levels, key=_order))


def _is_number(value: Any) -> bool:
    try:
        as_number(value)
    except (TypeError, ValueError):
        return False
    return kind_of(value) not in ("datetime", "duration")


class Tally(NamedTuple):
    """What a column's source says of it, and if it may be a category how often each value occurs."""

    kind: Kind
    declared: bool
    values: list[Any]
    counts: list[int]


def count_values(source: Source) -> tuple[Tally, Any]:
    """The tally, and each row's position among its values or -1."""
    distinct, inverse = source.factors(slice(None))
    counts = np.bincount(inverse + 1, minlength=len(distinct) + 1)[1:].tolist()
    return Tally(source.kind, source.declared, distinct, counts), inverse


def decide_column(name: str, tally: Tally, listed: bool, categorical_features: Any) -> Column:
    """A column is a category if it is listed, or if its type says so and it cannot be meant as numbers."""
    kind, declared, values, counts = tally
    if kind != "category" and not listed:
        return Column(name, kind)
    if not listed and not (declared and isinstance(categorical_features, str)):
        words = [value for value, count in zip(values, counts, strict=True) if count and not _is_number(value)]
        if not words:
            return Column(name, "number")
        if categorical_features is None or not declared:
            raise ValueError(
                f"could not convert string to float: {words[0]!r}. If the column is a category, list it in "
                "categorical_features; if that value marks a gap, replace it with NaN."
            )
    return Column(name, "category", choose_levels(values, counts))


def learn_column(name: str, source: Source, listed: bool, categorical_features: Any) -> tuple[Column, Source]:
    """The column, and the source that is quickest to read it from."""
    if source.kind != "category" and not listed:
        return Column(name, source.kind), source
    tally, inverse = count_values(source)
    column = decide_column(name, tally, listed, categorical_features)
    if column.kind == "category" and isinstance(inverse, np.ndarray):
        index = {None: math.nan} | {level: code for code, level in enumerate(column.levels)}
        codes = [index.get(as_level(value), len(column.levels)) for value in tally.values]
        source = CodedSource(np.array([*codes, math.nan]), inverse)
    return column, source


def _same_meaning(found: Kind | None, trained: Kind) -> bool:
    return found == trained or {found, trained} == {"number", "boolean"}


def _changed(trained: str, found: str) -> ValueError:
    return ValueError(f"it held {trained} in training, but now holds {found}. Convert it to what it was.")


def _code(value: Any, levels: tuple, codes: dict[Level, int]) -> float:
    level = as_level(value)
    if level is None:
        return math.nan
    code = codes.get(level)
    if code is None and levels and isinstance(levels[0], str) == isinstance(levels[-1], str) != isinstance(level, str):
        raise _changed(f"categories such as {levels[0]!r}", repr(value))
    return len(levels) if code is None else code


def _number(value: Any, kind: Kind) -> float:
    if as_level(value) is None:
        return math.nan
    if not _same_meaning(kind_of(value), kind) and not (kind == "number" and _is_number(value)):
        raise _changed(_PLURALS[kind], repr(value))
    return as_number(value)


def column_numbers(schema: Schema, feature: int, source: Source, rows: slice) -> Any:
    """Some rows of a source, as they stand in a chunk."""
    _, kind, levels = schema.columns[feature]
    if isinstance(source, CodedSource):
        return source.numbers(rows)
    if kind != "category" and source.kind != "category":
        numbers = source.numbers(rows)
        if not _same_meaning(source.kind, kind) and not np.isnan(numbers).all():
            raise _changed(_PLURALS[kind], _PLURALS[source.kind])
        return numbers
    distinct, inverse = source.factors(rows)
    if kind == "category":
        codes = schema.level_codes[feature]
        found = [codes[value] if value in codes else _code(value, levels, codes) for value in distinct]
    else:
        found = [_number(value, kind) for value in distinct]
    lookup = np.array([*found, math.nan])
    if not isinstance(inverse, np.ndarray):
        import cupy

        lookup = cupy.asarray(lookup)
    return lookup[inverse]
