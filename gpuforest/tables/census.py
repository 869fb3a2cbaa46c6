"""What a whole column of text holds. One that is mostly numbers or dates never passes for a category."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

from .spelling import MONTH, SPELLED_KINDS, Spelling, tidy
from .values import PLURALS, Kind

FEW_VALUES = 10  # up to so many distinct numbers, 0, 1 and "3+" make a fair category
_LONGEST_SCALE = 32  # so do this many whole numbers beside short marks, as school years do beside "K"
_MOST_SUFFIXES = 4  # letters after numbers, such as k, M, B and T. With more, the cells are codes.

# What looks like a number, an amount in some unit, or a date, whether or not a `Spelling` can read it.
_CURRENCY = r"(?:[$¢-¥\u20a0-\u20c0]|R\$|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD)"
_DIGITS = r"(?:\d{1,3}(?:[.,'\u2019\s]\d{2,3})*[.,'\u2019\s]\d{3}|\d+|(?=[.,]\d))(?:[.,\uff0e]\d+)?(?:[eE][-+]?\d+)?"
_NUMERAL = re.compile(rf"[-+\u2212(]?(?:{_CURRENCY} ?[-(]?)?{_DIGITS}(?:[-)]| ?%| ?{_CURRENCY})?")
_QUANTITY = re.compile(rf"[-+<>~≤≥]?=? ?{_CURRENCY}?{_DIGITS} ?(?P<unit>\D{{0,8}}|\D{{1,6}}[23])")
_DATE = re.compile(
    r"(?i)([^\W\d]+,? )?(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?[-/]\d\d?[-/]\d\d|\d\d\.\d\d\.\d\d"
    rf"|\d\d?/\d{{4}}|(\d\d?[a-z]{{0,2}}[-/. ]*)?{MONTH}[-/., ]*\d{{2,4}}|{MONTH}\.? \d\d?\w*,? ([\d:]+ )?\d{{4}})"
    r"([ T,].*)?"
)
_DIGIT = re.compile(r"\d")
_LONGEST = 100  # characters; longer cells are prose


def _is_scale(cells: Mapping[str, int], numbers: Collection[str]) -> bool:
    """Whether these are a few whole numbers and short marks, which all recur."""
    if len(numbers) > _LONGEST_SCALE or sum(cells.values()) < 5 * len(cells):
        return False
    return all(text.isdigit() if text in numbers else len(text) <= 3 and n > 1 for text, n in cells.items())


class Misread(ValueError):
    """A column has a cell that keeps it from being of a kind. `is_stray` says that few others do."""

    def __init__(self, kind: Kind, cell: Any, is_stray: bool = False, is_ambiguous: bool = False) -> None:
        super().__init__(kind, cell, is_stray, is_ambiguous)
        self.kind, self.cell, self.is_stray, self.is_ambiguous = kind, cell, is_stray, is_ambiguous

    def __str__(self) -> str:
        if self.is_ambiguous:
            return f"it does not show whether the day or the month is first in {self.cell!r}. Convert it to dates."
        return (
            f"it holds mostly {PLURALS[self.kind]} as text, but {self.cell!r} cannot be read as one. Convert the "
            f"column to {PLURALS[self.kind]}, with NaN for its gaps; if it is a category, list it in "
            "categorical_features."
        )


class Census:
    """Takes a column's distinct values, in any number of parts, and finds the kind that all of them spell."""

    def __init__(self, spelling: Spelling, values: Collection[Any] = (), kinds: Iterable[Kind] = SPELLED_KINDS) -> None:
        self.spelling, self.fitting = spelling, list(kinds)
        self.misfits: dict[Kind, Any] = {}  # the first value that ruled out each of the other kinds
        self.has_values = False
        self._dates: dict[str, str] = {}  # a date for each order that the column shows
        self.add(values)

    @property
    def kind(self) -> Kind | None:
        return self.fitting[0] if self.fitting and self.has_values else None

    def add(self, values: Collection[Any]) -> None:
        for kind in list(self.fitting):
            for value in values:
                if (number := self.spelling.read(value, kind)) is None:
                    self.fitting.remove(kind)
                    self.misfits[kind], self.has_values = value, True
                    break
                self.has_values = self.has_values or number == number
        if "datetime" in self.fitting:
            self.add_dates(values)

    def add_dates(self, values: Iterable[Any]) -> None:
        """Notes only whether the day or the month comes first."""
        for value in values:
            if isinstance(value, str) and (order := self.spelling.order_shown(value.strip())):
                self._dates.setdefault(order, value)

    def settled(self) -> Spelling:
        """The spelling, with the order of day and month that the column shows if it shows one."""
        shown = [order for order in self._dates if order != "either"]
        if len(shown) > 1:
            raise Misread("datetime", self._dates[shown[1]])
        if not shown and self._dates and not self.spelling.date_order:
            raise Misread("datetime", self._dates["either"], is_ambiguous=True)
        return replace(self.spelling, date_order=shown[0]) if shown else self.spelling

    def misread(self, kind: Kind, values: Iterable[Any] = ()) -> Misread:
        """The error for a column that should be of a kind. The longest numeral shows the most marks."""
        unread = [value for value in values if self.spelling.read(value, kind) is None]
        numerals = [cell for cell in unread if isinstance(cell, str) and _NUMERAL.fullmatch(cell[:_LONGEST])]
        return Misread(kind, max(numerals, key=len, default=self.misfits[kind]), len(unread) <= FEW_VALUES)

    def refuse_near_miss(self, totals: Mapping[Any, int], strict: bool = False) -> None:
        """For a column that is of no one kind, given how often each of its values occurs.

        It is a fair category if it has many codes, as tickets such as 113803 and "PC 17599" do; or, unless `strict`,
        if its numbers end in many different letters, or it has few values and none that looks like a slip.
        """
        cells = {text: n for value, n in totals.items() if (text := tidy(str(value))) not in self.spelling.gaps}
        looks = {text: self._looks_like(text) for text in cells if len(text) <= _LONGEST and _DIGIT.search(text)}
        units = Counter(found["unit"] for text in looks if (found := _QUANTITY.fullmatch(text)) and found["unit"])
        if 2 * max(units.values(), default=0) > max(len(cells), 2 * FEW_VALUES):
            raise self.misread("number", cells)
        suffixes = {text[-1].lower() for text in looks if text[-1].isalpha() and text[:-1].isdigit()}
        for kind in ("datetime", "duration", "number"):
            alike = [text for text, look in looks.items() if look == kind]
            n_alike, n_cells, is_few = sum(cells[text] for text in alike), sum(cells.values()), len(alike) <= FEW_VALUES
            if 2 * n_alike <= n_cells and (is_few or 2 * len(alike) <= len(cells)):
                continue
            n_codes = sum(look != kind and not _QUANTITY.fullmatch(text) for text, look in looks.items())
            has_codes = n_codes > max(3, len(alike) // 50) or (len(suffixes) > _MOST_SUFFIXES and not strict)
            if kind == "number" and (has_codes or (not is_few and not strict and _is_scale(cells, alike))):
                return
            is_repeated = n_cells - n_alike >= max(2, n_cells / 100) and n_cells >= 2 * len(cells)
            is_fair = is_few and kind != "datetime" and not strict and (is_repeated or len(looks) > len(alike))
            if not is_fair or any(self.spelling.read(text, kind) is None for text in alike):
                raise self.misread(kind, cells)

    def _looks_like(self, text: str) -> Kind | None:
        if _DATE.fullmatch(text) or self.spelling.read(text, "datetime") is not None:
            return "datetime"
        if _NUMERAL.fullmatch(text) or self.spelling.read(text, "number") is not None:
            return "number"
        return None if self.spelling.read(text, "duration") is None else "duration"
