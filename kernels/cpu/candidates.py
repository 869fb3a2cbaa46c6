"""Walk a large node's features in its random order."""

from typing import Any, NamedTuple

from ..compiler import cpu_step
from ..rules.layout import Number
from ..rules.nodes import Node, wants_candidate
from ..rules.primitives import i64, where
from ..rules.random import feature_walk
from .context import Context
from .gather import reads_whole_rows
from .simd import at


class Walk(NamedTuple):
    position: Any
    slot: Any  # in the tree's order
    step: Any


@cpu_step
def start_walk(c: Context, node: Node) -> Walk:
    slot, step = feature_walk(node.key, c.source.prime)
    return Walk(0, i64(slot), i64(step))


@cpu_step
def pick_features(c: Context, node: Node, walk: Walk, n_found: Number, room: Number) -> tuple[Walk, int]:
    """Fill `picked` with features that are candidates unless constant, and say how many there are.

    Where more cost little to fetch, some spare ones follow, in case of constants.
    """
    position, slot, end, s = walk.position, walk.slot, 0, c.scratch
    order, prime = at(c.source.order, node.tree * c.source.prime), c.source.prime
    n_spare = 2 + (c.source.n_features >> 4) if reads_whole_rows(c, node) else 0
    while end < room and position < prime and wants_candidate(c.limits, n_found + max(end - n_spare, 0), position):
        feature = max(order[slot], 0)
        s.picked[end], s.positions[end] = feature, position
        end += (order[slot] >= 0) & ((node.start < s.constant_from[feature]) | (node.end > s.constant_to[feature]))
        position, slot = position + 1, slot + walk.step
        slot -= where(slot >= prime, prime, 0)
    return Walk(position, slot, walk.step), end


@cpu_step
def note_constant(c: Context, node: Node, feature: Number) -> None:
    """Spare the node's descendants from testing this feature again."""
    c.scratch.constant_from[feature], c.scratch.constant_to[feature] = node.start, node.end
