"""Test loss (Brier score or mean squared error) over that of scikit-learn's exact splits, averaged over seeds.

python -m bench.accuracy [FOLDER] [--only PATTERN] [--trees N] [--seeds N] [--most-rows N] [--extra-trees]
"""

from __future__ import annotations

import argparse
import os
import re
from pathlib import Path

import numpy as np

from .measure import Setting, geometric_mean, loss_of, make_model
from .tables import GENERATED, HARD_FOR_BINS, Case, in_folder


def relative_losses(case: Case, setting: Setting, n_seeds: int, most_rows: int) -> list[float]:
    """Ours over scikit-learn's, both on integer codes; then with native categories, if the table has any."""
    problem, losses = case.make(), []
    variants = [{}, *[{"categorical_features": list(problem.categories)}] * bool(problem.categories)]
    n_seeds *= 4 if len(problem.y) < 15_000 else 1  # small tables are noisy, and cheap
    for seed in range(n_seeds):
        train, test = problem.split(seed)
        train = train.rows(slice(most_rows))
        models = [make_model("gpuforest", case, train, setting, seed).set_params(**own) for own in variants]
        models.append(make_model("scikit-learn", case, train, setting, seed))
        losses.append([loss_of(model.fit(train.X, train.y, train.weights), test) for model in models])
    means = np.mean(losses, axis=0)
    return list(means[:-1] / means[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="Parquet files with a `target` column")
    parser.add_argument("--only", help="a regular expression for the names of these and the generated tables")
    parser.add_argument("--trees", type=int, default=100)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--most-rows", type=int, default=10**9, help="to train on")
    parser.add_argument("--extra-trees", action="store_true")
    args = parser.parse_args()
    cases = in_folder(args.folder) if args.folder else HARD_FOR_BINS
    if args.only:
        cases = {name: case for name, case in (cases | GENERATED).items() if re.search(args.only, name)}
    setting, ratios = Setting(args.trees, os.cpu_count() or 1, "auto"), []
    for name, case in cases.items():
        case = case._replace(extra_trees=case.extra_trees or args.extra_trees)
        plain, *native = relative_losses(case, setting, args.seeds, args.most_rows)
        ratios.append(plain)
        print(f"{name:34} {plain:.3f}" + "".join(f"  native categories {ratio:.3f}" for ratio in native), flush=True)
    print(f"geometric mean {geometric_mean(ratios):.3f}, worst {max(ratios):.3f}")


if __name__ == "__main__":
    main()
