"""SHAP values. Trees are summed in groups that depend on the forest alone, so any device gives the same bits."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from ..devices import Device, array_module, like, widen
from ..forest import Forest
from ..kernels.cpu import shap as cpu
from ..kernels.cpu.memory import aligned
from ..kernels.rules.layout import Array
from ..kernels.rules.primitives import LANES
from ..kernels.rules.shap import FIRST_POINT, POINT_SLOTS, Edges, Game, Walks
from ..tables import Table
from ..voting import stack
from .gpu import launch

_GROUP_NODES = 1 << 13  # enough work to hide a group's Python
_CPU_ROWS = 16 * LANES
_GPU_THREADS = 1 << 18
# A display's watchdog ends a kernel after about 2 s, and Ctrl-C cannot end one, so a launch's work is bounded. The
# unit is one point of one step: some 50 bytes of memory traffic, and half a microsecond for a thread that is alone.
_LAUNCH_WORK, _THREAD_WORK = 1 << 29, 1 << 17
_STEP_WORK = 4  # apart from its points


@dataclasses.dataclass(eq=False)
class Explainer:
    """What is worked out once for a forest. `expected` is its mean answer over the training rows, by column."""

    forest: Forest
    edges: dict[str, Edges]  # by device
    depth: int
    n_points: int
    expected: np.ndarray

    @classmethod
    def of(cls, forest: Forest) -> Explainer:
        host, n_nodes = forest.host, len(forest.link)
        weights, expected = host.node_sums(host.leaf_weight), np.zeros(host.values.shape[1])
        to_parent, earlier = np.zeros((2, n_nodes), np.int32)
        edges = Edges(to_parent, earlier, np.ones(n_nodes), np.zeros(n_nodes, np.int64))
        depth, n_factors = cpu.trace_edges(host.nodes, weights, edges)
        cpu.weigh_leaves(host.voters, weights, edges.columns, expected)
        return cls(forest, {"cpu": edges}, depth, max((n_factors + 1) // 2, 1), expected / forest.n_trees)

    def _game(self, device: Device) -> Game:
        if device.place not in self.edges:
            self.edges[device.place] = Edges(*map(device.put, self.edges["cpu"]))
        points, weights = np.polynomial.legendre.leggauss(self.n_points)
        voters = self.forest.on(device).voters
        return Game(voters, self.edges[device.place], device.put((points + 1) / 2), device.put(weights / 2))

    @property
    def _n_slots(self) -> int:
        """The size of a `Walker`."""
        return 2 * len(self.forest.category_starts) + (self.depth + 1) * (FIRST_POINT + POINT_SLOTS * self.n_points)

    def _groups(self) -> np.ndarray:
        """The first tree of each group, and the end of the last."""
        n_trees, n_nodes = self.forest.n_trees, max(_GROUP_NODES, 4 * len(self.forest.category_starts))
        return np.append(np.arange(0, n_trees, -(-n_nodes * n_trees // len(self.forest.link))), n_trees)

    def _task_size(self, n_rows: int, n_columns: int, device: Device) -> tuple[int, int]:
        """How many rows, and how many groups, one call of the kernel takes."""
        n_features = len(self.forest.category_starts)
        if device.name == "cpu":
            return int(np.clip(device.chunk_cells // (n_features * n_columns), LANES, _CPU_ROWS)), 1
        n_threads = min(device.free_bytes() // (32 * (self._n_slots + 2 * n_features)), _GPU_THREADS)
        n_rows = int(np.clip(n_threads // n_columns, 1, n_rows))
        return n_rows, max(n_threads // (n_rows * n_columns), 1)

    def _walks(self, n_threads: int, device: Device) -> Walks:
        xp, step_work = device.xp, _STEP_WORK + self.n_points
        n_steps = max(min(_LAUNCH_WORK // n_threads, _THREAD_WORK) // step_work, 1)
        arrays = xp.empty((self._n_slots, n_threads)), xp.zeros((4, n_threads), np.int64), xp.zeros(1, np.int32)
        return Walks(*arrays, n_steps, 1 + len(self.forest.category_starts) // step_work)

    def _credit(self, game: Game, X: Array, columns: Array, bounds: np.ndarray, device: Device) -> Array:
        """Each group's sums, (n_groups, n_rows, n_features, n_columns)."""
        credits = device.xp.empty((len(bounds) - 1, *X.shape, len(columns)))
        if device.name == "cpu":
            kernel = cpu.credit_alone if len(X) == 1 else cpu.credit
            kernel(game, X, columns, bounds, aligned((self._n_slots, LANES), np.float64), credits)
        else:
            n_threads = credits.size // X.shape[1]
            walks, bounds = self._walks(n_threads, device), device.put(bounds)
            while walks.n_finished.get()[0] < n_threads:
                launch(device, "credit", n_threads, game, X, columns, bounds, walks, credits)
        return credits

    def _chunks(self, table: Table, columns: Sequence[int], device: Device) -> Iterator[Array]:
        """The SHAP values of each chunk of rows."""
        game, groups, wanted = self._game(device), self._groups(), device.put(np.array(columns, np.int64))
        n_rows, n_groups = self._task_size(table.n_rows, len(columns), device)
        batches = [groups[first : first + n_groups + 1] for first in range(0, len(groups) - 1, n_groups)]

        def tasks() -> Iterator[tuple[Array, np.ndarray]]:
            for chunk in table.chunks(n_rows):
                yield from itertools.product([widen(device.put(chunk))], batches)

        parts = device.map(lambda task: self._credit(game, task[0], wanted, task[1], device), tasks())
        sums = itertools.chain.from_iterable(parts)
        for total in sums:
            for part in itertools.islice(sums, len(groups) - 2):
                total += part
            yield like(total / self.forest.n_trees, table.on_device)

    def values(self, table: Table, columns: Sequence[int], device: Device) -> Array:
        """(n_rows, n_features, n_columns), where the table is."""
        return stack(self._chunks(table, columns, device), table.n_rows)

    def _class_values(self, table: Table, first: int, n_classes: int, device: Device) -> Array:
        """The values for one output's classes. Of two classes, one gains what the other loses."""
        if n_classes != 2:
            return self.values(table, range(first, first + n_classes), device)
        chunks = self._chunks(table, [first + 1], device)
        return stack((array_module(c).concatenate([0.0 - c, c], axis=2) for c in chunks), table.n_rows)

    def by_output(self, table: Table, n_classes: list[int], device: Device) -> list[Array]:
        """An array for each of a classifier's outputs, or one for all of a regressor's."""
        if not n_classes:
            return [self.values(table, range(len(self.expected)), device)]
        return [self._class_values(table, sum(n_classes[:i]), count, device) for i, count in enumerate(n_classes)]
