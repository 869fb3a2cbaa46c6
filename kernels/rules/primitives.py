"""Operations with one exact meaning for a GPU scalar, a CPU scalar and a CPU vector.

A rule written with these and Python's operators compiles for all three. They exist in compiled code only.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 16


class Vector(types.Type):
    """LANES numbers that the CPU handles at once. LLVM maps them to whatever registers it has."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), LANES))


def element(kind: Any) -> Any:
    """The type of one lane, or of the scalar."""
    return kind.dtype if isinstance(kind, Vector) else types.unliteral(kind)


def shaped_like(dtype: Any, *kinds: Any) -> Any:
    """`dtype`, as a vector if any of `kinds` is one."""
    return Vector(dtype) if any(isinstance(kind, Vector) for kind in kinds) else dtype


def common(*kinds: Any) -> Any:
    """The type in which operands meet: scalars adopt a vector's, and otherwise the first one's."""
    return next((kind for kind in kinds if isinstance(kind, Vector)), element(kinds[0]))


def convert(context: Any, builder: Any, value: Any, source: Any, target: Any) -> Any:
    """Emit a conversion, lane by lane. A scalar is repeated in all lanes."""
    if not isinstance(target, Vector):
        return context.cast(builder, value, source, target)
    result = context.get_value_type(target)
    if not isinstance(source, Vector):
        first = builder.insert_element(result(None), context.cast(builder, value, source, target.dtype), _I32(0))
        return builder.shuffle_vector(first, first, ir.VectorType(_I32, LANES)(None))
    old, new = source.dtype, target.dtype
    if value.type == result:
        return value
    if isinstance(old, types.Float) != isinstance(new, types.Float):
        return (builder.fptosi if isinstance(old, types.Float) else builder.sitofp)(value, result)
    if isinstance(old, types.Float):
        return (builder.fpext if new.bitwidth > old.bitwidth else builder.fptrunc)(value, result)
    widen = builder.sext if getattr(old, "signed", False) else builder.zext
    return (widen if new.bitwidth > value.type.element.width else builder.trunc)(value, result)


def converted(context: Any, builder: Any, values: Any, kinds: Any, target: Any) -> list[Any]:
    return [convert(context, builder, value, kind, target) for value, kind in zip(values, kinds, strict=True)]


def _on_gpu(builder: Any) -> bool:
    return builder.module.triple.startswith("nvptx")


def _conversion(dtype: Any) -> Any:
    def cast(typing: Any, value: Any) -> Any:
        target = shaped_like(dtype, value)
        return target(value), lambda context, builder, _, args: convert(context, builder, args[0], value, target)

    return intrinsic(cast)


_I32 = ir.IntType(32)
i32, i64, f32, f64 = map(_conversion, (types.int32, types.int64, types.float32, types.float64))
u32, u64 = map(_conversion, (types.uint32, types.uint64))
_SAME_WIDTH = {
    types.int32: types.float32,
    types.float32: types.int32,
    types.int64: types.float64,
    types.float64: types.int64,
}


@intrinsic
def reinterpret(typing: Any, value: Any) -> Any:
    """A float's bits as a signed integer of the same width, or the reverse."""
    target = shaped_like(_SAME_WIDTH[element(value)], value)
    return target(value), lambda context, builder, _, args: builder.bitcast(args[0], context.get_value_type(target))


@intrinsic
def where(typing: Any, condition: Any, chosen: Any, other: Any) -> Any:
    """`chosen if condition else other`, without a branch."""
    target = shaped_like(element(common(chosen, other)), condition, chosen, other)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        choice = builder.select(args[0], *converted(context, builder, args[1:], signature.args[1:], target))
        if not _on_gpu(builder):
            choice.set_metadata("unpredictable", builder.module.add_metadata([]))  # or LLVM may bring the branch back
        return choice

    return target(condition, chosen, other), emit


@intrinsic
def in_any_lane(typing: Any, condition: Any) -> Any:
    """For a scalar, the condition itself."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(args[0], ir.IntType(LANES)) if isinstance(condition, Vector) else args[0]
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(condition), emit


@intrinsic
def mul(typing: Any, first: Any, second: Any) -> Any:
    """A float product in the first operand's precision, rounded before any sum: a GPU would fuse the two."""
    target = shaped_like(element(first), first, second)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b = converted(context, builder, args, signature.args, target)
        if not _on_gpu(builder):
            return builder.fmul(a, b)
        name = "__nv_fmul_rn" if target == types.float32 else "__nv_dmul_rn"
        function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(a.type, [a.type] * 2), name)
        return builder.call(function, [a, b])

    return target(first, second), emit


@intrinsic
def has_dtype(typing: Any, value: Any, dtype: Any) -> Any:
    """Whether a number, vector or array holds `dtype`. The compiler knows, and drops the other branch."""
    answer = getattr(value, "dtype", value) == dtype.instance_type
    return types.boolean(value, dtype), lambda context, *_: context.get_constant(types.boolean, answer)
