"""What the 32 lanes of a warp do together. All lanes must make each call."""

import operator

import numpy as np
from numba import cuda

from ..compiler import Compiled
from ..rules.layout import Array, Number
from ..rules.primitives import i32
from .compiler import cuda_step

WARP = 32
ALL = 0xFFFFFFFF


@cuda_step
def lane() -> Number:
    return i32(cuda.threadIdx.x & (WARP - 1))


@cuda_step
def warp_number() -> Number:
    """Within the grid."""
    return cuda.grid(1) >> 5


@cuda_step
def ballot(condition: Number) -> Number:
    return np.uint32(cuda.ballot_sync(ALL, condition))


@cuda_step
def count_before(lanes: Number, end: Number) -> Number:
    """How many of the lanes in a ballot are below lane `end`."""
    return i32(cuda.popc(np.uint32(lanes & ((1 << end) - 1))))


@cuda_step
def count(lanes: Number) -> Number:
    return i32(cuda.popc(np.uint32(lanes)))


@cuda_step
def first_of(lanes: Number) -> Number:
    return i32(cuda.ffs(np.uint32(lanes)) - 1)


@cuda_step
def without_first(lanes: Number) -> Number:
    return np.uint32(lanes & (lanes - 1))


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
def running_sum(value: Number) -> Number:
    """The lane's value plus those of all lanes before it."""
    for level in range(5):
        before = cuda.shfl_up_sync(ALL, value, 1 << level)
        if lane() >= 1 << level:
            value = type(value)(value + before)
    return value


@cuda_step
def best_lane(first: Number, second: Number) -> Number:
    """The first lane with the highest `first`, and among those the highest int32 `second`."""
    leading = first == lanes_max(first, WARP)
    second = second if leading else i32(-(2**31))
    return first_of(ballot(leading & (second == lanes_max(second, WARP))))


@cuda_step
def claim_places(counters: Array, index: Number, claims: Number) -> Number:
    """A number of its own, from an int32 counter, for each lane that claims one. One atomic serves the warp."""
    lanes, first = ballot(claims), i32(0)
    if lane() == 0 and lanes != 0:
        first = cuda.atomic.add(counters, index, count(lanes))
    return i32(from_lane(first, 0) + count_before(lanes, lane()))
