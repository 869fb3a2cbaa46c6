"""What can be counted of the CUDA path without a GPU: the emulator's tallies, real cubins, and the host's own time.

python -m bench.counts
"""

from __future__ import annotations

import collections
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .tables import GENERATED, Problem, generate, like_covertype

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import cudaemu

cudaemu.enable()
from gpuforest import RandomForestClassifier  # noqa: E402
from gpuforest.devices.levels import Levels  # noqa: E402
from gpuforest.kernels.cuda.small import SMALL_ROWS  # noqa: E402

_COLUMNS = ("global_loads", "sectors", "global_atomics", "shared_atomics", "warp_ops")
_REPEATS = 5


class HostWork(NamedTuple):
    seconds: float  # of Python, with Numba's and cuda.core's part of each launch, but not CuPy or the driver
    launches: int
    cupy_calls: int
    syncs: int

    def __str__(self) -> str:
        return f"{1e3 * self.seconds:5.2f} ms, " + "{:.0f} launches, {:.0f} CuPy calls, {:.0f} syncs".format(*self[1:])


def _host_work() -> np.ndarray:
    """So far, as the fields of HostWork."""
    seconds = time.thread_time() - cudaemu.emulation.seconds
    return np.array([seconds, len(cudaemu.launches), cudaemu.emulation.calls, cudaemu.traffic.syncs])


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


def _time_fit(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """The host's work for a level of large nodes, on average, and for all the rest of a fit."""
    levels, advance = [], Levels._advance

    def timed(*args: Any) -> Any:
        start, result = _host_work(), advance(*args)
        levels.append(_host_work() - start)
        return result

    Levels._advance, start = timed, _host_work()
    _fit(problem, 1)
    Levels._advance = advance
    return np.mean(levels, axis=0), _host_work() - start - np.sum(levels, axis=0)


def _count_levels(problem: Problem, n_trees: int) -> int:
    """How deep large nodes go. The CPU grows the same ones, and need not go further."""
    forest = _fit(problem, n_trees, "cpu", min_samples_split=SMALL_ROWS + 1)
    nodes, n_levels = forest.node_starts[:-1], 0
    while len(nodes := nodes[~forest.is_leaf[nodes]]):
        nodes, n_levels = np.concatenate([nodes + 1, nodes + forest.link[nodes]]), n_levels + 1
    return n_levels


def time_host() -> None:
    """The host does the same for a level whatever its nodes, so a small fit shows what a large one would take."""
    problem = generate(70_000, 28, 2).split()[0]  # enough rows to be sampled for levels, as a million are
    level, rest = np.min([_time_fit(problem) for _ in range(_REPEATS)], axis=0)
    n_levels = _count_levels(GENERATED["1M x 28, 2 classes"].make().split()[0], 100)
    print(f"Host, least of {_REPEATS} fits of one tree to 70,000 x 28, without the time inside CuPy and the driver")
    print(f"measured, a level:        {HostWork(*level)}")
    print(f"measured, all else:       {HostWork(*rest)}")
    print(f"estimated, 1M, 100 trees: {HostWork(*(rest + n_levels * level))}, in {n_levels} levels")


def main() -> None:
    count_kernels("40,000 x 28, 2 classes, 2 trees", generate(40_000, 28, 2).split()[0], 2)
    print()
    time_host()
    print()
    covertype = like_covertype().rows(slice(40_000))
    count_kernels("40,000 x 54, 7 classes, all features, 1 tree", covertype, 1, max_features=1.0, max_depth=30)


if __name__ == "__main__":
    main()
