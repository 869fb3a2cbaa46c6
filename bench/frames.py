"""Times fit and predict from frames and with native categories, beside the same rows in an array.

python -m bench.frames [--rows N] [--trees N]
"""

from __future__ import annotations

import argparse
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from gpuforest import RandomForestClassifier

from .measure import best_time
from .tables import generate

N_LEVELS = (3, 8, 12, 30, 200, 2000)


def with_categories(X: np.ndarray) -> tuple[np.ndarray, pd.DataFrame]:
    """The first columns cut into levels, in a shuffled order: as integer codes in an array, and as text in a frame."""
    rng, codes, frame = np.random.default_rng(0), X.copy(), pd.DataFrame(X).add_prefix("c")
    for j, count in enumerate(N_LEVELS):
        levels = rng.permutation(count)[X[:, j].argsort().argsort() * count // len(X)]
        codes[:, j], frame[f"c{j}"] = levels, np.char.mod("level %04d", np.arange(count))[levels]
    return codes, frame


def compare(inputs: dict[str, tuple[Any, dict[str, Any]]], y: np.ndarray, n_trees: int) -> None:
    """Each input comes with its parameters. The first is the one that all are compared with."""

    def times(X: Any, params: dict[str, Any]) -> list[float]:
        model = RandomForestClassifier(n_trees, random_state=0, **params)
        return [best_time(partial(model.fit, X, y), most=1), best_time(partial(model.predict, X), most=1)]

    seconds = np.min([[times(*given) for given in inputs.values()] for _ in range(4)], axis=0)
    for name, (fit, predict), ratios in zip(inputs, seconds, seconds / seconds[0], strict=True):
        print(f"{name:26} fit {fit:6.2f} s, {ratios[0]:.2f} of the first; predict {predict:6.3f} s, {ratios[1]:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--trees", type=int, default=100)
    args = parser.parse_args()
    X, y, *_ = generate(args.rows, 28, 2).split()[0]
    frame = pd.DataFrame(X).add_prefix("c")
    compare({"array": (X, {}), "pandas": (frame, {}), "Polars": (pl.from_pandas(frame), {})}, y, args.trees)
    codes, frame = with_categories(X)
    print(f"With categories of {N_LEVELS} levels:")
    inputs = {
        "codes taken as numbers": (codes, {}),
        "codes listed as categories": (codes, {"categorical_features": list(range(len(N_LEVELS)))}),
        "pandas text": (frame, {}),
        "Polars text": (pl.from_pandas(frame), {}),
    }
    compare(inputs, y, args.trees)


if __name__ == "__main__":
    main()
