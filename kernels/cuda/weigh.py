"""The first step at a small node: a warp rounds its rows' weights and targets to the integers that sums add."""

from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from ..rules.gain import Scale, Sums, in_node_units, node_judge, node_scale, target_units, weight_units
from ..rules.layout import Array, Number, Work
from ..rules.nodes import Node
from ..rules.primitives import f64, has_dtype, i32
from .compiler import cuda_step
from .rows import Span, extremes, span
from .warp import WARP, ballot, count, count_before, lane, lanes_sum

SMALL_BINS = 128  # the widest histogram of a small node


class Memory(NamedTuple):
    """A warp's own, shared if it fits. In global memory, each array has a row for each warp."""

    cells: Array  # int32 (n_sums * SMALL_BINS,)
    totals: Array  # int32 (n_sums,)
    zeros: Array  # float32 (n_sums,)


class Weighing(NamedTuple):
    sums: Sums
    scale: Scale
    origin: Any  # of the last channel


@cuda_step
def lane_rows(node: Node) -> Span:
    return span(node.start + lane(), node.end, WARP)


@cuda_step
def _weigh_rows(work: Work, addends: Array, rows: Span, scale: Scale) -> Number:
    total, i = i32(0), rows.first
    while i < rows.end:
        units = addends[0, i] = weight_units(work.entries.weights[i], scale)
        total, i = i32(total + units), np.uint32(i + WARP)
    return lanes_sum(total, WARP)


@cuda_step
def _weigh_channel(work: Work, addends: Array, rows: Span, channel: Number, origin: Number, scale: Scale) -> Number:
    total, i = i32(0), rows.first
    while i < rows.end:
        amount = addends[1 + channel, i] = target_units(work.entries.targets[channel, i], origin, addends[0, i], scale)
        total, i = i32(total + amount), np.uint32(i + WARP)
    return lanes_sum(total, WARP)


@cuda_step
def _number_classes(work: Work, addends: Array, memory: Memory, rows: Span) -> Number:
    """Give the classes that are present a channel each, in ascending order. Returns their number."""
    labels, tally, n_present = work.entries.targets[0], memory.cells, i32(0)
    for label in range(lane(), work.limits.n_channels, WARP):
        tally[label], memory.zeros[label] = 0, 0
    cuda.syncwarp()
    for i in range(rows.first, rows.end, WARP):
        cuda.atomic.add(tally, np.uint32(labels[i]), addends[0, i])
    cuda.syncwarp()
    for label in range(lane(), (work.limits.n_channels + WARP - 1) & -WARP, WARP):
        weight = tally[label] if label < work.limits.n_channels else i32(0)
        present = ballot(weight > 0)
        if weight > 0:
            place = tally[label] = 1 + n_present + count_before(present, lane())
            memory.totals[place] = weight
        n_present = i32(n_present + count(present))
    cuda.syncwarp()
    for i in range(rows.first, rows.end, WARP):
        addends[1, i] = tally[np.uint32(labels[i])]
    return n_present


@cuda_step
def weigh(work: Work, addends: Array, memory: Memory, node: Node) -> Weighing:
    """Also writes the rows' addends and the node's totals, unless it is pure."""
    targets, rows, last = work.entries.targets, lane_rows(node), len(work.entries.targets) - 1
    origin, highest = extremes(targets[last], node.start, rows)
    widest = highest - origin
    for channel in range(last):
        low, high = extremes(targets[channel], node.start, rows)
        widest = max(widest, high - low)
    scale = node_scale(work.limits, extremes(work.entries.weights, node.start, rows)[1], widest)
    weight, n_channels, last_origin = _weigh_rows(work, addends, rows, scale), i32(0), 0.0
    if widest > 0 and has_dtype(targets, np.int32):
        n_channels = _number_classes(work, addends, memory, rows)
    elif widest > 0:
        n_channels, last_origin = i32(last + 1), f64(origin)
        for channel in range(n_channels):
            low = origin if channel == last else extremes(targets[channel], node.start, rows)[0]
            total = _weigh_channel(work, addends, rows, channel, low, scale)
            if lane() == 0:
                memory.totals[1 + channel], memory.zeros[channel] = total, in_node_units(0.0, low, scale)
    if lane() == 0:
        memory.totals[0], memory.totals[1 + n_channels] = weight, node.end - node.start
    cuda.syncwarp()
    judge = node_judge(work.limits, node, scale, weight, work.trees.min_weight[np.uint32(node.tree)], last_origin)
    return Weighing(Sums(n_channels, i32(n_channels + 1), memory.zeros, judge), scale, last_origin)
