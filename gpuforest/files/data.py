"""Opens files for training, prediction or evaluation."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..tables import Column, Schema
from ..tables.schema import FORMATS, Kind, listed_features
from .features import count_levels, trained_fields
from .labels import Labels, label_field, may_be_labelled
from .options import Cure, FileError, ReadOptions, as_list
from .scan import RawColumn, Scan
from .survey import Survey, text_field
from .table import FileTable

Location = str | os.PathLike


class LabelledData(NamedTuple):
    """The rows that have a label. `n_skipped` counts the others."""

    table: FileTable
    y: np.ndarray
    sample_weight: np.ndarray | None
    n_skipped: int


def training_data(
    path: Location,
    target: str | Sequence[str],
    *,
    weight: str | None = None,
    categorical_features: Any = "from_dtype",
    drop: Sequence[str] = (),
    parse: Sequence[str] = (),
    **options: Any,
) -> LabelledData:
    """Opens a file, a folder or a glob for `fit`. The features are all columns but `target`, `weight` and `drop`.

    Text columns are categories, and `categorical_features` adds to them. `parse` names text columns of a Parquet file
    that hold numbers or dates. The other options are those of `ReadOptions`.
    """
    scan = Scan(path, ReadOptions(**options), as_list(target))
    targets, weights = _find_all(scan, target), _find_all(scan, weight)
    unused = {*scan.row_labels, *(column.name for column in [*targets, *weights, *_find_all(scan, drop)])}
    features = [column for column in scan.columns if column.name not in unused]
    if not features:
        raise FileError(f"{scan.location} has no column left to learn from.")
    listed = _listed(scan, categorical_features, features)
    expected: dict[str, Kind | None] = {column.name: None for column in _find_all(scan, parse)}
    expected |= {column.name: "number" for column in weights}
    survey = Survey(scan, may_be_labelled(targets), listed, expected, essential=[column.name for column in targets])
    fields = survey.fields([*targets, *weights, *features])
    labels = Labels(scan, [label_field(scan, fields[c.name]) for c in targets], [fields[c.name] for c in weights])
    y, sample_weight, n_skipped = labels.read(as_written=listed)
    used = [fields[column.name] for column in features]
    if categorical_features is None and (text := [field.name for field in used if field.kind == "category"]):
        raise FileError(f"Column {text[0]!r} is text.", Cure("If it is a category", {"categorical_features": text}))
    levels = count_levels(
        scan, [field for field in used if field.kind == "category" or field.name in listed], labels.where
    )
    columns = tuple(
        Column(f.name, "category", levels[f.name]) if f.name in levels else Column(f.name, f.kind) for f in used
    )
    formats = {name: text for name in FORMATS if (text := getattr(scan.options, name))}
    schema = Schema(columns, named=True, missing=tuple(scan.options.missing), formats=formats)
    table = FileTable(scan, used, labels.where, len(y), schema, columns, keep=True)
    return LabelledData(table, y, sample_weight, n_skipped)


def prediction_data(path: Location, schema: Schema, **options: Any) -> FileTable:
    """Opens files for `predict`: every row, with the columns and types of a training schema."""
    scan = Scan(path, _trained_options(schema, **options), schema.names)
    fields, spelled = trained_fields(scan, schema, scan.columns, "true")
    if not (n_rows := scan.count_rows("true")):
        raise FileError(f"{scan.location} has no rows.")
    return FileTable(scan, fields, "true", n_rows, schema, spelled, keep=False)


def evaluation_data(
    path: Location,
    schema: Schema,
    target: str,
    *,
    weight: str | None = None,
    classes: Collection[Any] = (),
    **options: Any,
) -> LabelledData:
    """Opens files to score a model: the rows with a label, which is read as text if the model's `classes` are."""
    scan = Scan(path, _trained_options(schema, **options), [*schema.names, target])
    targets, weights = _find_all(scan, target), _find_all(scan, weight)
    is_text = any(isinstance(label, str) for label in classes)
    numeric = [*weights] if is_text else [*weights, *targets]
    fields = Survey(scan, may_be_labelled(targets), (), {column.name: "number" for column in numeric}).fields(numeric)
    label = text_field(scan, targets[0], classes) if is_text else fields[targets[0].name]
    labels = Labels(scan, [label], [fields[column.name] for column in weights])
    y, sample_weight, n_skipped = labels.read(as_written=[label.name])
    candidates = [column for column in scan.columns if column not in targets + weights]
    used, spelled = trained_fields(scan, schema, candidates, labels.where)
    table = FileTable(scan, used, labels.where, len(y), schema, spelled, keep=False)
    return LabelledData(table, y, sample_weight, n_skipped)


def _trained_options(schema: Schema, missing: Sequence[str] = (), **options: Any) -> ReadOptions:
    """Cells are spelled as in training, unless an option says otherwise. Either mark of numbers replaces both."""
    given = {name: value for name, value in options.items() if value is not None}
    replaced = {"decimal", "thousands"} if given.keys() & {"decimal", "thousands"} else set()
    kept: dict[str, Any] = {name: text for name, text in schema.formats.items() if name not in replaced}
    return ReadOptions(missing=[*schema.missing, *as_list(missing)], **kept | given)


def _find_all(scan: Scan, names: str | Sequence[str] | None) -> list[RawColumn]:
    return [scan.find(name) for name in as_list(names)]


def _listed(scan: Scan, categorical_features: Any, features: list[RawColumn]) -> set[str]:
    is_list = isinstance(categorical_features, (list, tuple, np.ndarray))
    if is_list and all(isinstance(item, str) for item in categorical_features):
        return {scan.find(name).name for name in categorical_features}
    names = [column.name for column in features]
    return {names[j] for j in listed_features(categorical_features, names)}
