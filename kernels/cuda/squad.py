"""The best splits of a *squad*: eight tiny nodes of about one size, which a warp searches together.

Each node has a team of four lanes, and each lane takes one candidate feature at a time. It sorts the node's rows by
their codes, and then moves them to the left side one by one, scoring the cut after each.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from ..rules.bins import TINY_ROWS, tiny_random_cut, widen_range
from ..rules.finish import Team
from ..rules.gain import NO_GAIN, Sides, scoring
from ..rules.layout import MISSING, Array, Number, Work
from ..rules.nodes import MISSING_LEFT, Node, Split, beats, no_split, wants_candidate
from ..rules.primitives import f32, has_dtype, i32, u32
from ..rules.random import priority
from .compiler import cuda_step
from .histogram import Addends, addend_at, amount_at
from .rows import Column, code_of, column_of, feature_at
from .scan import best_of_team, direction_of, narrow_sides
from .sort import sort_keys
from .warp import WARP, ballot, count, count_before, lane, lanes_sum, team_ballot, team_number
from .weigh import Weighing

TEAM_LANES = 4
SQUAD_NODES = WARP // TEAM_LANES
_NO_ROW = MISSING + 1  # the code that pads a lane's keys, and sorts last
_ROW_BITS = 5  # a key is a code, followed by the number of its row within the node

# A squad's shared memory, in int32. Each part has a column for each lane or team, so that lanes use different banks.
_KEYS = 0  # (TINY_ROWS, WARP)
_ROWS = _KEYS + TINY_ROWS * WARP  # (TINY_ROWS, SQUAD_NODES): rows of the table
_UNITS = _ROWS + TINY_ROWS * SQUAD_NODES  # the same, with the two numbers that `addend_at` gives
_FIRSTS = _UNITS + TINY_ROWS * SQUAD_NODES
_CANDIDATES = _FIRSTS + TINY_ROWS * SQUAD_NODES  # (2 * TEAM_LANES, SQUAD_NODES): the latest that the walks have found
SQUAD_CELLS = _CANDIDATES + 2 * WARP
CHANNEL_CELLS = WARP + SQUAD_NODES  # for each channel: every lane's sum on the left, and then every node's total


class Squad(NamedTuple):
    """As one lane sees it."""

    node: Node  # without rows, if the team rests
    size: Any  # a power of two that no node's rows exceed
    keys: Array  # the shared memory, from the lane's column on
    own: Array  # and from its team's
    lefts: Array  # the channels' cells, from the lane's on
    totals: Array  # and from its team's


class Search(NamedTuple):
    """How far a node's walk through the features has come."""

    position: Any
    n_found: Any


class Cut(NamedTuple):
    """The sums that every forest has stay in registers. Each is a pair: on the left, and in the whole node."""

    work: Work
    squad: Squad
    n_channels: Any
    weight: tuple[Any, Any]
    first: tuple[Any, Any]  # the first channel, unless the targets are labels
    n_rows: tuple[Any, Any]


@cuda_step
def squad_of(team: Team, node: Node, size: Number, shared: Array, cells: Array) -> Squad:
    own, number = u32(lane()), team_number(team)
    return Squad(node, size, shared[own:], shared[number:], cells[own:], cells[u32(WARP + number) :])


@cuda_step
def _of_row(squad: Squad, part: Number, i: Number) -> Number:
    return squad.own[u32(part + i * SQUAD_NODES)]


@cuda_step
def _first_in_cells(work: Work) -> Number:
    """The first channel that is not summed in registers."""
    return i32(0 if has_dtype(work.entries.targets, np.int32) else 1)


@cuda_step
def _clear_channels(work: Work, cells: Array, n_channels: Number) -> None:
    channel = _first_in_cells(work)
    while channel < n_channels:
        cells[u32(channel * CHANNEL_CELLS)], channel = 0, i32(channel + 1)


@cuda_step
def _add_to_channels(work: Work, squad: Squad, weighing: Weighing, cells: Array, i: Number) -> None:
    """Add the node's row i."""
    units, channel = _of_row(squad, _UNITS, i), i32(1)
    if has_dtype(work.entries.targets, np.int32):
        cells[u32((_of_row(squad, _FIRSTS, i) - 1) * CHANNEL_CELLS)] += units
        return
    while channel < weighing.sums.n_channels:
        amount = amount_at(work, weighing.addends, channel, u32(squad.node.start + i), units)
        cells[u32(channel * CHANNEL_CELLS)] += amount
        channel = i32(channel + 1)


@cuda_step
def _fetch_rows(work: Work, team: Team, squad: Squad, addends: Addends) -> Number:
    """Copy the node's entries to shared memory. Returns the member's part of their first amounts."""
    node, i, total = squad.node, team.member, i32(0)
    while i < i32(node.end - node.start):
        position, place = u32(node.start + i), u32(i * SQUAD_NODES)
        units, first = addend_at(work, addends, position)
        squad.own[u32(_ROWS + place)], squad.own[u32(_UNITS + place)] = work.entries.rows[position], units
        squad.own[u32(_FIRSTS + place)], total, i = first, i32(total + first), i32(i + TEAM_LANES)
    cuda.syncwarp()
    return total


@cuda_step
def _sum_channels(work: Work, team: Team, squad: Squad, weighing: Weighing) -> None:
    if team.member == 0 and weighing.sums.n_channels > _first_in_cells(work):
        _clear_channels(work, squad.totals, weighing.sums.n_channels)
        i = i32(0)
        while i < i32(squad.node.end - squad.node.start):
            _add_to_channels(work, squad, weighing, squad.totals, i)
            i = i32(i + 1)
    cuda.syncwarp()


@cuda_step
def _two_codes(work: Work, squad: Squad, column: Column, i: Number) -> tuple[Number, Number]:
    """Of the node's rows i and i + 1, whose loads overlap. Its last row stands in for one that it lacks."""
    second = min(i32(i + 1), i32(squad.node.end - squad.node.start - 1))
    return code_of(work, column, _of_row(squad, _ROWS, i)), code_of(work, column, _of_row(squad, _ROWS, second))


@cuda_step
def _varies(work: Work, squad: Squad, feature: Number) -> Number:
    """Most features show it in the first two rows."""
    column, i = column_of(work, squad.node.tree, feature), i32(2)
    first, second = _two_codes(work, squad, column, 0)
    differs = first != second
    while (i < i32(squad.node.end - squad.node.start)) & (not differs):
        a, b = _two_codes(work, squad, column, i)
        differs, i = (a != first) | (b != first), i32(i + 2)
    return differs


@cuda_step
def _candidate_place(number: Number) -> Number:
    return u32(_CANDIDATES + (number & (2 * TEAM_LANES - 1)) * SQUAD_NODES)


@cuda_step
def _find_candidates(work: Work, team: Team, squad: Squad, search: Search, n_wanted: Number) -> Search:
    """Walk on until the node has found `n_wanted` candidates in all, or wants no more."""
    (position, n_found), node, limits = search, squad.node, work.limits
    while True:
        is_open = (position < i32(work.trees.order.shape[1])) & wants_candidate(limits, n_found, position)
        is_open &= (n_found < n_wanted) & (node.start < node.end)
        if ballot(is_open) == 0:
            return Search(position, n_found)
        feature = feature_at(work, node, i32(position + team.member)) if is_open else i32(-1)
        varying = feature >= 0 and _varies(work, squad, feature)
        number = i32(n_found + count_before(team_ballot(team, varying), team.member))
        wanted = varying & wants_candidate(limits, number, i32(position + team.member))
        if wanted:
            squad.own[_candidate_place(number)] = feature
        n_found = i32(n_found + count(team_ballot(team, wanted)))
        position = i32(position + TEAM_LANES) if is_open else position


@cuda_step
def _key(code: Number, i: Number, side: Number) -> Number:
    return i32(((i32(-1) if (side > 0) & (code == MISSING) else code) << _ROW_BITS) + i)


@cuda_step
def _sort_rows(work: Work, squad: Squad, feature: Number, side: Number) -> tuple[Number, Number, Number]:
    """Put the rows' keys in order, with missing values on `side`. Returns the range, and whether any is missing."""
    column, n_rows = column_of(work, squad.node.tree, feature), i32(squad.node.end - squad.node.start)
    low, high, i = i32(MISSING), i32(-1), i32(0)
    while i < n_rows:
        a, b = _two_codes(work, squad, column, i)
        low, high = widen_range(low, high, a)
        low, high = widen_range(low, high, b)
        squad.keys[u32(i * WARP)], squad.keys[u32(i * WARP + WARP)] = _key(a, i, side), _key(b, i + 1, side)
        i = i32(i + 2)
    i = n_rows
    while i < squad.size:
        squad.keys[u32(i * WARP)], i = _NO_ROW << _ROW_BITS, i32(i + 1)
    sort_keys(squad.keys, squad.size)
    return low, high, squad.keys[u32((n_rows - 1) * WARP)] >= MISSING << _ROW_BITS


@cuda_step
def _sides_of(cut: Cut, place: Number) -> Sides:
    if place == 0:
        return narrow_sides(cut.weight[0], cut.weight[1])
    if cut.work.limits.min_leaf > 1 and place > cut.n_channels:
        return narrow_sides(cut.n_rows[0], cut.n_rows[1])
    if place <= _first_in_cells(cut.work):
        return narrow_sides(cut.first[0], cut.first[1])
    cell = u32((place - 1) * CHANNEL_CELLS)
    return narrow_sides(cut.squad.lefts[cell], cut.squad.totals[cell])


_score = cuda_step(scoring(_sides_of))


@cuda_step
def _extra_cut(node: Node, feature: Number, low: Number, high: Number, code: Number, following: Number) -> Number:
    """The random cut if it lies between `code` and the next; the highest code, for missing values alone; or -1."""
    cut = tiny_random_cut(low, high, node.key, feature)
    return cut if code <= cut < following else code if code == high else i32(-1)


@cuda_step
def _best_cut(work: Work, squad: Squad, weighing: Weighing, first_total: Number, feature: Number) -> Split:
    """The lane meets its feature's cuts in the order in which they win ties."""
    node, sums, direction = squad.node, weighing.sums, direction_of(work, feature)
    best_gain, best, best_middle, n_rows = NO_GAIN, i32(0), f32(0), i32(node.end - node.start)
    side, has_missing = i32(0), True
    while has_missing:  # then again with those on the left, where they no longer sort last
        low, high, has_missing = _sort_rows(work, squad, feature, side)
        _clear_channels(work, squad.lefts, sums.n_channels)
        key, weight, first, n_left = squad.keys[0], i32(0), i32(0), i32(1)
        while n_left < n_rows:
            i, code, key = i32(key & (TINY_ROWS - 1)), i32(key >> _ROW_BITS), squad.keys[u32(n_left * WARP)]
            weight, first = i32(weight + _of_row(squad, _UNITS, i)), i32(first + _of_row(squad, _FIRSTS, i))
            _add_to_channels(work, squad, weighing, squad.lefts, i)
            following = i32(key >> _ROW_BITS)
            cut = _extra_cut(node, feature, low, high, code, following) if work.limits.random_cuts else code
            if (code < following) & (cut >= 0):
                sides = (weight, weighing.weight), (first, first_total), (n_left, n_rows)
                gain, middle = _score(work.limits, sums, Cut(work, squad, sums.n_channels, *sides), direction)
                if gain > best_gain:
                    best_gain, best, best_middle = gain, i32(cut + side), middle
            n_left = i32(n_left + 1)
        side = i32(MISSING_LEFT)
    return Split(best_gain, priority(node.key, feature), feature, best, best_middle)


@cuda_step
def search_squad(work: Work, team: Team, squad: Squad, weighing: Weighing) -> tuple[Split, Number]:
    """The best split of the team's node, and how many steps of its walk that took."""
    first_total = lanes_sum(_fetch_rows(work, team, squad, weighing.addends), team.size)
    _sum_channels(work, team, squad, weighing)
    best, search, n_tried = no_split(), Search(i32(0), i32(0)), i32(0)
    while True:
        search = _find_candidates(work, team, squad, search, i32(n_tried + TEAM_LANES))
        if ballot(n_tried < search.n_found) == 0:
            return best_of_team(team, best), search.position
        cuda.syncwarp()
        number, n_tried = i32(n_tried + team.member), i32(n_tried + TEAM_LANES)
        if number < search.n_found:
            split = _best_cut(work, squad, weighing, first_total, squad.own[_candidate_place(number)])
            if beats(split.gain, split.priority, best):
                best = split
        cuda.syncwarp()
