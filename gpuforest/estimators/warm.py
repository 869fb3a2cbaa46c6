"""A warm start on rows whose categories have levels that the kept trees never saw."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..forest import Forest
from ..tables import MAX_LEVELS, Column, Schema, prediction_table, training_table
from ..tables.inputs import open_input
from ..training.plan import category_starts


def _codes(column: Column, levels: Sequence[Any]) -> np.ndarray:
    """What the column makes of these values. One past its last level stands for those that it lacks."""
    if not levels:
        return np.empty(0, np.int64)
    table = prediction_table(np.array(levels, object)[:, None], Schema((column,), named=False), "warm_start")
    return np.nan_to_num(next(table.chunks(len(levels)))[:, 0], nan=-1).astype(np.int64)


def with_levels(schema: Schema, found: Mapping[int, Sequence[Any]]) -> Schema:
    """The schema with the levels that were found for each category, as far as it has room for them."""
    columns = list(schema.columns)
    for feature, levels in found.items():
        known = columns[feature].levels
        if new := list(itertools.compress(levels, _codes(columns[feature], levels) == len(known))):
            merged = sorted([*known, *new][:MAX_LEVELS], key=lambda level: (isinstance(level, str), level))
            columns[feature] = columns[feature]._replace(levels=tuple(merged))
    return dataclasses.replace(schema, columns=tuple(columns))


def with_levels_of(schema: Schema, X: Any, estimator_name: str) -> Schema:
    """The schema with the levels that X adds to it."""
    features = np.flatnonzero(schema.n_levels).tolist()
    if not features:
        return schema
    opened = open_input(X)
    positions = schema.locate(opened.names, opened.shape[1], estimator_name)
    found = training_table(opened.select([positions[j] for j in features]), [True] * len(features)).schema.columns
    return with_levels(schema, {j: column.levels for j, column in zip(features, found, strict=True)})


def rerank(forest: Forest, old: Schema, new: Schema) -> Forest:
    """The trees under a schema with more levels. To them the added levels are unseen, as they were before."""
    if new == old:
        return forest
    forest, places = forest.host, []
    for feature in np.flatnonzero(new.n_levels):
        column, codes = old.columns[feature], np.full(new.n_levels[feature] + 1, len(old.columns[feature].levels))
        codes[: len(new.columns[feature].levels)] = _codes(column, new.columns[feature].levels)
        places.append(forest.category_starts[feature] + codes)
    ranks = forest.ranks.take(np.concatenate(places), axis=1)
    return dataclasses.replace(forest, ranks=ranks, category_starts=category_starts(new.n_levels))
