"""Where the codes go: on the GPU, in memory, or in a temporary file. Each is tried in that order."""

from __future__ import annotations

import errno
import math
import mmap
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from ..devices import Device
from ..devices.base import Result, copy_to
from ..devices.cpu import CpuDevice, host_free_bytes
from ..kernels.cpu.context import DENSE_ONE_IN
from ..kernels.rules.layout import SPARE_CODES
from ..tables import ArrayTable, Table
from . import memory
from .encoding import Coded, Encoding, empty_coded, fill_codes
from .plan import Plan
from .sketch import choose_levels, sketch_table

MAPPED_BYTES = 1 << 30  # more codes than this are not worth memory if each tree reads few of them
_COPIED_CODES = 1 << 26  # at a time
_TARGET_BYTES = 32  # for each row, while a device prepares y


def or_on_host(function: Callable[[Device], Result], device: Device, n_jobs: int | None) -> Result:
    """`function` of the device, or of the CPU if that runs out of memory. Both give the same answer."""
    try:
        with device.working():
            return function(device)
    except device.out_of_memory:
        pass  # leaving the handler frees what the attempt held
    return function(CpuDevice(n_jobs))


def shrink_chunks(device: Device) -> None:
    """A GPU that is nearly full takes smaller chunks. A sort needs many times its input."""
    if device.name == "cuda":
        device.chunk_cells = max(min(device.chunk_cells, device.free_bytes() // 256), 1)


def holds_table(device: Device, n_rows: int, n_features: int) -> bool:
    """Whether a GPU has room for a table's codes and targets."""
    return device.name == "cuda" and n_rows * (2 * n_features + _TARGET_BYTES) <= device.free_bytes()


def put_encoding(encoding: Encoding, device: Device) -> Encoding:
    return Encoding._make([*map(device.put, encoding[:3]), encoding.checksum])


def _is_in_memory(folder: Path) -> bool:
    import psutil

    mounts = [mount for mount in psutil.disk_partitions(all=True) if folder.is_relative_to(mount.mountpoint)]
    return bool(mounts) and max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype in ("tmpfs", "ramfs")


def _scratch_folder() -> Path:
    """The temporary folder; but /var/tmp if that one is itself memory, and the user did not choose it."""
    usual, spare = Path(tempfile.gettempdir()).resolve(), Path("/var/tmp")
    return spare if "TMPDIR" not in os.environ and _is_in_memory(usual) and os.access(spare, os.W_OK) else usual


def _map_file(n_bytes: int) -> mmap.mmap:
    """A file without a name, which therefore goes with its process. Its blocks are reserved: a write cannot fail."""
    folder = _scratch_folder()
    if (free := shutil.disk_usage(folder).free) < n_bytes:
        raise OSError(
            errno.ENOSPC,
            f"The encoded table takes {memory.in_words(n_bytes)}, which is too much for memory, and {folder} has "
            f"{memory.in_words(free)} free. Set TMPDIR to a folder on a larger disk.",
        )
    with tempfile.TemporaryFile(dir=folder, prefix="gpuforest-") as file:
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, n_bytes)
        file.truncate(n_bytes)
        return mmap.mmap(file.fileno(), n_bytes)


def is_mapped(codes: np.ndarray) -> bool:
    return isinstance(getattr(getattr(codes.base, "base", None), "obj", None), mmap.mmap)


def _draws_few_rows(plan: Plan) -> bool:
    """So few that no node reads `Coded.columns`."""
    return DENSE_ONE_IN * plan.entries_per_tree < plan.sampling.n_rows


def _spare_bytes(plan: Plan) -> int:
    """Memory for codes: half of what one growing tree leaves."""
    return (host_free_bytes() - plan.entries_per_tree * memory.entry_bytes(plan)) // 2


def wants_columns(plan: Plan, n_bytes: int) -> bool:
    """Whether the transpose of `n_bytes` of codes would be read, and has room beside them."""
    return not _draws_few_rows(plan) and 2 * n_bytes <= _spare_bytes(plan)


def host_cells(plan: Plan) -> np.ndarray:
    """Room on the host for the codes, flat, and for the SPARE_CODES that follow them."""
    n_cells = plan.sampling.n_rows * len(plan.directions) + SPARE_CODES
    if 2 * n_cells > _spare_bytes(plan) or (2 * n_cells > MAPPED_BYTES and _draws_few_rows(plan)):
        try:
            return np.frombuffer(_map_file(2 * n_cells), np.uint16)
        except OSError:
            if n_cells > _spare_bytes(plan):
                raise
    return np.empty(n_cells, np.uint16)


def host_coded(encoding: Encoding, cells: np.ndarray, with_columns: bool = False) -> Coded:
    codes = cells[:-SPARE_CODES].reshape(-1, len(encoding.exact))
    columns = np.empty((codes.shape[1] if with_columns else 0, len(codes)), np.uint16)
    return Coded(put_encoding(encoding, CpuDevice(1)), codes, columns)


def copy_codes(out: Coded, coded: Coded) -> None:
    """From a GPU, to the host or to the current GPU."""
    n_rows = max(_COPIED_CODES // coded.codes.shape[1], 1)
    for start in range(0, len(coded.codes), n_rows):
        copy_to(out.codes[start : start + n_rows], coded.codes[start : start + n_rows])


def move_to_host(coded: Coded, plan: Plan) -> Coded:
    moved = host_coded(coded.encoding, host_cells(plan))
    copy_codes(moved, coded)
    return moved


def _upload(table: Table, device: Device) -> Table:
    """The table on a GPU that has ample room for it, so that both passes share one transfer; else as it is."""
    shape = table.n_rows, len(table.schema.columns)
    if table.on_device or 4 * math.prod(shape) * table.dtype.itemsize > device.free_bytes():
        return table
    try:
        values = device.xp.empty(shape, table.dtype)
        n_rows = max(device.chunk_cells // shape[1], 1)
        for start, chunk in zip(range(0, table.n_rows, n_rows), table.chunks(n_rows), strict=True):
            copy_to(values[start : start + n_rows], chunk)
    except device.out_of_memory:
        return table
    return ArrayTable(values, table.schema)


def encode(table: Table, plan: Plan, n_trees: int, device: Device, n_jobs: int | None) -> Coded:
    """The codes of a table, where there is room for them. A fit that cannot succeed is refused on the way."""

    def learn(on: Device) -> Encoding:
        sketch = sketch_table(table, plan.used, on)
        encoding = choose_levels(sketch, table.schema)
        memory.check_model(plan, n_trees, sketch, encoding, on, room)
        return encoding

    def fill(on: Device) -> Coded:
        if resident and on is device:
            coded = empty_coded(put_encoding(encoding, on), table.n_rows, on)
        else:
            kept = host_cells(plan) if cells is None else cells
            coded = host_coded(encoding, kept, device.name == "cpu" and wants_columns(plan, kept.nbytes))
        shrink_chunks(on)
        fill_codes(coded._replace(encoding=put_encoding(coded.encoding, on)), table, on)
        return coded

    room, resident = host_free_bytes(), not isinstance(plan.targets, np.ndarray)
    if not resident:
        memory.check_one_tree(plan, n_trees, room)
    cells = None if resident else host_cells(plan)  # ahead of the first pass, so that a lack of room shows at once
    shrink_chunks(device)
    if resident:
        table = _upload(table, device)
        shrink_chunks(device)
    encoding = or_on_host(learn, device, n_jobs)
    return or_on_host(fill, device, n_jobs)
