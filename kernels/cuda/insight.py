"""SHAP values, out-of-bag losses and quantiles."""

from numba import cuda

from ..rules.layout import LEAF, Array, Number, Voters
from ..rules.oob import Tally, Trial, Truth, donor_row, first_detour, leaf_loss, tally_vote
from ..rules.quantiles import Members, bisect_rank
from ..rules.random import last_not_above
from ..rules.shap import Game, Place, Walker, Walks, load_row, root_of, start_walker, walk
from ..rules.vote import find_leaf, next_node
from .compiler import cuda_kernel, cuda_step


@cuda_kernel
def credit(game: Game, X: Array, columns: Array, bounds: Array, walks: Walks, credits: Array) -> None:
    """Take each walk some steps further. A thread writes its credits when it has passed its group's last tree.

    Grid: a thread for each (group, column, row). Neighbours differ in the row alone, so they visit the same nodes in
    step and touch adjacent scratch.
    """
    thread, n_features, scratch, places = cuda.grid(1), X.shape[1], walks.scratch, walks.places
    if thread >= scratch.shape[1]:
        return
    job, row = divmod(thread, len(X))
    group, k = divmod(job, len(columns))
    walker = Walker(scratch[:, thread], scratch[n_features:, thread], scratch[2 * n_features :, thread], 1.0)
    n_begun, place = places[0, thread], Place(places[1, thread], places[2, thread], places[3, thread])
    first, n_trees, n_steps = bounds[group], bounds[group + 1] - bounds[group], walks.n_steps
    while n_steps > 0 and n_begun <= n_trees:
        if n_begun == 0:
            start_walker(game, walker)
        else:
            place, n_steps = walk(game, walker, first + n_begun - 1, columns[k], place, n_steps)
        if n_steps == 0:
            break
        if n_begun < n_trees:
            load_row(game, walker, first + n_begun, X[row])
            place = root_of(game, first + n_begun)
        else:
            for feature in range(n_features):
                credits[group, row, feature, k] = walker.credits[feature]
            cuda.atomic.add(walks.n_finished, 0, 1)
        n_begun, n_steps = n_begun + 1, n_steps - walks.row_steps
    places[0, thread] = n_begun
    places[1, thread], places[2, thread], places[3, thread] = place


@cuda_step
def _end_of_detour(
    forest: Voters, tree: Number, node: Number, X: Array, row: Number, donor: Number, replaced: Number
) -> Number:
    while forest.nodes.feature[node] != LEAF:
        feature = forest.nodes.feature[node]
        node = next_node(forest, tree, node, X[donor if feature == replaced else row, feature])
    return node


@cuda_kernel
def permute(forest: Voters, truth: Truth, trial: Trial, X: Array, seen: Array, rises: Array) -> None:
    """Grid: a thread for each row of `seen`; they stride over the trial's positions."""
    thread = cuda.grid(1)
    if thread >= len(seen):
        return
    for position in range(thread, len(trial.rows), len(seen)):
        k = last_not_above(trial.bounds, 0, len(trial.keys), position)
        tree, row, donor = trial.first_tree + k, trial.rows[position], donor_row(trial, k, position)
        node, loss = forest.node_starts[tree], leaf_loss(forest, truth, tree, find_leaf(forest, tree, X, row), row)
        for word in range(seen.shape[1]):
            seen[thread, word] = 0
        while forest.nodes.feature[node] != LEAF:
            feature = forest.nodes.feature[node]
            other = next_node(forest, tree, node, X[donor, feature])
            node = next_node(forest, tree, node, X[row, feature])
            if node != other and first_detour(seen[thread], feature):
                leaf = _end_of_detour(forest, tree, other, X, row, donor, feature)
                rise = leaf_loss(forest, truth, tree, leaf, row) - loss
                if rise != 0:
                    cuda.atomic.add(rises, (k, feature), rise)


@cuda_kernel
def tally_votes(forest: Voters, truth: Truth, tally: Tally, X: Array, drawn: Array, changes: Array) -> None:
    """Grid: a thread for each row, so that its trees add in order."""
    row = cuda.grid(1)
    if row >= len(X):
        return
    for tree in range(len(drawn)):
        if drawn[tree, row] == 0:
            change = tally_vote(forest, truth, tally, tree, X, row)
            if change != 0:
                cuda.atomic.add(changes, (0, tree), change)
            if tally.counts[row] == 1:
                cuda.atomic.add(changes, (1, tree), 1)


@cuda_kernel
def find_ranks(members: Members, leaves: Array, quantiles: Array, ranks: Array) -> None:
    """Grid: a thread for each (row, quantile)."""
    row, k = divmod(cuda.grid(1), len(quantiles))
    if row < len(leaves):
        ranks[row, k] = bisect_rank(members, leaves, row, quantiles[k])
