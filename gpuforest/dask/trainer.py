"""The client's side of a fit. It submits tasks, and sees only the schema, the classes and finished trees.

    partitions -> surveys -> schema -> sketches -> encoding -> codes -> one Job -> trees, on every worker
                                  y -> plan ------^

Tasks name the worker that suits them, but may run on any. So Dask moves them when a worker is idle or dies.
"""

from __future__ import annotations

import collections
import itertools
import math
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from distributed import Client, Future

from .. import voting
from ..devices.cpu import host_free_bytes
from ..forest import Forest
from ..training.scheduler import Harvest, LocalTrainer, Trainer
from ..training.sketch import merge_sketches
from . import limits, partitions, tasks

_FAN_IN = 32
_TASKS_PER_THREAD = 8  # enough for threads to finish at about the same time
_TASK_ENTRIES = 1 << 25  # a task's trees are lost with its worker, and reach a checkpoint only when it ends


class ClusterTrainer(Trainer):
    """`model` is an ordinary estimator without a forest. On a warm start it has the schema, classes and draws."""

    def __init__(self, client: Client, model: Any, data: Any, seed: int, numbers: range) -> None:
        self.client, self._held = client, list[Future]()
        client.wait_for_workers(1)
        self._model, self._workers = model, limits.list_workers(client)
        try:
            if not callable(data) and partitions.is_lazy(data[0]):
                weighted = tasks.is_weighted(model, data[2])
                self._job = self._encode(model, partitions.spread(client, *data), weighted, seed, len(numbers))
            else:
                self._held.append(partitions.send(client, data))
                most = max((worker.limit for worker in self._workers), default=0)
                largest = [worker.address for worker in self._workers if worker.limit == most]
                arguments = (model, self._held[0], seed, numbers.start, self._workers)
                self._job = self._submit(tasks.encode_whole, *arguments, near=largest)
            described = self._submit(tasks.describe, self._job).result()
        except BaseException:
            self.close()
            raise
        self.schema, self.targets, self.plan, self.device_name, self._fingerprint, self._budget = described
        self._held = [self._job]

    def _submit(self, function: Callable[..., Any], *args: Any, near: Any = None) -> Future:
        key = f"gpuforest_{function.__name__}-{uuid.uuid4().hex}"
        place = {"workers": near, "allow_other_workers": True} if near else {}
        self._held.append(self.client.submit(function, *args, key=key, **place))
        return self._held[-1]

    def _merged(self, merge: Callable[..., Any], futures: list[Future]) -> Future:
        while len(futures) > 1:
            futures = [self._submit(merge, futures[i : i + _FAN_IN]) for i in range(0, len(futures), _FAN_IN)]
        return futures[0]

    def _encode(self, model: Any, spread: list[list[Future]], weighted: bool, seed: int, n_trees: int) -> Future:
        X, y, weights = spread
        self._held += [*X, *y, *weights]
        model = partitions.send(self.client, model)
        surveys = [self._submit(tasks.survey_part, model, part) for part in X]
        layout = self._submit(tasks.lay_out, model, self._merged(partitions.merge_surveys, surveys)).result()
        starts, holders = list(itertools.accumulate(layout.sizes, initial=0)), self.client.who_has(X)
        n_outputs = self._submit(tasks.count_outputs, y[0]).result()
        schema = partitions.send(self.client, layout.schema)
        able = limits.assemblers(self._workers, starts[-1], len(layout.schema.columns), n_outputs, weighted)
        prepared = self._submit(tasks.prepare, model, schema, starts[-1], y, weights, seed, n_trees, near=able)
        budget = self._submit(tasks.afford, model, prepared, self._workers).result()
        n_used = self._submit(tasks.count_used, prepared).result()
        filled = [i for i, size in enumerate(layout.sizes) if size]

        def at_partition(i: int, function: Callable[..., Any], *args: Any) -> Future:
            return self._submit(function, model, X[i], schema, layout.signatures[i], *args, near=holders.get(X[i].key))

        def used(i: int) -> Future | None:
            rows = slice(starts[i], starts[i + 1])
            return self._submit(tasks.used_rows, prepared, rows) if n_used < starts[-1] else None

        whole = self._merged(
            merge_sketches, [at_partition(i, tasks.sketch, used(i), starts[i], n_used) for i in filled]
        )
        encoding = self._submit(tasks.learn_encoding, whole, schema, prepared, n_trees, host_free_bytes())
        codes = [at_partition(i, tasks.encode, encoding) for i in filled]
        job = self._submit(tasks.assemble, model, schema, prepared, encoding, codes, budget, near=able)
        self._held = [job]  # Dask may now drop each partition as soon as it is encoded
        return job

    def _threads(self) -> list[str]:
        """Each worker's address once for each of its threads, taking the workers in turn."""
        self.client.wait_for_workers(1)
        columns = itertools.zip_longest(*([address] * n for address, n in self.client.nthreads().items()))
        return [address for column in columns for address in column if address] or [""]

    def _deal(self, function: Callable[..., Any], runs: list[range], *args: Any) -> list[Future]:
        threads = itertools.cycle(self._threads())
        return [self._submit(function, self._job, *args, run, near=next(threads)) for run in runs]

    def _results(self, futures: list[Future]) -> Iterator[Any]:
        waiting = collections.deque(futures)
        while waiting:
            yield waiting[0].result()
            waiting.popleft().release()

    def fingerprint(self) -> int:
        return self._fingerprint

    def apply(self, function: Callable[[LocalTrainer], Any]) -> Any:
        return self._submit(tasks.apply, self._job, partitions.send(self.client, function)).result()

    def grow(self, harvest: Harvest) -> Forest:
        """Every thread gets as many tasks, of nearly one size."""
        left, n_threads = harvest.left, len(self._threads())
        n_rounds = max(_TASKS_PER_THREAD, math.ceil(len(left) * self.plan.entries_per_tree / _TASK_ENTRIES / n_threads))
        n_tasks = min(max(n_rounds * n_threads, math.ceil(len(left) / self._budget.n_trees)), len(left))
        size, n_larger = divmod(len(left), max(n_tasks, 1))
        starts = [i * size + min(i, n_larger) for i in range(n_tasks + 1)]
        for part in self._results(self._deal(tasks.grow, [left[i:j] for i, j in itertools.pairwise(starts)])):
            harvest.add(part)
            self._check_results(harvest)
        return harvest.gather()

    def _check_results(self, harvest: Harvest) -> None:
        n_trees, uses = harvest.numbers.stop, (self._model.oob_score, getattr(self._model, "quantiles", False))
        forest_bytes = harvest.n_bytes * n_trees // (len(harvest.numbers) - len(harvest.left))
        limits.check_results(self._workers, self._budget, self.plan, n_trees, forest_bytes, *uses)

    def out_of_bag(self, forest: Forest, draws: list[voting.Draws]) -> tuple[np.ndarray, float]:
        n_rows, trees = self.plan.sampling.n_rows, partitions.send(self.client, (forest, draws))
        runs = voting.block_ranges(range(n_rows), math.ceil(n_rows / (2 * len(self._threads()))))
        votes = self._deal(tasks.vote_out_of_bag, runs, trees)
        score = self._submit(tasks.score_out_of_bag, self._job, votes)
        return np.concatenate(list(self._results(votes))), score.result()

    def close(self) -> None:
        while self._held:
            self._held.pop().release()
