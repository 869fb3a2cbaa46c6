"""Times explanations, importances and quantiles beside the usual packages, on one thread.

python -m bench.insight shap DATA.parquet          beside the shap package, on the same trees
python -m bench.insight importance DATA.parquet    beside scikit-learn's permutation_importance with one repeat
python -m bench.insight quantiles DATA.parquet     beside the quantile-forest package, with leaves of 5

The table's label is its column `target`. Text columns become integer codes, which the other packages need.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn import ensemble
from sklearn.inspection import permutation_importance
from sklearn.metrics import mean_pinball_loss

import gpuforest

LEVELS = [0.05, 0.5, 0.95]


def timed(function: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Any, float]:
    start = time.process_time()
    return function(*arguments, **options), time.process_time() - start


def compare(name: str, ours: float, theirs: float) -> None:
    print(f"{name}: {ours:.3f} s of CPU against {theirs:.3f} s, {theirs / ours:.1f}x")


def read(path: str, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    frame = pd.read_parquet(path).sample(frac=1, random_state=0)[:n_rows]
    y = frame.pop("target").to_numpy()
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        frame[name] = frame[name].astype("category").cat.codes
    return frame.to_numpy(np.float32), y


def forest(module: Any, options: argparse.Namespace, **parameters: Any) -> Any:
    kind = module.RandomForestClassifier if options.classify else module.RandomForestRegressor
    own = {"device": "cpu"} if module is gpuforest else {}
    return kind(options.trees, n_jobs=1, random_state=0, **own, **parameters)


def shap_values(X: np.ndarray, y: np.ndarray, options: argparse.Namespace) -> None:
    import shap

    for n_rows in (1, 64):  # compiles the kernels
        forest(gpuforest, options).fit(X[:50], y[:50]).shap_values(X[:n_rows])
    model = forest(gpuforest, options).fit(X, y)
    explainer = shap.TreeExplainer(model.to_sklearn())
    print(f"the first call, for one row: {timed(model.shap_values, X[:1])[1]:.3f} s")
    for n_rows in (1, 64):
        ours, our_time = timed(model.shap_values, X[:n_rows])
        theirs, their_time = timed(explainer.shap_values, X[:n_rows], check_additivity=False)
        compare(f"{n_rows} rows, largest difference {np.abs(ours - theirs).max():.1e}", our_time, their_time)


def importance(X: np.ndarray, y: np.ndarray, options: argparse.Namespace) -> None:
    forest(gpuforest, options).fit(X[:50], y[:50]).oob_permutation_importance(X[:50], y[:50])
    ours, our_time = timed(forest(gpuforest, options).fit(X, y).oob_permutation_importance, X, y)
    theirs, their_time = timed(permutation_importance, forest(ensemble, options).fit(X, y), X, y, n_repeats=1)
    agreement = np.corrcoef(ours.importances_mean, theirs.importances_mean)[0, 1]
    compare(f"importances, correlation {agreement:.3f}", our_time, their_time)


def quantiles(X: np.ndarray, y: np.ndarray, options: argparse.Namespace) -> None:
    from quantile_forest import RandomForestQuantileRegressor

    X = np.where(np.isnan(X), np.nanmedian(X, axis=0), X)  # the rival refuses gaps
    ours = forest(gpuforest, options, min_samples_leaf=5, quantiles=True)
    ours.fit(X[:50], y[:50]).predict_quantiles(X[:1], LEVELS)
    theirs = RandomForestQuantileRegressor(options.trees, min_samples_leaf=5, n_jobs=1, random_state=0)
    n_train, times = len(X) * 4 // 5, []
    for name, model, predict in (("gpuforest", ours, ours.predict_quantiles), ("rival", theirs, theirs.predict)):
        fit_time = timed(model.fit, X[:n_train], y[:n_train])[1]
        (found, predict_time), truth = timed(predict, X[n_train:], LEVELS), y[n_train:]
        losses = [f"{mean_pinball_loss(truth, found[:, k], alpha=level):.5g}" for k, level in enumerate(LEVELS)]
        covered = np.mean((found[:, 0] <= truth) & (truth <= found[:, -1]))
        print(f"{name}: 90% intervals cover {covered:.1%}; pinball loss at {LEVELS}: {', '.join(losses)}")
        times.append((fit_time, predict_time, fit_time + predict_time))
    for name, pair in zip(("fit", "predict", "both"), zip(*times, strict=True), strict=True):
        compare(name, *pair)


def main() -> None:
    benchmarks = {"shap": shap_values, "importance": importance, "quantiles": quantiles}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("data")
    parser.add_argument("--classify", action="store_true", help="the target holds classes")
    parser.add_argument("--rows", type=int, help="use a sample of so many")
    parser.add_argument("--trees", type=int, default=100)
    options = parser.parse_args()
    X, y = read(options.data, options.rows)
    print(f"{len(X):,} x {X.shape[1]}, {options.trees} trees")
    benchmarks[options.benchmark](X, y, options)


if __name__ == "__main__":
    main()
