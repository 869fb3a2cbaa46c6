"""Opens files for training, prediction or evaluation. One pass surveys them, and a second converts them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow

from ..tables import Schema
from ..tables.schema import listed_features
from ..tables.spelling import SPELLED_KINDS
from ..tables.values import Kind
from .labels import Labels, read_labels, read_weights, seems_labelled, text_labels
from .options import FileError, ReadOptions, as_list
from .paths import Location
from .scan import Batch, Scan
from .survey import Survey, recount, run_surveys
from .table import FileTable

_MAY_SPELL: dict[Kind, list[Kind]] = {"datetime": ["datetime"], "duration": ["duration"]}  # by the kind in training
_MAY_SPELL |= {"number": ["number", "boolean"], "boolean": ["boolean", "number"]}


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
    also_categorical: Sequence[str] = (),
    drop: Sequence[str] = (),
    parse: Sequence[str] = (),
    **options: Any,
) -> LabelledData:
    """Opens a file, a folder or a glob for `fit`. The features are all columns but `target`, `weight` and `drop`.

    `categorical_features` means what it does for a frame, and `also_categorical` adds to that. `parse` names Parquet
    text, such as a target, that must be read as numbers or dates. The other options are those of `ReadOptions`.
    """
    if not (names := as_list(target)):
        raise ValueError("Name the target column.")
    scan = Scan(path, ReadOptions(**options), names, names)
    unused = {*scan.row_labels, *map(scan.name_of, [*names, *as_list(weight), *as_list(drop)])}
    if not (features := scan.find(name for name in scan.by_name if name not in unused)):
        raise FileError(f"{scan.location} has no column left to learn from.")
    listed = _listed(scan, categorical_features, [raw.name for raw in features])
    listed |= set(map(scan.name_of, as_list(also_categorical)))
    parsed = dict.fromkeys(map(scan.name_of, as_list(parse)), SPELLED_KINDS)
    every = [Survey(scan, raw, raw.name in listed, parsed.get(raw.name, ())) for raw in features + scan.find(names)]
    surveys, targets = every[: len(features)], every[len(features) :]
    y, weights, used = _survey_labelled(surveys, targets, weight, read_labels)
    spellings = [survey.settled() for survey in surveys]
    columns = [survey.column(categorical_features) for survey in surveys]
    schema = Schema.learned(columns, True, scan.spelling, spellings)
    return LabelledData(FileTable(scan, surveys, used, len(y), schema, keep=True), y, weights, len(used) - len(y))


def prediction_data(path: Location, schema: Schema, **options: Any) -> FileTable:
    """Opens files for `predict`: every row, with the columns and types of a training schema."""
    scan = Scan(path, _trained_options(schema, **options), schema.names, [])
    surveys = _trained_surveys(scan, schema, ())
    reading, n_rows = [survey.raw for survey in surveys if survey.reads_cells], scan.n_rows
    if reading or n_rows is None:
        n_rows = run_surveys(surveys, scan.batches(reading))
    if not n_rows:
        raise FileError(f"{scan.location} has no rows.")
    return FileTable(scan, surveys, None, n_rows, schema, keep=False)


def evaluation_data(
    path: Location, schema: Schema, target: str, *, weight: str | None = None, classes: Collection = (), **options: Any
) -> LabelledData:
    """Opens files to score a model: the rows with a label, which is read as text if the model's `classes` are."""
    scan = Scan(path, _trained_options(schema, **options), [*schema.names, target], as_list(target))
    label = Survey(scan, scan.find([target])[0], expected=["number", "boolean", "duration"])
    surveys = _trained_surveys(scan, schema, [scan.name_of(name) for name in [target, *as_list(weight)]])
    is_text = any(isinstance(known, str) for known in classes)
    read = (lambda survey, cells: text_labels(survey, cells, classes)) if is_text else read_labels
    y, weights, used = _survey_labelled(surveys, [label], weight, read)
    return LabelledData(FileTable(scan, surveys, used, len(y), schema, keep=False), y, weights, len(used) - len(y))


def _survey_labelled(
    surveys: list[Survey], targets: list[Survey], weight: str | None, read: Callable[[Survey, Any], Labels]
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
    """Surveys the rows that have a label. Returns their labels, their weights, and which of all rows they are."""
    scan, guesses = targets[0].scan, []
    weights = [Survey(scan, raw, expected=["number"]) for raw in scan.find(as_list(weight))]
    reading = [survey.raw for survey in surveys if survey.reads_cells]
    held: dict[str, list[Any]] = {survey.raw.name: [] for survey in targets + weights}

    def first_pass() -> Iterator[Batch]:
        for batch in scan.batches([*reading, *(survey.raw for survey in targets + weights)]):
            for name, parts in held.items():
                parts.append(batch.columns[name])
            guesses.append(np.all([seems_labelled(t, batch.columns[t.raw.name]) for t in targets], axis=0))
            yield batch.where(guesses[-1])

    def whole(survey: Survey) -> Any:
        return pyarrow.chunked_array([part.cast(survey.raw.type) for part in held[survey.raw.name]])

    run_surveys(surveys, first_pass())
    labels = [read(target, whole(target)) for target in targets] if guesses else []
    if not labels or not (used := np.all([present for _, present in labels], axis=0)).any():
        raise FileError(f"{scan.location} has no row with a value in column {targets[0].raw.name!r}.")
    if reading and not np.array_equal(used, np.concatenate(guesses)):
        for survey in surveys:
            survey.start(survey.counting)
        run_surveys(surveys, scan.batches(reading, used))
    recount(surveys, lambda columns: scan.batches(columns, used))
    y = labels[0][0][used] if len(labels) == 1 else np.column_stack([values[used] for values, _ in labels])
    return y, read_weights(weights[0], whole(weights[0]).filter(used)) if weights else None, used


def _trained_options(schema: Schema, missing: Sequence[str] = (), **options: Any) -> ReadOptions:
    """Cells are spelled as in training, unless an option says otherwise. Either mark of numbers replaces both."""
    given = {name: value for name, value in options.items() if value is not None}
    replaced = {"decimal", "thousands"} if given.keys() & {"decimal", "thousands"} else set()
    kept: dict[str, Any] = {name: text for name, text in schema.formats.items() if name not in replaced}
    return ReadOptions(missing=[*schema.missing, *as_list(missing)], **kept | given)


def _trained_surveys(scan: Scan, schema: Schema, labels: Collection[str]) -> list[Survey]:
    """One for each feature. Columns go by position when a side has no names and the counts agree."""
    candidates = [name for name in scan.by_name if name not in labels and name not in scan.row_labels]
    counts_agree, has_names = len(candidates) == len(schema.columns), set(schema.names) <= set(candidates)
    by_position = counts_agree and not has_names and not (schema.named and scan.has_header)
    if not schema.named and not (counts_agree or (has_names and scan.has_header)):
        raise FileError(
            f"{scan.location} has {len(candidates)} columns, but the model was trained on {len(schema.columns)} "
            "without names. Give it exactly those, in their order."
        )
    matched = zip(scan.find(candidates if by_position else schema.names, labels), schema.columns, strict=True)
    surveys = [Survey(scan, raw, expected=_MAY_SPELL.get(column.kind, SPELLED_KINDS)) for raw, column in matched]
    for survey, column in zip(surveys, schema.columns, strict=True):  # any text may be a level among text
        survey.reads_cells &= not column.has_levels or (bool(column.levels) and str not in map(type, column.levels))
    return surveys


def _listed(scan: Scan, categorical_features: Any, names: list[str]) -> set[str]:
    is_list = isinstance(categorical_features, (list, tuple, np.ndarray))
    if is_list and all(isinstance(item, str) for item in categorical_features):
        return set(map(scan.name_of, categorical_features))
    return {names[j] for j in listed_features(categorical_features, names)}
