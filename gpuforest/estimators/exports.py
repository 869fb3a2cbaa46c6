"""Ways out of a fitted forest."""

from __future__ import annotations

import os


class ExportMixin:
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model atomically, as one checksummed file without pickle. `gpuforest.load` reads it."""
        from ..storage import save

        save(self, path)
