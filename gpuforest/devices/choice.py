"""Find out whether CUDA works, and pick a device."""

from __future__ import annotations

import functools
import os
import re
import sys
from pathlib import Path
from typing import NamedTuple

from ..kernels.cache import place_cupy_cache
from ..warn import warn
from .base import Device
from .cpu import CpuDevice

_INSTALL = (
    'In the gpuforest checkout run `pip install ".[cuda13]"`, or `pip install ".[cuda12]"` if nvidia-smi reports '
    "CUDA 12. `gpuforest doctor` checks the result."
)
_FORKED = (
    "This process was forked from one that had used CUDA, and so cannot use it. "
    "Start processes with the 'spawn' or 'forkserver' method."
)
_NAME = re.compile(r"auto|cpu|cuda(?::all|:([0-9]+))?")

_cuda_users: set[int] = set()  # this process if it has used CUDA, or else a parent that had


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


def _is_forked() -> bool:
    return bool(_cuda_users - {os.getpid()})


@functools.cache
def _probe(process: int, gpu: int | None) -> CudaStatus:
    """A forked child cannot use its parent's CUDA context, so each process asks for itself."""
    present = _gpu_present()
    if not present and "cupy" not in sys.modules:
        return CudaStatus(False, False, f"No NVIDIA GPU was found. With one, and its driver: {_INSTALL}")
    if _is_forked():
        return CudaStatus(False, True, _FORKED)
    try:
        place_cupy_cache()
        from .cuda import count_gpus, self_test

        n_gpus = count_gpus()
        _cuda_users.add(process)
        if gpu is not None and gpu >= n_gpus:
            seen = f"There is no GPU {gpu}: this process sees {n_gpus}, numbered from 0 within CUDA_VISIBLE_DEVICES."
            return CudaStatus(False, True, f"{seen} Pass a lower number.")
        return CudaStatus(True, True, self_test(gpu))
    except Exception as error:  # drivers, compilers and their bindings raise many kinds
        return CudaStatus(False, present, f"CUDA does not work ({type(error).__name__}: {error}). {_INSTALL}")


def probe_cuda(gpu: int | None = None) -> CudaStatus:
    """Without a number, of CuPy's current GPU."""
    return _probe(os.getpid(), gpu)


def named_gpu(name: str) -> int | None:
    """The number in a value of `device`, if it has one. Refuses a value that names no device."""
    if not (match := isinstance(name, str) and _NAME.fullmatch(name)):
        raise ValueError(
            f"device must be 'auto', 'cpu', 'cuda', 'cuda:all', or a GPU's number as in 'cuda:1', not {name!r}."
        )
    return int(match[1]) if match[1] else None


def _usable_gpus(gpus: list[int]) -> list[int]:
    for gpu in gpus:
        if not (status := probe_cuda(gpu)).usable:
            warn(f"GPU {gpu} is left out. {status.reason} CUDA_VISIBLE_DEVICES can hide it.", RuntimeWarning)
    return [gpu for gpu in gpus if probe_cuda(gpu).usable]


def choose_device(name: str, n_jobs: int | None = None, input_gpu: int | None = None) -> Device:
    """The device for a value of `device`. Unless that has a number, a GPU that holds the input comes first."""
    gpu = input_gpu if (named := named_gpu(name)) is None else named
    if name != "cpu":
        status = probe_cuda(gpu)
        if status.usable:
            from .cuda import CudaDevice, count_gpus

            device = CudaDevice(gpu)
            if name == "cuda:all":
                others = [other for other in range(count_gpus()) if other != device.gpu]
                device.others = list(map(CudaDevice, _usable_gpus(others)))
            return device
        if name != "auto":
            raise RuntimeError(f"device={name!r} cannot be used. {status.reason} Or pass device='cpu'.")
        if status.gpu_present:
            message = f"A GPU is present, but the CPU is used. {status.reason} device='cpu' silences this."
            warn(message, RuntimeWarning)
    return CpuDevice(n_jobs)


def choose_for_prediction(name: str, n_jobs: int | None, input_gpu: int | None) -> Device:
    """Rows on a GPU are predicted there. A model still predicts where the GPU that it names is missing."""
    gpu = named_gpu(name)
    if name == "cpu" or _is_forked():
        return CpuDevice(n_jobs)
    is_there = input_gpu is None and gpu is not None and probe_cuda(gpu).usable
    return choose_device("auto", n_jobs, gpu if is_there else input_gpu)
