"""The host's side of sending rows down trees on a GPU."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence

import cupy
import numpy as np

from ..kernels.cuda import vote as kernels
from ..kernels.cuda.warp import WARP
from ..kernels.rules.layout import Array, Voters
from .base import widen
from .launch import THREADS, Argument, blocks_for, launch

_USUAL_SHARED = 12 << 10  # for a block's rows; more would leave little cache for the nodes
_MOST_SHARED = 40 << 10
_BLOCKS_PER_MULTIPROCESSOR = 3  # a block takes fewer rows until there are so many
_LAUNCH_VOTES = 1 << 25  # pairs of row and tree: a fraction of a second on a small GPU, whose display must not wait
_COLUMNS_PER_VOTE = 32  # adding so many takes as long as finding the leaf
_CACHED_BYTES = 16 << 20  # of nodes, that the rows of a launch keep in the L2 cache
_FEWEST_TREES = 16  # in a launch, so that reading the rows again does not matter


class PackedForest:
    """Trees for rows of one type. Nodes take 8 bytes for float32, unless they need more bits; else 16."""

    def __init__(self, forest: Voters, dtype: np.dtype) -> None:
        sizes, n_features = np.diff(forest.node_starts.get()), len(forest.category_starts)
        feature_bits = (n_features - 1).bit_length()
        self.is_narrow = dtype == np.float32 and int(sizes.max()) << (kernels.FLAG_BITS + feature_bits) < 2**31
        words = cupy.empty(2 * len(forest.nodes.link), np.int32 if self.is_narrow else np.int64)
        self.n_trees, self.tree_bytes, self.has_categories = (
            len(sizes),
            words.nbytes / len(sizes),
            forest.ranks.size > 0,
        )
        self.voters, self.nodes = Argument(forest), Argument(kernels.Packed(words, np.uint32(feature_bits)))
        self.nothing = cupy.empty((0, 0), np.int32)
        launch(kernels.pack, blocks_for(len(forest.nodes.link)), THREADS, self.voters, self.nodes)
        cupy.cuda.get_current_stream().synchronize()  # any stream may use it next


@functools.cache
def _multiprocessors(gpu: int) -> int:
    return cupy.cuda.Device(gpu).attributes["MultiProcessorCount"]


def _block_shape(n_rows: int, n_trees: int, row_bytes: int) -> tuple[int, int]:
    """A block's rows and threads, both powers of two. The fewer the rows, the more trees go side by side."""
    n_teams = 1 << (n_trees - 1).bit_length()
    n_blocks = _BLOCKS_PER_MULTIPROCESSOR * _multiprocessors(cupy.cuda.runtime.getDevice())
    most = min(max(n_rows // n_blocks, WARP // n_teams), _USUAL_SHARED // row_bytes, THREADS)
    rows = 1 << max(most.bit_length() - 1, 0)
    return rows, min(max(rows * n_teams, WARP), THREADS)


def _send(forest: PackedForest, X: Array, drawn: Array, sums: Array, leaves: Array) -> None:
    X = X if forest.is_narrow else widen(X) if X.dtype == np.float32 else X
    (n_rows, n_features), n_columns = X.shape, sums.shape[1]
    cells, strides = (X.T.ravel(), (1, n_rows)) if X.flags.f_contiguous else (X.ravel(), (n_features, 1))
    row_bytes = n_features * X.itemsize + 8 * n_columns
    in_shared = row_bytes <= _MOST_SHARED
    most_votes = _LAUNCH_VOTES // math.ceil((n_columns + 1) / _COLUMNS_PER_VOTE)
    n_trees = max(int(_CACHED_BYTES / forest.tree_bytes), _FEWEST_TREES, most_votes // 32 // n_rows)
    n_trees = math.ceil(forest.n_trees / math.ceil(forest.n_trees / n_trees))
    most_rows = max(most_votes // n_trees, 1)
    block_rows, threads = _block_shape(min(n_rows, most_rows), n_trees, row_bytes if in_shared else 1)
    kernel, shared = kernels.sender(forest.has_categories, in_shared), block_rows * row_bytes * in_shared
    arrays = Argument(cells), Argument(kernels.Out(sums.reshape(-1), leaves, drawn))
    for first_tree in range(0, forest.n_trees, n_trees):
        for first_row in range(0, n_rows, most_rows):
            if first_tree or first_row:
                cupy.cuda.get_current_stream().synchronize()  # a long queue would outlast Ctrl-C
            end_row, end_tree = min(first_row + most_rows, n_rows), min(first_tree + n_trees, forest.n_trees)
            share = (
                first_row,
                end_row,
                first_tree,
                end_tree,
                block_rows,
                block_rows.bit_length() - 1,
                *strides,
                n_columns,
            )
            arguments = (forest.voters, forest.nodes, kernels.Share(*np.array(share, np.uint32)), *arrays)
            launch(kernel, math.ceil((end_row - first_row) / block_rows), threads, *arguments, shared=shared)


def vote(forest: PackedForest, X: Array, drawn: Array, sums: Array) -> None:
    _send(forest, X, drawn if len(drawn) else forest.nothing, sums, forest.nothing)


def find_leaves(forest: PackedForest, X: Array) -> Array:
    leaves = cupy.empty((len(X), forest.n_trees), np.int32)
    _send(forest, X, forest.nothing, cupy.empty((0, 0)), leaves)
    return leaves


def find_highest(values: Array, labels: Sequence[np.ndarray]) -> Array:
    """See `label_highest`. CuPy's `argmax` is slow over short rows, and like its indexing, slow to compile."""
    joined = np.concatenate(labels)
    bits = cupy.asarray(joined.view(f"u{joined.itemsize}"))  # labels of one width share a build of the kernel
    highest = cupy.empty((len(values), len(labels)), bits.dtype)
    arrays = list(map(Argument, (cupy.ascontiguousarray(values), bits, highest)))
    for output, run in enumerate(itertools.pairwise([0, *itertools.accumulate(map(len, labels))])):
        launch(kernels.find_highest, blocks_for(len(values)), THREADS, *arrays, output, *run)
    return highest.view(joined.dtype)
