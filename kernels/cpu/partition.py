"""Move a node's rows to their sides, keeping their order.

before   | a B c D E f |        capitals go right
after    | a c f B D E |        the left ones move in place; the right ones wait in spare memory
"""

from typing import Any

from ..compiler import cpu_step
from ..rules.layout import MISSING, Number
from ..rules.nodes import Node, Parting, goes_left, widen_parting
from ..rules.primitives import LANES, i32, i64
from .context import Context
from .simd import at, count_set, lane_numbers, largest, load, recast, smallest, spread, store, store_chosen


@cpu_step
def _move(values: Any, spare: Any, codes: Any, cut: Number, n_rows: Number) -> Number:
    """Partition one array. Returns the number of rows on the left."""
    after = load(values, n_rows)  # belongs to other nodes, and whole vectors are written over it
    if n_rows <= LANES:
        vector, inside = load(values, 0), lane_numbers() < n_rows
        left = goes_left(i32(load(codes, 0)), cut) & inside
        store_chosen(values, 0, vector, left)
        store_chosen(values, count_set(left), vector, left ^ inside)
        store(values, n_rows, after)
        return count_set(left)
    n_left = n_right = 0
    for i in range(0, n_rows, LANES):
        vector, inside = load(values, i), lane_numbers() < n_rows - i
        left = goes_left(i32(load(codes, i)), cut) & inside
        store_chosen(values, n_left, vector, left)
        store_chosen(spare, n_right, vector, left ^ inside)
        n_left, n_right = n_left + count_set(left), n_right + count_set(left ^ inside)
    for i in range(0, n_right, LANES):
        store(values, n_left + i, load(spare, i))
    store(values, n_rows, after)
    return n_left


@cpu_step
def partition(c: Context, node: Node, codes: Any, cut: Number) -> Parting:
    """`codes` are the split feature's, padded with one of them."""
    n_rows, spare = i64(node.end - node.start), c.scratch.addends
    low, high, top = spread(i32(0)), spread(i32(MISSING)), spread(i32(0))
    for i in range(0, n_rows, LANES):
        code = i32(load(codes, i))
        low, high = widen_parting(low, high, code, cut)
        top = max(top, code)
    n_left = _move(at(c.rows, node.start), recast(spare, c.rows), codes, cut, n_rows)
    _move(at(c.weights, node.start), recast(spare, c.weights), codes, cut, n_rows)
    for target in range(c.n_targets):
        _move(at(c.targets, target * c.target_stride + node.start), recast(spare, c.targets), codes, cut, n_rows)
    return Parting(node.start + n_left, largest(low), smallest(high), count_set(top == MISSING) > 0)
