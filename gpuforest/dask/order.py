"""Whether Dask frames and series that pair by position have their index in the same order."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np

from ..estimators.frames import reordered_rows


class IndexSums(NamedTuple):
    """Of a run of rows: the sum of their labels' hashes, and the sum of each hash times its position."""

    n_rows: int
    of_labels: int
    of_order: int


def index_sums(part: Any) -> IndexSums | None:
    """None for a partition without a pandas index."""
    if not (nw.dependencies.is_pandas_dataframe(part) or nw.dependencies.is_pandas_series(part)):
        return None
    from pandas.util import hash_pandas_object

    hashes = hash_pandas_object(part.index).to_numpy()
    return IndexSums(len(hashes), int(hashes.sum()), int((hashes * np.arange(len(hashes), dtype=np.uint64)).sum()))


def _joined(parts: list[IndexSums]) -> IndexSums:
    n_rows = of_labels = of_order = 0
    for part in parts:
        of_order += part.of_order + n_rows * part.of_labels
        n_rows, of_labels = n_rows + part.n_rows, of_labels + part.of_labels
    return IndexSums(n_rows, of_labels % 2**64, of_order % 2**64)


def check_order(sums: dict[str, list[Any]]) -> None:
    """Refuse inputs, given each one's `index_sums` by partition, that have the same index in different orders."""
    wholes = {name: _joined(parts) for name, parts in sums.items() if None not in parts}
    for (first, ours), (second, theirs) in itertools.combinations(wholes.items(), 2):
        if ours.of_labels == theirs.of_labels and ours.of_order != theirs.of_order:
            raise reordered_rows(first, second, f"Keep {second} in a column of X, and pass its name.")
