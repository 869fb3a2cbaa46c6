"""Forests that train and predict on a Dask cluster. docs/large-data.md describes them."""

try:
    import distributed  # noqa: F401
except ImportError as error:
    raise ImportError('gpuforest.dask needs Dask. In the gpuforest checkout run `pip install ".[dask]"`.') from error

from .estimators import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    fit_on_cluster,
    from_local,
)

__all__ = [
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "fit_on_cluster",
    "from_local",
]
