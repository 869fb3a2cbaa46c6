"""Loops over the leaves of a batch."""

from ..compiler import cpu_kernel
from ..rules.finish import LeafWork, Team, describe_leaf, mark_pure, write_split
from ..rules.layout import Array, Nodes, Work


@cpu_kernel
def write_splits(work: Work, bounds: Array, leaf_at: Array, nodes: Nodes) -> None:
    for leaf in range(len(bounds) - 1):
        write_split(work, bounds, leaf_at, leaf, nodes)


@cpu_kernel
def mark_pure_leaves(work: LeafWork) -> None:
    for leaf in range(len(work.links)):
        mark_pure(work, leaf, Team(0, 1))


@cpu_kernel
def describe_leaves(work: LeafWork) -> None:
    for leaf in range(len(work.links)):
        describe_leaf(work, leaf, Team(0, 1))
