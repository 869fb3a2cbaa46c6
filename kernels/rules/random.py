"""Random draws. Each is a hash of a key and a counter, so none depends on the order of the work."""

import numpy as np

from ..compiler import rule
from .layout import Array, Number, Sampling
from .primitives import f64, i32, i64, mul, u64, where

BLOCK_ROWS = 8192  # a block draws within itself, so its counts fit shared memory

# What a tree's key is used for. These are far from the counters that a node uses.
BOOTSTRAP, SHUFFLE, CATEGORY_SAMPLE, PROJECTION, THRESHOLDS = (np.uint64(2**40 + use) for use in range(5))

_STEP = np.uint64(0x9E3779B97F4A7C15)
_MIX_A, _MIX_B = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
_LOW = np.uint64(0xFFFFFFFF)


@rule
def derive(key: Number, counter: Number) -> Number:
    """64 random bits (the SplitMix64 generator). Both are uint64; NumPy and CuPy arrays work too."""
    x = (key + counter + np.uint64(1)) * _STEP
    x = (x ^ (x >> np.uint64(30))) * _MIX_A
    x = (x ^ (x >> np.uint64(27))) * _MIX_B
    return x ^ (x >> np.uint64(31))


@rule
def below(bits: Number, limit: Number) -> Number:
    """A whole number in [0, limit), from the high half of `bits`."""
    fraction, size = bits >> np.uint64(32), np.uint64(limit)
    return i64((size >> np.uint64(32)) * fraction + (((size & _LOW) * fraction) >> np.uint64(32)))


@rule
def uniform(key: Number, counter: Number) -> Number:
    """A float64 in [0, 1)."""
    return mul(f64(i32(derive(key, u64(counter)) >> np.uint64(33))), 2.0**-31)


@rule
def feature_walk(key: Number, prime: Number) -> tuple[Number, Number]:
    """Where a node starts in its tree's shuffled features, and its stride. Modulo a prime, it meets each once."""
    return i32(below(key, prime)), i32(1 + below(key << np.uint64(32), prime - 1))


@rule
def priority(key: Number, feature: Number) -> Number:
    """Breaks ties between a node's features: an int32 that no two of them share."""
    x = i32(i32(feature ^ i32(key >> np.uint64(16))) * 0x2C1B3C6D)
    return i32((x ^ ((x >> 15) & 0x1FFFF)) * 0x297A2D39)


@rule
def last_not_above(values: Array, first: Number, end: Number, value: Number) -> Number:
    """The last index in [first, end) whose element is at most `value`; `first` if there is none."""
    index, size = where(value > 0, i64(first), first), i64(end - first)  # with lanes, if `value` has them
    while size > 1:
        half = size >> 1
        index = where(values[index + half] <= value, index + half, index)
        size -= half
    return index


@rule
def block_draws(sampling: Sampling, tree_key: Number, block: Number) -> tuple[Number, Number, Number]:
    """The key of a tree's draws, and the range of them that falls to a block."""
    key = derive(tree_key, BOOTSTRAP)
    offset, n_draws = uniform(key, -1), f64(sampling.n_draws)  # rounds each share up or down at random
    first = i64(mul(sampling.block_shares[block], n_draws) + offset)
    end = i64(mul(sampling.block_shares[block + 1], n_draws) + offset)
    return key, min(first, sampling.n_draws), min(end, sampling.n_draws)


@rule
def drawn_row(sampling: Sampling, key: Number, draw: Number, first: Number, n_rows: Number) -> Number:
    """Which of a block's `n_rows` rows a draw picks, counted from its `first`."""
    bits, odds = derive(key, u64(draw)), sampling.odds
    if len(odds) == 0:
        return below(bits, np.uint32(n_rows))
    point = odds[first] + below(bits, odds[first + n_rows] - odds[first])
    return last_not_above(odds, first, first + n_rows, point) - first


@rule
def row_weight(sampling: Sampling, row: Number, count: Number) -> Number:
    """A row's weight in a tree that drew it `count` times. Rows of weight 0 are left out."""
    times = np.float32(count) if sampling.n_draws > 0 else np.float32(1)
    return mul(times, sampling.weights[row]) if len(sampling.weights) > 0 else times
