"""Let a forest's trees vote on rows, a chunk at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .devices import Device, array_module, like
from .forest import Forest
from .kernels.rules.layout import Array, Sampling
from .kernels.rules.random import BLOCK_ROWS
from .tables import Table
from .training.batch import put_sampling
from .training.encoding import Coded, decode, refuse_infinity
from .training.plan import tree_keys

_INLINE_VISITS = 20_000  # so few pairs of row and tree are done before a thread would start
_RESULT_CELLS = 1 << 25


class Draws(NamedTuple):
    """How the trees of one call to `fit` drew their rows. Bootstrap masks are recomputed from this."""

    seed: int
    numbers: range
    sampling: Sampling


def map_chunks(function: Callable[[Array], Array], table: Table, n_trees: int, width: int, device: Device) -> Array:
    """Stack `function` of each chunk, where the table is. It makes `width` numbers for each row."""

    def run(chunk: Array) -> Array:
        chunk = device.put(chunk)
        refuse_infinity(chunk, table.schema)
        return like(function(chunk), table.on_device)

    if table.n_rows * n_trees <= _INLINE_VISITS:
        return run(next(table.chunks(table.n_rows)))
    most = max(min(4 * device.chunk_cells // len(table.schema.columns), _RESULT_CELLS // width), 1)
    n_chunks = math.ceil(table.n_rows / most / device.n_workers) * device.n_workers
    results, start = None, 0
    for part in device.map(run, table.chunks(math.ceil(table.n_rows / n_chunks))):
        if results is None:
            results = array_module(part).empty((table.n_rows, *part.shape[1:]), part.dtype)
        results[start : start + len(part)] = part
        start += len(part)
    return results


def mean_votes(forest: Forest, X: Array, device: Device) -> Array:
    """The mean of the trees' values, (n_rows, n_columns)."""
    sums = device.xp.zeros((len(X), forest.values.shape[1]))
    device.vote(forest.on(device).voters, X, device.xp.empty((0, 0), np.int32), sums)
    sums /= forest.n_trees
    return sums


def find_leaves(forest: Forest, X: Array, device: Device) -> Array:
    return device.find_leaves(forest.on(device).voters, X)


def tree_values(forest: Forest, X: Array, device: Device, values: Array) -> Array:
    """Each tree's answer, (n_rows, n_trees, ...), from what each row of the forest's values stands for.

    A leaf of one class answers with that class.
    """
    xp, forest = device.xp, forest.on(device)
    links = forest.link[forest.node_starts[:-1] + find_leaves(forest, X, device)]
    if len(values) == 0:
        return ~links[..., None]
    answers = values[xp.where(links < 0, 0, forest.value_starts[:-1] + links)]
    return xp.where(links[..., None] < 0, ~links[..., None], answers)


def draw_counter(draws: Sequence[Draws], device: Device) -> Callable[[int, int], Array]:
    """A function of (start, n_rows) that counts each tree's draws of those rows; see `Device.count_draws`."""
    groups = [(put_sampling(d.sampling, device), device.put(tree_keys(d.seed, d.numbers))) for d in draws]

    def count(start: int, n_rows: int) -> Array:
        counts = [device.count_draws(sampling, keys, start, n_rows) for sampling, keys in groups]
        return counts[0] if len(counts) == 1 else device.xp.concatenate(counts)

    return count


def _block_ranges(n_rows: int, width: int, device: Device) -> Iterator[slice]:
    most = min(4 * device.chunk_cells // width, math.ceil(n_rows / device.n_workers))
    size = max(most // BLOCK_ROWS, 1) * BLOCK_ROWS
    return (slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size))


def out_of_bag_votes(forest: Forest, coded: Coded, draws: Sequence[Draws], device: Device) -> Array:
    """For each training row, the mean value of the trees that did not draw it; NaN if all did."""
    xp, count, (n_rows, n_features) = device.xp, draw_counter(draws, device), coded.codes.shape
    means, voters = xp.zeros((n_rows, forest.values.shape[1])), forest.on(device).voters

    def vote(rows: slice) -> None:
        drawn = count(rows.start, rows.stop - rows.start)
        device.vote(voters, decode(coded.encoding, coded.codes[rows]), drawn, means[rows])
        n_votes = (drawn == 0).sum(axis=0)[:, None]
        means[rows] /= xp.where(n_votes > 0, n_votes, np.nan)

    for _ in device.map(vote, _block_ranges(n_rows, 2 * n_features + forest.n_trees // 2, device)):
        pass
    return means
