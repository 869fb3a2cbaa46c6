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
from ..rules.layout import LEAF, Array, Number, Voters
from ..rules.primitives import has_dtype, i32, reinterpret, u32, u64, where
from ..rules.vote import round_down, split_value
from .compiler import cuda_kernel, cuda_step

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
    n_columns: Any  # of the sums


class Out(NamedTuple):
    """One of `sums` and `leaves` is empty."""

    sums: Array  # float64 (n_rows * n_columns,)
    leaves: Array  # int32 (n_rows, n_trees)
    drawn: Array  # int32 (n_trees, n_rows), or empty: a tree skips the rows that it drew


class Seat(NamedTuple):
    """A thread's place in its block, as uint32. A *team* has a *member* for each of the block's rows."""

    team: Any
    n_teams: Any
    member: Any
    n_members: Any
    row: Any


class Row(NamedTuple):
    """The values, sums or links of a thread's row, in global or shared memory. `_at` gives the index of each."""

    values: Array
    start: Any
    stride: Any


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


@cuda_step
def _take_seat(share: Share) -> Seat:
    team, n_teams = u32(_high_bits(cuda.threadIdx.x, share.row_bits)), u32(_high_bits(cuda.blockDim.x, share.row_bits))
    member = u32(cuda.threadIdx.x - team * share.block_rows)
    row = u32(share.first_row + cuda.blockIdx.x * share.block_rows + member)
    return Seat(team, n_teams, member, share.block_rows, row)


@cuda_step
def _at(row: Row, i: Number) -> Number:
    """In the width of `start`: shared memory needs only 32 bits."""
    return type(row.start)(row.start + i * row.stride)


@cuda_step
def _copy_row(seat: Seat, source: Row, target: Row, length: Number) -> None:
    """The teams share the work."""
    i = seat.team
    while i < length:
        target.values[_at(target, i)] = source.values[_at(source, i)]
        i = u32(i + seat.n_teams)


@cuda_step
def _find_leaf(forest: Voters, packed: Packed, tree: Number, row: Row, has_categories: bool) -> tuple[Number, Number]:
    """The row's leaf within the tree, and the link of that."""
    first_flag, distance_shift = u32(1 << packed.feature_bits), u32(packed.feature_bits + FLAG_BITS)
    root, node = forest.node_starts[tree], u32(0)
    threshold, split = _load_node(packed.nodes, root, u64(node))
    while split != 0:
        feature = u32(split & u32(first_flag - 1))
        value = row.values[_at(row, feature)]
        if has_categories and u32(split & u32(first_flag * _CATEGORY)):
            value = type(value)(split_value(forest, tree, feature, value))
        goes_as_missing = (value != value) & (u32(split & u32(first_flag * _MISSING_LEFT)) != 0)
        left = (value <= reinterpret(threshold)) | goes_as_missing
        node = u32(node + where(left, u32(1), u32(_high_bits(split, distance_shift))))
        threshold, split = _load_node(packed.nodes, root, u64(node))
    return node, i32(threshold)


@cuda_step
def _add_vote(forest: Voters, seat: Seat, tree: Number, link: Number, sums: Row) -> None:
    """Each team adds to its own columns, so each sum has one writer."""
    if link >= 0:
        column, leaf = seat.team, u64(forest.value_starts[tree] + link)
        while column < u32(forest.values.shape[1]):
            sums.values[_at(sums, column)] += forest.values[leaf, column]
            column = u32(column + seat.n_teams)
    elif link != _NO_VOTE and u32(~link & u32(seat.n_teams - 1)) == seat.team:  # a leaf of one class
        sums.values[_at(sums, u32(~link))] += 1.0


@cuda_step
def _vote_in_rounds(
    forest: Voters, packed: Packed, share: Share, out: Out, row: Row, sums: Row, has_categories: bool
) -> None:
    """In a round, the teams find the leaves of different trees, and then add the votes in tree order."""
    seat, first = _take_seat(share), share.first_tree
    links, has_row = Row(cuda.shared.array(ROUND, np.int32), seat.member, seat.n_members), seat.row < share.end_row
    while first < share.end_tree:
        end, tree = u32(min(u32(first + (ROUND >> share.row_bits)), share.end_tree)), u32(first + seat.team)
        cuda.syncthreads()  # the row is there, and the last round's links have been read
        while has_row and tree < end:
            link = i32(_NO_VOTE)
            if len(out.drawn) == 0 or out.drawn[tree, seat.row] == 0:
                leaf, link = _find_leaf(forest, packed, tree, row, has_categories)
                if len(out.leaves) > 0:
                    out.leaves[seat.row, tree] = leaf
            links.values[_at(links, u32(tree - first))] = link
            tree = u32(tree + seat.n_teams)
        cuda.syncthreads()
        tree = first
        while has_row and seat.team < share.n_columns and tree < end:
            _add_vote(forest, seat, tree, links.values[_at(links, u32(tree - first))], sums)
            tree = u32(tree + 1)
        first = end


@functools.cache
def sender(has_categories: bool, in_shared: bool) -> Compiled:
    """The kernel that sends rows of the flat X down trees, and adds their votes or writes their leaves.

    Grid: a block for each run of rows, with a power of two of teams. If `in_shared`, dynamic shared memory holds the
    block's sums and then its values, each by column.
    """

    def send(forest: Voters, packed: Packed, share: Share, X: Array, out: Out) -> None:
        seat = _take_seat(share)
        row = Row(X, u64(seat.row * share.row_stride), share.feature_stride)
        sums = Row(out.sums, u64(seat.row * share.n_columns), u32(1))
        if not in_shared:
            _vote_in_rounds(forest, packed, share, out, row, sums, has_categories)
            return
        sums_end = share.n_columns * seat.n_members * (2 if has_dtype(X, np.float32) else 1)
        near_row = Row(cuda.shared.array(0, X.dtype), u32(sums_end + seat.member), seat.n_members)
        near_sums = Row(cuda.shared.array(0, np.float64), seat.member, seat.n_members)
        if seat.row < share.end_row:
            _copy_row(seat, row, near_row, u32(len(forest.category_starts)))
            _copy_row(seat, sums, near_sums, share.n_columns)
        _vote_in_rounds(forest, packed, share, out, near_row, near_sums, has_categories)
        if seat.row < share.end_row:
            _copy_row(seat, near_sums, sums, share.n_columns)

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
