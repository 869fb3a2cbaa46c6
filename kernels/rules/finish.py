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
from .layout import MISSING, Array, Entries, Features, Leaves, Nodes, Number, Work
from .primitives import f32, f64, has_dtype, i32, i64, mul
from .random import THRESHOLDS, derive, last_not_above, uniform

MIXED = 0  # the link of a leaf that has no row of values yet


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
    links: Array  # int32 (n_leaves,): the row of `values`, or ~class
    leaves: Leaves
    values: Array  # float64 (n_values, n_channels), zeroed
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
def write_split(work: Work, bounds: Array, leaf_at: Array, leaf: Number, nodes: Nodes) -> None:
    tree = last_not_above(work.trees.bounds, 0, len(work.trees.keys), bounds[leaf])
    if bounds[leaf] > work.trees.bounds[tree]:
        write_threshold(work.features, place_split(work, bounds, leaf_at, leaf, tree, nodes), nodes)


@rule
def _positions(start: Number, end: Number, team: Team) -> range:
    return range(np.uint64(start + team.member), np.uint64(end), np.uint64(team.size))


@rule
def _extremes(values: Array, start: Number, end: Number, team: Team) -> tuple[Number, Number]:
    low = high = values[start]
    for position in _positions(start, end, team):
        low, high = min(low, values[position]), max(high, values[position])
    return -team_max(team, -f64(low)), team_max(team, f64(high))


@rule
def mark_pure(work: LeafWork, leaf: Number, team: Team) -> None:
    """Link a leaf of one class to that class."""
    low, high = _extremes(work.entries.targets[0], work.bounds[leaf], work.bounds[leaf + 1], team)
    if team.member == 0:
        work.links[leaf] = ~i32(low) if low == high else MIXED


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
        for position in _positions(start, end, team):
            fraction = (targets[position] - low) / (high - low)
            amount = mul(_whole(mul(unit, work.entries.weights[position])), fraction)
            first, second = first + _whole(amount), second + _whole(mul(amount, fraction))
        first, second = team_sum(team, first) / weight, team_sum(team, second) / weight
    if team.member == 0:
        work.values[work.links[leaf], channel] = mul(low + mul(first, high - low), work.target_scale)
    return mul(max(second - mul(first, first), 0.0), mul(high - low, high - low))


@rule
def _share_classes(work: LeafWork, leaf: Number, unit: Number, weight: Number, team: Team) -> None:
    row, entries = work.links[leaf], work.entries
    for position in _positions(work.bounds[leaf], work.bounds[leaf + 1], team):
        team_add(work.values, row, i32(entries.targets[0, position]), _whole(mul(unit, entries.weights[position])))
    team_sum(team, 0.0)
    for channel in range(team.member, work.values.shape[1], team.size):
        work.values[row, channel] /= weight


@rule
def describe_leaf(work: LeafWork, leaf: Number, team: Team) -> None:
    """Write a leaf's size, weight and values."""
    start, end, entries = work.bounds[leaf], work.bounds[leaf + 1], work.entries
    heaviest = _extremes(entries.weights, start, end, team)[1]
    unit, whole, variance = power_below(mul(heaviest, end - start), 52), 0, 0.0
    for position in _positions(start, end, team):
        whole += i64(mul(unit, entries.weights[position]) + 0.5)
    weight = team_sum(team, f64(whole))
    if work.links[leaf] >= 0:
        if has_dtype(entries.targets, np.int32):
            _share_classes(work, leaf, unit, weight, team)
        else:
            for channel in range(len(entries.targets)):
                variance += _average_channel(work, leaf, channel, unit, weight, team)
    if team.member == 0:
        work.leaves.n_rows[leaf], work.leaves.weight[leaf] = end - start, f32(weight / unit)
        if len(work.leaves.deviation) > 0:
            work.leaves.deviation[leaf] = f32(mul(math.sqrt(variance / len(entries.targets)), work.target_scale))
