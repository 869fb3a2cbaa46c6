"""The levels of a category: choosing them in training, and finding a value among them however it is spelled."""

from __future__ import annotations

import heapq
import math
import re
from collections import Counter
from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Any

from .spelling import TEXT_GAPS, Spelling, tidy
from .values import Level, as_level, changed

MAX_LEVELS = 65_000
_WHOLE = re.compile(r"(-?\d+)\.0")


def _order(level: Level) -> tuple:
    return (True, tidy(level), level) if isinstance(level, str) else (False, level)


def count_levels(values: Iterable[Any], counts: Iterable[int], as_written: bool = True) -> dict[Level, int]:
    """How often each level occurs. Past MAX_LEVELS the most frequent stay, and among equals the first.

    0 and "0" are one level. Unless `as_written`, all levels are text, a blank is missing, and "a" and "a " are one
    level under the commoner spelling.
    """
    totals: dict[Level, int] = {}
    for level, count in zip(map(as_level, values), counts, strict=True):
        if level is not None and count:
            totals[level] = totals.get(level, 0) + count
    for number in [level for level in totals if type(level) is not str and str(level) in totals]:
        totals[str(number)] += totals.pop(number)
    if not as_written and not all(type(level) is str and level and level == tidy(level) for level in totals):
        merged, spellings = Counter[Level](), dict[str, str]()
        for level in sorted(totals, key=lambda level: (-totals[level], str(level))):
            if text := tidy(str(level)):
                merged[spellings.setdefault(text, str(level))] += totals[level]
        totals = merged
    if len(totals) <= MAX_LEVELS:
        return totals
    kept = heapq.nsmallest(MAX_LEVELS, totals, key=lambda level: (-totals[level], _order(level)))
    return {level: totals[level] for level in kept}


def sort_levels(levels: Collection[Level]) -> tuple[Level, ...]:
    """Numbers ahead of text. Levels that all spell different numbers are in the order of those, as in a CSV file."""
    plain, by_number = Spelling(), dict[Any, Level]()
    for level in levels:
        number = plain.level(level, ("number",)) if isinstance(level, str) else None
        if number is None or by_number.setdefault(number, level) != level:
            return tuple(sorted(levels, key=_order))
    return tuple(by_number[number] for number in sorted(by_number))


def are_codes(texts: Iterable[Any], spelling: Spelling) -> bool:
    """Whether some would merge as numbers, as 007 and 7 do, or exceed 64 bits. 7.0 is only another way to write 7."""
    written = {tidy(str(text)) for text in texts} - spelling.gaps
    numbers = {spelling.level(text, ("number",)) for text in written}
    is_long = any(isinstance(number, int) and not -(2**63) <= number < 2**64 for number in numbers)
    return is_long or len({re.sub(r"[.,]0$", "", text) for text in written}) > len(numbers)


def merge_orders(orders: Iterable[tuple]) -> tuple:
    """The order of an ordered category, from those of its parts, which may leave out levels."""
    distinct = set(orders)
    longest = max(distinct, key=len, default=())
    for order in distinct:
        rest = iter(longest)
        if not all(level in rest for level in order):
            raise ValueError("its parts order their levels differently. Give all of them the same categories.")
    return longest


def _loosely(text: str) -> str:
    """One spelling of what programs rewrite on the way: TRUE for true, and 7.0 for 7."""
    if (lower := text.lower()) in ("true", "false"):
        return lower
    return whole[1] if text.endswith(".0") and (whole := _WHOLE.fullmatch(text)) else text


class Codebook:
    """Gives each value the index of its level. One that is no level gets `unseen`.

    With `as_written`, so does another spelling of a level, if the column has levels of the value's type.
    """

    def __init__(self, levels: tuple, unseen: float, spelling: Spelling, as_written: bool) -> None:
        self.levels, self.unseen, self.spelling, self.as_written = levels, unseen, spelling, as_written
        self.exact = {level: code for code, level in enumerate(levels) if level not in spelling.missing}
        self.n_texts = sum(isinstance(level, str) for level in levels)

    def codes(self, values: Iterable[Any]) -> list[float]:
        return [self.exact[value] if value in self.exact else self._code(as_level(value)) for value in values]

    @cached_property
    def _by_text(self) -> dict[str, int]:
        texts = {tidy(level): code for level, code in reversed(self.exact.items()) if isinstance(level, str)}
        return {_loosely(text): code for text, code in texts.items()} | texts

    @cached_property
    def _by_meaning(self) -> dict[Level, list[int]]:
        """The levels that are text, by the numbers, booleans or dates that they spell."""
        found: dict[Level, list[int]] = {}
        for text, code in self.exact.items():
            if isinstance(text, str) and (meaning := self.spelling.level(text)) is not None:
                found.setdefault(meaning, []).append(code)
        return found

    def _code(self, level: Level | None) -> float:
        if level is None or level in self.spelling.markers:
            return math.nan
        if level in self.exact:
            return self.exact[level]
        n_alike = self.n_texts if isinstance(level, str) else len(self.levels) - self.n_texts
        if self.as_written and n_alike and level not in self.spelling.missing:
            return self.unseen
        if isinstance(level, str):
            return self._code_of_text(tidy(level))
        if (code := self._by_text.get(_loosely(str(level)))) is not None:
            return code
        codes = self._by_meaning.get(level, [])
        if len(codes) > 1 or (self.n_texts == len(self.levels) > 0 and not self._by_meaning):
            raise changed(f"categories such as {self.levels[codes[0] if codes else 0]!r}", repr(level))
        return codes[0] if codes else self.unseen

    def _code_of_text(self, text: str) -> float:
        if (code := self._by_text.get(text, self._by_text.get(_loosely(text)))) is not None:
            return code
        if not text or text in TEXT_GAPS or text in self.spelling.missing:
            return math.nan
        if self.n_texts == len(self.levels):
            return self.unseen
        if (meaning := self.spelling.level(text)) is not None:
            return self._code(meaning)
        if self.n_texts:
            return self.unseen
        if self.spelling.read(text, "number") is None:
            raise changed(f"categories such as {self.levels[0]!r}", repr(text))
        return math.nan
