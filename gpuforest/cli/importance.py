"""`gpuforest importance`."""

import io
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from .. import plot as plots
from ..files import evaluation_data
from ..insight.oob import margins
from ..storage import atomic_write, check_writable
from .command import Report
from .display import table, working
from .flags import Data, DeviceFlags, Model, ReaderFlags, Target, Weight
from .models import check_not_input, load_model, only_classes

Top = Annotated[int, typer.Option(min=1, help="How many features to show. --json gives all.")]
Plot = Annotated[Path | None, typer.Option(metavar="FILE", help="Draw the result in a .png, .svg or .pdf file.")]


def check_plot(path: Path | None, inputs: Sequence[Path]) -> None:
    """Refuse a plot that cannot be written, before the work."""
    if path is not None:
        if path.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise ValueError(f"--plot needs a file name that ends in .png, .svg or .pdf, not {path}.")
        plots.import_pyplot().switch_backend("agg")
        check_writable(path)
        check_not_input(path, inputs)


def write_plot(path: Path | None, draw: Callable[[], Any]) -> list[str]:
    """Returns the lines to print."""
    if path is None:
        return []
    figure, image = draw().figure, io.BytesIO()
    figure.savefig(image, format=path.suffix[1:].lower(), dpi=150)
    plots.import_pyplot().close(figure)
    with atomic_write(path) as file:
        file.write(image.getvalue())
    return [f"Wrote {path}."]


def importance(
    model_path: Model,
    data: Data,
    target: Target,
    hardware: DeviceFlags,
    reader: ReaderFlags,
    weight: Weight = None,
    top: Top = 20,
    plot: Plot = None,
) -> Report:
    """Rank the features by out-of-bag permutation importance. DATA must be the training data."""
    model = load_model(model_path, hardware)
    classes, names = only_classes(model, "importance"), model.schema_.names
    with working(f"Shuffling the features of {data}"):
        rows = evaluation_data(data, model.schema_, target, weight=weight, classes=classes, **reader.given())
        check_plot(plot, [model_path, *rows.table.scan.files.paths])
        result = model.oob_permutation_importance(rows.table, rows.y, sample_weight=rows.sample_weight)
    means, errors, score = result.importances_mean, margins(result.importances), "accuracy" if classes else "R2"
    ranked = [(names[j], float(means[j]), float(errors[j])) for j in np.argsort(-means, kind="stable")]
    features = [dict(zip(("feature", "importance", "margin"), row, strict=True)) for row in ranked]
    parts = [table(["Feature", f"Fall in a tree's {score}", "95% margin"], ranked[:top])]
    written = write_plot(plot, lambda: plots.importances(result, names, top=top))
    return Report({"score": score.lower(), "features": features}, [*parts, *written])
