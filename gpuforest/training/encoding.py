"""Rank each feature into 16-bit codes, in two passes over the table: one for the levels, one for the codes.

A feature's *levels* are the distinct values of a sample of rows, and its lowest and highest distinct values.
Both merge across chunks, so they depend on the data alone. A value's code is the index of the nearest level.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ..devices import Device, array_module, to_host, widen
from ..kernels.rules.layout import MISSING, Array
from ..kernels.rules.primitives import LANES
from ..kernels.rules.random import derive
from ..tables import Schema, Table
from .fingerprint import checksum

_MOST_SAMPLED = 60_000  # chance adds a few hundred, and extremes 2,048: this leaves room below 2**16
_SAMPLED_CELLS = 1 << 21


class Encoding(NamedTuple):
    """See `Features` in the kernels' layout."""

    levels: Array
    starts: Array
    exact: Array
    checksum: int  # of the table, for its fingerprint


class Sketch(NamedTuple):
    """The values of some rows from which levels are chosen, with a row for each feature."""

    samples: list[Array]
    extremes: Array
    checksum: int


class Coded(NamedTuple):
    encoding: Encoding
    codes: Array  # uint16 (n_rows, n_features), followed in memory by LANES more: vector loads overrun
    columns: Array  # their transpose, which large nodes on the CPU read faster; or empty


def _sample_size(n_features: int) -> int:
    return min(max(_SAMPLED_CELLS // n_features, 1024), _MOST_SAMPLED)


def _extreme_count(n_features: int) -> int:
    return min(_sample_size(n_features) // 32, 1024)


def _distinct(values: Array) -> tuple[Array, Array]:
    """Each row's distinct numbers, ascending, end to end, and how many each row has. Sorts `values` in place."""
    values.sort(axis=1)
    first = values == values
    first[:, 1:] &= values[:, 1:] != values[:, :-1]
    return values[first], first.sum(axis=1)


def _extremes(values: Array) -> Array:
    """Each row's lowest and highest distinct numbers, padded with repeats or NaN. Sorts `values` in place."""
    xp, (distinct, counts) = array_module(values), _distinct(values)
    if len(distinct) == 0:
        return values[:, :1]
    steps = xp.clip(xp.arange(_extreme_count(len(values)))[None], 0, xp.maximum(counts[:, None] - 1, 0))
    ends = xp.cumsum(counts)[:, None]
    places = xp.concatenate([ends - counts[:, None] + steps, ends - 1 - steps], axis=1)
    return xp.where(counts[:, None] > 0, distinct[xp.clip(places, 0, len(distinct) - 1)], values[:, :1])


def refuse_infinity(chunk: Array, schema: Schema) -> None:
    xp = array_module(chunk)
    infinite = xp.isinf(chunk)
    if infinite.any():
        name = schema.names[int(xp.argmax(infinite.any(axis=0)))]
        raise ValueError(f"Input X contains infinity in column {name!r}. Replace it with NaN or a finite number.")


def sketch_chunk(chunk: Array, start: int, used: Array | None, n_used: int, schema: Schema) -> Sketch:
    """Sketch the rows from number `start` on. `used` marks those of positive weight; the table has `n_used` such."""
    xp, size = array_module(chunk), _sample_size(chunk.shape[1])
    refuse_infinity(chunk, schema)
    rows = xp.arange(start, start + len(chunk), dtype=np.uint64)
    values = xp.array(chunk.T, order="C")
    total = checksum(values, start)
    values = values if xp is np else widen(values)
    if used is not None:
        values, rows = xp.ascontiguousarray(values[:, used]), rows[used]
    if n_used <= size or len(rows) == 0:
        return Sketch([values], values[:, :0], total)
    sample = values[:, derive(np.uint64(0), rows) < np.uint64(size * 2**64 // n_used)]
    return Sketch([sample], _extremes(values), total)


def merge_sketches(sketches: Iterable[Sketch]) -> Sketch:
    samples: list[Array] = []
    extremes: list[Array] = []
    total = 0
    for sketch in sketches:
        total += sketch.checksum
        samples += sketch.samples
        extremes.append(sketch.extremes)
        if len(extremes) == 16 and sketch.extremes.size:
            extremes = [_extremes(array_module(sketch.extremes).concatenate(extremes, axis=1))]
    merged = array_module(extremes[0]).concatenate(extremes, axis=1)
    return Sketch(samples, _extremes(merged) if merged.size else merged, total)


def choose_levels(sketch: Sketch, schema: Schema) -> Encoding:
    """The levels of a category are its indices, and one more for those that it has not seen."""
    xp = array_module(sketch.extremes)
    values = xp.concatenate([sketch.extremes, *sketch.samples], axis=1)[:, : MISSING - 1]
    categories = np.flatnonzero(schema.n_levels)
    values[categories] = np.nan
    levels, counts = _distinct(values)
    levels, starts = levels.astype(np.float64), xp.cumsum(counts) - counts
    levels += 0.0  # no -0.0
    exact = (counts < 2 * _extreme_count(len(values))) | (sketch.extremes.size == 0)
    if len(categories):
        pieces, ends = [], [0, *starts[categories].tolist(), len(levels)]
        for i, n_levels in enumerate(schema.n_levels[categories]):
            pieces += [levels[ends[i] : ends[i + 1]], xp.arange(n_levels + 1, dtype=np.float64)]
        levels = xp.concatenate([*pieces, levels[ends[-2] :]])
        counts[categories] = xp.asarray(schema.n_levels[categories] + 1)
    return Encoding(levels, xp.concatenate([xp.zeros(1, np.int64), xp.cumsum(counts)]), exact, sketch.checksum)


def _round_down(values: Array, dtype: np.dtype) -> Array:
    """The largest numbers of `dtype` that are not above `values`, so that `<=` gives the same answers."""
    if dtype == values.dtype:
        return values
    rounded = values.astype(dtype)
    steps = rounded.view(np.int32)
    steps -= (rounded > values) * np.where(steps < 0, np.int32(-1), np.int32(1))
    return rounded


def borders_of(encoding: Encoding, dtype: np.dtype) -> Array:
    """The point between each level and the next, as the kernels' `between` has it.

    The CPU compares values of `dtype` with borders of that type, and a GPU with float64 ones.
    """
    xp, levels = array_module(encoding.levels), encoding.levels
    dtype = dtype if xp is np else np.dtype(np.float64)
    borders = xp.zeros(len(levels) + LANES, dtype)  # vector loads overrun
    for start in range(0, len(levels) - 1, 1 << 20):
        high = levels[start + 1 : start + 1 + (1 << 20)]
        low = levels[start : start + len(high)]
        middle = low * 0.5 + high * 0.5
        borders[start : start + len(high)] = _round_down(
            xp.where((middle >= low) & (middle < high), middle, low), dtype
        )
    return borders


def decode(encoding: Encoding, codes: Array) -> Array:
    """Values that every tree routes as it would the raw ones."""
    xp = array_module(codes)
    if len(encoding.levels) == 0:
        return xp.full(codes.shape, np.nan)
    missing = (codes == MISSING) | (encoding.starts[1:] == encoding.starts[:-1])  # values of zero weight only
    return xp.where(missing, np.nan, encoding.levels[xp.where(missing, 0, encoding.starts[:-1] + codes)])


def numbered_chunks(table: Table, device: Device) -> Iterator[tuple[int, Array]]:
    """Chunks that suit the device, each with the number of its first row. Every worker gets some."""
    n_features = len(table.schema.columns)
    n_rows = max(min(device.chunk_cells // n_features, max(math.ceil(table.n_rows / device.n_workers), 4096)), 512)
    return zip(range(0, table.n_rows, n_rows), table.chunks(n_rows), strict=True)


def sketch_table(table: Table, used: np.ndarray | None, device: Device, first_row: int = 0, n_used: int = 0) -> Sketch:
    """Rows that are not `used` claim no levels. The last two arguments place a partition in its whole table."""
    n_used = n_used or (table.n_rows if used is None else int(used.sum()))

    def sketch(item: tuple[int, Array]) -> Sketch:
        start, chunk = item
        mask = None if used is None else device.put(used[start : start + len(chunk)])
        return sketch_chunk(device.put(chunk), first_row + start, mask, n_used, table.schema)

    return merge_sketches(device.map(sketch, numbered_chunks(table, device)))


def empty_coded(encoding: Encoding, n_rows: int, device: Device) -> Coded:
    xp, n_features = device.xp, len(encoding.exact)
    codes = xp.empty(n_rows * n_features + LANES, np.uint16)[:-LANES].reshape(n_rows, n_features)
    return Coded(encoding, codes, xp.empty((n_features if xp is np else 0, n_rows), np.uint16))


def fill_codes(coded: Coded, table: Table, device: Device) -> None:
    borders = borders_of(coded.encoding, table.dtype)

    def fill(item: tuple[int, Array]) -> None:
        start, chunk = item
        codes = device.encode(device.put(chunk), borders, coded.encoding.starts)
        coded.codes[start : start + len(chunk)] = to_host(codes) if isinstance(coded.codes, np.ndarray) else codes
        if len(coded.columns):
            coded.columns[:, start : start + len(chunk)] = codes.T

    for _ in device.map(fill, numbered_chunks(table, device)):
        pass
