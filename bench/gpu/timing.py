"""Timings, in seconds. Arrays start on the host unless a result's name says otherwise, and the GPU ends idle."""

from __future__ import annotations

import importlib.metadata
import multiprocessing
import os
import platform
import re
import shutil
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import gpuforest
from gpuforest.devices import probe_cuda

from ..measure import Setting, hardware, loss_of, make_model
from ..tables import Case, Problem
from .report import Note
from .steps import TEST_ROWS, Step, generated, scaled

_PACKAGES = (
    r"(numpy|numba.*|llvmlite|cupy.*|cuda.(core|bindings)|nvidia.nv(vm|jitlink).*|scikit.learn|xgboost.*|cuml.*)"
)
_N_RUNS = 3


def describe_machine() -> dict[str, Any]:
    if not probe_cuda().usable:
        sys.exit(probe_cuda().reason)
    versions = {found.name: found.version for found in importlib.metadata.distributions() if found.name}
    facts = {
        "hardware": hardware("cuda"),
        "system": platform.platform(),
        "versions": {"gpuforest": gpuforest.__version__, "python": platform.python_version()}
        | {name: versions[name] for name in sorted(versions) if re.fullmatch(_PACKAGES, name, re.IGNORECASE)},
    }
    if shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=name,memory.total,driver_version,power.limit", "--format=csv,noheader"]
        facts["gpus"] = subprocess.run(query, capture_output=True, text=True).stdout.splitlines()
    return facts


def _seconds(function: Callable[[], Any]) -> float:
    start = time.perf_counter()
    function()
    if cupy := sys.modules.get("cupy"):
        cupy.cuda.Device().synchronize()
    return time.perf_counter() - start


def _model(step: Step, train: Problem) -> Any:
    case = Case(lambda: train, step.params)
    return make_model(step.library, case, train, Setting(step.n_trees, os.cpu_count() or 1, "cuda"))


def _note_loss(model: Any, test: Problem, note: Note) -> None:
    note(test_loss=loss_of(model, test.rows(slice(TEST_ROWS))))


def _n_compiled() -> int:
    """How many of gpuforest's CUDA kernels this process did not find in the compile cache."""
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("gpuforest.kernels.cuda.")]
    kernels = {id(k): k for module in modules for k in vars(module).values() if type(k).__name__ == "CUDADispatcher"}
    return sum(len(kernel.stats.cache_misses) for kernel in kernels.values())


def time_first_use(scale: float, note: Note) -> None:
    """A process's first fit and prediction, with the start of CUDA and all compiling."""
    train, test = generated(scaled(100_000, scale), 2)
    model = gpuforest.RandomForestClassifier(3, device="cuda", random_state=0)
    note(fit=_seconds(lambda: model.fit(train.X, train.y)))
    note(predict=_seconds(lambda: model.predict(test.X)), kernels_compiled=_n_compiled())
    note(second_fit=_seconds(lambda: model.fit(train.X, train.y)))


def _repeat(what: str, run: Callable[[], float], note: Note) -> None:
    """A warm-up, and the median of the runs after it."""
    times = []
    for _ in range(1 + _N_RUNS):
        times.append(run())
        note(**{f"{what}_warm_up_and_runs": times})
    note(**{what: statistics.median(times[1:])})


def _rows_to_predict(step: Step, train: Problem, test: Problem) -> Any:
    return train.X if step.predicts == "training rows" else test.X


def time_step(step: Step, train: Problem, test: Problem, note: Note) -> None:
    import cupy

    model = None

    def fit() -> float:
        nonlocal model
        model = _model(step, train)  # the last one's memory is free again
        return _seconds(lambda: model.fit(train.X, train.y))

    if step.predicts:
        fit()
        note(predicted_rows=len(on_host := _rows_to_predict(step, train, test)))
        on_device = cupy.asarray(on_host)
        for what, rows in {
            "host_rows": on_host,
            "device_rows": on_device,
            "1000_device_rows": on_device[:1000],
        }.items():
            _repeat(f"predict_{what}", lambda rows=rows: _seconds(lambda: model.predict(rows)), note)
    else:
        _repeat("fit", fit, note)
    note(nodes=len(model.forest_.link))
    _note_loss(model, test, note)


def _run_peer(step: Step, train: Problem, test: Problem, pipe: Connection) -> None:
    """One run, after a small one that starts the library."""

    def note(**facts: Any) -> None:
        pipe.send(facts)

    warnings.showwarning = lambda message, *_: note(peer_warning=str(message)[:300])  # it may say that the CPU is used
    try:
        few = train.rows(slice(20_000))
        _model(step._replace(n_trees=1), few).fit(few.X, few.y)
        model = _model(step, train)
        note(max_depth=model.get_params()["max_depth"])
        note(fit=_seconds(lambda: model.fit(train.X, train.y)))
        if step.predicts:
            rows = _rows_to_predict(step, train, test)
            model.predict(rows[:20_000])
            note(predicted_rows=len(rows), predict_host_rows=_seconds(lambda: model.predict(rows)))
        _note_loss(model, test, note)
    except Exception as error:
        note(peer_error=f"{type(error).__name__}: {error}"[:2000])


def time_peer(step: Step, train: Problem, test: Problem, note: Note, seconds: float) -> None:
    """Another library, in a process of its own, which can be stopped after `seconds` and may crash."""
    import cupy

    cupy.get_default_memory_pool().free_all_blocks()
    context, end = multiprocessing.get_context("spawn"), time.monotonic() + seconds
    ours, theirs = context.Pipe(duplex=False)
    process, fit_began = context.Process(target=_run_peer, args=(step, train, test, theirs)), None
    process.start()
    theirs.close()
    try:
        while ours.poll(max(end - time.monotonic(), 0)):
            note(**(facts := ours.recv()))
            if "max_depth" in facts or "fit" in facts:  # sent just before the fit, and just after
                fit_began = None if "fit" in facts else time.monotonic()
        note(cut_off=True, **({"fit_takes_more_than": time.monotonic() - fit_began} if fit_began else {}))
    except EOFError:
        process.join(5)
        if process.exitcode:
            note(peer_error=f"Its process ended with status {process.exitcode}.")
    finally:
        process.kill()
        process.join()
