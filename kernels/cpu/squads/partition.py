"""Move the rows of a squad's nodes to their sides, from the tiles back to the entries."""

from typing import Any

from ...compiler import cpu_step
from ...rules.layout import MISSING, Number
from ...rules.nodes import Parting, goes_left, widen_parting
from ...rules.primitives import i32, where
from ..context import Context
from ..simd import at, set_bits, spread
from .weigh import Squad


@cpu_step
def _place_rows(c: Context, squad: Squad, cut: Number) -> Parting:
    """Put each row's new position in the tile `indices`. Where the cut is MISSING, that is its old one."""
    t, middle = c.tiles, squad.nodes.start
    low, high, top = spread(i32(0)), spread(i32(MISSING)), spread(i32(0))
    for i in range(squad.height):
        low, high = widen_parting(low, high, t.kept[i], cut)
        top, middle = max(top, t.kept[i]), middle + i32(goes_left(t.kept[i], cut) & (squad.n_rows > i))
    next_left, next_right = squad.nodes.start, middle
    first = where(goes_left(t.kept[0], cut), next_left, next_right)
    for i in range(squad.height):
        left = goes_left(t.kept[i], cut)
        t.indices[i] = where(squad.n_rows > i, where(left, next_left, next_right), first)
        next_left, next_right = where(left, next_left + 1, next_left), where(left, next_right, next_right + 1)
    return Parting(middle, low, high, i32(top == MISSING))


@cpu_step
def _move(c: Context, tile: Any, values: Any, height: Number) -> None:
    for i in range(height):
        values[c.tiles.indices[i]] = tile[i]


@cpu_step
def partition_squad(c: Context, squad: Squad, cut: Number) -> Parting:
    t, height, parting = c.tiles, squad.height, _place_rows(c, squad, cut)
    _move(c, t.rows, c.rows, height)
    _move(c, t.weights, c.weights, height)
    for target in range(c.n_targets):
        _move(c, at(t.targets, target * height), at(c.targets, target * c.target_stride), height)
    return parting


@cpu_step
def mixed_sides(c: Context, squad: Squad, middle: Number) -> tuple[Number, Number]:
    """The lanes whose left and right children are not pure, as bits."""
    t, left_bits, right_bits = c.tiles, 0, 0
    for target in range(c.n_targets):
        tile = at(t.targets, target * squad.height)
        on_left = on_right = tile[0]
        for i in range(squad.height):
            left = t.indices[i] < middle
            on_left, on_right = where(left, tile[i], on_left), where(left, on_right, tile[i])
        left_mixed = right_mixed = middle < 0
        for i in range(squad.height):
            left = t.indices[i] < middle
            differs = tile[i] != where(left, on_left, on_right)
            left_mixed, right_mixed = left_mixed | (differs & left), right_mixed | (differs & ~left)
        left_bits, right_bits = left_bits | set_bits(left_mixed), right_bits | set_bits(right_mixed)
    return left_bits, right_bits
