"""Passes over one finished tree. Children follow their parent, so a backward pass meets them first."""

import heapq

import numpy as np

from ..compiler import cpu_step, host_kernel
from ..rules.layout import LEAF, SQUARES, Array, Nodes


@host_kernel
def sum_up(nodes: Nodes, amounts: Array) -> None:
    """Add to each split's row of amounts, (n_nodes, k), the rows of all nodes below it."""
    for node in range(len(amounts) - 1, -1, -1):
        if nodes.feature[node] != LEAF:
            for k in range(amounts.shape[1]):
                amounts[node, k] += amounts[node + 1, k] + amounts[node + nodes.link[node], k]


@host_kernel
def node_depths(nodes: Nodes) -> Array:
    depths = np.zeros(len(nodes.link), np.int32)
    for node in range(len(depths)):
        if nodes.feature[node] != LEAF:
            depths[node + 1] = depths[node + nodes.link[node]] = depths[node] + 1
    return depths


@cpu_step
def _distance(criterion: int, child: float, parent: float) -> float:
    if criterion == SQUARES:
        return (child - parent) ** 2
    return parent - child + (child * np.log(child / parent) if child > 0 else 0.0)


@host_kernel
def split_decreases(nodes: Nodes, weights: Array, values: Array, criterion: int, depth: int) -> Array:
    """How much each split lowers the weighted impurity, summed over columns. Means wait on a stack."""
    decreases, means, top = np.zeros(len(weights)), np.empty((depth + 2, values.shape[1])), 0
    for node in range(len(weights) - 1, -1, -1):
        link = nodes.link[node]
        if nodes.feature[node] == LEAF:
            for column in range(values.shape[1]):
                means[top, column] = values[link, column] if link >= 0 else column == ~link
            top += 1
            continue
        top -= 1
        for column in range(values.shape[1]):
            left, right = means[top, column], means[top - 1, column]
            mean = left if left == right else (left * weights[node + 1] + right * weights[node + link]) / weights[node]
            means[top - 1, column] = mean
            decreases[node] += weights[node + 1] * _distance(criterion, left, mean)
            decreases[node] += weights[node + link] * _distance(criterion, right, mean)
    return decreases


@host_kernel
def costly_splits(nodes: Nodes, decreases: Array, cost: float) -> Array:
    """The splits that cost-complexity pruning removes, when each costs so much weighted impurity."""
    profit, removed = np.zeros(len(decreases)), np.zeros(len(decreases), np.bool_)
    for node in range(len(profit) - 1, -1, -1):
        if nodes.feature[node] != LEAF:
            profit[node] = max(decreases[node] - cost + profit[node + 1] + profit[node + nodes.link[node]], 0.0)
    for node in range(len(profit)):
        if nodes.feature[node] != LEAF and (removed[node] or profit[node] == 0):
            removed[node] = removed[node + 1] = removed[node + nodes.link[node]] = True
    return removed & (nodes.feature != LEAF)


@host_kernel
def clip_means(nodes: Nodes, directions: Array, means: Array) -> None:
    """Clip each node's mean to the bounds that the monotonic splits above it set."""
    lower, upper = np.full(len(means), -np.inf), np.full(len(means), np.inf)
    for node in range(len(means)):
        if nodes.feature[node] == LEAF:
            continue
        left, right, direction = node + 1, node + nodes.link[node], directions[nodes.feature[node]]
        for child in (left, right):
            lower[child], upper[child] = lower[node], upper[node]
            means[child] = min(max(means[child], lower[node]), upper[node])
        if direction != 0:
            low, high = (left, right) if direction > 0 else (right, left)
            middle = upper[low] = lower[high] = means[left] / 2 + means[right] / 2
            means[low], means[high] = min(means[low], middle), max(means[high], middle)


@host_kernel
def best_splits(first_child: Array, decreases: Array, n_trees: int, n_splits: int) -> Array:
    """The splits that best-first growth takes among those tried so far. Node i < n_trees is a root.

    `first_child` is negative where a node has no split; `decreases` is what each node's parent gained.
    """
    taken = np.zeros(len(first_child), np.bool_)
    for root in range(n_trees):
        frontier = [(0.0, np.int64(root))] * int(first_child[root] >= 0)
        for _ in range(n_splits):
            if not frontier:
                break
            node = heapq.heappop(frontier)[1]
            taken[node] = True
            for child in (first_child[node], first_child[node] + 1):
                if first_child[child] >= 0:
                    heapq.heappush(frontier, (-decreases[first_child[child]], child))
    return taken


@host_kernel
def paths_to(nodes: Nodes, node_starts: Array, leaves: Array) -> tuple[Array, Array]:
    """The forest's nodes on the way to each row's leaves, (n_rows, n_trees), and where each row's begin."""
    path, starts = [np.int64(0)] * 0, np.zeros(len(leaves) + 1, np.int64)
    for row in range(len(leaves)):
        for tree in range(leaves.shape[1]):
            node, leaf = node_starts[tree], node_starts[tree] + leaves[row, tree]
            path.append(node)
            while node != leaf:
                node += 1 if leaf < node + nodes.link[node] else nodes.link[node]
                path.append(node)
        starts[row + 1] = len(path)
    return np.array(path), starts
