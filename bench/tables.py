"""The tables that benchmarks run on: generated ones, and any folder of Parquet files with a `target` column."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np


class Problem(NamedTuple):
    X: np.ndarray  # float32; a category holds its level's index
    y: np.ndarray  # integers for classification, floats for regression
    weights: np.ndarray | None = None
    categories: tuple[int, ...] = ()

    def rows(self, index: Any) -> Problem:
        weights = None if self.weights is None else self.weights[index]
        return Problem(self.X[index], self.y[index], weights, self.categories)

    def split(self, seed: int = 0) -> tuple[Problem, Problem]:
        """80% to train on, 20% to test."""
        order = np.random.default_rng(seed).permutation(len(self.y))
        return self.rows(order[len(order) // 5 :]), self.rows(order[: len(order) // 5])

    @property
    def is_regression(self) -> bool:
        return self.y.dtype.kind == "f"


class Case(NamedTuple):
    make: Callable[[], Problem]
    params: dict[str, Any] = {}  # noqa: RUF012
    extra_trees: bool = False


def generate(
    n_rows: int, n_features: int, n_classes: int, missing: float = 0.0, weighted: bool = False, n_outputs: int = 1
) -> Problem:
    """`n_rows` to train on, and a quarter more. Products, steps and waves of some columns, with noise.

    Columns are normal, skewed or whole numbers. No classes means regression.
    """
    rng, n_rows = np.random.default_rng(n_features + n_classes), n_rows * 5 // 4
    X = rng.standard_normal((n_rows, n_features), np.float32)
    signals = []
    for _ in range(n_outputs + (n_classes > 10)):
        a, b, c, d, e = X[:, rng.permutation(min(n_features, 12))[:5]].T
        linear = X[:, :20] @ rng.normal(0, 0.2, min(n_features, 20)).astype(np.float32)
        signals.append(
            a * b + np.sin(2 * c) + (d > 0.5) + e + linear + rng.normal(0, 0.1 if n_classes > 10 else 0.5, n_rows)
        )
    X[:, 1::4], X[:, 2::4] = np.exp(X[:, 1::4]), (4 * X[:, 2::4]).round()
    if missing:
        X[rng.random(X.shape, np.float32) < missing] = np.nan

    def classes(signal: np.ndarray, count: int) -> np.ndarray:
        return np.searchsorted(np.quantile(signal, np.arange(1, count) / count), signal)

    if n_classes > 10:
        y = classes(signals[0], n_classes // 10) * 10 + classes(signals[1], 10)
    else:
        y = np.stack([classes(s, n_classes) if n_classes else s for s in signals], axis=1).squeeze()
    return Problem(X, y, rng.exponential(size=n_rows) if weighted else None)


def smooth(n_rows: int = 50_000) -> Problem:
    """A function of two columns with no noise: coarse bins show as error."""
    X = np.random.default_rng(0).random((n_rows, 2), np.float32)
    return Problem(X, np.sin(6.0 * X[:, 0].astype(float)) * np.cos(4 * X[:, 1]))


def crowded(n_rows: int = 50_000) -> Problem:
    """Ten common values that decide the target, and a continuous tail that would push them into one bin."""
    rng = np.random.default_rng(0)
    X, common = rng.normal(size=(n_rows, 5)).astype(np.float32), rng.random(n_rows) < 0.7
    X[:, 0] = np.where(common, rng.integers(0, 10, n_rows), 10 + rng.exponential(100, n_rows))
    return Problem(X, np.where(common, X[:, 0] % 2, 0.5) + 0.2 * X[:, 1] + rng.normal(0, 0.1, n_rows))


def like_covertype(n_rows: int = 464_810) -> Problem:
    """`n_rows` and a quarter more, of 7 classes: ten whole-number columns, and 44 that spell out two categories."""
    X, y, *_ = generate(n_rows, 10, 7)
    rng = np.random.default_rng(0)
    area, soil = (y + rng.integers(0, 2, len(y))) % 4, (5 * y + rng.geometric(0.15, len(y))) % 40
    return Problem(np.c_[(50 * X).round(), np.eye(4)[area], np.eye(40)[soil]].astype(np.float32), y)


def read_parquet(path: Path) -> Problem:
    """Text and categories become integer codes. A float target means regression."""
    import pandas as pd

    frame = pd.read_parquet(path)
    y = frame.pop("target")
    categories = tuple(j for j, dtype in enumerate(frame.dtypes) if not pd.api.types.is_numeric_dtype(dtype))
    for name in frame.columns[list(categories)]:
        codes = pd.factorize(frame[name], sort=True)[0]
        frame[name] = np.where(codes < 0, np.nan, codes)
    X = np.ascontiguousarray(frame.to_numpy(np.float32, na_value=np.nan))
    return Problem(
        X, y.to_numpy(np.float64) if y.dtype.kind == "f" else pd.factorize(y, sort=True)[0], None, categories
    )


def in_folder(folder: Path) -> dict[str, Case]:
    return {path.stem: Case(partial(read_parquet, path)) for path in sorted(folder.glob("*.parquet"))}


def _case(*shape: int, extra_trees: bool = False, params: dict[str, Any] | None = None, **options: Any) -> Case:
    return Case(partial(generate, *shape, **options), params or {}, extra_trees)


GENERATED = {
    "1k x 20, 2 classes": _case(1000, 20, 2),
    "20k x 28, 2 classes": _case(20_000, 28, 2),
    "20k x 28, regression": _case(20_000, 28, 0),
    "200k x 5, 2 classes": _case(200_000, 5, 2),
    "200k x 5, regression": _case(200_000, 5, 0),
    "200k x 50, 10 classes": _case(200_000, 50, 10),
    "50k x 20, 300 classes": _case(50_000, 20, 300),
    "50k x 500, 2 classes": _case(50_000, 500, 2),
    "5k x 5000, 2 classes": _case(5000, 5000, 2),
    "200k x 28, weights": _case(200_000, 28, 2, weighted=True),
    "200k x 28, missing values": _case(200_000, 28, 2, missing=0.1),
    "100k x 28, 4 outputs": _case(100_000, 28, 0, n_outputs=4),
    "200k x 28, extra-trees": _case(200_000, 28, 2, extra_trees=True),
    "100k x 28, extra-trees regression": _case(100_000, 28, 0, extra_trees=True),
    "1M x 28, 2 classes": _case(1_000_000, 28, 2),
    "1M x 28, 2 classes, depth 8": _case(1_000_000, 28, 2, params={"max_depth": 8}),
    "1M x 28, 2 classes, depth 16": _case(1_000_000, 28, 2, params={"max_depth": 16}),
    "covertype's shape, all features": Case(like_covertype, {"max_features": 1.0, "max_depth": 30}),
    "1M x 28, regression": _case(1_000_000, 28, 0),
    "10M x 28, 2 classes": _case(10_000_000, 28, 2),
}
HARD_FOR_BINS = {"smooth function": Case(smooth), "crowded bin": Case(crowded)}
