"""The first step at a small node: a warp finds the units in which its rows' weights and targets are summed."""

from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from ..rules.gain import Scale, Sums, in_node_units, node_judge, node_scale, target_units, weight_units
from ..rules.layout import Array, Number, Work
from ..rules.nodes import Node
from ..rules.primitives import f64, has_dtype, i32, u32
from .compiler import cuda_step
from .histogram import Addends
from .rows import Span, extremes, span
from .warp import WARP, ballot, count, count_before, lane, lanes_max, lanes_min, lanes_sum


class Memory(NamedTuple):
    """A warp's own, shared if it fits. In global memory, each array has a row for each warp."""

    cells: Array  # int32: histograms
    places: Array  # int32 (n_channels,), as in Addends
    zeros: Array  # float32 (n_channels,), as in Sums; they stay 0 for classes


class Weighing(NamedTuple):
    sums: Sums
    addends: Addends
    weight: Any  # in the node's units
    origin: Any  # of the last channel


@cuda_step
def lane_rows(node: Node) -> Span:
    return span(node.start + lane(), node.end, WARP)


@cuda_step
def is_pure(work: Work, node: Node) -> Number:
    """Most nodes show that they are not in their first rows."""
    targets, first = work.entries.targets, node.start
    while first < node.end:
        i, channel = u32(min(i32(first + lane()), i32(node.end - 1))), u32(0)
        while channel < u32(work.limits.n_channels if not has_dtype(targets, np.int32) else 1):
            if ballot(targets[channel, i] != targets[channel, u32(node.start)]) != 0:
                return False
            channel = u32(channel + 1)
        first = i32(first + WARP)
    return True


@cuda_step
def _target_range(work: Work, node: Node, channel: Number) -> tuple[Number, Number]:
    low, high = extremes(work.entries.targets[u32(channel)], node.start, lane_rows(node))
    return f64(lanes_min(low, WARP)), f64(lanes_max(high, WARP))


@cuda_step
def _weigh_targets(work: Work, amounts: Array, zeros: Array, node: Node, heaviest: Number) -> tuple[Scale, Number]:
    """Write the amounts of real targets. Returns the scale, and the origin of the last channel."""
    entries, last = work.entries, work.limits.n_channels - 1
    origin, highest = _target_range(work, node, last)
    widest = highest - origin
    for channel in range(last):
        low, high = _target_range(work, node, channel)
        widest = max(widest, high - low)
    scale = node_scale(work.limits, heaviest, widest)
    for channel in range(last + 1):
        low, i = origin if channel == last else _target_range(work, node, channel)[0], u32(node.start + lane())
        while i < u32(node.end):
            units = weight_units(entries.weights[i], scale)
            amounts[u32(channel), i] = target_units(entries.targets[u32(channel), i], low, units, scale)
            i = u32(i + WARP)
        if lane() == 0:
            zeros[u32(channel)] = in_node_units(0.0, low, scale)
    return scale, origin


@cuda_step
def _number_classes(work: Work, places: Array, node: Node) -> Number:
    """Give the classes that are present a sum each, in ascending order. Returns their number."""
    n_classes, label, i = u32(work.limits.n_channels), u32(lane()), u32(node.start + lane())
    while label < n_classes:
        places[label], label = 0, u32(label + WARP)
    cuda.syncwarp()
    while i < u32(node.end):
        cuda.atomic.max(places, u32(work.entries.targets[0, i]), 1)
        i = u32(i + WARP)
    cuda.syncwarp()
    n_present, label = i32(0), u32(lane())
    while u32(label - lane()) < n_classes:
        is_present = label < n_classes and places[label] > 0
        present = ballot(is_present)
        if is_present:
            places[label] = 1 + n_present + count_before(present, lane())
        n_present, label = i32(n_present + count(present)), u32(label + WARP)
    return n_present


@cuda_step
def _total_weight(work: Work, node: Node, scale: Scale) -> Number:
    total, i = i32(0), u32(node.start + lane())
    while i < u32(node.end):
        total, i = i32(total + weight_units(work.entries.weights[i], scale)), u32(i + WARP)
    return lanes_sum(total, WARP)


@cuda_step
def weigh(work: Work, amounts: Array, memory: Memory, node: Node) -> Weighing:
    """Of a node that is not pure."""
    heaviest = lanes_max(extremes(work.entries.weights, node.start, lane_rows(node))[1], WARP)
    scale, origin, n_channels = node_scale(work.limits, heaviest, 1), 0.0, work.limits.n_channels
    if has_dtype(work.entries.targets, np.float64):
        scale, origin = _weigh_targets(work, amounts, memory.zeros, node, heaviest)
    elif has_dtype(work.entries.targets, np.int32):
        n_channels = _number_classes(work, memory.places, node)
    cuda.syncwarp()
    weight = _total_weight(work, node, scale)
    judge = node_judge(work.limits, node, scale, weight, work.trees.min_weight[u32(node.tree)], origin)
    sums = Sums(n_channels, i32(n_channels + 1), memory.zeros, judge)
    return Weighing(sums, Addends(scale, amounts, memory.places), weight, origin)
