"""Check and time a real GPU in under eight minutes, from a checkout that need not be installed.

python -m bench.gpu [--sanitize]

It needs NumPy, Numba with numba-cuda, CuPy, scikit-learn and pytest. XGBoost and cuML join in where installed.
"""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
import time

from gpuforest.devices import probe_cuda

_TESTS = [sys.executable, "-m", "pytest", "-q", "-m", "cuda", "tests/test_equality.py"]
# CuPy's pool would hide an overrun from one array into the next.
_WITHOUT_POOL = "import sys, cupy, pytest; cupy.cuda.set_allocator(None); sys.exit(pytest.main(sys.argv[1:]))"
_SPEED = [sys.executable, "-m", "bench.speed", "--device", "cuda"]
_SECONDS = 470


def _steps(sanitize: bool) -> list[tuple[list[str], int]]:
    """Commands, the most telling first, each with the most seconds that it may take."""
    if sanitize:
        tool = shutil.which("compute-sanitizer") or sys.exit("compute-sanitizer, of the CUDA toolkit, is not on PATH.")
        tests = [sys.executable, "-c", _WITHOUT_POOL, *_TESTS[3:], "-k", "test_devices_agree and not covertype"]
        options = ["--error-exitcode", "1", "--report-api-errors", "no"]  # libraries probe the driver by trial
        return [([tool, "--tool", check, *options, *tests], 235) for check in ("memcheck", "racecheck")]
    return [
        ([*_TESTS, "tests/test_growth.py"], 220),
        ([*_SPEED, "--peers", "--only", "^10?M x 28, (2 classes|regression)$|covertype"], 90),
        ([*_SPEED, "--peers", "XGBoost", "cuML", "--only", "depth 16"], 90),
        ([*_SPEED, "--peers", "cuML", "scikit-learn", "--only", "^1M x 28, 2 classes$"], 150),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sanitize", action="store_true", help="run the tests under compute-sanitizer instead")
    steps, end, failed = _steps(parser.parse_args().sanitize), time.monotonic() + _SECONDS, False
    if not probe_cuda().usable:
        sys.exit(probe_cuda().reason)
    for command, seconds in steps:
        print("$", *command, flush=True)
        limit = max(min(seconds, end - time.monotonic()), 1)
        try:
            failed |= subprocess.run(command, timeout=limit, env={**os.environ, "CI": "true"}).returncode != 0
        except subprocess.TimeoutExpired:
            print(f"Stopped after {limit:.0f} s.")
            failed = True
    sys.exit(failed)


if __name__ == "__main__":
    main()
