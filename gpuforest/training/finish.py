"""Turn a grown batch into a forest, on its device."""

from __future__ import annotations

import numpy as np

from ..devices import Device, to_host
from ..forest import Forest
from ..kernels.rules.finish import LeafWork
from ..kernels.rules.layout import Array, Leaves, Nodes, Work
from .plan import Plan


def _describe_leaves(work: Work, bounds: Array, plan: Plan, device: Device) -> LeafWork:
    xp, n_leaves = device.xp, len(bounds) - 1
    deviation = xp.empty(0 if plan.n_classes else n_leaves, np.float32)
    leaves = Leaves(xp.empty(n_leaves, np.int32), xp.empty(n_leaves, np.float32), deviation)
    has_pure = len(plan.n_classes) == 1 and not plan.limits.monotonic  # constraints may move any leaf's value
    rows = (xp.zeros if has_pure else xp.arange)(n_leaves + 1, dtype=np.int32)
    job = LeafWork(
        work.entries, bounds, xp.zeros(n_leaves, np.int32), rows, leaves, xp.empty((0, 0)), plan.target_scale
    )
    if has_pure:
        device.mark_pure_leaves(job)
        job = job._replace(value_rows=xp.cumsum(rows, dtype=np.int32))
    job = job._replace(values=xp.zeros((int(job.value_rows[-1]), sum(plan.n_classes) or len(plan.targets))))
    device.describe_leaves(job)
    return job


def finish(work: Work, plan: Plan, device: Device) -> Forest:
    xp, n_trees = device.xp, len(work.trees.keys)
    bounds, leaf_at = device.find_leaf_bounds(work.slots.used)
    job, n_nodes = _describe_leaves(work, bounds, plan, device), 2 * (len(bounds) - 1) - n_trees
    nodes = Nodes(*(xp.empty(n_nodes, dtype) for dtype in (np.int32, np.float64, np.bool_, np.int32)))
    device.write_nodes(work, job, leaf_at, nodes)
    leaf_starts = to_host(leaf_at[work.trees.bounds]).astype(np.int64)
    node_starts = 2 * leaf_starts - np.arange(n_trees + 1)
    value_starts = to_host(job.value_rows[device.put(leaf_starts)]).astype(np.int64)
    starts = device.put(node_starts), device.put(value_starts)
    return Forest(*nodes, *job.leaves, job.values, work.trees.ranks, *starts, work.features.category_starts)
