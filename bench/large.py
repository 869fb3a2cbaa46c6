"""Measures training on very large tables. Each measurement checks its answer, and runs alone:

python -m bench.large parquet    peak memory for 50M rows from a Parquet file, which stays in the temporary folder
python -m bench.large cells      a table of more than 2^31 cells (needs 16 GB)
python -m bench.large scaling    time and memory from 1M to 10M rows
python -m bench.large workers    two Dask workers beside one
"""

import argparse
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from bench.files import measured, parts, write
from gpuforest import RandomForestClassifier
from gpuforest.cli.demo import generated_table
from gpuforest.devices.cpu import count_threads


def in_fresh_process(function: Callable[..., Any], *args: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def compiled(n_trees: int, **params: Any) -> RandomForestClassifier:
    """An estimator whose kernels are loaded."""
    model = RandomForestClassifier(2, random_state=0, **params).fit(*generated_table(20_000, seed=1))
    return model.set_params(n_estimators=n_trees)


def check_accuracy(model: RandomForestClassifier) -> None:
    X, y = generated_table(20_000, seed=1)
    accuracy, guessing = model.score(X, y), np.bincount(y).max() / len(y)
    assert accuracy > guessing + 0.1, (accuracy, guessing)


def parquet(rows: int = 50_000_000, trees: int = 20, device: str = "auto") -> None:
    path = Path(tempfile.gettempdir(), f"gpuforest-bench-{rows}.parquet")
    if not path.exists():
        in_fresh_process(write, path.with_suffix(".draft"), rows)
        path.with_suffix(".draft").rename(path)
    model = compiled(trees, max_samples=0.02, device=device)
    print(f"{rows:,} rows, {path.stat().st_size / 1e9:.1f} GB in {path}. The target is a peak under 2 GB.")
    with measured("fit"):
        model.fit(path, "target")
    check_accuracy(model)


def cells(rows: int = 68_000_000, trees: int = 1, device: str = "auto") -> None:
    """Only the last rows have a second class, so an index that wraps around cannot find it."""
    rng, n_last = np.random.default_rng(0), 200_000
    X, y = rng.integers(100, size=(rows, 32), dtype=np.int8), np.zeros(rows, np.int8)
    X[:, -1] = np.arange(rows) >= rows - n_last
    y[-n_last:] = X[-n_last:, 3] > X[-n_last:, 4]
    print(f"{X.size:,} cells, {X.size / 2**31:.3f} times 2^31")
    for name, params, most_wrong in [("all rows", {"bootstrap": False}, 0), ("a sample", {"max_samples": 0.05}, 5000)]:
        model = RandomForestClassifier(trees, max_features=None, random_state=0, device=device, **params)
        with measured(name):
            n_wrong = np.count_nonzero(model.fit(X, y).predict(X) != y)
        print(f"{n_wrong:,} rows wrong; at most {most_wrong:,} may be")
        assert n_wrong <= most_wrong


def _peak_resident() -> int:
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def _fit_array(rows: int, trees: int, device: str) -> tuple[float, float]:
    """Seconds for each tree, and the peak bytes on top of the input and the libraries."""
    model, start = compiled(trees, device=device), 0
    X, y = np.empty((rows, model.n_features_in_), np.float32), np.empty(rows, np.int8)
    for block, labels in parts(rows):
        X[start : start + len(block)], y[start : start + len(block)] = block, labels
        start += len(block)
    del block, labels
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, began = psutil.Process().memory_info().rss, time.perf_counter()
    with measured("fit"):
        model.fit(X, y)
    seconds, peak = (time.perf_counter() - began) / trees, _peak_resident() - before
    allowed = 4 * X.size + 64 * rows * count_threads(None) + 2 * model.forest_.nbytes
    print(f"{rows:12,} rows  {seconds:7.3f} s a tree  peak {peak / 1e9:.2f} GB of {allowed / 1e9:.2f} GB allowed")
    check_accuracy(model)
    return seconds, peak


def scaling(rows: int = 10_000_000, trees: int = 8, device: str = "auto") -> None:
    small, large = (in_fresh_process(_fit_array, n_rows, trees, device) for n_rows in (rows // 10, rows))
    print(f"time {large[0] / small[0]:.1f}x (at most 14x), memory {large[1] / small[1]:.1f}x (at most 10x)")


def _fit_on_workers(n_workers: int, rows: int, trees: int, device: str) -> tuple[float, Any]:
    import dask.array
    from distributed import Client, wait

    from gpuforest.dask import RandomForestClassifier

    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with Client(n_workers=n_workers, threads_per_worker=1, **local) as client:
        size, n_features = rows // 8, generated_table(1, seed=0)[0].shape[1]
        tables = [dask.delayed(generated_table)(size, seed=100 + i) for i in range(8)]
        X = dask.array.concatenate([dask.array.from_delayed(t[0], (size, n_features), np.float32) for t in tables])
        y = dask.array.concatenate([dask.array.from_delayed(t[1], (size,), int) for t in tables])
        X, y = client.persist([X, y])
        wait([X, y])
        model = RandomForestClassifier(4, max_samples=1000, random_state=0, device=device).fit(X, y)  # loads kernels
        began = time.perf_counter()
        model.set_params(n_estimators=trees, max_samples=None).fit(X, y)
        seconds = time.perf_counter() - began
    print(f"{n_workers} of one thread  {seconds:7.2f} s")
    return seconds, model.to_local()


def workers(rows: int = 1_000_000, trees: int = 100, device: str = "cpu") -> None:
    (one, model), (two, same) = (_fit_on_workers(n_workers, rows, trees, device) for n_workers in (1, 2))
    assert all(map(np.array_equal, model.forest_.arrays().values(), same.forest_.arrays().values()))
    check_accuracy(model)
    print(f"two workers are {one / two:.2f}x as fast (at least 1.7x)")


def main() -> None:
    measurements = {function.__name__: function for function in (parquet, cells, scaling, workers)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measurement", choices=measurements)
    for flag, kind in (("--rows", int), ("--trees", int), ("--device", str)):
        parser.add_argument(flag, type=kind, default=argparse.SUPPRESS)
    arguments = vars(parser.parse_args())
    measurements[arguments.pop("measurement")](**arguments)


if __name__ == "__main__":
    main()
