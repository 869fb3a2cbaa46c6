"""The best split of a small node that is not tiny.

The warp's crews first find which features vary, and stack those as *trials*. Each crew then counts the histogram of a
trial and scans it. A crowded bin goes back on the stack, so crews do not idle while others zoom.
"""

from numba import cuda

from ..rules.bins import Bins, first_bins, lay_bins, varies
from ..rules.layout import MISSING, Array, Number, Work
from ..rules.nodes import Node, Split, beats, no_split, wants_candidate
from ..rules.primitives import i32, u32
from .compiler import cuda_step
from .histogram import adding, clear, count_sums, histogram_of, kept_addend, width_of
from .rows import codes_at, column_of, crew_span, ranging
from .scan import accumulate, best_cut, best_of_lanes, closer_bins
from .walk import Walk, advance, goes_on, list_features, offered
from .warp import WARP, Crew, ballot, count, count_before, crew_any, crew_max, crew_min, crew_of, lane
from .weigh import Weighing

TRIAL_FIELDS = 2 + len(Bins._fields)  # a feature, whether it has missing values, and its bins
_MOST_CREWS = WARP // 2  # more would have one lane each, and leave up to half of the warp idle

_code_range, _add_rows = ranging(codes_at), adding(codes_at, kept_addend)


@cuda_step
def _crew_for(n_tasks: Number, room: Number) -> Crew:
    """Tasks that need several rounds are spread evenly over them."""
    n_rounds = u32(n_tasks + room - 1) // u32(room)
    return crew_of(lane(), WARP, u32(n_tasks + n_rounds - 1) // u32(n_rounds))


@cuda_step
def _stack_trial(trials: Array, n_trials: Number, stacks: Number, trial: tuple[Number, Number, Bins]) -> Number:
    """Returns the new number of trials."""
    lanes, (feature, has_missing, bins) = ballot(stacks), trial
    if stacks:
        own = trials[u32(n_trials + count_before(lanes, lane()))]
        own[0], own[1] = feature, has_missing
        own[2], own[3], own[4], own[5] = bins
    return i32(n_trials + count(lanes))


@cuda_step
def _find_trials(work: Work, node: Node, walk: Walk, trials: Array) -> tuple[Walk, Number]:
    """Stack the listed features that are candidates. The more are constant, the more are tested at a time."""
    n_trials, features = i32(0), work.features
    while goes_on(work, walk):
        n_wanted = i32(work.limits.max_features - walk.n_found + (i32(walk.n_taken - n_trials) >> 1))
        crew = _crew_for(min(n_wanted, i32(walk.n_listed - walk.n_taken)), _MOST_CREWS)
        feature = offered(walk, crew)
        rows = crew_span(crew, node.start, node.end, feature >= 0)
        low, high, has_missing = _code_range(work, column_of(work, node.tree, feature), rows)
        low, high, has_missing = crew_min(crew, low), crew_max(crew, high), crew_any(crew, has_missing)
        walk, wanted = advance(work, node, walk, crew, feature, varies(low, high, has_missing) & (feature >= 0))
        bins, stacks = lay_bins(0, 0, 0), wanted & (crew.member == 0)
        if stacks:
            bins = first_bins(work.limits, features.levels, features.starts[u32(feature)], node, feature, low, high)
        n_trials = _stack_trial(trials, n_trials, stacks, (feature, has_missing, bins))
    return walk, n_trials


@cuda_step
def _try_trials(
    work: Work, node: Node, weighing: Weighing, cells: Array, trials: Array, n_trials: Number, best: Split
) -> Split:
    """All lanes have the same `best`."""
    sums, n_rows = weighing.sums, i32(node.end - node.start)
    n_sums = count_sums(work, sums.n_channels)
    n_cells = i32(n_sums * width_of(lay_bins(0, MISSING, n_rows)))
    room = min(i32(u32(len(cells)) // u32(n_cells | 1)), i32(_MOST_CREWS))
    while n_trials > 0:
        cuda.syncwarp()
        crew = _crew_for(n_trials, room)
        n_trials, works = i32(n_trials - crew.n_crews), crew.member < crew.size
        own = trials[u32(n_trials + crew.number)]
        feature, has_missing, split = own[0], own[1] != 0, no_split()
        histogram = histogram_of(cells, crew, n_cells | 1, Bins(own[2], own[3], own[4], own[5]))
        if works:
            clear(histogram, n_sums)
        cuda.syncwarp()
        rows = crew_span(crew, node.start, node.end, works)
        _add_rows(work, column_of(work, node.tree, feature), rows, weighing.addends, histogram, sums.n_channels)
        cuda.syncwarp()
        heaviest = accumulate(work, histogram, sums.n_channels, works)
        cuda.syncwarp()
        if works:
            split = best_cut(work, node, sums, histogram, feature, has_missing)
        split = best_of_lanes(split)
        if beats(split.gain, split.priority, best):
            best = split
        closer, crowded = closer_bins(histogram, n_rows, heaviest)
        n_trials = _stack_trial(trials, n_trials, crowded & (crew.member == 0), (feature, has_missing, closer))
    return best


@cuda_step
def search_small(
    work: Work, node: Node, weighing: Weighing, cells: Array, walk: Walk, trials: Array
) -> tuple[Split, Number]:
    """The node's best split, and how many steps of its walk that took. `trials` is int32 (WARP, TRIAL_FIELDS)."""
    best, position = no_split(), i32(0)
    while position < work.trees.order.shape[1] and wants_candidate(work.limits, walk.n_found, position):
        walk, n_trials = _find_trials(work, node, list_features(work, node, walk, position), trials)
        best, position = _try_trials(work, node, weighing, cells, trials, n_trials, best), i32(position + WARP)
    return best, position
