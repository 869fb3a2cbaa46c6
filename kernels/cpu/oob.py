"""Out-of-bag losses.

Replacing a feature's value changes a row's path only from the first split where row and donor part, so only those
detours are walked. Many walks advance a step at a time, without branches, so that their loads overlap.
"""

from typing import Any, NamedTuple

import numpy as np

from ..compiler import cpu_kernel, cpu_step
from ..rules.layout import Array, Number, Voters
from ..rules.oob import Tally, Trial, Truth, donor_row, first_detour, leaf_loss, tally_vote
from ..rules.primitives import i64, where
from ..rules.vote import split_value
from .packed import key_of, offset_at, pack, right_of, step
from .simd import at, prefetch

_STEPS = 3  # that detours take between two checks for arrival
_MISSING_KEY = 2**63 - 1
SLOT, PLACE, OFFSET, WALK_FIELDS = range(4)


class Scratch(NamedTuple):
    """The rows that walk together each have a slot."""

    tree: Array  # int64 (n_nodes, 2): packed
    keys: Array  # int64 (n_slots, n_features, 2): what thresholds are compared with, for a slot's row and its donor
    leaves: Array  # int64 (n_slots,): the places of the rows
    losses: Array  # int64 (n_slots,)
    seen: Array  # int64 (n_slots, n_words)
    walks: Array  # int64 (n_walks, WALK_FIELDS): the rows' own
    detours: Array
    aside: Array


class Tree(NamedTuple):
    words: Any  # see `packed`; a feature's offset is twice its number
    missing_left: Any  # the forest's own


def make_scratch(n_features: int, n_nodes: int, n_words: int) -> Scratch:
    """A row has at most one detour for each feature, and for each node."""
    n_slots = min(max(2**13 // n_features, 32), 256)
    tree, keys = np.empty((n_nodes, 2), np.int64), np.empty((n_slots, n_features, 2), np.int64)
    leaves, losses = np.empty((2, n_slots), np.int64)
    walks, detours, aside = np.empty((3, n_slots * min(n_features, n_nodes) + 1, WALK_FIELDS), np.int64)
    return Scratch(tree, keys, leaves, losses, np.empty((n_slots, n_words), np.int64), walks, detours, aside)


@cpu_step
def _child(tree: Tree, place: Number, key: Number) -> Number:
    if key == _MISSING_KEY:
        right = i64(right_of(tree.words, place))
        return where((right - place) * tree.missing_left[place >> 1] != 0, place + 2, right)
    child = step(tree.words, place, key)
    prefetch(tree.words, child)
    return child


@cpu_step
def _write(walks: Array, index: Number, slot: Number, place: Number, offset: Number) -> None:
    walk = at(walks, index * WALK_FIELDS)
    walk[SLOT], walk[PLACE], walk[OFFSET] = slot, place, offset


@cpu_step
def _read(walks: Array, index: Number) -> tuple[Number, Number, Number]:
    walk = at(walks, index * WALK_FIELDS)
    return walk[SLOT], walk[PLACE], walk[OFFSET]


@cpu_step
def _walk_rows(tree: Tree, scratch: Scratch, n_walks: Number) -> Number:
    """Take the rows from the root to their leaves. Returns the number of detours found."""
    width, n_detours = 2 * scratch.keys.shape[1], 0
    while n_walks > 0:
        n_left = n_partings = 0
        for index in range(n_walks):
            slot, place, _ = _read(scratch.walks, index)
            offset = offset_at(tree.words, place)
            pair = at(scratch.keys, slot * width + offset)
            own, other = _child(tree, place, pair[0]), _child(tree, place, pair[1])
            _write(scratch.aside, n_partings, slot, other, offset)
            _write(scratch.walks, n_left, slot, own, offset)
            at(scratch.leaves, 0)[slot] = own
            n_left, n_partings = n_left + (own != place), n_partings + (own != other)
        for index in range(n_partings):
            slot, place, offset = _read(scratch.aside, index)
            _write(scratch.detours, n_detours, slot, place, offset)
            n_detours += first_detour(at(scratch.seen, slot * scratch.seen.shape[1]), offset >> 1)
        n_walks = n_left
    return n_detours


@cpu_step
def _walk_detours(tree: Tree, scratch: Scratch, n_walks: Number) -> None:
    """Set each detour aside when it has reached a leaf."""
    keys, width, n_arrived = at(scratch.keys, 0), 2 * scratch.keys.shape[1], 0
    while n_walks > 0:
        for _ in range(_STEPS):
            for index in range(n_walks):
                slot, place, replaced = _read(scratch.detours, index)
                offset = offset_at(tree.words, place)
                key = keys[slot * width + offset + (offset == replaced)]
                at(scratch.detours, index * WALK_FIELDS)[PLACE] = _child(tree, place, key)
        n_left = 0
        for index in range(n_walks):
            slot, place, replaced = _read(scratch.detours, index)
            _write(scratch.detours, n_left, slot, place, replaced)
            _write(scratch.aside, n_arrived, slot, place, replaced)
            arrived = i64(right_of(tree.words, place) == place)
            n_left, n_arrived = n_left + 1 - arrived, n_arrived + arrived
        n_walks = n_left


@cpu_step
def _key(forest: Voters, tree: Number, feature: Number, value: Number) -> Number:
    return where(value == value, key_of(split_value(forest, tree, feature, value)), _MISSING_KEY)


@cpu_step
def _start_walk(
    forest: Voters, tree: Number, X: Array, row: Number, donor: Number, scratch: Scratch, slot: Number
) -> None:
    keys, own, other = at(scratch.keys, 2 * slot * X.shape[1]), at(X, row * X.shape[1]), at(X, donor * X.shape[1])
    for feature in range(X.shape[1]):
        keys[2 * feature] = _key(forest, tree, feature, own[feature])
        keys[2 * feature + 1] = _key(forest, tree, feature, other[feature])
    for word in range(scratch.seen.shape[1]):
        scratch.seen[slot, word] = 0
    _write(scratch.walks, slot, slot, 0, 0)


@cpu_step
def _add_rises(
    forest: Voters, truth: Truth, tree: Number, rows: Array, scratch: Scratch, n_detours: Number, rises: Array
) -> None:
    root = forest.node_starts[tree]
    for slot in range(len(rows)):
        scratch.losses[slot] = leaf_loss(forest, truth, tree, root + (scratch.leaves[slot] >> 1), rows[slot])
    for index in range(n_detours):
        slot, place, offset = _read(scratch.aside, index)
        rises[offset >> 1] += leaf_loss(forest, truth, tree, root + (place >> 1), rows[slot]) - scratch.losses[slot]


@cpu_kernel
def permute(forest: Voters, truth: Truth, trial: Trial, X: Array, scratch: Scratch, rises: Array) -> None:
    """Add to rises, int64 (n_trees, n_features), the loss that replacing each feature causes."""
    for k in range(len(trial.keys)):
        tree, end = trial.first_tree + k, trial.bounds[k + 1]
        packed = Tree(at(scratch.tree, 0), at(forest.nodes.missing_left, forest.node_starts[tree]))
        pack(forest, tree, 0.0, 2, 0, packed.words)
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
