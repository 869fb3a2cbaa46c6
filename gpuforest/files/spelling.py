"""SQL that reads text cells as numbers, booleans, dates and durations. Each macro gives NULL where it does not fit."""

from __future__ import annotations

from collections.abc import Iterable

from ..tables.schema import Kind
from .options import ReadOptions

TEXT_GAPS = ("NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", "#N/A", "\\N", "?")
GAPS = ("", *TEXT_GAPS, "na", "None", "none", "NaT", "-", ".")  # among numbers and dates, these too say "no value"

READINGS: dict[str, Kind] = {  # by macro, in order of preference
    "as_given_date": "datetime",
    "as_number": "number",
    "as_boolean": "boolean",
    "as_date": "datetime",
    "as_day_first": "datetime",
    "as_month_first": "datetime",
    "as_duration": "duration",
}

# What looks like a number or a date, though no macro may read it.
NUMERAL = r"[-+−(]?(\p{Sc} ?)?[.,]?\p{Nd}[\p{Nd}.,．\pZ'’]*[-)%\p{Sc}]?"  # noqa: RUF001
QUANTITY = r"[-+]?(\p{Sc}|[A-Z]{3} )? ?[-+(]?\d[\d.,\pZ'’]*\)? ?\D{0,8}"  # noqa: RUF001
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE = (
    rf"(?i)(\pL+,? )?(\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}|\d\d?/\d{{4}}|(\d\d?\w*[-/. ]*)?{_MONTH}[-/., ]*\d{{2,4}}"
    rf"|{_MONTH}\.? \d\d?\w*,? ([\d:]+ )?\d{{4}})([ T,].*)?|\d\d?:\d\d.{{0,12}}"
)

_CLOCKS = ("%I:%M:%S %p", "%I:%M %p")
_TIMES = ("", "T%H:%M:%S", *(f" {time}" for time in ("%H:%M:%S", "%H:%M", "%H:%M:%S.%f", "%H:%M:%S%z", *_CLOCKS)))
_NAMED_MONTHS = ("%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%d-%b-%Y", "%b-%Y", "%b %Y", "%B %Y")
_YEAR_FIRST = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d")


def literal(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def literals(texts: Iterable[object]) -> str:
    return ", ".join(map(literal, texts))


def _strptime(*dates: str) -> str:
    formats = (date + time for date in dates for time in (_TIMES if "%M" not in date else [""]))
    return f"try_strptime(x, [{literals(formats)}])::TIMESTAMPTZ"


def _dated(sql: str) -> str:
    """A year of two digits could be the day, so it takes a format that the user gives."""
    return rf"CASE WHEN regexp_matches(x, '^\d{{4}}[-/.]\d|^[\w-/., ]{{3,14}}[-/. ]\d{{4}}') THEN {sql} END"


def _without_marks(options: ReadOptions) -> str:
    x = "x"
    if options.thousands:
        mark = r"\pZ" if options.thousands == " " else f"[{options.thousands}]"
        grouped = literal(rf"\s*[-+]?\d{{1,3}}({mark}\d{{3}})+([{options.decimal or '.'}]\d*)?\s*")
        x = f"if(regexp_full_match(x, {grouped}), regexp_replace(x, {literal(mark)}, '', 'g'), x)"
    return f"translate({x}, ',.', '.,')" if options.decimal == "," else x


def macros(options: ReadOptions) -> str:
    """The statements that define every macro."""
    given = literals(["", *options.missing])
    iso = r"CASE WHEN regexp_matches(x, '^\d{4}') THEN TRY_CAST(x AS TIMESTAMPTZ) END"
    markers = ", ".join(f"spelled_number({literal(cell)})" for cell in options.missing)
    marked = " OR is_marker(spelled_number(x))" if markers else ""
    is_tidy = "x >= '!' AND strlen(x) = length(x) AND x[-1] >= '!'"  # most cells: ASCII, with no space at either end
    bodies = {
        "without_marks": _without_marks(options),
        # SQL would read the code 10_2 as 102.
        "spelled_number": "CASE WHEN NOT contains(x, '_') THEN TRY_CAST(without_marks(x) AS DOUBLE) END",
        "is_marker": f"coalesce(x IN ({markers or 'NULL'}), false)",  # a number that means no value, such as -999
        "tidy": f"CASE WHEN {is_tidy} THEN x ELSE nfc_normalize(trim(replace(x, chr(160), ' '), ' \t\r\n')) END",
        "is_blank": f"coalesce(tidy(x) IN ({given}), true){marked}",
        "is_gap": f"is_blank(x) OR tidy(x) IN ({literals(GAPS)})",
        "as_number": "CASE WHEN NOT is_blank(x) THEN spelled_number(x) END" if markers else "spelled_number(x)",
        "as_boolean": "CASE lower(x) WHEN 'true' THEN true WHEN 'false' THEN false END",
        "as_given_date": _strptime(options.date_format) if options.date_format else "NULL",
        "as_date": _dated(f"coalesce({iso}, {_strptime(*_NAMED_MONTHS, *_YEAR_FIRST)}, try_strptime(x, '%Y-%m'))"),
        "as_day_first": _dated(_strptime("%d/%m/%Y", "%d.%m.%Y", "%d-%m-%Y")),
        "as_month_first": _dated(_strptime("%m/%d/%Y", "%m-%d-%Y")),
        "as_duration": (
            r"CASE WHEN regexp_full_match(x, '(-?\d+ days?,? \+?)?\d+:\d\d(:\d\d(\.\d+)?)?') "
            "THEN epoch(TRY_CAST(translate(x, ',+', '') AS INTERVAL)) "
            f"WHEN regexp_matches(x, '(?i)\\d [ap]m$') THEN epoch(try_strptime(x, [{literals(_CLOCKS)}])::TIME) END"
        ),
    }
    return "".join(f"CREATE MACRO {name}(x) AS {body};" for name, body in bodies.items())
