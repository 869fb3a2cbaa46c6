"""What a fit will take, and the refusal of one that cannot fit.

A refusal rests on lower bounds, so it never stops a job that would fit. Its advice rests on upper bounds.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ..devices import Device, array_module, to_host
from ..devices.cpu import host_free_bytes
from ..kernels.rules.random import BLOCK_ROWS, derive
from .encoding import Encoding, borders_of
from .plan import Plan
from .sketch import Sketch
from .targets import Targets

_NODE_BYTES, _LEAF_BYTES = 17, 8  # the fields of Forest
_MARGIN = 0.8  # advice leaves some room, as free memory changes
_SAMPLED_TARGETS = 1 << 16
_SMALL_BYTES = 1 << 24  # less is not worth a look at the free memory


def in_words(n_bytes: float) -> str:
    return f"{n_bytes / 1e9:,.1f} GB" if n_bytes >= 1e9 else f"{n_bytes / 1e6:,.1f} MB"


def check_room(what: str, needed: float, cure: str) -> None:
    """Refuse arrays that the host has no room for. NumPy would grant them, and the process be killed filling them."""
    if needed > _SMALL_BYTES and needed > (room := host_free_bytes()):
        raise MemoryError(
            f"{what} would take about {in_words(needed)} of memory, and {in_words(room)} are free. {cure}"
        )


def check_tree_count(n_trees: int) -> None:
    """Refuse more trees than would fit if each were a single leaf."""
    check_room(
        f"Even as single leaves, {n_trees:,} trees", int(n_trees) * (_NODE_BYTES + _LEAF_BYTES), "Lower n_estimators."
    )


def check_classes(targets: Targets, out_of_bag: bool) -> None:
    """Refuse, before any tree grows, the arrays that have a cell for each row and class."""
    (n_outputs, n_rows), counts = targets.columns.shape, [len(known) for known in targets.classes]
    cells, doubt = f"{n_rows:,} rows by {sum(counts):,} classes", "If y holds numbers to predict, use a regressor."
    if counts and out_of_bag:
        reshaped = n_rows * max(counts) * n_outputs if n_outputs > 1 else 0
        needed = 8 * (n_rows * sum(counts) + max(2 * min(n_rows, BLOCK_ROWS) * sum(counts), reshaped))
        check_room(f"The out-of-bag votes for {cells}", needed, f"Set oob_score=False. {doubt}")
    if len(counts) > 1:
        check_room(f"Targets of {cells}", 6 * n_rows * sum(counts), f"Fit a forest for each output. {doubt}")


def entry_bytes(plan: Plan) -> int:
    """What a growing tree needs at least for each of its rows: the entry, its mark and its addend."""
    return 17 + len(plan.targets) * plan.targets.itemsize


def leaf_bytes(plan: Plan) -> int:
    """What a leaf with values adds to the model, with its split."""
    values = 8 * sum(plan.n_classes) or 8 * len(plan.targets) + 4
    return 2 * _NODE_BYTES + _LEAF_BYTES + values


def working_bytes(plan: Plan) -> int:
    """What a growing tree needs at most for each of its rows, apart from its part of the model."""
    return 2 * entry_bytes(plan) + 48


def _most_leaves(plan: Plan) -> int:
    limits = plan.limits
    leaves = min(plan.entries_per_tree // int(limits.min_leaf), 2 ** min(int(limits.max_depth), 31))
    return max(min(leaves, plan.max_leaves or leaves), 1)


def surely_fits(plan: Plan, n_trees: int, room: int) -> bool:
    return plan.entries_per_tree * working_bytes(plan) + n_trees * _most_leaves(plan) * leaf_bytes(plan) <= room


def affordable_threads(plan: Plan, n_threads: int, room: int) -> int:
    """How many trees may grow at once in half of `room`."""
    return max(min(room // (2 * plan.entries_per_tree * working_bytes(plan)), n_threads), 1)


def expected_entries(plan: Plan) -> float:
    """The distinct rows of a tree."""
    n_rows, n_draws, _, odds, weights = plan.sampling
    if not n_draws:
        return int(np.count_nonzero(weights)) if len(weights) else n_rows
    if not len(odds):
        return -n_rows * math.expm1(-n_draws / n_rows)
    pieces = (np.diff(odds[start : start + 2**20 + 1]) for start in range(0, n_rows, 2**20))
    return -sum(float(np.expm1(piece * (-n_draws / odds[-1])).sum()) for piece in pieces)


def _two_digits(number: float, rounding: Callable[[float], int] = math.floor) -> int:
    unit = 10 ** max(len(str(int(number))) - 2, 0)
    return rounding(number / unit) * unit


def refusal(plan: Plan, n_trees: int, what: str, needed: float, room: int) -> MemoryError:
    """Names the settings with which even the largest trees that they allow would fit."""
    budget, cures = _MARGIN * room, []
    leaves_per_row = 1 / int(plan.limits.min_leaf)
    if (n_draws := budget / (working_bytes(plan) + n_trees * leaves_per_row * leaf_bytes(plan))) >= 2:
        cures.append(f"max_samples={_two_digits(n_draws)}" + ("" if plan.sampling.n_draws else " with bootstrap=True"))
    n_entries = expected_entries(plan)
    if (n_leaves := (budget - n_entries * working_bytes(plan)) / (n_trees * leaf_bytes(plan))) >= 2:
        cures.append(f"min_samples_leaf={_two_digits(n_entries / n_leaves, math.ceil)}")
    cure = f"It would fit with {' or '.join(cures)}." if cures else "Lower n_estimators."
    return MemoryError(f"{what} would take about {in_words(needed)} of memory, and {in_words(room)} are free. {cure}")


def check_one_tree(plan: Plan, n_trees: int, room: int) -> None:
    if not surely_fits(plan, 0, room) and (needed := expected_entries(plan) * entry_bytes(plan)) > room:
        raise refusal(plan, n_trees, "Growing one tree", needed, room)


def _chance_of_twins(rows: np.ndarray) -> float:
    """An upper bound on the chance that two rows of a table are equal, from a random sample of them."""
    _, counts = np.unique(np.ascontiguousarray(rows).view(f"V{rows.shape[1] * rows.itemsize}"), return_counts=True)
    return (2 * float((counts * (counts - 1)).sum()) + 12) / max(len(rows) * (len(rows) - 1), 1)


def _grows_fully(plan: Plan) -> bool:
    """Whether a node is a leaf only if all its rows have one target, or the same codes."""
    limits = plan.limits
    is_pruned = plan.max_leaves or plan.min_weight_fraction or plan.min_decrease or plan.ccp_cost or limits.monotonic
    sees_all = plan.features_per_tree == len(plan.directions)
    return sees_all and not is_pruned and limits.min_split == 2 and limits.max_depth >= plan.sampling.n_rows


def tree_bytes(plan: Plan) -> float:
    """A high estimate of a finished tree's size. Pure leaves of classes keep no values, and take in several rows."""
    n_entries = expected_entries(plan)
    if len(plan.n_classes) == 1 and _grows_fully(plan):
        return n_entries * (1 - 1 / max(plan.n_classes[0], 2)) * (2 * _NODE_BYTES + _LEAF_BYTES)
    return min(_most_leaves(plan), n_entries) * leaf_bytes(plan)


def _sampled_targets(plan: Plan) -> np.ndarray:
    draws = derive(np.uint64(3), np.arange(_SAMPLED_TARGETS, dtype=np.uint64))
    rows = np.unique(draws % np.uint64(plan.sampling.n_rows)).astype(np.int64)
    rows = rows if plan.used is None else rows[plan.used[rows]]
    return to_host(plan.targets[:, array_module(plan.targets).asarray(rows)]).T


def check_model(plan: Plan, n_trees: int, sketch: Sketch, encoding: Encoding, device: Device, room: int) -> None:
    """Refuse a regression forest that must outgrow `room`. The size of any other shows only in its first trees.

    Two rows share a leaf only if they are twins in X or in y, and the sketch's sample tells how rare that is.
    """
    if plan.n_classes or surely_fits(plan, n_trees, room) or not _grows_fully(plan):
        return
    sample = device.xp.concatenate(sketch.samples, axis=1).T
    codes = to_host(device.encode(sample, borders_of(encoding, sample.dtype), encoding.starts))
    twins = _chance_of_twins(codes) + _chance_of_twins(_sampled_targets(plan))
    n_entries = expected_entries(plan)
    if (needed := n_trees * n_entries / (1 + n_entries * twins) * leaf_bytes(plan)) * _MARGIN > room:
        raise refusal(plan, n_trees, f"{n_trees:,} trees", needed, room)
