"""Feature importances from the falls in impurity, as scikit-learn defines them."""

from __future__ import annotations

import dataclasses

import numpy as np

from ..devices import Device
from ..forest import Forest


def impurity_importances(forest: Forest, criterion: int, is_regression: bool, device: Device) -> np.ndarray:
    def shares(tree: Forest) -> np.ndarray:
        largest = np.abs(tree.values).max(initial=0.0) if is_regression else 1.0
        scaled = dataclasses.replace(tree, values=tree.values / (largest or 1.0))  # squares stay finite
        splits = ~tree.is_leaf
        sums = np.bincount(tree.feature[splits], scaled.decreases(criterion)[splits], len(tree.category_starts))
        return sums / (sums.sum() or 1.0)

    total = np.sum(list(device.map(shares, forest)), axis=0)
    return total / (total.sum() or 1.0)
