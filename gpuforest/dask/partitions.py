"""The partitions of Dask arrays and frames, and the schema that they would have as one table."""

from __future__ import annotations

import functools
import hashlib
import uuid
import warnings
from typing import Any, NamedTuple

import dask
import numpy as np
from distributed import Client, Future, futures_of
from scipy import sparse

from ..devices import to_host
from ..tables import Schema
from ..tables.columns import Tally, count_values, learn_schema, naming
from ..tables.inputs import check_shape, open_input
from ..tables.levels import merge_orders
from ..tables.schema import default_names, listed_features
from ..tables.sources import Source
from ..tables.values import Kind, as_level
from ..training.targets import as_vector
from .order import check_order, index_sums


def is_lazy(X: Any) -> bool:
    return dask.is_dask_collection(X) and hasattr(X, "to_delayed")


def by_rows(X: Any) -> Any:
    """An array in chunks of whole rows. A frame is so already."""
    return X.rechunk({1: -1}) if hasattr(X, "rechunk") and X.ndim == 2 and X.numblocks[1] > 1 else X


def send(client: Client, value: Any) -> Future:
    """A value on the cluster. Unlike a scattered one, it outlives the workers that hold it."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(functools.partial(_same, value), key=f"gpuforest-sent-{uuid.uuid4().hex}")


def _same(value: Any) -> Any:
    return value


def spread(client: Client, X: Any, y: Any, sample_weight: Any) -> list[list[Future]]:
    """The partitions of each, in order. They are computed together, so that rows which a shuffle moves stay paired."""
    if X.ndim != 2:
        check_shape(X.shape, X)
    given = {"X": X, "y": y, "sample_weight": sample_weight}
    indexed = [name for name, item in given.items() if hasattr(item, "iloc") or hasattr(item, "map_partitions")]
    if hasattr(X, "columns"):
        is_list = isinstance(y, list) and 0 < len(y) <= len(X.columns) and all(isinstance(name, str) for name in y)
        names = [name for name in [*(y if is_list else [y]), sample_weight] if isinstance(name, str)]
        if absent := [name for name in names if name not in X.columns]:
            raise ValueError(f"X has no column {absent[0]!r}. Its columns are {list(X.columns)[:30]}.")
        y = X[y] if is_list or isinstance(y, str) else y
        sample_weight = X[sample_weight] if isinstance(sample_weight, str) else sample_weight
        X = X.drop(columns=names) if names else X
    inputs = (X, y, sample_weight)
    persisted = iter(dask.persist(*(by_rows(item) for item in inputs if is_lazy(item)), scheduler=client))
    futures = [_partitions(next(persisted)) if is_lazy(item) else [send(client, item)] for item in inputs]
    if len(indexed) > 1:
        parts = dict(zip(given, futures, strict=True))
        check_order(client.gather({name: client.map(index_sums, parts[name]) for name in indexed}))
    return futures


def _partitions(persisted: Any) -> list[Future]:
    """In order. A persisted frame's own count and keys are stale if Dask merged the reads of small files."""
    return sorted(futures_of(persisted), key=lambda future: future.key[1:])


def stack(parts: list[Any]) -> Any:
    """Targets, weights or predictions, from their partitions."""
    if len(parts) == 1:
        return parts[0]
    return np.concatenate([to_host(as_vector(part)) for part in [part for part in parts if len(part)] or parts])


def signature(part: Any) -> str:
    """Of a partition's size and some of its rows: enough to notice that it was computed again in another order."""
    step, part = max(part.shape[0] // 16, 1), part.tocsr() if sparse.issparse(part) else part
    rows = part.iloc[::step].to_numpy() if hasattr(part, "iloc") else to_host(part[::step])
    cells = rows.toarray() if hasattr(rows, "toarray") else rows
    return hashlib.sha256(f"{part.shape}{cells.tolist()}".encode()).hexdigest()


def _is_blank(source: Source) -> bool:
    return all(np.isnan(source.numbers(rows)).all() for rows in (slice(0, 16), slice(None)))


def _tally(source: Source, listed: bool) -> Tally:
    """A column without any value has no counts, and so no say in the kind."""
    if source.kind != "category" and not listed:
        return Tally(source.kind, False, [None], [0 if _is_blank(source) else 1])
    tally = count_values(source)[0]
    known = [0 if as_level(value) is None else count for value, count in zip(tally.values, tally.counts, strict=True)]
    return tally._replace(counts=known)


def _merge(tallies: list[Tally]) -> Tally:
    tallies = [tally for tally in tallies if any(tally.counts)] or tallies
    kinds = {tally.kind for tally in tallies}
    kind: Kind = kinds.pop() if len(kinds) == 1 else "number" if kinds == {"number", "boolean"} else "category"
    totals: dict[Any, int] = {}
    for tally in tallies:
        for value, count in zip(tally.values, tally.counts, strict=True):
            if count:
                totals[value] = totals.get(value, 0) + count
    declared, categorical = all(tally.declared for tally in tallies), all(tally.categorical for tally in tallies)
    order = merge_orders(tally.order for tally in tallies)
    return Tally(kind, declared, list(totals), list(totals.values()), categorical, order)


class Survey(NamedTuple):
    """Of a run of partitions. `tallies` is empty if they have no rows."""

    sizes: list[int]
    signatures: list[str]
    names: list[str] | None
    tallies: list[Tally]


def survey(part: Any, categorical_features: Any) -> Survey:
    if part.shape[0] == 0:
        return Survey([0], [""], None, [])
    opened, tallies = open_input(part), []
    names = opened.names or default_names(opened.shape[1])
    listed = listed_features(categorical_features, names)
    for j, name in enumerate(names):
        with naming(name):
            tallies.append(_tally(opened.source(j), j in listed))
    return Survey([opened.shape[0]], [signature(part)], opened.names, tallies)


def merge_surveys(surveys: list[Survey]) -> Survey:
    full = [found for found in surveys if found.tallies] or surveys
    if len({(len(found.tallies), *(found.names or ())) for found in full}) > 1:
        raise ValueError("The partitions of X have different columns. Give them all the same, in the same order.")
    tallies = []
    for j, name in enumerate(full[0].names or default_names(len(full[0].tallies))):
        with naming(name):
            tallies.append(_merge([found.tallies[j] for found in full]))
    sizes = [size for found in surveys for size in found.sizes]
    return Survey(sizes, [text for found in surveys for text in found.signatures], full[0].names, tallies)


def whole_schema(found: Survey, categorical_features: Any) -> Schema:
    check_shape((sum(found.sizes), len(found.tallies)), None)
    names = found.names or default_names(len(found.tallies))
    return learn_schema(names, found.names is not None, found.tallies, categorical_features)
