"""The disk caches of compiled kernels. A cache only saves time, so nothing that is wrong with one may stop work."""

import contextlib
import hashlib
import os
import pickle
import stat
import sys
import tempfile
from pathlib import Path
from typing import Any

from numba.core import config

_CUPY_CACHE_BYTES = 4 << 20  # about what CuPy compiles for a fit


class _CheckedFiles:
    """Numba's index and code files for one kernel, with a checksum. What is damaged counts as absent.

    Code is stored with its key, because a lost index, or two processes that compile at once, can leave the index
    pointing at the code for other argument types.
    """

    def __init__(self, files: Any) -> None:
        self._files, self.flush = files, files.flush

    def load(self, key: Any) -> Any:
        with contextlib.suppress(Exception):  # unpickling damaged bytes can raise anything
            checksum, content = self._files.load(key)
            if hashlib.sha256(content).digest() == checksum:
                stored_key, code = pickle.loads(content)
                return code if stored_key == key else None
        return None

    def save(self, key: Any, code: Any) -> None:
        try:
            self._files._load_index().get(key)
        except Exception:
            self.flush()
        content = self._files._dump((key, code))
        self._files.save(key, (hashlib.sha256(content).digest(), content))


def _private_folder() -> Path:
    """Ours in the temporary folder. Cached code gets run, so one that anybody else could write to is refused."""
    user = os.getuid() if hasattr(os, "getuid") else None  # on Windows, each user has a temporary folder
    folder = Path(tempfile.gettempdir(), f"gpuforest-kernels-{user or 0}")
    folder.mkdir(0o700, exist_ok=True)
    status = folder.lstat()
    if user is not None and (status.st_uid != user or status.st_mode & 0o022 or not stat.S_ISDIR(status.st_mode)):
        raise PermissionError(f"{folder} is not private.")
    return folder


def _enable_caching(kernel: Any) -> None:
    try:
        kernel.enable_caching()
    except RuntimeError:  # Numba can write to none of NUMBA_CACHE_DIR, the package and the home folder
        given, config.CACHE_DIR = config.CACHE_DIR, str(_private_folder())
        try:
            kernel.enable_caching()
        finally:
            config.CACHE_DIR = given


def keep_on_disk(kernel: Any) -> Any:
    """Give a CPU or CUDA kernel a disk cache. Where no folder can be written, each process compiles it anew."""
    try:
        _enable_caching(kernel)
    except (OSError, RuntimeError):
        return kernel
    kernel._cache._cache_file = _CheckedFiles(kernel._cache._cache_file)
    kernel._cache._guard_against_spurious_io_errors = lambda: contextlib.suppress(OSError)  # such as a full disk
    return kernel


def _check_room(folder: Path) -> None:
    """Only writing tells: the free space that a disk reports says nothing of quotas."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=folder) as file:
        file.write(bytes(_CUPY_CACHE_BYTES))


def place_cupy_cache() -> None:
    """Call before CuPy is imported or compiles: it fails at both unless it can write to its cache's folder."""
    with contextlib.suppress(OSError):
        _check_room(Path(os.environ.get("CUPY_CACHE_DIR") or os.path.expanduser("~/.cupy/kernel_cache")))
        return
    if "cupy" not in sys.modules:  # it reads CUPY_CACHE_DIR once
        try:
            _check_room(folder := _private_folder() / "cupy")
            os.environ["CUPY_CACHE_DIR"] = str(folder)
            return
        except OSError:
            os.environ["CUPY_CACHE_DIR"] = sys.prefix  # it must exist, and is never used
    os.environ["CUPY_CACHE_IN_MEMORY"] = "1"
