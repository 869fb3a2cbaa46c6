"""Transpose a matrix, a tile of LANES by LANES at a time."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ..compiler import cpu_kernel
from ..rules.layout import Array
from ..rules.primitives import LANES
from .simd import at

_PAIRS = [lane // 2 + LANES * (lane % 2) for lane in range(2 * LANES)]  # two vectors, interleaved


@intrinsic
def _transpose_tile(typing: Any, source: Any, source_step: Any, out: Any, out_step: Any) -> Any:
    """Interleaving the first half of the rows with the second, once for each bit of a lane's number, transposes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def row(first: Any, step: Any, i: int) -> Any:
            vector = ir.VectorType(context.get_data_type(source.dtype), LANES)
            return builder.bitcast(builder.gep(first, [builder.mul(step, step.type(i))]), vector.as_pointer())

        halves = [ir.VectorType(ir.IntType(32), LANES)(lanes) for lanes in (_PAIRS[:LANES], _PAIRS[LANES:])]
        rows = [builder.load(row(args[0], args[1], i), align=1) for i in range(LANES)]
        for _ in range(LANES.bit_length() - 1):
            rows = [builder.shuffle_vector(*rows[i :: LANES // 2], half) for i in range(LANES // 2) for half in halves]
        for i in range(LANES):
            builder.store(rows[i], row(args[2], args[3], i), align=1)

    return types.void(source, types.intp, out, types.intp), emit


@cpu_kernel
def transpose(source: Array, out: Array) -> None:
    """Both have each row's elements side by side, and at least LANES rows and columns. The last tiles overlap."""
    source_step, out_step = source.strides[0] // source.itemsize, out.strides[0] // out.itemsize
    for band in range(0, len(source), 4 * LANES):  # whole cache lines of `out` are written at a time
        for first_column in range(0, len(out), LANES):
            for first_row in range(band, min(band + 4 * LANES, len(source)), LANES):
                row, column = min(first_row, len(source) - LANES), min(first_column, len(out) - LANES)
                tile, place = at(source, row * source_step + column), at(out, column * out_step + row)
                _transpose_tile(tile, source_step, place, out_step)
