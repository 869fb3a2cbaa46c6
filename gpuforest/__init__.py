"""Random forests for very large tables: the same forest, bit for bit, on GPU and CPU."""

from .estimators import ExtraTreesClassifier, ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor
from .insight.selection import ShadowSelector
from .storage import load

__version__ = "0.1.0"
__all__ = [
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "ShadowSelector",
    "load",
]
