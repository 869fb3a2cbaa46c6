"""What a model remembers of its training columns, and how other columns are matched to them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from .levels import Codebook
from .spelling import Spelling
from .values import Kind

FORMATS = ("decimal", "thousands", "date_format", "date_order")  # fields of `Spelling`


class Column(NamedTuple):
    """One feature. The levels of a category are sorted, and those of an ordered one are in their own order."""

    name: str
    kind: Kind
    levels: tuple = ()

    @property
    def has_levels(self) -> bool:
        return self.kind in ("category", "ordered")


def codebook(column: Column, spelling: Spelling, as_written: bool = False) -> Codebook:
    """A new level has no place in an order, so there it counts as missing."""
    return Codebook(column.levels, len(column.levels) if column.kind == "category" else math.nan, spelling, as_written)


@dataclass(frozen=True)
class Schema:
    """The features in order. Input without names gets x0, x1, ... and is matched by position."""

    columns: tuple[Column, ...]
    named: bool
    missing: tuple[str, ...] = field(default=(), compare=False)  # cells that meant "no value" in the training files
    formats: dict[str, str] = field(default_factory=dict, compare=False)  # those of FORMATS that they were read with
    # Models of format 1 apply those two to files alone, and match the levels of typed input exactly.
    as_written: bool = field(default=False, compare=False)

    @staticmethod
    def learned(columns: Iterable[Column], named: bool, spelling: Spelling, of_dates: Iterable[Spelling]) -> Schema:
        """Remembers the spelling, with the order of day and month if the columns of dates agree on one."""
        orders = {found.date_order for found in of_dates} - {None}
        spelling = replace(spelling, date_order=orders.pop() if len(orders) == 1 else None)
        formats = {name: text for name in FORMATS if (text := getattr(spelling, name))}
        return Schema(tuple(columns), named, spelling.missing, formats)

    @cached_property
    def spelling(self) -> Spelling:
        return Spelling() if self.as_written else Spelling(self.missing, **self.formats)

    @cached_property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def n_levels(self) -> np.ndarray:
        """int32 (n_features,): at least 1 for a category, and 0 for any other feature, an ordered one included."""
        counts = np.zeros(len(self.columns), np.int32)
        for j in self.converted:
            counts[j] = max(len(self.columns[j].levels), 1) if self.columns[j].kind == "category" else 0
        return counts

    @cached_property
    def converted(self) -> list[int]:
        """The features whose values are not plain numbers already."""
        return [j for j, column in enumerate(self.columns) if column.kind not in ("number", "boolean")]

    @cached_property
    def codebooks(self) -> dict[int, Codebook]:
        """For each feature that has levels."""
        features = (j for j in self.converted if self.columns[j].has_levels)
        return {j: codebook(self.columns[j], self.spelling, self.as_written) for j in features}

    def __reduce__(self) -> tuple[Any, ...]:
        """Without the cached properties."""
        return Schema, (self.columns, self.named, self.missing, self.formats, self.as_written)

    def locate(self, names: list[str] | None, n_columns: int, estimator_name: str) -> Sequence[int]:
        """The position of each feature among an input's columns: by name when both sides have names."""
        if names is None or not self.named or names == self.names:
            if n_columns != len(self.columns):
                raise ValueError(
                    f"X has {n_columns} features, but {estimator_name} is expecting {len(self.columns)} features "
                    "as input."
                )
            return range(n_columns)
        positions = {name: j for j, name in enumerate(names)}
        if missing := set(self.names) - set(names):
            raise ValueError(
                "The feature names should match those that were passed during fit.\n"
                + _listing("Feature names unseen at fit time", set(names) - set(self.names))
                + _listing("Feature names seen at fit time, yet now missing", missing)
            )
        return [positions[name] for name in self.names]


def _listing(title: str, names: set[str]) -> str:
    lines = [*sorted(names)[:5], *["..."] * (len(names) > 5)]
    return f"{title}:\n" + "".join(f"- {line}\n" for line in lines) if names else ""


def default_names(n_columns: int) -> list[str]:
    return [f"x{j}" for j in range(n_columns)]


def plain_columns(names: Iterable[str], kinds: Iterable[Kind]) -> list[Column]:
    """Columns without levels. Calling `Column` for each would be a large part of a small, wide fit."""
    return list(map(tuple.__new__, repeat(Column), zip(names, kinds, repeat(()))))


@lru_cache(maxsize=2)
def array_schema(n_columns: int, kind: Kind) -> Schema:
    """Of an array without categories. The fits of a search or a cross-validation share it."""
    return Schema(tuple(plain_columns(default_names(n_columns), repeat(kind))), named=False)


def unique_names(labels: Iterable[Any]) -> list[str]:
    """Column labels as distinct strings: a repeated `a` becomes `a.1`, `a.2`, ..."""
    names = list(map(str, labels))
    taken = set(names)
    if len(taken) == len(names):
        return names
    repeats: Counter[str] = Counter()
    for j, name in enumerate(names):
        if repeats[name]:
            while f"{name}.{repeats[name]}" in taken:
                repeats[name] += 1
            names[j] = f"{name}.{repeats[name]}"
            taken.add(names[j])
        repeats[name] += 1
    return names


def listed_features(categorical_features: Any, names: list[str]) -> set[int]:
    """The positions that `categorical_features` picks by name, index or mask. A mask with labels goes by those."""
    if categorical_features is None or (isinstance(categorical_features, str) and categorical_features == "from_dtype"):
        return set()
    if isinstance(categorical_features, str) or not np.iterable(categorical_features):
        raise ValueError(
            "categorical_features must be 'from_dtype', None, or a list of names, indices or booleans, "
            f"not {categorical_features!r}."
        )
    labelled = getattr(categorical_features, "items", None)  # of a dict or a Series
    pairs = list(labelled() if labelled else enumerate(categorical_features))
    items = [item for _, item in pairs]
    is_mask = bool(items) and all(isinstance(item, (bool, np.bool_)) for item in items)
    if is_mask and labelled:
        items = [str(label) if str(label) in names else label for label, is_picked in pairs if is_picked]
    elif is_mask:
        if len(items) != len(names):
            raise ValueError(f"categorical_features is a mask of {len(items)} values, but X has {len(names)} features.")
        return {j for j, item in enumerate(items) if item}
    positions = {name: j for j, name in enumerate(names)}
    for item in items:
        is_index = isinstance(item, (int, np.integer)) and not isinstance(item, bool) and 0 <= item < len(names)
        if not is_index and not (isinstance(item, str) and item in positions):
            raise ValueError(
                f"categorical_features has {item!r}, which is neither the name of a column of X nor an index from "
                f"0 to {len(names) - 1}."
            )
    return {positions[item] if isinstance(item, str) else int(item) for item in items}
