"""The bridge between CuPy, which owns the memory, and Numba, which owns the kernels.

Numba's own launch wraps, types and packs every array of every argument each time, which takes longer than many of the
kernels run. So this packs arguments itself, as Numba would, and one that many launches share is packed once.
"""

from __future__ import annotations

import ctypes
import functools
import math
from typing import Any

import cupy
import numpy as np
from cuda import core
from numba.cuda import types
from numba.cuda.np.numpy_support import from_dtype

from ..kernels.compiler import Compiled

THREADS = 256

_loaded: dict[tuple[Any, ...], Any] = {}  # the driver's kernels, by GPU and argument types
_tuple_types: dict[tuple[Any, ...], Any] = {}


def blocks_for(n_threads: int) -> int:
    return math.ceil(n_threads / THREADS)


@functools.cache
def _array_type(dtype: np.dtype, ndim: int, layout: str) -> Any:
    return types.Array(from_dtype(dtype), ndim, layout)


@functools.cache
def _number_types(kind: type) -> tuple[Any, Any]:
    """Numba's and C's."""
    dtype = np.dtype(kind)
    return from_dtype(dtype), ctypes.c_uint8 if dtype.kind == "b" else np.ctypeslib.as_ctypes_type(dtype)


def _pack(value: Any, words: list[Any]) -> Any:
    """Append the kernel parameters that stand for a value, and return its Numba type."""
    if isinstance(value, cupy.ndarray):
        address, flags = value.__cuda_array_interface__["data"][0], value.flags
        words += (0, 0, value.size, value.itemsize, address, *value.shape, *value.strides)  # no owner, and no parent
        return _array_type(value.dtype, value.ndim, "C" if flags.c_contiguous else "F" if flags.f_contiguous else "A")
    if isinstance(value, tuple):
        members = [_pack(item, words) for item in value]
        if (key := (type(value), *(member._code for member in members))) not in _tuple_types:
            _tuple_types[key] = types.BaseTuple.from_types(members, type(value))
        return _tuple_types[key]
    if isinstance(value, np.ndarray):
        raise TypeError("A kernel was given a NumPy array. Put it on the device first.")
    kind, word = _number_types(type(value))  # type: ignore[arg-type]
    words.append(word(value.item() if isinstance(value, np.generic) else value))
    return kind


class Argument:
    """A number, a CuPy array or a tuple of them, ready for any number of launches. It keeps the arrays alive."""

    def __init__(self, value: Any) -> None:
        self.value, self.words = value, list[Any]()
        self.kind = _pack(value, self.words)


@functools.lru_cache(maxsize=16)
def _stream(gpu: int, pointer: int) -> Any:
    return core.Stream.from_handle(pointer)


def launch(kernel: Compiled, blocks: int | tuple[int, int], threads: int, *args: Any, shared: int = 0) -> None:
    """Run a kernel on CuPy's current stream, with `shared` bytes of dynamic shared memory."""
    if blocks == 0:
        return
    gpu, arguments = cupy.cuda.runtime.getDevice(), [a if isinstance(a, Argument) else Argument(a) for a in args]
    key = (kernel, gpu, *(argument.kind._code for argument in arguments))  # a type's own hash is slow
    if key not in _loaded:
        compiled = kernel.compile(tuple(argument.kind for argument in arguments))  # type: ignore[attr-defined]
        _loaded[key] = compiled.library.get_cufunc().kernel
    function, words = _loaded[key], []
    for argument in arguments:
        words += argument.words
    configuration = core.LaunchConfig(grid=blocks, block=threads, shmem_size=shared)
    core.launch(_stream(gpu, cupy.cuda.get_current_stream().ptr), configuration, function, *words)
