"""Which GPU holds an input."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..devices import array_module
from .cudf import is_cudf
from .inputs import is_on_gpu


def gpu_holding(X: Any) -> int | None:
    """None for input on the host, and for cuDF, which works only on the current GPU."""
    if isinstance(X, np.ndarray) or is_cudf(X) or not is_on_gpu(X):
        return None
    if array_module(X) is not np:
        return X.device.id
    if not hasattr(X, "__cuda_array_interface__"):
        return int(X.__dlpack_device__()[1])
    import cupy

    address = X.__cuda_array_interface__["data"][0]
    return cupy.cuda.runtime.pointerGetAttributes(address).device if address else None
