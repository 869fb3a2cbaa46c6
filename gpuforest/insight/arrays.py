"""Small steps that work on either device."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ..devices import array_module
from ..kernels.rules.layout import Array


def stack(parts: Iterable[Array], n_rows: int) -> Array:
    """Like `concatenate`, without holding all parts at once."""
    whole, start = None, 0
    for part in parts:
        if whole is None:
            whole = array_module(part).empty((n_rows, *part.shape[1:]), part.dtype)
        whole[start : start + len(part)] = part
        start += len(part)
    return whole


def launch(device: Any, kernel: str, n_threads: int, *arguments: Any) -> None:
    """Run a kernel of kernels/cuda/insight.py on at least so many threads."""
    from ..devices.launch import THREADS, blocks_for
    from ..kernels.cuda import insight

    device.launch(getattr(insight, kernel), blocks_for(n_threads), THREADS, *arguments)
