"""Send rows down trees.

A *packed* node is two integers as wide as the rows' values, which one load fetches:

              first                      second, from high bits to low
    split:    the threshold's bits       distance to the right child | is a category | missing go left | feature
    leaf:     its link                   0
"""

import functools
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import cuda, types
from numba.extending import intrinsic

from ..compiler import Compiled
from ..rules.layout import LEAF, Array, Voters
from ..rules.primitives import has_dtype, i32, reinterpret, u32, u64, where
from ..rules.vote import round_down, split_value
from .compiler import cuda_kernel

FLAG_BITS = 2
ROUND = 1024  # pairs of row and tree that a block sends down between two barriers
_MISSING_LEFT, _CATEGORY = 1, 2
_NO_VOTE = -(2**31)


class Packed(NamedTuple):
    nodes: Array  # int32 or int64 (2 * n_nodes,)
    feature_bits: Any  # uint32


class Share(NamedTuple):
    """What one launch does, as uint32. A block takes `block_rows`, which is `2**row_bits`."""

    first_row: Any
    end_row: Any
    first_tree: Any
    end_tree: Any
    block_rows: Any
    row_bits: Any
    row_stride: Any  # in the flat X
    feature_stride: Any


@intrinsic
def _load_node(typing: Any, words: Any, root: Any, node: Any) -> Any:
    """Both words in one load. Numba would make two, since it does not know that they are aligned."""
    kind = types.UniTuple(words.dtype, 2)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pair = ir.VectorType(context.get_value_type(words.dtype), 2)
        pairs = builder.bitcast(context.make_array(words)(context, builder, args[0]).data, pair.as_pointer())
        both = builder.load(builder.gep(builder.gep(pairs, [args[1]]), [args[2]]), align=words.dtype.bitwidth // 4)
        return context.make_tuple(builder, kind, [builder.extract_element(both, ir.IntType(32)(i)) for i in (0, 1)])

    return kind(words, types.int64, types.uint64), emit


@intrinsic
def _high_bits(typing: Any, word: Any, n_low: Any) -> Any:
    """`word >> n_low` in the word's own width. Numba would shift in 64 bits, which takes a GPU two steps."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.lshr(args[0], context.cast(builder, args[1], n_low, word))

    return word(word, n_low), emit


@cuda_kernel
def pack(forest: Voters, packed: Packed) -> None:
    """Grid: a thread for each node."""
    node, nodes, words = u64(cuda.grid(1)), forest.nodes, packed.nodes
    if node < u64(len(nodes.link)):
        word = words.dtype.type
        feature, first, second = nodes.feature[node], word(nodes.link[node]), 0
        if feature != LEAF:
            flags = nodes.missing_left[node] | (forest.category_starts[u32(feature)] >= 0) << 1
            second = (first << FLAG_BITS | flags) << packed.feature_bits | feature
            first = word(reinterpret(round_down(nodes.threshold[node], reinterpret(first))))
        words[u64(node + node)], words[u64(node + node + u64(1))] = first, second


@functools.cache
def sender(has_categories: bool, in_shared: bool) -> Compiled:
    """The kernel that adds votes to `sums` (n_rows, n_columns), or writes `leaves` (n_rows, n_trees) if that has any.

    A tree skips the rows that it drew, unless `drawn` (n_trees, n_rows) is empty.

    Grid: a block for each run of rows. Neighbouring threads take its rows through one tree, and a power of two of
    such *teams* take different trees. After each round of trees, the teams share out the columns and add the votes
    in tree order. If `in_shared`, dynamic shared memory holds the block's sums and then its values, each by column.
    """

    def send(forest: Voters, packed: Packed, share: Share, X: Array, drawn: Array, sums: Array, leaves: Array) -> None:
        links = cuda.shared.array(ROUND, np.int32)
        totals, values = cuda.shared.array(0, np.float64), cuda.shared.array(0, X.dtype)
        bits, n_columns, n_features = share.row_bits, u32(sums.shape[1]), u32(len(forest.category_starts))
        n_members, first_flag = share.block_rows, u32(1 << packed.feature_bits)
        feature_mask, distance_shift = u32(first_flag - 1), u32(packed.feature_bits + FLAG_BITS)
        missing_left, is_category = u32(first_flag * _MISSING_LEFT), u32(first_flag * _CATEGORY)
        team, n_teams = u32(_high_bits(cuda.threadIdx.x, bits)), u32(_high_bits(cuda.blockDim.x, bits))
        member = u32(cuda.threadIdx.x - team * n_members)
        row = u32(share.first_row + cuda.blockIdx.x * n_members + member)
        has_row, cell = row < share.end_row, u64(row * share.row_stride)
        own = u32(member + n_columns * n_members * (2 if has_dtype(X, np.float32) else 1))  # where its values start
        if in_shared:
            feature = column = team
            while has_row and feature < n_features:
                values[u32(own + feature * n_members)] = X[u64(cell + feature * share.feature_stride)]
                feature = u32(feature + n_teams)
            while has_row and column < n_columns:
                totals[u32(member + column * n_members)] = sums[row, column]
                column = u32(column + n_teams)

        first = share.first_tree
        while first < share.end_tree:
            end, tree = u32(min(u32(first + (ROUND >> bits)), share.end_tree)), u32(first + team)
            cuda.syncthreads()  # the values are there, and the last round's links have been read
            while has_row and tree < end:
                link = i32(_NO_VOTE)
                if len(drawn) == 0 or drawn[tree, row] == 0:
                    root, node = forest.node_starts[tree], u32(0)
                    threshold, split = _load_node(packed.nodes, root, u64(node))
                    while split != 0:
                        feature = u32(split & feature_mask)
                        if in_shared:
                            value = values[u32(own + feature * n_members)]
                        else:
                            value = X[u64(cell + feature * share.feature_stride)]
                        if has_categories and u32(split & is_category):
                            value = X.dtype.type(split_value(forest, tree, feature, value))
                        goes_as_missing = (value != value) & (u32(split & missing_left) != 0)
                        left = (value <= reinterpret(threshold)) | goes_as_missing
                        node = u32(node + where(left, u32(1), u32(_high_bits(split, distance_shift))))
                        threshold, split = _load_node(packed.nodes, root, u64(node))
                    link = i32(threshold)
                    if len(leaves) > 0:
                        leaves[row, tree] = node
                links[u32(member + (tree - first) * n_members)] = link
                tree = u32(tree + n_teams)
            cuda.syncthreads()

            tree = first
            while has_row and team < n_columns and tree < end:
                link = links[u32(member + (tree - first) * n_members)]
                column, end_column = team, n_columns
                if link < 0:  # a leaf of one class, which one team has
                    column = u32(~link)
                    end_column = where((column & (n_teams - 1) == team) & (link != _NO_VOTE), u32(column + 1), u32(0))
                while column < end_column:
                    vote = 1.0 if link < 0 else forest.values[u64(forest.value_starts[tree] + link), column]
                    if in_shared:
                        totals[u32(member + column * n_members)] += vote
                    else:
                        sums[row, column] += vote
                    column = u32(column + n_teams)
                tree = u32(tree + 1)
            first = end

        if in_shared:
            column = team
            while has_row and column < n_columns:
                sums[row, column] = totals[u32(member + column * n_members)]
                column = u32(column + n_teams)

    return cuda_kernel(send)


@cuda_kernel
def find_highest(values: Array, labels: Array, highest: Array, output: int, first: int, end: int) -> None:
    """Write the label of the first highest of the columns from `first` to `end`. Grid: a thread for each row."""
    row = u64(cuda.grid(1))
    if row < u64(len(values)):
        best, column = u32(first), u32(first + 1)
        while column < u32(end):
            best, column = where(values[row, column] > values[row, best], column, best), u32(column + 1)
        highest[row, u32(output)] = labels[best]
