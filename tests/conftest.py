"""CUDA tests run on a GPU when there is one, and under `cudaemu` otherwise. Other tests see no GPU."""

import importlib.util
import os
import sys

import numpy as np
import pytest

from gpuforest.devices import choice

ARCHITECTURES = (75, 89, 90, 120)
CAN_EMULATE = sys.platform == "linux" and importlib.util.find_spec("cupy") is not None
EMULATED = CAN_EMULATE and not choice._gpu_present()

if EMULATED:
    import cudaemu

    cudaemu.enable()
else:
    collect_ignore = ["cudaemu"]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the CUDA tests, and keep them in one process under xdist, so that kernels compile once."""
    for item in items:
        on_cuda = getattr(getattr(item, "callspec", None), "params", {}).get("device") == "cuda"
        if on_cuda or "cuda" in item.fixturenames:
            item.add_marker(pytest.mark.cuda)
            item.add_marker(pytest.mark.xdist_group("cuda"))


@pytest.fixture(autouse=True)
def _no_gpu_unless_asked(request, monkeypatch):
    if not request.node.get_closest_marker("cuda"):
        monkeypatch.setattr(choice, "_probe", lambda *args: choice.CudaStatus(False, False, "No GPU in this test."))


@pytest.fixture
def cuda():
    """CuPy. Under emulation, each kernel that the test launches must also build cleanly for real GPUs."""
    if not (EMULATED or choice._gpu_present()):
        message = 'no GPU, and the emulator needs Linux and `pip install ".[test]"`'
        pytest.fail(message) if os.environ.get("CI") else pytest.skip(message)
    import cupy

    assert choice.probe_cuda().usable, choice.probe_cuda().reason
    if not EMULATED:
        yield cupy
        return
    capacities = [pool.capacity for pool in cudaemu.pools]
    cudaemu.seed(0)
    cudaemu.launches.clear()
    cudaemu.traffic.reset()
    yield cupy
    for pool, capacity in zip(cudaemu.pools, capacities, strict=True):
        pool.capacity = capacity
    for build in cudaemu.compile_report(ARCHITECTURES, only_new=True):
        assert build.fits and not build.inexact and not build.spill_bytes, build


@pytest.fixture
def emulator(cuda):
    """`cudaemu`, for tests of what only it can count or limit."""
    if not EMULATED:
        pytest.skip("counts what the emulator sees")
    return cudaemu


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda":
        request.getfixturevalue("cuda")
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(7)
