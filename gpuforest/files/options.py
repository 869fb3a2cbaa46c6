"""The reader's options, and the error that recommends them."""

from __future__ import annotations

import codecs
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


class Cure(NamedTuple):
    """An option that settles a problem, and when to use it."""

    when: str
    options: dict[str, Any]

    def __str__(self) -> str:
        return f"{self.when}: " + ", ".join(f"{name}={value!r}" for name, value in self.options.items())


class FileError(ValueError):
    """A file cannot be read as it stands. The cures can be worded for Python or for the command line."""

    def __init__(self, problem: str, *cures: Cure) -> None:
        super().__init__(problem, *cures)
        self.problem, self.cures = problem, cures

    def __str__(self) -> str:
        return "\n  ".join([self.problem, *map(str, self.cures)])


@dataclass
class ReadOptions:
    """How text is spelled. What is None is found from the file, or refused if it is ambiguous."""

    separator: str | None = None  # one character, "tab" or "space"
    header: bool | None = None
    skip_rows: int | None = None  # lines above the header
    encoding: str = "utf-8"
    quotes: str | None = None  # how a quote is written inside a quoted cell: "doubled", "backslash" or "none"
    decimal: str | None = None
    thousands: str | None = None
    date_format: str | None = None  # as for strptime
    date_order: str | None = None  # "day" or "month": which is first in a column that does not show it
    missing: Sequence[str] = ()  # further cells that mean "no value"

    def __post_init__(self) -> None:
        self.separator = _SEPARATOR_NAMES.get(self.separator or "", self.separator)
        self.thousands = _SEPARATOR_NAMES.get(self.thousands or "", self.thousands)
        self.encoding, self.missing = _codec(self.encoding), as_list(self.missing)
        for name, is_valid, allowed in (
            ("separator", self.separator is None or len(self.separator) == 1, "one character, 'tab' or 'space'"),
            ("skip_rows", (self.skip_rows or 0) >= 0, "0 or more"),
            ("quotes", self.quotes in (None, "doubled", "backslash", "none"), "'doubled', 'backslash' or 'none'"),
            ("date_order", self.date_order in (None, "day", "month"), "'day' or 'month'"),
            ("decimal", self.decimal in (None, ".", ","), "'.' or ','"),
            ("thousands", self.thousands in (None, ".", ",", " ", "'"), "'.', ',', \"'\" or 'space'"),
            ("thousands", self.thousands != (self.decimal or "."), "another mark than the decimal one"),
        ):
            if not is_valid:
                raise ValueError(f"{name} must be {allowed}, not {getattr(self, name)!r}.")


def _codec(encoding: str) -> str:
    """As in browsers, Latin-1 stands for Windows-1252, which adds curly quotes and the euro sign to it."""
    try:
        "".encode(name := codecs.lookup(encoding).name)
    except LookupError:
        raise ValueError(f"encoding must be one that Python knows, such as cp1252, not {encoding!r}.") from None
    return {"iso8859-1": "cp1252", "utf-8-sig": "utf-8"}.get(name, name)


def as_list(names: str | Sequence[str] | None) -> list[str]:
    listed = [] if names is None else [names] if isinstance(names, (str, int)) else list(names)
    if others := [name for name in listed[:100] if not isinstance(name, str)]:
        raise TypeError(f"With a file, columns and cells are given as strings, not as {others[0]!r}.")
    return listed
