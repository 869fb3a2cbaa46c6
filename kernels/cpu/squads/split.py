"""Split a squad's nodes: search, move their rows, and queue their children."""

from ...compiler import cpu_step
from ...rules.gain import impurity_decrease
from ...rules.layout import MISSING, Array, Number, Slots
from ...rules.nodes import Node, Parting, Split, bound_between, child, load_node, may_split, record_split, store_node
from ...rules.primitives import i32, i64, where
from ..context import Context
from ..lanes import from_shelf, shelve
from ..simd import at, lane_numbers, largest, set_bits, spread, trailing_zeros
from .partition import mixed_sides, partition_squad
from .queues import dequeue, enqueue, queue_for
from .search import search_squad
from .weigh import Squad, weigh_squad


@cpu_step
def _record(slots: Slots, nodes: Node, splits: Split, partings: Parting, lanes: Number) -> None:
    """The tuples are shelved, and `lanes` has a bit for each lane."""
    while lanes:
        lane = trailing_zeros(lanes)
        record_split(slots, from_shelf(nodes, lane), from_shelf(splits, lane), from_shelf(partings, lane))
        lanes &= lanes - 1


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
    parting = partition_squad(c, squad, where(splits, split.cut, MISSING))
    lanes = set_bits(splits & (lane_numbers() < n_jobs))
    _record(slots, shelve(nodes), shelve(split), shelve(parting), lanes)
    direction = c.source.directions[split.feature] if c.limits.monotonic else spread(i32(0))
    bound = bound_between(split, t.origins[weighing.sums.n_channels - 1], weighing.scale)
    mixed = mixed_sides(c, squad, parting.middle)
    for right in (False, True):
        jobs = child(nodes, right, parting.middle, direction, bound, decrease)
        if len(children) > 0:
            _hand_over(c, jobs, lanes, places, right, children)
        else:
            _queue(c, jobs, lanes & mixed[int(right)])
