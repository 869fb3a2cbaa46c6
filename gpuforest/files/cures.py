"""The options under which a cell that could not be read has a meaning."""

from __future__ import annotations

import re

from ..tables.spelling import Spelling
from .options import Cure

_FORMATS = (  # that cannot be mistaken for one another
    *("%d-%b-%y", "%d %b %y", "%d%b%Y", "%b-%y", "%b %d %Y", "%B %d %Y", "%m/%Y", "%a, %d %b %Y", "%a %d %B %Y"),
    *("%A, %B %d, %Y", "%A, %d %B %Y", "%a %b %d %H:%M:%S %Y", "%Y-%m-%d at %H:%M"),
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
        orders = {"day": "%d/%m/%Y", "month": "%m/%d/%Y"}
        orders = orders if len(match[2]) == 4 else {"day": "%d/%m/%y", "month": "%m/%d/%y", "year": "%y/%m/%d"}
        return [
            Cure(f"If the {part} is first", {"date_format": f.replace("/", match[1])}) for part, f in orders.items()
        ]
    fitting = (guess for guess in _FORMATS if Spelling(date_format=guess).read(cell, "datetime") is not None)
    return [Cure("If it is a date", {"date_format": guess}) for guess in fitting][:1]
