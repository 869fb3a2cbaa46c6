"""`gpuforest explain`."""

from typing import Annotated, Any

import typer

from .. import plot as plots
from ..files import FileTable, prediction_data
from ..insight.explanation import check_index
from ..tables import ArrayTable
from .command import Report
from .display import some, working
from .flags import DeviceFlags, Model, ReaderFlags, Top
from .models import load_model, only_classes
from .plots import Plot, check_plot, write_plot

_CHUNK_CELLS = 2**22


def explain(
    model_path: Model,
    reader: ReaderFlags,
    data: Annotated[str | None, typer.Argument(metavar="[DATA]", help="The table that has the row.")] = None,
    row: Annotated[int | None, typer.Option(min=0, help="The row of DATA, counted from 0 below the header.")] = None,
    label: Annotated[str | None, typer.Option(help="The class to explain. Default: the predicted one.")] = None,
    tree: Annotated[int | None, typer.Option(min=0, help="Add the row's path in this tree, counted from 0.")] = None,
    max_depth: Annotated[int | None, typer.Option(min=1, help="Without DATA: how deep to print the tree.")] = None,
    top: Top = 10,
    plot: Plot = None,
) -> Report:
    """Say why one row got its answer. Without DATA, print the tree that --tree names."""
    model = load_model(model_path, DeviceFlags("cpu"))
    if data is None:
        if tree is None or (row, label, plot) != (None, None, None) or reader.given():
            raise ValueError("Give DATA and --row to explain a row, or only --tree to print a tree.")
        text = model.tree_text(tree, max_depth=max_depth)
        return Report({"tree": tree, "text": text}, [text])
    if max_depth is not None:
        raise ValueError("--max-depth is for printing a tree. Leave out either it or DATA.")
    classes = only_classes(model, "explain")
    with working(f"Reading {data}"):
        table = prediction_data(data, model.schema_, **reader.given())
        check_plot(plot, [model_path, *table.scan.files.paths])
        found = model.explain(_read_row(table, row), label=_find_label(classes, label))
    result = {name: getattr(found, name) for name in ("prediction", "label", "value", "baseline")}
    result["votes"] = [{"class": name, "n_trees": count} for name, count in found.votes.items()]
    result["contributions"] = [contribution._asdict() for contribution in found.contributions]
    parts = [found.summary(top)]
    if tree is not None:
        result["path"] = found.path(tree)
        parts.append("\n  ".join([f"Its path in tree {tree}:", *result["path"]]))
    return Report(result, parts + write_plot(plot, lambda: plots.contributions(found, top=top)))


def _read_row(table: FileTable, row: int | None) -> ArrayTable:
    if row is None and table.n_rows > 1:
        raise ValueError(f"The table has {table.n_rows:,} rows. Choose one with --row, counting from 0.")
    size = max(_CHUNK_CELLS // len(table.schema.columns), 1)
    n_passed, place = divmod(check_index(row or 0, table.n_rows, "--row"), size)
    chunk = next(chunk for i, chunk in enumerate(table.chunks(size)) if i == n_passed)
    return ArrayTable(chunk[place : place + 1], table.schema)


def _find_label(classes: list[Any], text: str | None) -> Any:
    """The class that is spelled so; failing that, in any letter case or as the same number."""
    if text is None or not classes:
        return text
    matches = [label for label in classes if str(label) == text]
    matches = matches or [
        label for label in classes if text.lower() in (str(label).lower(), str(label).removesuffix(".0"))
    ]
    if len(matches) != 1:
        raise ValueError(f"--label {text} is not one of the model's classes: {some(classes, 10)}.")
    return matches[0]
