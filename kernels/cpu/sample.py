"""Draw the rows and features of trees."""

from typing import Any

from ..compiler import cpu_kernel, cpu_step
from ..rules.layout import Array, Entries, Number, Sampling
from ..rules.primitives import LANES, i64, u64
from ..rules.random import BLOCK_ROWS, SHUFFLE, block_draws, derive, drawn_row, row_weight
from .lanes import shelve
from .simd import at, count_set, lane_numbers, load
from .x86 import store_chosen

_DRAWS_AFTER_STOP = 4 * BLOCK_ROWS


@cpu_step
def _count_draws(sampling: Sampling, tree_key: Number, block: Number, counts: Array, stop: Array) -> Number:
    """Count how often each row of a block is drawn. Returns the number of rows in the block.

    `stop[0]` cuts a huge bootstrap short. Some draws are still made, so that no tree is left without rows.
    """
    first, tally = block * BLOCK_ROWS, at(counts, 0)
    n_rows = min(sampling.n_rows - first, BLOCK_ROWS)
    for i in range(n_rows):
        tally[i] = 0
    key, first_draw, end = block_draws(sampling, tree_key, block)
    for draw in range(first_draw, end, LANES):
        rows = shelve(drawn_row(sampling, key, i64(lane_numbers()) + draw, first, n_rows))
        for i in range(LANES):
            tally[rows[i]] += draw + i < end
        if draw - first_draw > _DRAWS_AFTER_STOP and stop[0]:
            break
    return n_rows


@cpu_step
def _keep_drawn(values: Any, weights: Any, n_rows: Number, kept: Any) -> Number:
    """Copy the values of rows that have weight. Returns their number."""
    n_kept, whole = 0, n_rows & -LANES
    for i in range(0, whole, LANES):
        store_chosen(kept, n_kept, load(values, i), load(weights, i) > 0)
        n_kept += count_set(load(weights, i) > 0)
    for i in range(whole, n_rows):
        kept[n_kept] = values[i]
        n_kept += weights[i] > 0
    return n_kept


@cpu_kernel
def draw(
    sampling: Sampling,
    keys: Array,
    targets: Array,
    counts: Array,
    block_weights: Array,
    entries: Entries,
    bounds: Array,
    stop: Array,
) -> None:
    """Write each tree's rows in ascending order, and where each tree ends.

    `counts` and `block_weights` are room for a block. `entries` needs LANES spare positions.
    """
    rows, weights, position = at(counts, 0), at(block_weights, 0), 0
    for tree in range(len(keys)):
        for block in range(len(sampling.block_shares) - 1):
            first, n_rows = block * BLOCK_ROWS, _count_draws(sampling, keys[tree], block, rows, stop)
            for i in range(n_rows):
                weights[i], rows[i] = row_weight(sampling, first + i, rows[i]), first + i
            for target in range(len(targets)):
                _keep_drawn(at(targets[target], first), weights, n_rows, at(entries.targets[target], position))
            _keep_drawn(rows, weights, n_rows, at(entries.rows, position))
            position += _keep_drawn(weights, weights, n_rows, at(entries.weights, position))
        bounds[tree + 1] = position


@cpu_kernel
def draw_features(keys: Array, draws: Array) -> None:
    """Fill draws, uint64 (n_trees, n_features), with random bits above each feature's number. Sorting shuffles them."""
    for tree in range(len(keys)):
        key, row = derive(keys[tree], SHUFFLE), at(draws[tree], 0)
        for feature in range(draws.shape[1]):
            row[feature] = derive(key, u64(feature)) >> u64(32) << u64(32) | u64(feature)


@cpu_kernel
def count_draws(sampling: Sampling, keys: Array, first_block: int, counts: Array, stop: Array) -> None:
    """Fill counts, int32 (n_trees, n_rows), for the rows from `first_block` on."""
    for tree in range(len(keys)):
        for first in range(0, counts.shape[1], BLOCK_ROWS):
            _count_draws(sampling, keys[tree], first_block + first // BLOCK_ROWS, at(counts[tree], first), stop)
