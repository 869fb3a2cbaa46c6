"""The host's side of turning a grown batch into nodes and leaves on a GPU."""

from __future__ import annotations

import math

import cupy
import numpy as np

from ..kernels.compiler import Compiled
from ..kernels.cuda import finish
from ..kernels.cuda.warp import WARP
from ..kernels.rules.finish import LeafWork
from ..kernels.rules.layout import Array, Nodes, Work
from .launch import THREADS, blocks_for, launch

_BUSY_WARPS = 8192


def find_leaf_bounds(used: Array) -> tuple[Array, Array]:
    leaf_at = cupy.cumsum(used, dtype=np.int32)
    bounds = cupy.empty(int(leaf_at[-1]), np.int64)
    launch(finish.list_bounds, blocks_for(len(used)), THREADS, used, leaf_at, bounds)
    return bounds, leaf_at


def write_nodes(work: Work, leaves: LeafWork, leaf_at: Array, nodes: Nodes) -> None:
    launch(finish.write_nodes, blocks_for(len(leaves.classes)), THREADS, work, leaves, leaf_at, nodes)


def _over_leaves(kernel: Compiled, work: LeafWork) -> None:
    """Few leaves are large ones: give those a warp each."""
    per_warp = min(math.ceil(len(work.classes) / _BUSY_WARPS), WARP)
    per_warp = max(per_warp, min(WARP * len(work.classes) // len(work.entries.rows), WARP))
    launch(kernel, blocks_for(WARP * math.ceil(len(work.classes) / per_warp)), THREADS, work, per_warp)


def mark_pure_leaves(work: LeafWork) -> None:
    _over_leaves(finish.mark_pure_leaves, work)


def describe_leaves(work: LeafWork) -> None:
    _over_leaves(finish.describe_leaves, work)
