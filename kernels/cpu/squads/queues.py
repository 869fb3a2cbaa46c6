"""Small nodes wait here, by size, until there are enough for a squad."""

from ...compiler import cpu_step
from ...rules.bins import TINY_ROWS
from ...rules.layout import Number
from ...rules.nodes import Node, store_node
from ...rules.primitives import LANES, f32, i32, i64, reinterpret, where
from ..context import Context
from ..scratch import QUEUE_JOBS
from ..simd import lane_numbers, load, set_bits, spread, trailing_zeros


@cpu_step
def queue_for(n_rows: Number) -> Number:
    """Sizes up to 8 have a queue each, and then four share each doubling: a float's leading bits say which."""
    return where(n_rows <= 4, n_rows - 2, (reinterpret(f32(n_rows - 1)) >> 21) - (4 * 129 - 3))


@cpu_step
def enqueue(c: Context, queue: Number, node: Node) -> Number:
    """Returns the node's place among all waiting jobs."""
    place = queue * QUEUE_JOBS + c.scratch.n_waiting[queue]
    store_node(c.scratch.waiting, place, node)
    c.scratch.n_waiting[queue] += 1
    return place


@cpu_step
def ready_queue(c: Context, hurry: Number) -> Number:
    """The full queue of the smallest nodes; else in a hurry the queue of the largest; else -1.

    So no queue overflows: the children of a squad join ones that are not full, or at most replace it in its own.
    """
    lower, upper = load(c.scratch.n_waiting, 0), load(c.scratch.n_waiting, LANES)
    full = set_bits(lower >= LANES) | (set_bits(upper >= LANES) << LANES)
    if full:
        return trailing_zeros(full)
    queue = 2 * LANES - 1 if hurry else -1
    while queue >= 0 and c.scratch.n_waiting[queue] == 0:
        queue -= 1
    return queue


@cpu_step
def dequeue(c: Context, queue: Number) -> tuple[Number, Number]:
    """The places of a squad's jobs, and their number. Smaller nodes fill it up, then copies of its last."""
    lowest = where(queue > queue_for(TINY_ROWS), queue_for(TINY_ROWS) + 1, 0)  # tiny nodes follow other rules
    places, n_jobs = spread(i32(0)), 0
    while n_jobs < LANES and queue >= lowest:
        n_taken = min(i64(c.scratch.n_waiting[queue]), LANES - n_jobs)
        c.scratch.n_waiting[queue] -= n_taken
        taken = min(lane_numbers() - n_jobs, n_taken - 1) + (queue * QUEUE_JOBS + c.scratch.n_waiting[queue])
        places = where((lane_numbers() >= n_jobs) & (n_taken > 0), taken, places)
        n_jobs, queue = n_jobs + n_taken, queue - 1
    return places, n_jobs
