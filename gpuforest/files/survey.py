"""Gathers what the rules of `tables` need to know of a column, a batch at a time, and words their refusals."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow.compute as pc

from ..tables import Column
from ..tables.census import Census, Misread
from ..tables.columns import Tally, count_values, decide_column, naming
from ..tables.levels import are_codes, merge_orders
from ..tables.sources import arrow_source, stored_kind
from ..tables.spelling import SPELLED_KINDS, TEXT_GAPS, Spelling, tidy
from ..tables.values import PLURALS, Kind, Level, as_level
from .cells import read_quickly, trimmed
from .counts import Counts
from .cures import date_cures, number_cures
from .options import Cure, FileError
from .scan import Batch, RawColumn, Scan

_POINT_GROUPS = r"^(-?[1-9]\d{0,2}\.\d{3}|-?\d{1,3})$"


class Survey:
    """One column. `listed` says that it is meant as a category, and `expected` which kinds it may be, if known."""

    def __init__(self, scan: Scan, raw: RawColumn, listed: bool = False, expected: Sequence[Kind] = ()) -> None:
        self.scan, self.raw, self.spelling, self.listed, self.expected = scan, raw, scan.spelling, listed, expected
        self.categorical = raw.categorical and not expected
        self.kind: Kind = "category" if self.categorical else stored_kind(raw.type)
        self.reads_cells = listed or self.kind == "category"
        self.start(counting=listed or self.categorical)

    def start(self, counting: bool) -> None:
        """Values are counted once no kind fits them. If that is late, `recount` makes another pass."""
        kinds = self.expected or (["number"] if self.categorical else SPELLED_KINDS)
        self.census, self.counts, self.counting = Census(self.spelling, (), kinds), Counts(), counting
        self.has_uncounted, self.order = False, tuple[Level, ...]()
        marks = self.spelling.decimal or self.spelling.thousands
        layout = self.scan.layouts.get(self.scan.files.paths[0])
        self.may_group = not marks and layout is not None and layout.separator != ","
        self.grouped, self.has_hundreds = list[str](), False

    def add(self, cells: Any) -> None:
        if self.may_group:
            self._note_groups(cells)
        quick = None if self.counting else read_quickly(cells, self.census.fitting, self.spelling)
        if quick is not None and not (is_gap := np.isnan(quick)).all():
            self.census.add([cells[int(is_gap.argmin())].as_py()])  # one cell speaks for all
            self.has_uncounted = True
            return
        with naming(self.raw.name):
            tally = count_values(arrow_source(cells))[0]
            self.order = merge_orders([self.order, tally.order])
            levels = [as_level(v) if n else None for v, n in zip(tally.values, tally.counts, strict=True)]
        self.census.add(levels if self.kind == "category" else ())
        if self.expected and not self.census.fitting:
            with self.explaining():
                raise self.census.misread("number" if self.expected == SPELLED_KINDS else self.expected[0], levels)
        is_counted = self.counting or not self.census.kind
        self.counts.add(zip(levels, tally.counts, strict=True) if is_counted else ())
        self.has_uncounted |= not is_counted

    def _note_groups(self, cells: Any) -> None:
        """1.234 beside 567, with never another count of decimals, may have a point between its thousands."""
        cells = trimmed(cells, self.spelling).drop_null()
        self.may_group = all(re.match(_POINT_GROUPS, cell) for cell in cells[:9].to_pylist())  # spares most the rest
        self.may_group = self.may_group and not pc.match_substring_regex(cells, _POINT_GROUPS).false_count
        if self.may_group:
            self.grouped += cells.filter(pc.match_substring(cells, "."))[:3].to_pylist()
            self.has_hundreds |= pc.match_substring_regex(cells, r"^-?[1-9]\d\d$").true_count > 0

    def settled(self) -> Spelling:
        """The spelling that reads the column in only one way."""
        if self.may_group and len(self.grouped) > 2 and self.has_hundreds:
            raise FileError(
                f"Column {self.raw.name!r} is ambiguous: {self._place(self.grouped[0])}",
                Cure("If the point groups thousands", {"decimal": ",", "thousands": "."}),
                Cure("If it is a decimal point", {"decimal": "."}),
            )
        with self.explaining():
            return self.census.settled() if self.census.kind == "datetime" else self.spelling

    def tally(self) -> Tally:
        """The column as a frame would hold it: text files have only words for a gap, and no types for levels."""
        totals = self.counts.commonest((kind := self.census.kind) == "number" and self.raw.is_written)
        values: list[Any] = list(totals)
        if self.raw.is_written:
            gaps = self.spelling.gaps if kind else {"", *self.spelling.missing, *(() if self.listed else TEXT_GAPS)}
            values = [None if text in gaps else text for text in map(tidy, values)]
            if kind and self.listed and not (kind == "number" and are_codes(totals, self.spelling)):
                spelling = self.settled()
                values = [text and spelling.level(text, (kind,)) for text in values]
        absent = {*self.spelling.missing, *self.spelling.markers}
        values = [None if value in absent else value for value in values]
        order = self.order or (tuple(sorted(set(values) - {None})) if self.raw.ordered else ())
        return Tally(self.kind, True, values, list(totals.values()), self.categorical, order)

    def column(self, categorical_features: Any) -> Column:
        name, is_open = self.raw.name, self.kind == "category" and not self.listed
        if is_open and self.raw.is_written and not self.census.has_values:
            return Column(name, "number")
        if is_open and categorical_features is None and self.census.has_values and not self.census.kind:
            raise FileError(f"Column {name!r} is text.", Cure("If it is a category", {"categorical_features": [name]}))
        with self.explaining(Cure("To leave it out", {"drop": [name]})):
            return decide_column(name, self.tally(), self.listed, categorical_features, self.census)

    def _place(self, cell: Any) -> str:
        """A clause that says where a cell is. Finding it takes a pass."""
        text, n_rows, path = tidy(str(cell)), 0, None
        for batch in self.scan.batches([self.raw]):
            n_rows, path = n_rows * (batch.path == path), batch.path
            for row, found in enumerate(batch.columns[self.raw.name].to_pylist(), n_rows + 1):
                if tidy(str(found)) == text:
                    return f"data row {row}{f' of {path}' * (len(self.scan.files.paths) > 1)} has {text[:80]!r}."
            n_rows += batch.n_rows
        return f"it has {text[:80]!r}."

    @contextmanager
    def explaining(self, *last_cures: Cure) -> Iterator[None]:
        """Gives a refusal the row of its cell, and the options that would settle it."""
        try:
            yield
        except Misread as error:
            name, cell = self.raw.name, tidy(str(error.cell))
            cures = date_cures(cell) if error.kind == "datetime" else number_cures(cell)
            if error.is_ambiguous:
                raise FileError(f"Column {name!r} is ambiguous: {self._place(cell)}", *cures) from None
            if error.is_stray and not cures and not re.fullmatch(r"[^<>\w]?\d[\d\W]*", cell):
                cures = [Cure("If that cell means no value", {"missing": [cell]})]
            if not self.expected:
                cures += [Cure("If it is a category", {"categorical_features": [name]}), *last_cures]
            holds = f"{'should hold' if self.expected else 'holds mostly'} {PLURALS[error.kind]}"
            problem = f"Column {name!r} {holds}, but {self._place(cell)} Correct the file, or say what is meant."
            raise FileError(problem, *cures) from None


def run_surveys(surveys: Iterable[Survey], batches: Iterable[Batch]) -> int:
    """Returns the number of rows."""
    reading, n_rows = [survey for survey in surveys if survey.reads_cells], 0
    for batch in batches:
        n_rows += batch.n_rows
        for survey in reading if batch.n_rows else ():
            survey.add(batch.columns[survey.raw.name])
    return n_rows


def recount(surveys: Iterable[Survey], batches: Callable[[list[RawColumn]], Iterable[Batch]]) -> None:
    """Another pass for the columns, if any, that began as numbers or dates and turned out to be neither."""
    if short := [survey for survey in surveys if survey.has_uncounted and not survey.census.kind]:
        for survey in short:
            survey.start(counting=True)
        run_surveys(short, batches([survey.raw for survey in short]))
