"""Where the work runs. A `Device` launches kernels; all that is above it is written once, for NumPy and CuPy."""

from .base import Device, array_module, like, on_gpu, sum_by, to_host, widen
from .choice import CudaStatus, choose_device, probe_cuda

__all__ = [
    "CudaStatus",
    "Device",
    "array_module",
    "choose_device",
    "like",
    "on_gpu",
    "probe_cuda",
    "sum_by",
    "to_host",
    "widen",
]
