"""From slots and partitioned rows to nodes and leaf values.

A team shares a leaf's rows: one thread, or the lanes of a warp. The `team_` functions join its members'
results; on the CPU a team is one thread. Sums are of whole float64 numbers, hence exact in any order.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ..compiler import cpu_step, rule
from .bins import threshold_of
from .gain import power_below
from .layout import LEAF, MISSING, Array, Entries, Features, Leaves, Nodes, Number, Work
from .primitives import f32, f64, has_dtype, i32, i64, mul, u32, where
from .random import THRESHOLDS, derive, uniform

MIXED = 0  # the class of a leaf that has several, or real targets


class Team(NamedTuple):
    member: Any
    size: Any


class Gap(NamedTuple):
    """Where a split's threshold must go."""

    node: Any
    feature: Any
    codes: Any  # on its two sides, as `record_split` packs them
    fraction: Any  # of the way between them


class LeafWork(NamedTuple):
    entries: Entries
    bounds: Array  # int64 (n_leaves + 1,): positions
    classes: Array  # int32 (n_leaves,): ~class, or MIXED
    value_rows: Array  # int32 (n_leaves + 1,): how many mixed leaves come before each
    leaves: Leaves
    values: Array  # float64 (n_values, n_columns), zeroed; two columns where one channel stands for two classes
    target_scale: float  # gives targets their original unit


@cpu_step
def team_max(team: Team, value: Number) -> Number:
    return value


@cpu_step
def team_sum(team: Team, value: Number) -> Number:
    """Also waits for the members' writes."""
    return value


@cpu_step
def team_add(values: Array, row: Number, column: Number, amount: Number) -> None:
    values[row, column] += amount


@rule
def place_split(work: Work, bounds: Array, leaf_at: Array, leaf: Number, tree: Number, nodes: Nodes) -> Gap:
    """Write the split at which `leaf` starts, but for its threshold. The first leaf of a tree has none.

    A node's number is twice the splits to its left, plus its left turns.
    """
    middle, trees, records = np.uint64(bounds[leaf]), work.trees, work.slots.records
    feature, first_leaf = records[middle, 0] >> 1, leaf_at[np.uint32(records[middle, 2])]
    node, fraction = np.uint64(2 * i64(first_leaf) - tree + records[middle, 3]), 0.5
    if work.limits.random_cuts:
        root = 2 * i64(leaf_at[trees.bounds[tree]]) - tree
        fraction = uniform(derive(trees.keys[tree], THRESHOLDS), i64(node) - root)
    nodes.feature[node], nodes.missing_left[node] = feature, records[middle, 0] & 1
    nodes.link[node] = 2 * (leaf - first_leaf)
    return Gap(i64(node), i32(feature), i32(records[middle, 1]), fraction)


@rule
def write_threshold(features: Features, gap: Gap, nodes: Nodes) -> None:
    low, high = (gap.codes >> 16) & MISSING, gap.codes & MISSING
    nodes.threshold[gap.node] = threshold_of(features, gap.feature, low, high, gap.fraction)


@rule
def write_leaf(work: Work, leaves: LeafWork, leaf_at: Array, leaf: Number, tree: Number, nodes: Nodes) -> None:
    """A leaf's node comes just before the right child of the split at which the next leaf starts."""
    end, bounds = np.uint64(leaves.bounds[leaf + 1]), work.trees.bounds
    turns = work.slots.records[end, 3] if leaves.bounds[leaf + 1] < bounds[tree + 1] else i32(-1)
    node = np.uint64(2 * i64(leaf) + 1 - tree + turns)
    row = leaves.value_rows[leaf] - leaves.value_rows[np.uint32(leaf_at[np.uint64(bounds[tree])])]
    nodes.feature[node], nodes.threshold[node], nodes.missing_left[node] = LEAF, 0.0, False
    nodes.link[node] = where(leaves.classes[leaf] == MIXED, i32(row), leaves.classes[leaf])


@rule
def _extremes(values: Array, start: Number, end: Number, team: Team) -> tuple[Number, Number]:
    low = high = values[u32(start)]
    i = u32(start + team.member)
    while i < u32(end):
        low, high, i = min(low, values[i]), max(high, values[i]), u32(i + team.size)
    return f64(-team_max(team, -low)), f64(team_max(team, high))


@rule
def mark_pure(work: LeafWork, leaf: Number, team: Team) -> None:
    """Note a leaf's class if it has only one. `value_rows` gets a 1 after each other leaf, for the host to sum."""
    low, high = _extremes(work.entries.targets[0], work.bounds[leaf], work.bounds[leaf + 1], team)
    if team.member == 0:
        work.classes[leaf], work.value_rows[leaf + 1] = ~i32(low) if low == high else MIXED, low != high


@rule
def _whole(x: Number) -> Number:
    return f64(i64(x + 0.5))


@rule
def _average_channel(work: LeafWork, leaf: Number, channel: Number, unit: Number, weight: Number, team: Team) -> Number:
    """Write a channel's mean, exactly if its rows agree. Returns its variance."""
    start, end, targets = work.bounds[leaf], work.bounds[leaf + 1], work.entries.targets[channel]
    low, high = _extremes(targets, start, end, team)
    first = second = 0.0
    if low < high:
        i = u32(start + team.member)
        while i < u32(end):
            fraction = (targets[i] - low) / (high - low)
            amount, i = mul(_whole(mul(unit, work.entries.weights[i])), fraction), u32(i + team.size)
            first, second = first + _whole(amount), second + _whole(mul(amount, fraction))
        first, second = team_sum(team, first) / weight, team_sum(team, second) / weight
    if team.member == 0:
        row, mean = work.value_rows[leaf], mul(low + mul(first, high - low), work.target_scale)
        if work.values.shape[1] > len(work.entries.targets):
            work.values[row, 0], work.values[row, 1] = 1.0 - mean, mean
        else:
            work.values[row, channel] = mean
    return mul(max(second - mul(first, first), 0.0), mul(high - low, high - low))


@rule
def _share_classes(work: LeafWork, leaf: Number, unit: Number, weight: Number, team: Team) -> None:
    row, entries = work.value_rows[leaf], work.entries
    i = u32(work.bounds[leaf] + team.member)
    while i < u32(work.bounds[leaf + 1]):
        team_add(work.values, row, i32(entries.targets[0, i]), _whole(mul(unit, entries.weights[i])))
        i = u32(i + team.size)
    team_sum(team, 0.0)
    for channel in range(team.member, work.values.shape[1], team.size):
        work.values[row, channel] /= weight


@rule
def describe_leaf(work: LeafWork, leaf: Number, team: Team) -> None:
    """Write a leaf's size, weight and values."""
    start, end, entries = work.bounds[leaf], work.bounds[leaf + 1], work.entries
    heaviest = _extremes(entries.weights, start, end, team)[1]
    unit, whole, variance = power_below(mul(heaviest, end - start), 52), 0, 0.0
    i = u32(start + team.member)
    while i < u32(end):
        whole, i = whole + i64(mul(unit, entries.weights[i]) + 0.5), u32(i + team.size)
    weight = team_sum(team, f64(whole))
    if work.classes[leaf] == MIXED:
        if has_dtype(entries.targets, np.int32):
            _share_classes(work, leaf, unit, weight, team)
        else:
            for channel in range(len(entries.targets)):
                variance += _average_channel(work, leaf, channel, unit, weight, team)
    if team.member == 0:
        work.leaves.n_rows[leaf], work.leaves.weight[leaf] = end - start, f32(weight / unit)
        if len(work.leaves.deviation) > 0:
            work.leaves.deviation[leaf] = f32(mul(math.sqrt(variance / len(entries.targets)), work.target_scale))
