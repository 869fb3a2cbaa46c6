"""The target and weight columns, which are held in memory."""

from __future__ import annotations

import contextlib
import unicodedata
from collections.abc import Collection, Sequence
from decimal import Decimal

import numpy as np

from .options import Cure, FileError
from .scan import RawColumn, Scan
from .spelling import TEXT_GAPS
from .survey import Field, text_field
from .table import batch_rows, select


def is_present(field: Field) -> str:
    """SQL for whether a row has a value."""
    return f"NOT isnan({field.sql})" if field.type in ("FLOAT", "DOUBLE") else f"({field.sql}) IS NOT NULL"


def _vector(batches: list, field: Field) -> np.ndarray:
    import pyarrow

    column = pyarrow.chunked_array(batches)
    if field.kind == "category":  # rows share one string object for each class
        encoded = column.unify_dictionaries().combine_chunks()
        return encoded.dictionary.to_numpy(zero_copy_only=False)[encoded.indices.to_numpy()]
    return (column.cast("string").cast("double") if field.type.startswith("DECIMAL") else column).to_numpy()


def _read_vectors(scan: Scan, fields: Sequence[Field], where: str) -> list[np.ndarray]:
    """Whole columns as NumPy arrays."""
    parts: list[list] = [[] for _ in fields]
    for batch in scan.batches(select([field.sql for field in fields], where), batch_rows(len(fields))):
        for part, column, field in zip(parts, batch.columns, fields, strict=True):
            part.append(column.dictionary_encode() if field.kind == "category" else column)
    if not sum(map(len, parts[0])):
        raise FileError(f"{scan.location} has no row with a value in column {fields[0].name!r}.")
    return [_vector(part, field) for part, field in zip(parts, fields, strict=True)]


def _exact_integers(scan: Scan, raw: RawColumn, where: str, rounded: np.ndarray) -> np.ndarray:
    """Whole labels that are too long for floats, read again from their digits."""
    sql = f"without_marks({raw.sql})" if raw.type == "VARCHAR" else f"{raw.sql}::VARCHAR"
    [cells] = _read_vectors(scan, [Field(raw.name, sql, "category", "VARCHAR")], where)
    numbers = [int(Decimal(cell)) for cell in cells]
    for dtype in (np.int64, np.uint64):
        with contextlib.suppress(OverflowError):
            return np.array(numbers, dtype)
    if len(set(numbers)) > len(np.unique(rounded)):
        problem = f"Column {raw.name!r} has numbers of over 64 bits that differ only in their last digits."
        raise FileError(f"{problem} Round them.", Cure("If they are classes", {"categorical_features": [raw.name]}))
    return rounded


def _whole_numbers_as_integers(scan: Scan, field: Field, where: str, labels: np.ndarray) -> np.ndarray:
    """Text does not tell 1 from 1.0, and classes are better named 1. A file's own floats stay as they are."""
    raw = scan.find(field.name)
    is_digits = raw.type == "VARCHAR" or raw.type.startswith("DECIMAL")
    if not (is_digits and labels.dtype.kind == "f" and np.isfinite(labels).all() and (labels == np.rint(labels)).all()):
        return labels
    if np.abs(labels).max() >= 2**53:
        return _exact_integers(scan, raw, where, labels) if field.kind == "number" else labels
    return labels if scan.files.is_parquet else labels.astype(np.int64)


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


def may_be_labelled(targets: list[RawColumn]) -> str:
    """SQL that leaves out rows with an empty label, whose other cells then do not matter."""
    return " AND ".join(f"NOT is_blank({c.sql})" for c in targets if c.type == "VARCHAR" and not c.stored) or "true"


def label_field(scan: Scan, field: Field) -> Field:
    return text_field(scan, scan.find(field.name), TEXT_GAPS) if field.kind == "category" else field


class Labels:
    """The targets and at most one weight."""

    def __init__(self, scan: Scan, targets: list[Field], weights: list[Field]) -> None:
        self.scan, self.targets, self.weights = scan, targets, weights
        self.where = " AND ".join(map(is_present, targets))
        if not targets:
            raise ValueError("Name the target column.")
        for field in targets:
            if field.kind == "datetime":
                raise FileError(f"The target {field.name!r} holds dates. It must hold classes or numbers.")
        for field in weights:
            if field.kind != "number":
                raise FileError(f"The weight column {field.name!r} must hold numbers.")

    def read(self, as_written: Collection[str]) -> tuple[np.ndarray, np.ndarray | None, int]:
        n_rows = self.scan.count_rows(self.where)
        vectors = _read_vectors(self.scan, self.targets + self.weights, self.where)
        weight = vectors.pop() if self.weights else None
        if weight is not None and not (valid := np.isfinite(weight) & (weight >= 0)).all():
            raise FileError(
                f"The weight column {self.weights[0].name!r} needs a finite number of 0 or more in every row, but "
                f"labelled row {valid.argmin() + 1} has {weight[valid.argmin()]}."
            )
        for j, field in enumerate(self.targets):
            vectors[j] = _whole_numbers_as_integers(self.scan, field, self.where, vectors[j])
            if field.kind == "category" and field.name not in as_written and not self.scan.files.is_parquet:
                _check_classes(field.name, vectors[j])
        y = vectors[0] if len(vectors) == 1 else np.column_stack(vectors)
        return y, weight, n_rows - len(y)
