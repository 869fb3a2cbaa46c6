"""The parameters that all forests take, and what values they may have."""

from __future__ import annotations

import functools
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any, ClassVar

from sklearn.base import BaseEstimator
from sklearn.utils._param_validation import Interval, RealNotInt, StrOptions

from ..devices.choice import named_gpu


def _at_least(least: int) -> Interval:
    return Interval(Integral, least, None, closed="left")


_FRACTION = Interval(RealNotInt, 0.0, 1.0, closed="right")
_FEATURE_COUNT = [_at_least(1), _FRACTION, StrOptions({"sqrt", "log2"}), None]


@dataclass(eq=False, repr=False)  # writes the __init__ from which scikit-learn reads the parameters
class Parameters(BaseEstimator):
    n_estimators: int = 100
    _: KW_ONLY
    criterion: str = "gini"
    max_depth: int | None = None
    min_samples_split: int | float = 2
    min_samples_leaf: int | float = 1
    min_weight_fraction_leaf: float = 0.0
    max_features: int | float | str | None = "sqrt"
    max_features_per_tree: int | float | str | None = None
    max_leaf_nodes: int | None = None
    min_impurity_decrease: float = 0.0
    bootstrap: bool = True
    max_samples: int | float | None = None
    oob_score: Any = False
    ccp_alpha: float = 0.0
    monotonic_cst: Any = None
    categorical_features: Any = "from_dtype"
    warm_start: bool = False
    random_state: Any = None
    device: str = "auto"
    n_jobs: int | None = None
    verbose: int = 0

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "n_estimators": [Interval(Integral, 1, 2**62, closed="both")],
        "max_depth": [_at_least(1), None],
        "min_samples_split": [_at_least(2), _FRACTION],
        "min_samples_leaf": [_at_least(1), Interval(RealNotInt, 0.0, 1.0, closed="neither")],
        "min_weight_fraction_leaf": [Interval(Real, 0.0, 0.5, closed="both")],
        "max_features": _FEATURE_COUNT,
        "max_features_per_tree": _FEATURE_COUNT,
        "max_leaf_nodes": [_at_least(2), None],
        "min_impurity_decrease": [Interval(Real, 0.0, None, closed="left")],
        "bootstrap": ["boolean"],
        "max_samples": [_at_least(1), Interval(RealNotInt, 0.0, None, closed="neither"), None],
        "oob_score": ["boolean", callable],
        "ccp_alpha": [Interval(Real, 0.0, None, closed="left")],
        "monotonic_cst": ["array-like", dict, None],
        "categorical_features": ["array-like", StrOptions({"from_dtype"}), None],
        "warm_start": ["boolean"],
        "random_state": ["random_state"],
        "device": [str],
        "n_jobs": [Integral, None],
        "verbose": ["verbose"],
    }

    @classmethod
    @functools.cache
    def _get_param_names(cls) -> list[str]:
        """scikit-learn inspects the signature at each call, which is a tenth of a small fit."""
        return super()._get_param_names()

    def _check_parameters(self) -> None:
        if isinstance(self.criterion, str) and self.criterion == "absolute_error":
            raise ValueError("criterion='absolute_error' is not supported. Use 'squared_error' or 'poisson'.")
        self._validate_params()
        named_gpu(self.device)
        if not self.bootstrap and self.max_samples is not None:
            raise ValueError(
                "`max_samples` cannot be set if `bootstrap=False`. Set bootstrap=True or max_samples=None."
            )
        if not self.bootstrap and self.oob_score:
            raise ValueError("Out of bag estimation only available if bootstrap=True.")
