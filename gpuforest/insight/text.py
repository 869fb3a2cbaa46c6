"""Values, splits and trees in words, with the names, levels and dates of the training table."""

from __future__ import annotations

import datetime as dt
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..forest import Forest
from ..tables import Column, Schema

_DIGITS = 6
_MOST_LEVELS = 10  # named in one rule
_MOST_INDENTS = 64  # or the text of a chain of splits would grow with the square of its length


def number_text(number: float, digits: int = _DIGITS) -> str:
    """At least one decimal survives rounding, as 20240101.5 must."""
    if 1 <= abs(number) < 1e15:
        digits = max(digits, len(str(int(abs(number)))) + 1)
    return f"{number + 0.0:.{digits}g}"


def value_text(column: Column, value: float, digits: int = _DIGITS) -> str:
    if math.isnan(value):
        return "missing"
    if column.has_levels:
        return repr(column.levels[int(value)]) if value < len(column.levels) else "a new level"
    if column.kind == "boolean" and value in (0, 1):
        return str(bool(value))
    if column.kind == "datetime" and abs(value) < 1e12:
        text = np.datetime_as_string(np.datetime64(round(value * 1e6), "us"), unit="auto")
        return str(text).replace("T", " ")
    if column.kind == "duration" and abs(value) < 1e12:
        return "-" * (value < 0) + str(dt.timedelta(seconds=abs(value))).removesuffix(", 0:00:00")
    return number_text(value, digits)


def _listing(column: Column, levels: np.ndarray) -> str:
    names = [repr(column.levels[level]) for level in levels[:_MOST_LEVELS]]
    if len(levels) > _MOST_LEVELS:
        names.append(f"and {len(levels) - _MOST_LEVELS:,} more")
    return names[0] if len(names) == 1 else f"one of {', '.join(names)}"


def _indent(depth: int) -> str:
    return "|   " * (depth - 1) if depth <= _MOST_INDENTS else f"{'|   ' * _MOST_INDENTS}[depth {depth:,}] "


class Branch(NamedTuple):
    """A node, and for each category that was split above it the ranks in (low, high] that can reach it."""

    node: int
    depth: int
    windows: dict[int, tuple[float, float]]


class TreeText:
    """Describes a forest of one tree. `labels` has each output's classes, and is empty for a regressor."""

    def __init__(self, tree: Forest, schema: Schema, labels: Sequence[np.ndarray]) -> None:
        self.tree, self.schema, self.labels = tree, schema, labels
        self.values, self.n_rows = tree.node_values(), tree.node_sums(tree.leaf_rows)

    def _child(self, parent: Branch, left: bool) -> Branch:
        tree, (node, depth, windows) = self.tree, parent
        feature, threshold = int(tree.feature[node]), float(tree.threshold[node])
        if tree.category_starts[feature] >= 0:
            low, high = windows.get(feature, (-math.inf, math.inf))
            windows = windows | {feature: (low, min(high, threshold)) if left else (max(low, threshold), high)}
        return Branch(node + (1 if left else int(tree.link[node])), depth + 1, windows)

    def _levels(self, branch: Branch, feature: int) -> np.ndarray:
        """Those that can reach a branch. The last stands for all that the training data lacked."""
        start, (low, high) = self.tree.category_starts[feature], branch.windows[feature]
        ranks = self.tree.ranks[0, start : start + self.schema.n_levels[feature] + 1]
        return np.flatnonzero((ranks > low) & (ranks <= high))

    def _condition(self, parent: Branch, left: bool, value: float = math.nan) -> str:
        """What a value that is not missing must be like to go one way. Rounding does not hide `value`'s side."""
        feature, threshold = int(self.tree.feature[parent.node]), float(self.tree.threshold[parent.node])
        column = self.schema.columns[feature]
        if threshold == math.inf:
            return "is not missing" if left else "is missing"
        if column.kind == "category":
            own, other = (self._levels(self._child(parent, side), feature) for side in (left, not left))
            return (
                f"is {_listing(column, own)}" if own[-1] < len(column.levels) else f"is not {_listing(column, other)}"
            )
        if column.kind == "boolean":
            return f"is {not left}"
        clear = (n for n in range(_DIGITS, 17) if (value <= float(number_text(threshold, n))) == (value <= threshold))
        return f"{'<=' if left else '>'} {value_text(column, threshold, next(clear, 17))}"

    def _answer(self, node: int) -> str:
        values, parts = self.values[node], []
        for classes in self.labels:
            shares, values = values[: len(classes)], values[len(classes) :]
            parts.append(f"{classes.tolist()[shares.argmax()]!r} ({shares.max():.0%})")
        n_rows = int(self.n_rows[node])
        return f"{', '.join(parts or map(number_text, values))} from {n_rows:,} row{'s' * (n_rows != 1)}"

    def path(self, row: np.ndarray, leaf: int) -> list[str]:
        """The rule that a row meets at each split on the way to its leaf, and then the leaf's answer."""
        branch, rules = Branch(0, 0, {}), []
        while branch.node != leaf:
            feature, left = self.tree.feature[branch.node], bool(leaf < branch.node + self.tree.link[branch.node])
            condition = "is missing" if np.isnan(row[feature]) else self._condition(branch, left, float(row[feature]))
            rules.append(f"{self.schema.names[feature]} {condition}")
            branch = self._child(branch, left)
        return [*rules, f"-> {self._answer(leaf)}"]

    def _sides(self, parent: Branch) -> Iterator[tuple[str, Branch]]:
        tree, node = self.tree, parent.node
        for left in (False, True):
            takes_missing = left == tree.missing_left[node] and tree.threshold[node] < math.inf
            rule = f"{self.schema.names[tree.feature[node]]} {self._condition(parent, left)}"
            yield rule + " (or missing)" * bool(takes_missing), self._child(parent, left)

    def whole(self, max_depth: int | None) -> str:
        """A line for each branch, indented by depth."""
        lines, waiting = [], [("", Branch(0, 0, {}))]
        while waiting:
            rule, branch = waiting.pop()
            if self.tree.is_leaf[branch.node]:
                rule += f" -> {self._answer(branch.node)}"
            elif branch.depth == max_depth:
                rule += f" ... {self._answer(branch.node)}"
            else:
                waiting += self._sides(branch)
            if rule:
                lines.append(_indent(branch.depth) + rule.lstrip())
        return "\n".join(lines)
