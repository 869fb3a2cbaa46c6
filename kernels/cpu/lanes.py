"""Vectors whose lanes work on different things: each has its own address, and a tuple of vectors holds LANES tuples.

`data[vector]` reads or writes one element for each lane, of a pointer or a flat array.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, type_callable

from ..compiler import cpu_step
from ..rules.primitives import LANES, Vector, convert

HALF = LANES // 2
_I32 = ir.IntType(32)
_ALL = ir.VectorType(ir.IntType(1), LANES)([1] * LANES)


def _addresses(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """llvmlite checks that an index is a scalar, though LLVM takes vectors too."""
    kind = signature.args[0]
    data = context.make_array(kind)(context, builder, args[0]).data if isinstance(kind, types.Array) else args[0]
    addresses = builder.gep(data, [_I32(0)])
    addresses.indices, addresses.type = [args[1]], ir.VectorType(data.type, LANES)
    return addresses


def _masked(builder: Any, name: str, kind: Any, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    name = f"llvm.masked.{name}.v{LANES}{kind.element.intrinsic_name}.v{LANES}p0"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def _by_lane(data: Any, index: Any) -> bool:
    return isinstance(data, (types.CPointer, types.Array)) and isinstance(index, Vector)


type_callable(operator.getitem)(lambda _: lambda data, index: Vector(data.dtype) if _by_lane(data, index) else None)
type_callable(operator.setitem)(lambda _: lambda data, index, value: types.void if _by_lane(data, index) else None)


@lower_builtin(operator.getitem, types.Array, Vector)
@lower_builtin(operator.getitem, types.CPointer, Vector)
def _read(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    dtype, addresses = signature.args[0].dtype, _addresses(context, builder, signature, args)
    kind = ir.VectorType(context.get_data_type(dtype), LANES)
    values = _masked(builder, "gather", kind, kind, addresses, _I32(1), _ALL, kind(None))
    return builder.trunc(values, _ALL.type) if dtype == types.boolean else values


@lower_builtin(operator.setitem, types.Array, Vector, Vector)
@lower_builtin(operator.setitem, types.CPointer, Vector, Vector)
def _write(context: Any, builder: Any, signature: Any, args: Any) -> None:
    values = convert(context, builder, args[2], signature.args[2], Vector(signature.args[0].dtype))
    addresses = _addresses(context, builder, signature, args)
    _masked(builder, "scatter", values.type, ir.VoidType(), values, addresses, _I32(1), _ALL)


def _shuffle(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_I32, len(order))(order))


def _interleave(builder: Any, first: Any, second: Any, size: int) -> list[Any]:
    """Take `size` lanes of each in turn, within groups of four lanes or of two runs. CPUs have these shuffles."""
    group = max(2 * size, 4)
    order = [i - i % group + i % group // (2 * size) * size + i % size + i // size % 2 * LANES for i in range(LANES)]
    return [_shuffle(builder, first, second, [i + shift for i in order]) for shift in (0, group // 2)]


def _join(builder: Any, parts: list[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    first, second = _join(builder, parts[: len(parts) // 2]), _join(builder, parts[len(parts) // 2 :])
    return _shuffle(builder, first, second, list(range(2 * first.type.count)))


def _transposition(count: int) -> Any:
    def transposed(typing: Any, source: Any, starts: Any, target: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
            run = ir.VectorType(context.get_data_type(target.dtype.dtype), count).as_pointer()
            firsts = [builder.load(builder.gep(args[1], [_I32(i)])) for i in range(LANES)]
            runs = [builder.load(builder.bitcast(builder.gep(args[0], [first]), run), align=1) for first in firsts]
            rows = [_join(builder, runs[i::count]) for i in range(count)]
            for size in (1, 2):
                firsts = [i for i in range(count) if not i & size]
                rows = [row for i in firsts for row in _interleave(builder, rows[i], rows[i + size], size)]
            if count == HALF:
                pairs = [_interleave(builder, rows[i], rows[i + 4], 4) for i in range(4)]
                rows = [pair[side] for side in (0, 1) for pair in pairs]
            for k, column in enumerate(rows):
                builder.store(column, builder.gep(args[2], [_I32(k)]))

        return types.void(source, starts, target), emit

    return intrinsic(transposed)


_transpose_four, _transpose_eight = _transposition(4), _transposition(HALF)


@cpu_step
def to_lanes(source: Any, starts: Any, target: Any, count: Any) -> None:
    """target[k] gets, in lane i, element k of those from source[starts[i]] on, for each k below `count` and HALF.

    `target` points to vectors. Their element type decides how the source's bytes are read.
    """
    if count <= 4:
        _transpose_four(source, starts, target)
    else:
        _transpose_eight(source, starts, target)


@intrinsic
def flat(typing: Any, vectors: Any) -> Any:
    """A pointer to vectors, as one to their elements."""
    kind = types.CPointer(vectors.dtype.dtype)
    return kind(vectors), lambda context, builder, _, args: builder.bitcast(args[0], context.get_value_type(kind))


def _over_fields(kind_of: Any, emit_one: Any, fields: Any, *others: Any) -> Any:
    """The signature and code of a function that applies to one value, or to each field of a named tuple."""
    if not isinstance(fields, types.BaseTuple):
        return kind_of(fields)(fields, *others), lambda context, builder, _, args: emit_one(builder, *args)
    result = types.BaseTuple.from_types([kind_of(kind) for kind in fields], fields.instance_class)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = [emit_one(builder, value, *args[1:]) for value in cgutils.unpack_tuple(builder, args[0])]
        return context.make_tuple(builder, result, values)

    return result(fields, *others), emit


@intrinsic
def shelve(typing: Any, vectors: Any) -> Any:
    """Put a vector, or each of a named tuple, where single lanes are cheap to read. It lasts while the caller runs."""

    def emit(builder: Any, vector: Any) -> Any:
        place = cgutils.alloca_once(builder, vector.type)
        builder.store(vector, place)
        return builder.bitcast(place, vector.type.element.as_pointer())

    return _over_fields(lambda kind: types.CPointer(kind.dtype), emit, vectors)


@intrinsic
def from_shelf(typing: Any, shelf: Any, index: Any) -> Any:
    """One lane of what was shelved."""
    return _over_fields(lambda kind: kind.dtype, lambda b, data, i: b.load(b.gep(data, [i])), shelf, index)
