"""Decorators that hand functions to Numba's CUDA compiler."""

from numba import cuda
from numba.cuda.extending import overload

from ..compiler import RULES, Compiled, expire_with_sources


def implement(name: Compiled, function: Compiled) -> Compiled:
    """Make calls of `name` in CUDA kernels run `function`, inlined."""
    overload(name, jit_options={"forceinline": True}, strict=False, target="cuda")(lambda *args: function)
    return name


def cuda_step(function: Compiled) -> Compiled:
    """A part of a CUDA kernel."""
    return implement(function, function)


def cuda_kernel(function: Compiled) -> Compiled:
    while RULES:
        cuda_step(RULES.pop())
    return cuda.jit(cache=True)(expire_with_sources(function))
