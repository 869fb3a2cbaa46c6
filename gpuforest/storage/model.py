"""An estimator as plain data, and back. Nothing that a file says is trusted."""

from __future__ import annotations

import math
import os
from collections.abc import Set
from typing import Any, get_args

import numpy as np

from ..estimators import ExtraTreesClassifier, ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor
from ..forest import Forest
from ..kernels.rules.layout import Sampling
from ..kernels.rules.random import BLOCK_ROWS
from ..tables import MAX_LEVELS
from ..tables.schema import FORMATS, Column, Schema
from ..tables.values import Kind, Level
from ..training.plan import CRITERIA, MAX_CLASSES
from ..training.sampling import MAX_ROWS
from ..voting import Draws
from ..warn import warn
from .atomic import FilePath
from .container import ModelFileError, read_verified, require, unpack, write_file
from .trees import checked, pack_forest, unpack_forest, within
from .values import decode, encode

_ESTIMATORS = {
    cls.__name__: cls
    for cls in (ExtraTreesClassifier, ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor)
}
# What odd data raises, in our checks or in the libraries that build values from it.
_FAULTS = (ArithmeticError, AttributeError, LookupError, OSError, RecursionError, TypeError, ValueError)


def ordinary_class(model: Any) -> Any:
    """The one of the four estimators that the model is, or derives from."""
    return next(cls for cls in type(model).__mro__ if cls in _ESTIMATORS.values())


def _parameter(name: str, value: Any) -> Any:
    if name == "oob_score" and callable(value):
        warn("A model file holds no code: oob_score is saved as True, beside its result.")
        return True
    if name == "random_state" and isinstance(value, np.random.RandomState):
        warn("A RandomState is saved as None, beside the seed that the forest drew from it.")
        return None
    if name == "monotonic_cst" and hasattr(value, "keys"):  # a Series keeps its labels
        return {key: int(sign) for key, sign in value.items()}
    if name == "categorical_features" and hasattr(value, "items"):
        return dict(value.items())
    if hasattr(value, "__array__") and not isinstance(value, np.generic):  # a pandas Index, say
        return np.asarray(value)
    return sorted(value, key=str) if isinstance(value, Set) else value


def _pack(model: Any) -> dict[str, Any]:
    cls, state, parameters = ordinary_class(model), vars(model), {}
    for name in cls._get_param_names():
        parameters[name] = _parameter(name, getattr(model, name))
    return {
        "estimator": cls.__name__,
        "parameters": parameters,
        "columns": [[name, kind, list(levels)] for name, kind, levels in model.schema_.columns],
        "named": model.schema_.named,
        "missing": list(model.schema_.missing),
        "formats": model.schema_.formats,
        "as_written": model.schema_.as_written,
        "classes": model._classes,
        "n_outputs": model.n_outputs_,
        "criterion": model._criterion,
        "device": model.device_,
        "fingerprint": int(model._fingerprint) if "_fingerprint" in state else None,
        "forest": pack_forest(model.forest_),
        "draws": [[int(d.seed), len(d.numbers), *map(int, d.sampling[:2]), *d.sampling[2:]] for d in model._draws],
        "out_of_bag": [model.oob_score_, state[cls._oob_attribute]] if "oob_score_" in state else None,
        "quantiles": state.get("_quantile_data"),
    }


def _is_count(value: Any, least: int, most: int) -> bool:
    return type(value) is int and least <= value <= most


def _schema(data: dict[str, Any]) -> Schema:
    columns, missing, formats = data["columns"], data.get("missing", []), data.get("formats", {})
    require(type(missing) is list and all(type(cell) is str for cell in missing), "missing cells are not text")
    require(all(type(levels) is list for *_, levels in columns), "levels are not a list")
    require(all(name in FORMATS and type(text) is str for name, text in formats.items()), "a format is unknown")
    features = tuple(Column(name, kind, tuple(levels)) for name, kind, levels in columns)
    schema = Schema(features, bool(data["named"]), tuple(missing), formats, bool(data.get("as_written", True)))
    require(0 < len(set(schema.names)) == len(columns), "its columns lack distinct names")
    for name, kind, levels in schema.columns:
        require(type(name) is str and kind in get_args(Kind), "a column has no name or kind")
        plain = set(map(type, levels)) <= set(get_args(Level)) and len(set(levels)) == len(levels)
        most = MAX_LEVELS if kind in ("category", "ordered") else 0
        require(plain and len(levels) <= most, f"column {name!r} has bad levels")
    return schema


def _sampling(n_rows: int, n_draws: int, shares: Any, odds: Any, weights: Any) -> Sampling:
    require(_is_count(n_rows, 1, MAX_ROWS) and _is_count(n_draws, 0, MAX_ROWS), "rows or draws are out of range")
    checked(shares, "block_shares", np.float64, math.ceil(n_rows / BLOCK_ROWS) + 1)
    require(shares[0] == 0 and shares[-1] == 1 and (shares[1:] >= shares[:-1]).all(), "block_shares does not rise to 1")
    if len(checked(odds, "odds", np.int64, None)):
        require(len(odds) == n_rows + 1 and odds[0] == 0 and (odds[1:] >= odds[:-1]).all(), "odds do not fit the rows")
    require(len(checked(weights, "weights", np.float32, None)) in (0, n_rows), "weights do not fit the rows")
    return Sampling(n_rows, n_draws, shares, odds, within(weights, "weights", 0, np.finfo(np.float32).max))


def _check_drawn(forest: Forest, sampling: Sampling, weights_count_draws: bool) -> None:
    """The leaves must account for the rows and draws, by which time and memory are spent."""
    firsts = (forest.node_starts[:-1] + np.arange(forest.n_trees)) // 2
    rows = np.add.reduceat(forest.leaf_rows, firsts, dtype=np.int64)
    require(rows.max() <= sampling.n_rows, "a tree has more rows than were drawn from")
    if weights_count_draws and sampling.n_draws > sampling.n_rows:
        weights = np.add.reduceat(forest.leaf_weight, firsts, dtype=np.float64)
        lightest = float(sampling.weights.min(initial=1, where=sampling.weights > 0))
        require(sampling.n_draws * lightest <= 2 * weights.min(), "a tree has fewer draws than were made")


def _draws(fits: list[Any], forest: Forest, weights_count_draws: bool) -> list[Draws]:
    draws, first, n_trees = [], 0, forest.n_trees
    for seed, count, *sampling in fits:
        require(
            _is_count(seed, 0, 2**64 - 1) and _is_count(count, 1, n_trees - first), "a seed or a count is out of range"
        )
        draws.append(Draws(seed, range(first, first + count), _sampling(*sampling)))
        _check_drawn(forest.part(first, first + count), draws[-1].sampling, weights_count_draws)
        first += count
    require(first == n_trees, "its draws do not match its trees")
    return draws


def _set_out_of_bag(model: Any, score: Any, votes: Any) -> None:
    classes, n_outputs = model._classes, model.n_outputs_
    shape = ([max(map(len, classes))] if classes else []) + [n_outputs] * (n_outputs > 1)
    checked(votes, model._oob_attribute, np.float64, model._draws[0].sampling.n_rows, *shape)
    vars(model).update({"oob_score_": score, model._oob_attribute: votes})


def _quantiles(model: Any, arrays: Any) -> dict[str, np.ndarray]:
    require(not model._classes, "a classifier has quantiles")
    require(all(isinstance(array, np.ndarray) for array in arrays.values()), "quantiles are not arrays")
    from ..insight.quantiles import check

    check(arrays, model.forest_)
    return arrays


def _restore(data: dict[str, Any]) -> Any:
    model: Any = _ESTIMATORS[data["estimator"]](**data["parameters"])
    classes, n_outputs = data["classes"], data["n_outputs"]
    schema = _schema(data)
    require(_is_count(n_outputs, 1, MAX_ROWS), "its number of outputs is out of range")
    require(type(classes) is list and len(classes) == n_outputs * hasattr(model, "predict_proba"), "classes are amiss")
    require(all(isinstance(known, np.ndarray) and known.ndim == 1 for known in classes), "classes are not arrays")
    n_classes = [len(known) for known in classes]
    require(all(n_classes) and sum(n_classes) <= MAX_CLASSES, "its number of classes is out of range")
    require(type(data["criterion"]) is int and data["criterion"] in CRITERIA.values(), "its criterion is unknown")
    require(type(data["device"]) is str, "its device has no name")
    forest = unpack_forest(data["forest"], schema, n_classes, n_outputs)
    state = model._describe(forest, schema, classes, n_outputs)
    state |= {"device_": data["device"], "_criterion": data["criterion"]}
    state["_draws"] = _draws(data["draws"], forest, len(classes) <= 1)  # balancing several outputs changes the total
    model._replace_state(state)
    if data["fingerprint"] is not None:
        require(type(data["fingerprint"]) is int, "its fingerprint is not a number")
        model._fingerprint = data["fingerprint"]
    if data["out_of_bag"] is not None:
        _set_out_of_bag(model, *data["out_of_bag"])
    if data["quantiles"] is not None:
        model._quantile_data = _quantiles(model, data["quantiles"])
    elif not classes:
        model._quantile_data = None
    return model


def save(model: Any, path: FilePath) -> None:
    """Write a fitted model. An earlier file is replaced only by a whole one that passes the checks of `load`."""
    model._check_fitted()
    data, arrays = _pack(model), list[np.ndarray]()
    _restore(data)
    write_file(path, {name: encode(value, arrays) for name, value in data.items()}, arrays)


def load(path: FilePath) -> Any:
    """The estimator that `model.save(path)` wrote. Raises `ModelFileError`, a ValueError, for any other file."""
    header, blocks = read_verified(path)
    try:
        document, arrays = unpack(header, blocks)
        unused = dict(enumerate(arrays))
        return _restore({name: decode(value, unused) for name, value in document.items()})
    except _FAULTS as error:
        fault = str(error) if type(error) is ValueError else repr(error)
        raise ModelFileError(
            f"{os.fspath(path)!r} is not a valid model: {fault}. If a newer gpuforest saved it, upgrade; "
            "otherwise save the model again."
        ) from error
