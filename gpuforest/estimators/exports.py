"""Ways out of a fitted forest. docs/saving.md describes each."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any


class ExportMixin:
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model atomically, as one checksummed file without pickle. `gpuforest.load` reads it."""
        from ..storage import save

        save(self, path)

    @property
    def estimators_(self: Any) -> Sequence[Any]:
        """The trees as scikit-learn's, each built when it is first used. A model with categories has none."""
        from ..export.sklearn import Estimators

        return self._cached(f"estimators, {getattr(self, 'voting', 'soft')} voting", lambda: Estimators(self))

    def to_sklearn(self) -> Any:
        """scikit-learn's forest of the same name, which predicts as this one does on float32 input."""
        from ..export.sklearn import to_sklearn

        return to_sklearn(self)

    def to_onnx(self) -> Any:
        """An `onnx.ModelProto` that takes a float64 matrix, `X`. Its metadata has the columns' names and levels."""
        from ..export.onnx import to_onnx

        return to_onnx(self)

    def to_treelite(self) -> Any:
        """A `treelite.Model` that takes a float64 matrix. Its attributes have the columns' names and levels."""
        from ..export.treelite import to_treelite

        return to_treelite(self)
