"""The columns of a table's files, and passes over all of their rows in order."""

from __future__ import annotations

import base64
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow
from pyarrow import parquet

from ..tables.inputs import stored_index
from ..tables.schema import FORMATS, unique_names
from ..tables.sources import is_text, value_type
from ..tables.spelling import Spelling
from .delimited import batch_rows, read_text
from .layout import encoding_error, find_layout
from .options import Cure, FileError, ReadOptions
from .paths import Location, find_files, stamp


class RawColumn(NamedTuple):
    name: str
    type: Any  # Arrow's; for a dictionary, that of its values
    is_written: bool = True  # it is text for want of types: a column of a text file, or the names of folders
    categorical: bool = False
    ordered: bool = False


class Batch(NamedTuple):
    path: Path
    n_rows: int
    columns: dict[str, Any]

    def where(self, kept: np.ndarray) -> Batch:
        columns = self.columns if kept.all() else {name: cells.filter(kept) for name, cells in self.columns.items()}
        return Batch(self.path, int(kept.sum()), columns)


def _open_parquet(path: Path) -> Any:
    try:  # reading ahead would hold whole row groups
        return parquet.ParquetFile(
            path, pre_buffer=False, buffer_size=2**16, coerce_int96_timestamp_unit="us", page_checksum_verification=True
        )
    except ValueError as error:
        raise FileError(f"{path} is not a whole Parquet file: {error}") from error


def _stored_columns(path: Path) -> tuple[dict[str, RawColumn], list[str], int]:
    """A Parquet file's columns, those of them that are an index, and its number of rows."""
    with _open_parquet(path) as file:
        schema, notes, n_rows = file.schema_arrow, file.metadata.metadata or {}, file.metadata.num_rows
    written = schema  # Arrow restores only dictionaries of strings, but has noted the others
    if b"ARROW:schema" in notes:
        written = pyarrow.ipc.read_schema(pyarrow.py_buffer(base64.b64decode(notes[b"ARROW:schema"])))
    orders = {field.name: field.type.ordered for field in written if pyarrow.types.is_dictionary(field.type)}
    columns = {
        name: RawColumn(name, value_type(field.type), False, field.name in orders, orders.get(field.name, False))
        for name, field in zip(unique_names(schema.names), schema, strict=True)
    }
    return columns, stored_index(schema), n_rows


class Scan:
    """Open files. `known_names` are the columns that the caller will ask for, and `labels` those that a row needs."""

    def __init__(self, location: Location, options: ReadOptions, known_names: list[str], labels: list[str]) -> None:
        self.location, self.options, self.files = os.fspath(location), options, find_files(location)
        self.spelling = Spelling(tuple(options.missing), **{name: getattr(options, name) for name in FORMATS})
        self._stamps = {path: stamp(path) for path in self.files.paths}
        self._own: dict[Path, dict[str, RawColumn]] = {}
        self.n_rows: int | None = None  # known for Parquet
        self.row_labels: list[str] = []  # the index that a data frame wrote beside its columns
        self.has_header, self.layouts, folded = True, {}, {str(name).casefold() for name in known_names}
        for path in self.files.paths:
            with self._reading(path):
                if self.files.is_parquet:
                    self._own[path], index, n_rows = _stored_columns(path)
                    self.n_rows = (self.n_rows or 0) + n_rows
                else:
                    self.layouts[path] = layout = find_layout(path, options, folded)
                    self._own[path] = {name: RawColumn(name, pyarrow.string()) for name in layout.names}
                    index, self.has_header = list(layout.names[: layout.n_row_labels]), layout.has_header
            self.row_labels += [name for name in index if name not in self.row_labels]
            if path in self.layouts and self.has_header != self.layouts[self.files.paths[0]].has_header:
                raise FileError(f"Only one of {self.files.paths[0]} and {path} has a header. Give each part one.")
        self.by_name = {name: column for own in self._own.values() for name, column in own.items()}
        keys = (name for found in self.files.keys.values() for name in found if name not in self.by_name)
        self.by_name |= {name: RawColumn(name, pyarrow.string()) for name in keys}
        self._by_folded_name: dict[str, list[str]] = {}
        for name in self.by_name:
            self._by_folded_name.setdefault(name.strip().casefold(), []).append(name)
        self._labels = [column.name for column in self.find(labels, known_names)]

    def find(self, names: Iterable[str], claimed: Collection[str] = ()) -> list[RawColumn]:
        """A different column for each name, and none that is `claimed` under its exact name."""
        taken, found = {*(wanted := list(names)), *claimed}, []
        for name in wanted:
            taken.add(name := self.name_of(name, taken))
            found.append(self._in_all_files(name))
        return found

    def name_of(self, name: str, taken: Collection[str] = ()) -> str:
        """The name of the column that is meant: in another letter case if there is only one such."""
        similar = self._by_folded_name.get(name.strip().casefold(), [])
        if name in self.by_name or (len(similar) == 1 and similar[0] not in taken):
            return name if name in self.by_name else similar[0]
        names = list(self.by_name)
        shown = ", ".join(map(repr, names[:30])) + (f", ..., {names[-1]!r}" if len(names) > 30 else "")
        found = "Its columns are" if self.has_header else "It has no header, so its columns are called"
        raise FileError(f"{self.location} has no column {name!r}. {found} {shown}.")

    def _in_all_files(self, name: str) -> RawColumn:
        """The column, with a type that holds its values in every file."""
        leave_out, column = Cure("To leave it out", {"drop": [name]}), self.by_name[name]
        has = {name in own or name in self.files.keys[path]: path for path, own in self._own.items()}
        if len(has) > 1:
            problem = f"{has[True]} and {has[False]} have different columns: only one has {name!r}."
            raise FileError(f"{problem} Pick the files of one table with a glob.", leave_out)
        if len(parts := {own[name] for own in self._own.values() if name in own}) > 1:
            parts = {part for part in parts if part.type != pyarrow.null()}
            types = {part.type for part in parts}
            try:
                schemas = [pyarrow.schema([(name, type_)]) for type_ in types]
                common = pyarrow.unify_schemas(schemas, promote_options="permissive").types[0]
            except pyarrow.ArrowException:
                if not any(map(is_text, types)):
                    shown = " and ".join(sorted(map(str, types)))
                    raise FileError(f"Column {name!r} is {shown} in different files. Save it as one type.") from None
                common = pyarrow.large_string()
            flags = (all(part.categorical for part in parts), all(part.ordered for part in parts))
            self.by_name[name] = column = RawColumn(name, common, False, *flags)
        if pyarrow.types.is_nested(column.type):
            raise FileError(f"Column {name!r} holds nested values.", leave_out)
        return column

    def batches(self, columns: Iterable[RawColumn], kept: np.ndarray | None = None) -> Iterator[Batch]:
        """A pass over some columns. `kept` says which of all rows to give."""
        wanted, start = {column.name: column for column in columns}, 0
        for path, own in self._own.items():
            with self._reading(path):
                for n_rows, found in self._read(path, [name for name in wanted if name in own]):
                    for name, column in wanted.items():
                        if name not in own:
                            found[name] = pyarrow.repeat(pyarrow.scalar(self.files.keys[path][name], "string"), n_rows)
                        is_encoded = column.categorical and pyarrow.types.is_dictionary(found[name].type)
                        if found[name].type != column.type and not is_encoded:
                            found[name] = found[name].cast(column.type, safe=False)
                    self._check_unchanged(path)
                    batch, start = Batch(path, n_rows, {name: found[name] for name in wanted}), start + n_rows
                    yield batch if kept is None else batch.where(kept[start - n_rows : start])

    def _read(self, path: Path, names: list[str]) -> Iterator[tuple[int, dict[str, Any]]]:
        if layout := self.layouts.get(path):
            for columns in read_text(path, layout, self.options, self._labels) if layout.has_rows else ():
                yield len(columns[0]), dict(zip(layout.names, columns, strict=True))
            return
        with _open_parquet(path) as file:
            repeats = file.schema_arrow.names != list(self._own[path])  # such names can only be read all together
            for batch in file.iter_batches(batch_rows(len(names)), columns=None if repeats else names):
                yield len(batch), dict(zip(unique_names(batch.schema.names), batch.columns, strict=True))

    def _check_unchanged(self, path: Path) -> None:
        if stamp(path) != self._stamps[path]:
            raise FileError(f"{path} changed while it was being read. Run again when it is complete.")

    @contextmanager
    def _reading(self, path: Path) -> Iterator[None]:
        """A file that has changed is refused as such, whatever else then seems wrong with it."""
        try:
            yield
        except (pyarrow.ArrowException, OSError, ValueError) as error:
            self._check_unchanged(path)
            if isinstance(error, FileError):
                raise
            if isinstance(error, UnicodeError):
                raise encoding_error(path, self.options.encoding) from error
            advice = "" if getattr(error, "errno", None) else " If it is damaged or cut short, copy it again."
            raise FileError(f"Cannot read {path}: {str(error)[:300].rstrip('.')}.{advice}") from error
        self._check_unchanged(path)
