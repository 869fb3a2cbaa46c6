"""A batch of a column as a source of numbers. Arrow reads plain numbers and ISO dates, many times faster."""

from __future__ import annotations

import contextlib
from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow
import pyarrow.compute as pc

from ..tables.sources import ArraySource, Source, arrow_source, is_text
from ..tables.spelling import Spelling
from ..tables.values import Kind


def trimmed(cells: Any, spelling: Spelling) -> Any:
    """Without padding, and with null for each gap."""
    cells = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.is_in(cells, pyarrow.array(spelling.gaps, cells.type)), None, cells)


def read_quickly(cells: Any, kinds: Collection[Kind], spelling: Spelling) -> np.ndarray | None:
    """What `spelling` would read, as floats or as datetime64, if Arrow can read every cell as one of the kinds."""
    if not is_text(cells.type) or ("datetime" in kinds and spelling.date_format):
        return None
    types: list[Any] = ["double"] * ("number" in kinds)
    types += [pyarrow.timestamp("ns"), pyarrow.timestamp("ns", "UTC")] * ("datetime" in kinds)
    if types == ["double"] and not spelling.decimal:
        with contextlib.suppress(pyarrow.ArrowInvalid):
            return cells.cast("double").to_numpy(zero_copy_only=False)
    cells = trimmed(cells, spelling) if types else cells
    for type_ in types:
        spelled = cells
        if type_ == "double" and spelling.decimal == ",":
            spelled = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
        with contextlib.suppress(pyarrow.ArrowInvalid):
            spelled[:16].cast(type_)  # a cast that fails still goes through every cell
            return spelled.cast(type_).to_numpy(zero_copy_only=False)
    return None


def cell_source(cells: Any, kind: Kind, spelling: Spelling) -> Source:
    """The source for a column of that kind."""
    if kind == "number" and str(cells.type) in ("float", "double", "int32", "int64"):
        values = cells.to_numpy(zero_copy_only=False)
    else:
        values = read_quickly(cells, [kind], spelling)
    source = arrow_source(cells) if values is None else ArraySource(values)
    source.spelling = spelling
    return source
