"""An ONNX graph around one TreeEnsemble operator, in float64 throughout.

    X -> [append each tree's rank of each category] -> TreeEnsemble -> [add up rows of values] -> mean -> labels

The operator's leaves hold one number each. Where ours hold more, a leaf gives the number of its row of values.
"""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from .. import __version__
from ..forest import Forest
from ..kernels.cpu.trees import node_depths
from ..kernels.rules.layout import LEAF
from ..warn import warn
from .common import SMALLER_MODEL, library, metadata, plain_labels, voting_forest

onnx = library("onnx")

MAX_BYTES = 2**31 - 1  # of a Protocol Buffers message
# onnxruntime loads a tree by recursion, with up to 1 KiB of stack for each level, and dies when the stack runs out.
MAX_DEPTH, _DEPTH_FOR_ANY_STACK = 5000, 1000
_SPLIT_BYTES = 46  # at most, with one leaf
_OPSETS, _IR_VERSION = {"": 21, "ai.onnx.ml": 5}, 10
_DOUBLE, _INT64 = onnx.TensorProto.DOUBLE, onnx.TensorProto.INT64


class _Graph:
    """Adds operators to a graph in place. An input is a name, or an array that becomes a constant."""

    def __init__(self, proto: Any) -> None:
        self.proto = proto

    def constant(self, value: Any) -> str:
        name = f"constant_{len(self.proto.initializer)}"
        self.proto.initializer.add().CopyFrom(onnx.numpy_helper.from_array(np.asarray(value), name))
        return name

    def add(self, operator: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        names = [given if isinstance(given, str) else self.constant(given) for given in inputs]
        name = name or f"{operator}_{len(self.proto.node)}"
        self.proto.node.append(onnx.helper.make_node(operator, names, [name], **attributes))
        return name

    def output(self, name: str, dtype: Any, *shape: int) -> None:
        self.proto.output.append(_rows(name, onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), *shape))


def _rows(name: str, kind: int, *shape: int) -> Any:
    return onnx.helper.make_tensor_value_info(name, kind, ["rows", *shape])


def _with_ranks(graph: _Graph, forest: Forest) -> str:
    """X, followed for each category by the level's rank in each tree. An index that is no level is the unseen one."""
    features = np.flatnonzero(forest.category_starts >= 0)
    if len(features) == 0:
        return "X"
    starts, n_ranks = forest.category_starts[features].astype(np.float64), forest.ranks.shape[1]
    unseen = np.diff(starts, append=n_ranks) - 1
    table = np.full((n_ranks + 1, forest.n_trees), np.nan, np.float32)  # the last row is for missing values
    table[:-1] = forest.ranks.T
    levels = graph.add("Gather", "X", features, axis=1)
    known = graph.add("And", graph.add("GreaterOrEqual", levels, 0.0), graph.add("Less", levels, unseen))
    rows = graph.add("Add", graph.add("Where", known, levels, unseen), starts)
    rows = graph.add("Where", graph.add("IsNaN", levels), float(n_ranks), rows)
    ranks = graph.add("Flatten", graph.add("Gather", table, graph.add("Cast", rows, to=_INT64)))
    return graph.add("Concat", "X", graph.add("Cast", ranks, to=_DOUBLE), axis=1)


def _without_lone_leaves(forest: Forest) -> Forest:
    """Where a tree is one leaf, a split above two copies of it: the operator's roots are splits. Changes only nodes."""
    sizes = np.diff(forest.node_starts)
    if sizes.min() > 1:
        return forest
    repeats = np.ones(len(forest.link), np.intp)
    repeats[forest.node_starts[:-1][sizes == 1]] = 3
    nodes = {name: np.repeat(array, repeats) for name, array in forest.nodes._asdict().items()}
    node_starts = np.append(0, np.cumsum(np.maximum(sizes, 3)))
    roots = node_starts[:-1][sizes == 1]
    nodes["feature"][roots], nodes["link"][roots] = 0, 2
    return dataclasses.replace(forest, **nodes, node_starts=node_starts)


def _split_attributes(forest: Forest) -> dict[str, np.ndarray]:
    """The operator numbers splits and leaves apart."""
    is_leaf, splits = forest.is_leaf, np.flatnonzero(~forest.is_leaf)
    numbers = np.where(is_leaf, np.cumsum(is_leaf), np.cumsum(~is_leaf)) - 1
    left, right, feature = splits + 1, splits + forest.link[splits], forest.feature[splits]
    tree, is_category = (
        np.repeat(np.arange(forest.n_trees), np.diff(forest.node_starts) // 2),
        forest.category_starts >= 0,
    )
    first_rank = len(is_category) + (np.cumsum(is_category) - 1) * forest.n_trees
    return {
        "tree_roots": numbers[forest.node_starts[:-1]],
        "nodes_featureids": np.where(is_category[feature], first_rank[feature] + tree, feature),
        "nodes_modes": np.zeros(len(splits), np.uint8),  # less or equal
        "nodes_splits": forest.threshold[splits],
        "nodes_missing_value_tracks_true": forest.missing_left[splits],
        "nodes_truenodeids": numbers[left],
        "nodes_trueleafs": is_leaf[left],
        "nodes_falsenodeids": numbers[right],
        "nodes_falseleafs": is_leaf[right],
    }


def _ensemble(graph: _Graph, forest: Forest, targets: np.ndarray, weights: np.ndarray, n_targets: int) -> str:
    """Each leaf adds its weight to its target."""
    name = graph.add("TreeEnsemble", _with_ranks(graph, forest), domain="ai.onnx.ml", n_targets=n_targets)
    for key, array in (_split_attributes(forest) | {"leaf_targetids": targets, "leaf_weights": weights}).items():
        attribute = graph.proto.node[-1].attribute.add(name=key)
        if array.dtype in (np.float64, np.uint8):
            attribute.type = onnx.AttributeProto.TENSOR
            attribute.t.CopyFrom(onnx.numpy_helper.from_array(array))
        else:
            attribute.type = onnx.AttributeProto.INTS
            attribute.ints.extend(array.astype(np.int64, copy=False).tolist())
    return name


def _add_rows(graph: _Graph, table: np.ndarray, rows: str) -> str:
    """The sum of the table's `rows`, (n_rows, n_trees). Trees are added in order, so that ties fall as ours do."""
    width, body = table.shape[1], _Graph(onnx.GraphProto(name="add_tree"))
    body.proto.input.extend([_rows("sums", _DOUBLE, width), _rows("row", _INT64)])
    body.output(
        body.add("Add", "sums", body.add("Gather", graph.constant(table), "row", name="vote"), name="more"),
        float,
        width,
    )
    shape = graph.add("Concat", graph.add("Shape", "X", end=1), [width], axis=0)
    zeros, by_tree = graph.add("Expand", 0.0, shape), graph.add("Transpose", graph.add("Cast", rows, to=_INT64))
    return graph.add("Scan", zeros, by_tree, body=body.proto, num_scan_inputs=1)


def _sums(graph: _Graph, forest: Forest, by_table: bool) -> str:
    """The sum of the trees' values, (n_rows, n_columns)."""
    forest = _without_lone_leaves(forest)
    values, links = forest.values, forest.link[forest.feature == LEAF]
    tree = np.repeat(np.arange(forest.n_trees), (np.diff(forest.node_starts) + 1) // 2)
    rows = np.where(links < 0, len(values) + ~links, forest.value_starts[tree] + links)  # pure leaves come last
    n_pure = max(-int(links.min()), 0)
    if by_table:
        table = np.concatenate([values, np.eye(n_pure, values.shape[1])])
        return _add_rows(graph, table, _ensemble(graph, forest, tree, rows.astype(np.float64), forest.n_trees))
    targets = np.append((values != 0).argmax(axis=1), np.arange(n_pure))
    return _ensemble(
        graph, forest, targets[rows], np.append(values.sum(axis=1), np.ones(n_pure))[rows], values.shape[1]
    )


def _class_outputs(graph: _Graph, means: str, classes: list[np.ndarray]) -> None:
    several, start, labels = len(classes) > 1, 0, []
    names = [f"probabilities_{output}" for output in range(len(classes))] if several else ["probabilities"]
    every_label = plain_labels(np.concatenate(classes))
    for name, known in zip(names, classes, strict=True):
        graph.add("Slice", means, [start], [start + len(known)], [1], name=name)
        best = graph.add("ArgMax", name, axis=1, keepdims=int(several))
        labels.append(graph.add("Add", best, start))
        start += len(known)
    graph.add("Gather", every_label, graph.add("Concat", *labels, axis=-1), name="label")
    graph.output("label", every_label.dtype, *[len(classes)] * several)
    for name, known in zip(names, classes, strict=True):
        graph.output(name, np.float64, len(known))


def _check_size(forest: Forest, by_table: bool, n_other_bytes: int) -> None:
    n_table_bytes = (forest.values.nbytes + 8 * forest.values.shape[1] ** 2) * by_table
    n_bytes = _SPLIT_BYTES * (len(forest.link) // 2 + 2 * forest.n_trees) + n_table_bytes + 4 * forest.ranks.size
    if n_bytes + n_other_bytes > MAX_BYTES:
        raise ValueError(
            f"As ONNX this model would take up to {(n_bytes + n_other_bytes) / 2**30:.1f} GiB, and the format holds 2. "
            f"{SMALLER_MODEL} Or use to_treelite()."
        )


def _check_depth(forest: Forest) -> None:
    depth = int(node_depths(forest.nodes).max())
    cure = f"Fit with max_depth={_DEPTH_FOR_ANY_STACK} or less, or use to_treelite()."
    if depth > MAX_DEPTH:
        raise ValueError(
            f"A tree is {depth:,} splits deep, and the limit for ONNX is {MAX_DEPTH:,}, because deeper trees can crash "
            f"onnxruntime. {cure}"
        )
    if depth > _DEPTH_FOR_ANY_STACK:
        warn(
            f"A tree is {depth:,} splits deep. onnxruntime may crash unless the thread that loads it has 8 MiB of "
            f"stack, as is usual on Linux but not on Windows. {cure}"
        )


def to_onnx(model: Any) -> Any:
    forest, description, n_outputs = voting_forest(model), metadata(model), model.n_outputs_
    by_table = bool(np.count_nonzero(forest.values, axis=1).max(initial=0) > 1)
    _check_size(forest, by_table, 2 * len(description) + (n_outputs << 12))
    _check_depth(forest)
    proto = onnx.ModelProto(ir_version=_IR_VERSION, producer_name="gpuforest", producer_version=__version__)
    proto.opset_import.extend(onnx.helper.make_opsetid(*opset) for opset in _OPSETS.items())
    proto.metadata_props.add(key="gpuforest", value=description)
    proto.graph.name = type(model).__name__
    proto.graph.input.append(_rows("X", _DOUBLE, model.n_features_in_))
    graph = _Graph(proto.graph)
    means = graph.add("Div", _sums(graph, forest, by_table), float(forest.n_trees))
    if model._classes:
        _class_outputs(graph, means, model._classes)
    else:
        shape = [n_outputs] * (n_outputs > 1)
        graph.output(graph.add("Reshape", means, [-1, *shape], name="prediction"), np.float64, *shape)
    return proto
