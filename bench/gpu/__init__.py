"""Check a GPU against the CPU and time it, within a budget of seconds, from a checkout that need not be installed.

python -m bench.gpu [--seconds N] [--json FILE] [--only PATTERN] [--covertype FILE] [--sanitize]

The most telling steps come first, and the JSON file is rewritten after every run, so a short budget still gives a
report. It needs NumPy, Numba with numba-cuda, CuPy and scikit-learn. XGBoost and cuML join in where installed.
"""

from __future__ import annotations

import argparse
import os
import re
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from ..measure import installed
from ..tables import read_parquet
from .equality import check_equality
from .report import Report
from .sanitize import run_sanitizers
from .steps import EQUALITY, FIRST_USE, Supply, makers, timed_steps
from .timing import describe_machine, time_first_use, time_peer, time_step


def _options(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m bench.gpu", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seconds", type=float, default=470, help="stop after this long, even within a step")
    parser.add_argument("--json", type=Path, default=Path("gpu-benchmark.json"), help="where to write the results")
    parser.add_argument("--only", default="", help="a regular expression for the names of the steps to run")
    parser.add_argument("--list", action="store_true", help="print the names of the steps, and stop")
    parser.add_argument("--covertype", type=Path, help="a Parquet file with a `target` column; else it is generated")
    parser.add_argument("--scale", type=float, default=1.0, help="a factor for the numbers of rows and of trees")
    parser.add_argument("--sanitize", action="store_true", help="run the equality tests under compute-sanitizer")
    options = parser.parse_args(arguments)
    if not (options.seconds > 0 and options.scale > 0):
        parser.error("--seconds and --scale must be above 0")
    if options.covertype and not options.covertype.is_file():
        parser.error(f"--covertype: there is no file {options.covertype}")
    try:
        re.compile(options.only)
    except re.error as error:
        parser.error(f"--only is not a regular expression: {error}")
    return options


def _run(options: argparse.Namespace, names: list[str], report: Report) -> None:
    steps = [step for step in timed_steps(options.scale) if step.name in names]
    for step in steps:
        if not installed(step.library):
            with report.step(step.name) as note:
                note(skipped=f"{step.library} is not installed")
    steps = [step for step in steps if installed(step.library)]

    if FIRST_USE in names:
        with report.step(FIRST_USE) as note:
            time_first_use(options.scale, note)
    report.note(**describe_machine())
    tables = makers(options.scale, read_parquet(options.covertype) if options.covertype else None)
    supply = Supply({step.table: tables[step.table] for step in steps})
    supply.start()
    check_equality([name for name in EQUALITY if name in names], options.scale, report)
    for step in steps:
        with report.step(step.name) as note:
            train, test = supply.get(step.table)
            note(rows=len(train.X), features=train.X.shape[1], trees=step.n_trees, parameters=step.params)
            if step.library == "gpuforest":
                time_step(step, train, test, note)
            else:  # a slow library leaves time for those after it
                time_peer(step, train, test, note, report.seconds_left() * (0.9 if step is steps[-1] else 0.5))


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 1 if the devices differed or gpuforest failed. Running out of time is no failure."""
    options = _options(arguments)
    names = [FIRST_USE, *EQUALITY, *(step.name for step in timed_steps(options.scale))]
    if not (chosen := [name for name in names if re.search(options.only, name)]):
        sys.exit(f"No step's name matches {options.only!r}. --list prints them.")
    if options.list:
        print(*chosen, sep="\n")
        return 0
    imports = time.process_time() if arguments is None else 0
    report = Report(options.json, options.seconds - imports)
    report.note(threads=os.cpu_count(), scale=options.scale, covertype="real" if options.covertype else "generated")
    if options.sanitize:
        report.note(**describe_machine())
        run_sanitizers(report)
    else:
        with report.cut_off_at_deadline():
            _run(options, chosen, report)
    report.note(finished=True)
    print(f"The results are in {options.json}.")
    return int(report.failed)
