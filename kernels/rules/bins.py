"""From values to codes, from codes to a node's bins, and from a cut back to a threshold.

bin:    0         1         2     3 ... count + 1   count + 2
      missing | below low | low | ........... high | above high

The lowest code has a bin to itself: in columns that are mostly 0, it would otherwise crowd its neighbours.
"""

from typing import Any, NamedTuple

import numpy as np

from ..compiler import rule
from .layout import MISSING, Array, Features, Limits, Number
from .nodes import MISSING_LEFT, Node
from .primitives import i32, i64, in_any_lane, mul, u32, where
from .random import priority, uniform

TINY_ROWS = 32  # nodes up to this size try every code, with no histogram
FIRST_BIN = 2
FEW_ROWS, FEW_BINS = 256, 64  # nodes of up to so many rows get up to so many bins
SOME_ROWS, SOME_BINS = 2048, 128
MAX_BINS = 256


class Bins(NamedTuple):
    """A window of codes, cut into `count` bins."""

    low: Any
    high: Any
    count: Any
    scale: Any  # bins per code, times 2**16


@rule
def lay_bins(low: Number, high: Number, n_rows: Number) -> Bins:
    """Small nodes get few bins, since a scan costs as much for an empty bin as for a row."""
    steps = u32(max(high - low, 1))
    most = where(n_rows <= FEW_ROWS, i32(FEW_BINS), where(n_rows <= SOME_ROWS, i32(SOME_BINS), MAX_BINS))
    count = min(steps, u32(most - 4))
    scale = u32(count << 16) // steps
    return Bins(i32(low), i32(high), i32(count + 1), i32(scale))


@rule
def first_bins(
    limits: Limits, levels: Array, start: Number, node: Node, feature: Number, low: Number, high: Number
) -> Bins:
    """The bins for a feature whose codes in a node span `low` to `high`, and whose levels begin at `start`."""
    if limits.random_cuts:
        zero = i32(low & 0)  # with lanes, if the codes have them
        return Bins(i32(low), random_cut(levels, start, low, high, node.key, feature), i32(zero + 1), zero)
    return lay_bins(low, high, node.end - node.start)


@rule
def bin_within(bins: Bins, code: Number) -> Number:
    """For a code from `low` to `high`."""
    return i32(i32((code - bins.low) * bins.scale + ((FIRST_BIN << 16) + 0xFFFF)) >> 16)


@rule
def bin_of(bins: Bins, code: Number) -> Number:
    above = where(code == MISSING, i32(0), bins.count + FIRST_BIN)
    return where(code > bins.high, above, where(code < bins.low, i32(1), bin_within(bins, code)))


@rule
def last_code(bins: Bins, index: Number) -> Number:
    """The highest code in a bin."""
    n_bins = i32(index - FIRST_BIN + 1)
    steps = u32((n_bins - 1) << 16) // u32(max(bins.scale, 1))
    inside = where(n_bins < bins.count, min(i32(bins.low + i32(steps)), bins.high), bins.high)
    return where(n_bins > bins.count, i32(MISSING - 1), inside)


@rule
def cut_code(bins: Bins, cut: Number) -> Number:
    """A cut after a bin, as a cut after a code."""
    return i32(last_code(bins, cut & MISSING) + (cut & MISSING_LEFT))


@rule
def can_zoom(bins: Bins) -> Number:
    return (bins.scale > 0) & (bins.scale < 1 << 16)


@rule
def crowd_weight(node_weight: Number, n_rows: Number) -> Number:
    """A bin heavier than this gets a histogram of its own. Among few rows, chance alone fills an eighth."""
    return node_weight >> where(n_rows <= FEW_ROWS, 2, 3)


@rule
def zoom(bins: Bins, index: Number, n_rows: Number) -> Bins:
    """Bins for the codes of one bin."""
    return lay_bins(last_code(bins, index - 1) + 1, last_code(bins, index), n_rows)


@rule
def between(low: Number, high: Number, fraction: Number) -> Number:
    """A float64 in [low, high), safe from overflow."""
    point = mul(low, 1.0 - fraction) + mul(high, fraction)
    return where((point >= low) & (point < high), point, low)


@rule
def code_near(levels: Array, start: Number, low: Number, high: Number, fraction: Number) -> Number:
    """A code in [low, high) after which lies about `fraction` of the way from one's value to the other's; or `low`."""
    first, last, top = start + i64(low), start + i64(high) - 1, start + i64(high)
    least, most = levels[first], levels[top]
    point, slack = between(least, most, fraction), mul(most, 1 / 32) - mul(least, 1 / 32)
    code = first + i64(mul(fraction, high - low))  # near enough at once, where levels are evenly spread
    while in_any_lane(first < last):
        too_high = levels[code] - slack > point
        too_low = levels[min(code + 1, top)] + slack <= point
        new_first = where(too_high, first, where(too_low, code + 1, code))
        new_last = where(too_high, code - 1, where(too_low, last, code))
        first, last = where(first < last, new_first, first), where(first < last, new_last, last)
        code = max((first + last) >> 1, first)
    return i32(first - start)


@rule
def random_cut(levels: Array, start: Number, low: Number, high: Number, key: Number, feature: Number) -> Number:
    """The one cut that an extra-tree tries. Counters 0 and 1 of a node's key belong to its children."""
    return code_near(levels, start, low, high, uniform(key, feature + 2))


@rule
def tiny_random_cut(low: Number, high: Number, key: Number, feature: Number) -> Number:
    """The same in a tiny node, but drawn between codes, which needs no look at the levels."""
    fraction = (priority(key << np.uint64(16), feature) >> 17) & 0x7FFF
    return i32(low + (i32(max(i32(high - low), i32(0)) * fraction) >> 15))


@rule
def threshold_of(features: Features, feature: Number, low: Number, high: Number, fraction: Number) -> Number:
    """A threshold between the highest code on the left and the lowest on the right.

    Where codes stand for several values it lies on a border of codes, so that values and codes route alike.
    """
    levels, start, exact = features.levels, features.starts[feature], features.exact[feature]
    top = where(high == MISSING, low, high)
    code = code_near(levels, start, low, where(exact, low, top), fraction)
    above = where(exact, top, min(code + 1, top))
    point = between(levels[start + i64(code)], levels[start + i64(above)], where(exact, fraction, 0.5))
    return where(high == MISSING, np.inf, point)


@rule
def widen_range(low: Number, high: Number, code: Number) -> tuple[Number, Number]:
    """Take a code into a range that starts as (MISSING, -1). Missing values stay out of it."""
    return min(low, code), max(high, where(code == MISSING, i32(-1), code))


@rule
def varies(low: Number, high: Number, has_missing: Number) -> Number:
    """Whether a feature can split a node. One value and missing ones can."""
    return (low < high) | ((low == high) & has_missing)
