"""The options under which a cell that could not be read has a meaning."""

from __future__ import annotations

import re
from datetime import datetime

from .options import Cure

_DATE_PARTS = (  # in the order in which they are picked out of a cell
    (r"\d\d?:\d\d:\d\d", "%H:%M:%S"),
    (r"\d\d?:\d\d", "%H:%M"),
    (r"%H(.*) [ap]m", r"%I\1 %p"),
    (r"[a-z]+day", "%A"),
    (r"mon|tue|wed|thu|fri|sat|sun", "%a"),
    (r"(?<!%)[a-z]{4,}", "%B"),
    (r"(?<!%)[a-z]{3}", "%b"),
    (r"\d{4}", "%Y"),
    (r"^\d\d?(?=/%Y)|(?<=^%Y[-/.])\d\d?", "%m"),
    (r"(?<=^%b-)\d\d$", "%y"),
    (r"\d\d?", "%d"),
    (r"\d\d", "%y"),
)


def number_cures(cell: str) -> list[Cure]:
    """The marks under which the cell is a number."""
    cures = []
    for thousands, decimal in ((None, ","), (None, "."), (",", "."), (".", ","), (" ", "."), (" ", ","), ("'", ".")):
        whole = rf"\d{{1,3}}({re.escape(thousands)}\d{{3}})+" if thousands else r"\d*"
        if re.fullmatch(rf"[-+]?{whole}({re.escape(decimal)}\d+)?", re.sub(r"\s", " ", cell)):
            plain = re.sub(r"\s", "", cell).replace(thousands or " ", "").replace(decimal, ".")
            marks = {"decimal": decimal} | ({"thousands": thousands} if thousands else {})
            cures.append(Cure(f"If it means {plain} with {decimal!r} as the decimal mark", marks))
    return cures


def date_cures(cell: str) -> list[Cure]:
    """The formats under which the cell is a date."""
    if match := re.match(r"\d\d?([-/.])\d\d?\1(\d{4}|\d\d)\b", cell):
        year = "%Y" if len(match[2]) == 4 else "%y"
        orders = {"day": ("%d", "%m", year), "month": ("%m", "%d", year)}
        orders |= {"year": (year, "%m", "%d")} if year == "%y" else {}
        return [
            Cure(f"If the {part} is first", {"date_format": match[1].join(order)}) for part, order in orders.items()
        ]
    guess = cell
    for pattern, code in _DATE_PARTS:
        guess = re.sub(pattern, code, guess, count=1, flags=re.IGNORECASE)
    try:
        date = datetime.strptime(cell, guess)
    except ValueError:
        return []
    is_whole = "%y" in guess.lower() and re.search("%[mbB]", guess) and not re.search(r"\d", guess)
    return [Cure(f"If it means {date}", {"date_format": guess})] if is_whole else []
