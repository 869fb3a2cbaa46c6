"""Plots. Each draws on the Matplotlib `Axes` that it is given, or on a new one, and returns it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .insight.explanation import Explanation, check_count, describe
from .insight.oob import margins
from .tables.schema import default_names

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["contributions", "importances", "oob_curve"]

_BLUE, _ORANGE, _GREY = "#3b7bbf", "#e0792b", "#444444"
_LONGEST_LABEL = 48


def import_pyplot() -> Any:
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError('Plots need Matplotlib. In the gpuforest checkout run `pip install ".[plot]"`.') from error
    return pyplot


def _axes(ax: Axes | None, height: float) -> Axes:
    if ax is not None:
        return ax
    ax = import_pyplot().subplots(figsize=(7.5, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _plain(text: Any, longest: int = _LONGEST_LABEL) -> str:
    """One short line that Matplotlib does not take for a formula."""
    text = " ".join(str(text).split())
    return (text if len(text) <= longest else text[: longest - 3] + "...").replace("$", r"\$")


def _bars(ax: Axes | None, labels: Sequence[Any], lengths: Any, **style: Any) -> Axes:
    """From the top down."""
    ax, places = _axes(ax, 1.3 + 0.3 * len(labels)), range(len(labels))
    ax.barh(places, lengths, **style)
    ax.set_yticks(places, [_plain(label) for label in labels])
    ax.set_ylim(len(labels) - 0.4, -0.6)
    ax.axvline(0, color=_GREY, linewidth=0.8)
    ax.locator_params(axis="x", nbins=6)  # room for long numbers
    return ax


def importances(result: Any, names: Sequence[Any] | None = None, *, top: int = 20, ax: Axes | None = None) -> Axes:
    """The `top` features of a result of `oob_permutation_importance`, each with the 95% interval of its mean."""
    check_count(top, "top")
    means = np.asarray(result.importances_mean)
    labels = default_names(len(means)) if names is None else list(names)
    if len(labels) != len(means):
        raise ValueError(f"There are {len(labels)} names for {len(means)} features. Pass model.feature_names_in_.")
    order = np.argsort(-means, kind="stable")[:top]
    errors = {"xerr": margins(result.importances)[order], "ecolor": _GREY, "capsize": 2}
    ax = _bars(ax, [labels[j] for j in order], means[order], color=_BLUE, **errors)
    ax.set_xlabel("Score lost when the feature is shuffled")
    ax.set_title("Permutation importance" + f": top {top} of {len(means):,} features" * (top < len(means)))
    return ax


def oob_curve(errors: Any, *, label: str | None = None, ax: Axes | None = None) -> Axes:
    """A result of `oob_error_curve`. Draw several on one `Axes`, each with a `label`, to compare forests."""
    if np.ndim(errors) != 1:
        raise ValueError("errors must be a vector, such as the result of model.oob_error_curve(X, y).")
    ax = _axes(ax, 4.0)
    ax.plot(np.arange(1, len(errors) + 1), errors, label=None if label is None else _plain(label))
    ax.set(xlabel="Trees", ylabel="Out-of-bag error")
    ax.locator_params(axis="x", integer=True)
    ax.grid(True, alpha=0.3)
    if label is not None:
        ax.legend()
    return ax


def contributions(explanation: Explanation, *, top: int = 10, ax: Axes | None = None) -> Axes:
    """How far each feature moved one row's answer, from a result of `explain`."""
    shown = explanation.largest(top)
    amounts = np.array([contribution.amount for contribution in shown])
    ax = _bars(ax, list(map(describe, shown)), amounts, color=np.where(amounts > 0, _ORANGE, _BLUE))
    ax.bar_label(ax.containers[-1], explanation.amount_texts(top), padding=3, fontsize="small")  # type: ignore[arg-type]
    low, high = min(amounts.min(), 0), max(amounts.max(), 0)
    room = 0.18 * (high - low) or 1.0  # for the labels
    ax.set_xlim(low - room * (low < 0 or high == 0), high + room)
    ax.set_xlabel("Contribution (SHAP value)")
    ax.set_title(_plain(explanation.headline, 72))
    return ax
