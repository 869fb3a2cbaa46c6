"""The least that shows that kernels compile and run."""

from ..rules.layout import Array
from .compiler import cuda_kernel


@cuda_kernel
def set_mark(mark: Array) -> None:
    mark[0] = 1
