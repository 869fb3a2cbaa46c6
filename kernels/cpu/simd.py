"""Operators for vectors, and raw pointers, in portable LLVM IR.

Numba's own vectoriser leaves short loops scalar, and most nodes are short. A pointer is indexed like
an array but has no shape: it takes one register and needs no test for negative indices.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, type_callable

from ..compiler import cpu_step
from ..rules.primitives import LANES, Vector, common, convert, converted

_I32 = ir.IntType(32)
_INDICES = ir.VectorType(_I32, LANES)
_MASK = Vector(types.boolean)


def _compare(builder: Any, dtype: Any, symbol: str, a: Any, b: Any) -> Any:
    if isinstance(dtype, types.Float):
        return builder.fcmp_ordered(symbol, a, b)
    return (builder.icmp_signed if dtype.signed else builder.icmp_unsigned)(symbol, a, b)


def _define(function: Any, emit: Any, gives_mask: bool = False) -> None:
    """Make `function` work on two vectors, or on a vector and a scalar."""

    def typer(a: Any, b: Any) -> Any:
        if isinstance(common(a, b), Vector):
            return _MASK if gives_mask else common(a, b)
        return None

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = common(*signature.args)
        return emit(builder, kind.dtype, *converted(context, builder, args, signature.args, kind))

    type_callable(function)(lambda _: typer)
    for scalar in (types.Number, types.Boolean):
        lower_builtin(function, Vector, scalar)(lower)
        lower_builtin(function, scalar, Vector)(lower)
    lower_builtin(function, Vector, Vector)(lower)


def _define_arithmetic(name: str, integer: str, real: str = "") -> None:
    def emit(builder: Any, dtype: Any, a: Any, b: Any) -> Any:
        return getattr(builder, real if isinstance(dtype, types.Float) else integer)(a, b)

    _define(getattr(operator, f"__{name}__"), emit)
    _define(getattr(operator, f"__i{name}__"), emit)


def _define_comparison(function: Any, symbol: str) -> None:
    _define(function, lambda builder, dtype, a, b: _compare(builder, dtype, symbol, a, b), gives_mask=True)


def _quotient(builder: Any, dtype: Any, a: Any, b: Any) -> Any:
    """Of whole numbers in [0, 2**31). CPUs divide no integer vectors, but float64 is exact for these."""
    real = ir.VectorType(ir.DoubleType(), LANES)
    return builder.fptosi(builder.fdiv(builder.sitofp(a, real), builder.sitofp(b, real)), a.type)


type_callable(operator.invert)(lambda _: lambda mask: mask if mask == _MASK else None)
lower_builtin(operator.invert, Vector)(lambda context, builder, _, args: builder.not_(args[0]))
_define_arithmetic("add", "add", "fadd")
_define_arithmetic("sub", "sub", "fsub")
_define_arithmetic("mul", "mul")
_define_arithmetic("truediv", "", "fdiv")
_define_arithmetic("and", "and_")
_define_arithmetic("or", "or_")
_define_arithmetic("xor", "xor")
_define_arithmetic("lshift", "shl")
_define(operator.rshift, lambda builder, dtype, a, b: (builder.ashr if dtype.signed else builder.lshr)(a, b))
_define(operator.floordiv, _quotient)
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _define_comparison(getattr(operator, _name), _symbol)
_define(min, lambda builder, dtype, a, b: builder.select(_compare(builder, dtype, "<", a, b), a, b))
_define(max, lambda builder, dtype, a, b: builder.select(_compare(builder, dtype, ">", a, b), a, b))


def call_llvm(builder: Any, name: str, result: Any, *args: Any) -> Any:
    """Call an LLVM intrinsic that is overloaded on its first operand."""
    kind = args[0].type
    suffix = f"v{kind.count}{kind.element.intrinsic_name}" if isinstance(kind, ir.VectorType) else kind.intrinsic_name
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}"), args)


def address_of(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """The address of element args[1] of the array or pointer args[0]."""
    base, kind = args[0], signature.args[0]
    if isinstance(kind, types.Array):
        base = context.make_array(kind)(context, builder, base).data
    return builder.gep(base, [context.cast(builder, args[1], signature.args[1], types.intp)])


@intrinsic
def at(typing: Any, data: Any, index: Any) -> Any:
    """A pointer to an element, counted in memory order."""
    return types.CPointer(data.dtype)(data, index), address_of


@intrinsic
def recast(typing: Any, data: Any, like: Any) -> Any:
    """The pointer `data`, with the element type of the pointer `like`."""
    return like(data, like), lambda context, builder, _, args: builder.bitcast(args[0], args[1].type)


@intrinsic
def halves(typing: Any, data: Any, index: Any) -> Any:
    """Like `at`, but seeing int32: an int64 is two, the low one first."""
    return types.CPointer(types.int32)(data, index), lambda *a: a[1].bitcast(address_of(*a), _I32.as_pointer())


@intrinsic
def load(typing: Any, data: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = context.get_value_type(signature.return_type).as_pointer()
        return builder.load(builder.bitcast(address_of(context, builder, signature, args), pointer), align=1)

    return Vector(data.dtype)(data, index), emit


@intrinsic
def store(typing: Any, data: Any, index: Any, value: Any) -> Any:
    """Write LANES elements. The value is converted to their type."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vector = convert(context, builder, args[2], value, Vector(data.dtype))
        address = builder.bitcast(address_of(context, builder, signature, args), vector.type.as_pointer())
        builder.store(vector, address, align=1)

    return types.void(data, index, value), emit


@intrinsic
def prefetch(typing: Any, data: Any, index: Any) -> Any:
    """Start to fetch an element's cache line. Any address is safe."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(address_of(context, builder, signature, args), cgutils.voidptr_t)
        call_llvm(builder, "prefetch", ir.VoidType(), address, _I32(0), _I32(3), _I32(1))

    return types.void(data, index), emit


@intrinsic
def spread(typing: Any, value: Any) -> Any:
    """A scalar in every lane."""
    kind = Vector(types.unliteral(value))
    return kind(value), lambda context, builder, _, args: convert(context, builder, args[0], value, kind)


@intrinsic
def lane_numbers(typing: Any) -> Any:
    return Vector(types.int32)(), lambda *_: _INDICES(list(range(LANES)))


@intrinsic
def lane(typing: Any, vector: Any, index: Any) -> Any:
    return vector.dtype(vector, index), lambda context, builder, _, args: builder.extract_element(*args)


def _reduction(integer: str, real: str = "") -> Any:
    def reduce(typing: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            is_real = isinstance(vector.dtype, types.Float)
            result = call_llvm(builder, f"vector.reduce.{real if is_real else integer}", args[0].type.element, args[0])
            if is_real:
                result.fastmath.add("nnan")
            return result

        return vector.dtype(vector), emit

    return intrinsic(reduce)


# Over the lanes of a vector of signed integers, or of floats without NaN.
smallest, largest = _reduction("smin", "fmin"), _reduction("smax", "fmax")
total, any_bits = _reduction("add"), _reduction("or")


@intrinsic
def set_bits(typing: Any, mask: Any) -> Any:
    """A bit for each lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(LANES)), ir.IntType(64))

    return types.int64(mask), emit


@intrinsic
def lanes_of(typing: Any, bits: Any) -> Any:
    """The reverse of `set_bits`, for a uint16."""
    return _MASK(bits), lambda context, builder, _, args: builder.bitcast(args[0], context.get_value_type(_MASK))


def _bit_count(name: str, *flags: Any) -> Any:
    def count(typing: Any, bits: Any) -> Any:
        return bits(bits), lambda context, builder, _, args: call_llvm(builder, name, args[0].type, args[0], *flags)

    return intrinsic(count)


count_bits, trailing_zeros = _bit_count("ctpop"), _bit_count("cttz", cgutils.false_bit)


@cpu_step
def count_set(mask: Any) -> Any:
    return count_bits(set_bits(mask))


@intrinsic
def running_sum(typing: Any, vector: Any) -> Any:
    """Each lane plus all lanes before it."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sums = args[0]
        for level in range(LANES.bit_length() - 1):
            shifted = _INDICES([LANES + i - (1 << level) for i in range(LANES)])
            sums = builder.add(sums, builder.shuffle_vector(sums.type(None), sums, shifted))
        return sums

    return vector(vector), emit
