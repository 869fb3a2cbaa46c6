"""The estimators' parameters as flags, and the estimator that they describe."""

import json
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from .. import estimators
from ..tables import Schema
from .flags import Flags, option


@dataclass
class ForestFlags(Flags):
    """Flags that are not set keep the estimator's defaults. 1 is a count, and 1.0 a fraction."""

    n_estimators: Annotated[int | None, option("Trees. Default: 100.")] = None
    criterion: Annotated[str | None, option("gini or entropy; squared_error or poisson.", metavar="NAME")] = None
    max_depth: Annotated[int | None, option("Default: no limit.")] = None
    max_leaf_nodes: Annotated[int | None, option("Default: no limit.")] = None
    min_samples_split: Annotated[str | None, option("Rows, or a fraction. Default: 2.", metavar="N")] = None
    min_samples_leaf: Annotated[str | None, option("Rows, or a fraction. Default: 1.", metavar="N")] = None
    min_weight_fraction_leaf: Annotated[float | None, option("Default: 0.")] = None
    min_impurity_decrease: Annotated[float | None, option("Default: 0.")] = None
    max_features: Annotated[str | None, option("For a split: a count, a fraction, sqrt or log2.", metavar="N")] = None
    max_features_per_tree: Annotated[str | None, option("Likewise, for a tree. Default: all.", metavar="N")] = None
    max_samples: Annotated[str | None, option("Rows that a tree draws, or a fraction.", metavar="N")] = None
    bootstrap: Annotated[bool | None, option("Default: on, but off for extra-trees.")] = None
    oob_score: Annotated[bool | None, option("Default: on with bootstrap.")] = None
    ccp_alpha: Annotated[float | None, option("The strength of pruning. Default: 0.")] = None
    monotonic_cst: Annotated[list[str] | None, option("1 to rise, -1 to fall. Repeatable.", metavar="COLUMN=1")] = None
    class_weight: Annotated[
        list[str] | None, option("balanced, balanced_subsample, or repeated pairs.", metavar="CLASS=WEIGHT")
    ] = None
    voting: Annotated[Literal["soft", "hard"] | None, option("Mean probabilities (default), or a majority.")] = None
    quantiles: Annotated[bool | None, option("Keep a regressor's targets, for `predict --quantile`.")] = None
    random_state: Annotated[int | None, option("The seed. Default: a new one, which is printed.")] = None
    extra_trees: Annotated[bool | None, option("Grow extremely randomised trees.")] = None

    def implied_task(self) -> str | None:
        if self.class_weight or self.voting or self.criterion in ("gini", "entropy", "log_loss"):
            return "classification"
        return "regression" if self.quantiles or self.criterion in ("squared_error", "poisson") else None

    def estimator(self, task: str, schema: Schema, classes: list[Any]) -> Any:
        given = self.given()
        family = "ExtraTrees" if given.pop("extra_trees", False) else "RandomForest"
        model = getattr(estimators, family + ("Classifier" if task == "classification" else "Regressor"))()
        if unknown := sorted(given.keys() - model.get_params().keys()):
            raise ValueError(f"--{unknown[0].replace('_', '-')} does not apply to {task}.")
        parameters = {name: _value(value) if isinstance(value, str) else value for name, value in given.items()}
        if self.monotonic_cst:
            signs = _pairs("--monotonic-cst", self.monotonic_cst, schema.names)
            parameters["monotonic_cst"] = [signs.get(name, 0) for name in schema.names]
        if self.class_weight in (["balanced"], ["balanced_subsample"]):
            [parameters["class_weight"]] = self.class_weight
        elif self.class_weight:
            parameters["class_weight"] = _pairs("--class-weight", self.class_weight, classes)
        parameters.setdefault("oob_score", parameters.get("bootstrap", model.bootstrap))
        return model.set_params(**parameters)


def _value(text: str) -> Any:
    """An int, a float or None, if the text spells one."""
    for parse in (int, float):
        try:
            return parse(text)
        except ValueError:
            continue
    return None if text.lower() in ("none", "all") else text


def _pairs(flag: str, pairs: list[str], keys: list[Any]) -> dict[Any, Any]:
    by_text = {json.dumps(key): key for key in keys} | {str(key): key for key in keys}
    found = {}
    for pair in pairs:
        key, _, number = pair.rpartition("=")
        if key not in by_text or not isinstance(_value(number), (int, float)):
            raise ValueError(f"{flag} takes NAME=NUMBER, with a name such as {keys[0]!r}; it cannot use {pair!r}.")
        found[by_text[key]] = _value(number)
    return found
