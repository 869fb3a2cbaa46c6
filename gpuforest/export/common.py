"""What the exports share."""

from __future__ import annotations

import importlib
import json
from typing import Any

import numpy as np

from ..forest import Forest
from ..tables import Schema

SMALLER_MODEL = "Fit a smaller forest, with fewer n_estimators, a higher min_samples_leaf or a max_leaf_nodes."
LEVEL_KINDS = ("category", "ordered")  # the kinds of column whose numbers are indices into their levels


def library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ImportError(
            f'This export needs {name}. Run `pip install {name}`, or `pip install ".[{name}]"` in the gpuforest '
            "checkout."
        ) from error


def voting_forest(model: Any) -> Forest:
    """The forest whose mean values the model predicts, on the host."""
    model._check_fitted()
    return model._voting_forest(model.forest_.host, model._classes)


def level_features(schema: Schema) -> np.ndarray | None:
    """The mask of the columns that have levels, if any have."""
    mask = np.array([column.kind in LEVEL_KINDS for column in schema.columns])
    return mask if mask.any() else None


def padded(values: np.ndarray, n_classes: list[int]) -> np.ndarray:
    """Rows of a forest's values as (n_rows, n_outputs, most classes). A regressor counts as having one class."""
    if len(set(n_classes)) <= 1:
        return values.reshape(len(values), -1, max(n_classes, default=1))
    result = np.zeros((len(values), len(n_classes), max(n_classes)))
    result[:, np.arange(max(n_classes)) < np.array(n_classes)[:, None]] = values
    return result


def plain_labels(labels: np.ndarray) -> np.ndarray:
    """Labels as booleans or numbers if they are such, and otherwise as text."""
    if labels.dtype.kind == "O" and (numbers := np.array(labels.tolist())).dtype.kind in "biuf":
        return numbers
    if labels.dtype.kind in "biuf":
        return labels.astype(np.float64 if labels.dtype.itemsize > 8 else labels.dtype.newbyteorder("="))
    return np.array([x.decode(errors="backslashreplace") if isinstance(x, bytes) else str(x) for x in labels], object)


def metadata(model: Any) -> str:
    """JSON that tells a server how to build the input, and what the classes stand for."""
    columns = [
        {"name": column.name, "kind": column.kind} | ({"levels": column.levels} if column.kind in LEVEL_KINDS else {})
        for column in model.schema_.columns
    ]
    return json.dumps({"columns": columns, "classes": [plain_labels(known).tolist() for known in model._classes]})
