"""Where the work runs. A `Device` launches kernels; all that is above it is written once, for NumPy and CuPy."""

from .base import Device, array_module, like, to_host
from .choice import CudaStatus, choose_device, probe_cuda

__all__ = ["CudaStatus", "Device", "array_module", "choose_device", "like", "probe_cuda", "to_host"]
