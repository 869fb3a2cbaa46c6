"""The target and weight columns, which are held in memory."""

from __future__ import annotations

import contextlib
import unicodedata
from collections.abc import Collection
from decimal import Decimal
from typing import Any

import numpy as np

from ..tables import Column, Schema
from ..tables.census import FEW_VALUES
from ..tables.columns import column_numbers, naming
from ..tables.levels import are_codes
from ..tables.sources import arrow_source, is_text, stored_kind
from ..tables.spelling import TEXT_GAPS, tidy
from ..tables.values import Kind, as_level
from .cells import cell_source, trimmed
from .options import Cure, FileError
from .scan import Batch
from .survey import Survey, recount, run_surveys

Labels = tuple[np.ndarray, np.ndarray]  # a value for every row, and whether it is there


def seems_labelled(survey: Survey, cells: Any) -> np.ndarray:
    """Which rows have a label, as far as can be told before all labels are known: None may be a gap or a class."""
    if stored_kind(survey.raw.type) == "number":
        return ~np.isnan(_numbers(survey, [cells], "number"))
    cells = trimmed(cells, survey.spelling) if survey.raw.is_written else cells
    return cells.is_valid().to_numpy(zero_copy_only=False)


def _numbers(survey: Survey, parts: list[Any], kind: Kind) -> np.ndarray:
    schema, spelling = Schema((Column(survey.raw.name, kind),), named=True), survey.settled()
    sources = (cell_source(cells.cast(survey.raw.type), kind, spelling) for cells in parts)
    with naming(survey.raw.name):
        return np.concatenate([column_numbers(schema, 0, source, slice(None)) for source in sources])


def _exact_integers(survey: Survey, cells: Any, present: np.ndarray, rounded: np.ndarray) -> np.ndarray:
    """Whole labels that are too long for floats, read again from their digits."""
    name, spelled = survey.raw.name, survey.spelling.without_marks if is_text(cells.type) else str
    pairs = zip(cells.to_pylist(), present, strict=True)
    numbers = [int(Decimal(spelled(tidy(str(cell))))) if is_present else 0 for cell, is_present in pairs]
    for dtype in (np.int64, np.uint64):
        with contextlib.suppress(OverflowError):
            return np.array(numbers, dtype)
    if len(set(numbers)) > len(np.unique(rounded)):
        problem = f"Column {name!r} has numbers of over 64 bits that differ only in their last digits."
        raise FileError(f"{problem} Round them.", Cure("If they are classes", {"categorical_features": [name]}))
    return rounded


def _number_labels(survey: Survey, cells: Any, kind: Kind) -> Labels:
    """Text does not tell 1 from 1.0, and classes are better named 1. A file's own types stay as they are."""
    if kind == "datetime":
        raise FileError(f"The target {survey.raw.name!r} holds dates. It must hold classes or numbers.")
    numbers, stored = _numbers(survey, cells.chunks, kind), str(cells.type)
    numbers = np.where(present := ~np.isnan(numbers), numbers, 0)
    if "int" in stored or kind == "boolean":
        return numbers.astype(bool) if kind == "boolean" else cells.fill_null(0).to_numpy(), present
    is_digits = is_text(cells.type) or stored.startswith("decimal")
    if not (is_digits and np.isfinite(numbers).all() and (numbers == np.rint(numbers)).all()):
        return numbers, present
    if np.abs(numbers).max() >= 2**53:
        return _exact_integers(survey, cells, present, numbers) if kind == "number" else numbers, present
    return numbers.astype(np.int64) if is_text(cells.type) else numbers, present


def text_labels(survey: Survey, cells: Any, kept: Collection[Any] = TEXT_GAPS) -> Labels:
    """In a text file NA and the like are gaps, unless they are `kept`. Rows share one string for each class."""
    distinct, inverse = arrow_source(cells).factors(slice(None))
    labels = [None if level is None else str(level) for level in map(as_level, distinct)]
    gaps = {None, *survey.spelling.missing}
    if survey.raw.is_written:
        labels, gaps = [label and tidy(label) for label in labels], gaps | {""} | (TEXT_GAPS - set(kept))
    labels.append(None)  # for position -1
    return np.array(labels, object)[inverse], np.array([label not in gaps for label in labels])[inverse]


def _check_classes(name: str, labels: np.ndarray) -> None:
    """Refuses typed labels that may be gaps, or other spellings of another label."""
    as_written = Cure("If every spelling is a class of its own", {"categorical_features": [name]})
    seen: dict[str, str] = {}
    for label in sorted(set(labels.tolist())):
        if label in TEXT_GAPS:
            skip = Cure("To skip those rows", {"missing": [label]})
            raise FileError(f"Column {name!r} has the label {label!r}, which may mean no label.", skip, as_written)
        key = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
        if seen.setdefault(key, label) != label and len(key) > 1:
            problem = f"Column {name!r} has both {seen[key]!r} and {label!r}. If they are one class, spell them alike."
            raise FileError(problem, as_written)


def read_labels(survey: Survey, cells: Any) -> Labels:
    """A whole column, as a chunked array. Text that Parquet stores is a label as it stands, unless it is `expected`."""
    name = survey.raw.name
    if (kind := stored_kind(survey.raw.type)) != "category":
        return _number_labels(survey, cells, kind)
    is_spelled = survey.raw.is_written or survey.expected
    if not is_spelled and (survey.listed or survey.raw.categorical):
        return text_labels(survey, cells)
    batches = [Batch(survey.scan.files.paths[0], len(part), {name: part}) for part in cells.chunks]
    survey.start(counting=survey.listed or not is_spelled)
    run_surveys([survey], batches)
    recount([survey], lambda _: batches)
    census, totals = survey.census, survey.counts.commonest()
    is_code = survey.listed and census.kind == "number" and are_codes(totals, survey.spelling)
    if is_spelled and census.fitting and not is_code:
        return _number_labels(survey, cells, census.kind or "number")
    if not is_spelled and census.kind == "number" and len(totals) > FEW_VALUES:
        cures = Cure("To convert it", {"parse": [name]}), Cure("If they are classes", {"categorical_features": [name]})
        raise FileError(f"The target {name!r} is stored as text, but holds numbers.", *cures)
    labels, present = text_labels(survey, cells, () if census.kind else TEXT_GAPS)
    if is_spelled and not survey.listed:
        with survey.explaining():
            census.refuse_near_miss(totals, strict=True)
        _check_classes(name, labels[present])
    return labels, present


def read_weights(survey: Survey, cells: Any) -> np.ndarray:
    name = survey.raw.name
    if stored_kind(survey.raw.type) not in ("number", "category"):
        raise FileError(f"The weight column {name!r} must hold numbers.")
    weights, present = read_labels(survey, cells)
    if not (valid := present & np.isfinite(weights) & (weights >= 0)).all():
        row = valid.argmin()
        raise FileError(
            f"The weight column {name!r} needs a finite number of 0 or more in every row, but labelled row {row + 1} "
            f"has {weights[row] if present[row] else 'none'}."
        )
    return weights
