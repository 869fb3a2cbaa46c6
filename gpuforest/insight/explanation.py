"""Why one row got its answer."""

from __future__ import annotations

import dataclasses
import math
from collections import Counter
from collections.abc import Callable
from numbers import Integral
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np

from ..devices import to_host
from ..devices.cpu import CpuDevice
from ..tables import ArrayTable, Schema, Table
from .text import TreeText, number_text, value_text

_SHOWN = 10


class Contribution(NamedTuple):
    """How far a feature moved the answer. `value` is the row's value of it, in words."""

    feature: str
    value: str
    amount: float


@dataclasses.dataclass(frozen=True, repr=False)
class Explanation:
    """`baseline` plus the amounts of all `contributions`, which come largest first, is `value`.

    For a regressor `value` is the prediction. For a classifier it is the probability of `label`, and `votes` counts
    the trees that chose each class. `path(tree)` lists the rules that the row met in one tree, and then its answer.
    """

    prediction: Any
    label: Any
    votes: dict[Any, int]
    tree_answers: np.ndarray
    baseline: float
    value: float
    contributions: list[Contribution]
    path: Callable[[int], list[str]] = dataclasses.field(compare=False)

    @property
    def headline(self) -> str:
        quantity = f"Probability of {self.label!r}" if self.votes else "Prediction"
        return f"{quantity}: {number_text(self.value, 4)}, against {number_text(self.baseline, 4)} on average"

    def largest(self, top: int) -> list[Contribution]:
        """The first contributions, and one that sums up the others."""
        check_count(top, "top")
        if len(self.contributions) <= top + 1:
            return self.contributions
        rest = self.contributions[top:]
        return [
            *self.contributions[:top],
            Contribution(f"{len(rest):,} other features", "", sum(c.amount for c in rest)),
        ]

    def amount_texts(self, top: int) -> list[str]:
        """The amounts of `largest`, all with the decimals that give the first three digits."""
        size = abs(self.contributions[0].amount) or 1.0
        spec = f"+z,.{max(math.ceil(2 - math.log10(size)), 0)}f" if 1e-6 < size < 1e12 else "+.2e"
        return [format(contribution.amount, spec) for contribution in self.largest(top)]

    def summary(self, top: int = _SHOWN) -> str:
        """What `print` shows, with the `top` features."""
        if self.votes:
            counts = ", ".join(f"{count:,} for {label!r}" for label, count in self.votes.items())
            lines = [f"Prediction: {self.prediction!r}", f"Votes: {counts}", self.headline]
        else:
            low, high = (number_text(x, 4) for x in np.quantile(self.tree_answers, [0.1, 0.9]))
            lines = [self.headline, f"The middle 80% of the trees answer from {low} to {high}"]
        amounts, names = self.amount_texts(top), map(describe, self.largest(top))
        width = max(map(len, amounts))
        return "\n".join(lines + [f"  {amount:>{width}}  {name}" for amount, name in zip(amounts, names, strict=True)])

    def __repr__(self) -> str:
        return self.summary()


def describe(contribution: Contribution) -> str:
    return f"{contribution.feature} = {contribution.value}" if contribution.value else contribution.feature


def check_count(value: Any, name: str) -> None:
    if not isinstance(value, Integral) or value < 1:
        raise ValueError(f"{name} must be a whole number of at least 1, not {value!r}.")


def check_index(index: Any, size: int, name: str) -> int:
    if not isinstance(index, Integral) or not -size <= int(index) < size:
        raise ValueError(f"{name} must be a whole number from 0 to {size - 1}, not {index!r}.")
    return int(index) % size


def as_one_row(row: Any) -> Any:
    """A series or a vector as a table of one row. Anything else is left as it is."""
    if nw.dependencies.is_pandas_series(row):
        return row.to_frame().T
    if isinstance(row, np.void):
        return np.array([row])
    if isinstance(row, (list, tuple)) and not any(map(np.ndim, row)):
        return [row]
    is_vector = getattr(row, "ndim", 2) == 1 and not getattr(row.dtype, "names", None)
    return row.reshape(1, -1) if is_vector and hasattr(row, "reshape") else row


def host_row(table: Table) -> ArrayTable:
    if table.n_rows != 1:
        raise ValueError(f"explain takes one row, but got {table.n_rows:,}. For many rows use shap_values.")
    return ArrayTable(to_host(next(table.chunks(1))), table.schema)


def list_contributions(schema: Schema, row: np.ndarray, amounts: np.ndarray) -> list[Contribution]:
    return [
        Contribution(schema.names[j], value_text(schema.columns[j], float(row[j])), float(amounts[j]))
        for j in np.argsort(-np.abs(amounts), kind="stable")
    ]


def explain(model: Any, row: Any, label: Any, output: int) -> Explanation:
    """One row is too little work for a GPU, and the CPU gives the same bits."""
    table, output = (
        host_row(model._prediction_input(as_one_row(row))[0]),
        check_index(output, model.n_outputs_, "output"),
    )
    forest, schema, classes, leaves = model.forest_, model.schema_, model._classes, model.apply(table)[0]
    answers, values = model.predict_trees(table).reshape(forest.n_trees, -1)[:, output], model._votes(table)[0]
    column, prediction, votes = output, float(values[output]), {}
    if classes:
        labels, first = classes[output].tolist(), sum(map(len, classes[:output]))
        prediction = labels[values[first : first + len(labels)].argmax()]
        label = prediction if label is None else label
        if label not in labels:
            raise ValueError(f"label={label!r} is not one of the model's classes, such as {labels[0]!r}.")
        column, votes = first + labels.index(label), dict(Counter(answers.tolist()).most_common())
    elif label is not None:
        raise ValueError("label has no meaning for a regressor.")
    explainer = model._explainer()
    amounts = explainer.values(table, [column], CpuDevice(model.n_jobs))[0, :, 0]

    def path(tree: int) -> list[str]:
        tree = check_index(tree, forest.n_trees, "tree")
        return TreeText(forest.tree(tree), schema, classes).path(table.array[0], int(leaves[tree]))

    baseline, contributions = float(explainer.expected[column]), list_contributions(schema, table.array[0], amounts)
    return Explanation(prediction, label, votes, answers, baseline, float(values[column]), contributions, path)
