"""`gpuforest importance`."""

import numpy as np

from .. import plot as plots
from ..files import evaluation_data
from ..insight.oob import margins
from .command import Report
from .display import table, working
from .flags import Data, DeviceFlags, Model, ReaderFlags, Target, Top, Weight
from .models import load_model, only_classes
from .plots import Plot, check_plot, write_plot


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
