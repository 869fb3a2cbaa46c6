"""Turn a grown batch into a forest, on its device."""

from __future__ import annotations

import numpy as np

from ..devices import Device
from ..forest import Forest
from ..kernels.rules.finish import LeafWork
from ..kernels.rules.layout import LEAF, Array, Leaves, Nodes, Work
from .plan import Plan


def _write_nodes(work: Work, bounds: Array, device: Device) -> tuple[Nodes, Array]:
    """The nodes, without the leaves' links, and the first leaf of each tree."""
    xp, n_nodes = device.xp, 2 * (len(bounds) - 1) - len(work.trees.keys)
    leaf_at = xp.empty(len(work.slots.used), np.int32)
    leaf_at[bounds] = xp.arange(len(bounds), dtype=np.int32)
    nodes = Nodes(
        xp.full(n_nodes, LEAF, np.int32), xp.zeros(n_nodes), xp.zeros(n_nodes, np.bool_), xp.empty(n_nodes, np.int32)
    )
    device.write_splits(work, bounds, leaf_at, nodes)
    return nodes, leaf_at[work.trees.bounds].astype(np.int64)


def _describe_leaves(work: Work, bounds: Array, plan: Plan, device: Device) -> tuple[LeafWork, Array]:
    """The leaves with their values, and how many rows of values lie before each leaf."""
    xp, n_leaves = device.xp, len(bounds) - 1
    deviation = xp.empty(0 if plan.n_classes else n_leaves, np.float32)
    leaves = Leaves(xp.empty(n_leaves, np.int32), xp.empty(n_leaves, np.float32), deviation)
    rows, n_values = xp.arange(n_leaves + 1, dtype=np.int32), n_leaves
    job = LeafWork(work.entries, bounds, rows[:-1].copy(), leaves, xp.empty((0, 0)), plan.target_scale)
    if len(plan.n_classes) == 1 and not plan.limits.monotonic:  # constraints may move any leaf's value
        device.mark_pure_leaves(job)
        mixed = job.links >= 0
        rows[1:] = xp.cumsum(mixed, dtype=np.int32)
        job, n_values = job._replace(links=xp.where(mixed, rows[:-1], job.links)), int(rows[-1])
    job = job._replace(values=xp.zeros((n_values, int(plan.limits.n_channels))))
    device.describe_leaves(job)
    return job, rows


def finish(work: Work, plan: Plan, device: Device) -> Forest:
    xp, n_trees = device.xp, len(work.trees.keys)
    bounds = xp.flatnonzero(work.slots.used)
    nodes, leaf_starts = _write_nodes(work, bounds, device)
    job, rows = _describe_leaves(work, bounds, plan, device)
    links, values, value_starts = job.links, job.values, rows[leaf_starts].astype(np.int64)
    if n_trees > 1:  # count each tree's rows of values from its own first
        steps = xp.zeros(len(links), np.int32)
        steps[leaf_starts[1:-1]] = xp.diff(value_starts)[:-1]
        links = xp.where(links < 0, links, links - xp.cumsum(steps, dtype=np.int32))
    nodes.link[xp.flatnonzero(nodes.feature == LEAF)] = links
    if values.shape[1] < sum(plan.n_classes):  # one channel stood for two classes
        values = xp.concatenate([1.0 - values, values], axis=1)
    node_starts = 2 * leaf_starts - xp.arange(n_trees + 1)
    return Forest(
        *nodes, *job.leaves, values, work.trees.ranks, node_starts, value_starts, work.features.category_starts
    )
