"""What a frame's labels say about y and the weights: which columns they are, and which rows they belong to."""

from __future__ import annotations

import itertools
from typing import Any

import narwhals as nw

from ..tables import Table
from ..tables.inputs import open_input


def _names_columns(y: Any, X: Any) -> bool:
    """A list of text may also be labels, but then it has one for each row."""
    if isinstance(y, list) and hasattr(X, "shape") and 0 < len(y) != X.shape[0] and len(X.shape) == 2:
        return len(y) <= X.shape[1] and all(isinstance(name, str) for name in y)
    return isinstance(y, str)


def _take_columns(X: Any, y: Any, sample_weight: Any) -> tuple[Any, Any, Any]:
    """X without the columns that the other two name, and those columns."""
    targets = ([y] if isinstance(y, str) else y) if _names_columns(y, X) else []
    named = [*targets, *[sample_weight] * isinstance(sample_weight, str)]
    if not named:
        return X, y, sample_weight
    if isinstance(X, Table) or (opened := open_input(X)).names is None:
        raise ValueError(f"{named[0]!r} names a column, but those of X have no names. Pass the values themselves.")
    positions = {name: j for j, name in enumerate(opened.names)}
    if absent := [name for name in named if name not in positions]:
        raise ValueError(f"X has no column {absent[0]!r}. Its columns are {opened.names[:30]}.")

    def column(name: str) -> Any:
        alone = opened.select([positions[name]])
        return alone.iloc[:, 0] if hasattr(alone, "iloc") else alone[name]

    if targets:
        y = column(targets[0]) if len(targets) == 1 else opened.select([positions[name] for name in targets])
    if isinstance(sample_weight, str):
        sample_weight = column(sample_weight)
    return opened.select([j for name, j in positions.items() if name not in named]), y, sample_weight


def _is_reordered(first: Any, second: Any) -> bool:
    libraries = {type(index).__module__.partition(".")[0] for index in (first, second)}  # pandas cannot read cuDF's
    if len(libraries) > 1 or len(first) != len(second) or first.nlevels != second.nlevels or first.equals(second):
        return False
    return bool(first.isin(second).all() and second.isin(first).all())


def reordered_rows(first: str, second: str, cure: str) -> ValueError:
    return ValueError(
        f"{first} and {second} have the same index in different orders, as when only one was sorted or shuffled. {cure}"
    )


def _check_row_order(X: Any, y: Any, sample_weight: Any) -> None:
    """Refuse the same index in two orders. Rows pair by position, and either that or the index may have been meant."""
    indexed = [
        (name, values.index)
        for name, values in {"X": X, "y": y, "sample_weight": sample_weight}.items()
        if nw.dependencies.is_pandas_like_dataframe(values) or nw.dependencies.is_pandas_like_series(values)
    ]
    for (first, first_index), (second, second_index) in itertools.combinations(indexed, 2):
        if _is_reordered(first_index, second_index):
            cure = f"Pass {second}.loc[{first}.index] to pair the rows by index, or {second}.to_numpy() by position."
            raise reordered_rows(first, second, cure)


def labelled_rows(X: Any, y: Any, sample_weight: Any) -> tuple[Any, Any, Any]:
    """The features, targets and weights of data in memory, where `y` and `sample_weight` may name columns of X."""
    X, y, sample_weight = _take_columns(X, y, sample_weight)
    _check_row_order(X, y, sample_weight)
    return X, y, sample_weight
