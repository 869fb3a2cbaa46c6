"""Out-of-bag losses.

Replacing a feature's value changes a row's path only from the first split where row and donor part, so only those
detours are walked. Many walks advance a step at a time, without branches, so that their loads overlap.
"""

from typing import Any, NamedTuple

import numpy as np

from ..compiler import cpu_kernel, cpu_step
from ..rules.layout import LEAF, Array, Nodes, Number, Voters
from ..rules.oob import Tally, Trial, Truth, donor_row, first_detour, leaf_loss, tally_vote
from ..rules.primitives import i64, where
from ..rules.vote import split_value
from .simd import at, halves, prefetch, recast

_STEPS = 3  # that detours take between two checks for arrival
SLOT, NODE, FEATURE, WALK_FIELDS = range(4)


class Scratch(NamedTuple):
    """The rows that walk together each have a slot."""

    tree: Array  # int64 (n_nodes, 2): see `Tree`
    values: Array  # float64 (n_slots, n_features, 2): what thresholds are compared with, for a slot's row and its donor
    leaves: Array  # int64 (n_slots,): of the rows
    losses: Array  # int64 (n_slots,)
    seen: Array  # int64 (n_slots, n_words)
    walks: Array  # int64 (n_walks, WALK_FIELDS): the rows' own
    detours: Array
    aside: Array


class Tree(NamedTuple):
    """Pointers into 16 bytes for each node: one cache miss, not three. A leaf has link 0, and so leads to itself."""

    thresholds: Any  # at 2 * node
    features: Any  # at 4 * node
    links: Any  # at 4 * node
    missing_left: Any  # the forest's own


def make_scratch(n_features: int, n_nodes: int, n_words: int) -> Scratch:
    """A row has at most one detour for each feature, and for each node."""
    n_slots = min(max(2**13 // n_features, 32), 256)
    tree, values = np.empty((n_nodes, 2), np.int64), np.empty((n_slots, n_features, 2))
    leaves, losses = np.empty((2, n_slots), np.int64)
    walks, detours, aside = np.empty((3, n_slots * min(n_features, n_nodes) + 1, WALK_FIELDS), np.int64)
    return Scratch(tree, values, leaves, losses, np.empty((n_slots, n_words), np.int64), walks, detours, aside)


@cpu_step
def _pack(nodes: Nodes, first: Number, end: Number, room: Array) -> Tree:
    tree = Tree(
        recast(at(room, 0), at(nodes.threshold, 0)),
        halves(room, 1),
        at(halves(room, 1), 1),
        at(nodes.missing_left, first),
    )
    features, thresholds, links = at(nodes.feature, first), at(nodes.threshold, first), at(nodes.link, first)
    for node in range(end - first):
        is_split = features[node] != LEAF
        tree.thresholds[2 * node] = where(is_split, thresholds[node], np.nan)  # no value is at most NaN
        tree.features[4 * node], tree.links[4 * node] = max(features[node], 0), where(is_split, links[node], 0)
    return tree


@cpu_step
def _child(tree: Tree, node: Number, value: Number) -> Number:
    link = tree.links[4 * node]
    if value != value:
        return where((i64(link) * tree.missing_left[node]) != 0, node + 1, node + link)
    child = where(value <= tree.thresholds[2 * node], node + 1, node + link)
    prefetch(tree.thresholds, 2 * child)
    return child


@cpu_step
def _write(walks: Array, index: Number, slot: Number, node: Number, feature: Number) -> None:
    walk = at(walks, index * WALK_FIELDS)
    walk[SLOT], walk[NODE], walk[FEATURE] = slot, node, feature


@cpu_step
def _read(walks: Array, index: Number) -> tuple[Number, Number, Number]:
    walk = at(walks, index * WALK_FIELDS)
    return walk[SLOT], walk[NODE], walk[FEATURE]


@cpu_step
def _walk_rows(tree: Tree, scratch: Scratch, n_walks: Number) -> Number:
    """Take the rows from the root to their leaves. Returns the number of detours found."""
    width, n_detours = scratch.values.shape[1], 0
    while n_walks > 0:
        n_left = n_partings = 0
        for index in range(n_walks):
            slot, node, _ = _read(scratch.walks, index)
            feature = tree.features[4 * node]
            pair = at(scratch.values, 2 * (slot * width + feature))
            own, other = _child(tree, node, pair[0]), _child(tree, node, pair[1])
            _write(scratch.aside, n_partings, slot, other, feature)
            _write(scratch.walks, n_left, slot, own, feature)
            at(scratch.leaves, 0)[slot] = own
            n_left, n_partings = n_left + (own != node), n_partings + (own != other)
        for index in range(n_partings):
            slot, node, feature = _read(scratch.aside, index)
            _write(scratch.detours, n_detours, slot, node, feature)
            n_detours += first_detour(at(scratch.seen, slot * scratch.seen.shape[1]), feature)
        n_walks = n_left
    return n_detours


@cpu_step
def _walk_detours(tree: Tree, scratch: Scratch, n_walks: Number) -> None:
    """Set each detour aside when it has reached a leaf."""
    values, width, n_arrived = at(scratch.values, 0), scratch.values.shape[1], 0
    while n_walks > 0:
        for _ in range(_STEPS):
            for index in range(n_walks):
                slot, node, replaced = _read(scratch.detours, index)
                feature = tree.features[4 * node]
                value = values[2 * (slot * width + feature) + (feature == replaced)]
                at(scratch.detours, index * WALK_FIELDS)[NODE] = _child(tree, node, value)
        n_left = 0
        for index in range(n_walks):
            slot, node, replaced = _read(scratch.detours, index)
            _write(scratch.detours, n_left, slot, node, replaced)
            _write(scratch.aside, n_arrived, slot, node, replaced)
            arrived = i64(tree.links[4 * node] == 0)
            n_left, n_arrived = n_left + 1 - arrived, n_arrived + arrived
        n_walks = n_left


@cpu_step
def _start_walk(
    forest: Voters, tree: Number, X: Array, row: Number, donor: Number, scratch: Scratch, slot: Number
) -> None:
    values, own, other = at(scratch.values, 2 * slot * X.shape[1]), at(X, row * X.shape[1]), at(X, donor * X.shape[1])
    for feature in range(X.shape[1]):
        values[2 * feature] = split_value(forest, tree, feature, own[feature])
        values[2 * feature + 1] = split_value(forest, tree, feature, other[feature])
    for word in range(scratch.seen.shape[1]):
        scratch.seen[slot, word] = 0
    _write(scratch.walks, slot, slot, 0, 0)


@cpu_step
def _add_rises(
    forest: Voters, truth: Truth, tree: Number, rows: Array, scratch: Scratch, n_detours: Number, rises: Array
) -> None:
    root = forest.node_starts[tree]
    for slot in range(len(rows)):
        scratch.losses[slot] = leaf_loss(forest, truth, tree, root + scratch.leaves[slot], rows[slot])
    for index in range(n_detours):
        slot, leaf, feature = _read(scratch.aside, index)
        rises[feature] += leaf_loss(forest, truth, tree, root + leaf, rows[slot]) - scratch.losses[slot]


@cpu_kernel
def permute(forest: Voters, truth: Truth, trial: Trial, X: Array, scratch: Scratch, rises: Array) -> None:
    """Add to rises, int64 (n_trees, n_features), the loss that replacing each feature causes."""
    for k in range(len(trial.keys)):
        tree, end = trial.first_tree + k, trial.bounds[k + 1]
        packed = _pack(forest.nodes, forest.node_starts[tree], forest.node_starts[tree + 1], scratch.tree)
        for first in range(trial.bounds[k], end, len(scratch.leaves)):
            rows = trial.rows[first : min(first + len(scratch.leaves), end)]
            for slot in range(len(rows)):
                _start_walk(forest, tree, X, rows[slot], donor_row(trial, k, first + slot), scratch, slot)
            n_detours = _walk_rows(packed, scratch, len(rows))
            _walk_detours(packed, scratch, n_detours)
            _add_rises(forest, truth, tree, rows, scratch, n_detours, rises[k])


@cpu_kernel
def tally_votes(forest: Voters, truth: Truth, tally: Tally, X: Array, drawn: Array, changes: Array) -> None:
    """Add to changes, int64 (2, n_trees), what each tree adds to the loss and to the rows that have a vote."""
    for tree in range(len(drawn)):
        for row in range(len(X)):
            if drawn[tree, row] == 0:
                changes[0, tree] += tally_vote(forest, truth, tally, tree, X, row)
                changes[1, tree] += tally.counts[row] == 1
