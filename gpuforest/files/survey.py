"""Decides what each column holds, from all of its cells. What is mostly numbers or dates never passes for text."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..tables.schema import Kind
from .cures import date_cures, number_cures
from .options import Cure, FileError
from .scan import RawColumn, Scan, is_ticks
from .spelling import DATE, GAPS, NUMERAL, QUANTITY, READINGS, TEXT_GAPS, literal, literals

_FEW_VALUES = 10  # up to so many distinct ones, "1st" or "36 months" make a fair category
_TICKS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_NARROW = ("BOOLEAN", "FLOAT", "TINYINT", "SMALLINT", "UTINYINT", "USMALLINT")
_PLURALS = {"number": "numbers", "boolean": "true or false", "datetime": "dates", "duration": "times"}
_POINT_GROUPS = r"-?[1-9]\d{0,2}\.\d{3}"


class Field(NamedTuple):
    """How to read a column: `sql` gives values of DuckDB's `type`. Durations are given as seconds."""

    name: str
    sql: str
    kind: Kind
    type: str

    @property
    def narrow(self) -> bool:
        return self.type in _NARROW


class Tally(NamedTuple):
    """Of a column's cells that are not gaps: how many there are, and how many meet each test."""

    cells: dict[str, int]
    distinct: dict[str, int]


def unnested(columns: Sequence[RawColumn | Field], where: str) -> str:
    """A query for the columns one below the other, as their position j and value x."""
    values = ", ".join(column.sql for column in columns)
    return f"SELECT unnest(range({len(columns)})) AS j, unnest([{values}]) AS x FROM cells WHERE {where}"


def text_field(scan: Scan, column: RawColumn, kept: Collection[Any] = ()) -> Field:
    """The column as text. In a text file NA and the like are gaps, unless they are `kept`."""
    if scan.files.is_parquet:
        sql, gaps = f"{column.sql}::VARCHAR", list(scan.options.missing)
    else:
        sql, gaps = f"tidy({column.sql})", ["", *scan.options.missing, *(gap for gap in TEXT_GAPS if gap not in kept)]
    sql = f"CASE WHEN {sql} NOT IN ({literals(gaps)}) THEN {sql} END" if gaps else sql
    return Field(column.name, sql, "category", "VARCHAR")


def _parsed_field(column: RawColumn, macro: str) -> Field:
    kind = READINGS[macro]
    sql = f"{macro}({column.sql})"
    if kind != "number":
        sql = f"CASE WHEN NOT is_blank({column.sql}) THEN {macro}(tidy({column.sql})) END"
    return Field(column.name, sql, kind, {"boolean": "BOOLEAN", "datetime": "TIMESTAMPTZ"}.get(kind, "DOUBLE"))


def _stored_field(scan: Scan, column: RawColumn) -> Field:
    """A Parquet column that is not text."""
    name, sql, type_, stored = column
    if is_ticks(stored):
        ticks = _TICKS[stored.unit]
        part = f"(({sql} % {ticks} + {ticks}) % {ticks})"
        return Field(name, f"({sql} - {part}) // {ticks} + {part} / {ticks}", "duration", "DOUBLE")
    if type_.endswith(("]", ")")) and not type_.startswith(("DECIMAL", "ENUM")):
        raise FileError(f"Column {name!r} holds nested values.", Cure("To leave it out", {"drop": [name]}))
    if type_.startswith(("DATE", "TIMESTAMP")):
        return Field(name, sql, "datetime", type_)
    if type_.startswith(("TIME", "INTERVAL")):
        return Field(name, f"epoch({sql})", "duration", "DOUBLE")
    if type_ == "BOOLEAN":
        return Field(name, sql, "boolean", type_)
    if "NULL" in type_:
        return Field(name, "NULL::DOUBLE", "number", "DOUBLE")
    if re.search("INT|FLOAT|DOUBLE|DECIMAL", type_):
        if scan.options.missing:
            as_written = f"{sql}::VARCHAR::DOUBLE" if type_ == "FLOAT" else sql  # or float32 would not equal -99.9
            sql = f"CASE WHEN NOT is_marker({as_written}) THEN {sql} END"
        return Field(name, sql, "number", type_)
    return text_field(scan, column)


@dataclass
class Survey:
    """Finds how to read columns, from the rows that meet `where`."""

    scan: Scan
    where: str
    listed: Collection[str]  # columns that are meant as categories
    expected: Mapping[str, Kind | None]  # columns to convert, even in a Parquet file, and their kinds where known
    essential: Collection[str] = ()  # columns that cannot be left out

    def fields(self, columns: Sequence[RawColumn]) -> dict[str, Field]:
        fields = {c.name: _stored_field(self.scan, c) for c in columns if not self._is_spelled(c)}
        spelled = [column for column in columns if column.name not in fields]
        fields |= self._plain_numbers([c for c in spelled if self._may_parse(c)])
        others = [column for column in spelled if column.name not in fields]
        for column, tally in zip(others, self._tallies(others), strict=True):
            fields[column.name] = self._decide(column, tally)
        return fields

    def _is_spelled(self, column: RawColumn) -> bool:
        is_category = column.name in self.listed or str(column.stored).startswith("dictionary")
        return column.type == "VARCHAR" and (self._may_parse(column) or not is_category)

    def _may_parse(self, column: RawColumn) -> bool:
        """Parquet has types of its own, so its text is converted only on request."""
        return not self.scan.files.is_parquet or column.name in self.expected

    def _plain_numbers(self, columns: Sequence[RawColumn]) -> dict[str, Field]:
        """The columns that hold only numbers and gaps. Most do, and need no count of their distinct values."""
        if not columns:
            return {}
        options = self.scan.options
        may_group = not (self.scan.files.is_parquet or options.decimal or options.thousands)
        grouped = (  # 1.234 beside 567, with never another count of decimals
            f"bool_and(regexp_full_match(x, '{_POINT_GROUPS}|-?\\d{{1,3}}') OR number IS NULL) "
            "AND max(abs(number)) FILTER (NOT contains(x, '.')) >= 100 AND count(*) FILTER (contains(x, '.')) > 2"
            if may_group and self.scan.layout.separator != ","
            else "false"
        )
        found = self.scan.fetch(f"""
            SELECT j, max(abs(number)) FILTER (isfinite(number)), {grouped},
                   count(as_given_date(x)) >= greatest(count(number), 1)
            FROM (SELECT *, as_number(x) AS number FROM ({unnested(columns, self.where)}))
            GROUP BY j HAVING bool_and(CASE WHEN number IS NULL THEN is_gap(x) ELSE true END)""")
        fields = {}
        for j, largest, is_ambiguous, fits_date_format in found:
            column = columns[j]
            if fits_date_format and self.expected.get(column.name) != "number":
                continue
            if is_ambiguous:
                raise FileError(
                    f"Column {column.name!r} is ambiguous: "
                    + self._example(column, f"regexp_full_match(x, '{_POINT_GROUPS}')"),
                    Cure("If the point groups thousands", {"decimal": ",", "thousands": "."}),
                    Cure("If it is a decimal point", {"decimal": "."}),
                )
            is_code = column.name in self.listed and ((largest or 0) >= 2**53 or self._numbers_would_merge(column))
            fields[column.name] = text_field(self.scan, column) if is_code else _parsed_field(column, "as_number")
        return fields

    def _numbers_would_merge(self, column: RawColumn) -> bool:
        """Whether codes such as 007 and 7, or 250.1 and 250.10, both occur. 7.0 is only how some programs write 7."""
        return self.scan.fetch(rf"""
            SELECT count(DISTINCT regexp_replace(tidy(x), '[.,]0$', '')) > count(DISTINCT as_number(x))
            FROM (SELECT DISTINCT {column.sql} AS x FROM cells WHERE {self.where})
            WHERE NOT is_gap(x)""")[0][0]

    def _tallies(self, columns: Sequence[RawColumn]) -> list[Tally]:
        if not columns:
            return []
        tests = {macro: f"{macro}(x) IS NOT NULL" for macro in READINGS} | {
            "all": "true",
            "numeral": f"as_number(x) IS NOT NULL OR regexp_full_match(x, {literal(NUMERAL)})",
            "quantity": f"regexp_full_match(x, {literal(QUANTITY)})",
            "date": f"regexp_full_match(x, {literal(DATE)})",
            "day_matters": "as_day_first(x) <> as_month_first(x)",
        }
        counts = ", ".join(f"coalesce(sum(n) FILTER ({test}), 0), count(*) FILTER ({test})" for test in tests.values())
        found = self.scan.fetch(f"""
            WITH counted AS MATERIALIZED (  -- or the tests would be pushed down to every cell
                SELECT j, tidy(x) AS x, count(*) AS n FROM ({unnested(columns, self.where)}) GROUP BY j, x)
            SELECT j, {counts} FROM (FROM counted WHERE NOT is_gap(x)) GROUP BY j""")
        rows = {j: row for j, *row in found}
        numbers = [rows.get(j, [0] * 2 * len(tests)) for j in range(len(columns))]
        return [Tally(dict(zip(tests, n[::2], strict=True)), dict(zip(tests, n[1::2], strict=True))) for n in numbers]

    def _decide(self, column: RawColumn, tally: Tally) -> Field:
        cells, distinct = tally
        fitting = [macro for macro in READINGS if 0 < cells[macro] == cells["all"]]
        if fitting and self._may_parse(column):
            if fitting[0] == "as_day_first" and "as_month_first" in fitting and cells["day_matters"]:
                raise self._ambiguous_date(column)
            return _parsed_field(column, fitting[0])

        def mostly(test: str, least: int = 0) -> bool:
            by_values = 2 * distinct[test] > distinct["all"] and distinct[test] > _FEW_VALUES
            return by_values or (2 * cells[test] > cells["all"] and distinct[test] > least)

        least = 0 if self._may_parse(column) else _FEW_VALUES
        kind = self.expected.get(column.name)
        if mostly("as_duration", least):
            kind = kind or "duration"
        elif mostly("date", least) or mostly("as_date", least) or mostly("as_given_date", least):
            kind = kind or "datetime"
        elif mostly("numeral", least) or mostly("quantity", _FEW_VALUES):
            kind = kind or "number"
        if kind is None or column.name in self.listed:
            return text_field(self.scan, column, GAPS if column.name in self.listed else ())
        raise self._misfit(column, kind, tally)

    def _find(self, column: RawColumn, test: str) -> tuple[str, str]:
        """A cell that meets a test, and a clause that says where it is. The longest numeral shows the most marks."""
        [(row, file, cell)] = self.scan.fetch(f"""
            SELECT n, file, x
            FROM (SELECT row_number() OVER () AS n, file, tidy({column.sql}) AS x, {self.where} AS counts FROM cells)
            WHERE counts AND NOT is_gap(x) AND {test}
            ORDER BY if(regexp_full_match(x, {literal(NUMERAL)}), length(x), 0) DESC, n LIMIT 1""")
        where = f"a row of {file}" if file and len(self.scan.files.paths) > 1 else f"data row {row}"
        return cell, f"{where} has {cell[:80]!r}."

    def _example(self, column: RawColumn, test: str) -> str:
        return self._find(column, test)[1]

    def _ambiguous_date(self, column: RawColumn) -> FileError:
        cell, clause = self._find(column, "as_day_first(x) <> as_month_first(x)")
        return FileError(f"Column {column.name!r} is ambiguous: {clause}", *date_cures(cell))

    def _misfit(self, column: RawColumn, kind: Kind, tally: Tally) -> FileError:
        name = column.name
        best = max((macro for macro in READINGS if READINGS[macro] == kind), key=tally.cells.__getitem__)
        if not self._may_parse(column):
            problem = f"is stored as text, but holds mostly {_PLURALS[kind]}: {self._example(column, 'true')}"
            cures = [Cure("To convert it", {"parse": [name]})]
        else:
            cell, clause = self._find(column, f"{best}(x) IS NULL")
            holds = "should hold" if self.expected.get(name) else "holds mostly"
            problem = f"{holds} {_PLURALS[kind]}, but {clause} Correct the file, or say what is meant."
            cures = date_cures(cell) if kind == "datetime" else number_cures(cell)
            is_stray = tally.distinct["all"] - tally.distinct[best] <= _FEW_VALUES
            if is_stray and not cures and not re.fullmatch(r"[^<>\w]?\d[\d\W]*", cell):
                cures = [Cure("If that cell means no value", {"missing": [cell]})]
        if not self.expected.get(name):
            cures += [Cure("If it is a category", {"categorical_features": [name]})]
            cures += [Cure("To leave it out", {"drop": [name]})] * (name not in self.essential)
        return FileError(f"Column {name!r} {problem}", *cures)
