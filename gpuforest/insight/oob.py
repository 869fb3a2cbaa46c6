"""Permutation importance and the error curve, both measured on the rows that each tree did not draw."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from sklearn.utils import Bunch

from ..devices import Device, to_host
from ..forest import Forest
from ..kernels.cpu import oob as cpu
from ..kernels.rules.layout import Array, Sampling
from ..kernels.rules.oob import Tally, Trial, Truth
from ..kernels.rules.random import BLOCK_ROWS, derive
from ..tables import Table
from ..training.plan import tree_keys
from ..training.targets import Targets
from ..voting import Draws, block_ranges, draw_counter, stack
from .gpu import launch

_MOST_CELLS = 1 << 28  # of the table, held at once for permuting
_BATCH_ROWS = {"cpu": 1 << 18, "cuda": 1 << 25}  # summed over a batch's trees
_GPU_THREADS = 1 << 18
_LEAST_CLASS_RATE = 0.05  # how often a class is out of bag, relative to the class that is most often


class Training(NamedTuple):
    """A forest, with the data that it is known to come from."""

    forest: Forest
    draws: list[Draws]
    table: Table
    targets: Targets  # on the host


def _truth(targets: Targets, weights: np.ndarray, error_weights: np.ndarray) -> Truth:
    """On the host. Units are such that the losses of all rows fit an int64."""
    columns, units = targets.columns.T, weights / weights.max() * min(2.0**62 / len(weights), 2.0**52)
    if not targets.classes:
        return Truth(np.ascontiguousarray(columns), np.empty(0, np.int64), error_weights, units)
    starts = np.cumsum([0, *map(len, targets.classes)], dtype=np.int64)
    return Truth(np.ascontiguousarray(columns + starts[:-1], np.float64), starts, error_weights, units)


def _spans(targets: Targets, forest: Forest) -> np.ndarray:
    """For each output, a positive bound on a regression tree's error."""
    if targets.classes:
        return np.ones(len(targets.classes))
    highest = np.maximum(targets.columns.max(axis=1), to_host(forest.values.max(axis=0)))
    lowest = np.minimum(targets.columns.min(axis=1), to_host(forest.values.min(axis=0)))
    return np.where(highest > lowest, highest - lowest, 1.0)


def _score_truth(targets: Targets, weights: np.ndarray, forest: Forest) -> tuple[Truth, float]:
    """The truth, and the factor that turns a mean loss into lost accuracy, or lost R² averaged over outputs."""
    spans = _spans(targets, forest)
    if targets.classes:
        return _truth(targets, weights, spans), 1.0
    scaled = targets.columns / spans[:, None]
    deviations = scaled - np.average(scaled, axis=1, weights=weights)[:, None]
    variances = np.average(deviations**2, axis=1, weights=weights)
    importance = np.divide(1, len(spans) * variances, np.zeros(len(spans)), where=variances > 1e-30)
    return _truth(targets, weights, np.sqrt(importance / (importance.sum() or 1)) / spans), importance.sum()


def _pick_rows(table: Table, weights: np.ndarray) -> np.ndarray:
    """The rows that count; of a very large table, an even sample of them."""
    rows, most = np.flatnonzero(weights), max(_MOST_CELLS // len(table.schema.columns), BLOCK_ROWS)
    if len(rows) <= most:
        return rows
    return rows[derive(np.uint64(3), rows.astype(np.uint64)) < np.uint64(most * 2**64 // len(rows))]


def _read_rows(table: Table, rows: np.ndarray, device: Device) -> Array:
    size = max(device.chunk_cells // len(table.schema.columns), 1)

    def parts() -> Iterator[Array]:
        for start, chunk in zip(range(0, table.n_rows, size), table.chunks(size), strict=True):
            first, end = np.searchsorted(rows, [start, start + size])
            chunk = device.put(chunk)
            yield chunk if end - first == len(chunk) else chunk[device.put(rows[first:end] - start)]

    return stack(parts(), len(rows))


def _batches(data: Training, device: Device) -> Iterator[Draws]:
    most = min(_BATCH_ROWS[device.name] // data.table.n_rows, data.forest.n_trees // (2 * device.n_workers))
    size = max(most, 1)
    for draws in data.draws:
        for first in range(0, len(draws.numbers), size):
            yield draws._replace(numbers=draws.numbers[first : first + size])


def _permute(forest: Forest, truth: Truth, trial: Trial, X: Array, device: Device) -> Array:
    """The rise in each tree's loss for each feature."""
    xp, n_features = device.xp, X.shape[1]
    voters, n_words = forest.on(device).voters, math.ceil(n_features / 64)
    rises = xp.zeros((len(trial.keys), n_features), np.int64)
    if device.name == "cpu":
        scratch = cpu.make_scratch(n_features, int(np.diff(voters.node_starts).max()), n_words)
        cpu.permute(voters, truth, trial, X, scratch, rises)
    elif len(trial.rows):
        seen = xp.empty((max(min(len(trial.rows), _GPU_THREADS // n_words), 1), n_words), np.int64)
        launch(device, "permute", len(seen), voters, truth, trial, X, seen, rises)
    return rises


def _check_classes(targets: Targets, sampling: Sampling) -> None:
    """A saved model may have drawn its heavy rows in nearly every tree. The other rows say nothing of their class."""
    if len(sampling.odds) == 0:
        return
    rates = np.diff(sampling.odds) * (sampling.n_draws / sampling.odds[-1])
    for classes, column in zip(targets.classes, targets.columns[:, rates > 0], strict=False):
        counts = np.bincount(column)
        shares = np.bincount(column, np.exp(-rates[rates > 0]))[counts > 0] / counts[counts > 0]
        if shares.min() < _LEAST_CLASS_RATE * shares.max():
            raise ValueError(
                f"Rows of class {classes.tolist()[np.flatnonzero(counts)[shares.argmin()]]!r} are hardly ever out of "
                "bag in this model, which an earlier version of gpuforest fitted. Fit it again."
            )


def _row_weights(targets: Targets, is_used: np.ndarray) -> np.ndarray:
    """What each row counts for. `is_used` marks the rows that the fit gave weight; it is empty if all count."""
    weights = np.ones(targets.columns.shape[1]) if targets.weights is None else targets.weights
    weights = weights * is_used if len(is_used) else weights
    if not weights.any():
        raise ValueError("sample_weight must be above 0 for some row that the trees learned from.")
    return weights


def _make_trial(draws: Draws, rows: Array, seed: int, device: Device) -> Trial:
    """Its rows are numbered within `rows`."""
    xp, n_rows = device.xp, draws.sampling.n_rows
    left_out = draw_counter([draws], device)(0, n_rows) == 0
    places = xp.flatnonzero(left_out if len(rows) == n_rows else left_out[:, rows])
    starts = xp.arange(len(left_out) + 1) * len(rows)
    keys, bounds = device.put(tree_keys(seed, draws.numbers)), xp.searchsorted(places, starts)
    return Trial(draws.numbers.start, keys, bounds, (places if len(keys) == 1 else places % len(rows)).astype(np.int32))


def permutation_importance(data: Training, seed: int, device: Device) -> Bunch:
    """Rows that the fit gave no weight do not count, nor do trees without a row out of bag."""
    sampling = data.draws[-1].sampling
    _check_classes(data.targets, sampling)
    weights = _row_weights(data.targets, np.diff(sampling.odds) > 0)
    picked = _pick_rows(data.table, weights)
    X, rows = _read_rows(data.table, picked, device), device.put(picked)
    targets = Targets(data.targets.columns[:, picked], data.targets.classes)
    truth, factor = _score_truth(targets, weights[picked], data.forest)
    truth = Truth(*map(device.put, truth))
    whole_units = truth.units.astype(np.int64)

    def measure(draws: Draws) -> list[np.ndarray]:
        trial = _make_trial(draws, rows, seed, device)
        rises, bounds = to_host(_permute(data.forest, truth, trial, X, device)), to_host(trial.bounds).tolist()
        totals = (int(whole_units[trial.rows[start:end]].sum()) for start, end in itertools.pairwise(bounds))
        return [rise / total for rise, total in zip(rises, totals, strict=True) if total]

    columns = [column for by_tree in device.map(measure, _batches(data, device)) for column in by_tree]
    if not columns:
        raise ValueError(
            f"No row is ever out of bag (n_samples={len(rows):,}). Use more rows or a smaller max_samples."
        )
    importances = np.stack(columns, axis=1) * factor
    return Bunch(
        importances_mean=importances.mean(axis=1), importances_std=importances.std(axis=1), importances=importances
    )


def margins(importances: np.ndarray) -> np.ndarray:
    """Half the width of the 95% interval of each feature's mean importance, had there been endless trees."""
    return 1.96 * importances.std(axis=1) / math.sqrt(max(importances.shape[1] - 1, 1))


def _first_votes(left_out: np.ndarray, units: np.ndarray) -> np.ndarray:
    """For each tree, the units of the rows that it is the first to leave out. `left_out` is (n_trees, n_rows)."""
    totals = np.zeros(len(left_out), np.int64)
    np.add.at(totals, left_out.argmax(axis=0), (units + 0.5).astype(np.int64) * left_out.any(axis=0))
    return totals


def error_curve(data: Training, device: Device) -> np.ndarray:
    """The share of rows misclassified, or the mean squared error, after each tree."""
    forest, draws, table, targets = data
    xp, count, voters = device.xp, draw_counter(draws, device), forest.on(device).voters
    span = _spans(targets, forest).max()
    weights = _row_weights(targets, draws[-1].sampling.weights > 0)
    truth = _truth(targets, weights, np.full(len(targets.columns), len(targets.columns) ** -0.5 / span))
    is_even = weights.min() == weights.max()
    width = len(table.schema.columns) + forest.n_trees + forest.values.shape[1]
    runs = block_ranges(range(table.n_rows), min(4 * device.chunk_cells // width, table.n_rows // device.n_workers))

    def tally(item: tuple[range, Array]) -> np.ndarray:
        X, rows = xp.ascontiguousarray(device.put(item[1])), slice(item[0].start, item[0].stop)
        part = Truth(*map(device.put, truth._replace(targets=truth.targets[rows], units=truth.units[rows])))
        votes = Tally(
            xp.zeros((len(X), forest.values.shape[1])), xp.zeros(len(X), np.int64), xp.zeros(len(X), np.int64)
        )
        changes = xp.zeros((2, forest.n_trees), np.int64)
        drawn = count(rows.start, len(X))
        arguments = (voters, part, votes, X, drawn, changes)
        if device.name == "cpu":
            cpu.tally_votes(*arguments)
        else:
            launch(device, "tally_votes", len(X), *arguments)
        changes = to_host(changes)
        if not is_even:
            changes[1] = _first_votes(to_host(drawn == 0), truth.units[rows])
        return changes

    chunks = zip(runs, table.chunks(len(runs[0])), strict=True)
    losses, scored = np.cumsum(sum(device.map(tally, chunks)), axis=1)
    return losses / (truth.units[0] if is_even else 1) / np.where(scored > 0, scored, np.nan) * span * span
