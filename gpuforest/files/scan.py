"""A DuckDB view, `cells`, of all rows of the files in order. Its columns are c0, c1, ... and `file`."""

from __future__ import annotations

import glob
import itertools
import os
import re
import tempfile
import uuid
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from ..tables.schema import unique_names
from .layout import SPACED_CELL, Layout, encoding_error, find_layout
from .options import FileError, ReadOptions
from .paths import COMPRESSIONS, find_files
from .spelling import literal, literals, macros

_MAX_THREADS = 4  # each holds a part of a file in memory
_OWN_MESSAGE = "gpuforest: "
_TOTAL = "(?i) *((grand )?totals?|sum):? *"


class RawColumn(NamedTuple):
    name: str
    sql: str
    type: str  # DuckDB's
    stored: Any = None  # the Arrow type in a Parquet file; None for text files and folder names


def is_ticks(stored: Any) -> bool:
    """Whether an Arrow type is a duration, of which DuckDB sees only the ticks."""
    return str(stored).startswith("duration")


def _connect() -> Any:
    try:
        import duckdb
        import pyarrow  # noqa: F401
    except ImportError as error:
        raise ImportError("Reading files needs DuckDB and PyArrow: pip install duckdb pyarrow") from error
    settings: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "enable_external_file_cache": False,  # it would keep the files in memory
        "temp_directory": os.path.join(tempfile.gettempdir(), f"gpuforest-{uuid.uuid4().hex}"),  # made on demand
        "threads": min(os.cpu_count() or 1, _MAX_THREADS),
    }
    connection = duckdb.connect(config=settings)
    connection.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false")
    # Reading ahead holds whole row groups, which doubles the memory and gains nothing on a local disk.
    connection.execute("SET GLOBAL disable_parquet_prefetching = true; SET GLOBAL read_ahead_depth = 0")
    return connection


@contextmanager
def _interruptible(connection: Any) -> Iterator[Callable[[Callable[[], Any]], Any]]:
    """Yields a function that runs work in another thread, as a thread that is inside DuckDB may miss Ctrl-C."""
    with ThreadPoolExecutor(1) as pool:
        try:
            yield lambda work: pool.submit(work).result()
        except KeyboardInterrupt:
            connection.interrupt()
            raise


def _path_list(paths: Sequence[Path]) -> str:
    return f"[{literals(glob.escape(str(path)) for path in paths)}]"


def _repeats_header(layout: Layout) -> str:
    """SQL for whether a row is the header again, as in files that were joined end to end."""
    named = list(enumerate(layout.names))[layout.has_row_labels :]
    if not layout.has_header or len(named) < 2 or not any(name[0].isalpha() for _, name in named):
        return "false"
    cells, names = ", ".join(f"r{j}" for j, _ in named), literals(name for _, name in named)
    return f"if(r{named[-1][0]} = {literal(named[-1][1])}, [{cells}] = [{names}], false)"


def _check_same_columns(paths: Sequence[Path], names: Sequence[Collection[str]]) -> None:
    for path, found in zip(paths, names, strict=True):
        if differing := set(found) ^ set(names[0]):
            raise FileError(
                f"{paths[0]} and {path} have different columns: only one has {min(differing)!r}. "
                "Pick the files of one table with a glob."
            )


def _check_same_durations(paths: Sequence[Path], schemas: Sequence[Any]) -> None:
    found = [{(f.name, str(f.type)) for f in schema if is_ticks(f.type)} for schema in schemas]
    for path, durations in zip(paths, found, strict=True):
        if differing := durations ^ found[0]:
            name, type_ = min(differing)
            raise FileError(f"Column {name!r} is {type_} in only one of {paths[0]} and {path}. Save it in one unit.")


class Scan:
    """Open files. `known_names` are the columns that the caller will ask for."""

    def __init__(self, location: str | os.PathLike, options: ReadOptions, known_names: Collection[str]) -> None:
        self.location, self.options, self.files = os.fspath(location), options, find_files(location)
        self.connection = _connect()
        self.has_header = True
        self.row_labels: list[str] = []  # the index that a data frame wrote beside its columns
        with self._errors():
            self.connection.execute(macros(options))
            self.columns = self._open_parquet() if self.files.is_parquet else self._open_text(known_names)
        self.by_name = {column.name: column for column in self.columns}
        self._by_folded_name: dict[str, list[RawColumn]] = {}
        for column in self.columns:
            self._by_folded_name.setdefault(column.name.strip().casefold(), []).append(column)

    def find(self, name: str) -> RawColumn:
        """The column of that name, in another letter case if there is only one such."""
        similar = self._by_folded_name.get(str(name).strip().casefold(), [])
        if name in self.by_name or len(similar) == 1:
            return self.by_name.get(name) or similar[0]
        names = list(self.by_name)
        shown = ", ".join(map(repr, names[:30])) + (f", ..., {names[-1]!r}" if len(names) > 30 else "")
        found = "Its columns are" if self.has_header else "It has no header, so its columns are called"
        raise FileError(f"{self.location} has no column {name!r}. {found} {shown}.")

    def fetch(self, sql: str) -> list[tuple]:
        with self._errors(), _interruptible(self.connection) as run:
            return run(lambda: self.connection.execute(sql).fetchall())

    def batches(self, sql: str, n_rows: int) -> Iterator[Any]:
        """A query's result as Arrow batches. Each call has its own cursor, so that passes may overlap."""
        with self._errors(), self.connection.cursor() as cursor, _interruptible(cursor) as run:
            reader = run(lambda: cursor.sql(sql).to_arrow_reader(n_rows))
            while (batch := run(lambda: next(reader, None))) is not None:
                yield batch

    def count_rows(self, used: str) -> int:
        """Counts all rows, and checks the last of each text file. Totals matter only in a row that is `used`."""
        if self.files.is_parquet:
            return self.fetch("SELECT count(*) FROM cells")[0][0]
        n_separators = len(self.layout.names) - 1
        ends = self.fetch(f"""
            SELECT count(*), file, count(*) FILTER (regexp_full_match(c0, '{_TOTAL}')),
                   last(c0), last(c{n_separators}), last({used})
            FROM cells GROUP BY file""")
        for n_rows, file, n_totals, first_cell, last_cell, is_used in ends:
            if is_used and n_rows > 1 and n_totals == 1 and re.fullmatch(_TOTAL, first_cell):
                raise FileError(
                    f"The last row of {file} starts with {first_cell!r}. Delete it, or move it if it is data."
                )
            start, *swallowed = last_cell.strip().splitlines() or [""]
            if swallowed and all(line.count(self.layout.separator) >= n_separators for line in swallowed if line):
                raise FileError(f"{file} has a quote that is never closed, ahead of {start[:80]!r}.")
        return sum(n_rows for n_rows, *_ in ends)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        import duckdb
        import pyarrow

        try:
            yield
        except (duckdb.Error, pyarrow.ArrowException, OSError) as error:
            message = str(error)
            if _OWN_MESSAGE in message:
                raise FileError(message.partition(_OWN_MESSAGE)[2]) from error
            if re.search("Invalid unicode|is not [-a-z0-9]+ encoded", message):
                raise encoding_error(self.location, self.options.encoding) from error
            cause = message.partition("\n\n")[0].partition("Possible")[0].strip()[:500]
            raise FileError(f"Cannot read {self.location}: {cause}") from error

    def _open_parquet(self) -> list[RawColumn]:
        from pyarrow import parquet

        paths, keys = self.files.paths, self.files.partition_keys
        schemas = []
        for path in paths:
            try:
                schemas.append(parquet.read_schema(path))
            except ValueError as error:
                raise FileError(f"{path} is not a whole Parquet file: {error}") from error
        self.row_labels = [name for name in schemas[0].names if name.startswith("__index_level_")]
        _check_same_columns(paths, [[n for n in s.names if not n.startswith("__index_level_")] for s in schemas])
        _check_same_durations(paths, schemas)
        varies = any(schema != schemas[0] for schema in schemas)
        source = f"read_parquet({_path_list(paths)}, union_by_name={varies}, hive_partitioning={bool(keys)})"
        described = self.fetch(f"DESCRIBE FROM {source}")
        self.fetch(
            f"CREATE VIEW cells AS SELECT {', '.join(f'#{j + 1} AS c{j}' for j in range(len(described)))}, "
            f"'' AS file FROM {source}"
        )
        stored = dict(enumerate(zip(unique_names(schemas[0].names), schemas[0].types, strict=True)))
        return [
            RawColumn(stored[j][0], f"c{j}", type_, stored[j][1]) if j in stored else RawColumn(name, f"c{j}", type_)
            for j, (name, type_, *_) in enumerate(described)
            if j in stored or name in keys
        ]

    def _open_text(self, known_names: Collection[str]) -> list[RawColumn]:
        paths, folded = self.files.paths, {str(name).casefold() for name in known_names}
        layouts = [find_layout(path, self.options, folded) for path in paths]
        _check_same_columns(paths, [layout.names for layout in layouts])
        self.layout = layouts[0]
        self.has_header = self.layout.has_header
        self.row_labels = list(self.layout.names[: self.layout.has_row_labels])
        keys = sorted(self.files.partition_keys - set(self.layout.names))
        groups = itertools.groupby(zip(paths, layouts, strict=True), lambda pair: (pair[1], pair[0].suffix.lower()))
        selects = [self._select_text([path for path, _ in group], layout, keys) for (layout, _), group in groups]
        self.fetch("CREATE VIEW cells AS " + " UNION ALL ".join(selects))
        return [RawColumn(name, f"c{j}", "VARCHAR") for j, name in enumerate([*self.layout.names, *keys])]

    def _select_text(self, paths: list[Path], layout: Layout, keys: list[str]) -> str:
        """The non-blank rows of files with one layout. A row of the wrong length is an error."""
        positions = {name: j for j, name in enumerate(layout.names)}
        width = len(positions)
        picked = [f"r{positions[name]}" for name in self.layout.names]
        picked += [rf"url_decode(regexp_extract(file, {literal(f'.*/{re.escape(key)}=([^/]*)/')}, 1))" for key in keys]
        row = f"concat_ws({literal(layout.separator)}, {', '.join(f'r{j}' for j in range(width + 1))})"
        ends = f"coalesce(trim(r{width}), '') = ''" if layout.trailing_separator else f"r{width} IS NULL"
        fits = f"r{width - 1} IS NOT NULL AND {ends}"
        complaint = (
            f"'{_OWN_MESSAGE}' || file || ' has a row with ' || if(r{width - 1} IS NULL, 'fewer', 'more') || "
            f"' than {width} cells. Mend or delete it, and quote cells that hold the separator: ' || left({row}, 200)"
        )
        return f"""
            SELECT {", ".join(f"{sql} AS c{j}" for j, sql in enumerate(picked))}, file
            FROM {self._split_text(paths, layout)}
            WHERE CASE WHEN {_repeats_header(layout)} THEN false
                       WHEN {fits} AND r0 > '!' AND r0 < '~' THEN true
                       WHEN tidy(replace({row}, {literal(layout.separator)}, '')) = '' THEN false
                       WHEN {fits} THEN true ELSE error({complaint}) END"""

    def _split_text(self, paths: list[Path], layout: Layout) -> str:
        """Cells r0, r1, ... and one to spare. A cell is NULL only if the line ends before it."""
        n_cells, by_spaces = len(layout.names) + 1, layout.separator == " "
        columns = ", ".join(f"r{j}: 'VARCHAR'" for j in range(1 if by_spaces else n_cells))
        separator, quote = ("\x1f", "") if by_spaces else (layout.separator, '"')
        source = (
            f"read_csv({_path_list(paths)}, columns={{{columns}}}, delim={literal(separator)}, quote='{quote}', "
            f"escape='{quote}', skip={layout.skip}, encoding={literal(self.options.encoding)}, filename='file', "
            f"compression='{COMPRESSIONS.get(paths[0].suffix.lower(), 'none')}', nullstr='\x1e', header=false, "
            "auto_detect=false, hive_partitioning=false, strict_mode=false, null_padding=true, parallel=false)"
        )
        if not by_spaces:
            return source
        cells = ", ".join(f"""trim(parts[{j + 1}], '"') AS r{j}""" for j in range(n_cells))
        return f"(SELECT {cells}, file FROM (SELECT regexp_extract_all(r0, '{SPACED_CELL}') parts, file FROM {source}))"
