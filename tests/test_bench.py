"""The GPU benchmark runs, keeps to its budget, and leaves a report."""

import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from bench import gpu
from bench.gpu import equality, steps
from bench.gpu.report import Report
from bench.gpu.sanitize import run_sanitizers


def run(tmp_path, only):
    status = gpu.main(["--scale", "0.0002", "--json", str(tmp_path / "out.json"), "--seconds", "3000", "--only", only])
    return status, json.loads((tmp_path / "out.json").read_text())


def test_a_tiny_run_checks_and_times(cuda, tmp_path):
    status, report = run(tmp_path, "first|2 classes|(gpuforest|learn): .* 1M x 28, 100 trees$")
    assert status == 0 and report["finished"] and "numba" in report["versions"]
    first, equal, fit, predict, peer = report["steps"].values()
    assert first["fit"] > 0 and equal["equal"]
    assert fit["fit"] == sorted(fit["fit_warm_up_and_runs"][1:])[1] and (fit["rows"], fit["trees"]) == (200, 1)
    assert predict["predict_device_rows"] > 0 and predict["test_loss"] == fit["test_loss"]
    assert peer["fit"] > 0 and 0 < peer["test_loss"] < 2


def test_a_difference_between_the_devices_fails_the_run(cuda, tmp_path, monkeypatch):
    """The CPU's process does not see this patch."""
    monkeypatch.setattr(equality, "generated", lambda n_rows, *_, **__: steps.generated(n_rows + 4, 2))
    status, report = run(tmp_path, "2 classes")
    assert status == 1 and report["steps"]["equality, 2 classes"]["equal"] is False


def test_every_step_has_its_table():
    tables = {name: make() for name, make in steps.makers(1e-4, None).items()}
    shapes = {step.table: tables[step.table][0].X.shape for step in steps.timed_steps(1e-4)}
    assert list(shapes.values()) == [(200, 28), (1000, 28), (200, 54), (200, 128), (200, 16), (200, 128)]


def test_no_table_is_made_twice_or_during_a_timing(monkeypatch):
    made = []

    def make():
        time.sleep(0.02 * len(made))
        made.append(threading.get_ident())
        return len(made)

    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    monkeypatch.setattr(steps, "host_free_bytes", lambda: 1 << 40)
    supply = steps.Supply(dict.fromkeys("abc", make))
    supply.start()
    assert supply.get("a") == supply.get("a") and len(made) == 2
    assert supply.get("c") == 3 == len(made) and threading.get_ident() not in made


def test_the_deadline_ends_a_step_and_keeps_what_it_measured(tmp_path):
    script = """if True:
        import sys, time, pathlib
        from bench.gpu.report import Report
        report = Report(pathlib.Path(sys.argv[1]), 1)
        with report.step("slow") as note:
            note(fit=1.5)
            with report.cut_off_at_deadline():
                time.sleep(600)
    """
    subprocess.run([sys.executable, "-c", script, tmp_path / "out.json"], cwd=Path(__file__).parents[1], timeout=300)
    report = json.loads((tmp_path / "out.json").read_text())
    assert report == {"finished": False, "cut_off_in": "slow", "steps": {"slow": {"fit": 1.5}}}


@pytest.mark.skipif(os.name != "posix", reason="a shell script stands in for the sanitizer")
def test_sanitizers_run_side_by_side_and_are_cut_off(tmp_path, monkeypatch):
    program = tmp_path / "compute-sanitizer"
    program.write_text('#!/bin/sh\necho PASSED\ncase "$2" in memcheck) sleep 600;; racecheck) exit 1;; esac\n')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    run_sanitizers(Report(tmp_path / "out.json", 2))
    found = json.loads((tmp_path / "out.json").read_text())["steps"].values()
    outcomes = [(step["tests_passed"], step["cut_off"], "error" in step) for step in found]
    assert outcomes == [(1, True, False), (1, False, True), (1, False, False)]
