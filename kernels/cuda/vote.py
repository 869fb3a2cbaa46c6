"""Send rows down trees."""

from numba import cuda

from ..rules.layout import Array, Voters
from ..rules.vote import add_vote, find_leaf
from .compiler import cuda_kernel


@cuda_kernel
def vote(forest: Voters, X: Array, drawn: Array, sums: Array) -> None:
    """Grid: a thread for each row, so that its trees add in order. A tree skips the rows that it drew, if given."""
    row = cuda.grid(1)
    if row < len(X):
        for tree in range(len(forest.node_starts) - 1):
            if len(drawn) == 0 or drawn[tree, row] == 0:
                add_vote(forest, tree, forest.nodes.link[find_leaf(forest, tree, X, row)], sums, row)


@cuda_kernel
def find_leaves(forest: Voters, X: Array, leaves: Array) -> None:
    """Grid: a thread for each (tree, row); neighbours share a tree."""
    tree, row = divmod(cuda.grid(1), len(X))
    if tree < leaves.shape[1]:
        leaves[row, tree] = find_leaf(forest, tree, X, row) - forest.node_starts[tree]
