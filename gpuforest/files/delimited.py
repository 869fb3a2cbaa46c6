"""The rows of one text file, as Arrow arrays of strings. An empty cell is null."""

from __future__ import annotations

import csv
import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from ..tables.spelling import GAPS
from .layout import VALUE, Layout, open_bytes, open_text, split_lines
from .options import Cure, FileError, ReadOptions

_BLOCK_BYTES = 2**22  # Arrow parses so much at a time
_TOTAL = "(?i)^ *((grand )?totals?|sum):? *$"
_ESCAPED = r'(?s)\\"[\r\n{}]|\\.*"$'  # what is left of "a \"b\"" when a quote is taken to be doubled


def batch_rows(n_columns: int) -> int:
    """Enough that the calls for each column cost little beside its cells."""
    return min(max(2**22 // max(n_columns, 1), 32), 2**16)


def _backslash_error(path: Path, text: str) -> FileError:
    cures = Cure("If it does", {"quotes": "backslash"}), Cure("If that is part of the text", {"quotes": "doubled"})
    return FileError(f"{path} seems to escape quotes with a backslash: {text[:200]!r}.", *cures)


def _quote_error(path: Path, text: str, *cures: Cure) -> FileError:
    problem = f"{path} has a quote that is not closed in its line, and takes in later ones: {text[:200]!r}. Mend it."
    return FileError(problem, Cure("If no cell is quoted", {"quotes": "none"}), *cures)


def _wrong_length(path: Path, text: str, n_cells: int, width: int, options: ReadOptions) -> FileError:
    if options.quotes is None and "\\" in text and '"' in text:
        return _backslash_error(path, text)
    if "\n" in text.strip():
        return _quote_error(path, text)
    problem = f"{path} has a row with {'fewer' if n_cells < width else 'more'} than {width} cells."
    return FileError(f"{problem} Mend or delete it, and quote cells that hold the separator: {text[:200]}")


def _rows(path: Path, layout: Layout, options: ReadOptions) -> Iterator[list[Any]]:
    """Arrow reads UTF-8 for as long as the rows are regular. Python's slower `csv` reads the rest, or finds its fault.

    Arrow could call Python to decode or to judge a row, but does so from threads that then hang the process at exit.
    """
    names, n_read = list(map(str, range(len(layout.names)))), 0
    if layout.is_regular and options.encoding == "utf-8":
        block_bytes = max(_BLOCK_BYTES, 4 * layout.longest_line)
        reading = arrow_csv.ReadOptions(
            use_threads=False, block_size=block_bytes, skip_rows=layout.skip, column_names=names
        )
        quote, escape = options.quotes != "none" and '"', options.quotes == "backslash" and "\\"
        parsing = arrow_csv.ParseOptions(
            delimiter=layout.separator, quote_char=quote, escape_char=escape, newlines_in_values=True
        )
        types = dict.fromkeys(names, pyarrow.string())
        as_text = arrow_csv.ConvertOptions(column_types=types, null_values=[""], strings_can_be_null=True)
        with suppress(pyarrow.ArrowInvalid), arrow_csv.open_csv(open_bytes(path), reading, parsing, as_text) as reader:
            while blocks := list(itertools.islice(reader, min(len(names) // 500 + 1, 8))):  # wide ones have few rows
                n_read += sum(map(len, blocks))
                yield pyarrow.concat_batches(blocks).columns
            return
    yield from _irregular_rows(path, layout, options, n_read)


def _irregular_rows(path: Path, layout: Layout, options: ReadOptions, n_read: int) -> Iterator[list[Any]]:
    width = len(layout.names)

    def fitted(row: list[str]) -> list[str | None]:
        if len(row) != width and not (layout.trailing_separator and len(row) > width and not any(row[width:])):
            raise _wrong_length(path, layout.separator.join(row), len(row), width, options)
        return [cell or None for cell in row[:width]]

    with open_text(path, options.encoding) as text:
        rows = split_lines(itertools.islice(text, layout.skip, None), layout.separator, options.quotes)
        full = (fitted(row) for row in itertools.islice(filter(None, rows), n_read, None) if "".join(row).strip())
        try:
            while part := list(itertools.islice(full, batch_rows(4 * width))):
                yield [pyarrow.array(column, pyarrow.string()) for column in zip(*part, strict=True)]
        except csv.Error as error:
            raise FileError(f"{path} has a cell that is too long, or a quote that is never closed: {error}") from error


def _without_rows(columns: list[Any], cells: Sequence[str | None]) -> list[Any]:
    """Leaves out the rows that have these cells. None stands for any cell."""
    equal = None
    for column, cell in zip(reversed(columns), reversed(cells), strict=True):
        if cell is not None:
            here = pc.equal(pc.utf8_trim(column, " \t\xa0\ufeff").fill_null(""), cell)
            if not (equal := here if equal is None else pc.and_(equal, here)).true_count:
                return columns
    kept = pc.invert(equal)
    return [column.filter(kept) for column in columns]


def _holds_rows(text: str, layout: Layout, position: int, may_end_blank: bool) -> bool:
    """Whether each line of a row is like a row, with numbers where it has them, and not prose with its commas."""
    width, separator = len(layout.names), None if layout.separator == " " else layout.separator
    lines = [line.split(separator) for line in text.splitlines() if line.strip()]
    if len(lines) < 2 or any(len(line) < width for line in lines):
        return False
    is_padded = not layout.is_regular or (position == 0 and lines[-1][-1].startswith(" "))
    rows = [line for line in lines if line[-1] or may_end_blank]
    rows = [row for row in rows if is_padded or sum(not re.match(r" [^\W\d]", cell) for cell in row) >= width]
    ends = [end for end in (0, -1) if end % width != position and VALUE.fullmatch(lines[end][end].strip())]
    alike = sum(all(row[end].strip() in GAPS or VALUE.fullmatch(row[end].strip()) for end in ends) for row in rows)
    return 2 * alike > len(lines) or 2 * sum(len(row) == width for row in rows) > max(len(lines), 6)


def _check_quotes(path: Path, columns: list[Any], layout: Layout) -> None:
    """Two stray quotes make a well-formed cell of all that lies between them, so no parser objects."""
    pattern = _ESCAPED.format(re.escape(layout.separator))
    for j, column in enumerate(columns):
        data = bytes(column.buffers()[2] or b"")
        if b"\\" in data and len(escaped := column.filter(pc.match_substring_regex(column, pattern))):
            raise _backslash_error(path, escaped[0].as_py())
        if b"\n" in data or b"\r" in data:
            is_long = pc.match_substring_regex(column, "[\r\n]")
            parts = (part.filter(is_long).fill_null("").to_pylist() for part in (columns[0], column, columns[-1]))
            for first, cell, last in zip(*parts, strict=True):
                row = [first, *["."] * (len(columns) - 2), last][: len(columns)]
                row[j] = cell
                if _holds_rows(layout.separator.join(row), layout, j, columns[-1].null_count > 0):
                    raise _quote_error(path, cell, Cure("If that is one cell of several lines", {"quotes": "doubled"}))


def read_text(path: Path, layout: Layout, options: ReadOptions, labels: Collection[str]) -> Iterator[list[Any]]:
    """All columns, without blank rows and repeats of the header. Totals matter only in a row with `labels`."""
    header = [None if j < layout.n_row_labels else name for j, name in enumerate(layout.names)]
    may_repeat = layout.has_header and len(header) > 1 and any(name and name[0].isalpha() for name in header)
    n_rows, n_totals, last = 0, 0, []
    for columns in _rows(path, layout, options):
        if options.quotes is None:
            _check_quotes(path, columns, layout)
        columns = _without_rows(columns, [""] * len(columns))
        if len((columns := _without_rows(columns, header) if may_repeat else columns)[0]):
            n_rows += len(columns[0])
            n_totals, last = n_totals + pc.match_substring_regex(columns[0], _TOTAL).true_count, columns
            yield columns
    is_used = all(column[-1].is_valid for name, column in zip(layout.names, last, strict=False) if name in labels)
    if is_used and n_rows > 1 and n_totals == 1 and re.match(_TOTAL, first_cell := last[0][-1].as_py() or ""):
        raise FileError(f"The last row of {path} starts with {first_cell!r}. Delete it, or move it if it is data.")
