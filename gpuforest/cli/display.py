"""Terminal output. Names and labels from users' files are shown as they are, never as markup or control codes."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..tables import Schema

_MOST_COLUMNS = 40  # beyond this, columns of one kind share a line


def _printable(value: Any) -> str:
    text = re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], str(value))
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def show(*parts: Any, stderr: bool = False) -> None:
    """Prints strings and tables. Strings are not wrapped, so that commands in them can be copied."""
    console = Console(stderr=stderr)
    for part in parts:
        console.print(Text(_printable(part)) if isinstance(part, str) else part, soft_wrap=isinstance(part, str))


def note(message: str) -> None:
    show(message, stderr=True)


@contextmanager
def working(message: str) -> Iterator[None]:
    """A spinner on standard error, when that is a terminal."""
    with Console(stderr=True).status(Text(_printable(message))):
        yield


def table(headers: Sequence[str], rows: Iterable[Sequence[Any]]) -> Table:
    """Integers get separators, and floats four digits."""

    def cell(value: Any) -> Text:
        spec = {int: ",", float: ".4g"}.get(type(value))
        return Text(format(value, spec) if spec else _printable(value))

    result = Table(box=box.SIMPLE_HEAD)
    for header in headers:
        result.add_column(Text(_printable(header)), overflow="fold")
    for row in rows:
        result.add_row(*map(cell, row))
    return result


def some(values: Sequence[Any], most: int = 4) -> str:
    """The first values, and how many there are if that is not all."""
    listing = ", ".join(str(value)[:30] for value in values[:most])
    return listing if len(values) <= most else f"{listing}, ... ({len(values):,} in all)"


def columns_table(schema: Schema) -> Table:
    if len(schema.columns) <= _MOST_COLUMNS:
        return table(["Column", "Read as", "Levels"], [(c.name, c.kind, some(c.levels)) for c in schema.columns])
    by_kind: dict[str, list[str]] = {}
    for column in schema.columns:
        by_kind.setdefault(column.kind, []).append(column.name)
    return table(["Read as", "Columns"], [(kind, some(names, 20)) for kind, names in by_kind.items()])
