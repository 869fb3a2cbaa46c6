"""Quantiles of the training targets in a row's leaves. Each tree spreads the same whole mass over its leaf."""

from typing import NamedTuple

from ..compiler import rule
from .layout import Array, Number
from .primitives import f64, i64, mul
from .random import last_not_above

TREE_MASS = 2**30


class Members(NamedTuple):
    """The rows that a tree drew, by leaf, for one output. Node i owns starts[i]:starts[i + 1]; a split owns nothing."""

    node_starts: Array  # as in Voters
    starts: Array  # int64 (n_nodes + 1,)
    ranks: Array  # int32 (n_members,): among the distinct targets; ascending within a leaf
    masses: Array  # int32: the leaf's running weight, rounded up. It is TREE_MASS at the last member, and only there
    n_ranks: int


@rule
def leaf_range(members: Members, leaves: Array, row: Number, tree: Number) -> tuple[Number, Number]:
    node = members.node_starts[tree] + leaves[row, tree]
    return members.starts[node], members.starts[node + 1]


@rule
def mass_needed(quantile: Number, n_trees: Number) -> Number:
    return max(i64(mul(f64(TREE_MASS * n_trees), quantile)), 1)


@rule
def bisect_rank(members: Members, leaves: Array, row: Number, quantile: Number) -> Number:
    """The lowest rank with that share of the mass at or below it."""
    low, high, needed = i64(0), i64(members.n_ranks - 1), mass_needed(quantile, leaves.shape[1])
    while low < high:
        middle, mass = (low + high) >> 1, i64(0)
        for tree in range(leaves.shape[1]):
            start, end = leaf_range(members, leaves, row, tree)
            if members.ranks[start] <= middle:
                mass += members.masses[last_not_above(members.ranks, start, end, middle)]
        low, high = (low, middle) if mass >= needed else (middle + 1, high)
    return low
