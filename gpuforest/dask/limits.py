"""What a job takes on each worker, against the workers' `memory_limit`.

Dask pauses a worker at 80% of its limit, perhaps for good, and kills it at 95%. Neither tells the user why, so these
estimates lean high.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from distributed import Client

from ..training import memory
from ..training.plan import Plan
from ..training.targets import Targets

_LASTING, _PASSING = 0.8, 0.9  # the shares of a limit that may be taken for long, and for a moment
_IDLE_BYTES = 350_000_000  # Python, the libraries and the kernels
_TARGET_BYTES, _WEIGHT_BYTES = 40, 48  # for each row, while they are put together and prepared
_UNLIMITED = 1 << 62
_LARGER_WORKERS = "Start fewer workers, with more threads and a higher memory_limit"


class Worker(NamedTuple):
    address: str
    limit: int
    n_threads: int

    def room(self, share: float = _LASTING) -> int:
        return int(share * self.limit) - _IDLE_BYTES


def list_workers(client: Client) -> list[Worker]:
    """Those that have joined so far."""
    workers = client.scheduler_info(n_workers=-1)["workers"].items()
    return [Worker(address, info["memory_limit"] or _UNLIMITED, info.get("nthreads", 1)) for address, info in workers]


def _refusal(what: str, needed: float, share: float, limit: str, cure: str) -> MemoryError:
    ample = 1.1 * (needed + _IDLE_BYTES) / share  # still enough once it is rounded
    return MemoryError(
        f"{what} needs a memory_limit of about {memory.in_words(ample)}, and the {limit}. {_LARGER_WORKERS}, or {cure}."
    )


def check_all(workers: list[Worker], what: str, needed: float, cure: str) -> None:
    """Refuse what some worker could not hold, since any of them may get any task."""
    for worker in sorted(workers, key=Worker.room)[:1]:
        if needed > worker.room():
            limit = f"smallest has {memory.in_words(worker.limit)}"
            raise _refusal(f"To {what}, each worker", needed, _LASTING, limit, cure)


def assemblers(workers: list[Worker], n_rows: int, n_features: int, n_outputs: int, weighted: bool) -> list[str]:
    """The workers that have room to put the targets together, and then the codes. There must be one."""
    row_bytes = n_outputs * _TARGET_BYTES + weighted * _WEIGHT_BYTES
    needed = n_rows * max(row_bytes, 4 * n_features + row_bytes // 2)
    able = [worker.address for worker in workers if needed <= worker.room(_PASSING)]
    if workers and not able:
        limit = f"largest has {memory.in_words(max(worker.limit for worker in workers))}"
        cure = "train from files without Dask, which can keep the encoded table on disk"
        raise _refusal("To put the encoded table together, a worker", needed, _PASSING, limit, cure)
    return able


class Budget(NamedTuple):
    """How a job keeps within the memory of every worker."""

    held: int  # bytes, for as long as the job lasts
    n_tasks: int  # that a worker may run at once
    n_trees: int  # that a task may grow
    has_columns: bool  # whether the codes' transpose has room too


def make_budget(workers: list[Worker], targets: Targets, plan: Plan, on_gpu: bool) -> Budget:
    """A finished tree counts twice, as it is copied on its way to the client."""
    arrays = (targets.columns, targets.weights, plan.targets, plan.used, *plan.sampling[2:])
    codes = 2 * plan.sampling.n_rows * len(plan.directions)
    held = codes + sum(array.nbytes for array in arrays if isinstance(array, np.ndarray))
    tree = 2 * memory.tree_bytes(plan) + (0 if on_gpu else memory.expected_entries(plan) * memory.working_bytes(plan))
    check_all(workers, "hold the encoded table", held, "train on fewer rows")
    check_all(workers, "grow a tree beside the encoded table", held + tree, "lower max_samples")
    room = min((worker.room() for worker in workers), default=_UNLIMITED) - held
    n_threads = max((worker.n_threads for worker in workers), default=1)
    has_columns = codes + n_threads * tree <= room
    n_trees = int((room - codes * has_columns) // tree)
    return Budget(held + codes * has_columns, n_trees, max(n_trees // n_threads, 1), has_columns)


def check_results(
    workers: list[Worker], budget: Budget, plan: Plan, n_trees: int, forest_bytes: int, oob: bool, quantiles: bool
) -> None:
    """Out-of-bag votes and quantiles bring the whole forest back to the workers."""
    needed, n_columns = budget.held + 2 * forest_bytes, sum(plan.n_classes) or len(plan.targets)
    cure = "make the forest smaller with min_samples_leaf or max_samples"
    if oob:
        check_all(workers, "score the forest out of bag", needed + 24 * plan.sampling.n_rows * n_columns, cure)
    if quantiles:
        members = n_trees * memory.expected_entries(plan) * (12 + 16 * n_columns)
        check_all(workers, "keep the targets for quantiles", needed + members, cure)
