"""The first step at a small node: a team finds the units in which its rows' weights and targets are summed."""

from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from ..rules.finish import Team
from ..rules.gain import Scale, Sums, in_node_units, node_judge, node_scale, target_units, weight_units
from ..rules.layout import Array, Number, Work
from ..rules.nodes import Node
from ..rules.primitives import f64, has_dtype, i32, i64, u32
from .compiler import cuda_step
from .histogram import Addends, addend_at
from .rows import extremes, team_span
from .warp import count, count_before, lanes_max, lanes_min, lanes_sum, team_ballot, team_number


class Memory(NamedTuple):
    """A warp's own, shared if it fits. In global memory, each array has one more axis, for the warps."""

    cells: Array  # int32: histograms, or a squad's running sums
    places: Array  # int32 (n_teams, n_channels), as in Addends
    zeros: Array  # float32 (n_teams, n_channels), as in Sums; they stay 0 for classes


class Weighing(NamedTuple):
    sums: Sums
    addends: Addends
    weight: Any  # in the node's units
    first_total: Any  # the sum of the first channel, unless the targets are labels
    origin: Any  # of the last channel


@cuda_step
def _target_range(work: Work, team: Team, node: Node, channel: Number) -> tuple[Number, Number]:
    low, high = extremes(work.entries.targets[u32(channel)], node.start, team_span(team, node))
    return f64(lanes_min(low, team.size)), f64(lanes_max(high, team.size))


@cuda_step
def _weigh_targets(
    work: Work, team: Team, node: Node, amounts: Array, zeros: Array, heaviest: Number
) -> tuple[Scale, Number]:
    """Write the amounts of real targets. Returns the scale, and the origin of the last channel."""
    entries, last, rows = work.entries, work.limits.n_channels - 1, team_span(team, node)
    origin, highest = _target_range(work, team, node, last)
    widest = highest - origin
    for channel in range(last):
        low, high = _target_range(work, team, node, channel)
        widest = max(widest, high - low)
    scale = node_scale(work.limits, heaviest, widest)
    for channel in range(last + 1):
        low, i = origin if channel == last else _target_range(work, team, node, channel)[0], rows.first
        while i < rows.end:
            units = weight_units(entries.weights[i], scale)
            amounts[u32(channel), i] = target_units(entries.targets[u32(channel), i], low, units, scale)
            i = u32(i + rows.step)
        if team.member == 0:
            zeros[u32(channel)] = in_node_units(0.0, low, scale)
    return scale, origin


@cuda_step
def _number_classes(work: Work, team: Team, node: Node, places: Array) -> Number:
    """Give the classes that are present a sum each, in ascending order. Returns their number."""
    n_classes, label, rows = u32(work.limits.n_channels), u32(team.member), team_span(team, node)
    while label < n_classes:
        places[label], label = 0, u32(label + team.size)
    cuda.syncwarp()
    i = rows.first
    while i < rows.end:
        cuda.atomic.max(places, u32(work.entries.targets[0, i]), 1)
        i = u32(i + rows.step)
    cuda.syncwarp()
    n_present, label = i32(0), u32(team.member)
    while u32(label - team.member) < n_classes:
        is_present = label < n_classes and places[label] > 0
        present = team_ballot(team, is_present)
        if is_present:
            places[label] = 1 + n_present + count_before(present, team.member)
        n_present, label = i32(n_present + count(present)), u32(label + team.size)
    return n_present


@cuda_step
def _keep_addends(work: Work, team: Team, node: Node, addends: Addends) -> tuple[Number, Number]:
    """Work out once what each row adds, rather than for each feature. Returns the sums of both parts."""
    rows = team_span(team, node)
    weight, total, i = i32(0), i32(0), rows.first
    while i < rows.end:
        units, first = addend_at(work, addends, i)
        addends.kept[i] = i64(first) << 32 | u32(units)
        weight, total, i = i32(weight + units), i32(total + first), u32(i + rows.step)
    cuda.syncwarp()
    return lanes_sum(weight, team.size), lanes_sum(total, team.size)


@cuda_step
def weigh(work: Work, team: Team, node: Node, amounts: Array, kept: Array, memory: Memory) -> Weighing:
    """Of a node that is not pure."""
    places, zeros = memory.places[team_number(team)], memory.zeros[team_number(team)]
    heaviest = lanes_max(extremes(work.entries.weights, node.start, team_span(team, node))[1], team.size)
    scale, origin, n_channels = node_scale(work.limits, heaviest, 1), 0.0, work.limits.n_channels
    if has_dtype(work.entries.targets, np.float64):
        scale, origin = _weigh_targets(work, team, node, amounts, zeros, heaviest)
    elif has_dtype(work.entries.targets, np.int32):
        n_channels = _number_classes(work, team, node, places)
    cuda.syncwarp()
    addends = Addends(scale, amounts, kept, places)
    weight, first_total = _keep_addends(work, team, node, addends)
    judge = node_judge(work.limits, node, scale, weight, work.trees.min_weight[u32(node.tree)], origin)
    return Weighing(Sums(n_channels, i32(n_channels + 1), zeros, judge), addends, weight, first_total, origin)
