"""The crews of a warp find the best cut of their histograms."""

from ..rules.bins import FIRST_BIN, Bins, can_zoom, crowd_weight, cut_code, zoom
from ..rules.finish import Team
from ..rules.gain import NO_GAIN, Sides, Sums, scoring
from ..rules.layout import Number, Work
from ..rules.nodes import MISSING_LEFT, Node, Split
from ..rules.primitives import f32, i32, reinterpret, u32
from ..rules.random import priority
from .compiler import cuda_step
from .histogram import Histogram, cell_of
from .warp import (
    WARP,
    ballot,
    crew_any,
    crew_max,
    crew_min,
    first_of,
    from_lane,
    lane,
    lanes_max,
    lanes_min,
    team_ballot,
    team_of,
)

_LOWEST, _HIGHEST = -(2**31), 2**31 - 1


@cuda_step
def accumulate(histogram: Histogram, n_sums: Number) -> None:
    """Turn counts into sums up to each bin; a member takes a sum. The last bin then holds the node's total."""
    cells, step, place = histogram.cells, histogram.crew.n_crews, histogram.crew.member
    while place < n_sums:
        a, end, total = cell_of(histogram, place, 0), cell_of(histogram, place + 1, 0), cells.dtype.type(0)
        while a < end:
            b, c, d = u32(a + step), u32(a + 2 * step), u32(a + 3 * step)
            first = total + cells[a]
            second = first + cells[b]
            third = second + cells[c]
            total = cells.dtype.type(third + cells[d])
            cells[a], cells[b], cells[c], cells[d] = first, second, third, total
            a = u32(d + step)
        place = i32(place + histogram.crew.size)


@cuda_step
def narrow_sides(left: Number, whole: Number) -> Sides:
    """`sides`, without Numba's widening to int64, from which a GPU converts slowly."""
    return Sides(f32(left), f32(type(whole)(whole - left)))


@cuda_step
def _sides_of(cut: tuple[Histogram, Number, Number], place: Number) -> Sides:
    histogram, index, without_missing = cut
    cells = histogram.cells
    left = cells[cell_of(histogram, place, index)] - (cells[cell_of(histogram, place, 0)] if without_missing else 0)
    return narrow_sides(cells.dtype.type(left), cells[cell_of(histogram, place, histogram.width - 1)])


_score = cuda_step(scoring(_sides_of))


@cuda_step
def direction_of(work: Work, feature: Number) -> Number:
    return work.features.directions[u32(max(feature, 0))] if work.limits.monotonic else i32(0)


@cuda_step
def best_cut(work: Work, node: Node, sums: Sums, histogram: Histogram, feature: Number, has_missing: Number) -> Split:
    """The best of this member's cuts. It meets them in the order in which they win ties."""
    best_gain, best, best_middle, direction = NO_GAIN, i32(FIRST_BIN), f32(0), direction_of(work, feature)
    side, last = i32(0), i32(FIRST_BIN + histogram.bins.count)
    while side <= (MISSING_LEFT if has_missing else 0):
        index = i32(FIRST_BIN + histogram.crew.member)
        while index <= last:
            gain, middle = _score(work.limits, sums, (histogram, index, has_missing & (side == 0)), direction)
            if gain > best_gain:
                best_gain, best, best_middle = gain, i32(index + side), middle
            index = i32(index + histogram.crew.size)
        side = i32(side + MISSING_LEFT)
    return Split(best_gain, priority(node.key, feature), feature, cut_code(histogram.bins, best), best_middle)


@cuda_step
def best_of_team(team: Team, own: Split) -> Split:
    """The best feature's lowest best cut. Gains of 0 or more are ordered as their bits are, and others never split."""
    bits = lanes_max(reinterpret(own.gain), team.size)
    leading = reinterpret(own.gain) == bits
    rank = lanes_max(own.priority if leading else i32(_LOWEST), team.size)
    leading &= own.priority == rank
    cut = lanes_min(own.cut if leading else i32(_HIGHEST), team.size)
    winner = i32(lane() - team.member + first_of(team_ballot(team, leading & (own.cut == cut))))
    return Split(reinterpret(bits), rank, from_lane(own.feature, winner), cut, from_lane(own.middle, winner))


@cuda_step
def best_of_lanes(own: Split) -> Split:
    return best_of_team(team_of(WARP), own)


@cuda_step
def closer_bins(histogram: Histogram, n_rows: Number, works: Number) -> tuple[Bins, Number]:
    """Bins for the first of the heaviest bins, and whether it is crowded enough to need them."""
    cells, bins, crew = histogram.cells, histogram.bins, histogram.crew
    heaviest, found = cells.dtype.type(0), i32(0)
    if works and can_zoom(bins):
        heaviest = cells.dtype.type(crowd_weight(cells[cell_of(histogram, 0, histogram.width - 1)], n_rows))
        index = i32(FIRST_BIN + 1 + crew.member)
        while index < i32(FIRST_BIN + bins.count):
            weight = cells.dtype.type(cells[cell_of(histogram, 0, index)] - cells[cell_of(histogram, 0, index - 1)])
            if weight > heaviest:
                heaviest, found = weight, index
            index = i32(index + crew.size)
    if ballot(found > 0) == 0:
        return bins, False
    crowded = crew_any(crew, found > 0) & works
    found = crew_min(crew, found if heaviest == crew_max(crew, heaviest) else i32(_HIGHEST))
    closer = zoom(bins, found, n_rows) if crowded else bins
    return closer, crowded & (closer.low < closer.high)
