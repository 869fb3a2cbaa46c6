"""Replace a file all at once, or not at all."""

from __future__ import annotations

import contextlib
import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

FilePath = str | os.PathLike[str]


def _is_stream(path: FilePath) -> bool:
    """A pipe or a device, such as /dev/stdout, is written to and never replaced."""
    target = Path(path).expanduser()
    return target.exists() and not target.is_file() and not target.is_dir()


def _open_draft(path: FilePath) -> tuple[BinaryIO, Path]:
    """A new file beside the one that `path` names, and that one, with links followed."""
    name, target = os.fspath(path), Path(os.path.realpath(os.path.expanduser(path)))
    if target.is_dir() or name.endswith(("/", os.sep)):
        raise IsADirectoryError(errno.EISDIR, f"Cannot write {name!r}: it names a folder. Add a file name")
    if not target.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, f"Cannot write {name!r}: its folder does not exist. Create it first")
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, f"Cannot write {name!r}: the file is read-only. Choose another path")
    try:
        return open(target.with_name(f".{target.name[:40]}.{secrets.token_hex(6)}.tmp"), "xb"), target
    except OSError as error:
        raise OSError(error.errno, f"Cannot write {name!r}: {error.strerror}. Choose another folder") from None


def check_writable(path: FilePath) -> None:
    """Raise now the OSError that `atomic_write(path)` would start with. Nothing is changed."""
    if not _is_stream(path):
        draft, _ = _open_draft(path)
        draft.close()
        os.unlink(draft.name)


@contextlib.contextmanager
def atomic_write(path: FilePath) -> Iterator[BinaryIO]:
    """A binary file that becomes `path` when the block ends well. Until then an earlier file stays whole."""
    if _is_stream(path):
        with open(os.path.expanduser(path), "wb") as stream:
            yield stream
        return
    draft, target = _open_draft(path)
    try:
        with draft, open(draft.name, "r+b") as second:  # some writers close the file that they are given
            with contextlib.suppress(OSError):  # there is no earlier file, or the file system has no modes
                shutil.copymode(target, draft.name)
            yield draft
            draft.close()
            os.fsync(second.fileno())
        os.replace(draft.name, target)
    finally:
        Path(draft.name).unlink(missing_ok=True)
