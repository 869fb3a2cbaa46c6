"""A forest without what follows from the depth-first order.

A file holds no links. They are rebuilt from the order of splits and leaves, so they always lead forward, and stay
within their tree.
"""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from ..forest import Forest
from ..kernels.rules.layout import LEAF
from ..tables import Schema
from ..training.plan import category_starts
from .container import require

_BATCH_NODES = 1 << 17  # the work on so many stays in the cache


def checked(array: Any, name: str, dtype: Any, *shape: int | None) -> np.ndarray:
    """An array of this type and shape, where None stands for any size."""
    is_numbers = isinstance(array, np.ndarray) and array.dtype.kind in "biuf"
    require(is_numbers and np.issubdtype(array.dtype, dtype), f"{name} has the wrong type")
    fits = array.ndim == len(shape) and all(want in (None, size) for want, size in zip(shape, array.shape, strict=True))
    require(fits, f"{name} has the wrong shape")
    return array


def within(array: np.ndarray, name: str, least: Any, most: Any) -> np.ndarray:
    require(array.size == 0 or (least <= array.min() and array.max() <= most), f"{name} is out of range")
    return array


def _narrow(integers: np.ndarray) -> np.ndarray:
    """In the smallest signed type that holds them."""
    return integers.astype(np.min_scalar_type(min(int(integers.min(initial=-1)), ~int(integers.max(initial=0)))))


def pack_forest(forest: Forest) -> dict[str, np.ndarray]:
    forest = forest.host
    is_leaf, sizes = forest.feature == LEAF, np.diff(forest.node_starts)
    splits, links = np.flatnonzero(~is_leaf), forest.link.compress(is_leaf)
    value_rows = (np.repeat(forest.value_starts[:-1], (sizes + 1) // 2) + links)[links >= 0]
    in_order = np.array_equal(value_rows, np.arange(len(forest.values)))
    return {
        "node_starts": forest.node_starts,
        "feature": _narrow(forest.feature),
        "threshold": forest.threshold[splits],
        "missing_left": forest.missing_left[splits],
        "leaf_class": _narrow(np.maximum(~links, -1)),
        "leaf_rows": _narrow(forest.leaf_rows),
        "leaf_weight": forest.leaf_weight,
        "leaf_deviation": forest.leaf_deviation,
        "values": forest.values if in_order else forest.values[value_rows],
        "ranks": forest.ranks,
    }


def _right_distances(is_leaf: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """For each split of some trees, the distance to its right child.

    Count splits less leaves. A right child is the next node that has the same count before it as its parent had,
    and the nth tree ends where the count first reaches -n.
    """
    steps = 1 - 2 * is_leaf.view(np.int8)
    counts = np.cumsum(steps, dtype=np.int32)
    lowest = np.minimum.reduceat(np.append(0, counts[:-1]), np.append(0, ends[:-1]))
    numbers = np.arange(len(ends))
    require((lowest == -numbers).all() and (counts[ends - 1] == ~numbers).all(), "its nodes do not form trees")
    order = np.argsort(_narrow(counts - steps), kind="stable")
    distances = np.zeros(len(order), np.int32)
    distances[order[:-1]] = np.diff(order)
    return distances


def _split_links(is_leaf: np.ndarray, node_starts: np.ndarray) -> np.ndarray:
    link = np.empty(len(is_leaf), np.int32)
    firsts = np.unique(node_starts[:-1] // _BATCH_NODES, return_index=True)[1]
    for first, end in itertools.pairwise([*firsts, len(node_starts) - 1]):
        nodes = slice(node_starts[first], node_starts[end])
        link[nodes] = _right_distances(is_leaf[nodes], node_starts[first + 1 : end + 1] - nodes.start)
    return link


def _leaf_links(leaf_class: np.ndarray, node_starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The leaves' links, and `Forest.value_starts`."""
    leaf_starts = (node_starts + np.arange(len(node_starts))) // 2
    mixed = np.flatnonzero(leaf_class < 0)
    value_starts = np.searchsorted(mixed, leaf_starts).astype(np.int64)
    links = ~leaf_class.astype(np.int32)
    links[mixed] = np.arange(len(mixed)) - np.repeat(value_starts[:-1], np.diff(value_starts))
    return links, value_starts


def _categories(ranks: Any, schema: Schema, n_trees: int) -> tuple[np.ndarray, np.ndarray]:
    """`Forest.ranks` and `category_starts`. Each category has a rank for its unseen level too."""
    sizes = np.where(schema.n_levels > 0, schema.n_levels + 1, 0)
    checked(ranks, "ranks", np.uint16, n_trees, int(sizes.sum()))
    require((ranks.max(axis=0) < np.repeat(sizes, sizes)).all(), "ranks is out of range")
    return ranks, category_starts(schema.n_levels)


def unpack_forest(packed: dict[str, Any], schema: Schema, n_classes: list[int], n_outputs: int) -> Forest:
    """The forest, with each array checked against the others: kernels check no bounds."""

    def field(name: str, dtype: Any, shape: tuple[int | None, ...], least: Any, most: Any) -> np.ndarray:
        return within(checked(packed[name], name, dtype, *shape), name, least, most)

    feature = field("feature", np.signedinteger, (None,), LEAF, len(schema.columns) - 1)
    node_starts = field("node_starts", np.int64, (None,), 0, len(feature))
    require(len(node_starts) > 1 and node_starts[0] == 0 and node_starts[-1] == len(feature), "trees are missing")
    within(np.diff(node_starts), "the size of a tree", 1, 2**31 - 1)
    is_leaf = feature == LEAF
    link, leaves, splits = _split_links(is_leaf, node_starts), np.flatnonzero(is_leaf), np.flatnonzero(~is_leaf)

    largest, by_leaf = np.finfo(np.float64).max, (len(leaves),)
    threshold, missing_left = np.zeros(len(feature)), np.zeros(len(feature), np.bool_)
    threshold[splits] = field("threshold", np.float64, (len(splits),), -np.inf, np.inf)
    missing_left[splits] = checked(packed["missing_left"], "missing_left", np.bool_, len(splits))
    leaf_class = field("leaf_class", np.signedinteger, by_leaf, -1, n_classes[0] - 1 if len(n_classes) == 1 else -1)
    link[leaves], value_starts = _leaf_links(leaf_class, node_starts)
    ranks, starts = _categories(packed["ranks"], schema, len(node_starts) - 1)
    return Forest(
        feature=feature.astype(np.int32),
        threshold=threshold,
        missing_left=missing_left,
        link=link,
        leaf_rows=field("leaf_rows", np.signedinteger, by_leaf, 1, 2**31 - 1).astype(np.int32),
        leaf_weight=field("leaf_weight", np.float32, by_leaf, 0, np.finfo(np.float32).max),
        leaf_deviation=field("leaf_deviation", np.float32, (0,) if n_classes else by_leaf, 0, np.inf),
        values=field("values", np.float64, (value_starts[-1], sum(n_classes) or n_outputs), -largest, largest),
        ranks=ranks,
        node_starts=node_starts,
        value_starts=value_starts,
        category_starts=starts,
    )
