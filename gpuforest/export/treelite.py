"""A Treelite model. Trees are written in Treelite's checkpoint format (version 4), which takes whole arrays."""

from __future__ import annotations

import struct
from typing import Any, NamedTuple

import numpy as np

from ..devices.cpu import host_free_bytes
from ..forest import Forest
from .common import SMALLER_MODEL, library, metadata, padded, voting_forest

treelite = library("treelite")

_FLOAT64, _REGRESSOR, _MULTICLASS, _LESS_OR_EQUAL = 3, 1, 2, 3  # members of Treelite's enumerations
_NODE_BYTES = 82


class _Lists(NamedTuple):
    """For each categorical split of a tree, the levels that it names: a stretch of them in the order of their ranks."""

    nodes: np.ndarray
    first: np.ndarray  # as a position in the tree's ranks
    size: np.ndarray
    go_right: np.ndarray


def _narrow_to_reach(tree: Forest, nodes: np.ndarray, cuts: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
    """Narrow each node's ranks [low, high) to those that the splits above it let through."""
    splits, parent = np.flatnonzero(~tree.is_leaf), np.zeros(len(tree.link), np.intp)
    parent[splits + 1] = parent[splits + tree.link[splits]] = splits
    climbing, child, feature = np.arange(len(nodes)), nodes, tree.feature[nodes]
    while len(child):
        if not child.all():
            climbing, child, feature = climbing[child > 0], child[child > 0], feature[child > 0]
        above = parent[child]
        same = np.flatnonzero(tree.feature[above] == feature)
        found, cut, is_left = climbing[same], cuts[above[same]], child[same] == above[same] + 1
        high[found] = np.where(is_left, np.minimum(high[found], cut), high[found])
        low[found] = np.where(is_left, low[found], np.maximum(low[found], cut))
        child = above


def _lists(tree: Forest, n_levels: np.ndarray) -> tuple[_Lists, np.ndarray]:
    """The lists, and each category's levels by rank. A list leaves out the levels that cannot reach its split.

    It names the smaller side, but never the unseen level's, so that any index that is no level goes where that does.
    """
    nodes = np.flatnonzero(~tree.is_leaf & (n_levels[tree.feature] > 0))
    sizes, feature = n_levels[n_levels > 0] + 1, tree.feature[nodes]
    own_start = np.repeat(np.cumsum(sizes) - sizes, sizes)
    keys = own_start + tree.ranks[0]
    order = np.argsort(keys, kind="stable")
    low, cuts = tree.category_starts[feature].astype(np.int64), np.zeros(len(tree.link), np.int64)
    high = low + n_levels[feature] + 1
    unseen = np.argsort(order)[high - 1]
    cuts[nodes] = np.searchsorted(keys[order], low + np.floor(tree.threshold[nodes]), "right").clip(low, high)
    _narrow_to_reach(tree, nodes, cuts, low, high)
    high = np.maximum(low, high)
    cut = cuts[nodes].clip(low, high)
    go_right = np.where((low <= unseen) & (unseen < high), unseen < cut, high - cut < cut - low)
    lists = _Lists(nodes, np.where(go_right, cut, low), np.where(go_right, high - cut, cut - low), go_right)
    return lists, order - own_start


def _array(values: Any, dtype: str) -> bytes:
    array = np.ascontiguousarray(values, dtype)
    return struct.pack("<Q", array.size) + array.tobytes()


def _segments(content: np.ndarray, dtype: str, sizes: np.ndarray) -> list[bytes]:
    """Content of which each node owns so many elements, with where each begins and ends."""
    ends = np.cumsum(sizes)
    return [_array(content, dtype), _array(ends - sizes, "<u8"), _array(ends, "<u8")]


def _listed_levels(lists: _Lists, by_rank: np.ndarray) -> np.ndarray:
    """All lists in turn. Each is ascending, as Treelite's own are."""
    offsets = np.cumsum(lists.size) - lists.size
    levels = by_rank[np.arange(lists.size.sum()) + np.repeat(lists.first - offsets, lists.size)]
    return np.sort(np.repeat(np.arange(len(offsets), dtype=np.int64) << 16, lists.size) | levels) & 0xFFFF


def _tree_bytes(tree: Forest, lists: _Lists, by_rank: np.ndarray, n_classes: list[int]) -> list[bytes]:
    n_nodes, is_leaf, leaves = len(tree.link), tree.is_leaf, padded(tree.leaf_values(), n_classes)
    numbers, scalars, has_vectors = np.arange(n_nodes), np.zeros(n_nodes), bool(n_classes) or leaves[0].size > 1
    if not has_vectors:
        scalars[is_leaf], leaves = leaves.ravel(), leaves[:, :0]
    kinds, go_right, list_sizes = (~is_leaf).astype(np.int8), np.zeros(n_nodes, bool), np.zeros(n_nodes, np.int64)
    kinds[lists.nodes], go_right[lists.nodes], list_sizes[lists.nodes] = 2, lists.go_right, lists.size
    present = _array(np.ones(n_nodes, bool), "?")
    return [
        struct.pack("<i?", n_nodes, len(lists.nodes) > 0),
        _array(kinds, "i1"),  # 0: leaf, 1: threshold, 2: list of levels
        _array(np.where(is_leaf, -1, numbers + 1), "<i4"),
        _array(np.where(is_leaf, -1, numbers + tree.link), "<i4"),
        _array(tree.feature, "<i4"),
        _array(tree.missing_left, "?"),
        _array(scalars, "<f8"),
        _array(tree.threshold, "<f8"),
        _array((kinds == 1) * _LESS_OR_EQUAL, "i1"),
        _array(go_right, "?"),
        *_segments(leaves, "<f8", is_leaf * leaves[0].size),
        *_segments(_listed_levels(lists, by_rank), "<u4", list_sizes),
        *(_array(tree.node_sums(tree.leaf_rows), "<u8"), present),
        *(_array(tree.node_sums(tree.leaf_weight), "<f8"), present),
        *(_array([], "<f8"), _array([], "?")),  # no gains
        struct.pack("<ii", 0, 0),  # no optional fields
    ]


def _header_bytes(n_features: int, n_outputs: int, n_classes: list[int]) -> list[bytes]:
    """Of a model of one tree, which averages its trees."""
    task, postprocessor = (_MULTICLASS, b"identity_multiclass") if n_classes else (_REGRESSOR, b"identity")
    width = max(n_classes, default=1)
    return [
        struct.pack("<iiiBBQ", 4, 0, 0, _FLOAT64, _FLOAT64, 1),
        struct.pack("<iB?i", n_features, task, True, n_outputs),
        _array(n_classes or [1] * n_outputs, "<i4"),
        _array([n_outputs, width], "<i4"),  # the shape of a leaf
        _array([-1 if n_outputs > 1 else 0], "<i4"),  # the tree's output and class; -1 is all of them
        _array([-1 if n_classes else 0], "<i4"),
        _array(list(postprocessor), "u1"),
        struct.pack("<ff", 1.0, 1.0),  # parameters of other postprocessors
        _array(np.zeros(n_outputs * width), "<f8"),  # base scores
        _array([], "u1"),  # attributes
        struct.pack("<i", 0),  # no optional fields
    ]


def _plan_lists(forest: Forest, n_levels: np.ndarray, leaf_size: int) -> list[tuple[_Lists, np.ndarray]]:
    """Each tree's lists, unless the model would not fit in memory. Treelite holds it twice while it joins trees."""
    n_bytes, plans, room = len(forest.link) * (_NODE_BYTES + 4 * leaf_size), [], host_free_bytes()
    for tree in forest:
        plans.append(_lists(tree, n_levels))
        n_bytes += 4 * int(plans[-1][0].size.sum())
        if 2 * n_bytes > room:
            raise ValueError(
                f"Building this Treelite model takes more than the {room / 2**30:.1f} GiB of memory that are free. "
                f"{SMALLER_MODEL} Or use to_onnx(), which needs less, above all for categories of many levels."
            )
    return plans


def to_treelite(model: Any) -> Any:
    forest, n_classes = voting_forest(model), [len(known) for known in model._classes]
    header = _header_bytes(model.n_features_in_, model.n_outputs_, n_classes)
    plans = _plan_lists(forest, model.schema_.n_levels, model.n_outputs_ * max(n_classes, default=1))
    parts = [
        treelite.Model.deserialize_bytes(b"".join([*header, *_tree_bytes(tree, *plan, n_classes)]))
        for tree, plan in zip(forest, plans, strict=True)
    ]
    exported = treelite.Model.concatenate(parts)
    exported.get_header_accessor().set_field("attributes", metadata(model))
    return exported
