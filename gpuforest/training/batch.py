"""Grow a batch of trees: draw their rows, split their nodes, and write them down."""

from __future__ import annotations

import math
from functools import cache, cached_property

import numpy as np

from ..devices import Device, array_module, sum_by, to_host
from ..forest import Forest
from ..kernels.cpu.sample import draw_features
from ..kernels.rules.layout import UNCONSTRAINED, Array, Entries, Features, Sampling, Slots, Trees, Work
from ..kernels.rules.nodes import END, JOB_FIELDS, KEY, LOWER, START, TREE, UPPER
from . import categories
from .encoding import Coded
from .finish import finish
from .plan import Plan, tree_keys
from .pruning import clip_to_constraints, grow_best_first, prune_costly

_WEIGHT_STEP = 2.0**-16  # a draw weighs 1 on average


def put_sampling(sampling: Sampling, device: Device) -> Sampling:
    return Sampling(*sampling[:2], *map(device.put, sampling[2:]))


@cache
def _next_prime(n: int) -> int:
    return next(p for p in range(max(n, 2), 2 * n + 2) if all(p % d for d in range(2, math.isqrt(p) + 1)))


def root_jobs(keys: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    jobs = np.zeros((len(keys), JOB_FIELDS), np.int64)
    jobs[:, TREE], jobs[:, START], jobs[:, END], jobs[:, KEY] = (
        np.arange(len(keys)),
        bounds[:-1],
        bounds[1:],
        keys.view(np.int64),
    )
    jobs[:, LOWER], jobs[:, UPPER] = (-UNCONSTRAINED).view(np.int64), UNCONSTRAINED.view(np.int64)
    return jobs


def _sum_weights(groups: Array, n_groups: int, weights: Array) -> Array:
    """Each group's weight. It is summed in whole steps, which is exact in any order."""
    xp = array_module(weights)
    steps = xp.maximum(xp.rint(weights.astype(np.float64) / _WEIGHT_STEP), 1)
    return sum_by(groups, n_groups, steps) * _WEIGHT_STEP


class Grower:
    """A plan and its codes, on a device. Threads may share it."""

    def __init__(self, plan: Plan, coded: Coded, device: Device) -> None:
        self.plan, self.coded, self.device = plan, coded, device
        self.targets, self.sampling = device.put(plan.targets), put_sampling(plan.sampling, device)
        self.features = Features(*coded.encoding[:3], device.put(plan.category_starts), device.put(plan.directions))

    def trees_at_once(self, n_trees: int) -> int:
        return self.device.trees_at_once(n_trees, self.plan.entries_per_tree, self.targets, self.plan.limits)

    def grow(self, numbers: range) -> Forest:
        """The trees with these numbers."""
        plan, device = self.plan, self.device
        work, roots = self.open(numbers)
        self.grow_nodes(work, roots)
        forest = finish(work, plan, device)
        if plan.ccp_cost > 0:
            prune_costly(work, forest, plan, device)
            forest = finish(work, plan, device)
        return clip_to_constraints(forest, plan).on(device) if plan.limits.monotonic else forest

    def grow_nodes(self, work: Work, roots: np.ndarray) -> None:
        if self.plan.max_leaves is None:
            self.device.grow(work, self.coded.columns, roots)
        else:
            grow_best_first(work, self.coded.columns, roots, self.plan.max_leaves, self.device)

    def open(self, numbers: range) -> tuple[Work, np.ndarray]:
        """Trees that are only roots, and the jobs of those."""
        plan, device, xp = self.plan, self.device, self.device.xp
        host_keys = tree_keys(plan.seed, numbers)
        keys = device.put(host_keys)
        entries, host_bounds = device.draw(self.sampling, keys, self.targets)
        bounds, n_entries = device.put(host_bounds), int(host_bounds[-1])
        weights, ranks = np.full(len(keys), plan.total_weight), xp.empty((len(keys), 0), np.uint16)
        # The trees of a weighted bootstrap differ in weight, which only these two limits read.
        is_uneven = plan.sampling.n_draws and not plan.limits.whole_weights
        needs_weights = is_uneven and (plan.min_weight_fraction or plan.min_decrease)
        if plan.balance_trees or needs_weights or plan.n_levels.any():
            tree = xp.searchsorted(bounds[1:], xp.arange(n_entries), side="right")
            if plan.balance_trees:
                self._balance(entries, tree, len(keys))
            if needs_weights:
                weights = to_host(_sum_weights(tree, len(keys), entries.weights[:n_entries]))
            if plan.n_levels.any():
                ranks = categories.rank_levels(plan, self.coded.codes, entries, tree, host_keys, self._target_ranges)
        least = (device.put(weights * share) for share in (plan.min_weight_fraction, plan.min_decrease))
        trees = Trees(keys, bounds, device.put(self._shuffle_features(host_keys)), ranks, *least)
        slots = Slots(xp.zeros(n_entries + 1, np.bool_), xp.empty((n_entries, 4), np.int32))
        slots.used[bounds] = True
        return Work(self.coded.codes, self.features, plan.limits, trees, entries, slots), root_jobs(
            host_keys, host_bounds
        )

    @cached_property
    def _target_ranges(self) -> categories.Ranges:
        return categories.target_ranges(self.targets)

    def _shuffle_features(self, keys: np.ndarray) -> np.ndarray:
        n_features, n_seen = len(self.plan.directions), self.plan.features_per_tree
        order, draws = (
            np.full((len(keys), _next_prime(n_seen)), -1, np.int32),
            np.empty((len(keys), n_features), np.uint64),
        )
        draw_features(keys, draws)
        draws.sort(axis=1)
        order[:, :n_seen] = draws[:, :n_seen]
        return order

    def _balance(self, entries: Entries, tree: Array, n_trees: int) -> None:
        """Give the classes of each tree's own sample equal weight."""
        xp, n_classes = self.device.xp, self.plan.n_classes
        weights, targets = entries.weights[: len(tree)], entries.targets[:, : len(tree)]
        balanced, starts = weights.astype(np.float64), np.cumsum([0, *n_classes])
        for output, count in enumerate(n_classes):
            labels = targets[0] if len(n_classes) == 1 else targets[starts[output] : starts[output + 1]].argmax(axis=0)
            groups = tree * count + labels.astype(np.int64)
            drawn = _sum_weights(groups, n_trees * count, weights).reshape(n_trees, count)
            shares = (drawn > 0).sum(axis=1)[:, None] * xp.maximum(drawn, _WEIGHT_STEP)
            balanced *= (self.plan.total_weight / shares).ravel()[groups]
        weights[...] = xp.clip(balanced, 2.0**-100, 2.0**100)
