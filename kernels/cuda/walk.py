"""A small node's walk through the features. The warp lists 32 steps at a time, and its crews take them from there."""

from typing import Any, NamedTuple

from numba import cuda

from ..rules.layout import Array, Number, Work
from ..rules.nodes import Node, wants_candidate
from ..rules.primitives import i32, u32
from .compiler import cuda_step
from .rows import feature_at
from .warp import Crew, ballot, count, count_before, lane

NOTED_FEATURES = 64


class Walk(NamedTuple):
    listed: Array  # int32 (2, WARP): features, and their positions in the walk
    constant: Array  # int32 (2, NOTED_FEATURES): a node, as its start and end, in which the feature does not vary
    n_listed: Any
    n_taken: Any  # of those
    n_found: Any  # features that vary, in the whole walk so far


@cuda_step
def list_features(work: Work, node: Node, walk: Walk, position: Number) -> Walk:
    """List the steps from `position` on, but for the features that are known to be constant."""
    feature = feature_at(work, node, position + lane())
    is_open = feature >= 0
    cuda.syncwarp()
    if u32(feature) < NOTED_FEATURES:
        is_open = (node.start < walk.constant[0, u32(feature)]) | (node.end > walk.constant[1, u32(feature)])
    lanes = ballot(is_open)
    if is_open:
        place = u32(count_before(lanes, lane()))
        walk.listed[0, place], walk.listed[1, place] = feature, position + lane()
    cuda.syncwarp()
    return Walk(walk.listed, walk.constant, count(lanes), i32(0), walk.n_found)


@cuda_step
def goes_on(work: Work, walk: Walk) -> Number:
    """Whether the node wants the next feature of the list."""
    if walk.n_taken >= walk.n_listed:
        return False
    return wants_candidate(work.limits, walk.n_found, walk.listed[1, u32(walk.n_taken)])


@cuda_step
def offered(walk: Walk, crew: Crew) -> Number:
    """The crew's feature, or -1 in a lane that rests."""
    place = i32(walk.n_taken + crew.number)
    return walk.listed[0, u32(place)] if place < walk.n_listed and crew.member < crew.size else i32(-1)


@cuda_step
def advance(work: Work, node: Node, walk: Walk, crew: Crew, feature: Number, varying: Number) -> tuple[Walk, Number]:
    """Take in which of the offered features vary. Also returns whether the crew's is a candidate."""
    leaders, wanted = ballot(varying & (crew.member == 0)), False
    if varying:
        position = walk.listed[1, u32(walk.n_taken + crew.number)]
        wanted = wants_candidate(work.limits, i32(walk.n_found + count_before(leaders, crew.number)), position)
    elif u32(feature) < NOTED_FEATURES and crew.member == 0:
        walk.constant[0, u32(feature)], walk.constant[1, u32(feature)] = node.start, node.end
    n_taken, n_found = i32(walk.n_taken + crew.n_crews), i32(walk.n_found + count(leaders))
    return Walk(walk.listed, walk.constant, walk.n_listed, n_taken, n_found), wanted
