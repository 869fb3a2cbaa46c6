"""Finds the separator, the header and the first row of a text file, from its first lines. Arrow must be told them."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow

from ..tables.schema import default_names, unique_names
from ..tables.spelling import GAPS, tidy
from .options import Cure, FileError, ReadOptions
from .paths import COMPRESSIONS

MAX_COLUMNS = 200_000
VALUE = re.compile(r"(?i)[-+(]?[.,]?\d[\d.,:/ tz+-]*(e[-+]?\d+)?\)?|true|false")
_SEPARATORS = "\t;|,"  # among equals the first wins: commas are common inside cells
_HEAD_CHARACTERS, _HEAD_LINES = 2**16, 50  # at least both, unless lines are very long
_LONGEST_LINE = 2**25
_TITLE_ROWS = 10

Rows = list[list[str]]


class Layout(NamedTuple):
    separator: str
    skip: int  # lines above the first one with data
    names: tuple[str, ...]
    has_header: bool
    n_row_labels: int  # the first columns, if they alone have no names, as pandas and R write their index
    trailing_separator: bool
    is_regular: bool  # one separator between any two cells, and nothing else
    has_rows: bool
    longest_line: int  # of the first ones


def encoding_error(path: Path, encoding: str) -> FileError:
    others = {"cp1252": "If Windows saved it in Western Europe or America", "utf-16": "If it is Excel's Unicode text"}
    cures = (Cure(when, {"encoding": name}) for name, when in others.items() if name != encoding)
    return FileError(f"{path} is not {encoding} text. Save it as UTF-8, or name its encoding.", *cures)


def open_bytes(path: Path) -> Any:
    return pyarrow.input_stream(str(path), compression=COMPRESSIONS.get(path.suffix.lower()))


def open_text(path: Path, encoding: str) -> io.TextIOWrapper:
    return io.TextIOWrapper(open_bytes(path), "utf-8-sig" if encoding == "utf-8" else encoding)


def _head(path: Path, options: ReadOptions) -> list[str]:
    lines, size = list[str](), 0
    with open_text(path, options.encoding) as text:
        for line in itertools.islice(iter(lambda: text.readline(_LONGEST_LINE), ""), options.skip_rows, None):
            if len(line) == _LONGEST_LINE:
                raise FileError(f"{path} has a line that is longer than {_LONGEST_LINE // 2**20} MB. Is it a table?")
            lines.append(line)
            if any(all(row.count(mark) >= MAX_COLUMNS for row in lines[-2:]) for mark in _SEPARATORS + " "):
                raise FileError(f"{path} has over {MAX_COLUMNS:,} columns. Pass so wide a table as an array.")
            size += len(line)
            if size >= _HEAD_CHARACTERS and len(lines) >= (_HEAD_LINES if size < 2**20 else _TITLE_ROWS):
                break
    return lines


def split_lines(lines: Iterable[str], separator: str, quotes: str | None) -> Any:
    """A `csv` reader. A separator of " " stands for any run of spaces and tabs."""
    lines = (line.strip().expandtabs(1) + "\n" for line in lines) if separator == " " else lines
    quoting: Any = csv.QUOTE_NONE if quotes == "none" else csv.QUOTE_MINIMAL
    escape = "\\" if quotes == "backslash" else None
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, quoting=quoting, escapechar=escape)


def _split(lines: list[str], separator: str, quotes: str | None) -> tuple[Rows, list[int]]:
    """The rows, and the line at which each starts. The last start is the number of lines."""
    reader = split_lines(lines, separator, quotes)
    try:
        rows, ends = zip(*((row, reader.line_num) for row in reader), strict=True) if lines else ((), ())
    except csv.Error:  # a cell past the module's limit on length
        return [line.split(separator) for line in lines], list(range(len(lines) + 1))
    return list(rows), [0, *ends]


def _usual_width(rows: Rows) -> tuple[int, float]:
    """The commonest number of cells, and the share of rows that have it. Later rows win a tie, as titles come first."""
    widths = [len(row) for row in reversed(rows) if "".join(row).strip() and row[0][:2].rstrip() != "#"] or [0]
    width, count = Counter(widths).most_common(1)[0]
    return width, count / len(widths)


def _find_separator(lines: list[str], quotes: str | None) -> str:
    found = {separator: _usual_width(_split(lines, separator, quotes)[0]) for separator in _SEPARATORS}
    if shares := {separator: share for separator, (width, share) in found.items() if width > 1}:
        return max(shares, key=shares.__getitem__)
    width, share = _usual_width(_split(lines, " ", quotes)[0])
    return " " if (width > 1 and share == 1) or (width > 2 and share > 0.9) else ","


def _is_header(row: list[str], below: Rows, known_names: Collection[str]) -> bool:
    if any(cell.casefold() in known_names and not VALUE.fullmatch(cell) for cell in row):
        return True
    if len(known_names) > 1 and set(known_names) <= set(map(str.casefold, row)):  # years or wavelengths, say
        return True
    columns = [[other[j] for other in below if other[j] not in GAPS] for j in range(len(row))]
    words = [j for j, cell in enumerate(row) if cell not in GAPS and not VALUE.fullmatch(cell)]
    numbering = list(map(str, range(len(row))))  # pandas' default labels, perhaps with a named column at the end
    if len(row) > 2 and (row == numbering or (row[:-1] == numbering[:-1] and words and row[-1] not in columns[-1])):
        return True
    if any(2 * sum(bool(VALUE.fullmatch(cell)) for cell in columns[j]) > len(columns[j]) for j in words):
        return True
    return not any(map(VALUE.fullmatch, row)) and 2 * sum(row[j] in columns[j] for j in words) < len(words)


def _first_row(rows: Rows, width: int, known_names: Collection[str]) -> int:
    """The first row with a known name, or else the first that is no title.

    A title has another width than the table, or no number and at most half of its cells filled.
    """

    def is_sparse(row: list[str]) -> bool:
        return 2 * sum(map(bool, row)) <= width and width > 2 and not any(map(VALUE.fullmatch, row))

    full = [i for i, row in enumerate(rows) if len(row) == width and any(row) and not is_sparse(row)]
    wordy = (i for i in full[:_TITLE_ROWS] if not any(map(VALUE.fullmatch, rows[i])))
    return next((i for i in wordy if any(cell.casefold() in known_names for cell in rows[i])), full[0] if full else 0)


def _drop_empty_tail(rows: Rows, width: int) -> tuple[Rows, int]:
    """Removes the columns that separators at the ends of all lines make."""
    used = max(j + 1 for row in rows if len(row) == width for j, cell in enumerate(row) if cell)
    return [row[:used] if len(row) == width else row for row in rows], used


def _uncomment_header(rows: Rows, width: int, known_names: Collection[str], is_spaced: bool) -> None:
    """numpy.savetxt writes the names as a comment, above rows of numbers."""
    last = next((i for i, row in enumerate(rows) if row and not row[0].startswith("#")), 0) - 1
    if last < 0 or not rows[last] or rows[last][0].casefold() in known_names or rows[last][0].startswith("# of "):
        return
    names = rows[last][1:] if is_spaced else [rows[last][0].removeprefix("# "), *rows[last][1:]]
    is_known = any(name.casefold() in known_names for name in names)
    if len(names) == width and is_known and all(cell in GAPS or VALUE.fullmatch(cell) for cell in rows[last + 1]):
        rows[last] = names


def find_layout(path: Path, options: ReadOptions, known_names: Collection[str]) -> Layout:
    """`known_names`, in lower case, are columns that the caller expects; a row with one of them is a header."""
    lines, skipped = _head(path, options), options.skip_rows or 0
    separator = options.separator or _find_separator(lines, options.quotes)
    rows, starts = _split(lines, separator, options.quotes)
    rows = [list(map(tidy, row)) for row in rows]
    full_width = _usual_width(rows)[0]
    if not any(any(row) for row in rows if len(row) == full_width):
        raise FileError(f"{path} has no rows.")
    _uncomment_header(rows, full_width, known_names, separator == " ")
    rows, width = _drop_empty_tail(rows, full_width)
    top = next(i for i, row in enumerate(rows) if any(row))
    is_quoted = [lines[start].startswith('"') for start in starts[:-1][top : top + 2]] == [True, True]
    has_row_names = is_quoted and len({row[0] for row in rows[top + 1 :] if row}) == sum(map(bool, rows[top + 1 :]))
    if has_row_names and len(rows[top]) == width - 1 and not set(map(str.casefold, rows[top + 1])) & set(known_names):
        rows[top] = ["", *rows[top]]  # R's write.table gives the row names no cell in the header
    first = _first_row(rows, width, known_names) if options.skip_rows is None else top
    has_header = options.header
    if has_header is None:
        below = [row for row in rows[first + 1 : first + 200] if len(row) == width]
        has_header = len(rows[first]) == width and _is_header(rows[first], below, known_names)
    if not has_header:  # nothing marks the top of the table, so only blank lines and comments may be passed over
        first = next(i for i, row in enumerate(rows) if i == first or (any(row) and not row[0].startswith("#")))
    if len(rows[first]) != width:
        raise FileError(
            f"Line {skipped + starts[first] + 1} of {path} has {len(rows[first])} cells, but the rows below it have "
            f"{width}. Give each column one name, also that of any row names.",
            Cure("To pass over that line", {"skip_rows": skipped + starts[first + 1]}),
        )
    cells, n_above = rows[first] if has_header else [""] * width, starts[first + has_header]
    names = tuple(unique_names(cell or default for cell, default in zip(cells, default_names(width), strict=True)))
    is_padded = separator == " " or any(f'{separator} "' in line or line.startswith(' "') for line in lines[n_above:])
    n_row_labels = n_blank if (n_blank := cells.count("")) < width and all(cells[n_blank:]) else 0
    is_regular = not is_padded and width == full_width and separator.isascii()
    ends = (width < full_width, is_regular, n_above < len(lines), max(map(len, lines)))
    return Layout(separator, skipped + n_above, names, has_header, n_row_labels, *ends)
