"""What can be counted of the CUDA path without a GPU: the emulator's tallies, and the resources of real cubins.

python -m bench.counts
"""

from __future__ import annotations

import collections
import sys
from pathlib import Path

from .tables import generate

N_ROWS, N_TREES = 40_000, 2


def main() -> None:
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    import cudaemu

    cudaemu.enable()
    from gpuforest import RandomForestClassifier

    train, _ = generate(N_ROWS, 28, 2).split()
    model = RandomForestClassifier(N_TREES, random_state=0, device="cuda").fit(train.X, train.y)
    print(f"{N_ROWS:,} x 28, {N_TREES} trees, X of {train.X.nbytes:,} bytes: {cudaemu.traffic}")
    visits = sum(tree.node_sums(tree.leaf_rows)[~tree.is_leaf].sum() for tree in model.forest_)
    totals: dict[str, collections.Counter] = collections.defaultdict(collections.Counter)
    for launch in cudaemu.launches:
        totals[launch.kernel].update(
            launches=1, loads=launch.global_loads, atomics=launch.global_atomics, shared=launch.shared_atomics
        )
    print("kernel            launches registers | for each row of each split: global loads, atomics, shared atomics")
    for build in cudaemu.compile_report([90]):
        total = totals[build.kernel]
        rates = "".join(f"{total[name] / visits:8.2f}" for name in ("loads", "atomics", "shared"))
        print(f"{build.kernel:18} {total['launches']:7} {build.registers:9} |{rates}")


if __name__ == "__main__":
    main()
