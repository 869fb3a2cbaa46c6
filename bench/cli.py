"""Times `gpuforest train` and `gpuforest predict` as new processes, on a table with six columns of text.

python -m bench.cli [--rows N ...] [--trees N]
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd

from gpuforest import RandomForestClassifier, load

from .frames import with_categories
from .measure import best_time
from .startup import installed_environment
from .tables import generate


def command_time(*words: object) -> float:
    command = [sys.executable, "-m", "gpuforest", *map(str, words)]
    return best_time(
        partial(subprocess.run, command, env=installed_environment(), check=True, capture_output=True), 60, 3
    )


def measure(n_rows: int, n_trees: int, folder: Path) -> None:
    X, y, *_ = generate(n_rows, 28, 2).split()[0]
    frame, saved, answers = with_categories(X)[1], folder / "model.gf", folder / "answers.parquet"
    model = RandomForestClassifier(n_trees, oob_score=True, random_state=0).fit(frame, y)
    fit, predict = best_time(partial(model.fit, frame, y)), best_time(partial(model.predict, frame))
    print(f"{n_rows:,} x 28\n  in Python  fit   {fit:6.3f} s  predict {predict:6.3f} s")
    for kind in ("parquet", "csv"):
        path = folder / f"table.{kind}"
        getattr(frame.assign(target=y), f"to_{kind}")(path, index=False)
        fit = command_time("train", path, "-t", "target", "-o", saved, "--n-estimators", n_trees, "--random-state", 0)
        predict = command_time("predict", saved, path, "-o", answers)
        assert abs(load(saved).oob_score_ - model.oob_score_) < 0.05
        assert (pd.read_parquet(answers)["prediction"] == y).mean() > 0.95
        print(f"  {kind:10} train {fit:6.3f} s  predict {predict:6.3f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 200_000])
    parser.add_argument("--trees", type=int, default=100)
    args = parser.parse_args()
    for n_rows in args.rows:
        with tempfile.TemporaryDirectory() as folder:
            measure(n_rows, args.trees, Path(folder))


if __name__ == "__main__":
    main()
