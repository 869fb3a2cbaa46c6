"""Grow large nodes depth-first, and small ones in squads."""

from ..compiler import cpu_kernel, cpu_step
from ..rules.gain import impurity_decrease
from ..rules.layout import Array, Number, Slots, Work
from ..rules.nodes import (
    Node,
    bound_between,
    load_node,
    may_split,
    push_children,
    record_split,
    store_children,
    store_node,
)
from .context import Context, open_context
from .gather import gather, gather_stride
from .histogram import search_histograms
from .partition import partition
from .reference import refer
from .scratch import Room
from .simd import at
from .squads.queues import enqueue, queue_for, ready_queue
from .squads.split import split_squad
from .weigh import weigh


@cpu_step
def _split_large(c: Context, slots: Slots, node: Node, top: Number, job: Number, children: Array) -> Number:
    """Returns the new height of the stack."""
    weighing = weigh(c, node)
    if weighing.n_channels == 0:
        return top
    split, slot = search_histograms(c, node, weighing)
    decrease = impurity_decrease(c.limits.criterion, split.gain, weighing.scale, c.scratch.totals[0])
    if split.gain < 0 or decrease < c.source.min_decrease[node.tree]:
        return top
    if slot < 0:
        slot, c.scratch.picked[0] = 0, split.feature
        gather(c, node, 1)
    parting = partition(c, node, at(c.scratch.gathered, slot * gather_stride(weighing.n_rows)), split.cut)
    record_split(slots, node, split, parting)
    direction = c.source.directions[split.feature]
    bound = bound_between(split, c.scratch.origins[weighing.n_channels - 1], weighing.scale)
    if len(children) == 0:
        return push_children(c.scratch.stack, top, c.limits, node, parting.middle, direction, bound)
    store_children(at(children, 0), job, node, parting.middle, direction, bound, decrease)
    return top


@cpu_kernel
def grow(work: Work, columns: Array, room: Room, jobs: Array, children: Array, stop: Array) -> None:
    """Grow each job's whole subtree, until another thread sets stop[0].

    If `children` has rows, job i is split only once, and its children go to rows 2i and 2i + 1.
    """
    c, job, top = refer(open_context(work, columns, room)), -1, 0
    while not stop[0]:
        only_small_left = top == 0 and job + 1 == len(jobs)
        queue = ready_queue(c, only_small_left)
        if queue >= 0:
            split_squad(c, work.slots, queue, children)
        elif only_small_left:
            return
        elif top == 0:
            job += 1
            node = load_node(at(jobs, 0), job)
            store_node(c.scratch.stack, 0, node)
            top += may_split(c.limits, node.end - node.start, node.depth)
        else:
            top -= 1
            node = load_node(c.scratch.stack, top)
            if node.end - node.start <= room.squad_rows:
                c.scratch.job_numbers[enqueue(c, queue_for(node.end - node.start), node)] = job
            else:
                top = _split_large(c, work.slots, node, top, job, children)
