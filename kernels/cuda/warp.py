"""What the 32 lanes of a warp do together. All lanes must make each call.

A `Team` is the neighbouring lanes that share a node or a leaf. Its size is a power of two.
"""

import operator
from typing import Any, NamedTuple

from numba import cuda

from ..compiler import Compiled
from ..rules.finish import Team
from ..rules.layout import Array, Number
from ..rules.primitives import i32, u32
from .compiler import cuda_step

WARP = 32
ALL = 0xFFFFFFFF


class Crew(NamedTuple):
    """The threads of a warp or block that take one feature. Neighbours take others, and so can share a row.

    number:  0 1 2 0 1 2 0 1 2 ... 0 1 2 0 1      three crews of ten in a warp; two lanes rest
    member:  0 0 0 1 1 1 2 2 2 ... 9 9 9 10 10
    """

    number: Any
    member: Any
    n_crews: Any
    size: Any


@cuda_step
def lane() -> Number:
    return i32(cuda.threadIdx.x & (WARP - 1))


@cuda_step
def warp_number() -> Number:
    """Within the grid."""
    return cuda.grid(1) >> 5


@cuda_step
def ballot(condition: Number) -> Number:
    return u32(cuda.ballot_sync(ALL, condition))


@cuda_step
def count_before(lanes: Number, end: Number) -> Number:
    """How many of the lanes in a ballot are below lane `end`."""
    return i32(cuda.popc(u32(lanes & u32((1 << (end & (WARP - 1))) - 1))))


@cuda_step
def count(lanes: Number) -> Number:
    return i32(cuda.popc(u32(lanes)))


@cuda_step
def first_of(lanes: Number) -> Number:
    return i32(cuda.ffs(u32(lanes)) - 1)


@cuda_step
def without_first(lanes: Number) -> Number:
    return u32(lanes & (lanes - 1))


@cuda_step
def from_lane(value: Number, source: Number) -> Number:
    return cuda.shfl_sync(ALL, value, source)


def _reduction(combine: Compiled) -> Compiled:
    def reduce(value: Number, width: Number) -> Number:
        """Over each group of `width` neighbouring lanes; every lane gets the result."""
        step = i32(1)
        while step < width:
            value = type(value)(combine(value, cuda.shfl_xor_sync(ALL, value, step)))
            step = i32(step << 1)
        return value

    return cuda_step(reduce)


lanes_min, lanes_max, lanes_sum = _reduction(min), _reduction(max), _reduction(operator.add)


@cuda_step
def team_of(size: Number) -> Team:
    return Team(i32(lane() & (size - 1)), i32(size))


@cuda_step
def team_number(team: Team) -> Number:
    """Within the warp."""
    return u32(u32(lane()) // u32(team.size))


@cuda_step
def team_ballot(team: Team, condition: Number) -> Number:
    """A bit for each member."""
    return u32(u32(ballot(condition) >> u32(lane() & (WARP - team.size))) & u32((1 << team.size) - 1))


@cuda_step
def crew_of(thread: Number, n_threads: Number, n_crews: Number) -> Crew:
    member = i32(u32(thread) // u32(n_crews))
    return Crew(i32(thread - member * n_crews), member, i32(n_crews), i32(u32(n_threads) // u32(n_crews)))


@cuda_step
def crew_any(crew: Crew, condition: Number) -> Number:
    return (ballot(condition) >> u32(crew.number)) & ballot(crew.number == 0) != 0


@cuda_step
def crew_max(crew: Crew, value: Number) -> Number:
    """Lanes that rest neither give nor get it."""
    step, n_lanes = crew.n_crews, i32(crew.n_crews * crew.size)
    while step < n_lanes:
        source = i32(lane() + step)
        value, step = max(value, from_lane(value, source - (n_lanes if source >= n_lanes else 0))), i32(step << 1)
    return value


@cuda_step
def crew_min(crew: Crew, value: Number) -> Number:
    return i32(~crew_max(crew, i32(~value)))


@cuda_step
def crew_sum_before(crew: Crew, value: Number) -> Number:
    """The sum over the members before this one."""
    total, step = value, crew.n_crews
    while step < WARP:
        before = cuda.shfl_up_sync(ALL, total, step)
        total, step = type(value)(total + before) if lane() >= step else total, i32(step << 1)
    return type(value)(total - value)


@cuda_step
def claim_places(counters: Array, index: Number, claims: Number) -> Number:
    """A number of its own, from an int32 counter, for each lane that claims one. One atomic serves the warp."""
    lanes, first = ballot(claims), i32(0)
    if lane() == 0 and lanes != 0:
        first = cuda.atomic.add(counters, index, count(lanes))
    return i32(from_lane(first, 0) + count_before(lanes, lane()))
