"""`gpuforest demo`."""

import time
from collections import Counter
from typing import Annotated, Any

import numpy as np
import typer

from ..devices import choose_device
from ..estimators import RandomForestClassifier
from .command import Report
from .display import note, table, working
from .flags import DeviceFlags

_ROWS = {"cpu": 500_000, "cuda": 2_000_000}


def generated_table(n_rows: int, n_features: int = 28, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Normal features, and a class that depends on five of them through a curved, noisy boundary."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_features), np.float32)
    signal = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + np.abs(X[:, 3]) + X[:, 4]
    return X, (signal + rng.normal(0, 0.25, n_rows) > 0.8).astype(np.int32)


def _trial(name: str, X: np.ndarray, y: np.ndarray, model: Any) -> dict[str, Any]:
    """Trains on four rows in five, and tests on the others."""
    held_out = np.arange(len(X)) % 5 == 0
    X_train, y_train, X_test, y_test = X[~held_out], y[~held_out], X[held_out], y[held_out]
    start = time.perf_counter()
    model.fit(X_train, y_train)
    seconds = time.perf_counter() - start
    return {
        "table": name,
        "n_rows": len(X_train),
        "n_features": X.shape[1],
        "fit_seconds": seconds,
        "accuracy": float(model.score(X_test, y_test)),
        "row_label": int(y_test[0]),
        "row_votes": dict(Counter(model.predict_trees(X_test[:1])[0].tolist()).most_common()),
    }


def demo(
    hardware: DeviceFlags,
    rows: Annotated[
        int | None, typer.Option(min=10, help="Generated rows. Default: 500,000 on a CPU, 2,000,000 on a GPU.")
    ] = None,
    n_estimators: Annotated[int, typer.Option(min=1, help="Trees in each forest.")] = 100,
) -> Report:
    """Train on a real table and on a large generated one."""
    from sklearn.datasets import load_digits

    device = choose_device(hardware.device, hardware.n_jobs).name
    model = RandomForestClassifier(2, random_state=0, **hardware.given())
    X, y = load_digits(return_X_y=True)
    digits, generated = (X.astype(np.float32), y), generated_table(rows or _ROWS[device])
    note("The first run compiles the kernels; later runs load them from a cache.")
    start = time.perf_counter()
    with working("Preparing the kernels"):
        for X, y in (digits, generated_table(5000)):  # many classes and two have kernels of their own
            _trial("warm-up", X, y, model)
    warm_up = time.perf_counter() - start

    model.set_params(n_estimators=n_estimators)
    trials = [_trial("digits", *digits, model), _trial("generated", *generated, model.set_params(verbose=1))]
    results = [
        (t["table"], t["n_rows"], t["n_features"], f"{t['fit_seconds']:.2f} s", f"{t['accuracy']:.1%}") for t in trials
    ]
    votes = ", ".join(f"{count} for {label}" for label, count in trials[0]["row_votes"].items())
    parts = [
        f"Device: {device}. Kernels were ready after {warm_up:.1f} s.",
        table(["Table", "Training rows", "Features", f"Fit of {n_estimators} trees", "Test accuracy"], results),
        f"The trees' votes on one unseen handwritten {trials[0]['row_label']}: {votes}.",
    ]
    return Report({"device": device, "warm_up_seconds": warm_up, "n_estimators": n_estimators, "trials": trials}, parts)
