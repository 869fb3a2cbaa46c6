"""Loops over the leaves of a batch."""

import numpy as np

from ..compiler import cpu_kernel, cpu_step
from ..rules.finish import LeafWork, Team, describe_leaf, mark_pure, write_split
from ..rules.layout import MISSING, Array, Nodes, Number, Work
from .simd import at, prefetch

_AHEAD = 8


@cpu_step
def _fetch_ahead(work: Work, bounds: Array, leaf: Number) -> None:
    """Start to load what later splits need. The slot at a tree's start holds anything, hence the clamp."""
    if leaf + 2 * _AHEAD < len(bounds) - 1:
        prefetch(work.slots.records, 4 * bounds[leaf + 2 * _AHEAD])
        record = at(work.slots.records, 4 * bounds[leaf + _AHEAD])
        start = work.features.starts[min(np.uint32(record[0] >> 1), np.uint32(work.codes.shape[1]))]
        low, high = start + ((record[1] >> 16) & MISSING), start + (record[1] & MISSING)
        for code in (low, (low + high) >> 1, high):
            prefetch(work.features.levels, code)


@cpu_kernel
def write_splits(work: Work, bounds: Array, leaf_at: Array, nodes: Nodes) -> None:
    for leaf in range(len(bounds) - 1):
        _fetch_ahead(work, bounds, leaf)
        write_split(work, bounds, leaf_at, leaf, nodes)


@cpu_kernel
def mark_pure_leaves(work: LeafWork) -> None:
    for leaf in range(len(work.links)):
        mark_pure(work, leaf, Team(0, 1))


@cpu_kernel
def describe_leaves(work: LeafWork) -> None:
    for leaf in range(len(work.links)):
        describe_leaf(work, leaf, Team(0, 1))
