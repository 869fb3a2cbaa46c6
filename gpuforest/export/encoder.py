"""The step that turns levels into codes for scikit-learn's trees, made only of scikit-learn's and NumPy's own parts.

Its forests encode an unknown level as a missing value. Ours send the two different ways, so this encoder gives
unknown levels of a category the code after the last level's. An ordered column's codes meet ordinary thresholds.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OrdinalEncoder
from sklearn.utils import check_array

from ..tables.levels import Codebook
from ..tables.schema import Schema
from ..tables.spelling import TEXT_GAPS
from .common import level_features

MAX_CODES = 256  # the bits of a split's set of levels
_MISSING_AS_TEXT = ("nan", "None", "<NA>", "NaT")
_unpadded = partial(re.sub, r"^('?)\s+|\s+('?)$", r"\1\2")  # also inside the quotes of a repr
_WHOLE_INTERVAL = re.compile(r"([(\[]-?\d+)(, -?\d+)([)\]])")


def _equal_values(level: Any) -> list[Any]:
    """The forms in which a level may come. A missing value, for one, makes floats of a column's whole numbers."""
    if isinstance(level, str):
        return [np.str_(level), f"{level}.0" if level.isdigit() else _WHOLE_INTERVAL.sub(r"\1.0\2.0\3", level)]
    with np.errstate(over="ignore"):
        floats = [form for form in (np.float32(level), float(level)) if float(form) == level]
    return [*floats, int(level)] if isinstance(level, int) else floats


def _codes(book: Codebook, spell: Callable[[Any], str]) -> dict[str, float]:
    """The code for each text."""
    codes, levels = dict.fromkeys(_MISSING_AS_TEXT, np.nan), book.levels
    gaps = ["", *sorted(TEXT_GAPS), *book.spelling.missing] if book.n_texts else []
    codes |= {spell(gap): code for gap, code in zip(gaps, book.codes(gaps), strict=True) if np.isnan(code)}
    codes |= {spell(value): code for code, level in enumerate(levels) for value in _equal_values(level)}
    return codes | {spell(level): code for code, level in enumerate(levels)}


def _column_encoder(book: Codebook) -> Any:
    """Values are matched by their text, as intervals and the like must be. Quotes tell a level "None" from None.

    Padding does not count, unless it tells two levels apart.
    """
    texts = {str(level).strip() for level in book.levels}
    spell = repr if texts & set(_MISSING_AS_TEXT) else str
    trim = _unpadded if book.n_texts and len(texts) == len(book.levels) and not book.as_written else str
    codes = _codes(book, lambda value: trim(spell(value)))
    unknown = np.nan if np.isnan(book.unseen) else max(len(book.levels), 1)
    positions = OrdinalEncoder(categories=[np.array(list(codes), object)], dtype=np.intp)
    if unknown != MAX_CODES:  # otherwise no code is left, and an unknown level is an error
        positions.set_params(handle_unknown="use_encoded_value", unknown_value=len(codes))
    return make_pipeline(
        FunctionTransformer(np.fromiter, kw_args={"dtype": object}),
        FunctionTransformer(np.vectorize(spell)),
        FunctionTransformer(np.vectorize(trim)),
        FunctionTransformer(methodcaller("reshape", -1, 1)),
        positions,
        FunctionTransformer(np.array([*codes.values(), unknown], np.float32).take),
    )


def level_encoder(schema: Schema) -> Any:
    """What scikit-learn keeps as `_preprocessor`: a fitted transformer with the two parts that it looks for."""
    if (has_levels := level_features(schema)) is None:
        return None
    books = schema.codebooks.values()
    categories = ColumnTransformer([(str(i), _column_encoder(book), i) for i, book in enumerate(books)])
    numbers = FunctionTransformer(check_array, kw_args={"dtype": np.float32, "ensure_all_finite": False})
    encoder = ColumnTransformer([("categorical", categories, has_levels), ("numerical", numbers, ~has_levels)])
    return encoder.set_output(transform="default").fit(np.full((1, len(has_levels)), np.nan))
