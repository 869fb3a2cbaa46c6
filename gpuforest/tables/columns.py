"""Learning a column's kind and levels from its source, and turning a source into the numbers of a known column."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from ..devices import array_module, sum_by, to_host
from .census import Census
from .levels import MAX_LEVELS, count_levels, sort_levels
from .schema import Column, Schema, codebook, listed_features
from .sources import ConvertedSource, Source
from .spelling import Spelling
from .values import PLURALS, Kind, changed

_PLAIN = Spelling()


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Puts the column's name ahead of an error about its values."""
    try:
        yield
    except (TypeError, ValueError, OverflowError) as error:
        raise (TypeError if isinstance(error, TypeError) else ValueError)(f"Column {name!r}: {error}") from error


class Tally(NamedTuple):
    """What a column's source says of it, and if it may be a category how often each value occurs."""

    kind: Kind
    declared: bool
    values: list[Any]
    counts: list[int]
    categorical: bool = False
    order: tuple = ()

    def census(self) -> Census:
        """A categorical type may stand for numbers, but is not searched for dates or booleans."""
        if self.kind != "category":
            return Census(_PLAIN)
        present = [value for value, count in zip(self.values, self.counts, strict=True) if count]
        return Census(_PLAIN, present, ["number"]) if self.categorical else Census(_PLAIN, present)


def count_values(source: Source) -> tuple[Tally, Any]:
    """The tally, and each row's position among its values or -1."""
    distinct, inverse = source.factors(slice(None))
    counts = to_host(sum_by(inverse + 1, len(distinct) + 1))[1:].astype(np.int64).tolist()
    return Tally(source.kind, source.declared, distinct, counts, source.categorical, source.order()), inverse


def decide_column(
    name: str, tally: Tally, listed: bool, categorical_features: Any, census: Census | None = None
) -> Column:
    """The one rule for what a column is, in an array, a frame or a file.

    It is a category if it is listed or of a categorical type. Other text is the kind that all of its cells spell, and
    otherwise a category, unless it is mostly numbers or dates.
    """
    if tally.kind != "category" and not listed:
        return Column(name, tally.kind)
    census, by_type = census or tally.census(), isinstance(categorical_features, str)
    takes_words = categorical_features is not None and tally.declared
    if not listed and not (tally.categorical and by_type):
        if census.kind or not (census.has_values or takes_words):
            return Column(name, census.kind or "number")
        if not takes_words:
            raise ValueError(
                f"could not convert string to float: {census.misfits['number']!r}. If the column is a category, list "
                "it in categorical_features; if that value marks a gap, replace it with NaN."
            )
    if not listed and 0 < len(tally.order) <= MAX_LEVELS:
        return Column(name, "ordered", tally.order)
    totals = count_levels(tally.values, tally.counts, as_written=listed or tally.categorical)
    if not listed and not tally.categorical:
        census.refuse_near_miss(totals)
    return Column(name, "category", sort_levels(totals))


def learn_column(name: str, source: Source, listed: bool, categorical_features: Any) -> tuple[Column, Source]:
    """The column, and the source that is quickest to read it from."""
    if source.kind != "category" and not listed:
        return Column(name, source.kind), source
    tally, inverse = count_values(source)
    census = Census(_PLAIN) if listed else tally.census()
    column = decide_column(name, tally, listed, categorical_features, census)
    spelling = census.settled() if column.kind == "datetime" else _PLAIN
    used = [value if count else None for value, count in zip(tally.values, tally.counts, strict=True)]
    if column.has_levels:
        numbers = codebook(column, spelling).codes(used)
    else:
        numbers = [_number(value, column.kind, spelling) for value in used]
    return column, ConvertedSource(numbers, inverse, spelling)


def learn_schema(names: list[str], named: bool, tallies: Sequence[Tally], categorical_features: Any) -> Schema:
    """The schema of a table that was tallied in parts."""
    columns, spellings, listed = [], [], listed_features(categorical_features, names)
    for j, (name, tally) in enumerate(zip(names, tallies, strict=True)):
        with naming(name):
            columns.append(decide_column(name, tally, j in listed, categorical_features, census := tally.census()))
            spellings += [census.settled()] if columns[-1].kind == "datetime" else []
    return Schema.learned(columns, named, _PLAIN, spellings)


def settle_dates(source: Source, spelling: Spelling) -> None:
    """Dates that are held as text show their order of day and month as a whole column, not chunk by chunk."""
    census = Census(spelling)
    census.add_dates(source.factors(slice(None))[0])
    source.spelling = census.settled()


def _number(value: Any, kind: Kind, spelling: Spelling) -> float:
    number = spelling.read(value, kind)
    if number is None and kind in ("number", "boolean"):
        number = spelling.read(value, "boolean" if kind == "number" else "number")
    if number is None:
        raise changed(PLURALS[kind], repr(value))
    return number


def without_markers(numbers: Any, markers: Sequence[float]) -> Any:
    """NaN for each number that means no value, also where a float32 has rounded it."""
    with np.errstate(over="ignore"):
        rounded = [float(np.float32(marker)) for marker in markers]
    for marker in {*markers, *rounded}:
        numbers = array_module(numbers).where(numbers == marker, math.nan, numbers)
    return numbers


def column_numbers(schema: Schema, feature: int, source: Source, rows: slice) -> Any:
    """Some rows of a source, as they stand in a chunk."""
    column, spelling = schema.columns[feature], source.spelling or schema.spelling
    if isinstance(source, ConvertedSource):
        return source.numbers(rows)
    if not column.has_levels and source.kind != "category":
        numbers = source.numbers(rows)
        is_same = source.kind == column.kind or {source.kind, column.kind} == {"number", "boolean"}
        if not is_same and not np.isnan(numbers).all():
            raise changed(PLURALS[column.kind], PLURALS[source.kind])
    else:
        distinct, inverse = source.factors(rows)
        if column.has_levels:
            found = schema.codebooks[feature].codes(distinct)
        else:
            found = [_number(value, column.kind, spelling) for value in distinct]
        numbers = array_module(inverse).asarray([math.nan, *found], np.float64)[inverse + 1]
    return without_markers(numbers, spelling.markers) if spelling.markers and column.kind == "number" else numbers
