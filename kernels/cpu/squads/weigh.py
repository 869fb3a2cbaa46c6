"""Put a squad's rows into tiles, and round their weights and targets to the integers that its sums add."""

from typing import Any, NamedTuple

import numpy as np

from ...compiler import by_targets, cpu_step
from ...rules.gain import Scale, Sums, in_node_units, node_judge, node_scale, target_units, weight_units
from ...rules.layout import Number
from ...rules.nodes import Node
from ...rules.primitives import f32, has_dtype, i32, i64, in_any_lane, where
from ..context import Context
from ..lanes import HALF, shelve, to_lanes
from ..simd import at, spread

_NO_CLASS = 2**31 - 1


class Squad(NamedTuple):
    nodes: Node  # of vectors
    n_rows: Any  # vector
    height: Any  # of the tiles: the most rows


class Weighing(NamedTuple):
    """A squad's sums. Their totals and each row's addends are in the tiles."""

    sums: Sums
    n_cells: Any  # with the row count's
    scale: Scale
    mixed: Any  # the lanes that are not pure


@cpu_step
def _fill(tile: Any, values: Any, squad: Squad) -> tuple[Number, Number]:
    """Copy one array of the entries. Returns each lane's least and greatest."""
    for i in range(0, squad.height, HALF):
        to_lanes(values, shelve(squad.nodes.start + min(squad.n_rows, i)), at(tile, i), squad.height - i)
    low = high = first = tile[0]
    for i in range(1, squad.height):
        value = tile[i] = where(squad.n_rows > i, tile[i], first)
        low, high = min(low, value), max(high, value)
    return low, high


@cpu_step
def _units(c: Context, squad: Squad, scale: Scale) -> Number:
    """Sum 0 is the weight. Returns its total."""
    total = spread(i32(0))
    for i in range(squad.height):
        units = c.tiles.amounts[i] = where(squad.n_rows > i, weight_units(c.tiles.weights[i], scale), 0)
        total += units
    return total


def _weigh_channels(c: Context, squad: Squad, heaviest: Number) -> tuple[Scale, Number, Number]:
    t, height, widest = c.tiles, squad.height, spread(c.targets[0] - c.targets[0])
    for channel in range(c.n_targets):
        low, high = _fill(at(t.targets, channel * height), at(c.targets, channel * c.target_stride), squad)
        t.origins[channel], widest = low, max(widest, high - low)
    scale = node_scale(c.limits, heaviest, widest)
    t.totals[0] = _units(c, squad, scale)
    for channel in range(c.n_targets):
        origin, total = t.origins[channel], spread(i32(0))
        for i in range(height):
            amount = target_units(t.targets[channel * height + i], origin, t.amounts[i], scale)
            amount = t.amounts[(1 + channel) * height + i] = where(squad.n_rows > i, amount, 0)
            total += amount
        t.totals[1 + channel], t.zeros[channel] = total, in_node_units(0.0, origin, scale)
    return scale, c.n_targets, widest > 0


def _weigh_labels(c: Context, squad: Squad, heaviest: Number) -> tuple[Scale, Number, Number]:
    """Each lane numbers its own classes, in ascending order. A row adds to its class alone."""
    t, n_channels = c.tiles, 0
    label, highest = _fill(t.targets, c.targets, squad)
    scale, mixed = node_scale(c.limits, heaviest, spread(f32(1))), label < highest
    t.totals[0] = _units(c, squad, scale)
    while in_any_lane(label < _NO_CLASS):
        following, total = spread(i32(_NO_CLASS)), spread(i32(0))
        for i in range(squad.height):
            labels = t.targets[i]
            following = where(labels > label, min(following, labels), following)
            total = where(labels == label, total + t.amounts[i], total)
            t.places[i] = where(labels == label, 1 + n_channels, t.places[i])
        t.totals[1 + n_channels], t.zeros[n_channels] = total, spread(f32(0))
        t.origins[n_channels], label, n_channels = spread(i32(0)), following, n_channels + 1
    return scale, n_channels, mixed


_weigh_targets = by_targets(_weigh_labels, _weigh_channels)


@cpu_step
def weigh_squad(c: Context, squad: Squad) -> Weighing:
    t, height = c.tiles, squad.height
    _fill(t.rows, c.rows, squad)
    for i in range(height):
        t.offsets[i] = i64(t.rows[i]) * c.source.n_features
    scale, n_channels, mixed = _weigh_targets(c, squad, _fill(t.weights, c.weights, squad)[1])
    n_cells, counts_rows = n_channels // 2 + 1, c.limits.min_leaf > 1
    if counts_rows:
        t.totals[2 * n_cells] = squad.n_rows
        for i in range(height):
            t.amounts[(1 if has_dtype(c.targets, np.int32) else 2 * n_cells) * height + i] = i32(squad.n_rows > i)
    min_weight = c.source.min_weight[squad.nodes.tree]
    judge = node_judge(c.limits, squad.nodes, scale, t.totals[0], min_weight, t.origins[n_channels - 1])
    return Weighing(Sums(n_channels, 2 * n_cells, t.zeros, judge), n_cells + counts_rows, scale, mixed)
