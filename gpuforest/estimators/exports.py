"""Ways out of a fitted forest. docs/saving.md describes each."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np


class ExportMixin:
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model atomically, as one checksummed file without pickle. `gpuforest.load` reads it."""
        from ..storage import save

        save(self, path)

    @property
    def estimators_(self: Any) -> Sequence[Any]:
        """The trees as scikit-learn's, each built when it is first used. Categories need scikit-learn 1.10."""
        from ..export.sklearn import Estimators

        return self._cached(f"estimators, {getattr(self, 'voting', 'soft')} voting", lambda: Estimators(self))

    @property
    def is_categorical_(self: Any) -> np.ndarray | None:
        """As in scikit-learn, the mask of the features that have levels, or None if none has."""
        from ..export.common import level_features

        self._check_fitted()
        return level_features(self.schema_)

    def __len__(self: Any) -> int:
        """The number of trees."""
        self._check_fitted()
        return self.forest_.n_trees

    def __getitem__(self, index: int | slice) -> Any:
        return self.estimators_[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.estimators_)

    def __bool__(self) -> bool:
        """Without this, `if model:` would ask for the length, which an unfitted model lacks."""
        return True

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """NumPy would otherwise turn a list of models into a matrix of their trees, and build every one."""
        holder = np.empty((), object)
        holder[()] = self
        return holder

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
