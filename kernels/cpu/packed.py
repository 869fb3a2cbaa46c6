"""A tree in 16 bytes a node, which a row passes through with one cache miss a step and no branch.

    word 2 * node:       the threshold's key
    word 2 * node + 1:   int32: where the feature's key lies among a row's | int32: the right child's place

A node's *place* is 2 * node. Values are compared as *keys*: integers of the same width and order, which compare sooner
than floats. A leaf is its own right child, and its key, which is below all others, carries its link.
"""

from typing import Any

import numpy as np

from ..compiler import cpu_step
from ..rules.layout import LEAF, Number, Voters
from ..rules.primitives import has_dtype, i32, i64, reinterpret, where
from ..rules.vote import round_down
from .simd import at, halves

_LEAF_KEY = -(2**63)


@cpu_step
def key_of(value: Number) -> Number:
    """Not for NaN."""
    bits = reinterpret(value + type(value)(0))  # no -0.0
    return where(bits < 0, bits ^ (2**31 - 1 if has_dtype(bits, np.int32) else 2**63 - 1), bits)


@cpu_step
def pack(forest: Voters, tree: Number, like: Number, spacing: Number, shift: Number, words: Any) -> None:
    """For values of the type of `like`, whose features lie `spacing` apart.

    A split that sends missing values left reads its key `shift` further on.
    """
    first, nodes = forest.node_starts[tree], forest.nodes
    features, thresholds, links = at(nodes.feature, first), at(nodes.threshold, first), at(nodes.link, first)
    for i in range(forest.node_starts[tree + 1] - first):
        offset = features[i] * spacing + shift * at(nodes.missing_left, first)[i]
        is_leaf, key = features[i] == LEAF, i64(key_of(round_down(thresholds[i], like)))
        words[2 * i] = where(is_leaf, _LEAF_KEY | (links[i] & 0xFFFFFFFF), key)
        words[2 * i + 1] = where(is_leaf, i << 33, ((i + links[i]) << 33) | offset)


@cpu_step
def offset_at(words: Any, place: Number) -> Number:
    return halves(words, place)[2]


@cpu_step
def right_of(words: Any, place: Number) -> Number:
    return halves(words, place)[3]


@cpu_step
def link_at(words: Any, place: Number) -> Number:
    return i32(words[place])


@cpu_step
def step(words: Any, place: Number, key: Number) -> Number:
    """The place to which a value with this key goes next."""
    return where(i64(key) <= words[place], i64(place + 2), right_of(words, place))
