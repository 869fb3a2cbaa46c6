"""Move a large node's rows to their sides, keeping their order.

before   | a B c D E f |        capitals go right
after    | a c f B D E |        the left ones move in place; the right ones wait in spare memory
"""

from typing import Any

from ..compiler import cpu_step
from ..rules.layout import MISSING, Number
from ..rules.nodes import Node, Parting, goes_left, widen_parting
from ..rules.primitives import LANES, i32, i64
from .context import Context
from .simd import at, count_bits, count_set, lanes_of, largest, load, recast, set_bits, smallest, spread, store
from .x86 import store_chosen


@cpu_step
def _move(values: Any, spare: Any, sides: Any, n_rows: Number) -> Number:
    """Partition one array. Returns the number of rows on the left."""
    after = load(values, n_rows)  # belongs to other nodes, and whole vectors are written over it
    n_left = 0
    for i in range(0, n_rows, LANES):
        vector, left = load(values, i), lanes_of(sides[i >> 4])
        store_chosen(values, n_left, vector, left)
        store_chosen(spare, i - n_left, vector, ~left)
        n_left += count_bits(i64(sides[i >> 4]))
    for i in range(n_left, n_rows, LANES):
        store(values, i, load(spare, i - n_left))
    store(values, n_rows, after)
    return n_left


@cpu_step
def partition(c: Context, node: Node, codes: Any, cut: Number) -> Parting:
    """`codes` are the split feature's, padded with one of them."""
    n_rows, spare, sides = i64(node.end - node.start), c.scratch.addends, c.scratch.sides
    low, high, top = spread(i32(0)), spread(i32(MISSING)), spread(i32(0))
    for i in range(0, n_rows, LANES):
        code = i32(load(codes, i))
        low, high = widen_parting(low, high, code, cut)
        top, sides[i >> 4] = max(top, code), set_bits(goes_left(code, cut))
    sides[n_rows >> 4] &= (1 << (n_rows & 15)) - 1
    n_left = _move(at(c.rows, node.start), recast(spare, c.rows), sides, n_rows)
    _move(at(c.weights, node.start), recast(spare, c.weights), sides, n_rows)
    for target in range(c.n_targets):
        _move(at(c.targets, target * c.target_stride + node.start), recast(spare, c.targets), sides, n_rows)
    return Parting(node.start + n_left, largest(low), smallest(high), count_set(top == MISSING) > 0)
