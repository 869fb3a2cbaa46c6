"""The bridge between CuPy, which owns the memory, and Numba, which owns the kernels.

Numba's own launch types and packs every array of every argument each time, which takes longer than many of the
kernels run. So this does its steps apart, and an argument that many launches share goes through them once.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import cupy
import numpy as np
from cuda import core
from numba import cuda
from numba.cuda.typing.typeof import typeof

from ..kernels.compiler import Compiled

THREADS = 256

_loaded: dict[tuple[Any, ...], tuple[Any, Any]] = {}  # Numba's kernel and the driver's, by GPU and argument types


def blocks_for(n_threads: int) -> int:
    return math.ceil(n_threads / THREADS)


def _view(value: Any) -> Any:
    """With Numba's view of each CuPy array, which keeps that array alive."""
    if isinstance(value, cupy.ndarray):
        return cuda.as_cuda_array(value, sync=False)
    if isinstance(value, tuple):
        return getattr(type(value), "_make", tuple)(map(_view, value))
    if isinstance(value, np.ndarray):
        raise TypeError("A kernel was given a NumPy array. Put it on the device first.")
    return bool(value) if isinstance(value, np.bool_) else value


class Argument:
    """A number, a CuPy array or a tuple of them, ready for any number of launches."""

    def __init__(self, value: Any) -> None:
        self.value = _view(value)
        self.kind, self._words = typeof(self.value), list[Any]()

    def words(self, compiled: Any) -> list[Any]:
        """As kernel parameters. They depend on the value and its type alone."""
        if not self._words:
            words: list[Any] = []
            compiled._prepare_args(self.kind, self.value, 0, [], words)
            self._words = words
        return self._words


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
        _loaded[key] = compiled, compiled.library.get_cufunc().kernel
    (compiled, function), words = _loaded[key], []
    for argument in arguments:
        words += argument.words(compiled)
    configuration = core.LaunchConfig(grid=blocks, block=threads, shmem_size=shared)
    core.launch(_stream(gpu, cupy.cuda.get_current_stream().ptr), configuration, function, *words)
