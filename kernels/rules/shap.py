"""Path-dependent TreeSHAP by quadrature: one walk through a tree, with a few numbers for each level.

For each feature on the path to a leaf, let z be the share of the training weight that its splits pass on, and o be
1 if the row obeys them all and 0 otherwise. With f(t) = z (1 - t) + o t, the leaf gives that feature

    value * integral over [0, 1] of (product of all features' f) * (o - z) / f.

The integrand is a polynomial, so Gauss-Legendre points give the integral exactly, and each f lies in (0, 1], so
nothing cancels however deep the tree is. Summing the products over a subtree lets each edge settle for all the
leaves below it; an edge that repeats a feature replaces what the earlier edge will claim for them.

A row's numbers are scalars on a GPU. On the CPU they are vectors with a row in each lane, unless a row comes alone.
"""

from typing import Any, NamedTuple

from ..compiler import rule
from .layout import LEAF, Array, Number, Voters
from .primitives import f64, i64, mul, where
from .vote import split_value

# A level of the stack: o, o - z, and for each point the product, 1 / f, and the subtree's sum of value * product.
OBEYS, GAP, FIRST_POINT = range(3)
PRODUCT, INVERSE, TOTAL, POINT_SLOTS = range(4)


class Edges(NamedTuple):
    """The edge into each node."""

    to_parent: Array  # int32 (n_nodes,): the distance
    earlier: Array  # int32: the level of the nearest edge above with the same feature; 0 if there is none
    share: Array  # float64: z
    columns: Array  # int64: bit c % 64 is set if a leaf below is not zero in column c


class Game(NamedTuple):
    """A forest, ready to be explained."""

    forest: Voters
    edges: Edges
    points: Array  # float64 (n_points,)
    point_weights: Array


class Walker(NamedTuple):
    """The memory of one GPU thread, or of one vector of rows."""

    values: Any  # (n_features,): what thresholds are compared with
    credits: Any  # (n_features,)
    stack: Any  # (depth + 1) levels
    one: Any  # 1.0, as a scalar or a vector


class Place(NamedTuple):
    """How far a walk through a tree has come."""

    node: Any
    visited: Any  # the child that the walk came back from, or the node itself on the way down
    level: Any


class Walks(NamedTuple):
    """What the GPU's threads keep from one launch to the next, in a column each, and how far a launch takes them."""

    scratch: Array  # float64 (n_slots, n_threads): a `Walker`
    places: Array  # int64 (4, n_threads), zeroed: the number of trees begun, and a `Place`
    n_finished: Array  # int32 (1,), zeroed: threads that have written their credits
    n_steps: int
    row_steps: int  # what loading a row for a tree counts as


@rule
def _slot(game: Game, level: Number) -> Number:
    return level * (FIRST_POINT + POINT_SLOTS * len(game.points))


@rule
def _next_child(game: Game, node: Number, visited: Number, column: Number) -> Number:
    """The first child after `visited` that matters to the column, or -1."""
    nodes, columns = game.forest.nodes, game.edges.columns
    if nodes.feature[node] == LEAF:
        return i64(-1)
    if visited == node and (columns[node + 1] >> (column & 63)) & 1:
        return node + 1
    right = node + nodes.link[node]
    return right if visited != right and (columns[right] >> (column & 63)) & 1 else i64(-1)


@rule
def _own_value(forest: Voters, tree: Number, node: Number, column: Number) -> Number:
    link = forest.nodes.link[node]
    if forest.nodes.feature[node] != LEAF:
        return 0.0
    return f64(~link == column) if link < 0 else forest.values[forest.value_starts[tree] + link, column]


@rule
def _enter(game: Game, walker: Walker, parent: Number, node: Number, level: Number, own_value: Number) -> None:
    nodes, stack, share = game.forest.nodes, walker.stack, game.edges.share[node]
    here, above, earlier = _slot(game, level), _slot(game, level - 1), _slot(game, game.edges.earlier[node])
    value, obeyed = walker.values[nodes.feature[parent]], stack[earlier + OBEYS]
    left = where(value == value, where(value <= nodes.threshold[parent], obeyed, 0.0), obeyed)
    if not nodes.missing_left[parent]:
        left = where(value == value, left, 0.0)
    obeys = left if node == parent + 1 else obeyed - left
    stack[here + OBEYS], stack[here + GAP] = obeys, obeys - share
    for point in range(len(game.points)):
        at, t = FIRST_POINT + POINT_SLOTS * point, game.points[point]
        factor = mul(obeys, t) + mul(share, 1.0 - t)
        product = mul(stack[above + at + PRODUCT], mul(factor, stack[earlier + at + INVERSE]))
        stack[here + at + PRODUCT], stack[here + at + INVERSE] = product, 1.0 / factor
        stack[here + at + TOTAL] = mul(product, own_value)


@rule
def _leave(game: Game, walker: Walker, parent: Number, node: Number, level: Number) -> None:
    stack, credit = walker.stack, mul(walker.one, 0.0)
    here, above, earlier = _slot(game, level), _slot(game, level - 1), _slot(game, game.edges.earlier[node])
    gap, earlier_gap = stack[here + GAP], stack[earlier + GAP]
    for point in range(len(game.points)):
        at = FIRST_POINT + POINT_SLOTS * point
        total = stack[here + at + TOTAL]
        change = mul(gap, stack[here + at + INVERSE]) - mul(earlier_gap, stack[earlier + at + INVERSE])
        credit = credit + mul(mul(total, game.point_weights[point]), change)
        stack[above + at + TOTAL] = stack[above + at + TOTAL] + total
    feature = game.forest.nodes.feature[parent]
    walker.credits[feature] = walker.credits[feature] + credit


@rule
def start_walker(game: Game, walker: Walker) -> None:
    """Clear the credits, and write the root's level: a feature that no split has used has z = o = f = 1."""
    stack, zero = walker.stack, mul(walker.one, 0.0)
    for feature in range(len(game.forest.category_starts)):
        walker.credits[feature] = zero
    stack[OBEYS], stack[GAP] = walker.one, zero
    for at in range(FIRST_POINT, _slot(game, 1), POINT_SLOTS):
        stack[at + PRODUCT], stack[at + INVERSE], stack[at + TOTAL] = walker.one, walker.one, zero


@rule
def load_row(game: Game, walker: Walker, tree: Number, row: Array) -> None:
    """Write a row's values as one tree sees them. The walker's numbers are scalars."""
    for feature in range(len(row)):
        walker.values[feature] = split_value(game.forest, tree, feature, row[feature])


@rule
def root_of(game: Game, tree: Number) -> Place:
    root = i64(game.forest.node_starts[tree])
    return Place(root, root, i64(0))


@rule
def walk(
    game: Game, walker: Walker, tree: Number, column: Number, place: Place, n_steps: Number
) -> tuple[Place, Number]:
    """Go on through a tree for up to `n_steps` edges, adding its SHAP values for one column to the walker's credits.

    Returns the new place and the steps that are left. If any are, the tree is finished.
    """
    node, visited, level = place
    child = _next_child(game, node, visited, column)
    while (level > 0 or child >= 0) and n_steps > 0:
        if child >= 0:
            level += 1
            _enter(game, walker, node, child, level, _own_value(game.forest, tree, child, column))
            node = visited = child
        else:
            visited, node = node, node - game.edges.to_parent[node]
            _leave(game, walker, node, visited, level)
            level -= 1
        child, n_steps = _next_child(game, node, visited, column), n_steps - 1
    return Place(node, visited, level), n_steps
