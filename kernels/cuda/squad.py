"""The best splits of a *squad*: eight tiny nodes of about one size, which a warp searches together.

Each node has a team of four lanes, and each lane takes one candidate feature at a time. It sorts the node's rows by
their codes, and then moves them to the left side one by one, scoring the cut after each.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from ..rules.bins import TINY_ROWS, tiny_random_cut
from ..rules.finish import Team
from ..rules.gain import NO_GAIN, Sides, scoring
from ..rules.layout import MISSING, Array, Number, Work
from ..rules.nodes import MISSING_LEFT, Node, Split, beats, no_split, wants_candidate
from ..rules.primitives import f32, has_dtype, i32, u32, u64, where
from ..rules.random import priority
from .compiler import cuda_step
from .histogram import Addends, amount_at, kept_addend
from .rows import Column, column_of, feature_at, pair_of_codes
from .scan import best_of_team, direction_of, narrow_sides
from .sort import sort_keys
from .warp import WARP, ballot, count, count_before, lane, team_ballot
from .weigh import Weighing

TEAM_LANES = 4
SQUAD_NODES = WARP // TEAM_LANES
_NO_ROW = MISSING + 1  # the code that pads a lane's keys, and sorts last
_ROW_BITS = 5  # a key is a code, followed by the number of its row within the node

# A squad's shared memory, in int32. Each part has a column for each lane or team, so that lanes use different banks.
# The keys come first: (TINY_ROWS, WARP).
_ROWS = TINY_ROWS * WARP + SQUAD_NODES  # (TINY_ROWS, SQUAD_NODES): rows of the table
_UNITS = _ROWS + TINY_ROWS * SQUAD_NODES  # the same, with the two numbers that `addend_at` gives
_FIRSTS = _UNITS + TINY_ROWS * SQUAD_NODES
_CANDIDATES = _FIRSTS + TINY_ROWS * SQUAD_NODES  # (2 * TEAM_LANES, SQUAD_NODES): the latest that the walks have found
SQUAD_CELLS = _CANDIDATES + 2 * WARP
CHANNEL_CELLS = WARP + SQUAD_NODES  # for each channel: every lane's sum on the left, and then every node's total


class Squad(NamedTuple):
    """As one lane sees it."""

    node: Node  # without rows, if the team rests
    size: Any  # a power of two that no node's rows exceed
    number: Any  # of the team
    shared: Array
    cells: Array  # the channels'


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
def _of_row(squad: Squad, part: Number, i: Number) -> Number:
    return squad.shared[u64(u32(squad.number + i * SQUAD_NODES)) + u64(part)]


@cuda_step
def _key_place(i: Number) -> Number:
    return u64(u32(lane() + i * WARP))


@cuda_step
def _first_in_cells(work: Work) -> Number:
    """The first channel that is not summed in registers."""
    return i32(0 if has_dtype(work.entries.targets, np.int32) else 1)


@cuda_step
def _clear_channels(work: Work, squad: Squad, column: Number, n_channels: Number) -> None:
    channel = _first_in_cells(work)
    while channel < n_channels:
        squad.cells[u32(column + channel * CHANNEL_CELLS)], channel = 0, i32(channel + 1)


@cuda_step
def _add_to_channels(work: Work, squad: Squad, weighing: Weighing, column: Number, i: Number) -> None:
    """Add the node's row i."""
    units, channel = _of_row(squad, _UNITS, i), i32(1)
    if has_dtype(work.entries.targets, np.int32):
        squad.cells[u32(column + (_of_row(squad, _FIRSTS, i) - 1) * CHANNEL_CELLS)] += units
        return
    while channel < weighing.sums.n_channels:
        amount = amount_at(work, weighing.addends, channel, u32(squad.node.start + i), units)
        squad.cells[u32(column + channel * CHANNEL_CELLS)] += amount
        channel = i32(channel + 1)


@cuda_step
def _fetch_rows(work: Work, team: Team, squad: Squad, addends: Addends) -> None:
    """Copy the node's entries to shared memory. Its last row also follows them, for loops that take two at a time."""
    node, i, shared = squad.node, team.member, squad.shared
    while i < i32(node.end - node.start + 1) & -2:
        position, place = u32(min(i32(node.start + i), i32(node.end - 1))), u64(u32(squad.number + i * SQUAD_NODES))
        shared[place + u64(_UNITS)], shared[place + u64(_FIRSTS)] = kept_addend(work, addends, position)
        shared[place + u64(_ROWS)], i = work.entries.rows[position], i32(i + TEAM_LANES)
    cuda.syncwarp()


@cuda_step
def _sum_channels(work: Work, team: Team, squad: Squad, weighing: Weighing) -> None:
    if team.member == 0 and weighing.sums.n_channels > _first_in_cells(work):
        _clear_channels(work, squad, WARP + squad.number, weighing.sums.n_channels)
        i = i32(0)
        while i < i32(squad.node.end - squad.node.start):
            _add_to_channels(work, squad, weighing, WARP + squad.number, i)
            i = i32(i + 1)
    cuda.syncwarp()


@cuda_step
def _two_codes(work: Work, squad: Squad, column: Column, i: Number) -> tuple[Number, Number]:
    """Of the node's rows i and i + 1, whose loads overlap."""
    return pair_of_codes(work, column, _of_row(squad, _ROWS, i), _of_row(squad, _ROWS + SQUAD_NODES, i))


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
def _candidate_place(squad: Squad, number: Number) -> Number:
    return u32(_CANDIDATES + squad.number + (number & (2 * TEAM_LANES - 1)) * SQUAD_NODES)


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
            squad.shared[_candidate_place(squad, number)] = feature
        n_found = i32(n_found + count(team_ballot(team, wanted)))
        position = i32(position + TEAM_LANES) if is_open else position


@cuda_step
def _make_keys(work: Work, squad: Squad, feature: Number) -> None:
    column, n_rows, i = column_of(work, squad.node.tree, feature), i32(squad.node.end - squad.node.start), i32(0)
    while i < squad.size:
        a, b = _two_codes(work, squad, column, i) if i < n_rows else (i32(_NO_ROW), i32(_NO_ROW))
        squad.shared[_key_place(i)] = (a << _ROW_BITS) + i
        squad.shared[_key_place(i) + u64(WARP)] = (where(i32(i + 1) < n_rows, b, _NO_ROW) << _ROW_BITS) + i + 1
        i = i32(i + 2)


@cuda_step
def _code_of_key(squad: Squad, i: Number) -> Number:
    return i32(squad.shared[_key_place(i)] >> _ROW_BITS)


@cuda_step
def _missing_to_front(squad: Squad) -> Number:
    """Give the missing values, which sort last, the code -1. Returns whether there are any."""
    i = last = i32(squad.node.end - squad.node.start - 1)
    while _code_of_key(squad, i) == MISSING:  # the feature varies, so some row has a value
        squad.shared[_key_place(i)] -= (MISSING + 1) << _ROW_BITS
        i = i32(i - 1)
    return i < last


@cuda_step
def _random_cut(squad: Squad, feature: Number) -> tuple[Number, Number]:
    """An extra-tree's cut, and the highest code. Missing values must still sort last."""
    i = i32(squad.node.end - squad.node.start - 1)
    while _code_of_key(squad, i) == MISSING:
        i = i32(i - 1)
    high = _code_of_key(squad, i)
    return tiny_random_cut(_code_of_key(squad, 0), high, squad.node.key, feature), high


@cuda_step
def _sides_of(cut: Cut, place: Number) -> Sides:
    if place == 0:
        return narrow_sides(cut.weight[0], cut.weight[1])
    if cut.work.limits.min_leaf > 1 and place > cut.n_channels:
        return narrow_sides(cut.n_rows[0], cut.n_rows[1])
    if place <= _first_in_cells(cut.work):
        return narrow_sides(cut.first[0], cut.first[1])
    cells, first = cut.squad.cells, (place - 1) * CHANNEL_CELLS
    return narrow_sides(cells[u32(first + lane())], cells[u32(first + WARP + cut.squad.number)])


_score = cuda_step(scoring(_sides_of))


@cuda_step
def _sweep(
    work: Work, squad: Squad, weighing: Weighing, drawn: tuple[Number, Number], side: Number, best: Split
) -> Split:
    """Score the cut after each of the sorted rows.

    An extra-tree tries only its `drawn` cut, and the one after the highest code, which leaves missing values alone.
    """
    sums, direction, n_rows = weighing.sums, direction_of(work, best.feature), i32(squad.node.end - squad.node.start)
    _clear_channels(work, squad, lane(), sums.n_channels)
    key, weight, first, n_left = squad.shared[_key_place(0)], i32(0), i32(0), i32(1)
    while n_left < n_rows:
        i, cut, key = i32(key & (TINY_ROWS - 1)), i32(key >> _ROW_BITS), squad.shared[_key_place(n_left)]
        weight, first = i32(weight + _of_row(squad, _UNITS, i)), i32(first + _of_row(squad, _FIRSTS, i))
        _add_to_channels(work, squad, weighing, lane(), i)
        following = i32(key >> _ROW_BITS)
        if work.limits.random_cuts:
            cut = drawn[0] if cut <= drawn[0] < following else cut if cut == drawn[1] else i32(-1)
        if u32(cut) < u32(max(following, 0)):
            sides = (weight, weighing.weight), (first, weighing.first_total), (n_left, n_rows)
            gain, middle = _score(work.limits, sums, Cut(work, squad, sums.n_channels, *sides), direction)
            if gain > best.gain:
                best = Split(gain, best.priority, best.feature, i32(cut + side), middle)
        n_left = i32(n_left + 1)
    return best


@cuda_step
def _best_cut(work: Work, squad: Squad, weighing: Weighing, feature: Number) -> Split:
    """The lane meets its feature's cuts in the order in which they win ties: missing values go right first."""
    best, side = Split(NO_GAIN, priority(squad.node.key, feature), feature, i32(0), f32(0)), i32(0)
    drawn = i32(0), i32(0)
    _make_keys(work, squad, feature)
    while True:
        sort_keys(squad.shared[u32(lane()) :], squad.size)
        if work.limits.random_cuts and side == 0:
            drawn = _random_cut(squad, feature)
        best, side = _sweep(work, squad, weighing, drawn, side, best), i32(MISSING_LEFT)
        if not _missing_to_front(squad):
            return best


@cuda_step
def search_squad(work: Work, team: Team, squad: Squad, weighing: Weighing) -> tuple[Split, Number]:
    """The best split of the team's node, and how many steps of its walk that took."""
    _fetch_rows(work, team, squad, weighing.addends)
    _sum_channels(work, team, squad, weighing)
    best, search, n_tried = no_split(), Search(i32(0), i32(0)), i32(0)
    while True:
        search = _find_candidates(work, team, squad, search, i32(n_tried + TEAM_LANES))
        if ballot(n_tried < search.n_found) == 0:
            return best_of_team(team, best), search.position
        cuda.syncwarp()
        number, n_tried = i32(n_tried + team.member), i32(n_tried + TEAM_LANES)
        if number < search.n_found:
            split = _best_cut(work, squad, weighing, squad.shared[_candidate_place(squad, number)])
            if beats(split.gain, split.priority, best):
                best = split
        cuda.syncwarp()
