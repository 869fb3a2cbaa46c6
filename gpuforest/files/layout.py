"""Finds the separator, the header and the first row of a text file, from its first lines.

DuckDB's own guess is not used: it may pass over rows that it dislikes, or take a whole line for one cell.
"""

from __future__ import annotations

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from ..tables.schema import default_names, unique_names
from .options import Cure, FileError, ReadOptions
from .paths import COMPRESSIONS
from .spelling import GAPS

SPACED_CELL = r'"[^"]*"|\S+'
_SEPARATORS = "\t;|,"  # among equals the first wins: commas are common inside cells
_HEAD_CHARACTERS, _HEAD_LINES = 2**16, 50  # at least both
_TITLE_ROWS = 10
_VALUE = re.compile(r"(?i)[-+(]?[.,]?\d[\d.,:/ tz+-]*(e[-+]?\d+)?\)?|true|false")

Rows = list[list[str]]


class Layout(NamedTuple):
    separator: str
    skip: int  # rows above the first one with data
    names: tuple[str, ...]
    has_header: bool
    has_row_labels: bool  # the first column alone has no name, as pandas and R write their index
    trailing_separator: bool


def tidy(cell: str) -> str:
    """What the SQL macro of this name does."""
    return unicodedata.normalize("NFC", cell.replace("\xa0", " ").strip(" \t\r\n"))


def encoding_error(path: Path | str, encoding: str) -> FileError:
    if encoding != "utf-8":  # Windows' curly quotes and euro sign, for one, are in none of the encodings
        return FileError(f"{path} is not {encoding} text. Save it as UTF-8, which a spreadsheet calls CSV UTF-8.")
    return FileError(
        f"{path} is not {encoding} text. Save it as UTF-8, or name its encoding.",
        Cure("If it is Western European", {"encoding": "latin-1"}),
        Cure("If it is a spreadsheet's Unicode text", {"encoding": "utf-16"}),
    )


def _head(path: Path, encoding: str) -> list[str]:
    import pyarrow

    stream = pyarrow.input_stream(str(path), compression=COMPRESSIONS.get(path.suffix.lower()))
    try:
        with io.TextIOWrapper(stream, encoding.replace("utf-8", "utf-8-sig")) as text:
            lines = text.readlines(_HEAD_CHARACTERS)
            return lines + [line for _, line in zip(range(_HEAD_LINES), text, strict=False)]
    except UnicodeError as error:
        raise encoding_error(path, encoding) from error
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error}") from error


def _split(lines: list[str], separator: str) -> Rows:
    if separator == " ":
        return [[cell.strip('"') for cell in re.findall(SPACED_CELL, line)] for line in lines]
    try:
        return list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    except csv.Error:  # a cell past the module's limit on length
        return [line.split(separator) for line in lines]


def _usual_width(rows: Rows) -> tuple[int, float]:
    """The commonest number of cells, and the share of rows that have it. Later rows win a tie, as titles come first."""
    widths = [len(row) for row in reversed(rows) if "".join(row).strip() and not row[0].startswith("# ")] or [0]
    width, count = Counter(widths).most_common(1)[0]
    return width, count / len(widths)


def _find_separator(lines: list[str]) -> str:
    found = {separator: _usual_width(_split(lines, separator)) for separator in _SEPARATORS}
    if shares := {separator: share for separator, (width, share) in found.items() if width > 1}:
        return max(shares, key=shares.__getitem__)
    width, share = _usual_width(_split(lines, " "))
    return " " if (width > 1 and share == 1) or (width > 2 and share > 0.9) else ","


def _is_header(row: list[str], below: Rows, known_names: Collection[str]) -> bool:
    if any(cell.casefold() in known_names and not _VALUE.fullmatch(cell) for cell in row):
        return True
    if len(known_names) > 1 and set(known_names) <= set(map(str.casefold, row)):  # years or wavelengths, say
        return True
    columns = [[other[j] for other in below if other[j] not in GAPS] for j in range(len(row))]
    words = [j for j, cell in enumerate(row) if cell not in GAPS and not _VALUE.fullmatch(cell)]
    numbering = list(map(str, range(len(row))))  # pandas' default labels, perhaps with a named column at the end
    if len(row) > 2 and (row == numbering or (row[:-1] == numbering[:-1] and words and row[-1] not in columns[-1])):
        return True
    if any(2 * sum(bool(_VALUE.fullmatch(cell)) for cell in columns[j]) > len(columns[j]) for j in words):
        return True
    return not any(map(_VALUE.fullmatch, row)) and 2 * sum(row[j] in columns[j] for j in words) < len(words)


def _first_row(rows: Rows, width: int, known_names: Collection[str]) -> int:
    """The first row with a known name, or else the first that is no title.

    A title has another width than the table, or no number and at most half of its cells filled.
    """

    def is_sparse(row: list[str]) -> bool:
        return 2 * sum(map(bool, row)) <= width and width > 2 and not any(map(_VALUE.fullmatch, row))

    full = [i for i, row in enumerate(rows) if len(row) == width and any(row) and not is_sparse(row)]
    wordy = (i for i in full[:_TITLE_ROWS] if not any(map(_VALUE.fullmatch, rows[i])))
    return next((i for i in wordy if any(cell.casefold() in known_names for cell in rows[i])), full[0] if full else 0)


def _drop_empty_tail(rows: Rows, width: int) -> tuple[Rows, int]:
    """Removes the columns that separators at the ends of all lines make."""
    used = max(j + 1 for row in rows if len(row) == width for j, cell in enumerate(row) if cell)
    return [row[:used] if len(row) == width else row for row in rows], used


def find_layout(path: Path, options: ReadOptions, known_names: Collection[str]) -> Layout:
    """`known_names`, in lower case, are columns that the caller expects; a row with one of them is a header."""
    lines = _head(path, options.encoding)[options.skip_rows :]
    separator = options.separator or _find_separator(lines)
    rows = [list(map(tidy, row)) for row in _split(lines, separator)]
    full_width = _usual_width(rows)[0]
    if not any(any(row) for row in rows if len(row) == full_width):
        raise FileError(f"{path} has no rows.")
    rows, width = _drop_empty_tail(rows, full_width)
    top = next(i for i, row in enumerate(rows) if any(row))
    first, skipped = _first_row(rows, width, known_names) if options.skip_rows is None else top, options.skip_rows or 0
    has_header = options.header
    if has_header is None:
        below = [row for row in rows[first + 1 : first + 200] if len(row) == width]
        has_header = len(rows[first]) == width and _is_header(rows[first], below, known_names)
    if not has_header:  # nothing marks the top of the table, so only blank lines and comments may be passed over
        first = next(i for i, row in enumerate(rows) if i == first or (any(row) and not row[0].startswith("#")))
    if len(rows[first]) != width:
        raise FileError(
            f"Line {skipped + first + 1} of {path} has {len(rows[first])} cells, but the rows below it have {width}. "
            "Give each column one name.",
            Cure("To pass over that line", {"skip_rows": skipped + first + 1}),
        )
    cells = rows[first] if has_header else [""] * width
    names = unique_names(cell or default for cell, default in zip(cells, default_names(width), strict=True))
    has_row_labels = width > 1 and not cells[0] and all(cells[1:])
    skip = skipped + first + has_header
    return Layout(separator, skip, tuple(names), has_header, has_row_labels, width < full_width)
