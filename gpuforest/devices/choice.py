"""Find out whether CUDA works, and pick a device."""

from __future__ import annotations

import functools
import os
import sys
from pathlib import Path
from typing import NamedTuple

from ..warn import warn
from .base import Device
from .cpu import CpuDevice

_INSTALL = (
    'In the gpuforest checkout run `pip install ".[cuda13]"`, or `pip install ".[cuda12]"` if nvidia-smi reports '
    "CUDA 12. `gpuforest doctor` checks the result."
)


class CudaStatus(NamedTuple):
    usable: bool
    gpu_present: bool
    reason: str  # why it is not usable, and the cure; or the GPU's name


def _gpu_present() -> bool:
    """Whether the system shows an NVIDIA GPU that the user has not hidden. This loads no library."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    windows_driver = Path(os.environ.get("SYSTEMROOT", "C:/Windows"), "System32/nvcuda.dll")
    return (
        any(Path("/dev").glob("nvidia[0-9]*"))
        or Path("/usr/lib/wsl/lib/libcuda.so.1").exists()
        or windows_driver.exists()
    )


@functools.cache
def _probe(process: int) -> CudaStatus:
    """A forked child cannot use its parent's CUDA context, so each process asks for itself."""
    present = _gpu_present()
    if not present and "cupy" not in sys.modules:
        return CudaStatus(False, False, f"No NVIDIA GPU was found. With one, and its driver: {_INSTALL}")
    try:
        from .cuda import self_test

        return CudaStatus(True, True, self_test())
    except Exception as error:  # drivers, compilers and their bindings raise many kinds
        return CudaStatus(False, present, f"CUDA does not work ({type(error).__name__}: {error}). {_INSTALL}")


def probe_cuda() -> CudaStatus:
    return _probe(os.getpid())


def choose_device(name: str, n_jobs: int | None = None) -> Device:
    """The device for `device="auto" | "cuda" | "cpu"`."""
    if name != "cpu":
        status = probe_cuda()
        if status.usable:
            from .cuda import CudaDevice

            return CudaDevice()
        if name == "cuda":
            raise RuntimeError(f"device='cuda' cannot be used. {status.reason} Or pass device='cpu'.")
        if status.gpu_present:
            message = f"A GPU is present, but the CPU is used. {status.reason} device='cpu' silences this."
            warn(message, RuntimeWarning)
    return CpuDevice(n_jobs)
