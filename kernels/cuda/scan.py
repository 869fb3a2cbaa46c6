"""The crews of a warp find the best cut of their histograms."""

from ..rules.bins import FIRST_BIN, Bins, can_zoom, crowd_weight, cut_code, zoom
from ..rules.finish import Team
from ..rules.gain import NO_GAIN, Sides, Sums, scoring
from ..rules.layout import Number, Work
from ..rules.nodes import MISSING_LEFT, Node, Split
from ..rules.primitives import f32, i32, i64, reinterpret, u32, u64, where
from ..rules.random import priority
from .compiler import cuda_step
from .histogram import Histogram, cell_of, count_sums, has_one_class
from .rows import Span, span
from .warp import (
    WARP,
    ballot,
    count,
    crew_any,
    crew_max,
    crew_min,
    crew_sum_before,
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
def _stretch(histogram: Histogram, works: Number) -> Span:
    """The member's run of bins. Runs of odd length start in different banks."""
    crew = histogram.crew
    length = i32(u32(histogram.width + crew.size - 1) // u32(crew.size)) | 1
    return span(crew.member * length, min(i32((crew.member + 1) * length), histogram.width) if works else 0, 1)


@cuda_step
def _accumulate_sum(histogram: Histogram, bins: Span, place: Number, adds_weight: Number) -> Number:
    """Returns the member's largest count."""
    cells, first = histogram.cells, i64(cell_of(histogram, place, bins.first))
    total = largest = cells.dtype.type(0)
    cell, end = first, first + (i64(bins.end) - i64(bins.first))
    while cell < end:
        amount = cells[u64(cell)]
        total, largest, cell = cells.dtype.type(total + amount), max(largest, amount), cell + 1
    total, cell, weight_cell = crew_sum_before(histogram.crew, total), first, i64(cell_of(histogram, 0, bins.first))
    while cell < end:
        amount = cells[u64(cell)]
        if adds_weight:
            cells[u64(weight_cell)] += amount
        cells[u64(cell)] = total = cells.dtype.type(total + amount)
        cell, weight_cell = cell + 1, weight_cell + 1
    return largest


@cuda_step
def accumulate(work: Work, histogram: Histogram, n_channels: Number, works: Number) -> Number:
    """Turn counts into sums up to each bin, so that the last holds the node's total. All lanes must call it.

    Returns the weight of the member's heaviest bin.
    """
    bins, place = _stretch(histogram, works), i32(count_sums(work, n_channels) - 1)
    while place > 0:
        _accumulate_sum(histogram, bins, place, has_one_class(work) & (place <= n_channels))
        place = i32(place - 1)
    return _accumulate_sum(histogram, bins, 0, False)


@cuda_step
def narrow_sides(left: Number, whole: Number) -> Sides:
    """`sides`, without Numba's widening to int64, from which a GPU converts slowly."""
    return Sides(f32(left), f32(type(whole)(whole - left)))


@cuda_step
def _sides_of(cut: tuple[Histogram, Number, Number], place: Number) -> Sides:
    histogram, index, without_missing = cut
    cells = histogram.cells
    left = cells[cell_of(histogram, place, index)] - where(without_missing, cells[cell_of(histogram, place, 0)], 0)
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
            gain, middle = _score(work.limits, sums, (histogram, index, side == 0), direction)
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
    if count(ballot(leading)) > WARP // team.size:  # a tie
        leading &= own.priority == lanes_max(own.priority if leading else i32(_LOWEST), team.size)
        leading &= own.cut == lanes_min(own.cut if leading else i32(_HIGHEST), team.size)
    winner = i32(lane() - team.member + first_of(team_ballot(team, leading)))
    rank, feature, cut = from_lane(own.priority, winner), from_lane(own.feature, winner), from_lane(own.cut, winner)
    return Split(reinterpret(bits), rank, feature, cut, from_lane(own.middle, winner))


@cuda_step
def best_of_lanes(own: Split) -> Split:
    return best_of_team(team_of(WARP), own)


@cuda_step
def closer_bins(histogram: Histogram, n_rows: Number, heaviest_seen: Number) -> tuple[Bins, Number]:
    """Bins for the first of the heaviest bins, and whether it is crowded enough to need them.

    `heaviest_seen` is what `accumulate` returned. It mostly shows at once that no bin is crowded.
    """
    cells, bins, crew = histogram.cells, histogram.bins, histogram.crew
    heaviest, found, works = cells.dtype.type(0), i32(0), crew_any(crew, heaviest_seen > 0) & (crew.member < crew.size)
    if works:
        heaviest = cells.dtype.type(crowd_weight(cells[cell_of(histogram, 0, histogram.width - 1)], n_rows))
    if crew_any(crew, can_zoom(bins) & (heaviest_seen > heaviest)) & works:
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
