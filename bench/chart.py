"""Draw the README's chart from the results of `bench.speed --json`.

python -m bench.chart OUT.png RESULTS.json ...
"""

from __future__ import annotations

import json
import sys
from pathlib import Path

from matplotlib import pyplot


def main() -> None:
    results = {name: found for path in sys.argv[2:] for name, found in json.loads(Path(path).read_text()).items()}
    pairs = {name: (found["oneDAL"], found["gpuforest"]) for name, found in results.items() if "oneDAL" in found}
    names = sorted(pairs, key=lambda name: pairs[name][0]["fit"] / pairs[name][1]["fit"])
    figure, axes = pyplot.subplots(1, 2, figsize=(9, 1 + 0.2 * len(names)), sharey=True, layout="constrained")
    for ax, step in zip(axes, ("fit", "predict"), strict=True):
        bars = ax.barh(names, [pairs[name][0][step] / pairs[name][1][step] for name in names], color="#2e7d5b")
        ax.bar_label(bars, fmt="%.1f", padding=2, fontsize=8)
        ax.axvline(1, color="#333", linewidth=0.8)
        ax.set_title(f"{step.capitalize()} on the CPU: times as fast as oneDAL", fontsize=10, loc="left")
        ax.tick_params(labelsize=8)
        ax.margins(x=0.08, y=0.01)
        ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(sys.argv[1], dpi=110)


if __name__ == "__main__":
    main()
