"""What can be counted of the CUDA path without a GPU: the emulator's tallies, real cubins, and the host's own time.

python -m bench.counts
"""

from __future__ import annotations

import collections
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from .tables import GENERATED, Problem, generate, like_covertype

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import cudaemu

cudaemu.enable()
from gpuforest import RandomForestClassifier  # noqa: E402
from gpuforest.devices import probe_cuda  # noqa: E402
from gpuforest.devices.levels import Levels  # noqa: E402
from gpuforest.kernels.rules.bins import SOME_ROWS  # noqa: E402
from gpuforest.training.batch import Grower  # noqa: E402

_COLUMNS = ("global_loads", "sectors", "global_atomics", "shared_atomics", "warp_ops")
_REPEATS = 21


def _fit(problem: Problem, n_trees: int, device: str = "cuda", **params: Any) -> Any:
    return RandomForestClassifier(n_trees, random_state=0, device=device, **params).fit(problem.X, problem.y).forest_


def count_kernels(title: str, problem: Problem, n_trees: int, **params: Any) -> None:
    cudaemu.launches.clear()
    cudaemu.traffic.reset()
    forest = _fit(problem, n_trees, **params)
    print(f"{title}, X of {problem.X.nbytes:,} bytes: {cudaemu.traffic}")
    visits = sum(tree.node_sums(tree.leaf_rows)[~tree.is_leaf].sum() for tree in forest)
    totals: dict[str, collections.Counter] = collections.defaultdict(collections.Counter)
    for launch in cudaemu.launches:
        totals[launch.kernel].update(launches=1, **{name: getattr(launch, name) for name in _COLUMNS})
    registers = {build.kernel: build.registers for build in cudaemu.compile_report([90])}
    print("kernel            launches registers | for each row of each split:", ", ".join(_COLUMNS))
    for kernel, total in totals.items():
        rates = "".join(f"{total[name] / visits:8.2f}" for name in _COLUMNS)
        print(f"{kernel:18} {total['launches']:7} {registers[kernel]:9} |{rates}")


def _stages(problem: Problem, read: Callable[[], Any]) -> np.ndarray:
    """How far `read` advances in an average level of large nodes, in the rest of a batch, and in the rest of a fit."""

    def watched(function: Callable[..., Any], spans: list[Any]) -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            start, result = np.array(read()), function(*args)
            spans.append(read() - start)
            return result

        return call

    levels, batches, fits = [], [], []
    with (
        mock.patch.object(Levels, "_advance", watched(Levels._advance, levels)),
        mock.patch.object(Grower, "grow", watched(Grower.grow, batches)),
    ):
        watched(_fit, fits)(problem, 1)
    return np.array([sum(levels) / len(levels), sum(batches) - sum(levels), sum(fits) - sum(batches)])


def _count_levels(problem: Problem, n_trees: int) -> int:
    """How deep large nodes go. The CPU grows the same ones, and need not go further."""
    forest = _fit(problem, n_trees, "cpu", min_samples_split=SOME_ROWS + 1)
    nodes, n_levels = forest.node_starts[:-1], 0
    while len(nodes := nodes[~forest.is_leaf[nodes]]):
        nodes, n_levels = np.concatenate([nodes + 1, nodes + forest.link[nodes]]), n_levels + 1
    return n_levels


def time_host() -> None:
    """The host does the same for a level whatever its nodes, so a small fit shows what a large one would take.

    The fit is replayed, so that kernels and CuPy calls return at once. Numba and cuda.core still pack each launch.
    """
    problem, seconds = generate(70_000, 28, 2).split()[0], []  # enough rows to be sampled for levels, as a million are
    probe_cuda()  # only a first fit would
    with cudaemu.tape.recording() as results:
        counts = _stages(problem, lambda: (len(cudaemu.launches), len(results), cudaemu.traffic.syncs))
    counts[:, 1] -= counts[:, 0]  # the tape holds launches too
    for _ in range(_REPEATS):
        with cudaemu.tape.replaying(results):
            seconds.append(_stages(problem, time.thread_time))
    level, batch, rest = np.c_[1e3 * np.median(seconds, axis=0), counts]
    n_levels = _count_levels(GENERATED["1M x 28, 2 classes"].make().split()[0], 100)
    print(f"Python on the host, without CuPy and the driver: median of {_REPEATS} replayed fits of 70,000 x 28, 1 tree")
    for name, (milliseconds, launches, calls, syncs) in {
        "measured: a level of large nodes": level,
        "measured: the rest of a batch": batch,
        "measured: input, encoding and all else": rest,
        f"estimate: 1M x 28, 100 trees, {n_levels} levels": n_levels * level + batch + rest,
    }.items():
        print(f"{name:40}{milliseconds:6.2f} ms{launches:5.0f} launches{calls:5.0f} CuPy calls{syncs:4.0f} syncs")


def main() -> None:
    count_kernels("40,000 x 28, 2 classes, 2 trees", generate(40_000, 28, 2).split()[0], 2)
    print()
    time_host()
    print()
    covertype = like_covertype().rows(slice(40_000))
    count_kernels("40,000 x 54, 7 classes, all features, 1 tree", covertype, 1, max_features=1.0, max_depth=30)


if __name__ == "__main__":
    main()
