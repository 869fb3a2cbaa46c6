"""The best split of a small node that is not tiny. A warp's crews count a histogram each, and scan it."""

from numba import cuda

from ..rules.bins import first_bins, lay_bins, varies
from ..rules.gain import Sums
from ..rules.layout import MISSING, Array, Number, Work
from ..rules.nodes import Node, Split, beats, no_split, wants_candidate
from ..rules.primitives import i32, u32
from .compiler import cuda_step
from .histogram import Addends, adding, clear, count_sums, histogram_of
from .rows import codes_at, column_of, crew_span, ranging
from .scan import accumulate, best_cut, best_of_lanes, closer_bins
from .walk import Walk, advance, goes_on, list_features, offered
from .warp import WARP, ballot, crew_any, crew_max, crew_min, crew_of, lane
from .weigh import Weighing

_code_range, _add_rows = ranging(codes_at), adding(codes_at)


@cuda_step
def _count_crews(work: Work, node: Node, cells: Array, n_sums: Number, walk: Walk) -> Number:
    """As many as the node still wants, the list still has, and the cells have room for."""
    widest = histogram_of(cells, crew_of(0, 1, 1), lay_bins(0, MISSING, i32(node.end - node.start))).width
    room = i32(u32(len(cells)) // u32(n_sums * widest))
    return min(room, i32(work.limits.max_features - walk.n_found), i32(walk.n_listed - walk.n_taken))


@cuda_step
def _try_histograms(
    work: Work, node: Node, sums: Sums, addends: Addends, cells: Array, walk: Walk, best: Split
) -> tuple[Walk, Split]:
    """Try a listed feature with each crew. All lanes have the same `best`."""
    n_sums, features = count_sums(work, sums.n_channels), work.features
    crew = crew_of(lane(), WARP, _count_crews(work, node, cells, n_sums, walk))
    feature = offered(walk, crew)
    column = column_of(work, node.tree, feature)
    low, high, has_missing = _code_range(work, column, crew_span(crew, node.start, node.end, feature >= 0))
    low, high, has_missing = crew_min(crew, low), crew_max(crew, high), crew_any(crew, has_missing)
    walk, works = advance(work, node, walk, crew, feature, varies(low, high, has_missing) & (feature >= 0))
    bins, start = lay_bins(0, 0, 0), features.starts[column.feature]
    if works:
        bins = first_bins(work.limits, features.levels, start, node, feature, low, high)
    while ballot(works) != 0:
        histogram, split = histogram_of(cells, crew, bins), no_split()
        if works:
            clear(histogram, n_sums)
        cuda.syncwarp()
        _add_rows(work, column, crew_span(crew, node.start, node.end, works), addends, histogram, sums.n_channels)
        cuda.syncwarp()
        if works:
            accumulate(histogram, n_sums)
        cuda.syncwarp()
        if works:
            split = best_cut(work, node, sums, histogram, feature, has_missing)
        split = best_of_lanes(split)
        if beats(split.gain, split.priority, best):
            best = split
        bins, works = closer_bins(histogram, i32(node.end - node.start), works)
        cuda.syncwarp()
    return walk, best


@cuda_step
def search_small(work: Work, node: Node, weighing: Weighing, cells: Array, walk: Walk) -> tuple[Split, Number]:
    """The node's best split, and how many steps of its walk that took."""
    best, position = no_split(), i32(0)
    while position < work.trees.order.shape[1] and wants_candidate(work.limits, walk.n_found, position):
        walk, position = list_features(work, node, walk, position), i32(position + WARP)
        while goes_on(work, walk):
            walk, best = _try_histograms(work, node, weighing.sums, weighing.addends, cells, walk, best)
    return best, position
