"""The reader's options, and the error that recommends them."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

ENCODINGS = ("utf-8", "utf-16", "latin-1")
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


class Cure(NamedTuple):
    """An option that settles a problem, and when to use it."""

    when: str
    options: dict[str, Any]

    def keywords(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self.options.items())

    def flags(self) -> list[str]:
        words = []
        for name, value in self.options.items():
            flag = name.removesuffix("_features").replace("_", "-")
            if isinstance(value, bool):
                words.append(f"--{flag}" if value else f"--no-{flag}")
            else:
                for item in value if isinstance(value, list) else [value]:
                    words += [f"--{flag}", str(item)]
        return words


class FileError(ValueError):
    """A file cannot be read as it stands. The cures can be worded for Python or for the command line."""

    def __init__(self, problem: str, *cures: Cure) -> None:
        super().__init__(problem, *cures)
        self.problem, self.cures = problem, cures

    def __str__(self) -> str:
        return self.problem + "".join(f"\n  {cure.when}: {cure.keywords()}" for cure in self.cures)

    def for_command_line(self) -> str:
        return self.problem + "".join(f"\n  {cure.when}: {shlex.join(cure.flags())}" for cure in self.cures)


@dataclass
class ReadOptions:
    """How text is spelled. What is None is found from the file, or refused if it is ambiguous."""

    separator: str | None = None  # one character, "tab" or "space"
    header: bool | None = None
    skip_rows: int | None = None  # lines above the header
    encoding: str = "utf-8"
    decimal: str | None = None
    thousands: str | None = None
    date_format: str | None = None  # as for strptime
    missing: Sequence[str] = ()  # further cells that mean "no value"

    def __post_init__(self) -> None:
        self.separator = _SEPARATOR_NAMES.get(self.separator or "", self.separator)
        self.thousands = _SEPARATOR_NAMES.get(self.thousands or "", self.thousands)
        self.encoding, self.missing = self.encoding.lower(), as_list(self.missing)
        for name, is_valid, allowed in (
            ("separator", self.separator is None or len(self.separator) == 1, "one character, 'tab' or 'space'"),
            ("skip_rows", (self.skip_rows or 0) >= 0, "0 or more"),
            ("encoding", self.encoding in ENCODINGS, " or ".join(ENCODINGS)),
            ("decimal", self.decimal in (None, ".", ","), "'.' or ','"),
            ("thousands", self.thousands in (None, ".", ",", " ", "'"), "'.', ',', \"'\" or 'space'"),
            ("thousands", self.thousands != (self.decimal or "."), "another mark than the decimal one"),
        ):
            if not is_valid:
                raise ValueError(f"{name} must be {allowed}, not {getattr(self, name)!r}.")


def as_list(names: str | Sequence[str] | None) -> list[str]:
    listed = [] if names is None else [names] if isinstance(names, (str, int)) else list(names)
    if others := [name for name in listed[:100] if not isinstance(name, str)]:
        raise TypeError(f"With a file, columns and cells are given as strings, not as {others[0]!r}.")
    return listed
