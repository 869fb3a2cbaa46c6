"""A node as a self-contained job: when it stops, which split it takes, and what its children inherit."""

from typing import Any, NamedTuple

import numpy as np

from ..compiler import rule
from .gain import NO_GAIN, Scale
from .layout import MISSING, Array, Limits, Number, Slots
from .primitives import f32, f64, i32, i64, reinterpret, u64, where
from .random import derive

MISSING_LEFT = 1 << 16  # added to a cut that sends missing values left
STACK_JOBS = 34  # the smaller child goes first, so a stack holds at most log2(rows) + 2


class Node(NamedTuple):
    """A job. Arrays keep it as a row of int64, in this order."""

    tree: Any  # within the batch
    start: Any  # positions in the entries
    end: Any
    depth: Any
    turns: Any  # left turns on the way from the root
    key: Any  # uint64
    lower: Any  # float64 bounds on the mean, from monotonic constraints
    upper: Any
    decrease: Any  # float64: what its parent's split gained


JOB_FIELDS = len(Node._fields)
TREE, START, END, DEPTH, TURNS, KEY, LOWER, UPPER, DECREASE = range(JOB_FIELDS)


class Split(NamedTuple):
    """The best cut so far. Within a feature, the lowest `cut` wins a tie."""

    gain: Any  # float32
    priority: Any  # int32
    feature: Any  # int32
    cut: Any  # int32: the highest code that goes left, plus MISSING_LEFT
    middle: Any  # float32: see `if_monotonic`


class Parting(NamedTuple):
    """What moving the rows found out."""

    middle: Any  # the position where the right child starts
    low: Any  # the highest code on the left
    high: Any  # the lowest on the right; MISSING if there is none
    has_missing: Any


@rule
def no_split() -> Split:
    return Split(NO_GAIN, i32(0), i32(-1), i32(0), f32(0))


@rule
def beats(gain: Number, priority: Number, best: Split) -> Number:
    return (gain > best.gain) | ((gain == best.gain) & (priority > best.priority))


@rule
def cut_beats(gain: Number, cut: Number, best_gain: Number, best_cut: Number) -> Number:
    return (gain > best_gain) | ((gain == best_gain) & (cut < best_cut))


@rule
def may_split(limits: Limits, n_rows: Number, depth: Number) -> Number:
    return (n_rows >= limits.min_split) & (depth < limits.max_depth)


@rule
def wants_candidate(limits: Limits, n_found: Number, position: Number) -> Number:
    """Whether a node with `n_found` varying features looks at the next position of its walk."""
    return (n_found < limits.max_features) & ((n_found == 0) | (position >> 3 < limits.max_features))


@rule
def goes_left(code: Number, cut: Number) -> Number:
    return (code <= i32(cut & MISSING)) | ((code == MISSING) & (cut >= MISSING_LEFT))


@rule
def widen_parting(low: Number, high: Number, code: Number, cut: Number) -> tuple[Number, Number]:
    """Take a code into a `Parting`'s low and high, which start as (0, MISSING)."""
    left = code <= i32(cut & MISSING)
    return where(left, max(low, code), low), where(left, high, min(high, code))


@rule
def load_node(jobs: Array, index: Number) -> Node:
    job = i64(index) * JOB_FIELDS
    return Node(
        i32(jobs[job + TREE]),
        i32(jobs[job + START]),
        i32(jobs[job + END]),
        i32(jobs[job + DEPTH]),
        i32(jobs[job + TURNS]),
        u64(jobs[job + KEY]),
        reinterpret(jobs[job + LOWER]),
        reinterpret(jobs[job + UPPER]),
        reinterpret(jobs[job + DECREASE]),
    )


@rule
def store_node(jobs: Array, index: Number, node: Node) -> None:
    job = i64(index) * JOB_FIELDS
    jobs[job + TREE], jobs[job + START], jobs[job + END] = node.tree, node.start, node.end
    jobs[job + DEPTH], jobs[job + TURNS], jobs[job + KEY] = node.depth, node.turns, i64(node.key)
    jobs[job + LOWER], jobs[job + UPPER] = reinterpret(node.lower), reinterpret(node.upper)
    jobs[job + DECREASE] = reinterpret(node.decrease)


@rule
def child(node: Node, right: Number, middle: Number, direction: Number, bound: Number, decrease: Number) -> Node:
    """A child of a split at position `middle`. A monotonic feature puts `bound` between the two."""
    rise = where(right, direction, 0 - direction)
    return Node(
        node.tree,
        where(right, i32(middle), node.start),
        where(right, node.end, middle),
        i32(node.depth + 1),
        i32(node.turns + 1 - right),
        derive(node.key, np.uint64(right)),
        where(rise > 0, bound, node.lower),
        where(rise < 0, bound, node.upper),
        decrease,
    )


@rule
def bound_between(split: Split, origin: Number, scale: Scale) -> Number:
    return f64(origin) + f64(split.middle) / scale.target


@rule
def record_split(slots: Slots, node: Node, split: Split, parting: Parting) -> None:
    """Missing values that a node has not met follow its larger child."""
    middle = np.uint32(parting.middle)
    larger_left = parting.middle - node.start > node.end - parting.middle
    missing_left = where(parting.has_missing != 0, split.cut >= MISSING_LEFT, larger_left)
    slots.used[middle] = True
    slots.records[middle, 0] = 2 * split.feature + missing_left
    slots.records[middle, 1] = (parting.low << 16) | parting.high
    slots.records[middle, 2] = node.start
    slots.records[middle, 3] = node.turns


@rule
def push_children(
    stack: Array, top: Number, limits: Limits, node: Node, middle: Number, direction: Number, bound: Number
) -> Number:
    """Stack the children that may split, the smaller one last. Returns the new height."""
    larger_right = middle - node.start <= node.end - middle
    for right in (larger_right, not larger_right):
        job = child(node, right, middle, direction, bound, 0.0)
        store_node(stack, top, job)
        top += may_split(limits, job.end - job.start, job.depth)
    return top


@rule
def store_children(
    jobs: Array, index: Number, node: Node, middle: Number, direction: Number, bound: Number, decrease: Number
) -> None:
    for right in (False, True):
        store_node(jobs, 2 * index + right, child(node, right, middle, direction, bound, decrease))
