"""The host's side of growing small nodes on a GPU: their memory, and launches of bounded length."""

from __future__ import annotations

import cupy
import numpy as np

from ..kernels.cuda import queues, squad, subtrees
from ..kernels.cuda.rows import is_usual
from ..kernels.cuda.warp import WARP
from ..kernels.cuda.weigh import Memory
from ..kernels.rules.bins import SOME_BINS, TINY_ROWS
from ..kernels.rules.layout import Array, Limits, Work
from ..kernels.rules.nodes import JOB_FIELDS
from .launch import Argument, launch

WARP_BUDGET = 1 << 24  # as `Agenda` counts it, with one channel: about a tenth of a second
_WARPS_PER_PROCESSOR = 20  # as many as registers and shared memory allow at once
_OVERFLOW_BYTES = 1 << 28  # for all warps whose sums do not fit shared memory


def count_sums(limits: Limits) -> int:
    return int(limits.n_channels) + 1 + int(limits.min_leaf > 1)


def grow_subtrees(work: Work, arguments: tuple[Argument, ...], jobs: Array, splits_once: bool) -> Array:
    """Grow each job's subtree. Or split each once, and return pairs of children, in any order.

    `arguments` are the work, the spare entries and the amounts, ready for launches.
    """
    limits, processors = work.limits, cupy.cuda.Device().attributes["MultiProcessorCount"]
    n_warps, n_sums = min(len(jobs), processors * _WARPS_PER_PROCESSOR), count_sums(limits)
    histogram_cells, squad_cells = n_sums * SOME_BINS + 1, n_sums * squad.CHANNEL_CELLS
    n_shared, overflows = max(histogram_cells, squad.SQUAD_CELLS + squad_cells), n_sums > subtrees.SHARED_SUMS
    if overflows:
        n_shared, n_warps = squad.SQUAD_CELLS, min(n_warps, max(_OVERFLOW_BYTES // (4 * histogram_cells), 1))
    by_team = (squad.SQUAD_NODES, n_sums)
    kinds = (((histogram_cells,), np.int32), (by_team, np.int32), (by_team, np.float32))
    overflow = Memory(*(cupy.zeros((n_warps if overflows else 0, *shape), dtype) for shape, dtype in kinds))
    waiting = queues.Queues(
        cupy.empty((n_warps, queues.WAITING_JOBS * JOB_FIELDS), np.int64),
        cupy.zeros((n_warps, queues.N_QUEUES), np.int32),
    )
    children, counts = cupy.empty(2 * jobs.size * splits_once, np.int64), cupy.zeros(subtrees.N_COUNTS, np.int32)
    budget = max(WARP_BUDGET // min(n_sums // 2, TINY_ROWS), 1)
    kernel = subtrees.subtree_kernel(is_usual(limits, work.entries.targets) and not overflows, overflows)
    arguments += (
        Argument(cupy.empty(len(work.entries.rows), np.int64)),
        Argument(overflow),
        Argument(subtrees.Agenda(jobs.ravel(), counts, waiting, children, budget)),
    )
    while True:
        launch(kernel, n_warps, WARP, *arguments, shared=4 * n_shared)
        reached = counts.get()
        if not reached[subtrees.INTERRUPTED]:
            return children[: 2 * JOB_FIELDS * int(reached[subtrees.N_SPLITS])]
        reached[subtrees.INTERRUPTED] = 0
        counts.set(reached)
