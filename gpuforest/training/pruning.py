"""Limits on a tree as a whole. They are decided on the host, so both devices agree; a split goes with its slot."""

from __future__ import annotations

import numpy as np

from ..devices import Device
from ..forest import Forest
from ..kernels.cpu import trees
from ..kernels.rules.layout import Array, Work
from ..kernels.rules.nodes import DECREASE, END, START
from .plan import Plan

_UNTRIED, _NO_SPLIT = -1, -2


def grow_best_first(work: Work, columns: Array, roots: np.ndarray, max_leaves: int, device: Device) -> None:
    """Grow each tree's best `max_leaves - 1` splits. Each wave tries the children of those that are best so far."""
    jobs, first_child, wave = roots, np.full(len(roots), _UNTRIED), np.arange(len(roots))
    while len(wave):
        children = device.split(work, columns, jobs[wave])
        split = children[::2, END] > 0
        first_child[wave] = np.where(split, len(jobs) + 2 * np.arange(len(wave)), _NO_SPLIT)
        jobs, first_child = np.concatenate([jobs, children]), np.append(first_child, np.full(len(children), _UNTRIED))
        decreases = jobs[:, DECREASE].copy().view(np.float64)
        taken = trees.best_splits(first_child, decreases, len(roots), min(max_leaves - 1, len(jobs)))
        wave = (first_child[taken][:, None] + [0, 1]).ravel()
        wave = wave[first_child[wave] == _UNTRIED]
    work.slots.used[device.put(jobs[first_child[(first_child >= 0) & ~taken] + 1, START])] = False


def prune_costly(work: Work, forest: Forest, plan: Plan, device: Device) -> None:
    """Minimal cost-complexity pruning."""
    positions, start = [], 0
    for tree in forest:
        cost = plan.ccp_cost * tree.leaf_weight.sum(dtype=np.float64)
        removed = np.flatnonzero(trees.costly_splits(tree.nodes, tree.decreases(plan.limits.criterion), cost))
        rows = np.zeros(len(tree.link), np.int64)
        rows[tree.is_leaf] = tree.leaf_rows
        positions.append(start + np.cumsum(rows)[removed + tree.link[removed] - 1])
        start += int(rows.sum())
    work.slots.used[device.put(np.concatenate(positions))] = False


def clip_to_constraints(forest: Forest, plan: Plan) -> Forest:
    """Make monotonic constraints exact: splits obey them only as far as their rounded sums can tell."""
    for tree in forest:
        means = tree.node_values()[:, -1].copy()
        trees.clip_means(tree.nodes, plan.directions, means)
        tree.values[:, -1] = means[tree.is_leaf]
        if plan.n_classes == (2,):
            tree.values[:, 0] = 1.0 - tree.values[:, 1]
    return Forest(**forest.host.arrays())
