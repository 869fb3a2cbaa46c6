"""The equality tests under NVIDIA's compute-sanitizer, with its tools side by side."""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from .report import Report

_TOOLS = ("memcheck", "racecheck", "synccheck")
# CuPy's pool would hide an overrun from one array into the next.
_WITHOUT_POOL = "import sys, cupy, pytest; cupy.cuda.set_allocator(None); sys.exit(pytest.main(sys.argv[1:]))"
_TESTS = ["-v", "-p", "no:cacheprovider", "tests/test_equality.py", "-k", "test_devices_agree and not covertype"]
_OPTIONS = ["--error-exitcode", "1", "--report-api-errors", "no"]  # libraries probe the driver by trial


def _stop(run: subprocess.Popen[bytes]) -> None:
    """End a sanitizer, and the tests that it started."""
    import psutil

    if run.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            for child in psutil.Process(run.pid).children(recursive=True):
                child.kill()
        run.kill()
        run.wait()


def run_sanitizers(report: Report) -> None:
    program = shutil.which("compute-sanitizer") or sys.exit("compute-sanitizer, of the CUDA toolkit, is not on PATH.")
    root, environment = Path(__file__).parents[2], os.environ | {"CI": "true", "PYTHONUNBUFFERED": "1"}
    with contextlib.ExitStack() as stack:
        runs = {}
        for tool in _TOOLS:
            log = stack.enter_context(tempfile.TemporaryFile("a+", errors="replace"))
            command = [program, "--tool", tool, *_OPTIONS, sys.executable, "-c", _WITHOUT_POOL, *_TESTS]
            runs[tool] = subprocess.Popen(command, stdout=log, stderr=log, cwd=root, env=environment), log
            stack.callback(_stop, runs[tool][0])
        for tool, (run, log) in runs.items():
            with report.step(tool) as note:
                try:
                    status = run.wait(report.seconds_left())
                except subprocess.TimeoutExpired:
                    status = None
                    _stop(run)
                log.seek(0)
                output = log.read()
                note(tests_passed=output.count("PASSED"), cut_off=status is None, output=output[-20_000:])
                # Each of the sanitizer's findings has a line that says where in a kernel it is.
                if status or "FAILED" in output or "=========     at " in output or "Race reported" in output:
                    print(output[-4000:])
                    note(error="The sanitizer or a test found a fault.")
