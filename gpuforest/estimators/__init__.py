"""The scikit-learn estimators."""

from .base import BaseForest
from .classifiers import ExtraTreesClassifier, RandomForestClassifier
from .regressors import ExtraTreesRegressor, RandomForestRegressor

__all__ = [
    "BaseForest",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "RandomForestClassifier",
    "RandomForestRegressor",
]
