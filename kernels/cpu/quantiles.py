"""Quantiles from a histogram of a row's leaves, or by bisection where the leaves are large."""

from typing import NamedTuple

import numpy as np

from ..compiler import cpu_kernel, cpu_step
from ..rules.layout import Array, Number
from ..rules.primitives import LANES
from ..rules.quantiles import TREE_MASS, Members, bisect_rank, leaf_range, mass_needed
from .simd import at, load, prefetch, store

_BISECTION_COST = 128  # of one quantile and one tree, in members added to the histogram


class Histogram(NamedTuple):
    """Mass by rank, which is zero between rows, and a copy of the members of one row's leaves."""

    fine: Array  # int64 (n_ranks,)
    coarse: Array  # int64: by rank >> shift
    shift: int
    ranks: Array  # int32 (most members + LANES,)
    masses: Array


def make_histogram(n_ranks: int, n_trees: int, n_quantiles: int) -> Histogram:
    shift, most = n_ranks.bit_length() // 2, min(_BISECTION_COST * n_trees * n_quantiles, 1 << 24)
    copies = np.empty((2, most + LANES), np.int32)
    return Histogram(np.zeros(n_ranks, np.int64), np.zeros((n_ranks >> shift) + 1, np.int64), shift, *copies)


@cpu_step
def _count_members(members: Members, leaves: Array, row: Number) -> Number:
    """Also starts to fetch them, and the bounds of the next row's."""
    count, next_row = 0, min(row + 1, len(leaves) - 1)
    for tree in range(leaves.shape[1]):
        start, end = leaf_range(members, leaves, row, tree)
        prefetch(members.ranks, start)
        prefetch(members.masses, start)
        prefetch(members.starts, members.node_starts[tree] + leaves[next_row, tree])
        count += end - start
    return count


@cpu_step
def _copy_members(members: Members, leaves: Array, row: Number, histogram: Histogram) -> None:
    """A small leaf takes one vector and no branch, so that the loads of many leaves overlap."""
    count = 0
    for tree in range(leaves.shape[1]):
        start, end = leaf_range(members, leaves, row, tree)
        if end - start <= LANES and start + LANES <= len(members.ranks):
            store(histogram.ranks, count, load(members.ranks, start))
            store(histogram.masses, count, load(members.masses, start))
        else:
            for i in range(end - start):
                histogram.ranks[count + i] = members.ranks[start + i]
                histogram.masses[count + i] = members.masses[start + i]
        count += end - start


@cpu_step
def _add_members(histogram: Histogram, count: Number) -> None:
    ranks, masses = at(histogram.ranks, 0), at(histogram.masses, 0)
    fine, coarse, before = at(histogram.fine, 0), at(histogram.coarse, 0), 0
    for i in range(count):
        rank, mass = ranks[i], masses[i] - before
        fine[rank] += mass
        coarse[rank >> histogram.shift] += mass
        before = masses[i] & (TREE_MASS - 1)  # 0 where a leaf ends


@cpu_step
def _clear(histogram: Histogram, count: Number) -> None:
    ranks, fine, coarse = at(histogram.ranks, 0), at(histogram.fine, 0), at(histogram.coarse, 0)
    for i in range(count):
        fine[ranks[i]] = 0
    for block in range(len(histogram.coarse)):
        coarse[block] = 0


@cpu_step
def _read_ranks(histogram: Histogram, quantiles: Array, n_trees: Number, ranks: Array) -> None:
    fine, coarse = at(histogram.fine, 0), at(histogram.coarse, 0)
    block = below = 0
    for k in range(len(quantiles)):
        needed = mass_needed(quantiles[k], n_trees)
        while below + coarse[block] < needed:
            below, block = below + coarse[block], block + 1
        rank, mass = block << histogram.shift, below
        while mass + fine[rank] < needed:
            mass, rank = mass + fine[rank], rank + 1
        ranks[k] = rank


@cpu_kernel
def find_ranks(members: Members, leaves: Array, quantiles: Array, histogram: Histogram, ranks: Array) -> None:
    """Fill ranks, (n_rows, n_quantiles). The quantiles ascend."""
    n_trees = leaves.shape[1]
    for row in range(len(leaves)):
        count = _count_members(members, leaves, row)
        if count + LANES > len(histogram.ranks):
            for k in range(len(quantiles)):
                ranks[row, k] = bisect_rank(members, leaves, row, quantiles[k])
        else:
            _copy_members(members, leaves, row, histogram)
            _add_members(histogram, count)
            _read_ranks(histogram, quantiles, n_trees, ranks[row])
            _clear(histogram, count)
