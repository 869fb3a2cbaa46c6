"""What is checked and timed, in which order, and on which tables."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import numpy as np
from sklearn.datasets import make_classification, make_regression

from gpuforest.devices.cpu import host_free_bytes

from ..tables import Problem, generate, like_covertype

Split = tuple[Problem, Problem]  # to train on, and to test
TEST_ROWS = 200_000  # at most, for a loss
_MAKER_BYTES = 8 << 30  # the most that making one table takes

FIRST_USE = "first use"
EQUALITY = {"equality, 2 classes": 2, "equality, 7 classes": 7, "equality, regression": 0}


class Step(NamedTuple):
    name: str
    table: str
    n_trees: int
    params: dict[str, Any]
    library: str = "gpuforest"
    predicts: str | None = None  # "training rows" or "test rows", if a prediction is timed and not the fit


def scaled(count: int, scale: float, least: int = 200) -> int:
    return max(math.ceil(count * scale), least)


def timed_steps(scale: float) -> list[Step]:
    """The most telling first. Trees are full unless a name gives a depth.

    The tables of 1.95M x 128 and 7.8M x 16 are those of cuML 26.10's published benchmark, which does not give its
    forests' settings. Its nearest published suite has classifiers of 20 trees.
    """

    def fit(table: str, n_trees: int = 100, library: str = "gpuforest", **params: Any) -> Step:
        words = [f"{library}: fit {table}", f"{n_trees} trees", *(f"{key}={value}" for key, value in params.items())]
        return Step(", ".join(words), table, scaled(n_trees, scale, 1), params, library)

    def predict(table: str, n_trees: int, rows: str, library: str = "gpuforest") -> Step:
        return Step(f"{library}: predict {table}, {n_trees} trees", table, scaled(n_trees, scale, 1), {}, library, rows)

    return [
        fit("1M x 28"),
        fit("10M x 28"),
        fit("covertype", max_features=1.0, max_depth=30),
        fit("1.95M x 128", 20),
        fit("1.95M x 128"),
        predict("7.8M x 16", 20, "test rows"),
        predict("7.8M x 16", 100, "test rows"),
        predict("1M x 28", 100, "training rows"),
        fit("1M x 28", max_depth=16),
        fit("1.95M x 128 regression", 20),
        fit("1M x 28", library="XGBoost", max_depth=16),
        fit("1M x 28", library="XGBoost", max_depth=30),  # the most that it allows
        fit("1M x 28", library="cuML"),
        fit("1.95M x 128", 20, "cuML"),
        predict("7.8M x 16", 20, "test rows", "cuML"),
        fit("covertype", library="cuML", max_features=1.0, max_depth=30),
        fit("1M x 28", library="scikit-learn"),
    ]


def _cut(problem: Problem, n_rows: int) -> Split:
    """For rows that are already in random order."""
    return problem.rows(slice(n_rows)), problem.rows(slice(n_rows, None))


def generated(n_rows: int, n_classes: int, missing: float = 0.0) -> Split:
    return _cut(generate(n_rows, 28, n_classes, missing), n_rows)


def makers(scale: float, covertype: Problem | None) -> dict[str, Callable[[], Split]]:
    """They run on threads, so none may import a library: scikit-learn and gpuforest would find it half loaded."""

    def like_cuml(make: Any, n_rows: int, n_test: int, n_features: int, **options: Any) -> Split:
        X, y = make((n_rows := scaled(n_rows, scale)) + scaled(n_test, scale), n_features, random_state=0, **options)
        return _cut(Problem(np.ascontiguousarray(X, np.float32), y), n_rows)

    def forest_cover() -> Split:
        if covertype is None:
            return _cut(like_covertype(n_rows := scaled(464_810, scale)), n_rows)
        train, test = covertype.split()
        return train.rows(slice(scaled(len(train.y), scale))), test.rows(slice(scaled(len(test.y), scale)))

    two_classes = {"n_classes": 2, "n_informative": 2, "n_redundant": 2, "n_clusters_per_class": 2}
    return {
        "1M x 28": lambda: generated(scaled(1_000_000, scale), 2),
        "10M x 28": lambda: generated(scaled(10_000_000, scale), 2),
        "covertype": forest_cover,
        "1.95M x 128": lambda: like_cuml(make_classification, 1_953_125, 50_000, 128, **two_classes),
        "7.8M x 16": lambda: like_cuml(make_classification, 100_000, 7_812_500, 16, **two_classes),
        "1.95M x 128 regression": lambda: like_cuml(make_regression, 1_953_125, 50_000, 128),
    }


class Supply:
    """Makes each table once. Several are made side by side, ahead of need, but none while anything is timed."""

    def __init__(self, makers: dict[str, Callable[[], Split]]) -> None:
        """The makers are in the order of need."""
        self._makers, self._made = makers, dict[str, Future[Split]]()
        self._n_threads = max(min(os.cpu_count() or 1, host_free_bytes() // _MAKER_BYTES), 1)

    def start(self) -> None:
        """Begin the next few tables."""
        pool = ThreadPoolExecutor(self._n_threads)
        for name in [name for name in self._makers if name not in self._made][: self._n_threads]:
            self._made[name] = pool.submit(self._makers[name])
        pool.shutdown(wait=False)

    def get(self, name: str) -> Split:
        """When this returns, no thread is at work."""
        wait(self._made.values())
        while name not in self._made:
            self.start()
            wait(self._made.values())
        return self._made[name].result()
