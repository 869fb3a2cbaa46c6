"""Grow nodes depth-first."""

import numpy as np

from ..compiler import cpu_kernel, cpu_step
from ..rules.bins import TINY_ROWS
from ..rules.gain import TILE_ROWS, impurity_decrease
from ..rules.layout import Array, Number, Work
from ..rules.nodes import (
    Node,
    Split,
    bound_between,
    load_node,
    may_split,
    push_children,
    record_split,
    store_children,
    store_node,
)
from ..rules.primitives import has_dtype
from .candidates import gather, gather_stride
from .context import Context, Scratch, open_context
from .histogram import search_histograms
from .partition import partition
from .simd import at
from .tiny import search_tiny
from .weigh import Weighing, weigh


@cpu_step
def _search(c: Context, node: Node, weighing: Weighing) -> tuple[Split, Number]:
    """The best split, and the slot of `gathered` that holds its codes, or -1."""
    few_cuts = c.limits.random_cuts and not has_dtype(c.targets, np.int32)  # many classes need sorted rows
    if weighing.n_rows <= (TILE_ROWS if few_cuts else TINY_ROWS):
        return search_tiny(c, node, weighing), -1
    return search_histograms(c, node, weighing)


@cpu_kernel
def grow(work: Work, columns: Array, scratch: Scratch, stride: int, jobs: Array, children: Array, stop: Array) -> None:
    """Grow each job's whole subtree, until another thread sets stop[0].

    If `children` has rows, job i is split only once, and its children go to rows 2i and 2i + 1.
    """
    for job in range(len(jobs)):
        node = load_node(at(jobs, 0), job)
        c = open_context(work, columns, scratch, stride, node.tree)
        store_node(c.scratch.stack, 0, node)
        top = int(may_split(c.limits, node.end - node.start, node.depth))
        while top > 0 and not stop[0]:
            top -= 1
            node = load_node(c.scratch.stack, top)
            weighing = weigh(c, node)
            if weighing.n_channels == 0:
                continue
            split, slot = _search(c, node, weighing)
            decrease = impurity_decrease(c.limits.criterion, split.gain, weighing.scale, c.scratch.totals[0])
            if split.gain < 0 or decrease < work.trees.min_decrease[node.tree]:
                continue
            if slot < 0:
                slot, c.scratch.picked[0] = 0, split.feature
                gather(c, node, 1)
            parting = partition(c, node, at(c.scratch.gathered, slot * gather_stride(weighing.n_rows)), split.cut)
            record_split(work.slots, node, split, parting)
            direction = c.source.directions[split.feature]
            bound = bound_between(split, c.scratch.origins[weighing.n_channels - 1], weighing.scale)
            if len(children) > 0:
                store_children(at(children, 0), job, node, parting.middle, direction, bound, decrease)
            else:
                top = push_children(c.scratch.stack, top, c.limits, node, parting.middle, direction, bound)
