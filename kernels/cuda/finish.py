"""Kernels over the leaves of a batch. A lane takes a small leaf, and the whole warp a large one."""

from numba import cuda

from ..compiler import Compiled
from ..rules import finish
from ..rules.finish import LeafWork, Team
from ..rules.layout import Array, Nodes, Number, Work
from ..rules.primitives import i32, u32
from ..rules.random import last_not_above
from .compiler import cuda_kernel, cuda_step, implement
from .warp import WARP, ballot, first_of, lane, lanes_max, lanes_sum, warp_number, without_first

_LARGE_LEAF = 32


def _team_max(team: Team, value: Number) -> Number:
    return lanes_max(value, team.size)


def _team_sum(team: Team, value: Number) -> Number:
    if team.size > 1:
        cuda.syncwarp()
    return lanes_sum(value, team.size)


def _team_add(values: Array, row: Number, column: Number, amount: Number) -> None:
    cuda.atomic.add(values, (row, column), amount)


implement(finish.team_max, _team_max)
implement(finish.team_sum, _team_sum)
implement(finish.team_add, _team_add)


def _over_leaves(visit: Compiled) -> Compiled:
    def visit_all(work: LeafWork, leaves_per_warp: Number) -> None:
        first = warp_number() * leaves_per_warp
        leaf = first + lane()
        size = work.bounds[leaf + 1] - work.bounds[leaf] if lane() < leaves_per_warp and leaf < len(work.classes) else 0
        if 0 < size < _LARGE_LEAF:
            visit(work, leaf, Team(i32(0), i32(1)))
        large = ballot(size >= _LARGE_LEAF)
        while large:
            visit(work, first + first_of(large), Team(lane(), i32(WARP)))
            large = without_first(large)

    return cuda_step(visit_all)


_mark_all, _describe_all = _over_leaves(finish.mark_pure), _over_leaves(finish.describe_leaf)


@cuda_kernel
def mark_pure_leaves(work: LeafWork, leaves_per_warp: int) -> None:
    _mark_all(work, leaves_per_warp)


@cuda_kernel
def describe_leaves(work: LeafWork, leaves_per_warp: int) -> None:
    _describe_all(work, leaves_per_warp)


@cuda_kernel
def list_bounds(used: Array, leaf_at: Array, bounds: Array) -> None:
    """`leaf_at` comes with the number of marks up to each position. Grid: a thread for each position."""
    position = u32(cuda.grid(1))
    if position < len(used) and used[position]:
        leaf = u32(leaf_at[position] - 1)
        bounds[leaf], leaf_at[position] = position, leaf


@cuda_kernel
def write_nodes(work: Work, leaves: LeafWork, leaf_at: Array, nodes: Nodes) -> None:
    """Write each leaf, and the split at which it starts. Grid: a thread for each leaf."""
    leaf, bounds = u32(cuda.grid(1)), leaves.bounds
    if leaf < len(leaves.classes):
        tree = last_not_above(work.trees.bounds, 0, len(work.trees.keys), bounds[leaf])
        finish.write_leaf(work, leaves, leaf_at, leaf, tree, nodes)
        if bounds[leaf] > work.trees.bounds[tree]:
            finish.write_threshold(work.features, finish.place_split(work, bounds, leaf_at, leaf, tree, nodes), nodes)
