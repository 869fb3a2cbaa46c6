"""Random forests for very large tables: the same forest, bit for bit, on GPU and CPU."""

from typing import Any

from .estimators import ExtraTreesClassifier, ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor
from .storage import load

__version__ = "0.3.0"
__all__ = [
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "ShadowSelector",
    "load",
]


def __getattr__(name: str) -> Any:
    """The selector is imported when first used, since it loads much more of scikit-learn."""
    if name != "ShadowSelector":
        raise AttributeError(f"module 'gpuforest' has no attribute {name!r}")
    from .insight.selection import ShadowSelector

    return ShadowSelector
