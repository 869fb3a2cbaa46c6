"""Loops over the leaves of a batch."""

import numpy as np

from ..compiler import cpu_kernel
from ..rules.finish import Gap, LeafWork, Team, describe_leaf, mark_pure, place_split, write_leaf, write_threshold
from ..rules.layout import Array, Nodes, Work
from ..rules.primitives import LANES, i32
from .lanes import shelve
from .simd import load, prefetch, spread


def find_leaf_bounds(used: Array) -> tuple[Array, Array]:
    bounds, leaf_at = np.flatnonzero(used), np.empty(len(used), np.int32)
    leaf_at[bounds] = np.arange(len(bounds), dtype=np.int32)
    return bounds, leaf_at


@cpu_kernel
def write_nodes(work: Work, leaves: LeafWork, leaf_at: Array, nodes: Nodes) -> None:
    """Thresholds are found LANES at a time, so that their reads of levels overlap."""
    bounds, gaps = leaves.bounds, shelve(Gap(spread(0), spread(i32(0)), spread(i32(0)), spread(0.0)))
    for tree in range(len(work.trees.keys)):
        end = leaf_at[work.trees.bounds[tree + 1]]
        for first in range(leaf_at[work.trees.bounds[tree]] + 1, end, LANES):
            for i in range(LANES):
                prefetch(work.slots.records, 4 * bounds[min(first + LANES + i, end)])
                gap = place_split(work, bounds, leaf_at, min(first + i, end - 1), tree, nodes)
                write_leaf(work, leaves, leaf_at, min(first + i, end - 1) - 1, tree, nodes)
                gaps.node[i], gaps.feature[i], gaps.codes[i], gaps.fraction[i] = gap
            found = Gap(load(gaps.node, 0), load(gaps.feature, 0), load(gaps.codes, 0), load(gaps.fraction, 0))
            write_threshold(work.features, found, nodes)
        write_leaf(work, leaves, leaf_at, end - 1, tree, nodes)


@cpu_kernel
def mark_pure_leaves(work: LeafWork) -> None:
    for leaf in range(len(work.classes)):
        mark_pure(work, leaf, Team(0, 1))


@cpu_kernel
def describe_leaves(work: LeafWork) -> None:
    for leaf in range(len(work.classes)):
        describe_leaf(work, leaf, Team(0, 1))
