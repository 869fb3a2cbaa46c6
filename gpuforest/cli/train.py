"""`gpuforest train`."""

import functools
import secrets
import time
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import typer

from ..devices import choose_device
from ..files import FileError, LabelledData, training_data
from ..files.options import Cure
from ..storage import check_writable
from ..training.checkpoint import Checkpoint
from .command import Report
from .display import columns_table, note, some, table, working
from .flags import Data, DeviceFlags, ReaderFlags, Target, Weight
from .forest_flags import ForestFlags
from .models import check_not_input

_FEW_CLASSES = 30
_TOP_FEATURES = 10


def _columns(text: str) -> Any:
    return typer.Option(metavar="COLUMN", help=f"{text} Repeatable.")


def train(
    data: Data,
    target: Target,
    output: Annotated[Path, typer.Option("--output", "-o", help="Where to save the model.")],
    forest: ForestFlags,
    hardware: DeviceFlags,
    reader: ReaderFlags,
    task: Annotated[Literal["classification", "regression"] | None, typer.Option(help="Default: inferred.")] = None,
    weight: Weight = None,
    drop: Annotated[list[str] | None, _columns("Leave a column out.")] = None,
    categorical: Annotated[list[str] | None, _columns("Treat a column as a category; words are one already.")] = None,
    parse: Annotated[list[str] | None, _columns("Read Parquet text, such as a target, as numbers or dates.")] = None,
    checkpoint: Annotated[Path | None, typer.Option(metavar="FOLDER", help="Keep trees here, to resume from.")] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Grow the trees on a Dask cluster.")] = None,
) -> Report:
    """Grow a forest on a table, and save it."""
    if checkpoint and checkpoint.resolve().is_relative_to(output.resolve()):
        raise ValueError(f"{output} cannot be both the model and a folder of the checkpoint. Give each its own path.")
    check_writable(output)
    if scheduler:
        from ..dask import fit_on_cluster
    else:
        choose_device(hardware.device, hardware.n_jobs)
    saved = Checkpoint(checkpoint) if checkpoint else None
    with working(f"Reading {data}"):
        columns: Any = {"also_categorical": categorical or [], "drop": drop or [], "parse": parse or []}
        read = functools.partial(training_data, target=target, weight=weight, **columns, **reader.given())
        labelled = read(path=data)
    check_not_input(output, labelled.table.scan.files.paths)
    implied = task or forest.implied_task() or ("classification" if target in (categorical or ()) else None)
    task_name, reason = choose_task(labelled.y, target, implied)
    note(f"Task: {task_name}, {reason}.")

    schema = labelled.table.schema
    classes = sorted(set(labelled.y.tolist())) if forest.class_weight else []
    model = forest.estimator(task_name, schema, classes).set_params(**hardware.given(), verbose=1)
    model.set_params(categorical_features=[column.name for column in schema.columns if column.kind == "category"])
    if model.random_state is None:
        model.set_params(random_state=saved.random_state if saved else secrets.randbelow(10**9))
    start = time.perf_counter()
    if scheduler:
        read = functools.partial(read, path=Path(data).expanduser().absolute())
        model = fit_on_cluster(model, scheduler, read, checkpoint)
    else:
        model.fit(labelled.table, labelled.y, labelled.sample_weight, checkpoint=checkpoint)
    seconds = time.perf_counter() - start
    model.set_params(verbose=0).save(output)
    if saved:
        saved.remove()
    return _report(model, labelled, task_name, seconds, output)


def choose_task(y: np.ndarray, target: str, implied: str | None) -> tuple[str, str]:
    """The task and the reason for it. Whole numbers that could be either classes or amounts are refused."""
    if y.dtype.kind not in "iuf":
        if implied == "regression":
            raise ValueError(f"Regression needs numbers, but {target!r} has values such as {y[:1].tolist()[0]!r}.")
        return "classification", f"as {target!r} is not numeric"
    if implied:
        return implied, "as the flags ask"
    if y.dtype.kind == "f" and (y != np.rint(y)).any():
        return "regression", f"as {target!r} has fractions"
    values, counts = np.unique(y, return_counts=True)
    if len(values) <= 2:
        return "classification", f"as {target!r} is always {' or '.join(map(str, values))}"
    is_numbering = values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1 and counts.min() >= 5
    if len(values) > _FEW_CLASSES and not is_numbering:
        return "regression", f"as {target!r} has {len(values):,} different numbers"
    raise FileError(
        f"The target {target!r} has the whole numbers {some(values.tolist(), 8)}, which may be classes or amounts.",
        Cure("To predict a class", {"task": "classification"}),
        Cure("To predict an amount", {"task": "regression"}),
    )


def _report(model: Any, labelled: LabelledData, task: str, seconds: float, output: Path) -> Report:
    schema, n_rows = labelled.table.schema, labelled.table.n_rows
    importances = model.feature_importances_
    top = {schema.names[j]: float(importances[j]) for j in np.argsort(-importances, kind="stable")[:_TOP_FEATURES]}
    metric = "accuracy" if task == "classification" else "r2"
    oob_score = float(model.oob_score_) if model.oob_score else None
    data = {
        "model": str(output),
        "task": task,
        "device": model.device_,
        "n_rows": n_rows,
        "n_skipped": labelled.n_skipped,
        "n_estimators": model.n_estimators,
        "random_state": model.random_state,
        "seconds": seconds,
        "columns": [{"name": c.name, "kind": c.kind, "n_levels": len(c.levels)} for c in schema.columns],
        "index_columns": labelled.table.scan.row_labels,
        "classes": model.classes_.tolist() if task == "classification" else None,
        "oob_metric": metric,
        "oob_score": oob_score,
        "top_features": top,
    }
    parts: list[Any] = [columns_table(schema), table(["Top feature", "Importance"], top.items())]
    if labelled.table.scan.row_labels:
        parts.append(f"Left out {some(labelled.table.scan.row_labels)}, as the index of a data frame.")
    parts.append(f"Rows: {n_rows:,} used, {labelled.n_skipped:,} skipped for want of a label.")
    if task == "classification":
        parts.append(f"Classes: {some(model.classes_, 10)}")
    parts.append(
        f"Grew {model.n_estimators:,} trees on {model.device_} in {seconds:.1f} s, with seed {model.random_state}."
    )
    if oob_score is not None:
        parts.append(f"Out-of-bag {metric}: {oob_score:.4f}")
    return Report(data, [*parts, f"Saved {output} ({output.stat().st_size / 1e6:,.2f} MB)."])
