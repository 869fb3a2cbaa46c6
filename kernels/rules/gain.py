"""The gain of a cut.

Weights and targets are rounded to integers for each node, from its own range, so sums are exact in any
order. Only then do they become float32. Sum 0 of a node is its weight; one sum for each channel follows.
"""

from typing import Any, NamedTuple

import numpy as np

from ..compiler import Compiled, rule
from .layout import POISSON, SQUARES, Limits, Number
from .primitives import f32, f64, has_dtype, i32, mul, reinterpret, where

UNIT_BITS = 19
UNIT = 1 << UNIT_BITS  # the most that one row adds to a sum
TILE_ROWS = 2048  # so many rows' sums fit an int32
NO_GAIN = np.float32(-1)
_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)


class Scale(NamedTuple):
    """What a node multiplies by before it rounds."""

    weight: Any  # float32
    target: Any  # float64


class Judge(NamedTuple):
    """What a node asks of a cut, in its own units. All float32."""

    inverse_weight: Any
    min_weight: Any
    min_rows: Any
    lower: Any  # bounds on the children's means of the last channel
    upper: Any


class Sums(NamedTuple):
    """How to read a node's sums."""

    n_channels: Any
    rows_place: Any  # which sum counts rows, if leaves have a least size
    zeros: Any  # float32 (n_channels,): where a target of 0 lies, in the node's units
    judge: Judge


class Sides(NamedTuple):
    """One sum on both sides of a cut, in float32."""

    left: Any
    right: Any


@rule
def sides(left: Number, whole: Number) -> Sides:
    return Sides(f32(left), f32(whole - left))


@rule
def weight_units(weight: Number, scale: Scale) -> Number:
    return max(i32(mul(weight, scale.weight) + _HALF), i32(1))


@rule
def target_units(target: Number, origin: Number, units: Number, scale: Scale) -> Number:
    """What a row whose weight is `units` adds to a channel. `origin` is the node's lowest target."""
    amount = i32(mul(f32(mul(target - origin, scale.target)), f32(units)) + _HALF)
    return where(target > origin, max(amount, i32(1)), amount)  # to Poisson, a small count is not a 0


@rule
def power_below(value: Number, bits: Number) -> Number:
    """The power of two that takes a positive float64 to just below 2**bits. It keeps whole numbers whole."""
    return reinterpret((2 * 1023 + bits - 1 - (reinterpret(value) >> 52)) << 52)


@rule
def node_scale(limits: Limits, heaviest: Number, spread: Number) -> Scale:
    """`spread` is the widest range of a channel. It is a float64 only for real targets: classes need no scale."""
    weight = where((heaviest < UNIT) & limits.whole_weights, _ONE, f32(power_below(f64(heaviest), UNIT_BITS)))
    target = power_below(mul(max(f64(spread), 1e-290), mul(heaviest, weight)), UNIT_BITS)
    return Scale(weight, where(has_dtype(spread, np.float64), target, 1.0))


@rule
def in_node_units(value: Number, origin: Number, scale: Scale) -> Number:
    return f32(min(max(mul(f64(value) - f64(origin), scale.target), -1e18), 1e18))


@rule
def node_judge(limits: Limits, node: Any, scale: Scale, weight: Number, min_weight: Number, origin: Number) -> Judge:
    lower = upper = least = max(f32(min(mul(min_weight, scale.weight), 1e30)), _ONE)
    if limits.monotonic:  # nothing else reads the bounds
        lower, upper = in_node_units(node.lower, origin, scale), in_node_units(node.upper, origin, scale)
    return Judge(_ONE / f32(weight), least, f32(limits.min_leaf), lower, upper)


@rule
def _log(x: Number) -> Number:
    """The natural logarithm, finite at 0. The libraries' own differ between devices in the last bit."""
    exponent = i32(i32(reinterpret(x) - 0x3F3504F3) >> 23)  # leaves a mantissa within a factor sqrt(2) of 1
    mantissa = reinterpret(i32(reinterpret(x) - (exponent << 23)))
    s = (mantissa - _ONE) / (mantissa + _ONE)
    t = mul(s, s)
    series = mul(mul(mul(t, f32(2 / 7)) + f32(2 / 5), t) + f32(2 / 3), t) + f32(2)
    return mul(f32(exponent), f32(0.6931471805599453)) + mul(s, series)


@rule
def _divergence(observed: Number, expected: Number, excess: Number) -> Number:
    """observed * log(observed / expected) - excess, by its series where that form would cancel."""
    d = excess / expected
    series = mul(mul(mul(mul(d, f32(1 / 30)) - f32(1 / 20), d) + f32(1 / 12), d) - f32(1 / 6), d) + _HALF
    near = mul(mul(excess, d), series)
    far = mul(observed, _log(observed / expected)) - excess
    return where((d > f32(-0.125)) & (d < f32(0.125)), near, far)


@rule
def channel_score(criterion: Number, judge: Judge, weight: Sides, amount: Sides, zero: Number) -> Number:
    """One channel's part of a cut's score. `zero` is where a target of 0 lies in the node's units.

    All criteria start from the left side's excess over its expected amount, which does not cancel as
    a difference of impurities would. A channel that the node lacks scores exactly 0.
    """
    excess = mul(mul(amount.left, weight.right) - mul(amount.right, weight.left), judge.inverse_weight)
    if criterion == SQUARES:
        return mul(excess, excess)
    left, right = amount.left - mul(weight.left, zero), amount.right - mul(weight.right, zero)
    mean = mul(left + right, judge.inverse_weight)
    score = _divergence(left, mul(mean, weight.left), excess)
    score += _divergence(right, mul(mean, weight.right), _ZERO - excess)
    if criterion == POISSON:  # a child must not predict 0
        score = where(min(left, right) > _ZERO, score, f32(-np.inf))
    return where(mean > _ZERO, score, _ZERO)


@rule
def cut_gain(criterion: Number, judge: Judge, weight: Sides, score: Number) -> Number:
    """The gain from the sum of the channels' scores; NO_GAIN if a child is too light. 0 is a gain: XOR needs it."""
    gain = score / mul(weight.left, weight.right) if criterion == SQUARES else score
    return where(min(weight.left, weight.right) >= judge.min_weight, max(gain, NO_GAIN), NO_GAIN)


@rule
def if_monotonic(gain: Number, judge: Judge, weight: Sides, amount: Sides, direction: Number) -> tuple[Number, Number]:
    """The gain if the children's means obey a constrained feature's bounds and direction, and their midpoint."""
    left, right = amount.left / weight.left, amount.right / weight.right
    bounded = (min(left, right) >= judge.lower) & (max(left, right) <= judge.upper)
    ordered = mul(right - left, f32(direction)) >= _ZERO
    return where((bounded & ordered) | (direction == 0), gain, NO_GAIN), mul(left + right, _HALF)


def scoring(sides_of: Compiled) -> Compiled:
    """The function that scores a cut, given how to get one of its sums: `sides_of(cut, place)`."""

    def score_cut(limits: Limits, sums: Sums, cut: Any, direction: Number) -> tuple[Number, Number]:
        """The gain, and the point between the children's means."""
        weight = amount = sides_of(cut, 0)
        score = middle = where(weight.left < _ZERO, _ZERO, _ZERO)  # a zero, with lanes if the sums have them
        for channel in range(sums.n_channels):
            amount = sides_of(cut, 1 + channel)
            score += channel_score(limits.criterion, sums.judge, weight, amount, sums.zeros[channel])
        gain = cut_gain(limits.criterion, sums.judge, weight, score)
        if limits.min_leaf > 1:
            rows = sides_of(cut, sums.rows_place)
            gain = where(min(rows.left, rows.right) >= sums.judge.min_rows, gain, NO_GAIN)
        if limits.monotonic:
            gain, middle = if_monotonic(gain, sums.judge, weight, amount, direction)
        return gain, middle

    return score_cut


@rule
def impurity_decrease(criterion: Number, gain: Number, scale: Scale, weight: Number) -> Number:
    """A gain in units that compare between nodes: the fall in weighted squared error or divergence."""
    decrease = f64(gain) / mul(scale.target, scale.weight)
    return mul(decrease, weight) / scale.target if criterion == SQUARES else decrease
