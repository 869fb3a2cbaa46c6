"""Split a squad's nodes: search, move their rows, and queue their children."""

from typing import Any

from ...compiler import cpu_step
from ...rules.gain import impurity_decrease
from ...rules.layout import MISSING, Array, Number, Slots
from ...rules.nodes import (
    Node,
    Parting,
    bound_between,
    child,
    goes_left,
    load_node,
    may_split,
    record_split,
    store_node,
    widen_parting,
)
from ...rules.primitives import i32, i64, where
from ..context import Context
from ..lanes import from_shelf, shelve
from ..simd import at, lane_numbers, largest, set_bits, spread, trailing_zeros
from .queues import dequeue, enqueue, queue_for
from .search import search_squad
from .weigh import Squad, weigh_squad


@cpu_step
def _part(c: Context, squad: Squad, cut: Number) -> Parting:
    """Put each row's new position in the tile `indices`. Where the cut is MISSING, that is its old one."""
    t, middle = c.tiles, squad.nodes.start
    low, high, top = spread(i32(0)), spread(i32(MISSING)), spread(i32(0))
    for i in range(squad.height):
        low, high = widen_parting(low, high, t.kept[i], cut)
        top, middle = max(top, t.kept[i]), middle + i32(goes_left(t.kept[i], cut) & (squad.n_rows > i))
    next_left, next_right = squad.nodes.start, middle
    first = where(goes_left(t.kept[0], cut), next_left, next_right)
    for i in range(squad.height):
        left = goes_left(t.kept[i], cut)
        t.indices[i] = where(squad.n_rows > i, where(left, next_left, next_right), first)
        next_left, next_right = where(left, next_left + 1, next_left), where(left, next_right, next_right + 1)
    return Parting(middle, low, high, i32(top == MISSING))


@cpu_step
def _move(c: Context, tile: Any, values: Any, height: Number) -> None:
    for i in range(height):
        values[c.tiles.indices[i]] = tile[i]


@cpu_step
def _mixed_sides(c: Context, squad: Squad, middle: Number) -> tuple[Number, Number]:
    """The lanes whose left and right children are not pure, as bits."""
    t, left_bits, right_bits = c.tiles, 0, 0
    for target in range(c.n_targets):
        tile = at(t.targets, target * squad.height)
        on_left = on_right = tile[0]
        for i in range(squad.height):
            left = t.indices[i] < middle
            on_left, on_right = where(left, tile[i], on_left), where(left, on_right, tile[i])
        left_mixed = right_mixed = middle < 0
        for i in range(squad.height):
            left = t.indices[i] < middle
            differs = tile[i] != where(left, on_left, on_right)
            left_mixed, right_mixed = left_mixed | (differs & left), right_mixed | (differs & ~left)
        left_bits, right_bits = left_bits | set_bits(left_mixed), right_bits | set_bits(right_mixed)
    return left_bits, right_bits


@cpu_step
def _queue(c: Context, nodes: Node, lanes: Number) -> None:
    lanes &= set_bits(may_split(c.limits, nodes.end - nodes.start, nodes.depth))
    queues, shelf = shelve(queue_for(nodes.end - nodes.start)), shelve(nodes)
    while lanes:
        lane = trailing_zeros(lanes)
        enqueue(c, queues[lane], from_shelf(shelf, lane))
        lanes &= lanes - 1


@cpu_step
def _hand_over(c: Context, nodes: Node, lanes: Number, places: Number, right: Number, children: Array) -> None:
    """Write children where the caller of `grow` expects those of its jobs."""
    shelf, job_places = shelve(nodes), shelve(places)
    while lanes:
        lane = trailing_zeros(lanes)
        store_node(at(children, 0), 2 * c.scratch.job_numbers[job_places[lane]] + right, from_shelf(shelf, lane))
        lanes &= lanes - 1


@cpu_step
def split_squad(c: Context, slots: Slots, queue: Number, children: Array) -> None:
    t = c.tiles
    places, n_jobs = dequeue(c, queue)
    nodes = load_node(c.scratch.waiting, places)
    squad = Squad(nodes, nodes.end - nodes.start, i64(largest(nodes.end - nodes.start)))
    weighing = weigh_squad(c, squad)
    split = search_squad(c, squad, weighing)
    decrease = impurity_decrease(c.limits.criterion, split.gain, weighing.scale, t.totals[0])
    splits = (split.gain >= 0) & (decrease >= c.source.min_decrease[nodes.tree])
    parting = _part(c, squad, where(splits, split.cut, MISSING))
    _move(c, t.rows, c.rows, squad.height)
    _move(c, t.weights, c.weights, squad.height)
    for target in range(c.n_targets):
        _move(c, at(t.targets, target * squad.height), at(c.targets, target * c.target_stride), squad.height)
    lanes = left_over = set_bits(splits & (lane_numbers() < n_jobs))
    node_shelf, split_shelf, parting_shelf = shelve(nodes), shelve(split), shelve(parting)
    while left_over:
        lane = trailing_zeros(left_over)
        record_split(
            slots, from_shelf(node_shelf, lane), from_shelf(split_shelf, lane), from_shelf(parting_shelf, lane)
        )
        left_over &= left_over - 1
    direction = c.source.directions[split.feature] if c.limits.monotonic else spread(i32(0))
    bound = bound_between(split, t.origins[weighing.sums.n_channels - 1], weighing.scale)
    mixed = _mixed_sides(c, squad, parting.middle)
    for right in (False, True):
        jobs = child(nodes, right, parting.middle, direction, bound, decrease)
        if len(children) > 0:
            _hand_over(c, jobs, lanes, places, right, children)
        else:
            _queue(c, jobs, lanes & mixed[int(right)])
