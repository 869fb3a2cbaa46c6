"""How a row finds its leaf, and what the leaf adds to its votes."""

from ..compiler import rule
from .layout import LEAF, Array, Number, Voters
from .primitives import f64, i64, reinterpret, where


@rule
def round_down(threshold: Number, like: Number) -> Number:
    """The largest number of the type of `like` that is not above a threshold, so that `<=` gives the same answers."""
    near = type(like)(threshold)
    bits = reinterpret(near)
    return where(f64(near) > threshold, reinterpret(type(bits)(bits + (1 if bits < 0 else -1))), near)


@rule
def split_value(forest: Voters, tree: Number, feature: Number, value: Number) -> Number:
    """What a threshold is compared with: the value itself, or its level's rank in this tree."""
    if forest.ranks.shape[1] > 0 and forest.category_starts[feature] >= 0 and value == value:
        return f64(forest.ranks[tree, forest.category_starts[feature] + i64(value)])
    return f64(value)


@rule
def next_node(forest: Voters, tree: Number, node: Number, value: Number) -> Number:
    """The child of a split that a row with this value of its feature goes to."""
    nodes = forest.nodes
    value = split_value(forest, tree, nodes.feature[node], value)
    left = (value <= nodes.threshold[node]) | ((value != value) & nodes.missing_left[node])
    return node + (1 if left else nodes.link[node])


@rule
def find_leaf(forest: Voters, tree: Number, X: Array, row: Number) -> Number:
    """The leaf that a row reaches, as an index into the forest's nodes."""
    node = forest.node_starts[tree]
    while forest.nodes.feature[node] != LEAF:
        node = next_node(forest, tree, node, X[row, forest.nodes.feature[node]])
    return node


@rule
def add_vote(forest: Voters, tree: Number, link: Number, sums: Array, row: Number) -> None:
    """Add a leaf's values to a row's sums. Callers go through the trees in order, so sums repeat bit for bit."""
    if link < 0:
        sums[row, ~link] += 1.0
    else:
        value = forest.value_starts[tree] + link
        for column in range(sums.shape[1]):
            sums[row, column] += forest.values[value, column]
