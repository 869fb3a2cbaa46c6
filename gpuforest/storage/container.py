"""The bytes of a model file: a JSON document and the arrays that it refers to. docs/saving.md has the layout."""

from __future__ import annotations

import hashlib
import json
import math
import os
import re
import struct
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from .atomic import FilePath, atomic_write

MAGIC, VERSION = b"gpuforest\r\n\x1a", 2
_START = struct.Struct("<12sIQQ")  # magic, version, bytes of the header, bytes of the file
_DIGEST_BYTES = 32
_MOST_PACKING = 64  # a block is padded to this share of its array, so a small file cannot ask for much memory
_DTYPE = re.compile(r"[<|]([biufSU][1-9]\d*|[mM]8(\[\w+\])?)")


class ModelFileError(ValueError):
    """A file is not a model that this version can load."""


def require(condition: Any, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def _room(packed_bytes: int, array_bytes: int) -> int:
    return max(packed_bytes, array_bytes // _MOST_PACKING)


def write_file(path: FilePath, document: Any, arrays: Sequence[np.ndarray]) -> None:
    import pyarrow as pa

    blocks, table = [], []
    for array in arrays:
        array = array.astype(array.dtype.newbyteorder("<"), order="C", copy=False)
        packed = pa.compress(array.reshape(-1).view(np.uint8), "zstd", asbytes=True)
        blocks.append(packed.ljust(_room(len(packed), array.nbytes), b"\0"))
        table.append([array.dtype.str, array.shape, len(packed)])
    header = json.dumps({"arrays": table, "model": document}, allow_nan=False, separators=(",", ":")).encode()
    size = _START.size + len(header) + sum(map(len, blocks)) + _DIGEST_BYTES
    digest = hashlib.sha256()
    with atomic_write(path) as file:
        for piece in (_START.pack(MAGIC, VERSION, len(header), size), header, *blocks):
            file.write(piece)
            digest.update(piece)
        file.write(digest.digest())


def read_verified(path: FilePath) -> tuple[memoryview, memoryview]:
    """The header and the blocks of a file that is whole, unchanged and of a known version."""
    name, again = repr(os.fspath(path)), "Copy or save the model again."
    with open(os.path.expanduser(path), "rb") as file:
        start = file.read(_START.size)
        if not MAGIC.startswith(start[: len(MAGIC)]):
            raise ModelFileError(f"{name} is not a gpuforest model. Pass a file that `model.save` wrote.")
        if len(start) < _START.size:
            raise ModelFileError(f"{name} is cut short: it has only {len(start)} bytes. {again}")
        _, version, header_bytes, size = _START.unpack(start)
        if version > VERSION:
            raise ModelFileError(
                f"{name} has format version {version}, newer than the {VERSION} that this gpuforest reads. "
                "Upgrade gpuforest."
            )
        rest = memoryview(file.read())
    if len(start) + len(rest) < size:
        raise ModelFileError(f"{name} is cut short: it has {len(start) + len(rest):,} of {size:,} bytes. {again}")
    body, digest = rest[:-_DIGEST_BYTES], hashlib.sha256(start)
    digest.update(body)
    if digest.digest() != rest[-_DIGEST_BYTES:]:
        raise ModelFileError(f"{name} is damaged: its checksum does not match. {again}")
    return body[:header_bytes], body[header_bytes:]


def _unpack_array(dtype: str, shape: list[int], packed_bytes: int, blocks: memoryview) -> np.ndarray:
    import pyarrow as pa

    require(_DTYPE.fullmatch(dtype), f"an array has the type {dtype!r}")
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    require(_room(packed_bytes, n_bytes) <= len(blocks), "an array is larger than the file allows")
    data = pa.decompress(blocks[:packed_bytes], n_bytes, "zstd")
    array = np.frombuffer(data, dtype).reshape(shape)
    if array.dtype.kind in "bU":  # not every pattern of bits is a value
        unit, most = ("u1", 1) if array.dtype.kind == "b" else ("<u4", sys.maxunicode)
        require(np.frombuffer(data, unit).max(initial=0) <= most, "an array holds impossible values")
    return np.require(array, array.dtype.newbyteorder("="), "W")


def unpack(header: memoryview, blocks: memoryview) -> tuple[Any, list[np.ndarray]]:
    """The document and the arrays that `write_file` was given."""
    content, arrays, most = json.loads(bytes(header)), [], _MOST_PACKING * (len(header) + len(blocks))
    for dtype, shape, packed_bytes in content["arrays"]:
        require(all(type(size) is int and 0 <= size <= most for size in (*shape, packed_bytes)), "a size is impossible")
        arrays.append(_unpack_array(dtype, shape, packed_bytes, blocks))
        blocks = blocks[_room(packed_bytes, arrays[-1].nbytes) :]
    require(len(blocks) == 0, "bytes are left over after the last array")
    return content["model"], arrays
