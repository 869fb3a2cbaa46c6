"""The arrays that kernels share. Each is a NumPy array on the CPU, and a device array on a GPU."""

from typing import Any, NamedTuple

import numpy as np

Array = Any
Number = Any  # in a rule: a scalar or, on the CPU, a vector of them

MISSING = 65535  # the code of a missing value
SPARE_CODES = 32  # follow a table's codes in memory, since vector loads overrun
LEAF = -1  # the feature of a leaf
SQUARES, ENTROPY, POISSON = range(3)  # Gini and squared error are both sums of squares
UNCONSTRAINED = np.float64(1e30)  # targets are scaled to at most 1


class Features(NamedTuple):
    """How to read codes. Code c of feature f stands for the values nearest to levels[starts[f] + c]."""

    levels: Array  # float64, ascending within a feature
    starts: Array  # int64 (n_features + 1,)
    exact: Array  # bool (n_features,): every value of the column is a level
    category_starts: Array  # int32 (n_features,): where a category's levels start in a tree's ranks; else -1
    directions: Array  # int32 (n_features,): the monotonic constraint, -1, 0 or 1


class Limits(NamedTuple):
    """The parameters that every node obeys."""

    criterion: Any  # SQUARES, ENTROPY or POISSON
    n_channels: Any  # sums that describe a node's targets: one for each class or output
    max_features: Any
    max_depth: Any
    min_split: Any  # rows
    min_leaf: Any  # rows
    whole_weights: bool  # weights are counts
    random_cuts: bool  # extra-trees
    monotonic: bool


class Sampling(NamedTuple):
    """Which rows a tree gets, and with what weight."""

    n_rows: int
    n_draws: int  # 0: no bootstrap
    block_shares: Array  # float64 (n_blocks + 1,): the share of the draws that falls before each block
    odds: Array  # int64 (n_rows + 1,): running sum of draw probabilities; empty if they are equal
    weights: Array  # float32 (n_rows,): what a row weighs each time that a tree takes it; empty for 1


class Entries(NamedTuple):
    """The drawn rows of a batch of trees. A node owns a range of positions, in any order."""

    rows: Array  # int32 (n_entries,)
    weights: Array  # float32 (n_entries,)
    targets: Array  # (n_targets, n_entries): int32 labels, or a float32 0/1 or float64 for each channel


class Trees(NamedTuple):
    """What differs between the trees of a batch."""

    keys: Array  # uint64 (n_trees,)
    bounds: Array  # int64 (n_trees + 1,): each tree's positions
    order: Array  # int32 (n_trees, prime): the tree's features, shuffled, padded with -1
    ranks: Array  # uint16 (n_trees, n_category_levels)
    min_weight: Array  # float64 (n_trees,), of a leaf
    min_decrease: Array  # float64 (n_trees,), of weighted impurity


class Slots(NamedTuple):
    """Splits, each kept at the position where its right child starts, which no other split shares."""

    used: Array  # bool (n_entries,); also set where a tree starts, so that each mark starts a leaf
    records: Array  # int32 (n_entries, 4); see `record_split`


class Work(NamedTuple):
    """A batch of growing trees."""

    codes: Array  # uint16 (n_rows, n_features)
    features: Features
    limits: Limits
    trees: Trees
    entries: Entries
    slots: Slots


class Nodes(NamedTuple):
    """Finished trees, each depth-first: a split's left child is the next node."""

    feature: Array  # int32 (n_nodes,); LEAF for a leaf
    threshold: Array  # float64: values up to it go left; infinite if only missing values go right
    missing_left: Array  # bool
    link: Array  # int32. Split: the distance to its right child. Leaf: its row of the tree's values, or ~class


class Leaves(NamedTuple):
    """What the training rows of each leaf were like, from left to right."""

    n_rows: Array  # int32 (n_leaves,), distinct rows
    weight: Array  # float32
    deviation: Array  # float32: root mean squared error of a regression leaf; empty for classes


class Voters(NamedTuple):
    """A forest, as prediction reads it."""

    nodes: Nodes
    node_starts: Array  # int64 (n_trees + 1,)
    values: Array  # float64 (n_values, n_columns)
    value_starts: Array  # int64 (n_trees + 1,)
    category_starts: Array  # as in Features
    ranks: Array  # as in Trees
