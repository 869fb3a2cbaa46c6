"""What the steps of growth read and write, as pointers."""

from typing import Any, NamedTuple

from ..compiler import cpu_step
from ..rules.bins import FEW_BINS, MAX_BINS
from ..rules.layout import Array, Limits, Number, Work
from ..rules.primitives import Vector, i32
from .arena import carve
from .scratch import SHORT_ROW, Room, Scratch, Tiles
from .simd import at, spread

DENSE_ONE_IN = 12  # a node with more than one row in so many reads columns faster than rows


class Source(NamedTuple):
    """What nodes read, as pointers."""

    by_row: Any  # code (row, feature) is by_row[row * n_features + feature]
    by_column: Any  # and by_column[feature * n_table_rows + row], for nodes of at least dense_rows
    n_features: Any
    n_table_rows: Any
    dense_rows: Any
    order: Any  # (n_trees, prime)
    prime: Any
    takes_all: Any  # every feature is a candidate in every node, so their order does not matter
    ranks: Any  # (n_trees, n_ranks)
    n_ranks: Any
    category_starts: Any
    directions: Any
    levels: Any
    level_starts: Any
    min_weight: Any
    min_decrease: Any


class Context(NamedTuple):
    limits: Limits
    source: Source
    scratch: Scratch
    tiles: Tiles
    rows: Any
    weights: Any
    targets: Any
    n_targets: Any
    target_stride: Any
    stride: Any
    gather_room: Any


_scratch_at, _tiles_at = carve(Scratch, lambda dtype: dtype), carve(Tiles, Vector)
_FIRST_TILE = len(Scratch._fields)


@cpu_step
def _dense_one_in(work: Work) -> Number:
    """Where most of a short row is wanted, reading it whole is faster unless that streams from memory."""
    n_features = work.codes.shape[1]
    return 2 if n_features <= SHORT_ROW and 2 * work.limits.max_features > n_features else DENSE_ONE_IN


@cpu_step
def open_context(work: Work, columns: Array, room: Room) -> Context:
    """`columns` is the transpose of the codes, or empty."""
    n_rows, n_features = work.codes.shape
    trees, features, entries = work.trees, work.features, work.entries
    source = Source(
        at(work.codes, 0),
        at(columns, 0),
        n_features,
        n_rows,
        n_rows // _dense_one_in(work) if len(columns) > 0 else n_rows + 1,
        at(trees.order, 0),
        trees.order.shape[1],
        work.limits.max_features >= n_features,
        at(trees.ranks, 0),
        trees.ranks.shape[1],
        at(features.category_starts, 0),
        at(features.directions, 0),
        at(features.levels, 0),
        at(features.starts, 0),
        at(trees.min_weight, 0),
        at(trees.min_decrease, 0),
    )
    scratch = _scratch_at(at(room.arena, 0), at(room.offsets, 0), entries.targets)
    tiles = _tiles_at(at(room.arena, 0), at(room.offsets, _FIRST_TILE), entries.targets)
    for i in range(MAX_BINS):
        scratch.bin_numbers[i] = i
    for i in range(FEW_BINS):
        tiles.bin_numbers[i] = spread(i32(i))
    n_targets, target_stride = entries.targets.shape
    rows, weights, targets = at(entries.rows, 0), at(entries.weights, 0), at(entries.targets, 0)
    return Context(
        work.limits,
        source,
        scratch,
        tiles,
        rows,
        weights,
        targets,
        n_targets,
        target_stride,
        room.stride,
        room.gather_room,
    )
