"""`gpuforest evaluate`."""

from typing import Any

import numpy as np
from sklearn import metrics

from ..files import LabelledData, evaluation_data
from ..training.targets import as_classes
from .command import Report
from .display import table, working
from .flags import Data, DeviceFlags, Model, ReaderFlags, Target, Weight
from .models import load_model, only_classes

_MOST_CLASSES = 30  # in the table for people


def evaluate(
    model_path: Model, data: Data, target: Target, hardware: DeviceFlags, reader: ReaderFlags, weight: Weight = None
) -> Report:
    """Score a saved model on a table with labels."""
    model = load_model(model_path, hardware)
    classes = only_classes(model, "evaluate")
    with working(f"Scoring {data}"):
        labelled = evaluation_data(data, model.schema_, target, weight=weight, classes=classes, **reader.given())
        scores, details = _class_scores(model, labelled) if classes else (_number_scores(model, labelled), {})
    counts = {"n_rows": labelled.table.n_rows, "n_skipped": labelled.n_skipped}
    parts = [table(["Metric", "Score"], scores.items())]
    if classes:
        commonest = sorted(details["classes"], key=lambda row: -row["n_rows"])[:_MOST_CLASSES]
        rows = [(str(row["class"]), row["n_rows"], row["precision"], row["recall"]) for row in commonest]
        parts.append(table(["Class", "Rows", "Precision", "Recall"], rows))
    lines = [f"Rows: {counts['n_rows']:,} scored, {counts['n_skipped']:,} skipped for want of a label."]
    if details.get("n_unknown_labels"):
        lines.append(f"{details['n_unknown_labels']:,} rows have a label that the model never saw, and count as wrong.")
    return Report(counts | scores | details, [*parts, *lines])


def _number_scores(model: Any, labelled: LabelledData) -> dict[str, float]:
    predicted = model.predict(labelled.table)
    functions = {"r2": metrics.r2_score, "rmse": metrics.root_mean_squared_error, "mae": metrics.mean_absolute_error}
    return {
        name: float(f(labelled.y, predicted, sample_weight=labelled.sample_weight)) for name, f in functions.items()
    }


def _class_scores(model: Any, labelled: LabelledData) -> tuple[dict[str, float], dict[str, Any]]:
    """Overall scores, and those of each class. A label that the model never saw has index -1."""
    classes, weights = model.classes_.tolist(), labelled.sample_weight
    indices = {label: i for i, label in enumerate(classes)}
    truth = np.array([indices.get(label, -1) for label in as_classes(labelled.y, model.classes_).tolist()])
    known = truth >= 0
    if not known.any():
        raise ValueError(f"No label is one of the model's classes, such as {classes[0]!r}. Check --target.")
    shares = model.predict_proba(labelled.table)
    guess = shares.argmax(axis=1)
    precision, recall, *_ = metrics.precision_recall_fscore_support(
        truth, guess, labels=range(len(classes)), average=None, sample_weight=weights, zero_division=np.nan
    )
    true_share = np.where(known, shares[np.arange(len(truth)), truth], 0.0)
    scores = {
        "accuracy": np.average(guess == truth, weights=weights),
        "balanced_accuracy": np.nanmean(recall),
        "brier": np.average(np.einsum("ij,ij->i", shares, shares) - 2 * true_share + 1, weights=weights),
    }
    if len(classes) == 2 and set(np.unique(truth)) == {0, 1}:
        scores["roc_auc"] = metrics.roc_auc_score(truth, shares[:, 1], sample_weight=weights)
    columns = (classes, np.bincount(truth[known], minlength=len(classes)).tolist(), precision.tolist(), recall.tolist())
    by_class = [
        dict(zip(("class", "n_rows", "precision", "recall"), row, strict=True)) for row in zip(*columns, strict=True)
    ]
    details = {"n_unknown_labels": int((~known).sum()), "classes": by_class}
    return {name: float(score) for name, score in scores.items()}, details
