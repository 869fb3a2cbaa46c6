"""`gpuforest predict`."""

import copy
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from rich.console import Console
from rich.progress import track
from sklearn.base import is_classifier

from ..files import FileTable, prediction_data
from ..files.scan import RawColumn
from ..storage import check_writable
from ..tables import ArrayTable
from .command import Report
from .display import working
from .flags import Data, DeviceFlags, Model, ReaderFlags
from .models import check_not_input, load_model, only_classes
from .writers import output_format, write_tables

_CHUNK_CELLS, _CHUNK_ROWS = 2**23, 2**18


def predict(
    model_path: Model,
    data: Data,
    output: Annotated[Path, typer.Option("--output", "-o", help="A .csv, .tsv or .parquet file to write.")],
    hardware: DeviceFlags,
    reader: ReaderFlags,
    keep: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Copy a column of DATA. Repeatable.")] = None,
    probabilities: Annotated[bool, typer.Option("--probabilities", help="Add each class's probability.")] = False,
    votes: Annotated[bool, typer.Option("--votes", help="Add each class's votes, or each tree's number.")] = False,
    quantile: Annotated[
        list[float] | None, typer.Option(min=0, max=1, help="Add a quantile of the target, such as 0.95. Repeatable.")
    ] = None,
) -> Report:
    """Write a prediction for every row of a table, in order."""
    output_format(output)
    check_writable(output)
    model = load_model(model_path, hardware)
    if probabilities and not is_classifier(model):
        raise ValueError("--probabilities needs a classifier, but this model is a regressor.")
    if quantile and not getattr(model, "quantiles", False):
        raise ValueError("--quantile needs a regressor that was trained with --quantiles.")
    if probabilities or votes or quantile:
        only_classes(model, "Each of --probabilities, --votes and --quantile")
    with working(f"Reading {data}"):
        table = prediction_data(data, model.schema_, **reader.given())
    check_not_input(output, [model_path, *table.scan.files.paths])
    kept = table.scan.find(dict.fromkeys(map(table.scan.name_of, keep or ())))
    write_tables(_results(model, table, kept, probabilities, votes, quantile or []), output)
    return Report({"output": str(output), "n_rows": table.n_rows}, [f"Wrote {table.n_rows:,} rows to {output}."])


def _results(
    model: Any, table: FileTable, kept: list[RawColumn], probabilities: bool, votes: bool, levels: list[float]
) -> Iterator[Any]:
    """The output, an Arrow table at a time."""
    import pyarrow

    width = model.n_features_in_ + np.sum(getattr(model, "n_classes_", 0)) + votes * model.forest_.n_trees
    n_rows = int(np.clip(_CHUNK_CELLS // width, 1, _CHUNK_ROWS))
    chunks, names = table.chunks_beside(kept, n_rows), [column.name for column in kept]
    console, n_chunks = Console(stderr=True), -(-table.n_rows // n_rows)
    for chunk, copied in track(chunks, "Predicting", n_chunks, console=console, disable=not console.is_terminal):
        rows = ArrayTable(chunk, table.schema)
        columns = _predictions(model, rows, probabilities) | (_votes(model, rows) if votes else {})
        if levels:
            columns |= zip((f"quantile_{q}" for q in levels), model.predict_quantiles(rows, levels).T, strict=True)
        if clashes := columns.keys() & set(names):
            raise ValueError(f"Cannot keep column {min(clashes)!r}, as the output has its own of that name.")
        yield pyarrow.table(dict(zip(names, copied, strict=True)) | columns)


def _predictions(model: Any, rows: ArrayTable, probabilities: bool) -> dict[str, np.ndarray]:
    if probabilities:
        shares = model.predict_proba(rows)
        by_class = {f"probability_{label}": column for label, column in zip(model.classes_, shares.T, strict=True)}
        return {"prediction": model.classes_[shares.argmax(axis=1)], **by_class}
    found = model.predict(rows)
    return {"prediction": found} if found.ndim == 1 else {f"prediction_{i}": part for i, part in enumerate(found.T)}


def _votes(model: Any, rows: ArrayTable) -> dict[str, np.ndarray]:
    if not is_classifier(model):
        return {f"tree_{number}": column for number, column in enumerate(model.predict_trees(rows).T)}
    shares = copy.copy(model).set_params(voting="hard").predict_proba(rows)
    counts = np.rint(shares * model.forest_.n_trees).astype(np.int64)
    return {f"votes_{label}": column for label, column in zip(model.classes_, counts.T, strict=True)}
