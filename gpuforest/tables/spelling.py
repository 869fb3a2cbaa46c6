"""What a cell of text spells: a gap, a number, a boolean, a date or a duration. Frames and files share these rules."""

from __future__ import annotations

import calendar
import datetime as dt
import math
import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from .values import EPOCH, Kind, Level, as_level, as_number, kind_of

TEXT_GAPS = frozenset(("NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", "#N/A", "\\N", "?"))
GAPS = TEXT_GAPS | {"", "na", "None", "none", "NaT", "-", "."}  # among numbers and dates, these too say "no value"
SPELLED_KINDS: tuple[Kind, ...] = ("datetime", "number", "boolean", "duration")  # a date_format may claim 20240131

MONTH = (
    "(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?"
    "|nov(?:ember)?|dec(?:ember)?)"
)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NUMBER = re.compile(r"(?ai)[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf(inity)?|nan)")
_CLOCK = r"(?P<hour>\d+):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d)(?:\.(?P<fraction>\d+))?)?(?: ?(?P<half>[ap])m)?"
_DURATION = re.compile(rf"(?ai)(?:(?P<days>-?\d+) days?,? \+?)?{_CLOCK}")
_TIME = re.compile(rf"(?ai)(?:,? |T){_CLOCK} ?(?:Z|UTC|(?P<zone>[-+]\d\d):?(?P<zone_minutes>[0-5]\d)?)?$")
_EITHER_ORDER = re.compile(r"(?a)(?P<day>\d\d?)([-/])(?P<month>\d\d?)\2(?P<year>\d{4})")
_PLAIN_ISO = re.compile(r"(?a)\d{4}-\d\d-\d\d([T ]([01]\d|2[0-3]):[0-5]\d:[0-5]\d)?")
_DATES = [  # a year of two digits could be the day, so it takes a date_format
    re.compile(r"(?a)(?P<year>\d{4})([-/.])(?P<month>\d\d?)\2(?P<day>\d\d?)"),
    re.compile(r"(?a)(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{4})"),
    re.compile(r"(?a)(?P<year>\d{4})-(?P<month>\d\d)"),
    re.compile(rf"(?ai)(?:(?P<day>\d\d?)[- ])?(?P<month>{MONTH})[- ](?P<year>\d{{4}})"),
    re.compile(rf"(?ai)(?P<month>{MONTH}) (?P<day>\d\d?), (?P<year>\d{{4}})"),
]


def tidy(cell: str) -> str:
    """Without padding, and with one spelling of each accent and of the space."""
    return cell.strip() if cell.isascii() else unicodedata.normalize("NFC", cell.replace("\xa0", " ").strip())


def _boolean(text: str) -> bool | None:
    return {"true": True, "false": False}.get(text.lower())


def _clock_seconds(clock: re.Match, whole: int) -> float | None:
    """`whole` seconds plus the time on a clock, rounded as `values.seconds` rounds."""
    hour, half = int(clock["hour"]), clock["half"]
    if half and not 1 <= hour <= 12:
        return None
    hour = hour % 12 + 12 * (half in "pP") if half else hour
    whole += 3600 * hour + 60 * int(clock["minute"]) + int(clock["second"] or 0)
    return whole + int((clock["fraction"] or "")[:9].ljust(9, "0")) / 10**9


def _duration(text: str) -> float | None:
    clock = _DURATION.fullmatch(text)
    return _clock_seconds(clock, 86400 * int(clock["days"] or 0)) if clock else None


@dataclass(frozen=True)
class Spelling:
    """How a table spells its cells. `date_order` says whether the "day" or the "month" is first in 01/02/2024."""

    missing: tuple[str, ...] = ()
    decimal: str | None = None
    thousands: str | None = None
    date_format: str | None = None
    date_order: str | None = None

    @cached_property
    def gaps(self) -> frozenset[str]:
        return GAPS.union(self.missing)

    @cached_property
    def markers(self) -> list[float]:
        """The numbers that mean no value, such as -999."""
        return [number for number in map(self._number, self.missing) if number is not None]

    def read(self, value: Any, kind: Kind) -> float | None:
        """A value as it stands in a chunk, if it is of that kind or is text that spells one. A gap is NaN."""
        if not isinstance(value, str):
            found = kind_of(value)
            if found == "category":
                return self.read(as_level(value), kind)
            number = as_number(value)
            return number if found == kind or math.isnan(number) or (found, kind) == ("boolean", "number") else None
        if (text := tidy(value)) in self.gaps:
            return math.nan
        if kind == "number":
            return self._number(text)
        return self._date(text) if kind == "datetime" else _boolean(text) if kind == "boolean" else _duration(text)

    def level(self, text: str, kinds: tuple[Kind, ...] = SPELLED_KINDS) -> Level | None:
        """The level that text would be if it were held as the first of `kinds` that it spells."""
        for kind in kinds:
            if (number := self.read(text, kind)) is not None:
                if kind == "number" and 2**53 <= abs(number) < 1e300 and re.fullmatch(r"[-+]?\d+", tidy(text)):
                    return int(text)
                return as_level(number)
        return None

    def order_shown(self, text: str) -> str | None:
        """Whether a date has the "day" first, the "month", or could have "either". None if it does not matter."""
        parts = _EITHER_ORDER.match(text)
        if not parts or (self.date_format and self._formatted_date(text) is not None):
            return None
        first, second = int(parts["day"]), int(parts["month"])
        return "day" if first > 12 else "month" if second > 12 else "either" if first != second else None

    def without_marks(self, text: str) -> str:
        """A number with no marks between its thousands, and with a decimal point."""
        if self.thousands and self._grouped.fullmatch(text):
            text = "".join(text.split(None if self.thousands == " " else self.thousands))
        return text.translate({ord(","): ".", ord("."): ","}) if self.decimal == "," else text

    @cached_property
    def _grouped(self) -> re.Pattern:
        mark = r"\s" if self.thousands == " " else f"[{self.thousands}]"
        return re.compile(rf"[-+]?\d{{1,3}}({mark}\d{{3}})+([{self.decimal or '.'}]\d*)?")

    def _number(self, text: str) -> float | None:
        text = self.without_marks(text)
        return float(text) if _NUMBER.fullmatch(text) else None

    def _formatted_date(self, text: str) -> float | None:
        def whole(cell: str) -> float:
            return as_number(dt.datetime.strptime(cell, (self.date_format or "").replace("%-", "%")))

        time = None if "%M" in (self.date_format or "") else _TIME.search(text)
        try:
            return _at_time(int(whole(text[: time.start()])), time) if time else whole(text)
        except (ValueError, re.error):
            return None

    def _date(self, text: str) -> float | None:
        if self.date_format and (seconds := self._formatted_date(text)) is not None:
            return seconds
        if _PLAIN_ISO.fullmatch(text):  # the commonest spelling, which Python reads much faster
            try:
                return (dt.datetime.fromisoformat(text) - EPOCH).total_seconds()
            except ValueError:
                return None
        time = _TIME.search(text) if ":" in text else None
        day = text[: time.start()] if time else text
        if found := _EITHER_ORDER.fullmatch(day):
            parts = found.groupdict()
            if int(parts["month"]) > 12 or (self.date_order == "month" and int(parts["day"]) <= 12):
                parts["day"], parts["month"] = parts["month"], parts["day"]
        elif found := next(filter(None, (pattern.fullmatch(day) for pattern in _DATES)), None):
            parts = found.groupdict()
        else:
            return None
        month = int(parts["month"]) if parts["month"].isdigit() else _MONTHS.index(parts["month"][:3].lower()) + 1
        try:
            midnight = calendar.timegm(dt.date(int(parts["year"]), month, int(parts.get("day") or 1)).timetuple())
        except ValueError:
            return None
        return _at_time(midnight, time) if time else float(midnight)


def _at_time(midnight: int, time: re.Match) -> float | None:
    zone = time["zone"] or "+00"
    offset = 3600 * int(zone) + 60 * int(zone[0] + (time["zone_minutes"] or "0"))
    return _clock_seconds(time, midnight - offset) if int(time["hour"]) <= 24 else None
