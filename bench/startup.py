"""How long a new process takes to import, fit and predict, with an empty compile cache and then a warm one.

python -m bench.startup
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile

from .measure import best_time

SCRIPT = """
import numpy as np, gpuforest
X = np.random.default_rng(0).normal(size=(1000, 10))
gpuforest.RandomForestClassifier().fit(X, X[:, 0] > X[:, 1]).predict(X)
"""


def installed_environment() -> dict[str, str]:
    """For a process that keeps its bytecode, as an installed package has it."""
    return {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}


def main() -> None:
    with tempfile.TemporaryDirectory() as cache:
        env = installed_environment() | {"NUMBA_CACHE_DIR": cache}
        for name, script, runs in (
            ("empty cache", SCRIPT, 1),
            ("warm cache", SCRIPT, 5),
            ("importing scikit-learn's forests alone", "import sklearn.ensemble", 5),
        ):
            command = [sys.executable, "-c", script]
            print(f"{name}: {best_time(lambda c=command: subprocess.run(c, env=env, check=True), 60, runs):.2f} s")


if __name__ == "__main__":
    main()
