"""Draw the rows of trees."""

from ..compiler import cpu_kernel, cpu_step
from ..rules.layout import Array, Entries, Number, Sampling
from ..rules.random import BLOCK_ROWS, block_draws, drawn_row, row_weight
from .simd import at


@cpu_step
def _count_draws(sampling: Sampling, tree_key: Number, block: Number, counts: Array) -> Number:
    """Count how often each row of a block is drawn. Returns the number of rows in the block."""
    first, tally = block * BLOCK_ROWS, at(counts, 0)
    n_rows = min(sampling.n_rows - first, BLOCK_ROWS)
    for i in range(n_rows):
        tally[i] = 0
    key, first_draw, end = block_draws(sampling, tree_key, block)
    for draw in range(first_draw, end):
        tally[drawn_row(sampling, key, draw, first, n_rows)] += 1
    return n_rows


@cpu_kernel
def draw(sampling: Sampling, keys: Array, targets: Array, counts: Array, entries: Entries, bounds: Array) -> None:
    """Write each tree's rows in ascending order, and where each tree ends. `entries` needs one spare position."""
    rows, weights, position = at(entries.rows, 0), at(entries.weights, 0), 0
    for tree in range(len(keys)):
        for block in range(len(sampling.block_shares) - 1):
            start = position
            for i in range(_count_draws(sampling, keys[tree], block, counts)):
                weight = row_weight(sampling, block * BLOCK_ROWS + i, counts[i])
                rows[position], weights[position] = block * BLOCK_ROWS + i, weight
                position += weight > 0
            for target in range(len(targets)):
                source, copy = at(targets[target], 0), at(entries.targets[target], 0)
                for i in range(start, position):
                    copy[i] = source[rows[i]]
        bounds[tree + 1] = position


@cpu_kernel
def count_draws(sampling: Sampling, keys: Array, first_block: int, counts: Array) -> None:
    """Fill counts, int32 (n_trees, n_rows), for the rows from `first_block` on."""
    for tree in range(len(keys)):
        for first in range(0, counts.shape[1], BLOCK_ROWS):
            _count_draws(sampling, keys[tree], first_block + first // BLOCK_ROWS, at(counts[tree], first))
