"""The way to the CUDA kernels of this package, which are imported only with a GPU."""

from typing import Any


def launch(device: Any, kernel: str, n_threads: int, *arguments: Any) -> None:
    """Run a kernel of kernels/cuda/insight.py on at least so many threads."""
    from ..devices.launch import THREADS, blocks_for
    from ..kernels.cuda import insight

    device.launch(getattr(insight, kernel), blocks_for(n_threads), THREADS, *arguments)
