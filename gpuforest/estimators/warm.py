"""A warm start on rows whose categories have levels that the kept trees never saw."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..forest import Forest
from ..tables import MAX_LEVELS, Column, Schema, training_table
from ..tables.columns import naming
from ..tables.inputs import open_input
from ..tables.levels import sort_levels
from ..tables.schema import codebook
from ..training.plan import category_starts


def with_levels(schema: Schema, found: Mapping[int, Sequence[Any]]) -> Schema:
    """The schema with the levels that were found for each category, as far as it has room for them."""
    columns = list(schema.columns)
    for feature, levels in found.items():
        name, kind, known = columns[feature]
        with naming(name):
            codes = codebook(Column(name, "category", known), schema.spelling, schema.as_written).codes(levels)
            new = [level for level, code in zip(levels, codes, strict=True) if code == len(known)]
            if new and kind == "ordered":
                raise ValueError(f"warm_start cannot add the level {new[0]!r} to its order. Fit with warm_start=False.")
        if new:
            columns[feature] = Column(name, kind, sort_levels([*known, *new][:MAX_LEVELS]))
    return dataclasses.replace(schema, columns=tuple(columns))


def with_levels_of(schema: Schema, X: Any, estimator_name: str) -> Schema:
    """The schema with the levels that X adds to it."""
    if not (features := list(schema.codebooks)):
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
        known, levels = {level: i for i, level in enumerate(old.columns[feature].levels)}, new.columns[feature].levels
        codes = np.full(new.n_levels[feature] + 1, len(known))
        codes[: len(levels)] = [known.get(level, len(known)) for level in levels]
        places.append(forest.category_starts[feature] + codes)
    ranks = forest.ranks.take(np.concatenate(places), axis=1)
    return dataclasses.replace(forest, ranks=ranks, category_starts=category_starts(new.n_levels))
