"""Time one library on one table, in a process of its own, so that memory and thread pools are its alone."""

from __future__ import annotations

import importlib
import importlib.util
import multiprocessing
import os
import platform
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .tables import Case, Problem

MODULES = {
    "gpuforest": "gpuforest",
    "scikit-learn": "sklearn.ensemble",
    "oneDAL": "sklearnex.ensemble",
    "cuML": "cuml.ensemble",
    "XGBoost": "xgboost",
}
_XGBOOST_DEPTH = 30  # its trees need a limit


class Setting(NamedTuple):
    n_trees: int
    n_threads: int
    device: str


class Result(NamedTuple):
    fit: float  # seconds
    predict: float
    one_row: float
    first_fit: float  # of 5,000 rows, with whatever compiling or loading it takes
    loss: float  # Brier score or mean squared error
    peak_bytes: int  # of host memory during the fit, above what the process held with the input
    model_bytes: int  # for gpuforest only


def installed(library: str) -> bool:
    return importlib.util.find_spec(MODULES[library].partition(".")[0]) is not None


def supports(library: str, case: Case, problem: Problem) -> bool:
    """oneDAL hands the rest to scikit-learn; the others refuse it."""
    has_missing = bool(np.isnan(problem.X).any())
    if library == "oneDAL":
        return not has_missing and problem.y.ndim == 1 and problem.weights is None
    if library in ("cuML", "XGBoost"):
        plain = problem.y.ndim == 1 and not case.extra_trees
        return plain and (library == "XGBoost" or not (has_missing or problem.weights is not None))
    return True


def make_model(library: str, case: Case, problem: Problem, setting: Setting, seed: int = 0) -> Any:
    module, task = importlib.import_module(MODULES[library]), "Regressor" if problem.is_regression else "Classifier"
    params = {"n_estimators": setting.n_trees, "random_state": seed, **case.params}
    if library == "XGBoost":  # one round of `num_parallel_tree` trees
        n_features = problem.X.shape[1]
        share = 1.0 if problem.is_regression or "max_features" in params else int(n_features**0.5) / n_features
        params.pop("max_features", None)
        params = {"max_depth": _XGBOOST_DEPTH, "min_child_weight": 0, "subsample": 0.632, **params}
        params |= {"n_estimators": 1, "num_parallel_tree": setting.n_trees, "learning_rate": 1.0, "reg_lambda": 1e-5}
        return getattr(module, f"XGB{task}")(**params, colsample_bynode=share, device="cuda")
    own = {"gpuforest": {"device": setting.device, "n_jobs": setting.n_threads}, "cuML": {}}
    params |= own.get(library, {"n_jobs": setting.n_threads})
    return getattr(module, ("ExtraTrees" if case.extra_trees else "RandomForest") + task)(**params)


def loss_of(model: Any, test: Problem) -> float:
    if test.is_regression:
        return float(np.mean((model.predict(test.X) - test.y) ** 2))
    truth = test.y[:, None] == np.asarray(model.classes_)
    return float(((np.asarray(model.predict_proba(test.X)) - truth) ** 2).sum(axis=1).mean())


def best_time(function: Callable[[], Any], seconds: float = 1.0, most: int = 25) -> float:
    """The best of as many runs as start within `seconds`."""
    times: list[float] = []
    while not times or (sum(times) < seconds and len(times) < most):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def _resident_bytes(field: str) -> int:
    return 1024 * int(Path("/proc/self/status").read_text().partition(field)[2].split()[0])


def _time_and_peak(function: Callable[[], Any]) -> tuple[float, int]:
    """The peak is 0 where the system does not tell it."""
    try:
        Path("/proc/self/clear_refs").write_text("5")  # forgets the earlier peak
        before = _resident_bytes("VmRSS:")
    except OSError:
        return best_time(function, most=1), 0
    return best_time(function, most=1), _resident_bytes("VmHWM:") - before


def _measure(library: str, case: Case, setting: Setting) -> Result | None:
    warnings.simplefilter("ignore")
    train, test = case.make().split()
    if not supports(library, case, train):
        return None

    def fit(problem: Problem, model: Any) -> None:
        model.fit(problem.X, problem.y, **({} if problem.weights is None else {"sample_weight": problem.weights}))
        if library == "gpuforest" and setting.device == "cuda":
            importlib.import_module("cupy").cuda.Device().synchronize()

    few = np.union1d(
        np.arange(min(len(train.y), 5000)), [] if train.is_regression else np.unique(train.y, return_index=True)[1]
    )
    model = make_model(library, case, train, setting._replace(n_trees=2))
    first_fit = best_time(lambda: fit(train.rows(few.astype(int)), model), most=1)
    model.predict(test.X[:1]), model.predict(test.X[:5000])
    model = make_model(library, case, train, setting)
    seconds, peak = _time_and_peak(lambda: fit(train, model))
    if seconds < 2:
        seconds = min(seconds, best_time(lambda: fit(train, model), 2.0))
    predict, one_row = best_time(lambda: model.predict(test.X)), best_time(lambda: model.predict(test.X[:1]), 0.2, 200)
    size = model.forest_.nbytes if library == "gpuforest" else 0
    return Result(seconds, predict, one_row, first_fit, loss_of(model, test), peak, size)


def measure(library: str, case: Case, setting: Setting) -> Result | None:
    """None if the library lacks a feature that the case needs."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measure, library, case, setting).result()


def hardware(device: str) -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    cpu = next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), platform.machine())
    text = f"{cpu}, {os.cpu_count()} cores"
    return text + (f", {importlib.import_module('gpuforest.devices').probe_cuda().reason}" if device == "cuda" else "")


def geometric_mean(values: list[float]) -> float:
    return float(np.exp(np.mean(np.log(values))))
