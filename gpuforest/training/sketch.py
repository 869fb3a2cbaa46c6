"""The first pass over a table, which chooses each feature's levels.

A feature's *levels* are the distinct values of a sample of rows, and its lowest and highest distinct values.
Both merge across chunks, so they depend on the data alone.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..devices import Device, array_module, widen
from ..devices.order import repays_kernel, row_major_copy
from ..kernels.cpu import sketch as kernels
from ..kernels.rules.layout import MISSING, Array
from ..kernels.rules.primitives import LANES
from ..kernels.rules.random import derive
from ..tables import Schema, Table
from .encoding import Encoding, map_numbered, refuse_infinity
from .fingerprint import checksum

_MOST_SAMPLED = 60_000  # chance adds a few hundred, and extremes 2,048: this leaves room below 2**16
_SAMPLED_CELLS = 1 << 21


class Sketch(NamedTuple):
    """The values of some rows from which levels are chosen, with a row for each feature."""

    samples: list[Array]
    extremes: Array  # no columns if the samples are the whole table
    checksum: int


def _sample_size(n_features: int) -> int:
    return min(max(_SAMPLED_CELLS // n_features, 1024), _MOST_SAMPLED)


def _extreme_count(n_features: int) -> int:
    return min(_sample_size(n_features) // 32, 1024)


def _distinct(values: Array) -> tuple[Array, Array]:
    """Each row's distinct numbers as float64, ascending, end to end, and how many each row has. Sorts in place."""
    values.sort(axis=1)
    if repays_kernel(values):
        distinct, counts = np.empty(values.size + LANES), np.empty(len(values), np.int64)
        kernels.write_distinct(np.ascontiguousarray(values), distinct, counts)
        return distinct[: counts.sum()], counts
    first = values == values
    first[:, 1:] &= values[:, 1:] != values[:, :-1]
    return values[first].astype(np.float64, copy=False) + 0.0, first.sum(axis=1)  # no -0.0


def _extremes(parts: Sequence[Array]) -> Array:
    """Each row's lowest distinct numbers upwards, then its highest downwards, padded with repeats or NaN."""
    xp = array_module(parts[0])
    values = xp.concatenate(parts, axis=1)
    if values.size == 0:
        return values
    (distinct, counts), n_extremes = _distinct(values), _extreme_count(len(values))
    if len(distinct) == 0:
        return xp.full((len(values), 2 * n_extremes), np.nan, values.dtype)
    ends, steps = xp.cumsum(counts)[:, None], xp.minimum(xp.arange(n_extremes), counts[:, None] - 1)
    places = xp.concatenate([ends - counts[:, None] + steps, ends - 1 - steps], axis=1)
    found = distinct[xp.clip(places, 0, len(distinct) - 1)].astype(values.dtype, copy=False)
    return xp.where(counts[:, None] > 0, found, values[:, :1])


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
                if isinstance(known, np.ndarray):  # NaN: the feature has had no number yet
                    self._bounds = np.fmin(known[:, self._count - 1], np.inf), np.fmax(known[:, -1], -np.inf)

    def extremes(self) -> Array:
        return _extremes(self._parts)


def sketch_table(table: Table, used: np.ndarray | None, device: Device, first_row: int = 0, n_used: int = 0) -> Sketch:
    """Rows that are not `used` claim no levels. The last two arguments place a partition in its whole table."""
    n_used = n_used or (table.n_rows if used is None else int(used.sum()))
    xp, size, tails = device.xp, _sample_size(len(table.schema.columns)), _Tails(len(table.schema.columns))

    def sample(rows: slice, chunk: Array) -> tuple[Array, int]:
        values = row_major_copy(chunk.T)
        refuse_infinity(values.T, table.schema)
        total = checksum(values, first_row + rows.start)
        values = values if xp is np else widen(values)
        numbers = xp.arange(first_row + rows.start, first_row + rows.stop, dtype=np.uint64)
        if used is not None:
            kept = device.put(np.flatnonzero(used[rows]))
            values, numbers = values.take(kept, axis=1), numbers[kept]
        if n_used <= size:
            return values, total
        picked = values.take(xp.flatnonzero(derive(np.uint64(0), numbers) < np.uint64(size * 2**64 // n_used)), axis=1)
        tails.add(values)
        return picked, total

    samples, totals = zip(*map_numbered(sample, table, device), strict=True)
    return Sketch(list(samples), samples[0][:, :0] if n_used <= size else tails.extremes(), sum(totals))


def merge_sketches(sketches: Sequence[Sketch]) -> Sketch:
    samples, extremes, totals = zip(*sketches, strict=True)
    return Sketch([sample for some in samples for sample in some], _extremes(extremes), sum(totals))


def choose_levels(sketch: Sketch, schema: Schema) -> Encoding:
    """The levels of a category are its indices, and one more for those that it has not seen."""
    xp = array_module(sketch.extremes)
    values = xp.concatenate([sketch.extremes, *sketch.samples], axis=1)[:, : MISSING - 1]
    categories = np.flatnonzero(schema.n_levels)
    values[categories] = np.nan
    levels, counts = _distinct(values)
    exact = (counts < 2 * _extreme_count(len(values))) | (sketch.extremes.size == 0)
    if len(categories):
        pieces, ends = [], [0, *(xp.cumsum(counts) - counts)[categories].tolist(), len(levels)]
        for i, n_levels in enumerate(schema.n_levels[categories]):
            pieces += [levels[ends[i] : ends[i + 1]], xp.arange(n_levels + 1, dtype=np.float64)]
        levels = xp.concatenate([*pieces, levels[ends[-2] :]])
        counts[categories] = xp.asarray(schema.n_levels[categories] + 1)
    return Encoding(levels, xp.concatenate([xp.zeros(1, np.int64), xp.cumsum(counts)]), exact, sketch.checksum)
