"""The vector operations that name a processor's instructions. LLVM does not reliably find these by itself."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ..rules.primitives import LANES
from .simd import address_of, call_llvm

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_WORDS = ir.VectorType(_I32, 8)


def _supports(context: Any, feature: str) -> bool:
    return f"+{feature}" in context.codegen().magic_tuple()[2].split(",")


@intrinsic
def has_avx512(typing: Any) -> Any:
    """The compiler knows, and drops the other branch."""
    return types.boolean(), lambda context, *_: context.get_constant(types.boolean, _supports(context, "avx512f"))


@intrinsic
def permute(typing: Any, lower: Any, upper: Any, indices: Any) -> Any:
    """The lanes of two int32 vectors that `indices` names, modulo 2 * LANES. Only for use if `has_avx512()`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = args[0].type
        if not _supports(context, "avx512f"):
            return kind(ir.Undefined)
        name = "llvm.x86.avx512.vpermi2var.d.512"
        function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(kind, [kind] * 3), name)
        return builder.call(function, [args[0], args[2], args[1]])

    return lower(lower, upper, indices), emit


def _lanes(builder: Any, vector: Any, first: int, count: int) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_I32, count)(list(range(first, first + count))))


def _orders(count: int) -> bytes:
    """For each mask of `count` lanes, which of a register's eight words to take."""
    chosen = ([word for word in range(8) if mask >> (word * count // 8) & 1] for mask in range(1 << count))
    return b"".join(bytes(words).ljust(8, b"\0") for words in chosen)


def _pack_by_table(context: Any, builder: Any, values: Any, bits: Any) -> Any:
    table = context.insert_const_bytes(builder.module, _orders(values.type.count), name=f"orders{values.type.count}")
    orders = builder.bitcast(table, ir.VectorType(ir.IntType(8), 8).as_pointer())
    order = builder.zext(builder.load(builder.gep(orders, [bits]), align=1), _WORDS)
    permute = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(_WORDS, [_WORDS] * 2), "llvm.x86.avx2.permd"
    )
    return builder.call(permute, [builder.bitcast(values, _WORDS), order])


@intrinsic
def store_chosen(typing: Any, data: Any, index: Any, vector: Any, mask: Any) -> Any:
    """Write the lanes in `mask` side by side. The rest of the LANES elements there may be overwritten.

    LLVM's portable vector.compress misaligns its stores when a vector fills two registers.
    """
    width = vector.dtype.bitwidth

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        register = 512 if _supports(context, "avx512f") else 256 if _supports(context, "avx2") else width
        address, count = address_of(context, builder, signature, args), register // width
        all_bits = builder.zext(builder.bitcast(args[3], ir.IntType(LANES)), _I64)
        for first in range(0, LANES, count):
            values = _lanes(builder, args[2], first, count)
            bits = builder.and_(builder.lshr(all_bits, _I64(first)), _I64((1 << count) - 1))
            if register == 512:
                chosen = _lanes(builder, args[3], first, count)
                values = call_llvm(builder, "x86.avx512.mask.compress", values.type, values, values, chosen)
            elif register == 256:
                values = _pack_by_table(context, builder, values, bits)
            builder.store(values, builder.bitcast(address, values.type.as_pointer()), align=1)
            address = builder.gep(address, [call_llvm(builder, "ctpop", _I64, bits)])

    return types.void(data, index, vector, mask), emit
