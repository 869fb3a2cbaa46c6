"""Let a forest's trees vote on rows, a chunk at a time."""

from __future__ import annotations

import collections
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .devices import Device, array_module, like, to_host
from .devices.base import copy_to
from .forest import Forest
from .kernels.rules.layout import Array, Sampling
from .kernels.rules.random import BLOCK_ROWS
from .tables import ArrayTable, Table
from .training.batch import put_sampling
from .training.encoding import Coded, decoder
from .training.placement import or_on_host, put_encoding, shrink_chunks
from .training.plan import tree_keys

_INLINE_VISITS = 50_000  # so few pairs of row and tree are not worth threads, or chunks
_RESULT_CELLS = 1 << 25
_FEWEST_ROWS = 32
_TRAVELLING_CHUNKS = 32  # in the room of one large chunk
_ROOM_FOR_TREES = 3  # they may take one part in so many of a GPU's free memory; their packed nodes come on top


class Draws(NamedTuple):
    """How the trees of one call to `fit` drew their rows. Bootstrap masks are recomputed from this."""

    seed: int
    numbers: range
    sampling: Sampling


def stack(parts: Iterable[Array], n_rows: int) -> Array:
    """Like `concatenate`, without holding all parts at once."""
    whole, start = None, 0
    for part in parts:
        if whole is None:
            whole = array_module(part).empty((n_rows, *part.shape[1:]), part.dtype)
        whole[start : start + len(part)] = part
        start += len(part)
    return whole


class _Answers:
    """An array that threads fill in any order. It is on the current GPU if `on_device`, and CuPy can hold it."""

    def __init__(self, n_rows: int, on_device: bool) -> None:
        self.n_rows, self.on_device, self.whole, self._lock = n_rows, on_device, None, threading.Lock()

    def write(self, start: int, part: Array) -> None:
        if len(part) == self.n_rows:
            self.whole = part
            return
        with self._lock:
            if self.whole is None:
                xp = array_module(like(part[:0], True)) if self.on_device else np
                self.whole = xp.empty((self.n_rows, *part.shape[1:]), part.dtype)
        copy_to(self.whole[start : start + len(part)], part)


def map_chunks(
    function: Callable[[Array, Device], Array],
    table: Table,
    forest: Forest,
    width: int,
    device: Device,
    n_jobs: int | None,
) -> Array:
    """Stack `function` of each chunk, where the table is. It makes `width` numbers for each row.

    A chunk for which a GPU has no room goes to `n_jobs` threads.
    """
    answers, n_features = _Answers(table.n_rows, table.on_device and device.name == "cuda"), len(table.schema.columns)

    def run(item: tuple[int, Array]) -> None:
        start, chunk = item

        def attempt(on: Device) -> Array:
            if on is device:
                return function(on.put(chunk), on)
            return map_chunks(function, ArrayTable(to_host(chunk), table.schema), forest, width, on, n_jobs)

        answers.write(start, or_on_host(attempt, device, n_jobs))

    shrink_chunks(device)
    if table.n_rows <= min(_INLINE_VISITS // forest.n_trees, device.chunk_cells // max(n_features, width)):
        run((0, next(table.chunks(table.n_rows))))
        return like(answers.whole, table.on_device)
    result_cells = _RESULT_CELLS if device.name == "cpu" else 4 * device.chunk_cells
    most = min(4 * device.chunk_cells // n_features, result_cells // width)
    travels = device.name == "cuda" and not table.on_device and _fits_whole(forest, device)
    if travels:  # small chunks, so that some are copied while others are at work
        most //= _TRAVELLING_CHUNKS
    n_chunks = math.ceil(table.n_rows / max(most, _FEWEST_ROWS) / device.n_workers) * device.n_workers
    size = math.ceil(table.n_rows / n_chunks)
    items = zip(range(0, table.n_rows, size), table.chunks(size), strict=True)
    if travels and n_chunks > 1:
        device.overlap(run, items)
    else:
        collections.deque(device.map(run, items), 0)
    return like(answers.whole, table.on_device)


def _fits_whole(forest: Forest, device: Device) -> bool:
    return device.name == "cpu" or forest.is_on(device) or forest.nbytes <= device.free_bytes() // _ROOM_FOR_TREES


def _parts(forest: Forest, device: Device) -> Iterator[tuple[slice, Forest]]:
    """Runs of trees in order, each of which the device can take. A forest that fits is one part, and stays there."""
    if _fits_whole(forest, device):
        yield slice(None), forest
        return
    first, n_nodes = 0, len(forest.link) * (device.free_bytes() // _ROOM_FOR_TREES) // forest.nbytes
    while first < forest.n_trees:
        end = max(int(np.searchsorted(forest.node_starts, forest.node_starts[first] + n_nodes, "right")) - 1, first + 1)
        yield slice(first, end), forest.part(first, end)
        first = end


def _add_votes(forest: Forest, X: Array, drawn: Array, device: Device) -> Array:
    sums = device.xp.zeros((len(X), forest.values.shape[1]))
    for trees, part in _parts(forest, device):
        device.vote(part.packed(device, X.dtype), X, drawn[trees], sums)
    return sums


def _side_by_side(function: Callable[[Forest], Array], forest: Forest, device: Device) -> Array:
    """What `function` makes of the trees, which is an array with a column for each."""
    results = [function(part.on(device)) for _, part in _parts(forest, device)]
    return results[0] if len(results) == 1 else device.xp.concatenate(results, axis=1)


def mean_votes(forest: Forest, X: Array, device: Device) -> Array:
    """The mean of the trees' values, (n_rows, n_columns)."""
    sums = _add_votes(forest, X, device.xp.empty((0, 0), np.int32), device)
    sums /= forest.n_trees
    return sums


def find_leaves(forest: Forest, X: Array, device: Device) -> Array:
    return _side_by_side(lambda part: device.find_leaves(part.packed(device, X.dtype), X), forest, device)


def tree_values(forest: Forest, X: Array, device: Device, answers: Callable[[Array], Array]) -> Array:
    """Each tree's answer, (n_rows, n_trees, n_outputs), given what `answers` makes of rows of the forest's values.

    A leaf of one class answers with that class.
    """

    def answer(part: Forest) -> Array:
        links = part.link[part.node_starts[:-1] + device.find_leaves(part.packed(device, X.dtype), X)]
        mixed = links >= 0
        found = answers(part.values[(part.value_starts[:-1] + links)[mixed]])
        result = device.xp.empty((*links.shape, found.shape[1]), found.dtype)
        result[...] = ~links[..., None]
        result[mixed] = found
        return result

    return _side_by_side(answer, forest, device)


def draw_counter(draws: Sequence[Draws], device: Device) -> Callable[[int, int], Array]:
    """A function of (start, n_rows) that counts each tree's draws of those rows; see `Device.count_draws`."""
    groups = [(put_sampling(d.sampling, device), device.put(tree_keys(d.seed, d.numbers))) for d in draws]

    def count(start: int, n_rows: int) -> Array:
        counts = [device.count_draws(sampling, keys, start, n_rows) for sampling, keys in groups]
        return counts[0] if len(counts) == 1 else device.xp.concatenate(counts)

    return count


def block_ranges(rows: range, most: int) -> list[range]:
    """Runs of whole blocks of rows, of about `most` each."""
    size = max(most // BLOCK_ROWS, 1) * BLOCK_ROWS
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def out_of_bag_votes(
    forest: Forest, coded: Coded, draws: Sequence[Draws], rows: range, device: Device, n_jobs: int | None
) -> np.ndarray:
    """For some blocks of training rows, the mean value of the trees that did not draw each; NaN if all did."""
    means = np.empty((len(rows), forest.values.shape[1]))

    def vote_on(on: Device) -> None:
        count, decode = draw_counter(draws, on), decoder(put_encoding(coded.encoding, on))

        def vote(run: range) -> None:
            drawn = count(run.start, len(run))
            sums = _add_votes(forest, decode(on.put(coded.codes[run.start : run.stop])), drawn, on)
            n_votes = (drawn == 0).sum(axis=0)[:, None]
            means[run.start - rows.start :][: len(run)] = to_host(sums / on.xp.where(n_votes > 0, n_votes, np.nan))

        shrink_chunks(on)
        width = 2 * coded.codes.shape[1] + forest.n_trees // 2 + means.shape[1]
        for _ in on.map(vote, block_ranges(rows, min(4 * on.chunk_cells // width, len(rows) // on.n_workers))):
            pass

    or_on_host(vote_on, device, n_jobs)
    return means
