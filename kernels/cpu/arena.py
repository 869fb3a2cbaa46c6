"""Many working arrays in one allocation. A named tuple describes them: Python fills it with lengths, and a kernel
gets it back with pointers. Passing each as an array would cost more time, to call and to compile.
"""

import functools
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from .memory import ALIGNMENT, aligned

Codes = Annotated[Any, types.uint16]
Int32s = Annotated[Any, types.int32]
Int64s = Annotated[Any, types.int64]
Floats = Annotated[Any, types.float32]
Targets = Annotated[Any, None]  # of the targets' type


def _dtypes(fields: Any, targets: Any) -> list[Any]:
    return [hint.__metadata__[0] or targets for hint in fields.__annotations__.values()]


@functools.cache
def _item_sizes(fields: Any) -> np.ndarray:
    return np.array([dtype.bitwidth // 8 for dtype in _dtypes(fields, types.float64)])


def lay_out(parts: list[tuple[Any, int]]) -> tuple[np.ndarray, np.ndarray]:
    """Zeroed bytes, and where each array starts in them. A part is a tuple of lengths, and the lanes of an element."""
    sizes = np.concatenate([[0], *(_item_sizes(lengths.__class__) * lengths * n_lanes for lengths, n_lanes in parts)])
    offsets = ((sizes + (ALIGNMENT - 1)) & -ALIGNMENT).cumsum()
    return aligned((offsets[-1],), np.uint8, np.zeros), offsets


def carve(fields: Any, element_of: Callable[[Any], Any]) -> Any:
    """The function that gives the named tuple `fields` of pointers."""

    def pointers(typing: Any, arena: Any, offsets: Any, targets: Any) -> Any:
        kinds = [types.CPointer(element_of(dtype)) for dtype in _dtypes(fields, targets.dtype)]
        result = types.NamedTuple(kinds, fields)

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            starts = [
                builder.load(builder.gep(args[1], [context.get_constant(types.intp, i)])) for i in range(len(kinds))
            ]
            places = zip((builder.gep(args[0], [start]) for start in starts), kinds, strict=True)
            return context.make_tuple(
                builder, result, [builder.bitcast(p, context.get_value_type(k)) for p, k in places]
            )

        return result(arena, offsets, targets), emit

    return intrinsic(pointers)
