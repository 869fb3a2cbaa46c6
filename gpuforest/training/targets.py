"""Check y and the weights, and put them in the form that kernels read."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.exceptions import DataConversionWarning
from sklearn.utils import compute_class_weight

from ..devices import Device, array_module, to_host, widen
from ..kernels.rules.layout import Array
from ..tables.inputs import as_cupy, is_on_gpu
from ..tables.levels import Codebook
from ..tables.sources import distinct_numbers, factorize
from ..tables.spelling import Spelling
from ..tables.values import as_level
from ..warn import warn

MAX_TARGET = 1e301  # the votes of ten million trees still sum to a finite number

_HOST_LABELS = 1 << 21  # the host numbers so many in milliseconds, where a GPU would first compile ten kernels


class Targets(NamedTuple):
    """`columns` is (n_outputs, n_rows): float64 numbers, or each label's int32 index in its output's classes."""

    columns: Array
    classes: list[np.ndarray]  # empty for a regressor
    weights: np.ndarray | None = None  # `sample_weight`, on the host, if an out-of-bag score will need it


def as_vector(values: Any) -> Array:
    """Targets or weights, as a NumPy or CuPy array."""
    if is_on_gpu(values):
        return as_cupy(values)
    if isinstance(values, np.ma.MaskedArray) and values.mask.any():
        return np.ma.filled(values.astype(object), np.nan)
    array = np.asarray(values)
    if array.dtype.kind in "US" and isinstance(values, (list, tuple)):  # NumPy would spell a NaN among strings "nan"
        _refuse_gaps(np.asarray(values, object))
    return array


def _refuse_gaps(y: Array) -> None:
    xp = array_module(y)
    if y.dtype.kind == "O":
        gaps = {type(v).__name__ for v in set(y.ravel().tolist()) if not isinstance(v, str) and _is_gap(v)}
    else:
        gaps = y.dtype.kind in "fmM" and bool(xp.isnan(y).any())  # type: ignore[assignment]
    if gaps:
        raise ValueError("Input y contains NaN or missing values. Drop the rows that have no target.")
    if y.dtype.kind == "f" and xp.isinf(y).any():
        raise ValueError("Input y contains infinity. Drop those rows, or give them a finite target.")


def _is_gap(value: Any) -> bool:
    return value is None or ((value != value) is not np.False_ and (value != value) is not False)


def _columns(y: Any, n_rows: int) -> Array:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if sparse.issparse(y):
        raise ValueError("A sparse y is not supported. Pass y.toarray().")
    y = as_vector(y)
    if y.dtype.kind == "c":
        raise ValueError("Complex data not supported. Pass the real and imaginary parts as separate outputs.")
    if y.ndim not in (1, 2) or y.size == 0:
        raise ValueError(f"y should be a 1d array, or have a column for each output, but its shape is {y.shape}.")
    if len(y) != n_rows:
        raise ValueError(f"X and y have inconsistent numbers of samples: [{n_rows}, {len(y)}].")
    if y.shape[1:] == (1,):
        message = "A column-vector y was passed when a 1d array was expected. Pass y.ravel()."
        warn(message, DataConversionWarning)
    _refuse_gaps(y)
    return y.reshape(n_rows, -1).T


def number_targets(y: Any, n_rows: int, device: Device) -> Targets:
    columns = _columns(y, n_rows)
    if columns.dtype.kind not in "biuf":
        try:
            columns = columns.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(f"A regressor needs numbers in y ({error}). For labels use a classifier.") from None
        _refuse_gaps(columns)
    return Targets(widen(device.put(columns)), [])


def _index_labels(labels: Array, device: Device) -> tuple[np.ndarray, Array]:
    if labels.dtype.kind == "O":
        distinct, inverse = factorize(labels.tolist())
        try:
            classes, order = np.unique(np.fromiter(distinct, object, len(distinct)), return_inverse=True)
        except TypeError:
            raise ValueError("Unknown label type: y mixes text and numbers. Convert all labels to one type.") from None
        return classes, device.put(order.astype(np.int32)[inverse])
    if labels.dtype.kind in "biuf" and len(labels) > _HOST_LABELS:
        labels = device.put(labels)
    xp = array_module(labels)
    if xp is np and labels.dtype.kind in "biuf":
        classes, indices = distinct_numbers(labels)
    else:
        classes = xp.unique(labels)
        indices = xp.searchsorted(classes, labels)
    return to_host(classes), device.put(indices.astype(np.int32))


def class_targets(y: Any, n_rows: int, device: Device, known: list[np.ndarray] | None = None) -> Targets:
    """`known` are the classes of the trees that a warm start keeps."""
    classes, columns = [], []
    for output, labels in enumerate(_columns(y, n_rows)):
        found, indices = _index_labels(labels, device)
        if found.dtype.kind in "fO" and any(isinstance(c, float) and not c.is_integer() for c in found.tolist()):
            raise ValueError(
                "Unknown label type: continuous. y has fractions: use a regressor, or turn y into classes."
            )
        if known and output < len(known):
            if new := set(found.tolist()) - set(known[output].tolist()):
                raise ValueError(f"warm_start cannot add the class {new.pop()!r}. Fit afresh with warm_start=False.")
            found, indices = known[output], device.put(np.searchsorted(known[output], found).astype(np.int32))[indices]
        classes.append(found)
        columns.append(indices)
    return Targets(device.xp.stack(columns), classes)


def as_classes(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """True labels as a model spells its classes. They are matched as levels are: " yes" is "yes", and "1" is 1."""
    kinds = {labels.dtype.kind, classes.dtype.kind}
    if labels.ndim != 1 or not kinds & set("OU") or not kinds <= set("OUbiuf"):
        return labels
    known, (distinct, inverse) = classes.tolist(), factorize(labels.tolist())
    if set(distinct) <= set(known):
        return labels
    book = Codebook(tuple(map(as_level, known)), math.nan, Spelling(), as_written=False)
    for i, label in enumerate(distinct):
        with contextlib.suppress(ValueError):  # a label that is no class stays as it is
            distinct[i] = known[int(book.codes([label])[0])]
    return np.array(distinct, object if any(isinstance(label, str) for label in distinct) else None)[inverse]


def check_weights(sample_weight: Any, n_rows: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weights = np.array(to_host(as_vector(sample_weight)), np.float64)
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight.shape == {weights.shape}, expected {(n_rows,)}: one weight for each row.")
    if not (np.isfinite(weights).all() and weights.min() >= 0):
        raise ValueError("sample_weight holds a NaN, an infinite or a negative value. Weights must be 0 or more.")
    return weights


def _spelling(label: Any) -> Any:
    """Equal for a number or a boolean and the text that spells it."""
    text = str(label).lower() if isinstance(label, (bool, np.bool_, str)) else label
    for read in (int, float) if isinstance(text, str) else ():
        with contextlib.suppress(ValueError):
            return read(text)
    return text if text in ("true", "false") else label


def _class_factors(classes: list[Any], class_weight: Any) -> np.ndarray:
    """Each class's weight. A key that is no label may spell one, as "1" does 1; a class without a key weighs 1."""
    if not isinstance(class_weight, Mapping):
        raise ValueError(f"class_weight must have a dict from labels to weights for each output, not {class_weight!r}.")
    for key, weight in class_weight.items():
        if not (isinstance(weight, Real) and 0 <= float(weight) < math.inf):
            raise ValueError(f"class_weight gives {key!r} the weight {weight!r}. Weights must be numbers of 0 or more.")
    known = set(classes)
    others = {_spelling(key): key for key in class_weight if key not in known}
    keys = [label if label in class_weight else others.get(_spelling(label)) for label in classes]
    if None in keys and (unused := set(class_weight) - set(keys)):
        raise ValueError(
            f"The classes, {[label for label, key in zip(classes, keys, strict=True) if key is None][:10]}, are not in "
            f"class_weight, whose key {unused.pop()!r} is no label of y. Use the labels as keys."
        )
    return np.array([1 if key is None else class_weight[key] for key in keys], np.float64)


def with_class_weights(weights: np.ndarray | None, targets: Targets, class_weight: Any) -> np.ndarray:
    """The rows' weights times their classes', with scikit-learn's meaning of `class_weight`."""
    columns = to_host(targets.columns)
    factors = np.ones(columns.shape[1])
    if not isinstance(class_weight, str):
        dicts = class_weight if isinstance(class_weight, list) else [class_weight]
        if len(dicts) != len(columns):
            raise ValueError(f"class_weight must be a list with a dict for each of the {len(columns)} outputs of y.")
        for classes, column, own in zip(targets.classes, columns, dicts, strict=True):
            factors *= _class_factors(list(classes) if classes.dtype.kind in "mM" else classes.tolist(), own)[column]
    else:
        for column in columns:
            present, index = np.unique(column, return_inverse=True)
            with np.errstate(divide="ignore"):
                balanced = compute_class_weight("balanced", classes=present, y=column, sample_weight=weights)
            factors = factors * np.where(np.isfinite(balanced), balanced, 0.0)[index]
    return check_weights(factors if weights is None else factors * weights, columns.shape[1])  # type: ignore[return-value]


def power_of_two(magnitude: float) -> float:
    """A power of two near `magnitude`. Dividing by it is exact."""
    return math.ldexp(1.0, max(math.frexp(magnitude)[1] - 1, -1000)) if magnitude > 0 else 1.0


def kernel_targets(targets: Targets, two_classes_as_one: bool) -> tuple[Array, float]:
    """`Entries.targets` for all rows, and the factor that gives them their unit back."""
    xp, columns = array_module(targets.columns), targets.columns
    if not targets.classes:
        if (largest := float(xp.abs(columns).max())) > MAX_TARGET:
            raise ValueError(
                f"y has a value of size {largest:.3g}, and sums of targets above {MAX_TARGET:g} can overflow. Divide y "
                "by a constant; if that value marks a missing target, drop its rows."
            )
        scale = power_of_two(largest)
        return columns / scale + 0.0, scale
    if len(columns) > 1:
        flags = [column == xp.arange(len(c))[:, None] for column, c in zip(columns, targets.classes, strict=True)]
        return xp.concatenate(flags).astype(np.float32), 1.0
    return columns.astype(np.float32) if two_classes_as_one and len(targets.classes[0]) == 2 else columns, 1.0
