"""Draw the rows of trees. Grid: a block for each (tree, block of rows), whose counts fill its shared memory."""

import numpy as np
from numba import cuda

from ..rules.layout import Array, Entries, Number, Sampling
from ..rules.primitives import i32
from ..rules.random import BLOCK_ROWS, block_draws, drawn_row, row_weight
from .compiler import cuda_kernel, cuda_step
from .warp import claim_places, lane


@cuda_step
def _count_draws(sampling: Sampling, tree_key: Number, block: Number, counts: Array) -> Number:
    """Count how often each row of a block is drawn. Returns the number of rows in the block."""
    first = block * BLOCK_ROWS
    n_rows = min(sampling.n_rows - first, BLOCK_ROWS)
    for i in range(cuda.threadIdx.x, n_rows, cuda.blockDim.x):
        counts[i] = 0
    cuda.syncthreads()
    key, first_draw, end = block_draws(sampling, tree_key, block)
    for number in range(first_draw + cuda.threadIdx.x, end, cuda.blockDim.x):
        cuda.atomic.add(counts, drawn_row(sampling, key, number, first, n_rows), 1)
    cuda.syncthreads()
    return n_rows


@cuda_kernel
def draw(sampling: Sampling, keys: Array, targets: Array, cursors: Array, entries: Entries) -> None:
    """Write a block's drawn rows from its cursor on, and advance that. With no room in `entries`, only count."""
    counts = cuda.shared.array(BLOCK_ROWS, np.int32)
    tree, block = divmod(cuda.blockIdx.x, len(sampling.block_shares) - 1)
    n_rows = _count_draws(sampling, keys[tree], block, counts)
    for first in range(cuda.threadIdx.x - lane(), n_rows, cuda.blockDim.x):
        i, row = first + lane(), block * BLOCK_ROWS + first + lane()
        weight = row_weight(sampling, row, counts[i]) if i < n_rows else np.float32(0)
        position = claim_places(cursors, cuda.blockIdx.x, weight > 0)
        if weight > 0 and len(entries.rows) > 0:
            entries.rows[position], entries.weights[position] = i32(row), weight
            for target in range(len(targets)):
                entries.targets[target, position] = targets[target, row]


@cuda_kernel
def count_draws(sampling: Sampling, keys: Array, first_block: int, drawn: Array) -> None:
    """Fill drawn, int32 (n_trees, n_rows), for the rows from `first_block` on."""
    counts = cuda.shared.array(BLOCK_ROWS, np.int32)
    tree, block = divmod(cuda.blockIdx.x, cuda.gridDim.x // len(keys))
    for i in range(cuda.threadIdx.x, _count_draws(sampling, keys[tree], first_block + block, counts), cuda.blockDim.x):
        drawn[tree, block * BLOCK_ROWS + i] = counts[i]
