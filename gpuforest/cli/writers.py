"""Writes Arrow tables, one after another, as one CSV, TSV or Parquet file."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from ..files.paths import COMPRESSIONS
from ..storage import atomic_write
from ..tables.sources import is_text, stored_kind
from ..tables.values import as_level

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_FORMULA = r"(?s)^([\t\r\n]|[\s\pZ]*[=+\-@\x{ff1d}\x{ff0b}\x{ff0d}\x{ff20}])."  # a spreadsheet may trim spaces first
_NUMBER = r"^ *[-+]?[0-9.]+([eE][-+]?[0-9]+)? *$"


def output_format(path: Path) -> tuple[str | None, str | None]:
    """The separator, which is None for Parquet, and the compression that a path's ending asks for."""
    compression = COMPRESSIONS.get(path.suffix.lower())
    suffix = (path.with_suffix("") if compression else path).suffix.lower()
    if suffix not in _SEPARATORS and (suffix != ".parquet" or compression):
        raise ValueError(f"The output {path} must end in .csv, .tsv or .parquet. Text may add .gz or .zst.")
    return _SEPARATORS.get(suffix), compression


def _without_formulas(table: Any) -> Any:
    """Puts an apostrophe ahead of text that a spreadsheet would run."""
    import pyarrow as pa
    import pyarrow.compute as pc

    def defused(column: Any) -> Any:
        if stored_kind(column.type) != "category":
            return column
        if not is_text(column.type):  # bytes and UUIDs are written as the text that names their level
            column = pa.array([as_level(cell) for cell in column.to_pylist()], pa.string())
        column = column.cast(pa.string())
        is_formula = pc.and_not(pc.match_substring_regex(column, _FORMULA), pc.match_substring_regex(column, _NUMBER))
        return pc.if_else(is_formula, pc.binary_join_element_wise("'", column, ""), column)

    names = defused(pa.array(table.column_names, pa.string())).to_pylist()
    return pa.table([defused(column) for column in table.columns], names=names)


def _write_text(tables: Iterator[Any], file: IO[bytes], separator: str, compression: str | None) -> None:
    """Each table is compressed by itself; both formats allow such parts to follow one another."""
    import pyarrow as pa
    from pyarrow import csv

    for number, table in enumerate(tables):
        sink = pa.BufferOutputStream()
        csv.write_csv(_without_formulas(table), sink, csv.WriteOptions(include_header=not number, delimiter=separator))
        file.write(pa.compress(sink.getvalue(), compression) if compression else sink.getvalue())


def _write_parquet(tables: Iterator[Any], file: IO[bytes]) -> None:
    from pyarrow import parquet

    first = next(tables)
    with parquet.ParquetWriter(file, first.schema) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table)


def write_tables(tables: Iterator[Any], path: Path) -> None:
    """An earlier file at `path` stays whole until the last table is written."""
    separator, compression = output_format(path)
    with atomic_write(path) as file:
        if separator:
            _write_text(tables, file, separator, compression)
        else:
            _write_parquet(tables, file)
