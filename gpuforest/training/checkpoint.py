"""A folder that holds the finished trees of a fit, so that a run which was killed can go on."""

from __future__ import annotations

import contextlib
import json
import os
import secrets
import time
from collections.abc import Iterator
from pathlib import Path

from ..forest import Forest, join
from ..storage import ModelFileError, atomic_write
from ..storage.container import read_verified, unpack, write_file
from ..storage.trees import pack_forest, unpack_forest
from .scheduler import Harvest, LocalTrainer, Trainer

SAVE_SECONDS = 2.0  # trees that finish within this time share a file
_HEADER = "checkpoint.json"


class Checkpoint:
    """`random_state` serves a fit that has none of its own, and is the same when that fit resumes."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder, self._pending, self._saved_at = Path(folder).expanduser(), list[Forest](), time.monotonic()
        if self.folder.exists() and not self.folder.is_dir():
            raise NotADirectoryError(f"The checkpoint {str(folder)!r} is a file. Name a folder; it need not exist.")
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            header = json.loads((self.folder / _HEADER).read_bytes())
            self.random_state, self._digest = int(header["random_state"]), str(header["digest"])
        except FileNotFoundError:
            self.random_state, self._digest = secrets.randbelow(10**9), ""
            self._claim("")
        except (ValueError, LookupError, TypeError):
            raise ValueError(f"{self.folder / _HEADER} is not a gpuforest checkpoint. Name another folder.") from None

    @contextlib.contextmanager
    def keeping(self, trainer: Trainer, harvest: Harvest) -> Iterator[None]:
        """Adds the saved trees to the harvest, and saves those that the block adds, even if it then fails."""
        self._claim(trainer.apply(LocalTrainer.digest))
        while harvest.left and (part := self._load(harvest.left.start, trainer)):
            harvest.add(part.part(0, min(part.n_trees, len(harvest.left))))
        self._next = harvest.left.start
        harvest.watchers.append(self._keep)
        try:
            yield
        finally:
            self._save()

    def remove(self) -> None:
        """Delete our own files, and the folder if it holds no others."""
        for pattern in ("trees-*.part", ".trees-*.part.*.tmp", f".{_HEADER}.*.tmp", _HEADER):
            for path in self.folder.glob(pattern):
                path.unlink()
        with contextlib.suppress(OSError):
            self.folder.rmdir()

    def _claim(self, digest: str) -> None:
        if self._digest not in ("", digest) and any(self.folder.glob("trees-*.part")):
            raise ValueError(
                f"The checkpoint {str(self.folder)!r} holds trees for other data or parameters, or from another "
                "version of gpuforest. Run as before to resume; to start afresh, delete it or name another folder."
            )
        self._digest = digest
        with atomic_write(self.folder / _HEADER) as file:
            file.write(json.dumps({"random_state": self.random_state, "digest": digest}).encode())

    def _path(self, first: int) -> Path:
        return self.folder / f"trees-{self._digest[:8]}-{first:06}.part"

    def _load(self, first: int, trainer: Trainer) -> Forest | None:
        """The file of trees that starts at this number. A damaged one counts as absent, and is grown again."""
        try:
            packed = dict(zip(*unpack(*read_verified(self._path(first))), strict=True))
        except (FileNotFoundError, ModelFileError):
            return None
        return unpack_forest(packed, trainer.schema, list(trainer.plan.n_classes), len(trainer.targets.columns))

    def _keep(self, part: Forest) -> None:
        self._pending.append(part.host)
        if time.monotonic() - self._saved_at >= SAVE_SECONDS:
            self._save()

    def _save(self) -> None:
        parts, self._pending = self._pending, []
        if parts:
            first, self._next = self._next, self._next + sum(part.n_trees for part in parts)
            packed = pack_forest(join(parts))
            write_file(self._path(first), list(packed), list(packed.values()))
        self._saved_at = time.monotonic()
