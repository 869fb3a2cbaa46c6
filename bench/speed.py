"""Fit and predict beside the other forests, with the same threads and parameters.

python -m bench.speed [FOLDER] [--only PATTERN] [--trees N] [--threads N] [--device cuda] [--json FILE]
"""

from __future__ import annotations

import argparse
import json
import os
import re
from pathlib import Path

from .measure import Result, Setting, geometric_mean, hardware, installed, measure
from .tables import GENERATED, Case, in_folder

PEERS = {"cpu": ["oneDAL", "scikit-learn"], "cuda": ["XGBoost", "cuML", "scikit-learn"]}
Results = dict[str, dict[str, Result]]  # by table, then by library


def _describe(library: str, result: Result, ours: Result) -> str:
    line = (
        f"  {library:13} fit {result.fit:8.3f} s  predict {result.predict:7.4f} s"
        f"  one row {result.one_row * 1e6:6.0f} us  loss {result.loss:9.4g}  peak {result.peak_bytes / 1e6:6.0f} MB"
    )
    if result is ours:
        return f"{line}  model {result.model_bytes / 1e6:.0f} MB  first fit {result.first_fit:.2f} s"
    warning = "  (LESS ACCURATE)" * (ours.loss > 1.05 * result.loss)
    return f"{line}  we are {result.fit / ours.fit:.1f}x, {result.predict / ours.predict:.1f}x{warning}"


def run(cases: dict[str, Case], setting: Setting, peers: list[str]) -> Results:
    results: Results = {}
    for name, case in cases.items():
        print(name, flush=True)
        found = results[name] = {}
        for library in ["gpuforest", *filter(installed, peers)]:
            if result := measure(library, case, setting):
                found[library] = result
                print(_describe(library, result, found["gpuforest"]), flush=True)
    return results


def summarise(results: Results, peers: list[str]) -> None:
    for peer in peers:
        pairs = [(found[peer], found["gpuforest"]) for found in results.values() if peer in found]
        for field in ("fit", "predict", "one_row", "loss") if pairs else ():
            ratios = [getattr(theirs, field) / getattr(ours, field) for theirs, ours in pairs]
            print(
                f"{peer} over gpuforest, {field}: geometric mean {geometric_mean(ratios):.2f}, least {min(ratios):.2f}"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="Parquet files with a `target` column; else generated")
    parser.add_argument("--only", default="^(?!10M)", help="a regular expression for the tables' names")
    parser.add_argument("--trees", type=int, default=100)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--device", choices=list(PEERS), default="cpu")
    parser.add_argument("--peers", nargs="*", help="which libraries to compare with")
    parser.add_argument("--json", type=Path, help="where to write the results")
    args = parser.parse_args()
    cases = {n: c for n, c in (in_folder(args.folder) if args.folder else GENERATED).items() if re.search(args.only, n)}
    peers = PEERS[args.device] if args.peers is None else args.peers
    print(f"{hardware(args.device)}; {args.threads} threads, {args.trees} trees")
    results = run(cases, Setting(args.trees, args.threads, args.device), peers)
    summarise(results, peers)
    if args.json:
        plain = {name: {library: r._asdict() for library, r in found.items()} for name, found in results.items()}
        args.json.write_text(json.dumps(plain, indent=1))


if __name__ == "__main__":
    main()
