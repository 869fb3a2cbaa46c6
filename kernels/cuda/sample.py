"""Draw the rows of trees. Grid: a block for each (tree, block of rows), whose counts fill its shared memory."""

import numpy as np
from numba import cuda

from ..rules.layout import Array, Entries, Number, Sampling
from ..rules.primitives import i32, u32
from ..rules.random import BLOCK_ROWS, block_draws, drawn_row, row_weight
from .compiler import cuda_kernel, cuda_step
from .warp import claim_places, lane


@cuda_step
def _count_draws(sampling: Sampling, tree_key: Number, block: Number, counts: Array) -> Number:
    """Count how often each row of a block is drawn. Returns the number of rows in the block."""
    first = block * BLOCK_ROWS
    n_rows = min(sampling.n_rows - first, BLOCK_ROWS)
    i = u32(cuda.threadIdx.x)
    while i < u32(n_rows):
        counts[i], i = 0, u32(i + cuda.blockDim.x)
    cuda.syncthreads()
    key, first_draw, end = block_draws(sampling, tree_key, block)
    number = first_draw + cuda.threadIdx.x
    while number < end:
        cuda.atomic.add(counts, u32(drawn_row(sampling, key, number, first, n_rows)), 1)
        number += cuda.blockDim.x
    cuda.syncthreads()
    return n_rows


@cuda_kernel
def draw(sampling: Sampling, keys: Array, targets: Array, cursors: Array, entries: Entries) -> None:
    """Write a block's drawn rows from its cursor on, and advance that. With no room in `entries`, only count."""
    counts = cuda.shared.array(BLOCK_ROWS, np.int32)
    tree, block = divmod(cuda.blockIdx.x, len(sampling.block_shares) - 1)
    n_rows = _count_draws(sampling, keys[tree], block, counts)
    i, first = u32(cuda.threadIdx.x), u32(block * BLOCK_ROWS)
    while u32(i - lane()) < u32(n_rows):
        row = u32(first + i)
        weight = row_weight(sampling, row, counts[i]) if i < u32(n_rows) else np.float32(0)
        position, target = u32(claim_places(cursors, cuda.blockIdx.x, weight > 0)), u32(0)
        if weight > 0 and len(entries.rows) > 0:
            entries.rows[position], entries.weights[position] = i32(row), weight
            while target < u32(len(targets)):
                entries.targets[target, position], target = targets[target, row], u32(target + 1)
        i = u32(i + cuda.blockDim.x)


@cuda_kernel
def count_draws(sampling: Sampling, keys: Array, first_block: int, drawn: Array) -> None:
    """Fill drawn, int32 (n_trees, n_rows), for the rows from `first_block` on."""
    counts = cuda.shared.array(BLOCK_ROWS, np.int32)
    tree, block = divmod(cuda.blockIdx.x, cuda.gridDim.x // len(keys))
    for i in range(cuda.threadIdx.x, _count_draws(sampling, keys[tree], first_block + block, counts), cuda.blockDim.x):
        drawn[tree, block * BLOCK_ROWS + i] = counts[i]
