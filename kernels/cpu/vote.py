"""Send rows down trees."""

from ..compiler import cpu_kernel
from ..rules.layout import Array, Voters
from ..rules.vote import add_vote, find_leaf


@cpu_kernel
def vote(forest: Voters, X: Array, drawn: Array, sums: Array) -> None:
    """Add all trees' votes to sums. A tree skips the rows that it drew, if `drawn` (n_trees, n_rows) is not empty."""
    for tree in range(len(forest.node_starts) - 1):
        for row in range(len(X)):
            if len(drawn) == 0 or drawn[tree, row] == 0:
                add_vote(forest, tree, forest.nodes.link[find_leaf(forest, tree, X, row)], sums, row)


@cpu_kernel
def find_leaves(forest: Voters, X: Array, leaves: Array) -> None:
    """Fill leaves, (n_rows, n_trees), with node numbers within each tree."""
    for tree in range(len(forest.node_starts) - 1):
        for row in range(len(X)):
            leaves[row, tree] = find_leaf(forest, tree, X, row) - forest.node_starts[tree]
