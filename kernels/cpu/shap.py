"""TreeSHAP for a vector of rows at a time, and the facts about edges that both devices need."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from ..compiler import cpu_kernel, cpu_step, host_kernel
from ..rules.layout import LEAF, Array, Nodes, Number, Voters
from ..rules.primitives import LANES, Vector
from ..rules.shap import Edges, Game, Walker, load_row, root_of, start_walker, walk
from ..rules.vote import split_value
from .simd import at, spread


@cpu_step
def _earlier_edge(nodes: Nodes, edges: Edges, split: Number) -> Number:
    """The nearest node, from `split` up, whose parent splits on the same feature; or the root."""
    node = split
    while edges.to_parent[node] > 0 and nodes.feature[node - edges.to_parent[node]] != nodes.feature[split]:
        node -= edges.to_parent[node]
    return node


@host_kernel
def trace_edges(nodes: Nodes, weights: Array, edges: Edges) -> tuple[int, int]:
    """Fill in the edges but for their columns. Returns the greatest depth, and the most features on a path."""
    levels, n_features = np.zeros(len(weights), np.int32), np.zeros(len(weights), np.int32)
    for node in range(len(weights)):
        if nodes.feature[node] != LEAF:
            earlier = _earlier_edge(nodes, edges, node)
            for child in (node + 1, node + nodes.link[node]):
                edges.to_parent[child], edges.earlier[child] = child - node, levels[earlier]
                edges.share[child] = edges.share[earlier] * (weights[child] / weights[node])
                levels[child], n_features[child] = levels[node] + 1, n_features[node] + (levels[earlier] == 0)
    return int(levels.max()), int(n_features.max())


@cpu_kernel
def weigh_leaves(forest: Voters, weights: Array, columns: Array, sums: Array) -> None:
    """Fill `Edges.columns`, which starts as zeros, and add each tree's weighted mean value to `sums`."""
    nodes = forest.nodes
    for tree in range(len(forest.node_starts) - 1):
        root = forest.node_starts[tree]
        for node in range(forest.node_starts[tree + 1] - 1, root - 1, -1):
            link, share = nodes.link[node], weights[node] / weights[root]
            if nodes.feature[node] != LEAF:
                columns[node] = columns[node + 1] | columns[node + link]
            elif link < 0:
                columns[node] = 1 << (~link & 63)
                sums[~link] += share
            else:
                for column in range(len(sums)):
                    value = forest.values[forest.value_starts[tree] + link, column]
                    columns[node] |= (value != 0) << (column & 63)
                    sums[column] += share * value


@intrinsic
def _vectors(typing: Any, pointer: Any) -> Any:
    """The same address, seen as that of vectors. It must be a multiple of their size."""
    kind = types.CPointer(Vector(pointer.dtype))
    return kind(pointer), lambda context, builder, _, args: builder.bitcast(args[0], context.get_value_type(kind))


@cpu_step
def _load_rows(forest: Voters, tree: Number, X: Array, first: Number, values: Array, only_categories: bool) -> None:
    """Spare lanes repeat the last row."""
    for feature in range(X.shape[1]):
        if forest.category_starts[feature] >= 0 or not only_categories:
            for lane in range(LANES):
                values[feature, lane] = split_value(forest, tree, feature, X[min(first + lane, len(X) - 1), feature])


@cpu_step
def _credit_tree(game: Game, walker: Walker, tree: Number, column: Number) -> None:
    """A whole walk, which passes each edge twice."""
    walk(game, walker, tree, column, root_of(game, tree), 2 * len(game.edges.share))


@cpu_kernel
def credit(game: Game, X: Array, columns: Array, bounds: Array, scratch: Array, credits: Array) -> None:
    """Fill credits, (n_groups, n_rows, n_features, n_columns), with sums over the trees between `bounds`.

    `scratch` is (n_slots, LANES), and aligned to the size of its rows.
    """
    n_features, memory = X.shape[1], _vectors(at(scratch, 0))
    walker = Walker(memory, at(memory, n_features), at(memory, 2 * n_features), spread(1.0))
    for group in range(len(bounds) - 1):
        for first in range(0, len(X), LANES):
            for k in range(len(columns)):
                start_walker(game, walker)
                for tree in range(bounds[group], bounds[group + 1]):
                    _load_rows(game.forest, tree, X, first, scratch, k > 0 or tree > bounds[group])
                    _credit_tree(game, walker, tree, columns[k])
                for lane in range(min(LANES, len(X) - first)):
                    for feature in range(n_features):
                        credits[group, first + lane, feature, k] = scratch[n_features + feature, lane]


@cpu_kernel
def credit_alone(game: Game, X: Array, columns: Array, bounds: Array, scratch: Array, credits: Array) -> None:
    """The same for a single row, without idle lanes."""
    walker = Walker(at(scratch, 0), at(scratch, X.shape[1]), at(scratch, 2 * X.shape[1]), 1.0)
    for group in range(len(bounds) - 1):
        for k in range(len(columns)):
            start_walker(game, walker)
            for tree in range(bounds[group], bounds[group + 1]):
                load_row(game, walker, tree, X[0])
                _credit_tree(game, walker, tree, columns[k])
            for feature in range(X.shape[1]):
                credits[group, 0, feature, k] = walker.credits[feature]
