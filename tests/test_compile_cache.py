"""Nothing that is wrong with a cache of compiled kernels stops work or changes an answer."""

import errno
import importlib.machinery
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

import numba
import pytest
from numba.core import caching, config

from gpuforest.kernels.cache import keep_on_disk

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="sets up folders as on Linux")


@pytest.fixture
def new_kernel(tmp_path, monkeypatch):
    """Makes a kernel as a new process would. Its package, home and temporary folder are under `tmp_path`."""
    for name in ("package", "home", "tmp"):
        (tmp_path / name).mkdir()
    (source := tmp_path / "package/double.py").write_text("def double(x):\n    return x + x\n")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home/cache"))
    monkeypatch.setattr(config, "CACHE_DIR", "")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    return lambda compile=numba.njit: keep_on_disk(compile(runpy.run_path(str(source), run_name="math")["double"]))


def is_loaded(kernel):
    """Whether it came from the cache. Either way, it must be right."""
    assert (kernel(21), kernel(0.75)) == (42, 1.5)
    return not kernel.stats.cache_misses


def lock_package_and_home(tmp_path):
    """Permissions do not stop root, but a file where the folder should be does."""
    (tmp_path / "package/__pycache__").touch()
    (tmp_path / "home/cache").touch()


DAMAGE = {
    "emptied": lambda content: b"",
    "cut": lambda content: content[: len(content) // 2],
    "zeroed inside": lambda content: content[:20] + bytes(len(content) - 40) + content[-20:],
}


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_replaced(new_kernel, tmp_path, suffix, damage):
    assert not is_loaded(new_kernel())
    for path in tmp_path.rglob(f"*.{suffix}"):
        path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert not is_loaded(new_kernel())
    assert is_loaded(new_kernel())


def test_machine_code_that_was_altered_is_never_run(new_kernel, tmp_path):
    is_loaded(new_kernel())
    for path in tmp_path.rglob("*.nbc"):
        content = bytearray(path.read_bytes())
        start = content.index(b"\x7fELF") + 64
        content[start : start + 512] = bytes(512)
        path.write_bytes(content)
    assert not is_loaded(new_kernel())


def test_code_for_other_argument_types_is_never_run(new_kernel, tmp_path):
    is_loaded(new_kernel())
    first, second = tmp_path.rglob("*.nbc")
    second.write_bytes(first.read_bytes())
    assert not is_loaded(new_kernel())


def test_a_full_disk_costs_only_the_cache(new_kernel, monkeypatch):
    def no_room(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    kernel = new_kernel()
    monkeypatch.setattr(caching.IndexDataCacheFile, "_open_for_write", no_room)
    assert not is_loaded(kernel)


def test_with_a_locked_package_and_home_the_temporary_folder_serves(new_kernel, tmp_path):
    lock_package_and_home(tmp_path)
    assert not is_loaded(new_kernel())
    assert is_loaded(new_kernel())
    assert [path.stat().st_mode & 0o777 for path in (tmp_path / "tmp").iterdir()] == [0o700]
    assert config.CACHE_DIR == ""


def test_a_temporary_folder_that_others_can_write_to_is_not_used(new_kernel, tmp_path):
    lock_package_and_home(tmp_path)
    is_loaded(new_kernel())
    next((tmp_path / "tmp").iterdir()).chmod(0o777)
    assert not is_loaded(new_kernel())


def test_no_writable_folder_is_needed(new_kernel, tmp_path):
    lock_package_and_home(tmp_path)
    (tmp_path / "tmp").rmdir()
    assert not is_loaded(new_kernel())


def test_a_cuda_kernel_finds_the_temporary_folder_too(cuda, new_kernel, tmp_path):
    import numba.cuda

    lock_package_and_home(tmp_path)
    assert Path(new_kernel(numba.cuda.jit).stats.cache_path).is_relative_to(tmp_path / "tmp")


@pytest.mark.skipif(importlib.machinery.PathFinder.find_spec("cupy") is None, reason="needs CuPy")
@pytest.mark.parametrize("disk_is_full", [False, True])
def test_cupy_loads_with_a_locked_home(tmp_path, disk_is_full):
    (tmp_path / "home").touch()
    script = (
        "import os, resource, runpy, sys\n"
        + "resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))\n" * disk_is_full
        + "runpy.run_path(sys.argv[1])['place_cupy_cache']()\n"
        + "import cupy\n"
        + "print(os.environ.get('CUPY_CACHE_IN_MEMORY', os.environ['CUPY_CACHE_DIR']))"
    )
    env = {name: value for name, value in os.environ.items() if not name.startswith("CUPY_CACHE")}
    env |= {"HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path)}
    command = [sys.executable, "-B", "-c", script, keep_on_disk.__code__.co_filename]
    printed = subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout.strip()
    assert printed == "1" if disk_is_full else Path(printed).is_relative_to(tmp_path)
