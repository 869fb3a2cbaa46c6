"""The first pass over a table, which chooses each feature's levels.

A feature's *levels* are the distinct values of a sample of rows, and its lowest and highest distinct values.
Both merge across chunks, so they depend on the data alone. The level of an infinity is the largest or
smallest float64, so that every threshold between two levels is finite.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..devices import Device, array_module, to_host
from ..devices.order import repays_kernel, row_major_copy
from ..kernels.cpu import sketch as kernels
from ..kernels.rules.layout import MISSING, Array
from ..kernels.rules.primitives import LANES
from ..kernels.rules.table import is_sampled
from ..tables import Schema, Table
from .encoding import Encoding, gpu_steps, map_numbered
from .fingerprint import checksum

_MOST_SAMPLED = 60_000  # chance adds a few hundred, and extremes 2,048: this leaves room below 2**16
_SAMPLED_CELLS = 1 << 21
_EVERY_ROW = np.uint64(2**64 - 1)  # as the limit of `is_sampled`
_LARGEST = float(np.finfo(np.float64).max)


class Sketch(NamedTuple):
    """The values of some rows from which levels are chosen, with a row for each feature."""

    samples: list[Array]
    extremes: Array  # no columns if the samples are the whole table
    checksum: int


def _sample_size(n_features: int) -> int:
    return min(max(_SAMPLED_CELLS // n_features, 1024), _MOST_SAMPLED)


def _extreme_count(n_features: int) -> int:
    return min(_sample_size(n_features) // 32, 1024)


def _distinct(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's distinct numbers as float64, ascending, end to end, and where each row's start. Sorts in place."""
    values.sort(axis=1)
    if repays_kernel(values):
        distinct, counts = np.empty(values.size + LANES), np.empty(len(values), np.int64)
        kernels.write_distinct(np.ascontiguousarray(values), distinct, counts)
        distinct = distinct[: counts.sum()]
    else:
        first = values == values
        first[:, 1:] &= values[:, 1:] != values[:, :-1]
        distinct, counts = values[first].astype(np.float64, copy=False) + 0.0, first.sum(axis=1)  # no -0.0
    return distinct, np.concatenate([[0], counts.cumsum()])


def _extremes(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Each row's lowest distinct numbers upwards, then its highest downwards, padded with repeats or NaN."""
    values = np.concatenate(parts, axis=1)
    if values.size == 0:
        return values
    (distinct, starts), n_extremes = _distinct(values), _extreme_count(len(values))
    if len(distinct) == 0:
        return np.full((len(values), 2 * n_extremes), np.nan, values.dtype)
    first, last = starts[:-1, None], starts[1:, None] - 1
    steps = np.minimum(np.arange(n_extremes), last - first)
    places = np.concatenate([first + steps, last - steps], axis=1)
    found = distinct[np.clip(places, 0, len(distinct) - 1)].astype(values.dtype, copy=False)
    return np.where(first <= last, found, values[:, :1])


class _Tails:
    """The extremes of the chunks so far. Threads add to them in any order."""

    def __init__(self, n_features: int) -> None:
        self._count, self._lock = _extreme_count(n_features), threading.Lock()
        self._parts: list[Array] = []
        self._bounds: tuple[Array, Array] | None = None  # no number between these is an extreme

    def add(self, values: Array) -> None:
        """Overwrites `values`. Once there are bounds, few values need sorting."""
        if self._bounds and repays_kernel(values):
            values = values[:, : kernels.sift(values, *self._bounds, np.zeros(kernels.SEEN_SIZE, np.int32))]
        values = _extremes([values]) if values.shape[1] > 4 * self._count else values.copy()
        with self._lock:
            self._parts.append(values)
            n_waiting = sum(part.shape[1] for part in self._parts)
            if n_waiting > (6 * self._count if self._bounds else 0):
                self._parts = [known := self.extremes()]
                self._bounds = known[:, self._count - 1].copy(), known[:, -1].copy()

    def extremes(self) -> Array:
        return _extremes(self._parts)


def _sketch_on_cpu(table: Table, used: np.ndarray | None, device: Device, first_row: int, limit: np.uint64) -> Sketch:
    tails = _Tails(len(table.schema.columns))

    def sample(rows: slice, chunk: np.ndarray) -> tuple[np.ndarray, int]:
        values = row_major_copy(chunk.T)
        total = checksum(values, first_row + rows.start)
        numbers = np.arange(first_row + rows.start, first_row + rows.stop, dtype=np.uint64)
        if used is not None:
            kept = np.flatnonzero(used[rows])
            values, numbers = values.take(kept, axis=1), numbers[kept]
        if limit == _EVERY_ROW:
            return values, total
        picked = values.take(np.flatnonzero(is_sampled(numbers, limit)), axis=1)
        tails.add(values)
        return picked, total

    samples, totals = zip(*map_numbered(sample, table, device), strict=True)
    return Sketch(list(samples), samples[0][:, :0] if limit == _EVERY_ROW else tails.extremes(), sum(totals))


def _sketch_on_gpu(table: Table, used: np.ndarray | None, device: Device, first_row: int, limit: np.uint64) -> Sketch:
    steps, n_features = gpu_steps(), len(table.schema.columns)
    extremes = device.xp.full((n_features, 0 if limit == _EVERY_ROW else 2 * _extreme_count(n_features)), np.nan)

    def sample(rows: slice, chunk: Array) -> tuple[Array, int]:
        nonlocal extremes
        chunk, start = device.xp.ascontiguousarray(chunk), first_row + rows.start
        kept = device.xp.empty(0, bool) if used is None else device.put(used[rows])
        if extremes.size:
            extremes = steps.add_to_extremes(extremes, chunk, kept)
        return steps.sample(chunk, kept, start, limit), checksum(chunk.T, start)

    samples, totals = zip(*map_numbered(sample, table, device), strict=True)
    return Sketch(list(samples), extremes, sum(totals))


def sketch_table(table: Table, used: np.ndarray | None, device: Device, first_row: int = 0, n_used: int = 0) -> Sketch:
    """Rows that are not `used` claim no levels. The last two arguments place a partition in its whole table."""
    n_used = n_used or (table.n_rows if used is None else int(used.sum()))
    limit = np.uint64(min(_sample_size(len(table.schema.columns)) * 2**64 // n_used, 2**64) - 1)
    return (_sketch_on_cpu if device.xp is np else _sketch_on_gpu)(table, used, device, first_row, limit)


def merge_sketches(sketches: Sequence[Sketch]) -> Sketch:
    """Of sketches on the host."""
    samples, extremes, totals = zip(*sketches, strict=True)
    return Sketch([sample for some in samples for sample in some], _extremes(extremes), sum(totals))


def _with_categories(levels: np.ndarray, starts: np.ndarray, n_levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The levels of a category are its indices, and one more for those that it has not seen."""
    pieces, end = [], 0
    for feature in np.flatnonzero(n_levels):
        pieces += [levels[end : starts[feature]], np.arange(n_levels[feature] + 1.0)]
        end = starts[feature + 1]
    counts = np.where(n_levels > 0, n_levels + 1, np.diff(starts))
    return np.concatenate([*pieces, levels[end:]]), np.concatenate([[0], counts.cumsum()])


def choose_levels(sketch: Sketch, schema: Schema) -> Encoding:
    xp = array_module(sketch.extremes)
    values = xp.concatenate([sketch.extremes, *sketch.samples], axis=1)[:, : MISSING - 1]
    if xp is np:
        levels, starts = _distinct(values)
        levels.clip(-_LARGEST, _LARGEST, out=levels)
    else:
        levels, starts = gpu_steps().distinct(xp.ascontiguousarray(values), _LARGEST)
    exact = (np.diff(starts) < 2 * _extreme_count(len(values))) | (sketch.extremes.size == 0) | (schema.n_levels > 0)
    if schema.n_levels.any():
        levels, starts = _with_categories(to_host(levels), starts, schema.n_levels)
    return Encoding(xp.asarray(levels), xp.asarray(starts), xp.asarray(exact), sketch.checksum)
