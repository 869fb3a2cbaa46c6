"""Quantile regression forests (Meinshausen, 2006): every leaf keeps the targets of the rows that it learned from.

The state is a dict of arrays. `values` is (n_outputs, n_ranks): each output's distinct targets, ascending, padded
with the highest. `starts`, `ranks` and `masses` are as in `Members`, the last two with a row for each output.
"""

from __future__ import annotations

import numpy as np

from .. import voting
from ..devices import Device, array_module, sum_by, to_host
from ..forest import Forest
from ..kernels.cpu import quantiles as cpu
from ..kernels.rules.layout import Array, Sampling
from ..kernels.rules.quantiles import TREE_MASS, Members
from ..training.encoding import Coded, decoder
from ..training.placement import put_encoding, shrink_chunks
from .gpu import launch

Data = dict[str, np.ndarray]
_LAYOUT = {"values": (np.float64, 2), "starts": (np.int64, 1), "ranks": (np.int32, 2), "masses": (np.int32, 2)}


def _padded(values: list[np.ndarray]) -> np.ndarray:
    return np.stack([np.pad(row, (0, max(map(len, values)) - len(row)), "edge") for row in values])


def _whole_weights(sampling: Sampling) -> np.ndarray:
    """What each row weighs each time that a tree takes it, as a whole number."""
    if len(sampling.weights) == 0:
        return np.ones(sampling.n_rows, np.int64)
    return np.ceil(sampling.weights.astype(float) * (2.0**30 / float(sampling.weights.max()))).astype(np.int64)


def _route(
    forest: Forest, coded: Coded, draws: voting.Draws, whole_weights: np.ndarray, device: Device
) -> list[list[np.ndarray]]:
    """For each tree, pieces of a (3, n_members) array: its rows, their leaves, and how often it took each."""
    shrink_chunks(device)
    xp, sampling, decode = device.xp, draws.sampling, decoder(put_encoding(coded.encoding, device))
    count = voting.draw_counter([draws], device)

    def route(run: range) -> list[np.ndarray]:
        rows = slice(run.start, run.stop)
        leaves = voting.find_leaves(forest, decode(device.put(coded.codes[rows])), device).T
        if sampling.n_draws:
            amounts = count(run.start, len(run))
        else:
            amounts = xp.broadcast_to(device.put(whole_weights[rows] > 0), leaves.shape)
        drawn = amounts > 0
        numbers = xp.broadcast_to(xp.arange(run.start, run.stop, dtype=np.int32), leaves.shape)
        members = to_host(xp.stack([numbers[drawn], leaves[drawn], amounts[drawn].astype(np.int32)]))
        return np.split(members, np.cumsum(to_host(drawn.sum(axis=1)))[:-1], axis=1)

    most = min(device.chunk_cells // (coded.codes.shape[1] + forest.n_trees), sampling.n_rows // device.n_workers)
    return list(map(list, zip(*device.map(route, voting.block_ranges(range(sampling.n_rows), most)), strict=True)))


def _sort_order(major: Array, minor: Array) -> Array:
    """`lexsort((minor, major))` for int32 of at least 0, by two plain sorts, which are far quicker."""
    xp = array_module(major)
    places = xp.arange(len(major))
    first = xp.sort(minor.astype(np.int64) << 32 | places) & 0xFFFFFFFF
    return first[xp.sort(major[first].astype(np.int64) << 32 | places) & 0xFFFFFFFF]


def _running_masses(weights: Array, starts: Array, leaves: Array) -> Array:
    """`Members.masses`, for members in the order of their leaves."""
    xp = array_module(weights)
    running = xp.concatenate([xp.zeros(1, np.int64), xp.cumsum(weights, dtype=np.int64)])
    before, after = running[starts[leaves]], running[starts[leaves + 1]]
    masses = xp.minimum(xp.ceil((running[1:] - before) / (after - before) * TREE_MASS), TREE_MASS - 1)
    return xp.where(running[1:] == after, TREE_MASS, masses).astype(np.int32)


def collect(forest: Forest, coded: Coded, targets: np.ndarray, draws: voting.Draws, device: Device) -> Data:
    """The state for the trees that `draws` made. `targets` has a row for each output."""
    xp, node_starts, whole_weights = device.xp, to_host(forest.node_starts), _whole_weights(draws.sampling)
    pieces, row_weights = _route(forest, coded, draws, whole_weights, device), device.put(whole_weights)
    values, row_ranks = zip(*(np.unique(column + 0.0, return_inverse=True) for column in targets), strict=True)
    row_ranks = tuple(device.put(ranks.astype(np.int32)) for ranks in row_ranks)
    bounds = np.cumsum([0, *(sum(piece.shape[1] for piece in own) for own in pieces)])
    starts, (ranks, masses) = np.zeros(node_starts[-1] + 1, np.int64), np.empty((2, len(targets), bounds[-1]), np.int32)

    def sort_tree(tree: int) -> None:
        rows, leaves, counts = device.put(np.concatenate(pieces[tree], axis=1))
        weights = counts * row_weights[rows]
        (first, end), own = node_starts[tree : tree + 2].tolist(), slice(bounds[tree], bounds[tree + 1])
        own_starts = xp.cumsum(sum_by(leaves + 1, end - first + 1).astype(np.int64))
        starts[first + 1 : end + 1] = to_host(own_starts[1:]) + bounds[tree]
        for output, all_ranks in enumerate(row_ranks):
            order = _sort_order(leaves, all_ranks[rows])
            ranks[output, own] = to_host(all_ranks[rows[order]])
            masses[output, own] = to_host(_running_masses(weights[order], own_starts, leaves[order]))

    for _ in device.map(sort_tree, range(forest.n_trees)):
        pass
    return {"values": _padded(list(values)), "starts": starts, "ranks": ranks, "masses": masses}


def merge(first: Data, second: Data) -> Data:
    """The state for one forest's trees followed by another's. Each keeps its own training rows."""
    parts, values, ranks = (first, second), [], []
    for output in range(len(first["values"])):
        values.append(np.union1d(first["values"][output], second["values"][output]))
        new_ranks = [np.searchsorted(values[-1], part["values"][output]).astype(np.int32) for part in parts]
        ranks.append(np.concatenate([new[part["ranks"][output]] for new, part in zip(new_ranks, parts, strict=True)]))
    return {
        "values": _padded(values),
        "starts": np.concatenate([first["starts"], second["starts"][1:] + first["starts"][-1]]),
        "ranks": np.stack(ranks),
        "masses": np.concatenate([first["masses"], second["masses"]], axis=1),
    }


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(f"the quantile data {fault}")


def _ascends_in_leaves(array: np.ndarray, ends: np.ndarray) -> bool:
    ascends = array[:, 1:] >= array[:, :-1]
    ascends[:, ends[:-1] - 1] = True
    return bool(ascends.all())


def check(data: Data, forest: Forest) -> None:
    """Raise ValueError unless the kernels can read this state safely."""
    _require({name: (array.dtype, array.ndim) for name, array in data.items()} == _LAYOUT, "has the wrong arrays")
    values, starts, ranks, masses = (data[name] for name in _LAYOUT)
    _require(len(values) == len(ranks) == forest.values.shape[1], "does not fit the outputs")
    _require(np.isfinite(values).all() and (values[:, 1:] >= values[:, :-1]).all(), "has unsorted targets")
    _require(len(starts) == len(forest.link) + 1 and starts[0] == 0, "does not fit the nodes")
    _require(starts[-1] == ranks.shape[1] and (starts[1:] >= starts[:-1]).all(), "does not fit its members")
    is_leaf = to_host(forest.is_leaf)
    _require(((starts[1:] > starts[:-1]) == is_leaf).all(), "has members where there is no leaf, or an empty leaf")
    ends = starts[1:][is_leaf]
    _require(ranks.min() >= 0 and ranks.max() < values.shape[1], "has ranks out of range")
    _require(_ascends_in_leaves(ranks, ends), "has unsorted ranks")
    _require(masses.shape == ranks.shape and masses.min() > 0 and _ascends_in_leaves(masses, ends), "has bad masses")
    is_whole = masses == TREE_MASS
    _require(is_whole[:, ends - 1].all() and is_whole.sum() == len(masses) * len(ends), "has masses that end wrongly")


def check_levels(quantiles: Array) -> np.ndarray:
    levels = np.asarray(to_host(quantiles))
    if (
        levels.dtype.kind not in "iuf"
        or levels.ndim > 1
        or levels.size == 0
        or not ((levels >= 0) & (levels <= 1)).all()
    ):
        raise ValueError(f"quantiles must be numbers from 0 to 1, such as [0.05, 0.95], not {quantiles!r}.")
    return levels.astype(np.float64)


def find_quantiles(forest: Forest, data: Data, X: Array, levels: np.ndarray, device: Device) -> Array:
    """(n_rows, n_outputs, n_levels). `data` is on the device."""
    xp, (n_outputs, n_ranks) = device.xp, data["values"].shape
    leaves, node_starts = xp.ascontiguousarray(voting.find_leaves(forest, X, device)), device.put(forest.node_starts)
    ascending, places = map(device.put, np.unique(levels, return_inverse=True))
    ranks, results = xp.empty((len(X), len(ascending)), np.int64), xp.empty((len(X), n_outputs, len(levels)))
    for output in range(n_outputs):
        members = Members(node_starts, data["starts"], data["ranks"][output], data["masses"][output], n_ranks)
        if device.name == "cpu":
            cpu.find_ranks(
                members, leaves, ascending, cpu.make_histogram(n_ranks, forest.n_trees, len(ascending)), ranks
            )
        else:
            launch(device, "find_ranks", ranks.size, members, leaves, ascending, ranks)
        results[:, output] = data["values"][output][ranks[:, places]]
    return results
