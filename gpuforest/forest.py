"""A trained forest: flat arrays, on the host or on a GPU."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from .devices import Device, array_module, like, on_gpu, to_host
from .devices.base import label_highest
from .kernels.cpu import trees
from .kernels.rules.layout import LEAF, Array, Nodes, Voters


@dataclasses.dataclass(frozen=True, eq=False)
class Forest:
    """Trees one after another. `Nodes`, `Leaves` and `Voters` in the kernels' layout describe the fields.

    The columns of `values` are a regressor's outputs, or the classes of each output in turn. A leaf that holds
    one class of a single output has no row there. `tree(i)` is a forest of one tree, which can describe its nodes.
    """

    feature: Array  # (n_nodes,)
    threshold: Array
    missing_left: Array
    link: Array
    leaf_rows: Array  # (n_leaves,)
    leaf_weight: Array
    leaf_deviation: Array  # empty for a classifier
    values: Array  # (n_values, n_columns)
    ranks: Array  # (n_trees, n_category_levels)
    node_starts: Array  # (n_trees + 1,)
    value_starts: Array
    category_starts: Array  # (n_features,)

    @property
    def n_trees(self) -> int:
        return len(self.node_starts) - 1

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays().values())

    @cached_property
    def nodes(self) -> Nodes:
        return Nodes(self.feature, self.threshold, self.missing_left, self.link)

    @cached_property
    def voters(self) -> Voters:
        return Voters(self.nodes, self.node_starts, self.values, self.value_starts, self.category_starts, self.ranks)

    def arrays(self) -> dict[str, Array]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def _moved(self, move: Callable[[Array], Array]) -> Forest:
        return Forest(**{name: move(array) for name, array in self.arrays().items()})

    @property
    def host(self) -> Forest:
        """This forest in NumPy arrays. A copy is made once, when it is first needed."""
        return self if isinstance(self.link, np.ndarray) else self._copies("cpu", to_host)

    @property
    def gpu(self) -> int | None:
        """The number of the GPU that holds the arrays."""
        return None if isinstance(self.link, np.ndarray) else self.link.device.id

    def on(self, device: Device) -> Forest:
        if device.name == "cpu":
            return self.host
        return self if self.gpu == device.gpu else self.host._copies(device.place, device.put)

    def is_on(self, device: Device) -> bool:
        """Whether it, or a copy, is there already."""
        host = vars(self).get("cpu", self)
        return self.gpu == device.gpu or device.place in vars(self) or device.place in vars(host)

    def kept(self, device: Device) -> Forest:
        """The forest to keep after a fit on this device. It holds on to none of the fit's scratch memory."""
        if self.gpu is not None:
            with contextlib.suppress(*device.out_of_memory):
                return Forest(*device.keep(list(self.arrays().values())))
        return dataclasses.replace(self.host)

    def packed(self, device: Device, dtype: np.dtype) -> Any:
        """The trees as the device sends rows of this type down them. Made once, when first needed."""
        there, name = self.on(device), f"packed for {dtype.char}"
        if name not in vars(there):
            vars(there)[name] = device.pack(there.voters, dtype)
        return vars(there)[name]

    def _copies(self, place: str, move: Callable[[Array], Array]) -> Forest:
        if place not in vars(self):
            vars(self)[place] = self._moved(move)
        return vars(self)[place]

    def hardened(self, n_classes: Sequence[int]) -> Forest:
        """The forest in which each leaf gives its whole vote to its likeliest class."""
        if "hard" not in vars(self):
            values, starts = np.zeros(self.values.shape), np.cumsum([0, *n_classes[:-1]])
            values[np.arange(len(values))[:, None], starts + likeliest(to_host(self.values), n_classes)] = 1.0
            try:
                with on_gpu(self.gpu):
                    vars(self)["hard"] = dataclasses.replace(self, values=like(values, self.gpu is not None))
            except MemoryError:
                vars(self)["hard"] = dataclasses.replace(self.host, values=values)
        return vars(self)["hard"]

    def __reduce__(self) -> tuple[Any, ...]:
        return Forest, tuple(self.host.arrays().values())

    def part(self, first: int, end: int) -> Forest:
        """Trees `first` to `end`, as views of the host's arrays."""
        host = self.host
        node_starts, value_starts = host.node_starts[first : end + 1], host.value_starts[first : end + 1]
        nodes = slice(node_starts[0], node_starts[-1])
        leaves = slice((nodes.start + first) // 2, (nodes.stop + end) // 2)
        return Forest(
            host.feature[nodes],
            host.threshold[nodes],
            host.missing_left[nodes],
            host.link[nodes],
            host.leaf_rows[leaves],
            host.leaf_weight[leaves],
            host.leaf_deviation[leaves],
            host.values[value_starts[0] : value_starts[-1]],
            host.ranks[first:end],
            node_starts - node_starts[0],
            value_starts - value_starts[0],
            host.category_starts,
        )

    def tree(self, index: int) -> Forest:
        return self.part(index, index + 1)

    def __iter__(self) -> Iterator[Forest]:
        return map(self.tree, range(self.n_trees))

    @cached_property
    def is_leaf(self) -> Array:
        return self.feature == LEAF

    def node_sums(self, of_leaves: np.ndarray) -> np.ndarray:
        """For each node, the sum over the leaves below it of an array with a row for each leaf."""
        sums = np.zeros((len(self.link), *of_leaves.shape[1:]))
        sums[self.is_leaf] = of_leaves
        trees.sum_up(self.nodes, sums.reshape(len(sums), -1))
        return sums

    def leaf_values(self) -> np.ndarray:
        """(n_leaves, n_columns), for a forest of one tree."""
        links = self.link[self.is_leaf]
        values, pure = np.zeros((len(links), self.values.shape[1])), links < 0
        values[~pure] = self.values[links[~pure]]
        values[pure, ~links[pure]] = 1.0
        return values

    def node_values(self) -> np.ndarray:
        """(n_nodes, n_columns), for a forest of one tree: the weighted mean of the leaves below each node."""
        leaves = self.leaf_values()
        values = self.node_sums(leaves * self.leaf_weight[:, None]) / self.node_sums(self.leaf_weight)[:, None]
        values[self.is_leaf] = leaves
        return values

    def decreases(self, criterion: int) -> np.ndarray:
        """For a forest of one tree, how much each node's split lowers the weighted impurity, summed over columns."""
        depth = int(trees.node_depths(self.nodes).max())
        return trees.split_decreases(self.nodes, self.node_sums(self.leaf_weight), self.values, criterion, depth)


def likeliest(values: Array, n_classes: Sequence[int]) -> Array:
    """Each output's class with the highest value, (n_rows, n_outputs). The first wins a tie."""
    return label_highest(values, [np.arange(count) for count in n_classes])


class Joiner:
    """Copies runs of trees into one forest as they come, so that their own memory can serve the next ones."""

    def __init__(self, n_trees: int) -> None:
        self._n_trees, self._n_added = n_trees, 0
        self._arrays: dict[str, Array] = {}
        self._ends: dict[str, int] = {}

    def add(self, part: Forest) -> None:
        """If memory runs out, nothing is added."""
        first, n_added, ends = self._n_added == 0, self._n_added + part.n_trees, dict(self._ends)
        for name, piece in part.arrays().items():
            if first and (name == "category_starts" or n_added == self._n_trees):
                self._arrays[name], ends[name] = piece, len(piece)
            elif name != "category_starts":
                if name in ("node_starts", "value_starts") and not first:
                    piece = piece[1:] + self._arrays[name][ends[name] - 1]
                ends[name] = self._append(name, piece, n_added)
        self._n_added, self._ends = n_added, ends

    def _append(self, name: str, piece: Array, n_added: int) -> int:
        """Room is taken for all trees at once. On the host, pages that stay unused cost nothing."""
        array, start = self._arrays.get(name, piece[:0]), self._ends.get(name, 0)
        end = start + len(piece)
        if end > len(array):
            room = end + (end * (self._n_trees - n_added) // n_added) * 5 // 4
            old, array = array, array_module(piece).empty((room, *piece.shape[1:]), piece.dtype)
            array[:start] = old[:start]
        array[start:end], self._arrays[name] = piece, array
        return end

    def move_to_host(self) -> None:
        self._arrays = {name: to_host(self._arrays[name][:end]) for name, end in self._ends.items()}

    def forest(self) -> Forest:
        return Forest(**{name: array[: self._ends[name]] for name, array in self._arrays.items()})


def join(parts: Sequence[Forest]) -> Forest:
    joiner = Joiner(sum(part.n_trees for part in parts))
    for part in parts:
        joiner.add(part)
    return joiner.forest()
