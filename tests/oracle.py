"""Exact trees in plain NumPy. This shares no code with the kernels."""

import numpy as np
from scipy.special import xlogy


def loss(Y, w, criterion):
    """Weighted impurity, summed over the columns of Y: real outputs, or a 0/1 column for each class."""
    mean = w @ Y / w.sum()
    if criterion == "squares":
        return float(w @ ((Y - mean) ** 2).sum(axis=1))
    return float(w @ (xlogy(Y, Y) - xlogy(Y, mean)).sum(axis=1))


def splits(x):
    """Every way to part rows by one column: each threshold, with missing values on either side or alone."""
    missing = np.isnan(x)
    for value in np.unique(x[~missing]):
        yield x <= value
        if missing.any():
            yield (x <= value) | missing


def gain(Y, w, left, criterion):
    return loss(Y, w, criterion) - loss(Y[left], w[left], criterion) - loss(Y[~left], w[~left], criterion)


def best_split(X, Y, w, criterion, min_leaf=1):
    """The highest gain and its left rows, or None."""
    allowed = (left for x in X.T for left in splits(x) if min_leaf <= left.sum() <= len(left) - min_leaf)
    return max(((gain(Y, w, left, criterion), left) for left in allowed), key=lambda pair: pair[0], default=None)


def grow(X, Y, w, criterion, depth, min_leaf=1):
    """What a greedy tree predicts for its own training rows."""
    best = best_split(X, Y, w, criterion, min_leaf) if depth and np.ptp(Y, axis=0).any() else None
    predicted = np.tile(w @ Y / w.sum(), (len(Y), 1))
    if best is not None:
        for side in (best[1], ~best[1]):
            predicted[side] = grow(X[side], Y[side], w[side], criterion, depth - 1, min_leaf)
    return predicted


def visit(tree, X, node=0, rows=None):
    """Each node of one of our trees with the rows that reach it, and which of those go left (None at a leaf)."""
    rows = np.arange(len(X)) if rows is None else rows
    if tree.feature[node] < 0:
        yield node, rows, None
        return
    x = X[rows, tree.feature[node]].astype(np.float64)
    left = np.where(np.isnan(x), tree.missing_left[node], x <= tree.threshold[node])
    yield node, rows, left
    yield from visit(tree, X, node + 1, rows[left])
    yield from visit(tree, X, node + tree.link[node], rows[~left])
