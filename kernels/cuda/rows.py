"""Steps over a node's rows, which large and small nodes share.

A thread that waits for one load does little, so loops take four rows at a time.
"""

from typing import Any, NamedTuple

import numpy as np

from ..compiler import Compiled
from ..rules.bins import widen_range
from ..rules.finish import Team
from ..rules.layout import MISSING, SQUARES, Array, Entries, Limits, Number, Work
from ..rules.nodes import Node
from ..rules.primitives import has_dtype, i32, u32
from ..rules.random import feature_walk
from .compiler import cuda_step
from .warp import Crew

Four = tuple[Any, Any, Any, Any]


class Span(NamedTuple):
    """The positions that a thread takes, as uint32: that saves registers, and tests for negative indices."""

    first: Any
    end: Any
    step: Any


class Column(NamedTuple):
    """A feature, as one tree reads it."""

    codes: Array  # by row
    tree: Any
    ranks: Any  # where its levels start in the tree's ranks; -1 unless it is a category


def is_usual(limits: Limits, targets: Array) -> bool:
    """Whether `as_usual` would change nothing."""
    one_output = len(targets) == 1
    return bool(limits.criterion == SQUARES and one_output and not limits.random_cuts and not limits.monotonic)


@cuda_step
def as_usual(work: Work) -> Work:
    """With constants for the usual limits, from which the compiler drops much code and frees registers."""
    _, n_classes, max_features, max_depth, min_split, min_leaf, whole_weights, _, _ = work.limits
    n_channels = n_classes if has_dtype(work.entries.targets, np.int32) else i32(1)
    limits = Limits(i32(SQUARES), n_channels, max_features, max_depth, min_split, min_leaf, whole_weights, False, False)
    return Work(work.codes, work.features, limits, work.trees, work.entries, work.slots)


@cuda_step
def count_targets(work: Work) -> Number:
    """`len(work.entries.targets)`, as a constant where the limits are usual."""
    return u32(1 if has_dtype(work.entries.targets, np.int32) else work.limits.n_channels)


@cuda_step
def span(first: Number, end: Number, step: Number) -> Span:
    return Span(u32(first), u32(end), u32(step))


@cuda_step
def crew_span(crew: Crew, start: Number, end: Number, works: Number) -> Span:
    """A member's share of a range, which is empty unless it `works`."""
    return span(start + crew.member, end if works else 0, crew.size)


@cuda_step
def team_span(team: Team, node: Node) -> Span:
    return span(node.start + team.member, node.end, team.size)


@cuda_step
def four_from(i: Number, rows: Span) -> Four:
    """The thread's next positions. The span's last one stands in for those past its end."""
    last = u32(rows.end - 1)
    return i, min(u32(i + rows.step), last), min(u32(i + 2 * rows.step), last), min(u32(i + 3 * rows.step), last)


def fourfold(step: Compiled) -> Compiled:
    """`step(work, source, item)`, for four items."""

    def each(work: Work, source: Any, items: Four) -> Four:
        a, b, c, d = items
        return step(work, source, a), step(work, source, b), step(work, source, c), step(work, source, d)

    return cuda_step(each)


@cuda_step
def feature_at(work: Work, node: Node, position: Number) -> Number:
    """The feature at a position of the node's walk, or -1."""
    prime = u32(work.trees.order.shape[1])
    if position >= prime:
        return i32(-1)
    start, step = feature_walk(node.key, prime)
    return work.trees.order[u32(node.tree), u32((u32(start) + u32(step) * u32(position)) % prime)]


@cuda_step
def column_of(work: Work, tree: Number, feature: Number) -> Column:
    index = u32(max(feature, 0))
    ranks = work.features.category_starts[index] if work.trees.ranks.shape[1] > 0 else i32(-1)
    return Column(work.codes[:, index], u32(tree), ranks)


@cuda_step
def _stored_code(work: Work, column: Column, position: Number) -> Number:
    return i32(column.codes[u32(work.entries.rows[u32(position)])])


@cuda_step
def _rank(work: Work, column: Column, code: Number) -> Number:
    return i32(work.trees.ranks[column.tree, u32(column.ranks + code)]) if code != MISSING else code


_stored_codes, _ranks = fourfold(_stored_code), fourfold(_rank)


@cuda_step
def code_at(work: Work, column: Column, position: Number) -> Number:
    code = _stored_code(work, column, position)
    return _rank(work, column, code) if column.ranks >= 0 else code


@cuda_step
def pair_of_codes(work: Work, column: Column, first_row: Number, second_row: Number) -> tuple[Number, Number]:
    a, b = i32(column.codes[u32(first_row)]), i32(column.codes[u32(second_row)])
    return (_rank(work, column, a), _rank(work, column, b)) if column.ranks >= 0 else (a, b)


@cuda_step
def codes_at(work: Work, column: Column, positions: Four) -> Four:
    codes = _stored_codes(work, column, positions)
    return _ranks(work, column, codes) if column.ranks >= 0 else codes


@cuda_step
def extremes(values: Array, start: Number, rows: Span) -> tuple[Number, Number]:
    """The lowest and highest value that this thread sees. Position `start` is one of the node's."""
    low = high = values[u32(start)]
    i = rows.first
    while i < rows.end:
        at = four_from(i, rows)
        a, b, c, d = values[at[0]], values[at[1]], values[at[2]], values[at[3]]
        low, high, i = min(low, a, b, c, d), max(high, a, b, c, d), u32(i + 4 * rows.step)
    return low, high


def ranging(read_codes: Compiled) -> Compiled:
    """The step that finds a feature's range, given how to get codes: `read_codes(work, source, positions)`."""

    def code_range(work: Work, source: Any, rows: Span) -> tuple[Number, Number, Number]:
        """The lowest and highest code that this thread sees, and whether one is missing."""
        low, high, has_missing, i = i32(MISSING), i32(-1), False, rows.first
        while i < rows.end:
            a, b, c, d = codes = read_codes(work, source, four_from(i, rows))
            low, top, i = min(low, a, b, c, d), max(a, b, c, d), u32(i + 4 * rows.step)
            if top == MISSING:
                top, has_missing = i32(-1), True
                for code in codes:
                    top = widen_range(low, top, code)[1]
            high = max(high, top)
        return low, high, has_missing

    return cuda_step(code_range)


@cuda_step
def copy_entry(work: Work, source: Entries, position: Number, target: Entries, place: Number) -> None:
    i, j = u32(position), u32(place)
    target.rows[j], target.weights[j], target.targets[0, j] = source.rows[i], source.weights[i], source.targets[0, i]
    channel = u32(1)
    while channel < count_targets(work):
        target.targets[channel, j], channel = source.targets[channel, i], u32(channel + 1)


@cuda_step
def copy_entries(work: Work, source: Entries, target: Entries, rows: Span) -> None:
    i = rows.first
    while i < rows.end:
        copy_entry(work, source, i, target, i)
        i = u32(i + rows.step)
