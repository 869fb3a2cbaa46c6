"""Rank each feature into 16-bit codes: a value's code is the index of the nearest of its feature's levels."""

from __future__ import annotations

import math
from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple

import numpy as np

from ..devices import Device, array_module, to_host
from ..devices.base import Result
from ..devices.order import copy_into, repays_kernel
from ..kernels.cpu.sketch import write_borders
from ..kernels.rules.layout import SPARE_CODES, Array
from ..kernels.rules.primitives import LANES
from ..tables import Table

_FEWEST_ROWS = 528  # in a chunk; a power of two would make its columns collide in the cache
_SHARED_CELLS = 1 << 17  # fewer are not worth another thread


class Encoding(NamedTuple):
    """See `Features` in the kernels' layout."""

    levels: Array
    starts: Array
    exact: Array
    checksum: int  # of the table, for its fingerprint


class Coded(NamedTuple):
    encoding: Encoding
    codes: Array  # uint16 (n_rows, n_features), followed in memory by SPARE_CODES
    columns: Array  # their transpose, which large nodes on the CPU read faster; or empty


def gpu_steps() -> ModuleType:
    """The GPU's versions of the steps that choose levels and codes. They can be imported only with CuPy."""
    from ..devices import quantize

    return quantize


def _round_down(values: Array, dtype: np.dtype) -> Array:
    """The largest numbers of `dtype` that are not above `values`, so that `<=` gives the same answers."""
    if dtype == values.dtype:
        return values
    with np.errstate(over="ignore"):
        rounded = values.astype(dtype)
    steps = rounded.view(np.int32)
    steps -= (rounded > values) * np.where(steps < 0, np.int32(-1), np.int32(1))
    return rounded


def borders_of(encoding: Encoding, dtype: np.dtype) -> Array:
    """The point between each level and the next, as the kernels' `between` has it, for values of `dtype`."""
    xp, levels = array_module(encoding.levels), encoding.levels
    borders = xp.zeros(len(levels) + LANES, dtype)  # vector loads overrun
    if xp is not np:
        gpu_steps().write_borders(levels, borders)
    elif repays_kernel(levels):
        write_borders(levels, borders)
    else:
        low, high = levels[:-1], levels[1:]
        middle = low * 0.5 + high * 0.5
        borders[: len(low)] = _round_down(np.where((middle >= low) & (middle < high), middle, low), dtype)
    return borders


def decoder(encoding: Encoding) -> Callable[[Array], Array]:
    """A function from codes to values that every tree routes as it would the raw ones."""
    xp, starts = array_module(encoding.levels), encoding.starts
    values, counts = xp.concatenate([encoding.levels, xp.full(1, np.nan)]), xp.diff(starts).astype(np.uint16)
    with np.errstate(over="ignore"):
        if xp is np and np.array_equal(narrow := values.astype(np.float32), values, equal_nan=True):
            values = narrow  # votes wait for memory
    # A column whose values all have zero weight has codes but no levels.
    return lambda codes: values.take(xp.where(codes < counts, starts[:-1] + codes, len(values) - 1))


def map_numbered(function: Callable[[slice, Array], Result], table: Table, device: Device) -> list[Result]:
    """`function` of each chunk's row numbers and its values, which are on the device. Every worker gets some."""
    n_features = len(table.schema.columns)
    share = max(math.ceil(table.n_rows / device.n_workers), _SHARED_CELLS // n_features)
    n_rows = max(min(device.chunk_cells // n_features, share), _FEWEST_ROWS)

    def run(item: tuple[int, Array]) -> Result:
        start, chunk = item
        return function(slice(start, start + len(chunk)), device.put(chunk))

    items = zip(range(0, table.n_rows, n_rows), table.chunks(n_rows), strict=True)
    return list(map(run, items) if n_rows >= table.n_rows else device.map(run, items))


def empty_coded(encoding: Encoding, n_rows: int, device: Device) -> Coded:
    xp, n_features = device.xp, len(encoding.exact)
    codes = xp.empty(n_rows * n_features + SPARE_CODES, np.uint16)[:-SPARE_CODES].reshape(n_rows, n_features)
    return Coded(encoding, codes, xp.empty((n_features if xp is np else 0, n_rows), np.uint16))


def fill_codes(coded: Coded, table: Table, device: Device) -> None:
    borders = borders_of(coded.encoding, table.dtype)

    def fill(rows: slice, chunk: Array) -> None:
        codes = device.encode(chunk, borders, coded.encoding.starts)
        copy_into(coded.codes[rows], to_host(codes) if isinstance(coded.codes, np.ndarray) else codes)
        if len(coded.columns):
            coded.columns[:, rows] = codes.T

    map_numbered(fill, table, device)
