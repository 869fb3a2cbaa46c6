"""The first step at a large node: round its rows' weights and targets to the integers that histograms add."""

from typing import Any, NamedTuple

import numpy as np

from ..compiler import by_targets, cpu_step
from ..rules.gain import UNIT, Judge, Scale, in_node_units, node_judge, node_scale, target_units, weight_units
from ..rules.layout import Number
from ..rules.nodes import Node
from ..rules.primitives import LANES, f32, has_dtype, i32, i64, where
from .context import Context
from .simd import (
    any_bits,
    at,
    count_bits,
    count_set,
    lane_numbers,
    largest,
    load,
    running_sum,
    smallest,
    spread,
    store,
    total,
)


class Weighing(NamedTuple):
    """A node's sums. Their totals and each row's addends are in the scratch."""

    n_rows: Any
    n_channels: Any  # 0 in a pure node
    n_cells: Any  # apart from the row count's
    counts_rows: Any
    largest_addend: Any
    scale: Scale
    judge: Judge


@cpu_step
def _extremes(values: Any, n_rows: Number) -> tuple[Number, Number]:
    low = high = first = spread(values[0])
    for i in range(0, n_rows, LANES):
        vector = where(lane_numbers() < n_rows - i, load(values, i), first)
        low, high = min(low, vector), max(high, vector)
    return smallest(low), largest(high)


@cpu_step
def _pure() -> Weighing:
    return Weighing(0, 0, 0, False, i32(0), Scale(f32(0), 0.0), Judge(f32(0), f32(0), f32(0), f32(0), f32(0)))


@cpu_step
def _conclude(c: Context, node: Node, n_channels: Number, scale: Scale, heaviest: Number) -> Weighing:
    s, n_rows, n_cells = c.scratch, i64(node.end - node.start), n_channels // 2 + 1
    counts_rows = c.limits.min_leaf > 1
    if counts_rows:
        ones = at(s.addends, c.stride * (1 if has_dtype(c.targets, np.int32) else n_cells))
        for i in range(0, n_rows, LANES):
            store(ones, i, 1)
        s.totals[2 * n_cells] = n_rows
    judge = node_judge(c.limits, node, scale, s.totals[0], c.source.min_weight[node.tree], s.origins[n_channels - 1])
    largest_addend = i32(UNIT) if has_dtype(c.targets, np.float64) else weight_units(heaviest, scale)
    return Weighing(n_rows, n_channels, n_cells, counts_rows, largest_addend, scale, judge)


def _weigh_channels(c: Context, node: Node) -> Weighing:
    s, n_rows, weights = c.scratch, i64(node.end - node.start), at(c.weights, node.start)
    widest = c.targets[0] - c.targets[0]
    for channel in range(c.n_targets):
        low, high = _extremes(at(c.targets, channel * c.target_stride + node.start), n_rows)
        s.origins[channel], widest = low, max(widest, high - low)
    if widest == 0:
        return _pure()
    heaviest = _extremes(weights, n_rows)[1]
    scale = node_scale(c.limits, heaviest, widest)
    for channel in range(c.n_targets):
        s.zeros[channel] = in_node_units(0.0, s.origins[channel], scale)
    for cell in range(c.n_targets // 2 + 1):
        first, second = max(2 * cell - 1, 0), min(2 * cell, c.n_targets - 1)
        first_targets = at(c.targets, first * c.target_stride + node.start)
        second_targets = at(c.targets, second * c.target_stride + node.start)
        first_sums = second_sums = spread(0)
        for i in range(0, n_rows, LANES):
            inside, units = lane_numbers() < n_rows - i, weight_units(load(weights, i), scale)
            lower = units if cell == 0 else target_units(load(first_targets, i), s.origins[first], units, scale)
            upper = target_units(load(second_targets, i), s.origins[second], units, scale)
            low_halves, high_halves = i64(where(inside, lower, 0)), i64(where(inside, upper, 0))
            store(s.addends, cell * c.stride + i, low_halves | (high_halves << 32))
            first_sums, second_sums = first_sums + low_halves, second_sums + high_halves
        s.totals[2 * cell], s.totals[2 * cell + 1] = total(first_sums), total(second_sums)
    return _conclude(c, node, c.n_targets, scale, heaviest)


@cpu_step
def _number_classes(c: Context, labels: Any, n_rows: Number, lowest: Number, highest: Number) -> Number:
    """Put in `row_cells` which sum each row's class has, in ascending order of classes. Returns their number."""
    s, n_present = c.scratch, 0
    if highest - lowest < 32:  # a bit for each class
        bits = spread(i32(0))
        for i in range(0, n_rows, LANES):
            bits |= 1 << where(lane_numbers() < n_rows - i, load(labels, i) - lowest, 0)
        for i in range(0, n_rows, LANES):
            store(s.row_cells, i, count_bits(any_bits(bits) << ((31 + lowest - load(labels, i)) & 31)))
        return i64(count_bits(any_bits(bits)))
    for i in range(n_rows):
        s.places[labels[i]] = 1
    for first in range(lowest, highest + 1, LANES):
        present = load(s.places, first)
        store(s.places, first, running_sum(present) + n_present)
        n_present += count_set(present > 0)
    for i in range(n_rows):
        s.row_cells[i] = s.places[labels[i]]
    for first in range(lowest, highest + 1, LANES):
        store(s.places, first, 0)
    return n_present


def _weigh_labels(c: Context, node: Node) -> Weighing:
    """Only the classes present get a channel. A row adds to its class alone; the weight is their sum."""
    s, n_rows = c.scratch, i64(node.end - node.start)
    weights, labels = at(c.weights, node.start), at(c.targets, node.start)
    lowest, highest = _extremes(labels, n_rows)
    if lowest == highest:
        return _pure()
    heaviest = _extremes(weights, n_rows)[1]
    scale = node_scale(c.limits, heaviest, f32(1))
    n_present, sums = _number_classes(c, labels, n_rows, lowest, highest), spread(0)
    for i in range(0, n_rows, LANES):
        units = i64(where(lane_numbers() < n_rows - i, weight_units(load(weights, i), scale), 0))
        places, sums = load(s.row_cells, i), sums + units
        store(s.addends, i, where((places & 1) > 0, units << 32, units))
        store(s.row_cells, i, places >> 1)
    s.totals[0] = total(sums)
    return _conclude(c, node, n_present, scale, heaviest)


weigh = by_targets(_weigh_labels, _weigh_channels)
